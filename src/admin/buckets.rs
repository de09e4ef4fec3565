//! What happened in one stretch of time, by proxy and model.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::outcome_causes::OutcomeCauses;
use crate::record::{Finish, Micros, Outcome, Record};
use crate::stats::{CacheTotals, Figure, Sketch, Totals, slowness};

/// What a ring's closed buckets may take. One busy model needs about 25 KiB a bucket; with many,
/// the ring reaches less far back.
pub const MAX_RING_BYTES: usize = 4 << 20;

/// The per-request times that the page charts. ITL, which has a sample per gap, follows them.
pub const CHARTED: [Figure; 3] = [Figure::Ttft, Figure::FirstAnswer, Figure::Tpot];

/// The figures by which the page can sort requests.
pub const SORTABLE: [Figure; 5] =
    [Figure::Duration, Figure::Ttft, Figure::FirstAnswer, Figure::Tpot, Figure::WorstGap];

/// Copies a record that is to stay to this thread's heap. Each original would keep a page of a
/// forwarding thread's heap resident, and with it much of the memory of the last peak.
pub fn relocate(record: &mut Arc<Record>) {
    *record = Arc::new(Record::clone(record));
}

#[derive(Debug, Clone)]
pub struct RetainedRecord {
    /// Rises with each record.
    pub sequence: u64,
    /// When it ended, in seconds since the history began.
    pub ended: u64,
    pub record: Arc<Record>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelKey {
    pub proxy_index: usize,
    /// `None` for requests with no model, or whose model found no room.
    pub model: Option<Arc<str>>,
}

#[derive(Debug, Clone, Default)]
pub struct SeriesStats {
    pub counts: Totals,
    pub cache: CacheTotals,
    pub broken: u64,
    pub finishes: [u64; Finish::ALL.len()],
    pub times: [Sketch; CHARTED.len()],
    pub gaps: Sketch,
    /// The open requests, summed over the bucket's samples.
    pub open: u64,
    pub causes: OutcomeCauses,
    /// The longest duration of a request that completed.
    pub slowest_reply: Option<Micros>,
    /// By each of [`SORTABLE`], so that a slow request outlasts the list of recent ones.
    pub slowest: [Option<RetainedRecord>; SORTABLE.len()],
}

impl SeriesStats {
    pub fn add(&mut self, retained: &RetainedRecord) {
        let record = &*retained.record;
        self.keep_if_slowest(retained);
        self.causes.add(record);
        let reply = (record.outcome == Outcome::Completed).then_some(record.duration_ms);
        self.slowest_reply = self.slowest_reply.max(reply);
        self.counts.add(record);
        self.cache.add(record);
        self.broken += u64::from(record.is_broken());
        if let Some(finish) = record.finish {
            self.finishes[finish as usize] += 1;
        }
        for (figure, sketch) in CHARTED.into_iter().zip(&mut self.times) {
            if let Some(micros) = figure.of(record) {
                sketch.add(micros);
            }
        }
    }

    pub fn add_gaps(&mut self, gaps: &[u32]) {
        gaps.iter().for_each(|&gap| self.gaps.add(gap.into()));
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.merge(&other.counts);
        self.cache.merge(&other.cache);
        self.broken += other.broken;
        self.finishes.iter_mut().zip(other.finishes).for_each(|(own, other)| *own += other);
        self.times.iter_mut().zip(&other.times).for_each(|(own, other)| own.merge(other));
        self.gaps.merge(&other.gaps);
        self.open += other.open;
        self.causes.merge(&other.causes);
        self.slowest_reply = self.slowest_reply.max(other.slowest_reply);
        other.slowest.iter().flatten().for_each(|retained| self.keep_if_slowest(retained));
    }

    fn keep_if_slowest(&mut self, retained: &RetainedRecord) {
        for (figure, kept) in SORTABLE.into_iter().zip(&mut self.slowest) {
            let rank = |it: &RetainedRecord| slowness(figure, &it.record);
            if rank(retained) > kept.as_ref().and_then(rank) {
                *kept = Some(retained.clone());
            }
        }
    }

    fn shrink(&mut self) -> usize {
        self.slowest.iter_mut().flatten().for_each(|retained| relocate(&mut retained.record));
        let sketches = self.times.iter_mut().chain([&mut self.gaps]);
        size_of::<(ModelKey, Self)>()
            + self.slowest.iter().flatten().map(|it| it.record.memory_bytes()).sum::<usize>()
            + self.causes.heap_bytes()
            + self.cache.heap_bytes()
            + sketches.map(Sketch::shrink).sum::<usize>()
    }
}

#[derive(Debug, Clone, Default)]
pub struct TimeBucket {
    /// In seconds since the history began.
    pub start: u64,
    pub by_model: BTreeMap<ModelKey, SeriesStats>,
    /// How often the open requests were counted.
    pub samples: u64,
}

impl TimeBucket {
    pub fn starting_at(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn stats(&mut self, series: ModelKey) -> &mut SeriesStats {
        self.by_model.entry(series).or_default()
    }

    pub fn merge(&mut self, other: &Self) {
        other.by_model.iter().for_each(|(series, stats)| self.stats(series.clone()).merge(stats));
        self.samples += other.samples;
    }
}

/// The latest buckets of one length. Viewers share them, so a snapshot copies only pointers.
#[derive(Debug, Clone)]
pub struct BucketRing {
    /// A bucket's length in seconds.
    pub step: u64,
    /// The bucket that is still being filled.
    pub open: Arc<TimeBucket>,
    /// Oldest first, each with its size in bytes.
    closed: VecDeque<(Arc<TimeBucket>, usize)>,
    /// Nothing is missing from this second on.
    pub complete_since: u64,
}

impl BucketRing {
    /// The buckets in a ring, the open one included.
    pub const BUCKETS: u64 = 60;

    pub fn new(step: u64) -> Self {
        Self { step, open: Arc::default(), closed: VecDeque::new(), complete_since: 0 }
    }

    /// Moves on to the bucket that holds `second`, and returns the one that this closes.
    pub fn advance(&mut self, second: u64) -> Option<Arc<TimeBucket>> {
        let start = second - second % self.step;
        if start <= self.open.start {
            return None;
        }
        let mut closed =
            std::mem::replace(&mut self.open, Arc::new(TimeBucket::starting_at(start)));
        let bytes = Arc::make_mut(&mut closed).by_model.values_mut().map(SeriesStats::shrink).sum();
        self.closed.push_back((closed.clone(), bytes));

        let mut held: usize = self.closed.iter().map(|(_, bytes)| bytes).sum();
        while let Some((oldest, bytes)) = self.closed.front()
            && (held > MAX_RING_BYTES || oldest.start + Self::BUCKETS * self.step <= start)
        {
            held -= bytes;
            self.complete_since = oldest.start + self.step;
            self.closed.pop_front();
        }
        Some(closed)
    }

    pub fn buckets(&self) -> impl Iterator<Item = &TimeBucket> {
        self.closed.iter().map(|(bucket, _)| &**bucket).chain([&*self.open])
    }
}
