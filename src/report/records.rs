//! The records of a run's logs, merged and with their breakdowns.

use std::path::PathBuf;

use super::diagnostic::print_diagnostic;
use super::error::ReportError;
use super::log::{FileStats, LogSource, read_all};
use super::merge::{MergedLog, needs_merge};
use crate::diagnosis::{Ledger, LogReplay, Traffic};
use crate::record::{Record, SpanId};

/// About 50 MB. The findings of a longer log come from a weighted sample of this size.
pub const MAX_DIAGNOSED: usize = 100_000;

pub struct Records {
    /// What to call the logs.
    pub name: String,
    store: Store,
}

enum Store {
    AsWritten(Vec<LogSource>),
    Merged(MergedLog),
}

impl Records {
    pub fn open(paths: &[PathBuf]) -> Result<Self, ReportError> {
        Self::of(LogSource::all(paths)?)
    }

    pub fn of(sources: Vec<LogSource>) -> Result<Self, ReportError> {
        let name = match &sources[..] {
            [first, _, _, _, ..] => format!("{} and {} more", first.name, sources.len() - 1),
            _ => sources.iter().map(|source| &*source.name).collect::<Vec<_>>().join(", "),
        };
        let store = match needs_merge(&sources) {
            true => Store::Merged(MergedLog::new(&sources)?),
            false => Store::AsWritten(sources),
        };
        Ok(Self { name, store })
    }

    /// How many records are left out as copies of others.
    pub fn repeated(&self) -> u64 {
        if let Store::Merged(log) = &self.store { log.repeated } else { 0 }
    }

    /// A pass that does not compute the breakdowns again.
    pub fn skim(
        &self,
        each: impl FnMut(Record) -> Result<(), ReportError>,
    ) -> Result<Vec<FileStats>, ReportError> {
        match &self.store {
            Store::AsWritten(sources) => read_all(sources, each),
            Store::Merged(log) => log.read(each).map(|()| log.files.clone()),
        }
    }

    /// An error from `each` ends the pass.
    pub fn read(
        &self,
        mut each: impl FnMut(Record) -> Result<(), ReportError>,
    ) -> Result<Vec<FileStats>, ReportError> {
        let (mut replay, mut ready) = (LogReplay::default(), Vec::new());
        let files = self.skim(|record| {
            replay.add(record, |record| ready.push(record));
            ready.drain(..).try_for_each(&mut each)
        })?;
        replay.finish(|record| ready.push(record));
        ready.into_iter().try_for_each(each)?;
        Ok(files)
    }

    /// The kinds of loss of each request that has any, from a pass of its own over the logs.
    pub fn find_losses(&self) -> Result<ahash::HashMap<SpanId, u32>, ReportError> {
        let mut ledger = Ledger::new(MAX_DIAGNOSED);
        self.read(|record| {
            ledger.add(&record, true);
            ledger.thin(|_| 1.0);
            Ok(())
        })?;
        let diagnosis = Traffic::from_iter(ledger.rows().iter().cloned()).diagnose();
        if diagnosis.is_sampled {
            let warning = "the log is long, so --where finding= selects from a sample of it; \
                for every request, first cut it with export --format jsonl --since and --until";
            print_diagnostic("warning", warning);
        }
        Ok(diagnosis.kinds_by_request())
    }
}
