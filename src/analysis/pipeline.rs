//! Keeps the table of open requests, and shows each event to the analyzers.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use ahash::HashMap;

use super::event::{FinishedRequest, RequestEvent, TrackedRequest};
use super::interference::InterferenceTracker;
use super::shrink::shrink_after_peak;
use super::silence::SilenceTracker;
use crate::diagnosis::{Accountant, CachedCounts, settle_alone};
use crate::record::{Record, SpanId};

/// Compares requests with each other. It must do no I/O, and must bound its own memory.
///
/// Every request is `started` and `finished` exactly once.
pub trait Analyzer: Send {
    fn started(&mut self, request: &mut TrackedRequest);

    /// For a reply that is not streamed, this comes just before `finished`.
    fn first_output(&mut self, _request: &TrackedRequest) {}

    fn finished(&mut self, request: &TrackedRequest, record: &mut Record);
}

pub struct AnalysisPipeline {
    open: HashMap<SpanId, Box<TrackedRequest>>,
    analyzers: Vec<Box<dyn Analyzer>>,
    interference: InterferenceTracker,
    accountant: Accountant,
    cached_counts: CachedCounts,
    silence: SilenceTracker,
    /// Finished requests that wait for a verdict on their pauses, oldest first.
    held: VecDeque<HeldRecord>,
    finished_count: u64,
    panics: u64,
}

struct HeldRecord {
    number: u64,
    /// `None` for a request that was never started.
    request: Option<Box<TrackedRequest>>,
    finished: Option<FinishedRequest>,
}

impl AnalysisPipeline {
    pub fn new(analyzers: Vec<Box<dyn Analyzer>>, silence: SilenceTracker) -> Self {
        Self {
            open: HashMap::default(),
            analyzers,
            interference: InterferenceTracker::default(),
            accountant: Accountant::default(),
            cached_counts: CachedCounts::default(),
            silence,
            held: VecDeque::new(),
            finished_count: 0,
            panics: 0,
        }
    }

    pub fn handle(&mut self, event: RequestEvent) {
        let Self { open, analyzers, interference, accountant, panics, .. } = self;
        match event {
            RequestEvent::Started(mut request) => {
                each(analyzers, panics, |analyzer| analyzer.started(&mut request));
                track(interference, panics, |tracker| tracker.started(&request));
                track(accountant, panics, |it| {
                    it.arrived(request.upstream_key(), &request.arrival())
                });
                open.insert(request.span_id, request);
            }
            RequestEvent::Routed(id, replica) => {
                let Some(request) = open.get_mut(&id) else { return };
                track(accountant, panics, |it| it.routed(request.upstream_key(), id, &replica));
                request.engine.replica = Some(replica);
            }
            RequestEvent::FirstOutput(id, at) => {
                let Some(request) = open.get_mut(&id) else { return };
                request.first_output = Some(at);
                each(analyzers, panics, |analyzer| analyzer.first_output(request));
                track(interference, panics, |tracker| tracker.first_output(request, at));
                let (upstream, at) = (request.upstream_key(), request.moment(at));
                track(accountant, panics, |it| it.first_output(upstream, id, at));
            }
            RequestEvent::LongGap(id, gap) => {
                let Some(request) = open.get(&id) else { return };
                track(interference, panics, |tracker| tracker.long_gap(request, gap));
                let from = request.moment(request.start + gap.interval.at);
                let to = from + gap.interval.length.as_millis_f64();
                track(accountant, panics, |it| it.paused(request.upstream_key(), id, from, to));
            }
            RequestEvent::Finished(finished) => self.finish(finished),
        }
    }

    fn finish(&mut self, mut finished: FinishedRequest) {
        let Self { analyzers, interference, accountant, cached_counts, silence, panics, .. } = self;
        let record = &mut *finished.record;
        let mut request = self.open.remove(&record.span_id);
        shrink_after_peak(&mut self.open);
        if let Some(request) = &mut request {
            request.end = Some(request.start + record.duration_ms);
            cached_counts.learn(request.upstream_key(), record);
            cached_counts.correct(request.upstream_key(), record);
            // A whole reply is read only when it ends.
            let answered = record.output_tokens.is_some_and(|tokens| tokens > 0);
            if request.first_output.is_none() && answered {
                request.first_output = request.end;
                request.engine.replica.clone_from(&record.replica);
                each(analyzers, panics, |analyzer| analyzer.first_output(request));
            }
            each(analyzers, panics, |analyzer| analyzer.finished(request, record));
            track(interference, panics, |tracker| tracker.finished(request, record));
            track(accountant, panics, |it| it.ended(request.upstream_key(), record));
            contain(panics, || silence.finished(request, record));
        }
        self.finished_count += 1;
        self.held.push_back(HeldRecord {
            number: self.finished_count,
            request,
            finished: Some(finished),
        });
    }

    /// This process did not run between these times.
    pub fn suspended(&mut self, start: Instant, end: Instant) {
        self.interference.suspended(start, end);
    }

    /// Hands `deliver` the records that are complete at `now`.
    pub fn advance(&mut self, now: Instant, mut deliver: impl FnMut(FinishedRequest)) {
        let Self { open, interference, accountant, silence, held, panics, .. } = self;
        contain(panics, || silence.advance(open.values().map(Box::as_ref), now));
        track(interference, panics, |tracker| tracker.advance(now));
        held.retain_mut(|HeldRecord { request, finished, .. }| {
            let complete = finished.take_if(|finished| {
                let Some(request) = request else { return true };
                track(interference, panics, |it| it.conclude(request, &mut finished.record, now))
                    .unwrap_or(true)
            });
            let Some(mut finished) = complete else { return true };
            let record = &mut *finished.record;
            let upstream = request.as_ref().map(|request| request.upstream_key());
            if upstream
                .and_then(|key| track(accountant, panics, |it| it.settle(key, record)))
                .is_none()
            {
                settle_alone(record);
            }
            deliver(finished);
            false
        });
    }

    /// How many requests have finished, whether or not their records were delivered.
    pub fn finished_count(&self) -> u64 {
        self.finished_count
    }

    /// Whether the records of the first `count` requests to finish were all delivered.
    pub fn has_delivered(&self, count: u64) -> bool {
        self.held.front().is_none_or(|oldest| oldest.number > count)
    }

    /// How many things `advance` looks at. With none, nothing can change until the next event.
    pub fn pending(&self) -> usize {
        self.open.len() + self.held.len() + usize::from(!self.silence.is_idle())
    }

    /// How often an analyzer has panicked since the last call.
    pub fn take_panics(&mut self) -> u64 {
        std::mem::take(&mut self.panics)
    }
}

fn contain<T>(panics: &mut u64, work: impl FnOnce() -> T) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).ok();
    *panics += u64::from(outcome.is_none());
    outcome
}

fn each(
    analyzers: &mut [Box<dyn Analyzer>],
    panics: &mut u64,
    mut step: impl FnMut(&mut dyn Analyzer),
) {
    for analyzer in analyzers {
        contain(panics, || step(analyzer.as_mut()));
    }
}

/// After a panic the tracker starts afresh, since blame from a broken state would be worse than none.
fn track<S: Default, T>(
    tracker: &mut S,
    panics: &mut u64,
    step: impl FnOnce(&mut S) -> T,
) -> Option<T> {
    let outcome = contain(panics, || step(tracker));
    if outcome.is_none() {
        *tracker = S::default();
    }
    outcome
}
