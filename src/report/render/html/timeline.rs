//! The timeline of requests. Style rules alone link a pause to its cause, so it needs no script.

use super::markup::{card, escape};
use super::plot::round_up;
use super::requests::{describe, link};
use crate::record::{Interval, Micros, Outcome, Part};
use crate::report::affected::AffectedRequests;
use crate::report::render::units;
use crate::report::timeline_window::TimelineWindow;
use crate::stats::TimelineRow;

pub(super) fn render(window: &TimelineWindow, affected: &AffectedRequests) -> Option<String> {
    let (rows, worst) = (window.rows(), window.worst().map(|it| &it.row));
    let start = rows.first()?.start_us;
    let length = rows.iter().map(|row| row.end_us()).max()?.abs_diff(start).max(1) as f64;
    let tick = round_up(length / 4.0).max(1.0);
    let ticks = (0..=(length * 0.9 / tick) as u32).map(|n| f64::from(n) * tick).map(|at| {
        let text = if at == 0.0 { "0".into() } else { units::time(at) };
        format!("<span style=\"left:{:.3}%\">{text}</span>", 100.0 * at / length)
    });
    let causes = rows.iter().filter(|row| row.caused() > Micros::ZERO);
    let rules = causes.map(|row| {
        format!(
            ".lanes:has(.c{0}:hover) .c{0}{{outline:2px solid var(--text);z-index:1}}",
            row.span_id
        )
    });
    let parts = Part::ALL
        .iter()
        .filter(|&&part| rows.iter().any(|row| row.segments.iter().any(|it| it.part == part)));
    let keys = parts.map(|part| format!("<span class=\"key part-{part}\">{part}</span>"));
    let lanes = rows.iter().map(|row| {
        let is_worst = worst.is_some_and(|worst| worst.span_id == row.span_id);
        let id = link(affected, row.span_id).replace("<a ", "<a tabindex=\"-1\" ");
        let class = if is_worst { " class=\"worst\"" } else { "" };
        format!("<code{class}>{id}</code><div{class}>{}</div>\n", lane(row, start, length))
    });
    let caption = worst.map(|worst| {
        let parts = Vec::from_iter(worst.segments.iter().map(describe)).join(", ");
        format!(
            "<p>The marked request, {}, was held up for longest: {parts}.</p>",
            link(affected, worst.span_id)
        )
    });
    let content = format!(
        "<style>{}</style>{}<p class=\"legend\">{}<span>× did not complete</span>\
         <span class=\"hint\">Point at a pause to see the prefill that cost its request the most.</span></p>\
         <div class=\"lanes\"><i></i><p class=\"time-axis\">{}</p>{}</div>",
        String::from_iter(rules),
        caption.unwrap_or_default(),
        String::from_iter(keys),
        String::from_iter(ticks),
        String::from_iter(lanes),
    );
    let from = jiff::Timestamp::from_microsecond(start).ok().map(units::instant);
    let requests = units::counted(rows.len() as u64, "request");
    Some(card(&format!("{requests}, from {}", units::or_dash(from)), &content))
}

fn lane(row: &TimelineRow, start: i64, length: f64) -> String {
    let bar = |class: &str, Interval { at, length: own }, text: &str| {
        let left = 100.0 * row.clock(at).abs_diff(start) as f64 / length;
        let width = 100.0 * own.micros() as f64 / length;
        let title =
            escape(&format!("{} {}: {text}", row.model.as_deref().unwrap_or_default(), row.labels));
        format!(
            "<span class=\"{class}\" style=\"left:{left:.3}%;width:{width:.3}%\" title=\"{title}\"></span>"
        )
    };
    let parts = row.segments.iter().map(|segment| {
        let class = match segment.part {
            // Pauses are drawn where they happened, over the decoding.
            Part::Paused => "part-decode".into(),
            Part::Prefill => format!("part-prefill c{}", row.span_id),
            part => format!("part-{part}"),
        };
        bar(&class, segment.interval, &describe(segment))
    });
    let cause = row.paused_by().map(|id| format!(" c{id}")).unwrap_or_default();
    let pauses =
        row.pauses.iter().map(|it| bar(&format!("part-paused{cause}"), it.interval, "pause"));
    let failure = row.outcome.filter(|&outcome| outcome != Outcome::Completed).map(|outcome| {
        bar("failure", Interval { at: row.duration_ms, length: Micros::ZERO }, outcome.name())
    });
    parts.chain(pauses).chain(failure).collect()
}
