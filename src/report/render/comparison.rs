//! The sections that set two runs side by side.

use super::units::{self, count, number};
use super::{Block, Cell, Section, Table, Tone, summary};
use crate::report::compare::{Change, Compared, Comparison, RunEstimate, Trend, Verdict};
use crate::report::metric::Metric;
use crate::report::run::Run;
use crate::stats::{Adjustment, Confidence, Figure, Ratio, Statistic, Summary};

pub(super) fn runs(comparison: &Comparison, current: &Run) -> Section {
    let runs = [("Baseline", &comparison.baseline), ("Current", current)];
    let facts = runs.map(|(role, run)| {
        let left_out = summary::left_out(run).map(|text| format!(". {text}")).unwrap_or_default();
        (role.into(), format!("{}: {}{left_out}", run.input.name, summary::extent(run)))
    });
    type Formatter = fn(&Summary) -> Option<String>;
    let rows: [(&str, Formatter); 7] = [
        ("Requests/s", |run| run.per_second(Some(run.counts.requests)).map(number)),
        ("Output tokens/s", |run| run.per_second(run.counts.output).map(number)),
        ("In flight, mean", |run| run.figure(Figure::InFlight).mean().map(number)),
        ("Input tokens, mean", |run| run.figure(Figure::InputTokens).mean().map(number)),
        ("Output tokens, mean", |run| run.figure(Figure::OutputTokens).mean().map(number)),
        ("Input cached", |run| run.counts.cached_share().map(units::percent)),
        ("Output counted exactly", |run| run.counts.exact_share().map(units::percent)),
    ];
    let rows = rows.map(|(title, show)| {
        let [before, after] = runs.map(|(_, run)| Cell::number(show(&run.overall)));
        vec![Cell::text(title), before, after]
    });
    let table = Table::block(&["", "baseline", "current"], rows);
    Section { title: "Runs".into(), blocks: vec![Block::Fields(facts.into()), table] }
}

/// A section for each group that both runs have, and last one for all requests.
pub(super) fn changes(comparison: &Comparison, current: &Run) -> Vec<Section> {
    let groups = comparison.groups.iter().map(|(group, changes)| {
        (format!("{} {}", current.groups.key.name, current.groups.title(group)), changes)
    });
    let interval = format!("{}% interval", Confidence::PERCENT);
    let header = ["", "samples", "baseline", "current", "change", &interval, "", ""];
    let sections = groups.chain([("all requests".into(), &comparison.overall)]);
    let sections = sections.map(|(name, changes)| Section {
        title: format!("Changes in {name}"),
        blocks: vec![Table::block(&header, changes.iter().map(row))],
    });
    sections.collect()
}

/// One row for each group, with the changes in the main figures and what failed the gate.
pub(super) fn brief(comparison: &Comparison, current: &Run) -> Section {
    let metrics = [
        Metric::Figure(Figure::Ttft, Statistic::MEDIAN),
        Metric::Figure(Figure::Ttft, Statistic::P95),
        Metric::Figure(Figure::Tpot, Statistic::MEDIAN),
        Metric::Ratio(Ratio::Errors),
        Metric::Ratio(Ratio::Broken),
    ];
    let groups =
        comparison.groups.iter().map(|(group, changes)| (current.groups.title(group), changes));
    let rows = groups.chain([("(all)", &comparison.overall)]).map(|(name, changes)| {
        let mut row = vec![Cell::text(name)];
        row.extend(metrics.map(|metric| {
            let change = changes.iter().find(|change| change.compared == Compared::Metric(metric));
            let text = change.and_then(amount);
            Cell::number(text).toned(change.map_or(Tone::Faint, |change| trend(change).1))
        }));
        let worst = changes.iter().rev().max_by_key(|change| change.verdict);
        let is_overall = std::ptr::eq(changes, &comparison.overall);
        let objections = comparison.objections.iter().filter(|_| is_overall).map(|it| it.verdict);
        row.push(verdict_cell(worst.and_then(|change| change.verdict).max(objections.max())));
        let cause = worst.filter(|change| change.verdict >= Some(Verdict::Suggestive));
        row.push(Cell::text(cause.map_or_else(String::new, |change| {
            format!("{} {}", title(change.compared), amount(change).unwrap_or_default())
        })));
        row
    });
    let header =
        [&current.groups.key.name, "TTFT p50", "TTFT p95", "TPOT p50", "errors", "broken", "", ""];
    Section { title: "Changes".into(), blocks: vec![Table::block(&header, rows)] }
}

fn verdict_cell(verdict: Option<Verdict>) -> Cell {
    verdict
        .map_or(Cell::text(""), |verdict| Cell::text(verdict.name()).toned(verdict_tone(verdict)))
}

pub(super) fn title(compared: Compared) -> String {
    match compared {
        Compared::Metric(Metric::Figure(figure, statistic)) => {
            format!("{} {statistic}", figure.title())
        }
        Compared::Metric(Metric::Ratio(ratio)) => ratio.title().into(),
        Compared::GeometricMean(figure) => format!("{} geometric mean", figure.title()),
        Compared::Paired(figure) => format!("{}, request by request", figure.title()),
        Compared::AdjustedTtft(Adjustment::PromptLength) => "TTFT at equal prompt length".into(),
        Compared::AdjustedTtft(Adjustment::UncachedLength) => {
            "TTFT at equal uncached length".into()
        }
    }
}

pub(super) fn trend(change: &Change) -> (&'static str, Tone) {
    match change.trend() {
        Trend::Better => ("better", Tone::Good),
        Trend::Worse if change.verdict == Some(Verdict::Regression) => ("worse", Tone::Bad),
        Trend::Worse => ("worse", Tone::Warning),
        _ if change.verdict == Some(Verdict::Suggestive) => ("probably worse", Tone::Warning),
        Trend::WithinNoise => ("within noise", Tone::Faint),
        Trend::TooFewSamples => ("too few samples", Tone::Faint),
    }
}

pub(super) fn verdict_tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Pass => Tone::Good,
        Verdict::Regression => Tone::Bad,
        _ => Tone::Warning,
    }
}

fn samples(change: &Change) -> String {
    format!("{} / {}", count(change.baseline.samples), count(change.current.samples))
}

pub(super) fn amount(change: &Change) -> Option<String> {
    Some(units::change(change.compared.figure().is_none(), change.change?.value))
}

pub(super) fn interval(change: &Change) -> Option<String> {
    let (low, high) = change.change?.interval?;
    Some(
        [low, high]
            .map(|bound| units::change(change.compared.figure().is_none(), bound))
            .join(" to "),
    )
}

/// The baseline's value and the current one. An adjusted value is an estimate, and is marked.
pub(super) fn values(change: &Change) -> [Option<String>; 2] {
    let format = |run: RunEstimate, mark: &str| {
        let value = run.estimate?.value;
        let figure = change.compared.figure();
        Some(format!(
            "{mark}{}",
            figure.map_or_else(|| units::percent(value), |f| units::figure(f, value))
        ))
    };
    let mark = if matches!(change.compared, Compared::AdjustedTtft(_)) { "~" } else { "" };
    [format(change.baseline, ""), format(change.current, mark)]
}

fn row(change: &Change) -> Vec<Cell> {
    let (trend, tone) = trend(change);
    let [before, after] = values(change).map(Cell::number);
    // A secondary test that proves nothing has ruled nothing out either.
    let is_unproven =
        change.verdict == Some(Verdict::Pass) && change.bound.is_none() && change.is_past_limit();
    vec![
        Cell::text(title(change.compared)),
        Cell::number(Some(samples(change))).toned(Tone::Faint),
        before,
        after,
        Cell::number(amount(change)).toned(tone),
        Cell::number(interval(change)),
        Cell::text(trend).toned(tone),
        verdict_cell(change.verdict.filter(|_| !is_unproven)),
    ]
}
