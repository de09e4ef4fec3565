//! The one verdict that the exit status follows, with its worst reason first.

use super::markup::{cards, class};
use crate::report::Report;
use crate::report::compare::Verdict;
use crate::report::render::{Block, Section, Tone, comparison, gate, objectives};

/// Of the gate's, and of the objectives'. The rest are under Checks.
const MAX_REASONS: usize = 3;

pub fn render(report: &Report) -> Option<String> {
    let run = &report.run;
    let gated = report.comparison.as_ref().and_then(|found| Some((found, found.verdict()?)));
    if gated.is_none() && run.objectives.is_empty() {
        return None;
    }
    let reasons =
        gated.map_or(Vec::new(), |(found, _)| gate::reasons(found, run, comparison::title));
    let mut misses = first_few(objectives::misses(run));
    let is_met = misses.is_empty();
    misses
        .extend((is_met && !run.objectives.is_empty()).then(|| "Every objective was met.".into()));
    let (reasons, scope) =
        (first_few(reasons), gated.map_or(Vec::new(), |(found, _)| gate::scope(found)));
    let (title, tone, lines) = match gated.map_or(Verdict::Pass, |(_, verdict)| verdict) {
        Verdict::Regression => ("a regression", Tone::Bad, [reasons, scope, misses]),
        _ if !is_met => ("an objective was missed", Tone::Bad, [misses, reasons, scope]),
        Verdict::Pass => ("passed", Tone::Good, [reasons, scope, misses]),
        _ if report.passes() => {
            ("inconclusive, which is allowed", Tone::Warning, [reasons, scope, misses])
        }
        _ => ("inconclusive", Tone::Warning, [reasons, scope, misses]),
    };
    Some(card(&format!("Verdict: {title}"), tone, lines.concat()))
}

fn first_few(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MAX_REASONS + 1 {
        let more = lines.drain(MAX_REASONS..).count();
        lines.push(format!("{more} more are listed under Checks."));
    }
    lines
}

pub fn card(title: &str, tone: Tone, lines: Vec<String>) -> String {
    let blocks = lines.into_iter().map(|line| Block::Paragraph(Tone::Plain, line)).collect();
    let card = cards([Section { title: title.into(), blocks }]);
    format!("<div class=\"verdict {}\">{card}</div>", class(tone))
}
