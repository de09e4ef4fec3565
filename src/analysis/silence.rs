//! Detects a hung engine: one that has work to do, and shows no progress.
//!
//! Any output and any completed reply is progress. A request counts for its upstream as a whole,
//! and also for its replica once that is known.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::HashMap;

use super::event::{EngineId, TrackedRequest};
use crate::live::{EngineSilence, UpstreamHealth};
use crate::record::{Outcome, Record};

const MAX_ENGINES: usize = 1024;
/// With more open requests than this, they are looked at only once per interval.
const FEW_REQUESTS: usize = 64;
const SCAN_INTERVAL: Duration = Duration::from_millis(250);
/// A client's wait before a retry counts as silence, up to this multiple of its failed attempt.
const BACKOFF_FACTOR: u32 = 2;
/// Requests that stay open, while no new one arrives, uphold a verdict for this many `hung_after`.
const STUCK_EXPIRY_FACTOR: u32 = 5;

pub struct SilenceTracker {
    hung_after: Duration,
    clocks: HashMap<EngineId, SilenceClock>,
    last_scan: Option<Instant>,
    health: Arc<UpstreamHealth>,
}

#[derive(Default)]
struct SilenceClock {
    /// When the silence began, moved forward by the idle time since then.
    since: Option<Instant>,
    /// When a client last gave up, and how long it had waited.
    abandoned: Option<(Instant, Duration)>,
    last_progress: Option<Instant>,
    idle: bool,
    /// Requests that were sent until then are past their expiry, and no longer count as work.
    expired: Option<Instant>,
    /// When the oldest and the newest of the requests that await output were sent.
    work: Option<(Instant, Instant)>,
    open: bool,
}

impl SilenceTracker {
    pub fn new(hung_after: Duration, health: Arc<UpstreamHealth>) -> Self {
        Self { hung_after, clocks: HashMap::default(), last_scan: None, health }
    }

    pub fn is_idle(&self) -> bool {
        self.clocks.is_empty()
    }

    pub fn finished(&mut self, request: &TrackedRequest, record: &Record) {
        let Some(end) = request.end else { return };
        let last_output = request.progress.last_output();
        let gave_up = matches!(record.outcome, Outcome::Cancelled | Outcome::Timeout)
            || record.status == Some(504);
        // A client that never finished its upload, or stopped reading, was not waiting.
        let gave_up = gave_up && record.upload_ms.is_some() && request.progress.awaits_output();
        self.for_each_clock(&request.engine, |clock| {
            clock.progress(if record.outcome == Outcome::Completed {
                Some(end)
            } else {
                last_output
            });
            if gave_up {
                let waited_from = last_output.unwrap_or(request.sent);
                clock.begin_work(waited_from);
                let waited = end.saturating_duration_since(
                    clock.since.map_or(waited_from, |since| since.max(waited_from)),
                );
                clock.abandoned = Some((end, waited));
            }
        });
    }

    pub fn advance<'a>(
        &mut self,
        open: impl ExactSizeIterator<Item = &'a TrackedRequest>,
        now: Instant,
    ) {
        if open.len() > FEW_REQUESTS && self.last_scan.is_some_and(|at| now < at + SCAN_INTERVAL) {
            return;
        }
        let previous_scan = self.last_scan.replace(now);
        self.clocks.values_mut().for_each(|clock| (clock.work, clock.open) = (None, false));
        for request in open {
            let (sent, last_output) = (request.sent, request.progress.last_output());
            let awaits_output = request.progress.awaits_output();
            self.for_each_clock(&request.engine, |clock| {
                clock.open = true;
                clock.progress(last_output);
                if awaits_output && clock.expired < Some(sent) {
                    let (oldest, newest) = clock.work.unwrap_or((sent, sent));
                    clock.work = Some((oldest.min(sent), newest.max(sent)));
                }
            });
        }

        let (hung_after, mut verdicts) = (self.hung_after, Vec::new());
        self.clocks.retain(|engine, clock| {
            let silence = clock.read(previous_scan, now, hung_after);
            let EngineId { upstream, replica } = engine.clone();
            verdicts.push(EngineSilence {
                upstream,
                replica,
                silence,
                hung: silence >= hung_after,
            });
            clock.open || clock.since.is_some()
        });
        verdicts.retain(|verdict| !verdict.silence.is_zero());
        self.health.publish(verdicts);
    }

    fn for_each_clock(&mut self, engine: &EngineId, mut update: impl FnMut(&mut SilenceClock)) {
        update(
            self.clocks.entry(EngineId { upstream: engine.upstream, replica: None }).or_default(),
        );
        if engine.replica.is_some()
            && (self.clocks.len() < MAX_ENGINES || self.clocks.contains_key(engine))
        {
            update(self.clocks.entry(engine.clone()).or_default());
        }
    }
}

impl SilenceClock {
    fn progress(&mut self, at: Option<Instant>) {
        self.last_progress = self.last_progress.max(at);
        self.abandoned.take_if(|(gave_up, _)| at > Some(*gave_up));
        self.since = self.since.map(|since| at.map_or(since, |at| since.max(at)));
    }

    fn begin_work(&mut self, at: Instant) {
        let since = *self.since.get_or_insert(self.last_progress.map_or(at, |last| last.max(at)));
        if let Some((gave_up, waited)) = self.abandoned.filter(|_| self.idle) {
            let idle = at.saturating_duration_since(gave_up + waited * BACKOFF_FACTOR);
            self.since = Some((since + idle).min(at.max(since)));
        }
        self.idle = false;
    }

    fn read(
        &mut self,
        previous_scan: Option<Instant>,
        now: Instant,
        hung_after: Duration,
    ) -> Duration {
        if let Some((oldest, newest)) = self.work {
            // A request may have been open for long, but blocked by its client until just now.
            self.begin_work(previous_scan.map_or(oldest, |scan| scan.max(oldest)));
            let since = self.since.unwrap_or(now);
            if now.saturating_duration_since(since.max(newest))
                < hung_after.saturating_mul(STUCK_EXPIRY_FACTOR)
            {
                return now.saturating_duration_since(since);
            }
            (self.expired, self.abandoned) = (Some(now), None);
        }
        self.idle = true;
        // An engine that is out of rotation gets no request with which to show that it recovered.
        self.abandoned
            .take_if(|(gave_up, _)| now.saturating_duration_since(*gave_up) >= hung_after);
        let Some((since, (gave_up, waited))) = self.since.zip(self.abandoned) else {
            self.since = None;
            return Duration::ZERO;
        };
        let silence = gave_up.saturating_duration_since(since);
        let retry_due = now < gave_up + waited * BACKOFF_FACTOR;
        if retry_due || silence >= hung_after { silence } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests;
