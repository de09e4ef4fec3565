//! The section that a report opens with.

use super::{Block, Section, Tone};
use crate::diagnosis::Diagnosis;
use crate::report::Report;

/// For a command that has no log to filter. Findings past the first `most` are only named.
pub fn closing(diagnosis: &Diagnosis, most: usize) -> Section {
    let shown = (1..=most).zip(&diagnosis.findings);
    let mut texts: Vec<_> = shown.map(|(rank, it)| format!("{rank}. {}", it.text)).collect();
    let others = diagnosis.findings.iter().skip(texts.len()).map(|it| it.kind.name());
    let others = Vec::from_iter(others).join(", ");
    texts.extend((!others.is_empty()).then(|| format!("Smaller findings: {others}.")));
    texts.extend(texts.is_empty().then(|| diagnosis.all_clear.clone()));
    let blocks = texts.into_iter().map(|text| Block::Paragraph(Tone::Plain, text));
    Section { title: "Findings".into(), blocks: blocks.collect() }
}

pub(super) fn section(report: &Report) -> Section {
    let diagnosis = &report.run.diagnosis;
    let mut blocks = Vec::new();
    for (rank, finding) in (1..).zip(&diagnosis.findings) {
        blocks.push(Block::Paragraph(Tone::Plain, format!("{rank}. {}", finding.text)));
        let hint = format!("   To list them, add --where {} --slowest 20", finding.filter);
        blocks.push(Block::Paragraph(Tone::Faint, hint));
    }
    blocks.extend(remarks(report).map(|(tone, text)| Block::Paragraph(tone, text)));
    Section { title: "Findings".into(), blocks }
}

/// What stands in place of the findings, or after them.
pub(super) fn remarks(report: &Report) -> impl Iterator<Item = (Tone, String)> {
    let diagnosis = &report.run.diagnosis;
    // In a terminal the verdicts come last, so the first line must not read as a pass.
    let nothing = match report.passes() {
        true => diagnosis.all_clear.clone(),
        false => "No cause stands out, but the run did not pass its checks.".into(),
    };
    let sampled = "The log is long, so the findings are estimated from a sample of its requests.";
    let nothing = diagnosis.findings.is_empty().then_some((Tone::Plain, nothing));
    nothing.into_iter().chain(diagnosis.is_sampled.then(|| (Tone::Faint, sampled.into())))
}
