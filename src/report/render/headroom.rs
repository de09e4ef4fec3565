//! The section on how much load the objectives allow.

use serde_json::{Value, json};

use super::summary::range;
use super::units::{self, count, number, or_dash, percent};
use super::{Block, Cell, Section, Table, Tone};
use crate::report::headroom::{Headroom, LoadLevel};

fn load(level: &LoadLevel) -> String {
    range((level.range.0.into(), level.range.1.into()))
}

fn good_share(level: &LoadLevel) -> Option<f64> {
    level.objectives.goodput().map(|(_, share)| share)
}

pub(super) fn section(headroom: &Headroom) -> Section {
    let rows = headroom.levels().map(|(_, level)| {
        vec![
            Cell::text(load(level)),
            Cell::samples(level.objectives.counts.requests),
            Cell::number(level.requests_per_second().map(number)),
            Cell::number(level.output_tokens_per_second().map(number)),
            Cell::number(good_share(level).map(percent)),
            match level.is_met() {
                Some(true) => Cell::text("met").toned(Tone::Good),
                Some(false) => Cell::text("missed").toned(Tone::Bad),
                None => Cell::text("too few requests").toned(Tone::Faint),
            },
        ]
    });
    let header =
        ["in flight", "requests", "requests/s ~", "output tokens/s ~", "within objectives", ""];
    let mut blocks = vec![Table::block(&header, rows)];
    blocks
        .extend(conclusions(headroom).into_iter().map(|text| Block::Paragraph(Tone::Plain, text)));
    let method = "~ The rates are estimates for one upstream that stays at that load. A request \
                  that failed or was cancelled is not within the objectives.";
    blocks.push(Block::Paragraph(Tone::Faint, method.into()));
    Section { title: "Capacity within the objectives".into(), blocks }
}

fn conclusions(headroom: &Headroom) -> Vec<String> {
    let rate = |level: &LoadLevel| or_dash(level.requests_per_second().map(number));
    let (missed_below, missed_above) = headroom.others(false);
    let mut lines = Vec::new();
    if let Some(level) = headroom.held_up_to() {
        let most = count(level.range.1.into());
        lines.push(format!(
            "The objectives held up to {most} in flight, at about {} requests/s.",
            rate(level)
        ));
    }
    let has_higher_load =
        headroom.held_up_to().map(|level| level.range.1) < headroom.peak.map(|peak| peak.0);
    lines.push(match (headroom.held_up_to(), missed_above.first()) {
        (None, None) => "No level of load has enough requests to judge.".into(),
        (None, Some(_)) => {
            "The objectives were missed at every level of load that could be judged.".into()
        }
        (Some(_), Some(level)) => format!("They were missed from {} in flight.", load(level)),
        (Some(_), None) if has_higher_load => {
            "Higher loads had too few requests to judge, so the limit is unknown.".into()
        }
        (Some(_), None) => {
            "The traffic never reached the limit, so the headroom is unknown.".into()
        }
    });
    if let Some(level) = missed_below.first() {
        lines.push(format!(
            "They were also missed at {} in flight, so load is not the only cause.",
            load(level)
        ));
    }
    if let Some(level) = headroom.others(true).1.first() {
        lines.push(format!(
            "They were met again at {} in flight, so that limit is uncertain.",
            load(level)
        ));
    }
    if let Some(level) = headroom.highest_throughput() {
        lines.push(format!(
            "Throughput was highest at {} in flight, with about {} requests/s.",
            load(level),
            rate(level)
        ));
    }
    lines.extend(headroom.peak.map(|(peak, at)| {
        format!("The peak load was {} in flight, at {}.", count(peak.into()), units::instant(at))
    }));
    lines
}

pub(super) fn json(headroom: &Headroom) -> Value {
    let levels = headroom.levels().map(|(bound, level)| {
        json!({
            "from": bound / 2 + 1,
            "to": bound,
            "requests": level.objectives.counts.requests,
            "requests_per_second": level.requests_per_second(),
            "output_tokens_per_second": level.output_tokens_per_second(),
            "goodput_share": good_share(level),
            "met": level.is_met(),
        })
    });
    let first_missed = headroom.others(false).1.first().map(|level| level.range.0);
    json!({
        "levels": levels.collect::<Value>(),
        "held_up_to": headroom.held_up_to().map(|level| level.range.1),
        "missed_from": first_missed,
        "limit_reached": first_missed.is_some(),
        "peak_in_flight": headroom.peak.map(|(peak, _)| peak),
        "peak_at": headroom.peak.map(|(_, at)| format!("{at:.6}")),
        "text": conclusions(headroom).join(" "),
    })
}
