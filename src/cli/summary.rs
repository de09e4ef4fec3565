//! Gathers the records for what a command prints when it ends.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::live::LiveRequests;
use crate::record::Record;
use crate::report::RunningSummary;
use crate::telemetry::Sink;

/// A summary that the export thread fills, and the main thread reads at the end.
#[derive(Default)]
pub struct Shared<T>(Arc<Mutex<T>>);

struct SummarySink<T> {
    summary: Shared<T>,
    add: fn(&mut T, &Record),
}

impl<T: Default + Send + 'static> Shared<T> {
    pub fn sink(&self, add: fn(&mut T, &Record)) -> Box<dyn Sink> {
        Box::new(SummarySink { summary: Self(self.0.clone()), add })
    }

    pub fn take(&self) -> T {
        std::mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shared<RunningSummary> {
    /// With the findings that the live page would show for its last hour.
    pub fn render(&self, title: &str, live: &LiveRequests, color: bool) -> Option<String> {
        let diagnosis = live.ledger.traffic(Instant::now(), |_, _| true).diagnose();
        self.take().render(title, &diagnosis, color)
    }
}

impl<T: Default + Send + 'static> Sink for SummarySink<T> {
    fn name(&self) -> &'static str {
        "summary"
    }

    fn record(&mut self, record: &Arc<Record>, _gaps: &[u32]) {
        (self.add)(&mut self.summary.lock(), record);
    }
}
