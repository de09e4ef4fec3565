//! Where the time went, how that differs from a baseline, and what changed over time.

use serde_json::Value;

use super::units::{self, number, percent};
use super::{Block, Cell, Section, Table, Tone};
use crate::diagnosis::History;
use crate::record::Part;
use crate::report::run::Run;
use crate::stats::Totals;

/// A smaller part of the time, or of a difference, gets no row.
const MIN_SHARE: f64 = 0.001;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub(super) fn json(counts: &Totals) -> Value {
    let rounded = |seconds: f64| (seconds * 1e6).round() / 1e6;
    counts.time().map(|(part, seconds)| (part.name(), seconds.map(rounded))).collect()
}

pub fn section(counts: &Totals) -> Option<Section> {
    let parts = counts.time().filter_map(|(part, seconds)| Some((part, seconds?)));
    let total: f64 = parts.clone().map(|(_, seconds)| seconds).sum();
    let shown: Vec<_> = parts.filter(|&(_, seconds)| seconds > total * MIN_SHARE).collect();
    let note = "Queue and prefill times are estimates where the server reports none.";
    (!shown.is_empty()).then(|| Section {
        title: "Where the time went".into(),
        blocks: vec![Block::Shares(shown, total), Block::Paragraph(Tone::Faint, note.into())],
    })
}

/// Each part's mean for one request, in seconds: in the baseline and in the current run.
fn means(baseline: &Totals, current: &Totals) -> Vec<(Part, [f64; 2])> {
    let mean = |counts: &Totals, seconds: Option<f64>| {
        seconds.unwrap_or(0.0) / counts.requests.max(1) as f64
    };
    let pairs = baseline.time().zip(current.time());
    pairs
        .map(|((part, before), (_, after))| (part, [mean(baseline, before), mean(current, after)]))
        .collect()
}

pub(super) fn difference_json(baseline: &Totals, current: &Totals) -> Value {
    let millis = |seconds: f64| (seconds * 1e6).round() / 1e3;
    let parts = means(baseline, current).into_iter().map(|(part, [before, after])| {
        let (baseline, current, change) = (millis(before), millis(after), millis(after - before));
        (part.name(), serde_json::json!({"baseline_ms": baseline, "current_ms": current, "change_ms": change}))
    });
    parts.collect()
}

pub(super) fn difference(baseline: &Totals, current: &Totals) -> Section {
    let time = |seconds: f64| units::time(seconds.abs() * 1e6);
    let mut parts = means(baseline, current);
    let change = |[before, after]: [f64; 2]| after - before;
    let total: f64 = parts.iter().map(|it| change(it.1)).sum();
    let longer: f64 = parts.iter().map(|it| it.1[0].max(it.1[1])).sum();
    parts.retain(|&(_, [before, after])| before.max(after) > longer * MIN_SHARE);
    parts.sort_by(|a, b| (change(b.1) * total).total_cmp(&(change(a.1) * total)));
    let summary = match parts.first() {
        Some(&(part, largest)) if total.abs() > longer / 100.0 => format!(
            "A request took {} {} on average. The largest part of that is {part}, with {}.",
            time(total),
            if total > 0.0 { "longer" } else { "less" },
            time(change(largest))
        ),
        _ => "A request took about as long on average.".into(),
    };
    let rows = parts.iter().map(|&(part, both @ [before, after])| {
        let signed = format!("{}{}", if after < before { "-" } else { "+" }, time(change(both)));
        let cells = [time(before), time(after), signed].map(|text| Cell::number(Some(text)));
        [Cell::text(part.name())].into_iter().chain(cells).collect()
    });
    let table = Table::block(&["mean", "baseline", "current", "change"], rows);
    Section {
        title: "Where the difference is".into(),
        blocks: vec![Block::Paragraph(Tone::Plain, summary), table],
    }
}

fn changes(run: &Run) -> Vec<Block> {
    run.diagnosis
        .changes
        .iter()
        .map(|change| Block::Paragraph(Tone::Plain, change.text.clone()))
        .collect()
}

/// A small chart, and what changed in words.
pub(super) fn over_time(run: &Run) -> Option<Section> {
    let mut blocks = Vec::from_iter(run.history.as_ref().map(chart));
    blocks.extend(changes(run));
    (!blocks.is_empty()).then(|| Section { title: "Over time (UTC)".into(), blocks })
}

fn chart(history: &History) -> Block {
    type Format = fn(f64) -> String;
    let time: Format = |millis| units::time(millis * 1e3);
    let series: [(_, _, Format); 4] = [
        ("Requests/s", &history.rate, number),
        ("TTFT p50", &history.ttft, time),
        ("Duration p50", &history.duration, time),
        ("Time lost", &history.lost, |seconds| units::time(seconds * 1e6)),
    ];
    let lines = series.into_iter().filter_map(|(title, values, format)| {
        let most = values.iter().flatten().copied().reduce(f64::max).filter(|&most| most > 0.0)?;
        let level =
            |value: f64| LEVELS[(value / most * (LEVELS.len() - 1) as f64).round() as usize];
        let line: String = values.iter().map(|value| value.map_or(' ', level)).collect();
        Some((title.into(), format!("{line}  max {}", format(most))))
    });
    let steps = history.rate.len();
    let span = history.step * steps as f64;
    let ends = [history.start, history.start + span].map(|millis| (millis / 1e3) as i64);
    let [from, to] = ends.map(units::clock_for(ends));
    let axis = format!("{from} {to:>width$}", width = steps.saturating_sub(from.len() + 1));
    Block::Fields(lines.chain([(String::new(), axis)]).collect())
}

/// A part's time, and its share of all.
pub(super) fn describe_share(seconds: f64, total: f64) -> [String; 2] {
    [units::time(seconds * 1e6), percent(seconds / total)]
}
