//! Makes one log of several, in bounded memory: in time order, joined, and with no record twice.
//!
//! The join needs requests in the order of their starts, and everything after it in the order of
//! their ends, as one process writes them. The records are therefore sorted twice.

mod sort;
mod survey;

use std::io;

pub use survey::Survey;

use super::diagnostic::print_diagnostic;
use super::error::ReportError;
use super::join::{Hindsight, Join};
use super::log::{FileStats, LogSource, ParallelParser, read_all};
use super::progress::progress_bar;
use crate::record::{Micros, Record};
use sort::{Sorted, Sorter};

pub struct MergedLog {
    by_end: Sorted,
    records: u64,
    pub files: Vec<FileStats>,
    /// The records that were left out, because an earlier one has their start and span id.
    pub repeated: u64,
}

impl MergedLog {
    pub fn new(sources: &[LogSource]) -> Result<Self, ReportError> {
        let (mut by_start, mut hindsight) = (RecordSorter::default(), Hindsight::default());
        let files = read_all(sources, |record| {
            hindsight.learn(&record);
            by_start.add(&record, Micros::ZERO)
        })?;
        let all = files.iter().map(|file| file.records).sum();

        let bar = progress_bar("Merging", all);
        let (mut by_end, mut join) = (RecordSorter::default(), Join::new(hindsight));
        let (mut previous, mut repeated) = (None, 0);
        let mut parser = ParallelParser::new(restore, |_, record| {
            let mut record = record?;
            join.iter_mut().for_each(|join| join.correct(&mut record));
            by_end.add(&record, record.duration_ms)
        });
        by_start.sorter.finish()?.visit(&mut |key, line| {
            bar.inc(1);
            if previous.replace(key) == Some(key) {
                repeated += 1;
                return Ok(());
            }
            parser.push(0, line)
        })?;
        parser.finish()?;
        drop(bar);
        for warning in join.iter().flat_map(Join::warnings) {
            print_diagnostic("warning", &warning);
        }
        Ok(Self { by_end: by_end.sorter.finish()?, records: all - repeated, files, repeated })
    }

    pub fn read(
        &self,
        mut each: impl FnMut(Box<Record>) -> Result<(), ReportError>,
    ) -> Result<(), ReportError> {
        let bar = progress_bar("Reading", self.records);
        let mut parser = ParallelParser::new(restore, |_, record| each(record?));
        self.by_end.visit(&mut |_, line| {
            bar.inc(1);
            parser.push(0, line)
        })?;
        parser.finish()
    }
}

#[derive(Default)]
struct RecordSorter {
    sorter: Sorter,
    line: Vec<u8>,
}

impl RecordSorter {
    /// Files the record under the moment `at` within it.
    fn add(&mut self, record: &Record, at: Micros) -> Result<(), ReportError> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, record)
            .map_err(|error| ReportError::Temporary(error.into()))?;
        let time = record.start.as_microsecond().saturating_add_unsigned(at.micros());
        self.sorter.add((time, record.span_id.0), &self.line)
    }
}

/// Serde's message is dropped, since it can quote the line.
fn restore(line: &[u8]) -> Result<Box<Record>, ReportError> {
    let record = str::from_utf8(line).ok().and_then(|line| serde_json::from_str(line).ok());
    record.ok_or_else(|| ReportError::Temporary(io::ErrorKind::InvalidData.into()))
}
