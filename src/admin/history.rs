//! The last hour's figures and the latest records, for the live page.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::buckets::{BucketRing, ModelKey, RetainedRecord, SeriesStats, TimeBucket};
use super::retention::RecordStore;
use crate::live::OpenRequest;
use crate::record::Record;
use crate::stats::{CardinalityLimiter, served};
use crate::telemetry::{GapBatch, Sink};

/// The longest period that the page offers.
const RETENTION_SECONDS: u64 = 3600;
/// More than a menu shows well.
const MAX_MODELS: usize = 32;
const MAX_FAILING_MODELS: usize = 8;
/// A model that goes unused for this long, or at most twice as long, gives up its place.
const IDLE_SECONDS: u64 = 300;

pub struct History {
    pub(super) started: Instant,
    pub(super) started_at: Timestamp,
    state: Mutex<HistoryState>,
}

struct HistoryState {
    seconds: BucketRing,
    /// Made of the closed buckets of `seconds`, so that a record is only added once.
    minutes: BucketRing,
    records: RecordStore,
    models: CardinalityLimiter,
    next_sweep: u64,
}

/// The history at one moment. It shares its buckets and records with the real one.
pub(super) struct HistorySnapshot {
    pub uptime: Duration,
    pub seconds: BucketRing,
    pub minutes: BucketRing,
    /// Newest first.
    pub records: Vec<RetainedRecord>,
    /// How many requests have ever ended.
    pub ended: u64,
}

impl History {
    pub fn new() -> Arc<Self> {
        let state = HistoryState {
            seconds: BucketRing::new(5),
            minutes: BucketRing::new(60),
            records: RecordStore::default(),
            models: CardinalityLimiter::new(MAX_MODELS, MAX_FAILING_MODELS),
            next_sweep: IDLE_SECONDS,
        };
        Arc::new(Self {
            started: Instant::now(),
            started_at: Timestamp::now(),
            state: Mutex::new(state),
        })
    }

    pub fn sink(self: &Arc<Self>) -> Box<dyn Sink> {
        Box::new(PageSink(self.clone()))
    }

    /// Locks the state and brings it up to `now`.
    fn at(&self, now: Instant) -> MutexGuard<'_, HistoryState> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.advance(now.saturating_duration_since(self.started).as_secs());
        state
    }

    pub(super) fn add(&self, now: Instant, record: Arc<Record>, gaps: &[u32]) {
        let mut state = self.at(now);
        let model = state.model_key(record.context.proxy_index, record.model(), served(&record));
        // The bucket's own time, so that a period's list and its counts have the same requests.
        let ended = state.seconds.open.start;
        let retained = state.records.add(model.clone(), ended, record);
        let stats = state.bucket().stats(model);
        stats.add(&retained);
        stats.add_gaps(gaps);
    }

    /// Counts the open requests, for the chart of requests in flight.
    pub(super) fn sample(&self, now: Instant, open: &[OpenRequest]) {
        self.at(now).bucket().samples += 1;
        // In batches, so that thousands of streams never keep the export thread waiting.
        for batch in open.chunks(256) {
            let mut state = self.at(now);
            for request in batch {
                let served = request.progress.first_output.is_some();
                state.stats(request.proxy_index, request.model.as_deref(), served).open += 1;
            }
        }
    }

    pub(super) fn snapshot(&self, now: Instant) -> HistorySnapshot {
        let state = self.at(now);
        let mut snapshot = HistorySnapshot {
            uptime: now.saturating_duration_since(self.started),
            seconds: state.seconds.clone(),
            minutes: state.minutes.clone(),
            records: state.records.to_vec(),
            ended: state.records.added,
        };
        drop(state);
        snapshot.records.sort_unstable_by_key(|retained| Reverse(retained.sequence));
        snapshot
    }
}

impl HistorySnapshot {
    /// The oldest record after which none has been dropped, if any was dropped before it.
    pub fn oldest_of_unbroken_run(&self) -> Option<&RetainedRecord> {
        let sequences = (1..=self.ended).rev();
        let run = self.records.iter().zip(sequences).take_while(|(it, next)| it.sequence == *next);
        run.last().map(|(retained, _)| retained).filter(|retained| retained.sequence > 1)
    }
}

impl HistoryState {
    fn advance(&mut self, second: u64) {
        if let Some(closed) = self.seconds.advance(second) {
            Arc::make_mut(&mut self.minutes.open).merge(&closed);
            self.minutes.advance(second);
            self.records.relocate_since(closed.start);
        }
        if second >= self.next_sweep {
            self.models.forget_idle();
            self.records.expire(second.saturating_sub(RETENTION_SECONDS));
            self.next_sweep = second + IDLE_SECONDS;
        }
    }

    fn bucket(&mut self) -> &mut TimeBucket {
        Arc::make_mut(&mut self.seconds.open)
    }

    fn model_key(&mut self, proxy_index: usize, model: Option<&str>, served: bool) -> ModelKey {
        ModelKey { proxy_index, model: model.and_then(|model| self.models.admit(model, served)) }
    }

    fn stats(&mut self, proxy_index: usize, model: Option<&str>, served: bool) -> &mut SeriesStats {
        let model = self.model_key(proxy_index, model, served);
        self.bucket().stats(model)
    }
}

/// The buckets that cover the chosen time, or as much of it as is held.
pub(super) struct Period<'a> {
    pub start: u64,
    pub step: u64,
    pub buckets: Vec<&'a TimeBucket>,
}

impl<'a> Period<'a> {
    pub fn new(history: &'a HistorySnapshot, seconds: u64) -> Self {
        let short = seconds.min(history.uptime.as_secs())
            <= history.seconds.step * BucketRing::BUCKETS
            && (seconds <= history.seconds.step * BucketRing::BUCKETS
                || history.seconds.complete_since == 0);
        let ring = if short { &history.seconds } else { &history.minutes };
        let closed_buckets = (seconds / ring.step).clamp(1, BucketRing::BUCKETS) - 1;
        let start =
            ring.open.start.saturating_sub(closed_buckets * ring.step).max(ring.complete_since);
        // The latest seconds have not reached the minutes yet.
        let latest = (!short).then_some(&*history.seconds.open);
        let buckets = ring.buckets().chain(latest).filter(|bucket| bucket.start >= start).collect();
        Self { start, step: ring.step, buckets }
    }

    pub fn buckets_at(&self, start: u64) -> impl Iterator<Item = &&'a TimeBucket> {
        self.buckets.iter().filter(move |bucket| (start..start + self.step).contains(&bucket.start))
    }

    /// The slowest requests of each bucket and model, which may have outlasted the retained records.
    pub fn slowest(&self) -> impl Iterator<Item = &'a RetainedRecord> {
        let series = self.buckets.iter().flat_map(|&bucket| bucket.by_model.values());
        series.flat_map(|stats| stats.slowest.iter().flatten())
    }
}

struct PageSink(Arc<History>);

impl Sink for PageSink {
    fn name(&self) -> &'static str {
        "page"
    }

    fn record(&mut self, record: &Arc<Record>, gaps: &[u32]) {
        self.0.add(Instant::now(), record.clone(), gaps);
    }

    fn gaps(&mut self, batch: &GapBatch) {
        let model = batch.request_model.as_deref().or(batch.response_model.as_deref());
        self.0.at(Instant::now()).stats(batch.proxy_index, model, true).add_gaps(&batch.micros);
    }
}
