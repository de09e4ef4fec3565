//! The sections that show single requests.

use serde_json::Value;

use super::units::{self, count, or_dash};
use super::unlisted::Unlisted;
use super::{Block, Cell, Section, Table, Tone};
use crate::record::{Outcome, Record};
use crate::report::Report;
use crate::stats::{Figure, NoteHelp, censored_latency, is_exact, label_list};

pub(super) fn slowest(report: &Report) -> Option<Section> {
    let by = report.args.slowest.map(|_| report.args.slowest_by)?;
    let mut figures = vec![Figure::Ttft, Figure::Tpot, Figure::WorstGap, Figure::Duration];
    if !figures.contains(&by) {
        figures.push(by);
    }
    let mut header = vec!["start (UTC)", "model", "outcome"];
    header.extend(figures.iter().map(|figure| figure.title()));
    header.extend(["Input", "Cached", "Output", "Queue", "id", "client", "labels", "notes"]);

    let rows = report.run.slowest().map(|record| {
        let tone = match record.outcome {
            Outcome::Completed | Outcome::Redirected => Tone::Plain,
            Outcome::Cancelled => Tone::Warning,
            _ => Tone::Bad,
        };
        let mut row = vec![
            Cell::text(record.start.strftime("%Y-%m-%d %H:%M:%S").to_string()),
            Cell::text(or_dash(record.model().map(String::from))),
            Cell::text(record.outcome.name()).toned(tone),
        ];
        row.extend(figures.iter().map(|&figure| {
            let show = |value| units::figure(figure, value as f64);
            let at_least =
                censored_latency(figure, record).map(|waited| format!("≥ {}", show(waited)));
            Cell::number(at_least.or(figure.of(record).map(show)))
        }));
        let mark = if record.token_source.is_none_or(is_exact) { "" } else { "~" };
        let queue = record.breakdown.and_then(|breakdown| breakdown.queue_ms);
        let notes: Vec<_> = record.notes.iter().map(|note| note.name()).collect();
        row.extend([
            Cell::number(record.input_tokens.map(count)),
            Cell::number(record.cached_input_tokens.map(count)),
            Cell::number(record.output_tokens.map(|tokens| format!("{mark}{}", count(tokens)))),
            Cell::number(queue.map(|time| units::figure(Figure::Duration, time.micros() as f64))),
            Cell::text(
                record
                    .request_id
                    .as_deref()
                    .map_or_else(|| record.trace_id.to_string(), String::from),
            ),
            Cell::text(record.client.clone().unwrap_or_default()),
            Cell::text(label_list(&record.labels)),
            Cell::text(notes.join(", ")).toned(Tone::Warning),
        ]);
        row
    });
    let title = format!("Slowest requests, by {}", by.name());
    Some(Section { title, blocks: vec![Table::block(&header, rows)] })
}

pub(super) fn found(report: &Report) -> Vec<Section> {
    let mut sections: Vec<Section> = report.run.found.iter().map(record_section).collect();
    if let Some((last, text)) = sections.last_mut().zip(Unlisted::of(report).warning()) {
        last.blocks.push(Block::Paragraph(Tone::Warning, text));
    }
    sections
}

fn record_section(record: &Record) -> Section {
    // A map would sort the keys, so they are put back in the order of the stored line.
    let line = serde_json::to_string(record).unwrap_or_default();
    let keys: serde_json::Map<String, Value> = serde_json::from_str(&line).unwrap_or_default();
    let mut facts: Vec<_> = keys.iter().map(|(key, value)| (key.clone(), plain(value))).collect();
    facts.sort_by_cached_key(|(key, _)| line.find(&format!("\"{key}\":")));

    let mut blocks = vec![Block::Fields(facts)];
    blocks.extend(record.notes.iter().map(|note| {
        let NoteHelp { meaning, action } = note.into();
        Block::Paragraph(Tone::Warning, format!("{note}: {meaning} {action}"))
    }));
    Section { title: format!("Request in trace {}", record.trace_id), blocks }
}

fn plain(value: &Value) -> String {
    let parts: Vec<String> = match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Object(keys) => keys.iter().map(|(k, v)| format!("{k} {}", plain(v))).collect(),
        other => vec![other.to_string()],
    };
    or_dash((!parts.is_empty()).then(|| parts.join(", ")))
}
