//! Queues sampled records, and sends their spans in batches.
//!
//! The SDK's batch processor does not expose its count of dropped spans, and reserves its whole
//! queue up front. This one reads the same variables.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Notify, Semaphore, mpsc};

use super::delivery::Delivery;
use super::env::{millis_variable, variable};
use super::span_encoder::SpanEncoder;
use super::stop::StopSignal;
use crate::batch_queue::PushError;
use crate::config::{Sampling, Settings};
use crate::export::drops::DropCounters;
use crate::export::metrics::KeptSpans;
use crate::export::names::{reason, sink};
use crate::export::sink::Sink;
use crate::export::spans::{SpanBuilder, SpanLimits, should_export};
use crate::record::Record;

/// The specification's default.
const MAX_BATCH_SIZE: usize = 512;

/// A batch is sent when this many records wait. Encoding it takes about a millisecond of CPU, where
/// a full one would take several. Batches grow only when the collector is slow.
const TARGET_BATCH_SIZE: usize = 128;

/// Enough for an outage of over three minutes at 100 requests a second.
const MIN_DEFAULT_QUEUE_SIZE: usize = 20_000;

/// The specification has 5 s, which feels broken to someone who is trying a backend out.
const DEFAULT_SCHEDULE_DELAY: Duration = Duration::from_secs(1);

pub struct SpanSink {
    sampling: Sampling,
    queue: mpsc::Sender<Arc<Record>>,
    target_batch_size: usize,
    batch_ready: Arc<Notify>,
    unsent: Arc<AtomicU64>,
    kept: KeptSpans,
    drops: Arc<DropCounters>,
}

pub struct SpanSender {
    queue: mpsc::Receiver<Arc<Record>>,
    max_batch_size: usize,
    schedule_delay: Duration,
    batch_ready: Arc<Notify>,
    encoder: SpanEncoder,
    delivery: Delivery,
}

pub fn channel(
    settings: &Settings,
    delivery: Delivery,
    capacity: usize,
    kept: KeptSpans,
    drops: &Arc<DropCounters>,
) -> (SpanSink, SpanSender) {
    let size = |name| variable(name).filter(|&size| size > 0);
    let capacity = size("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(capacity.max(MIN_DEFAULT_QUEUE_SIZE));
    let batch_size = size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE");
    drops.register(sink::SPANS, &[reason::QUEUE_FULL]);
    let (sender, receiver) = mpsc::channel(capacity.min(Semaphore::MAX_PERMITS));
    let sink = SpanSink {
        sampling: settings.telemetry.traces.sampling,
        queue: sender,
        target_batch_size: batch_size.unwrap_or(TARGET_BATCH_SIZE).min(capacity),
        batch_ready: Arc::default(),
        unsent: delivery.unsent.clone(),
        kept,
        drops: drops.clone(),
    };
    let sender = SpanSender {
        queue: receiver,
        max_batch_size: batch_size.unwrap_or(MAX_BATCH_SIZE),
        schedule_delay: millis_variable("OTEL_BSP_SCHEDULE_DELAY")
            .unwrap_or(DEFAULT_SCHEDULE_DELAY),
        batch_ready: sink.batch_ready.clone(),
        encoder: SpanEncoder::new(settings, SpanBuilder::new(settings, SpanLimits::new(variable))),
        delivery,
    };
    (sink, sender)
}

impl Sink for SpanSink {
    fn name(&self) -> &'static str {
        sink::SPANS
    }

    fn record(&mut self, record: &Arc<Record>, _gaps: &[u32]) {
        if !should_export(&self.sampling, record) {
            return;
        }
        let error = match self.queue.try_reserve() {
            Ok(permit) => {
                self.unsent.fetch_add(1, Relaxed);
                permit.send(record.clone());
                self.kept.insert(record.span_id);
                if self.queue.max_capacity() - self.queue.capacity() >= self.target_batch_size {
                    self.batch_ready.notify_one();
                }
                return;
            }
            Err(TrySendError::Full(())) => PushError::Full,
            Err(TrySendError::Closed(())) => PushError::Closed,
        };
        self.drops.add_push_error(sink::SPANS, error, "the OTLP collector");
    }
}

impl SpanSender {
    pub async fn run(mut self, mut stop: StopSignal) {
        while !stop.requested() {
            tokio::select! {
                () = tokio::time::sleep(self.schedule_delay) => self.export(&mut stop).await,
                () = self.batch_ready.notified() => self.export(&mut stop).await,
                () = stop.wait() => break,
            }
        }
        while self.delivery.send_at_shutdown().await && !self.queue.is_empty() {
            self.encode_batch().await;
        }
    }

    async fn export(&mut self, stop: &mut StopSignal) {
        // Records that arrive meanwhile wait for the next call, or batches would shrink to nothing.
        for _ in 0..self.queue.len().div_ceil(self.max_batch_size) {
            self.encode_batch().await;
            while let Err(retry) = self.delivery.send().await {
                if !stop.sleep(retry.delay).await {
                    return;
                }
            }
        }
    }

    async fn encode_batch(&mut self) {
        let mut records = Vec::new();
        let count = self.queue.recv_many(&mut records, self.max_batch_size).await;
        self.delivery.enqueue(count as u64, |target| self.encoder.encode(records, target));
        // The delivery counts them from here on.
        self.delivery.unsent.fetch_sub(count as u64, Relaxed);
    }
}
