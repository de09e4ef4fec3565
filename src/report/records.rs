//! The records of a run's logs, joined and with their breakdowns.

use indicatif::ProgressBar;

use super::diagnostic::print_diagnostic;
use super::error::ReportError;
use super::join::Corrections;
use super::log::{FileStats, LogSource};
use crate::diagnosis::{Ledger, LogReplay, Traffic};

use crate::record::{Record, SpanId};

/// About 50 MB. The findings of a longer log come from a weighted sample of this size.
pub const MAX_DIAGNOSED: usize = 100_000;

pub struct Records<'a> {
    sources: &'a [LogSource],
    bar: &'a ProgressBar,
    corrections: Corrections,
}

impl<'a> Records<'a> {
    pub fn open(sources: &'a [LogSource], bar: &'a ProgressBar) -> Result<Self, ReportError> {
        Ok(Self { sources, bar, corrections: Corrections::find(sources)? })
    }

    pub fn read(&self, mut each: impl FnMut(Record)) -> Result<Vec<FileStats>, ReportError> {
        let (mut files, mut replay) = (Vec::new(), LogReplay::default());
        for source in self.sources {
            files.push(source.read(self.bar, |mut record| {
                self.corrections.apply(&mut record);
                replay.add(record, &mut each);
            })?);
        }
        replay.finish(each);
        Ok(files)
    }

    /// The kinds of loss of each request that has any, from a pass of its own over the logs.
    pub fn find_losses(&self) -> Result<ahash::HashMap<SpanId, u32>, ReportError> {
        let mut ledger = Ledger::new(MAX_DIAGNOSED);
        self.read(|record| {
            ledger.add(&record, true);
            ledger.thin(|_| 1.0);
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
