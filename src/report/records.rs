//! The records of a run's logs, merged and with their breakdowns.

use std::sync::mpsc::sync_channel;
use std::thread;

use super::diagnostic::print_diagnostic;
use super::error::ReportError;
use super::log::{FileStats, LogSource, read_all};
use super::merge::{MergedLog, Survey};
use crate::diagnosis::{Ledger, LogReplay, Traffic};
use crate::record::{Record, SpanId};

/// About 50 MB. The findings of a longer log come from a weighted sample of this size.
pub const MAX_DIAGNOSED: usize = 100_000;

pub struct Records<'a> {
    /// What to call the logs.
    pub name: &'a str,
    store: Store<'a>,
}

enum Store<'a> {
    AsWritten(&'a [LogSource]),
    Merged(MergedLog),
}

impl Records<'_> {
    /// Most logs can be read as they stand. If a pass shows that these cannot, `work` begins again
    /// on their merge, so it must write nothing before it has made one whole pass.
    pub fn process<T>(
        sources: &[LogSource],
        work: impl Fn(&Records) -> Result<T, ReportError>,
    ) -> Result<T, ReportError> {
        let name = match sources {
            [first, _, _, _, ..] => format!("{} and {} more", first.name, sources.len() - 1),
            _ => sources.iter().map(|source| &*source.name).collect::<Vec<_>>().join(", "),
        };
        match work(&Records { name: &name, store: Store::AsWritten(sources) }) {
            Err(ReportError::NeedsMerge) => {
                work(&Records { name: &name, store: Store::Merged(MergedLog::new(sources)?) })
            }
            done => done,
        }
    }

    /// How many records are left out as copies of others.
    pub fn repeated(&self) -> u64 {
        if let Store::Merged(log) = &self.store { log.repeated } else { 0 }
    }

    /// A pass that does not compute the breakdowns again.
    pub fn skim(
        &self,
        mut each: impl FnMut(Box<Record>) -> Result<(), ReportError>,
    ) -> Result<Vec<FileStats>, ReportError> {
        let mut survey = Survey::default();
        match &self.store {
            Store::AsWritten(sources) => read_all(sources, |record| {
                if survey.accepts(&record) { each(record) } else { Err(ReportError::NeedsMerge) }
            }),
            Store::Merged(log) => log.read(each).map(|()| log.files.clone()),
        }
    }

    /// The breakdowns are computed on a thread of their own. An error from `each` ends the pass.
    pub fn read(
        &self,
        mut each: impl FnMut(Box<Record>) -> Result<(), ReportError>,
    ) -> Result<Vec<FileStats>, ReportError> {
        let (sender, batches) = sync_channel(1);
        // If nobody receives, `each` has failed, and its error is the one to return.
        let send = move |batch| sender.send(batch).map_err(|_| ReportError::Stopped);
        let replay = move || {
            let (mut replay, mut ready) = (LogReplay::default(), Vec::new());
            let files = self.skim(|record| {
                replay.add(record, |record| ready.push(record));
                if ready.is_empty() { Ok(()) } else { send(std::mem::take(&mut ready)) }
            })?;
            replay.finish(|record| ready.push(record));
            send(ready).map(|()| files)
        };
        thread::scope(|scope| {
            let replay = scope.spawn(replay);
            let mut records = batches.into_iter().flatten().peekable();
            while let Some(record) = records.next() {
                records.peek().inspect(|it| it.prefetch());
                each(record)?;
            }
            replay.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The kinds of loss of each request that has any, from a pass of its own over the logs.
    pub fn find_losses(&self) -> Result<ahash::HashMap<SpanId, u32>, ReportError> {
        let mut ledger = Ledger::new(MAX_DIAGNOSED);
        self.read(|record| {
            ledger.add(&record, true);
            ledger.thin(|_| 1.0);
            Ok(())
        })?;
        let diagnosis = Traffic::from_iter(ledger.into_rows()).diagnose();
        if diagnosis.is_sampled {
            let warning = "the log is long, so --where finding= selects from a sample of it; \
                for every request, first cut it with export --format jsonl --since and --until";
            print_diagnostic("warning", warning);
        }
        Ok(diagnosis.kinds_by_request())
    }
}
