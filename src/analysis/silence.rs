//! Detects a hung engine: one that has work to do, and shows no progress.
//!
//! Any output, any report of loading or of prefill, and any completed reply is progress. A request
//! counts for its upstream as a whole, and also for its replica once that is known.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::HashMap;
use smol_str::SmolStr;

use super::event::{EngineId, TrackedRequest};
use crate::live::{EngineSilence, UpstreamHealth};
use crate::record::{Api, Outcome, Record, ServerKind};

const MAX_ENGINES: usize = 1024;
/// With more open requests than this, they are looked at only once per interval.
const FEW_REQUESTS: usize = 64;
const SCAN_INTERVAL: Duration = Duration::from_millis(250);
/// A client's wait before a retry counts as silence, up to this multiple of its failed attempt.
const BACKOFF_FACTOR: u32 = 2;
/// Requests that stay open, while no new one arrives, uphold a verdict for this many `hung_after`.
const STUCK_EXPIRY_FACTOR: u32 = 5;
/// A reply that is not streamed is silent however well it goes, so this many must have been given up.
const MIN_UNSTREAMED_FAILURES: u32 = 3;
/// Ollama loads a model in silence, which may take this many `hung_after` more.
const LOADING_FACTOR: u32 = 4;
/// By default it unloads a model that has been idle for this long.
const KEEP_ALIVE: Duration = Duration::from_secs(300);

pub struct SilenceTracker {
    hung_after: Duration,
    clocks: HashMap<EngineId, SilenceClock>,
    /// For each upstream that is Ollama: the model that it last ran, and when.
    loaded: HashMap<usize, (Option<SmolStr>, Instant)>,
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
    /// Until the next progress, a model may be loading.
    may_be_loading: bool,
    /// Of the requests that are not streamed and were given up since the last progress: how many,
    /// when the first was sent, and when the last ended.
    unstreamed: Option<(u32, Instant, Instant)>,
}

impl SilenceTracker {
    pub fn new(hung_after: Duration, health: Arc<UpstreamHealth>) -> Self {
        Self {
            hung_after,
            clocks: HashMap::default(),
            loaded: HashMap::default(),
            last_scan: None,
            health,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.clocks.is_empty()
    }

    pub fn finished(&mut self, request: &TrackedRequest, record: &Record) {
        let Some(end) = request.end else { return };
        let last_output = request.progress.last_progress();
        let gave_up = matches!(record.outcome, Outcome::Cancelled | Outcome::Timeout)
            || record.status == Some(504);
        // A client that never finished its upload, or stopped reading, was not waiting.
        let gave_up = gave_up && record.upload_ms.is_some() && request.progress.awaits_output();
        let (may_load, is_visible) = (self.may_load(request), is_visible(request));
        if record.outcome == Outcome::Completed && ServerKind::of(record) == ServerKind::Ollama {
            self.loaded.insert(request.engine.upstream, (request.model.clone(), end));
        }
        // An SDK's retries of one long request are one request.
        let is_retry = record.retry_count > Some(0);
        self.for_each_clock(&request.engine, |clock| {
            clock.progress(if record.outcome == Outcome::Completed {
                Some(end)
            } else {
                last_output
            });
            if gave_up && !is_visible {
                let (count, first, _) = clock.unstreamed.unwrap_or((0, request.sent, end));
                clock.unstreamed = Some((count.saturating_add((!is_retry).into()), first, end));
            }
            if gave_up && (is_visible || clock.counts_unstreamed()) {
                let waited_from = last_output.unwrap_or(request.sent);
                let first = clock.unstreamed.filter(|_| !is_visible && clock.since.is_none());
                clock.may_be_loading |= may_load && clock.since.is_none();
                clock.begin_work(first.map_or(waited_from, |(_, first, _)| first));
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
            let (sent, last_output) = (request.sent, request.progress.last_progress());
            let awaits_output = request.progress.awaits_output();
            let (may_load, is_visible) = (self.may_load(request), is_visible(request));
            self.for_each_clock(&request.engine, |clock| {
                clock.open = true;
                clock.progress(last_output);
                let is_work = awaits_output && (is_visible || clock.counts_unstreamed());
                if is_work && clock.expired < Some(sent) {
                    clock.may_be_loading |= may_load && clock.since.is_none();
                    let (oldest, newest) = clock.work.unwrap_or((sent, sent));
                    clock.work = Some((oldest.min(sent), newest.max(sent)));
                }
            });
        }

        let (hung_after, mut verdicts) = (self.hung_after, Vec::new());
        self.clocks.retain(|engine, clock| {
            let loading =
                hung_after.saturating_mul(LOADING_FACTOR * u32::from(clock.may_be_loading));
            let silence =
                clock.read(previous_scan, now, hung_after, loading).saturating_sub(loading);
            let is_stale = |it: &mut (u32, Instant, Instant)| {
                now.saturating_duration_since(it.2) >= hung_after
            };
            clock.unstreamed.take_if(|it| !clock.open && is_stale(it));
            let EngineId { upstream, replica } = engine.clone();
            verdicts.push(EngineSilence {
                upstream,
                replica,
                silence,
                hung: silence >= hung_after,
            });
            clock.open || clock.since.is_some() || clock.unstreamed.is_some()
        });
        verdicts.retain(|verdict| !verdict.silence.is_zero());
        self.health.publish(verdicts);
    }

    fn may_load(&self, request: &TrackedRequest) -> bool {
        let loaded = self.loaded.get(&request.engine.upstream);
        let is_ollama =
            loaded.is_some() || matches!(request.api, Api::OllamaChat | Api::OllamaGenerate);
        let is_loaded = loaded.is_some_and(|(model, at)| {
            *model == request.model && request.sent.saturating_duration_since(*at) < KEEP_ALIVE
        });
        is_ollama && !is_loaded && request.progress.last_progress().is_none()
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

/// Whether the engine's work on the request would show.
fn is_visible(request: &TrackedRequest) -> bool {
    request.streaming || request.progress.last_output().is_some()
}

impl SilenceClock {
    fn counts_unstreamed(&self) -> bool {
        self.unstreamed.is_some_and(|(count, ..)| count >= MIN_UNSTREAMED_FAILURES)
    }

    fn progress(&mut self, at: Option<Instant>) {
        if at > self.last_progress {
            (self.may_be_loading, self.unstreamed) = (false, None);
        }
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
        loading: Duration,
    ) -> Duration {
        if let Some((oldest, newest)) = self.work {
            // A request may have been open for long, but blocked by its client until just now.
            self.begin_work(previous_scan.map_or(oldest, |scan| scan.max(oldest)));
            let since = self.since.unwrap_or(now);
            if now.saturating_duration_since(since.max(newest))
                < hung_after.saturating_mul(STUCK_EXPIRY_FACTOR).saturating_add(loading)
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
            (self.since, self.may_be_loading) = (None, false);
            return Duration::ZERO;
        };
        let silence = gave_up.saturating_duration_since(since);
        let retry_due = now < gave_up + waited * BACKOFF_FACTOR;
        if retry_due || silence >= hung_after { silence } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests;
