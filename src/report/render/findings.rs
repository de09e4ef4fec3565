//! The section that a report opens with.

use super::{Block, Section, Tone};
use crate::report::Report;

pub(super) fn section(report: &Report) -> Section {
    let diagnosis = &report.run.diagnosis;
    let mut blocks = Vec::new();
    for (rank, finding) in (1..).zip(&diagnosis.findings) {
        blocks.push(Block::Paragraph(Tone::Plain, format!("{rank}. {}", finding.text)));
        let hint = format!("   To list them, add --where {} --slowest 20", finding.filter);
        blocks.push(Block::Paragraph(Tone::Faint, hint));
    }
    if diagnosis.findings.is_empty() {
        // In a terminal the verdicts come last, so the first line must not read as a pass.
        let text = match report.passes() {
            true => diagnosis.all_clear.clone(),
            false => "No cause stands out, but the run did not pass its checks.".into(),
        };
        blocks.push(Block::Paragraph(Tone::Plain, text));
    }
    if diagnosis.is_sampled {
        let note = "The log is long, so the findings are estimated from a sample of its requests.";
        blocks.push(Block::Paragraph(Tone::Faint, note.into()));
    }
    Section { title: "Findings".into(), blocks }
}
