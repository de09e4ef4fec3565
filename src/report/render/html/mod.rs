//! The report as one page that needs no script and no other file.

mod charts;
mod markup;
mod plot;
mod requests;
mod timeline;
mod verdict;

use super::units::{self, counted, or_dash};
use super::{
    Section, Tone, cache, comparison, findings, gate, headroom, neighbors, objectives, sessions,
    summary, time,
};
use crate::diagnosis::Finding;
use crate::record::SpanId;
use crate::report::Report;
use crate::report::affected::AffectedRequests;
use crate::stats::{Figure, Ratio, Summary};
use markup::{cards, escape};
use requests::RequestLists;

/// The live page's colours and cards, so that the two look alike.
const THEME: &str = include_str!("../../../admin/page/theme.css");
const STYLE: &str = include_str!("report.css");

pub(in crate::report) fn render(report: &Report) -> String {
    let (run, comparison) = (&report.run, report.comparison.as_ref());
    let mut parts = Parts::default();
    add_answers(&mut parts, report);
    add_details(&mut parts, report);
    let Parts { contents, body } = parts;
    let (verdict, findings) = (verdict::render(report).unwrap_or_default(), finding_list(report));
    let body = format!("{verdict}{findings}<nav aria-label=\"Contents\">{contents}</nav>{body}");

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

fn add_answers(parts: &mut Parts, report: &Report) {
    let (run, comparison) = (&report.run, report.comparison.as_ref());
    let mut add = |title, content| parts.add(title, Shown::Always, "stack", content);
    let baseline = comparison.map(|comparison| &comparison.baseline.overall);
    let difference = baseline.map(|before| time::difference(&before.counts, &run.overall.counts));
    let spent = charts::time_spent(run).unwrap_or_default() + &cards(difference);
    let tiles = tiles(&run.overall, baseline);
    add("Where the time went", format!("{spent}<div class=\"tiles\">{tiles}</div>"));
    add("Affected requests", RequestLists::render(&run.affected));

    let asked_for = super::requests::found(report).into_iter();
    let asked_for = asked_for.chain(super::requests::slowest(report));
    add("Requests", cards(asked_for.chain(sessions::sections(report))));

    let conclusion = comparison.and_then(|found| gate::conclusion(found, run, comparison::title));
    let checks = conclusion.into_iter().chain(objectives::sections(run));
    let checks = checks.chain(run.headroom.as_ref().map(headroom::section));
    let changes = comparison.and_then(|found| charts::changes(found, run));
    add("Checks", changes.unwrap_or_default() + &cards(checks));
}

fn add_details(parts: &mut Parts, report: &Report) {
    let (run, comparison) = (&report.run, report.comparison.as_ref());
    let mut add = |title, layout, content| parts.add(title, Shown::OnClick, layout, content);
    let lanes = run.timeline.as_ref().and_then(|it| timeline::render(it, &run.affected));
    add("Timeline", "stack", lanes.unwrap_or_default() + &cards(neighbors::causes(&run.neighbors)));

    let baseline = comparison.map(|comparison| &comparison.baseline.overall);
    let curve = |figure| charts::distribution(figure, &run.overall, baseline);
    let over_time = run.time_series.as_ref().and_then(charts::over_time);
    let latency = [curve(Figure::Ttft), curve(Figure::Tpot), over_time];
    add("Latency", "halves", latency.into_iter().flatten().collect());

    if let Some(found) = comparison {
        let changes = by_group(comparison::brief(found, run), comparison::changes(found, run));
        add("Against the baseline", "stack", cards([comparison::runs(found, run)]) + &changes);
    }
    add("Prefix cache", "stack", cards(cache::section(&run.cache)));
    let brief = summary::brief(&format!("By {}", run.groups.key.name), &run.groups);
    let figures = by_group(brief, summary::groups(&run.groups, &run.overall));
    add("Figures", "stack", figures + &cards(summary::notes(&run.overall.counts)));
}

/// `whole` ends with the table of all requests. The groups' own tables would fill many pages.
fn by_group(brief: Section, mut whole: Vec<Section>) -> String {
    let overall = whole.pop();
    let shown = (whole.len() > 1).then_some(brief).into_iter().chain(overall);
    cards(shown) + &markup::extra("Each group in full", &cards(whole))
}

/// What stands in for a report that could not be made.
pub(in crate::report) fn failure(why: &str) -> String {
    let body = verdict::card("Verdict: failed", Tone::Bad, why.lines().map(String::from).collect());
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

fn finding_list(report: &Report) -> String {
    let run = &report.run;
    let items =
        (1..).zip(&run.diagnosis.findings).map(|(rank, it)| finding(rank, it, &run.affected));
    let remarks = findings::remarks(report).map(|(_, text)| format!("<p>{}</p>", escape(&text)));
    format!(
        "<section class=\"card\"><h2>What to fix first</h2><ol class=\"findings\">{}</ol>{}</section>",
        String::from_iter(items),
        String::from_iter(remarks)
    )
}

fn finding(
    rank: u32,
    Finding { wording, requests, .. }: &Finding,
    affected: &AffectedRequests,
) -> String {
    let advice = Some(mark_flags(&wording.advice)).filter(|advice| !advice.is_empty());
    let advice = advice.map(|it| format!("<p><strong>What to change:</strong> {it}</p>"));
    let evidence = escape(&wording.evidence);
    let words = evidence.split_inclusive([' ', '.']).map(|word| {
        let (id, end) = word.split_at(word.trim_end_matches([' ', '.']).len());
        SpanId::from_hex(id).map_or(word.into(), |id| requests::link(affected, id) + end)
    });
    format!(
        "<li><p class=\"summary\">{}</p>{}<p class=\"faint\">{} \
         <a href=\"#finding-{rank}\">List the {}</a></p></li>",
        escape(&wording.summary),
        advice.unwrap_or_default(),
        String::from_iter(words),
        counted(*requests, "request"),
    )
}

/// So that no line breaks inside one.
fn mark_flags(text: &str) -> String {
    let mark = |word: &str| match word.starts_with("--") {
        true => format!("<span class=\"flag\">{word}</span>"),
        false => word.into(),
    };
    Vec::from_iter(escape(text).split(' ').map(mark)).join(" ")
}

/// What follows the findings, and the table of contents.
#[derive(Default)]
struct Parts {
    contents: String,
    body: String,
}

enum Shown {
    Always,
    /// Or in print.
    OnClick,
}

impl Parts {
    fn add(&mut self, title: &str, shown: Shown, layout: &str, content: String) {
        if content.is_empty() {
            return;
        }
        let id = title.to_lowercase().replace(' ', "-");
        self.contents += &format!("<a href=\"#{id}\">{title}</a>");
        let content = format!("<div id=\"{id}\" class=\"{layout}\">{content}</div>");
        self.body += &match shown {
            Shown::Always => format!("<h2>{title}</h2>{content}\n"),
            Shown::OnClick => {
                format!(
                    "<details class=\"part\"><summary><h2>{title}</h2></summary>{content}</details>\n"
                )
            }
        };
    }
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
