//! The report as one page that needs no script and no other file.

mod charts;
mod markup;
mod plot;
mod timeline;

use super::units::{self, or_dash};
use super::{
    Block, Section, Tone, cache, comparison, failures, findings, gate, headroom, objectives,
    requests, sessions, summary, time,
};
use crate::report::Report;
use crate::stats::{Figure, Ratio, Summary};
use markup::{cards, charted, escape};

/// The live page's colours and cards, so that the two look alike.
const THEME: &str = include_str!("../../../admin/page/theme.css");
const STYLE: &str = include_str!("report.css");

pub(in crate::report) fn render(report: &Report) -> String {
    let run = &report.run;
    let comparison = report.comparison.as_ref();
    let baseline = comparison.map(|comparison| &comparison.baseline.overall);

    let mut body = verdict(report).unwrap_or_default();
    body += &format!("<div class=\"findings\">{}</div>", cards([findings::section(report)]));
    let changes = Some(time::changes(run)).filter(|blocks| !blocks.is_empty());
    let changes = changes.map(|blocks| Section { title: "What changed".into(), blocks });
    let difference = baseline.map(|before| time::difference(&before.counts, &run.overall.counts));
    for section in [time::section(&run.overall.counts), difference, changes].into_iter().flatten() {
        body += &format!("<div class=\"findings\">{}</div>", cards([section]));
    }
    body += &format!("<div class=\"tiles\">{}</div>", tiles(&run.overall, baseline));
    let mut part = |title: &str, layout: &str, content: String| {
        if !content.is_empty() {
            body += &format!("<h2>{title}</h2><div class=\"{layout}\">{content}</div>\n");
        }
    };
    let conclusion = comparison.and_then(|found| gate::conclusion(found, run));
    part("Checks", "stack", cards(conclusion.into_iter().chain(objectives::sections(run))));
    if let Some(found) = comparison {
        let chart = charts::changes(found, run).unwrap_or_default();
        part("Against the baseline", "halves", chart + &cards([comparison::runs(found, run)]));
    }
    let times = Figure::ALL.into_iter().filter(|&f| f.is_time() && f != Figure::AbandonedWait);
    let curves = times.filter_map(|figure| charts::distribution(figure, &run.overall, baseline));
    part("Distributions", "thirds", curves.collect());
    let over_time = run.time_series.as_ref().and_then(charts::over_time);
    part("Over time (UTC)", "thirds", over_time.unwrap_or_default());
    part("Timeline", "stack", run.timeline.as_ref().and_then(timeline::render).unwrap_or_default());
    part("Pauses", "stack", cards(super::neighbors::sections(&run.neighbors)));
    let bucket_tables = summary::capacity(&run.capacity).into_iter();
    let bucket_tables = bucket_tables
        .map(|(part, bucket_rows)| charted(&part, &charts::bucket_rows(&bucket_rows, &part.title)));
    part("Capacity", "quarters", bucket_tables.collect());
    part("Headroom", "stack", cards(run.headroom.as_ref().map(headroom::section)));
    let changes = comparison.into_iter().flat_map(|found| comparison::changes(found, run));
    part("Changes", "stack", cards(changes.rev()));
    part(
        "Cache and sessions",
        "stack",
        cards(cache::section(&run.cache).into_iter().chain(sessions::sections(report))),
    );
    let notes = summary::notes(&run.overall.counts);
    part(
        "Figures",
        "stack",
        cards(summary::groups(&run.groups, &run.overall).into_iter().chain(notes)),
    );
    part(
        "Requests",
        "stack",
        cards(requests::found(report).into_iter().chain(requests::slowest(report))),
    );

    let title = match comparison {
        Some(found) => escape(&format!("{} against {}", run.input.name, found.baseline.input.name)),
        None => escape(&run.input.name),
    };
    let extent = [summary::extent(run)]
        .into_iter()
        .chain(summary::left_out(run))
        .chain(report.args.describe_filters());
    let extent = escape(&extent.collect::<Vec<_>>().join(". "));
    page(&title, &extent, &body)
}

/// What stands in for a report that could not be made.
pub(in crate::report) fn failure(why: &str) -> String {
    let blocks = why.lines().map(|line| Block::Paragraph(Tone::Plain, line.into())).collect();
    let card = cards([Section { title: "Verdict: failed".into(), blocks }]);
    let body = format!("<div class=\"verdict {}\">{card}</div>", markup::class(Tone::Bad));
    page("No report", "No figures were computed", &body)
}

/// The arguments are markup.
fn page(title: &str, extent: &str, body: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>streamtap report: {title}</title>
<style>{THEME}{STYLE}</style>
<main>
<header><p class="brand">streamtap report</p><h1>{title}</h1><p class="faint">{extent}.</p></header>
{body}
<footer class="faint">Percentiles are within 1% of exact. A dash is a figure that was not observed;
~ marks token counts that are partly estimated.</footer>
</main>
</html>
"#
    )
}

/// The one verdict that the exit status follows, with the first reasons for a failure.
fn verdict(report: &Report) -> Option<String> {
    const MAX_REASONS: usize = 8;

    let is_gated = report.comparison.as_ref().is_some_and(|found| found.verdict().is_some());
    let success = match (is_gated, !report.run.objectives.is_empty()) {
        (false, false) => return None,
        (true, false) => "The gate passed.",
        (false, true) => "Every objective was met.",
        (true, true) => "The gate passed, and every objective was met.",
    };
    let (title, tone, mut lines) = if report.passes() && !failures(report).is_empty() {
        ("Verdict: inconclusive, which is allowed", Tone::Warning, failures(report))
    } else if report.passes() {
        ("Verdict: passed", Tone::Good, vec![success.into()])
    } else {
        ("Verdict: failed", Tone::Bad, failures(report))
    };
    if lines.len() > MAX_REASONS {
        let more = lines.drain(MAX_REASONS - 1..).count();
        lines.push(format!("{more} more are listed below."));
    }
    let blocks = lines.into_iter().map(|line| Block::Paragraph(Tone::Plain, line)).collect();
    let card = cards([Section { title: title.into(), blocks }]);
    Some(format!("<div class=\"verdict {}\">{card}</div>", markup::class(tone)))
}

fn tiles(run: &Summary, baseline: Option<&Summary>) -> String {
    type Formatter = fn(&Summary) -> Option<String>;
    let tiles: [(&str, Formatter); 6] = [
        ("TTFT p50", |run| run.figure(Figure::Ttft).percentile(50.0).map(units::time)),
        ("TTFT p95", |run| run.figure(Figure::Ttft).percentile(95.0).map(units::time)),
        ("TPOT p50", |run| run.figure(Figure::Tpot).percentile(50.0).map(units::time)),
        ("Output tokens/s", |run| {
            let mark =
                if run.counts.exact_share().is_some_and(|share| share < 1.0) { "~" } else { "" };
            run.per_second(run.counts.output).map(|rate| format!("{mark}{}", units::number(rate)))
        }),
        ("Completed", |run| run.counts.share(Ratio::Completed).map(units::percent)),
        ("Errors", |run| run.counts.share(Ratio::Errors).map(units::percent)),
    ];
    let tiles = tiles.map(|(title, show)| {
        let shown = |run| escape(&or_dash(show(run)));
        let before = baseline.map(|run| format!("<p class=\"faint\">was {}</p>", shown(run)));
        let value = format!("<p class=\"big\">{}</p>{}", shown(run), before.unwrap_or_default());
        markup::card(title, &value)
    });
    tiles.concat()
}
