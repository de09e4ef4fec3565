//! The sections for `--sessions` and `--session`.

use std::collections::HashSet;

use super::cache::estimated_tokens;
use super::units::{count, counted, or_dash};
use super::unlisted::Unlisted;
use super::{Block, Cell, Section, Table, Tone};
use crate::record::{Outcome, Record};
use crate::report::Report;
use crate::report::sessions::SessionTable;
use crate::stats::{MissCause, explain_prefix};

pub(super) fn sections(report: &Report) -> Vec<Section> {
    let run = &report.run;
    let turns = report.args.session.as_ref().map(|id| turns(id, &run.turns));
    let mut sections: Vec<_> = run.sessions.as_ref().map(table).into_iter().chain(turns).collect();
    if let Some((last, text)) = sections.last_mut().zip(Unlisted::of(report).warning()) {
        last.blocks.push(Block::Paragraph(Tone::Warning, text));
    }
    sections
}

fn table(sessions: &SessionTable) -> Section {
    let summaries = sessions.summaries();
    let title = counted(summaries.len() as u64, "session");
    if summaries.is_empty() {
        let text = "No request named a session or continued an earlier one.";
        return Section { title, blocks: vec![Block::Paragraph(Tone::Plain, text.into())] };
    }
    let rows = summaries.iter().map(|session| {
        let context = session.first_input_tokens.zip(session.last_input_tokens);
        vec![
            Cell::text(session.id),
            Cell::text(session.start.strftime("%Y-%m-%d %H:%M:%S").to_string()),
            Cell::text(or_dash(session.client.map(String::from))),
            Cell::number(Some(count(session.turns))),
            Cell::samples(session.requests),
            Cell::time(Some(session.model_ms)),
            Cell::time(session.think_ms),
            Cell::number(
                context.map(|(first, last)| format!("{} to {}", count(first), count(last))),
            ),
            estimated_tokens(session.missed_tokens),
            Cell::number(Some(count(session.retries))),
        ]
    });
    let header = [
        "session",
        "start (UTC)",
        "client",
        "Turns",
        "Requests",
        "Model time",
        "Between turns",
        "Context",
        "Missed tokens",
        "Retries",
    ];
    Section { title, blocks: vec![Table::block(&header, rows)] }
}

fn turns(id: &str, records: &[Record]) -> Section {
    let number = |record: &Record| record.session.as_ref().map_or(1, |session| session.turn);
    let rows = records.iter().map(|record| {
        let (session, prefix) = (record.session.as_ref(), record.prefix.as_ref());
        let warn_if = |is_bad| if is_bad { Tone::Warning } else { Tone::Plain };
        vec![
            Cell::number(Some(number(record).to_string())),
            Cell::text(session.and_then(|session| session.thread.as_deref()).unwrap_or("main")),
            Cell::text(record.start.strftime("%H:%M:%S").to_string()),
            Cell::text(record.outcome.name()).toned(warn_if(record.outcome != Outcome::Completed)),
            Cell::time(session.and_then(|session| session.think_ms)),
            Cell::time(record.ttft_ms),
            Cell::time(Some(record.duration_ms)),
            Cell::number(record.input_tokens.map(count)),
            Cell::number(record.cached_input_tokens.map(count)),
            estimated_tokens(prefix.and_then(|prefix| prefix.missed_tokens)),
            Cell::text(prefix.map_or("-", |prefix| prefix.verdict.name()))
                .toned(warn_if(prefix.is_some_and(|prefix| prefix.verdict.is_miss()))),
            Cell::text(or_dash(
                record.replica.as_ref().or(record.upstream.as_ref()).map(|it| it.to_string()),
            )),
            Cell::text(record.span_id.to_string()).toned(Tone::Faint),
        ]
    });
    let header = [
        "Turn",
        "thread",
        "start (UTC)",
        "outcome",
        "After",
        "TTFT",
        "Duration",
        "Input",
        "Cached",
        "Missed",
        "prefix",
        "engine",
        "span",
    ];
    let mut blocks = vec![Table::block(&header, rows)];
    let mut explained = HashSet::new();
    blocks.extend(records.iter().filter_map(|record| {
        MissCause::of(record).filter(|&cause| explained.insert(cause))?;
        let text = format!("In turn {}, {}.", number(record), explain_prefix(record)?);
        Some(Block::Paragraph(Tone::Warning, text))
    }));
    Section { title: format!("Session {id}"), blocks }
}
