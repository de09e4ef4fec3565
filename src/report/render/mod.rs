//! A report's forms. The terminal and the HTML page draw the same sections.

mod cache;
mod comparison;
pub mod findings;
mod gate;
mod headroom;
pub mod html;
mod json;
pub mod json_stream;
mod neighbors;
mod objectives;
mod requests;
mod sessions;
pub mod summary;
pub mod terminal;
pub mod time;
pub mod turns;
pub mod units;
pub mod unlisted;
pub mod what_if;

use super::Report;
use crate::record::{Micros, Part};

pub struct Section {
    pub title: String,
    pub blocks: Vec<Block>,
}

/// Its text may come from clients. Whatever draws it makes it safe.
pub enum Block {
    /// Each a name and its value.
    Fields(Vec<(String, String)>),
    Table(Table),
    Paragraph(Tone, String),
    /// The seconds in some parts of the breakdown, and in all of them.
    Shares(Vec<(Part, f64)>, f64),
}

pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

pub struct Cell {
    pub text: String,
    pub tone: Tone,
    pub is_number: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Faint,
    Good,
    Warning,
    Bad,
}

impl Table {
    fn block(header: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> Block {
        let header = header.iter().map(|&title| title.into()).collect();
        Block::Table(Self { header, rows: rows.into_iter().collect() })
    }

    /// Numbers are set to the right, and so are their headers.
    fn is_number(&self, column: usize) -> bool {
        self.rows.first().is_some_and(|row| row[column].is_number)
    }
}

impl Cell {
    fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), tone: Tone::Plain, is_number: false }
    }

    fn number(text: Option<String>) -> Self {
        let tone = if text.is_some() { Tone::Plain } else { Tone::Faint };
        Self { text: units::or_dash(text), tone, is_number: true }
    }

    fn time(time: Option<Micros>) -> Self {
        Self::number(time.map(|time| units::time(time.micros() as f64)))
    }

    fn samples(count: u64) -> Self {
        Self::number(Some(units::count(count))).toned(Tone::Faint)
    }

    fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }
}

/// Verdicts come last, where the eye lands.
pub(super) fn for_terminal(report: &Report) -> Vec<Section> {
    let run = &report.run;
    let mut sections = Vec::new();
    if let Some(comparison) = &report.comparison {
        sections.extend([findings::section(report), comparison::runs(comparison, run)]);
        sections.push(time::difference(&comparison.baseline.overall.counts, &run.overall.counts));
        if report.args.brief {
            sections.push(comparison::brief(comparison, run));
        } else {
            sections.extend(comparison::changes(comparison, run));
        }
    } else if report.args.sessions || report.args.session.is_some() {
        sections.extend(sessions::sections(report));
    } else if report.args.id.is_some() {
        sections.extend(requests::found(report));
    } else if report.args.brief {
        sections.extend([summary::overview(run), findings::section(report)]);
        sections.push(summary::brief(&format!("By {}", run.groups.key.name), &run.groups));
    } else {
        sections.extend([summary::overview(run), findings::section(report)]);
        sections.extend(time::section(&run.overall.counts));
        sections.extend(time::over_time(run));
        sections.extend(summary::groups(&run.groups, &run.overall));
        sections.extend(summary::capacity(&run.capacity));
        sections.extend(run.headroom.as_ref().map(headroom::section));
        sections.extend(neighbors::sections(&run.neighbors));
        sections.extend(cache::section(&run.cache));
        sections.extend(summary::notes(&run.overall.counts));
    }
    sections.extend(requests::slowest(report));
    sections.extend(objectives::sections(run));
    sections
        .extend(report.comparison.iter().filter_map(|c| gate::conclusion(c, run, gate::flag_name)));
    sections
}

/// A line for each reason why the report exits with 1.
pub(super) fn failures(report: &Report) -> Vec<String> {
    let mut failures = objectives::misses(&report.run);
    failures.extend(
        report.comparison.iter().flat_map(|c| gate::reasons(c, &report.run, gate::flag_name)),
    );
    failures
}
