//! The table of one program's requests, which fits 80 columns.

use std::collections::BTreeSet;

use super::units::{self, count, counted, or_dash, percent};
use super::{Block, Cell, Section, Table, Tone};
use crate::record::{Finish, Micros, Modality, Outcome, Record};
use crate::stats::{Ratio, Summary};

/// Whether a reply that could have been streamed was not.
pub fn came_whole(record: &Record) -> bool {
    !record.streamed
        && record.outcome == Outcome::Completed
        && record.api.modality() == Modality::Text
}

/// `latest` holds the last of all the requests, in the order of their starts.
pub fn section(latest: &[Record], all: &Summary, unstreamed: u64) -> Section {
    let requests = all.counts.requests;
    let earlier = requests.saturating_sub(latest.len() as u64);
    let header =
        ["#", "waiting", "reasoning", "answering", "tools", "input", "cached", "output", "ended"];
    let rows = (earlier + 1..).zip(latest).map(|(number, record)| row(number, record, latest));
    let mut blocks = vec![Table::block(&header, rows)];
    let mut note = |text: String| blocks.push(Block::Paragraph(Tone::Faint, text));
    let targets = latest.iter().map(|it| {
        let (model, upstream) = (it.model().unwrap_or("a model"), it.upstream.as_deref());
        format!("{model} at {}", upstream.unwrap_or_default())
    });
    note(format!("These went to {}.", Vec::from_iter(BTreeSet::from_iter(targets)).join(", ")));
    if earlier > 0 {
        let earlier = counted(earlier, "earlier request");
        note(format!("Left out: {earlier}. Add --log FILE, and `streamtap report` shows them."));
    }
    if let Some(time) = latest.iter().filter_map(|it| tool_time(it, latest)).reduce(|a, b| a + b) {
        let time = units::time(time.micros() as f64);
        note(format!("Tools took {time} between these requests, on top of the time below."));
    }
    if let Some(share) = all.counts.share(Ratio::Cached) {
        note(format!("{} of the input tokens came from the cache.", percent(share)));
    }
    if unstreamed > 0 {
        note(format!(
            "{} not streamed, so all of the time shows as waiting. Ask for a stream to see when \
             the first token comes.",
            match unstreamed {
                1 => "1 reply was".into(),
                replies => format!("{} replies were", count(replies)),
            }
        ));
    }
    let span = or_dash(all.seconds().map(|seconds| units::time(seconds * 1e6)));
    Section { title: format!("streamtap saw {} in {span}", counted(requests, "request")), blocks }
}

/// The time from a tool call to the next turn.
fn tool_time(record: &Record, others: &[Record]) -> Option<Micros> {
    record.finish.filter(|&finish| finish == Finish::ToolCalls)?;
    let mut sessions = others.iter().filter_map(|other| other.session.as_ref());
    sessions.find(|session| session.previous_span_id == Some(record.span_id))?.think_ms
}

fn row(number: u64, record: &Record, others: &[Record]) -> Vec<Cell> {
    let is_timed = |_: &Micros| record.streamed;
    let answering = record.first_answer_ms.filter(is_timed).map(|it| record.duration_ms.since(it));
    let ended = match record.outcome {
        Outcome::Completed => Cell::text(record.finish.map_or("completed", Finish::name)),
        Outcome::HttpError => Cell::text(or_dash(record.status.map(|it| format!("HTTP {it}")))),
        outcome => Cell::text(outcome.name()),
    };
    let is_sound = record.outcome == Outcome::Completed && !record.is_broken();
    let is_miss = record.prefix.as_ref().is_some_and(|prefix| prefix.verdict.is_miss());
    let cached = Cell::number(record.cached_input_tokens.map(count));
    vec![
        Cell::samples(number),
        Cell::time(Some(record.ttft_ms.filter(is_timed).unwrap_or(record.duration_ms))),
        Cell::time(record.reasoning_ms),
        Cell::time(answering),
        Cell::time(tool_time(record, others)),
        Cell::number(record.input_tokens.map(count)),
        if is_miss { cached.toned(Tone::Warning) } else { cached },
        Cell::number(record.output_tokens.map(count)),
        ended.toned(if is_sound { Tone::Plain } else { Tone::Warning }),
    ]
}
