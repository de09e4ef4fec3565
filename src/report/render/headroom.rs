//! The section on how much load the objectives allow.

use serde_json::{Value, json};

use super::summary::range;
use super::units::{self, count, number, percent};
use super::{Block, Cell, Section, Table, Tone};
use crate::report::headroom::{Headroom, LoadLevel, RateLimit};
use crate::stats::MIN_SAMPLES;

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
    let mut blocks =
        Vec::from_iter(headroom.unmeasured.is_none().then(|| Table::block(&header, rows)));
    blocks
        .extend(conclusions(headroom).into_iter().map(|text| Block::Paragraph(Tone::Plain, text)));
    let method = "~ The table's rates are estimates for one upstream at that load. A request \
                  that failed or was cancelled is not within the objectives.";
    blocks.push(Block::Paragraph(Tone::Faint, method.into()));
    Section { title: "Headroom".into(), blocks }
}

/// The rate to plan with, and what limits it.
fn verdict(headroom: &Headroom) -> [String; 2] {
    let seconds = |seconds: f64| units::time(seconds * 1e6);
    let sustained = match &headroom.sustained {
        Some(level) => format!(
            "The server sustained {} requests/s within the objectives, for {} in all.",
            number(level.completed_per_second()),
            seconds(level.seconds)
        ),
        None if let Some(objective) = &headroom.unmeasured => {
            format!("{objective} has no samples.")
        }
        None if headroom.has_stretches => "No rate was sustained within the objectives.".into(),
        None => format!(
            "The run is too short to show a sustained rate, which takes {} and {MIN_SAMPLES} requests.",
            seconds(headroom.throughput.least_seconds())
        ),
    };
    let limit = match &headroom.limit {
        Some(RateLimit { load, missed }) => {
            let at = load.map_or("higher loads".into(), |it| format!("{} requests/s", number(it)));
            match &missed[..] {
                [] => format!("At {at}, requests arrived faster than they ended."),
                _ if load.is_none() && headroom.held_up_to().is_none() => {
                    format!("{} gave way at the lowest load.", missed.join(" and "))
                }
                _ => format!("At {at}, {} gave way.", missed.join(" and ")),
            }
        }
        None if !headroom.missed_elsewhere.is_empty() => format!(
            "At other times {} gave way, so that rate is not safe to plan with.",
            headroom.missed_elsewhere.join(" and ")
        ),
        None if headroom.sustained.is_some() => {
            "The traffic never reached the limit, so that is a lower bound.".into()
        }
        None => "The headroom is unknown.".into(),
    };
    [sustained, limit]
}

fn conclusions(headroom: &Headroom) -> Vec<String> {
    let mut lines = Vec::from(verdict(headroom));
    lines.extend(headroom.held_up_to().map(|level| {
        format!("The objectives held up to {} in flight.", count(level.range.1.into()))
    }));
    lines.extend(
        headroom.first_missed().map(|it| format!("They were missed at {} in flight.", load(it))),
    );
    lines.extend(headroom.met_again().map(|level| {
        format!("They were met again at {} in flight, so load is not the only cause.", load(level))
    }));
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
    let first_missed = headroom.first_missed().map(|level| level.range.0);
    json!({
        "levels": levels.collect::<Value>(),
        "held_up_to": headroom.held_up_to().map(|level| level.range.1),
        "missed_from": first_missed,
        "requests_per_second": headroom.sustained.as_ref().map(|it| it.completed_per_second()),
        "gave_way": headroom.limit.as_ref().map_or(&headroom.missed_elsewhere, |limit| &limit.missed),
        "limit_reached": headroom.limit.is_some() || !headroom.missed_elsewhere.is_empty(),
        "peak_in_flight": headroom.peak.map(|(peak, _)| peak),
        "peak_at": headroom.peak.map(|(_, at)| format!("{at:.6}")),
        "text": conclusions(headroom).join(" "),
    })
}
