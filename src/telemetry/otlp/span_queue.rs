//! Holds sampled records until their spans are delivered.
//!
//! The SDK's batch processor drops a batch when its export fails, and does not expose its count of
//! dropped spans. This queue reads the same variables.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio::sync::{Notify, Semaphore, mpsc};

use super::env::{variable, wants_exemplars};
use crate::batch_queue::PushError;
use crate::config::{Sampling, Settings};
use crate::record::Record;
use crate::telemetry::drops::DropCounters;
use crate::telemetry::metrics::KeptSpans;
use crate::telemetry::names::{reason, sink};
use crate::telemetry::sink::Sink;
use crate::telemetry::spans::should_export;

/// A batch is sent when this many records wait. Batches grow only when the collector is slow.
const TARGET_BATCH_SIZE: usize = 128;

/// Enough for an outage of over three minutes at 100 requests a second.
const MIN_DEFAULT_QUEUE_SIZE: usize = 20_000;

/// A record and the room that it takes, which is free again once it is delivered or given up.
pub struct QueuedSpan {
    pub record: Arc<Record>,
    pub bytes: usize,
    total_bytes: Arc<AtomicUsize>,
}

impl Drop for QueuedSpan {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

pub struct SpanSink {
    sampling: Sampling,
    /// `capacity` and `max_bytes` bound it, together with the batches that were taken from it.
    queue: mpsc::Sender<QueuedSpan>,
    capacity: u64,
    max_bytes: usize,
    unsent: Arc<AtomicU64>,
    total_bytes: Arc<AtomicUsize>,
    target_batch_size: u64,
    batch_ready: Arc<Notify>,
    queued: u64,
    /// `None` when exemplars are off.
    kept: Option<KeptSpans>,
    drops: Arc<DropCounters>,
}

pub struct SpanQueue {
    pub spans: mpsc::Receiver<QueuedSpan>,
    pub batch_ready: Arc<Notify>,
    /// The size of a batch, if the user chose one.
    pub batch_size: Option<usize>,
}

pub fn channel(
    settings: &Settings,
    unsent: Arc<AtomicU64>,
    capacity: usize,
    kept: KeptSpans,
    drops: &Arc<DropCounters>,
) -> (SpanSink, SpanQueue) {
    let size = |name| variable(name).filter(|&size| size > 0);
    let capacity = size("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(capacity.max(MIN_DEFAULT_QUEUE_SIZE));
    let batch_size = size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE");
    drops.register(sink::SPANS, &[reason::QUEUE_FULL]);
    let (queue, spans) = mpsc::channel(capacity.min(Semaphore::MAX_PERMITS));
    let batch_ready = Arc::<Notify>::default();
    let sink = SpanSink {
        sampling: settings.telemetry.traces.sampling,
        queue,
        capacity: capacity as u64,
        max_bytes: capacity.max(MIN_DEFAULT_QUEUE_SIZE).saturating_mul(Record::AMPLE_BYTES),
        unsent,
        total_bytes: Arc::default(),
        target_batch_size: batch_size.unwrap_or(TARGET_BATCH_SIZE).min(capacity) as u64,
        batch_ready: batch_ready.clone(),
        queued: 0,
        kept: wants_exemplars().then_some(kept),
        drops: drops.clone(),
    };
    (sink, SpanQueue { spans, batch_ready, batch_size })
}

impl SpanSink {
    fn push(&mut self, record: &Arc<Record>) -> Result<(), PushError> {
        let bytes = record.memory_bytes();
        if self.unsent.load(Relaxed) >= self.capacity
            || self.total_bytes.load(Relaxed) + bytes > self.max_bytes
        {
            return Err(PushError::Full);
        }
        self.total_bytes.fetch_add(bytes, Relaxed);
        self.unsent.fetch_add(1, Relaxed);
        let total_bytes = self.total_bytes.clone();
        if self.queue.try_send(QueuedSpan { record: record.clone(), bytes, total_bytes }).is_err() {
            self.unsent.fetch_sub(1, Relaxed);
            return Err(PushError::Closed);
        }
        self.queued += 1;
        if self.queued.is_multiple_of(self.target_batch_size) {
            self.batch_ready.notify_one();
        }
        Ok(())
    }
}

impl Sink for SpanSink {
    fn name(&self) -> &'static str {
        sink::SPANS
    }

    fn record(&mut self, record: &Arc<Record>, _gaps: &[u32]) {
        if should_export(&self.sampling, record) {
            match self.push(record) {
                Ok(()) => self.kept.iter().for_each(|kept| kept.insert(record.span_id)),
                Err(error) => self.drops.add_push_error(sink::SPANS, error, "the OTLP collector"),
            }
        }
    }
}
