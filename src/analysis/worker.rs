//! The analysis thread, and the forwarding threads' handle to it.
//!
//! The queue is bounded by admission. A request is tracked only while there is room, and its few
//! later events are then always accepted, so the table never holds a request whose end was lost.
//! The record of an untracked request goes straight to the output. Only a prompt's digest can be
//! large, so the digests that wait have a limit in bytes, past which a request comes without one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use super::engine_state::JoinEngineState;
use super::event::{FinishedRequest, RequestEvent, TrackedRequest};
use super::pipeline::AnalysisPipeline;
use super::silence::SilenceTracker;
use super::usual_gaps::UsualGaps;
use crate::batch_queue::BatchQueue;
use crate::config::Settings;
use crate::diagnosis::settle_alone;
use crate::live::LiveRequests;
use crate::measure::LongGap;
use crate::record::{Note, Record, SpanId};

/// While requests are open, events are taken in batches, so that none costs its sender a wake-up.
const BATCH_INTERVAL: Duration = Duration::from_millis(50);

/// If a batch begins this much later than it was due, the whole process was probably stopped.
const SUSPENSION: Duration = Duration::from_millis(100);

/// Room beyond an open and an ended request per connection, for HTTP/2 and for low limits.
const SPARE_REQUESTS: usize = 16 << 10;

/// Room for a burst of prompts, however low `limits.prefix_memory` is.
const MIN_QUEUED_DIGEST_BYTES: usize = 16 << 20;

/// Without their prompts the records take microseconds each, so only a thread that hangs needs this.
const LAST_RESORT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AnalysisLoss {
    QueueFull,
    MemoryLimit,
    /// Whole records, and not only their analysis.
    Shutdown,
    Panic,
}

/// Where the analysis sends its results. No call may block.
pub trait AnalysisOutput: Send + Sync {
    fn record(&self, record: Box<Record>, gaps: Vec<u32>);

    fn lost(&self, loss: AnalysisLoss, count: u64);
}

enum AnalysisMessage {
    Event(RequestEvent),
    /// Dropped once the records that came before it have gone to the output.
    Flush(SyncSender<()>),
}

#[derive(Clone)]
pub struct AnalysisHandle {
    queue: Arc<BatchQueue<AnalysisMessage>>,
    state: Arc<AnalysisState>,
}

struct AnalysisState {
    output: Box<dyn AnalysisOutput>,
    tracked: AtomicUsize,
    max_tracked: usize,
    digest_bytes: AtomicUsize,
    max_digest_bytes: usize,
    /// The process is exiting, and has no more time to compare prompts.
    is_hurried: AtomicBool,
    usual_gaps: UsualGaps,
}

impl AnalysisHandle {
    pub fn spawn(
        settings: &Settings,
        live: &Arc<LiveRequests>,
        output: impl AnalysisOutput + 'static,
    ) -> io::Result<Self> {
        let max_tracked =
            settings.limits.connections.saturating_mul(2).saturating_add(SPARE_REQUESTS);
        let (output, tracked) = (Box::new(output), AtomicUsize::new(0));
        let state = Arc::new(AnalysisState {
            output,
            tracked,
            max_tracked,
            digest_bytes: AtomicUsize::new(0),
            max_digest_bytes: (settings.limits.prefix_memory / 2).max(MIN_QUEUED_DIGEST_BYTES),
            is_hurried: AtomicBool::new(false),
            usual_gaps: UsualGaps::default(),
        });
        let silence = SilenceTracker::new(settings.measure.hung_after, live.health());
        let mut analyzers = super::analyzers(settings);
        if settings.proxies.iter().any(|proxy| proxy.engine_metrics) {
            analyzers.push(Box::new(JoinEngineState(live.clone())));
        }
        let pipeline = AnalysisPipeline::new(analyzers, silence);
        let mut worker = AnalysisWorker {
            pipeline,
            state: state.clone(),
            flushes: Vec::new(),
            busy_since: None,
        };
        let queue = BatchQueue::new();
        queue.consume_while_busy("analysis", BATCH_INTERVAL, move |batch| worker.process(batch))?;
        Ok(Self { queue, state })
    }

    /// Returns whether the request is tracked. Only then may its other events be sent, and its
    /// record must say so in `context.tracked`.
    pub fn started(&self, mut request: Box<TrackedRequest>) -> bool {
        if self.state.tracked.fetch_add(1, Relaxed) >= self.state.max_tracked {
            self.state.tracked.fetch_sub(1, Relaxed);
            self.state.output.lost(AnalysisLoss::QueueFull, 1);
            return false;
        }
        let bytes = request.digest_bytes();
        if self.state.digest_bytes.fetch_add(bytes, Relaxed) + bytes > self.state.max_digest_bytes {
            self.state.digest_bytes.fetch_sub(bytes, Relaxed);
            request.drop_digest();
        }
        self.send(RequestEvent::Started(request));
        true
    }

    pub fn routed(&self, id: SpanId, replica: &str) {
        self.send(RequestEvent::Routed(id, replica.into()));
    }

    pub fn first_output(&self, id: SpanId, at: Instant) {
        self.send(RequestEvent::FirstOutput(id, at));
    }

    /// Dropped and counted if the queue holds as many gaps as there can be requests.
    pub fn long_gap(&self, id: SpanId, gap: LongGap) {
        let message = AnalysisMessage::Event(RequestEvent::LongGap(id, gap));
        if self.queue.push(message, 1, self.state.max_tracked).is_err() {
            self.state.output.lost(AnalysisLoss::QueueFull, 1);
        }
    }

    pub fn usual_gaps(&self) -> &UsualGaps {
        &self.state.usual_gaps
    }

    /// Every record reaches the output exactly once.
    pub fn finished(&self, mut record: Box<Record>, gaps: Vec<u32>) {
        if !record.context.tracked {
            record.notes.insert(Note::NotAnalysed);
            settle_alone(&mut record);
            return self.state.output.record(record, gaps);
        }
        self.send(RequestEvent::Finished(FinishedRequest { record, gaps }));
    }

    /// Waits until the output has every record that was handed in so far. Prompts that are
    /// still waiting after `timeout` are not compared.
    pub fn flush(&self, timeout: Duration) {
        let (done, wait) = sync_channel(0);
        self.queue.push(AnalysisMessage::Flush(done), 0, usize::MAX).ok();
        self.queue.flush_soon();
        let times_out = |timeout| wait.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout);
        if times_out(timeout) {
            self.state.is_hurried.store(true, Relaxed);
            if times_out(LAST_RESORT_TIMEOUT) {
                let records = self.state.tracked.load(Relaxed) as u64;
                self.state.output.lost(AnalysisLoss::Shutdown, records);
            }
        }
    }

    fn send(&self, event: RequestEvent) {
        // The queue is never closed, and admission has reserved the room.
        self.queue.push(AnalysisMessage::Event(event), 0, usize::MAX).ok();
    }
}

struct AnalysisWorker {
    pipeline: AnalysisPipeline,
    state: Arc<AnalysisState>,
    /// Each waits for this many records.
    flushes: Vec<(u64, SyncSender<()>)>,
    /// When the previous batch ended, if another was to follow it.
    busy_since: Option<Instant>,
}

impl AnalysisWorker {
    /// Returns how much work there is to do even if no event comes.
    fn process(&mut self, batch: &mut Vec<AnalysisMessage>) -> usize {
        let Self { pipeline, state, flushes, busy_since } = self;
        // Taken first, so that the watermark cannot pass events that are queued meanwhile.
        let now = Instant::now();
        if let Some(since) = busy_since.filter(|&since| now > since + BATCH_INTERVAL + SUSPENSION) {
            pipeline.suspended(since, now);
        }
        for message in batch.drain(..) {
            match message {
                AnalysisMessage::Event(RequestEvent::Started(mut request)) => {
                    state.digest_bytes.fetch_sub(request.digest_bytes(), Relaxed);
                    if state.is_hurried.load(Relaxed) {
                        request.drop_digest();
                    }
                    pipeline.handle(RequestEvent::Started(request));
                }
                AnalysisMessage::Event(event) => pipeline.handle(event),
                AnalysisMessage::Flush(done) => flushes.push((pipeline.finished_count(), done)),
            }
        }
        pipeline.advance(now, |finished| {
            state.tracked.fetch_sub(1, Relaxed);
            if finished.record.notes.contains(Note::NotAnalysed) {
                state.output.lost(AnalysisLoss::MemoryLimit, 1);
            }
            state.output.record(finished.record, finished.gaps);
        });
        if let panics @ 1.. = pipeline.take_panics() {
            state.output.lost(AnalysisLoss::Panic, panics);
        }
        flushes.retain(|&(count, _)| !pipeline.has_delivered(count));
        *busy_since = (pipeline.pending() > 0).then(Instant::now);
        pipeline.pending()
    }
}
