//! The sections that describe one run.

use std::fmt::Display;

use super::units::{self, count, counted, number, or_dash, percent};
use super::{Block, Cell, Section, Table, Tone};
use crate::report::capacity::{Capacity, LatencyBucket, LatencyBuckets};
use crate::report::groups::{Group, Groups, MAX_GROUPS};
use crate::report::run::Run;
use crate::stats::{Figure, NoteHelp, Ratio, Sketch, Statistic, Summary, Totals};

pub(super) fn overview(run: &Run) -> Section {
    let mut blocks = vec![Block::Paragraph(Tone::Plain, extent(run))];
    blocks.extend(left_out(run).map(|text| Block::Paragraph(Tone::Faint, text)));
    if run.later_turns > 0 {
        let hint = format!(
            "{} continued a conversation. Add --sessions to list those, and --session ID for \
             the turns of one.",
            counted(run.later_turns, "request")
        );
        blocks.push(Block::Paragraph(Tone::Faint, hint));
    }
    Section { title: run.input.name.clone(), blocks }
}

pub(super) fn extent(run: &Run) -> String {
    let overall = &run.overall;
    format!(
        "{} over {}, from {}",
        counted(overall.counts.requests, "request"),
        or_dash(overall.seconds().map(|seconds| units::time(seconds * 1e6))),
        or_dash(overall.start().map(units::instant)),
    )
}

pub(super) fn left_out(run: &Run) -> Option<String> {
    let filtered = run.input.records() - run.input.warmup_skipped - run.overall.counts.requests;
    let parts = [
        (run.input.warmup_skipped, "warm-up request"),
        (filtered, "filtered request"),
        (run.input.skipped_lines(), "skipped line"),
    ];
    let parts = parts.iter().filter(|part| part.0 > 0).map(|&(n, noun)| counted(n, noun));
    Some(parts.collect::<Vec<_>>().join(", "))
        .filter(|list| !list.is_empty())
        .map(|list| format!("Left out: {list}"))
}

/// A section for each group, and one for all of them if there are several.
pub(super) fn groups(groups: &Groups, overall: &Summary) -> Vec<Section> {
    let mut sections = Vec::new();
    for (group, summary) in groups.sorted() {
        let mut section = describe(format!("{} {}", groups.key.name, groups.title(group)), summary);
        if *group == Group::Other {
            let why = format!(
                "Only {} values get a table of their own, and fewer of those that always failed.",
                count(MAX_GROUPS as u64)
            );
            section.blocks.push(Block::Paragraph(Tone::Warning, why));
        }
        sections.push(section);
    }
    if sections.len() != 1 {
        sections.push(describe("All requests".into(), overall));
    }
    sections
}

/// The totals, and one line for each group.
pub(super) fn brief(title: &str, groups: &Groups) -> Section {
    let blocks = vec![totals(&groups.overall()), Block::Table(by_group(groups))];
    Section { title: title.into(), blocks }
}

/// A line for each group, in few enough columns for a small terminal.
pub fn narrow(title: &str, groups: &Groups) -> Section {
    let mut table = by_group(groups);
    for column in [BROKEN_COLUMN, ANSWER_COLUMN] {
        table.header.remove(column);
        table.rows.iter_mut().for_each(|row| drop(row.remove(column)));
    }
    Section { title: title.into(), blocks: vec![Block::Table(table)] }
}

const ANSWER_COLUMN: usize = 4;
const BROKEN_COLUMN: usize = 7;

fn by_group(groups: &Groups) -> Table {
    let columns = [
        (Figure::Ttft, Statistic::MEDIAN),
        (Figure::Ttft, Statistic::P95),
        (Figure::FirstAnswer, Statistic::MEDIAN),
        (Figure::Tpot, Statistic::MEDIAN),
    ];
    let rows = groups.sorted().into_iter().map(|(group, summary)| {
        let mut row = vec![Cell::text(groups.title(group)), Cell::samples(summary.counts.requests)];
        row.extend(
            columns.map(|(figure, wanted)| statistic(figure, summary.figure(figure), wanted)),
        );
        let ratios = [Ratio::Errors, Ratio::Broken, Ratio::Cached];
        row.extend(ratios.map(|ratio| Cell::number(summary.counts.share(ratio).map(percent))));
        row
    });
    let header = [
        &groups.key.name,
        "requests",
        "TTFT p50",
        "TTFT p95",
        "answer p50",
        "TPOT p50",
        "errors",
        "broken",
        "cached",
    ];
    Table { header: header.map(String::from).into(), rows: rows.collect() }
}

fn totals(summary: &Summary) -> Block {
    let counts = &summary.counts;
    let part = |share| match counts.share(share) {
        Some(fraction) if fraction > 0.0 => {
            format!("{} ({})", count(counts.count(share)), percent(fraction))
        }
        Some(_) => "0".into(),
        None => or_dash(None),
    };
    let facts = [
        ("Requests", count(counts.requests)),
        ("Outcomes", list_counts(counts.outcomes())),
        ("Finishes", list_counts(counts.finishes())),
        ("Broken replies", part(Ratio::Broken)),
        ("Abandoned waits", part(Ratio::Abandoned)),
        ("Stalls", part(Ratio::Stalled)),
        ("Throughput", throughput(summary)),
        ("Tokens", tokens(counts)),
    ];
    Block::Fields(facts.map(|(name, value)| (name.into(), value)).into())
}

fn list_counts(counts: impl Iterator<Item = (impl Display, u64)>) -> String {
    let items: Vec<_> =
        counts.filter(|&(_, n)| n > 0).map(|(name, n)| format!("{} {name}", count(n))).collect();
    or_dash((!items.is_empty()).then(|| items.join(", ")))
}

fn describe(title: String, summary: &Summary) -> Section {
    let estimated = summary.counts.exact_share().is_some_and(|share| share < 1.0);
    let shown = |figure: &Figure| match figure {
        Figure::RequestBytes | Figure::InFlight => false,
        Figure::Paused
        | Figure::Queue
        | Figure::Prefill
        | Figure::AbandonedWait
        | Figure::CachedInputTokens
        | Figure::ReasoningTokens => summary.figure(*figure).count() > 0,
        _ => true,
    };
    let rows = Figure::ALL.into_iter().filter(shown).map(|figure| {
        let sketch = summary.figure(figure);
        let mark = if estimated && figure == Figure::OutputTokens { " ~" } else { "" };
        let mut row = vec![Cell::text(format!("{}{mark}", figure.title()))];
        row.extend(statistics(figure, sketch, &Statistic::USUAL));
        row
    });
    let header = ["", "samples", "mean", "p50", "p90", "p95", "p99", "max"];
    Section { title, blocks: vec![totals(summary), Table::block(&header, rows)] }
}

fn statistic(figure: Figure, sketch: &Sketch, wanted: Statistic) -> Cell {
    Cell::number(wanted.of(sketch).map(|value| units::figure(figure, value)))
}

fn statistics(figure: Figure, sketch: &Sketch, wanted: &[Statistic]) -> Vec<Cell> {
    let values = wanted.iter().map(|&wanted| statistic(figure, sketch, wanted));
    [Cell::samples(sketch.count())].into_iter().chain(values).collect()
}

pub(super) fn throughput(summary: &Summary) -> String {
    let rate = |amount| or_dash(summary.per_second(amount).map(number));
    let counts = &summary.counts;
    format!("{} requests/s, {} output tokens/s", rate(Some(counts.requests)), rate(counts.output))
}

pub(super) fn tokens(counts: &Totals) -> String {
    let total = |whole: Option<u64>, name, parts: &[Option<String>]| {
        let parts: Vec<_> = parts.iter().flatten().map(String::as_str).collect();
        let parts =
            if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) };
        format!("{} {name}{parts}", or_dash(whole.map(count)))
    };
    let part = |tokens: Option<u64>, name| tokens.map(|tokens| format!("{} {name}", count(tokens)));
    let cached = counts.cached.map(|tokens| {
        let share = counts.cached_share().map(|share| format!(" or {}", percent(share)));
        format!("{}{} cached", count(tokens), share.unwrap_or_default())
    });
    let exact = counts.exact_share().map(|share| format!(", {} counted exactly", percent(share)));
    format!(
        "{}, {}{}",
        total(counts.input, "in", &[cached, part(counts.cache_write, "written to the cache")]),
        total(counts.output, "out", &[part(counts.reasoning, "reasoning")]),
        exact.unwrap_or_default()
    )
}

pub(super) fn range((least, greatest): (u64, u64)) -> String {
    if least == greatest { count(least) } else { format!("{}-{}", count(least), count(greatest)) }
}

pub(super) fn capacity(capacity: &Capacity) -> Vec<Section> {
    type Pick = fn(&LatencyBucket) -> &Sketch;
    let (ttft, tpot): (Pick, Pick) = (|class| &class.ttft, |class| &class.tpot);
    let views: [(&str, &str, &LatencyBuckets, Pick); 4] = [
        ("TTFT by uncached prompt length", "tokens", &capacity.by_uncached_tokens, ttft),
        ("TTFT by request size (no input count)", "bytes", &capacity.by_request_bytes, ttft),
        ("TTFT by requests in flight", "in_flight", &capacity.by_in_flight, ttft),
        ("TPOT by requests in flight", "in_flight", &capacity.by_in_flight, tpot),
    ];
    let sections = views.into_iter().filter_map(|(title, unit, classes, pick)| {
        let bucket_rows = classes.iter().map(|(bounds, class)| (bounds, pick(class)));
        let bucket_rows: Vec<_> = bucket_rows.filter(|(_, sketch)| sketch.count() > 0).collect();
        let rows = bucket_rows.iter().map(|&(bounds, sketch)| {
            let mut row = vec![Cell::text(range(bounds))];
            row.extend(statistics(Figure::Ttft, sketch, &[Statistic::MEDIAN, Statistic::P95]));
            row
        });
        let blocks = vec![Table::block(&[unit, "samples", "p50", "p95"], rows)];
        (!bucket_rows.is_empty()).then(|| Section { title: title.into(), blocks })
    });
    sections.collect()
}

pub(super) fn notes(counts: &Totals) -> Option<Section> {
    counts.notes().next()?;
    let rows = counts.notes().map(|(note, requests)| {
        let meaning = NoteHelp::from(note).meaning;
        vec![Cell::text(note.name()), Cell::number(Some(count(requests))), Cell::text(meaning)]
    });
    Some(Section { title: "Notes".into(), blocks: vec![Table::block(&["", "requests", ""], rows)] })
}
