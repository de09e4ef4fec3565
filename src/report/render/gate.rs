//! The gate's verdict, with its reasons and what it cannot rule out.

use super::comparison::{amount, interval, title, values, verdict_tone};
use super::units::{count, or_dash};
use super::{Block, Section, Tone};
use crate::report::compare::{Compared, Comparison, RegressionGate, Verdict};
use crate::report::run::Run;
use crate::stats::{Confidence, MIN_SAMPLES};

/// How a figure is called: by its title, or by the name that `--gate` takes.
pub(super) type Naming = fn(Compared) -> String;

pub(super) fn flag_name(compared: Compared) -> String {
    compared.to_string()
}

/// Why the gate did not pass, with the worst reason first.
pub(super) fn reasons(comparison: &Comparison, current: &Run, name: Naming) -> Vec<String> {
    let tolerance = percentage(comparison.gate.as_ref().map_or(0.0, RegressionGate::tolerance));
    let objections = (comparison.objections.iter())
        .map(|objection| format!("{}: {}", objection.verdict.name(), objection.message));
    let mut changes = Vec::from_iter(comparison.changes());
    changes.sort_by_key(|(_, change)| std::cmp::Reverse(change.verdict));
    let failures = changes.into_iter().filter_map(|(group, change)| {
        let place = group.map(|group| format!(" for {}", current.groups.title(group)));
        let name = format!("{}{}", name(change.compared), place.unwrap_or_default());
        let [before, after] = values(change).map(or_dash);
        let size = amount(change)
            .zip(interval(change))
            .map(|(amount, interval)| format!("{amount} ({interval}), "));
        let size = format!("{}from {before} to {after}", size.unwrap_or_default());
        Some(match change.verdict? {
            Verdict::Pass | Verdict::Incomplete => return None,
            Verdict::NotRuledOut => {
                format!("{name} is inconclusive: a regression of {tolerance} is not ruled out")
            }
            Verdict::TooFewSamples => format!(
                "{name} is inconclusive: it went from {before} to {after}, but {} samples in the \
                 baseline and {} now are too few",
                count(change.baseline.samples),
                count(change.current.samples)
            ),
            Verdict::PromptsDiffer => format!(
                "{name} is inconclusive: the runs have too few prompt lengths in common, so send \
                 both builds the same prompts"
            ),
            Verdict::Suggestive => {
                format!("{name} is inconclusive: it is probably worse, by {size}")
            }
            Verdict::Regression => format!("{name} is a regression: {size}"),
        })
    });
    let settling = comparison.requests_needed().filter(|_| {
        let is_open = |verdict| verdict > Verdict::Pass && verdict < Verdict::Regression;
        comparison.verdict().is_some_and(is_open)
    });
    let settling =
        settling.map(|it| format!("About {} requests in each run would settle it.", count(it)));
    failures.chain(objections).chain(settling).collect()
}

fn percentage(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

fn describe_bound((compared, bound): (Compared, f64)) -> String {
    let amount = (bound.max(0.0) * 1e3).ceil() / 10.0;
    match compared.figure() {
        Some(figure) if figure.is_time() => {
            format!("a slowdown of up to {amount}% ({})", title(compared))
        }
        Some(_) => format!("a rise of up to {amount}% ({})", title(compared)),
        None => format!("a rate that is up to {amount} points worse ({})", title(compared)),
    }
}

/// What the samples leave possible.
fn uncertainty(comparison: &Comparison) -> Vec<String> {
    let limit = comparison.gate.as_ref().map_or(0.0, |gate| gate.limit);
    let figures = comparison.largest_bound(false);
    let ratios =
        comparison.largest_bound(true).filter(|&(_, bound)| bound > limit || figures.is_none());
    let bounds: Vec<_> = figures.into_iter().chain(ratios).collect();
    if bounds.is_empty() {
        return Vec::new();
    }
    let described: Vec<_> = bounds.iter().copied().map(describe_bound).collect();
    let mut lines = vec![format!(
        "At {}% confidence, these runs cannot rule out {}.",
        Confidence::BOUND_PERCENT,
        described.join(", or ")
    )];
    let risen = comparison.overall.iter().filter(|change| {
        change.compared.figure().is_none()
            && change.is_past_limit()
            && change.verdict <= Some(Verdict::NotRuledOut)
    });
    let risen: Vec<_> = risen.collect();
    lines.extend(risen.iter().map(|change| {
        let [before, after] = values(change).map(or_dash);
        format!("{} went from {before} to {after}, which may be chance.", title(change.compared))
    }));
    lines
}

/// The gate's limit, and what the runs rule out.
pub(super) fn scope(comparison: &Comparison) -> Vec<String> {
    let Some(gate) = &comparison.gate else { return Vec::new() };
    let (limit, tolerance) = (percentage(gate.limit), percentage(gate.tolerance()));
    let mut lines = vec![match comparison.verdict() {
        Some(Verdict::Pass) => {
            format!(
                "No gated figure was shown to be worse by {limit}, and {tolerance} is ruled out."
            )
        }
        _ => format!("The gate's limit is {limit}, and a pass must rule out {tolerance}."),
    }];
    if comparison.verdict() != Some(Verdict::Regression) {
        lines.extend(uncertainty(comparison));
    }
    lines
}

/// What else could explain the changes, and the gate's verdict.
pub(super) fn conclusion(comparison: &Comparison, current: &Run, name: Naming) -> Option<Section> {
    let warnings = comparison.differences.iter().map(|difference| &difference.message);
    let mut blocks: Vec<_> =
        warnings.map(|text| Block::Paragraph(Tone::Warning, format!("Warning: {text}"))).collect();
    let Some(RegressionGate { entries, limit, strict }) = &comparison.gate else {
        return (!blocks.is_empty())
            .then(|| Section { title: "The workloads differ".into(), blocks });
    };
    let verdict = comparison.verdict()?;
    let mut lines = reasons(comparison, current, name);
    if comparison.overall.iter().any(|change| change.verdict == Some(Verdict::TooFewSamples)) {
        lines.push(format!(
            "Each run needs at least {MIN_SAMPLES} samples, and more for a high percentile. \
             Send more traffic, or choose other figures with --gate."
        ));
    }
    blocks.extend(lines.into_iter().map(|line| Block::Paragraph(verdict_tone(verdict), line)));
    blocks.extend(scope(comparison).into_iter().map(|line| Block::Paragraph(Tone::Plain, line)));
    blocks.extend(comparison.pairs.map(|pairs| {
        let text =
            format!("The runs replay one trace, so {} requests are paired.", count(pairs as u64));
        Block::Paragraph(Tone::Faint, text)
    }));
    let names: Vec<_> = entries.iter().map(ToString::to_string).collect();
    let mode = if *strict { ", with --strict" } else { "" };
    blocks
        .push(Block::Paragraph(Tone::Faint, format!("Gated figures: {}{mode}.", names.join(", "))));
    Some(Section { title: format!("Gate at {}: {}", percentage(*limit), verdict.name()), blocks })
}
