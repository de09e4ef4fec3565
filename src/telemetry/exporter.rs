//! The queue from the forwarding threads to the sinks, and the thread that drains it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::drops::DropCounters;
use super::metrics::PassthroughCounters;
use super::names::{reason, sink};
use super::sink::{GapBatch, Sink};
use crate::analysis::{AnalysisLoss, AnalysisOutput};
use crate::batch_queue::BatchQueue;
use crate::record::Record;

/// Each batch starts with cold caches, so a longer interval costs less per record. At 300 requests
/// a second, a batch still takes under a millisecond.
const BATCH_INTERVAL: Duration = Duration::from_millis(100);

enum ExportItem {
    Record(Arc<Record>, Vec<u32>),
    Gaps(GapBatch),
}

/// The forwarding threads' handle. No call waits for a sink.
#[derive(Clone)]
pub struct Exporter(Arc<ExporterInner>);

struct ExporterInner {
    queue: Arc<BatchQueue<ExportItem>>,
    capacity: usize,
    drops: Arc<DropCounters>,
    passthrough: Arc<PassthroughCounters>,
}

impl Exporter {
    /// `capacity` is the number of records that may have to wait at once.
    pub(super) fn start(
        mut sinks: Vec<Box<dyn Sink>>,
        capacity: usize,
        drops: Arc<DropCounters>,
        passthrough: Arc<PassthroughCounters>,
    ) -> io::Result<Self> {
        drops.register(sink::ALL_SINKS, &[reason::QUEUE_FULL]);
        drops.register(sink::ANALYSIS, &[reason::QUEUE_FULL]);
        let (queue, panics) = (BatchQueue::new(), drops.clone());
        queue.consume("export", BATCH_INTERVAL, move |items| {
            // One sink at a time, so that the first gets a whole burst even if the process must exit.
            for sink in &mut sinks {
                items.iter().for_each(|item| deliver(item, sink.as_mut(), &panics));
                // A forwarding thread on this core should not wait for the whole batch.
                thread::yield_now();
            }
        })?;
        Ok(Self(Arc::new(ExporterInner { queue, capacity, drops, passthrough })))
    }

    /// `gaps` holds the request's gaps, in microseconds, that no batch has carried.
    pub fn record(&self, record: impl Into<Arc<Record>>, gaps: Vec<u32>) {
        // Batches of gaps can fill only half of the queue.
        self.push(ExportItem::Record(record.into(), gaps), self.0.capacity.saturating_mul(2));
    }

    pub fn gaps(&self, batch: GapBatch) {
        self.push(ExportItem::Gaps(batch), self.0.capacity);
    }

    /// Counts a request that is not inference. `status` is `None` if the client left before any.
    pub fn passthrough(&self, proxy_index: usize, status: Option<u16>) {
        self.0.passthrough.count(proxy_index, status);
    }

    /// Waits until the sinks have seen everything queued so far, or until `deadline`.
    pub(super) fn flush(&self, deadline: Instant) {
        self.0.queue.flush(deadline);
    }

    pub(super) fn close(&self, deadline: Instant) {
        let unfinished = self.0.queue.close(deadline);
        self.0.drops.add((sink::ALL_SINKS, reason::SHUTDOWN), unfinished as u64);
    }

    fn push(&self, item: ExportItem, limit: usize) {
        let bytes = match &item {
            ExportItem::Record(record, gaps) => record.memory_bytes() + size_of_val(&gaps[..]),
            ExportItem::Gaps(batch) => size_of_val(&batch.micros[..]),
        };
        // An item of a usual size takes one place, and a larger one as many as it fills.
        let weight = (bytes / Record::AMPLE_BYTES).max(1);
        if let Err(error) = self.0.queue.push(item, weight, limit) {
            self.0.drops.add_push_error(sink::ALL_SINKS, error, "the export thread");
        }
    }
}

impl AnalysisOutput for Exporter {
    fn record(&self, record: Box<Record>, gaps: Vec<u32>) {
        Self::record(self, record, gaps);
    }

    fn lost(&self, loss: AnalysisLoss, count: u64) {
        let (reason, message) = match loss {
            AnalysisLoss::QueueFull => {
                (reason::QUEUE_FULL, "the analysis thread is not keeping up")
            }
            AnalysisLoss::MemoryLimit => (
                reason::MEMORY_LIMIT,
                "some prompts are not compared with earlier ones, since limits.prefix_memory or \
                 limits.tap_memory_total is reached",
            ),
            AnalysisLoss::Shutdown => {
                return self.0.drops.add((sink::ALL_SINKS, reason::SHUTDOWN), count);
            }
            AnalysisLoss::Panic => (reason::PANIC, "the analysis of a request panicked"),
        };
        self.0.drops.add_and_warn((sink::ANALYSIS, reason), count, message);
    }
}

fn deliver(item: &ExportItem, sink: &mut dyn Sink, drops: &DropCounters) {
    let outcome = catch_unwind(AssertUnwindSafe(|| match item {
        ExportItem::Record(record, gaps) => sink.record(record, gaps),
        ExportItem::Gaps(batch) => sink.gaps(batch),
    }));
    if outcome.is_err() {
        let name = sink.name();
        drops.add_and_warn((name, reason::PANIC), 1, format_args!("the {name} sink panicked"));
    }
}
