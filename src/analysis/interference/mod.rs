//! Names the request whose prefill made other streams pause.
//!
//! The pauses that streams report are grouped into `steps`. The `engine` keeps those that all its
//! streams shared, and chains them into an `episode`. When a waiting request's first output ends
//! the episode, the lost time is entered in the accounts of both sides' `streams`.
//!
//! Reports from different threads arrive out of order, so a moment is judged only once a watermark
//! has passed it. A finished request's record waits for that, but never for long.

mod engine;
mod episode;
mod prefills;
mod steps;
mod streams;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ahash::HashMap;

use self::engine::{EngineTracker, SettleContext, WaitingRequests};
use self::episode::Contender;
use self::prefills::{Prefill, PromptSize};
use self::steps::TimeRange;
use self::streams::{StreamAccount, StreamAccounts};
use super::event::{EngineId, TrackedRequest};
use super::shrink::shrink_after_peak;
use crate::measure::LongGap;
use crate::record::{Interference, Micros, Note, Outcome, Record};

/// How far the watermark is behind the clock.
const SETTLE_TIME: Duration = Duration::from_millis(200);
/// With the export's and the log's intervals, a record is still written within a second.
const MAX_HOLD: Duration = Duration::from_millis(400);
/// A delay of one stream that earns both sides a note.
const SUBSTANTIAL_DELAY: Micros = Micros::from_millis(100);
const MAX_ENGINES: usize = 256;
const MAX_UNSTREAMED: usize = 64;
const MAX_SUSPENSIONS: usize = 8;
const BYTES_PER_TOKEN: u64 = 4;
/// A prefix that the engine has seen may have been evicted.
const MIN_UNCACHED_SHARE: f32 = 0.1;

#[derive(Default)]
pub struct InterferenceTracker {
    engines: HashMap<EngineId, EngineTracker>,
    /// By upstream.
    waiting: HashMap<usize, WaitingRequests>,
    /// The latest requests whose prefill has no visible end, by upstream.
    unstreamed: HashMap<usize, VecDeque<Contender>>,
    accounts: StreamAccounts,
    suspensions: VecDeque<TimeRange>,
}

impl InterferenceTracker {
    /// A request that is not streamed shows neither when its prefill ends nor when it pauses.
    pub fn started(&mut self, request: &TrackedRequest) {
        let (sent, size) = (request.sent, prompt_size(request, None).uncached);
        if request.streaming {
            let waiting = self.waiting.entry(request.engine.upstream).or_default();
            waiting.insert((sent, request.span_id.0), size);
        } else {
            self.add_unseen(request);
        }
    }

    fn add_unseen(&mut self, request: &TrackedRequest) {
        let unstreamed = self.unstreamed.entry(request.engine.upstream).or_default();
        if unstreamed.len() == MAX_UNSTREAMED {
            unstreamed.pop_front();
        }
        let size = prompt_size(request, None).uncached;
        unstreamed.push_back(Contender { sent: request.sent, size });
    }

    pub fn first_output(&mut self, request: &TrackedRequest, at: Instant) {
        self.stop_waiting(request);
        if !self.engines.contains_key(&request.engine) && self.engines.len() == MAX_ENGINES {
            self.engines.retain(|_, engine| !engine.streams.is_empty());
            if self.engines.len() == MAX_ENGINES {
                return;
            }
        }
        let TrackedRequest { span_id, trace_id, sent, .. } = *request;
        let size = prompt_size(request, None);
        let engine = self.engines.entry(request.engine.clone()).or_default();
        engine.prefills.add(Prefill { span_id, trace_id, sent, first_output: at, size });
        engine.streams.insert(span_id);
        engine.unfinished += 1;
        self.accounts.insert(span_id, StreamAccount::new(at, size, request.progress.clone()));
    }

    pub fn long_gap(&mut self, request: &TrackedRequest, gap: LongGap) {
        let Some((engine, account)) = self.lookup(request) else { return };
        let start = request.start + gap.interval.at;
        let range = TimeRange { start, end: start + gap.interval.length };
        match account.latest_position {
            Some(position) if account.latest_gap() == Some(range) => {
                engine.steps.revise(position, gap)
            }
            _ => {
                account.add_gap(range);
                account.latest_position = Some(engine.steps.add(request.span_id, range, gap));
            }
        }
    }

    /// This process did not run between these times, so it cannot tell what the engines did.
    pub fn suspended(&mut self, start: Instant, end: Instant) {
        if self.suspensions.len() == MAX_SUSPENSIONS {
            self.suspensions.pop_front();
        }
        self.suspensions.push_back(TimeRange { start, end });
    }

    pub fn finished(&mut self, request: &TrackedRequest, record: &Record) {
        self.stop_waiting(request);
        // The engine may have worked on its prompt, and that must not count as the next one's.
        if request.streaming
            && request.first_output.is_none()
            && record.outcome == Outcome::Cancelled
        {
            self.add_unseen(request);
        }
        let Some((engine, account)) = self.lookup(request) else { return };
        engine.unfinished -= 1;
        account.size = prompt_size(request, Some(record));
        engine.prefills.resize(request.span_id, account.first_output, account.size);
    }

    pub fn advance(&mut self, now: Instant) {
        let Self { engines, waiting, unstreamed, accounts, suspensions } = self;
        for (id, engine) in engines.iter_mut().filter(|(_, engine)| !engine.streams.is_empty()) {
            let waiting = waiting.entry(id.upstream).or_default();
            let watermark = watermark(engine, waiting, now);
            let unstreamed = unstreamed.entry(id.upstream).or_default();
            engine.settle(&mut SettleContext {
                watermark,
                now,
                waiting,
                unstreamed,
                suspensions,
                accounts,
            });
        }
    }

    /// Completes the record of a finished request, or returns false if it has to wait.
    pub fn conclude(
        &mut self,
        request: &TrackedRequest,
        record: &mut Record,
        now: Instant,
    ) -> bool {
        let Some(engine) = self.engines.get_mut(&request.engine) else { return true };
        let Some(account) = self.accounts.get(&request.span_id) else { return true };
        let watermark =
            watermark(engine, self.waiting.entry(request.engine.upstream).or_default(), now);
        let last_pause = account.latest_gap().map(|gap| gap.end);
        let in_episode = engine.episode.start().is_some_and(|start| last_pause > Some(start));
        // It may be the cause of an open step, or show that not every stream paused in it.
        let in_open_step = request.end.is_some_and(|end| engine.steps.any_began_before(end));
        let undecided = in_episode || in_open_step || account.first_output > watermark;
        if undecided && request.end.is_some_and(|end| now < end + MAX_HOLD) {
            return false;
        }

        let last_output = account.progress.last_output();
        engine.remove(
            request.span_id,
            last_output.map(|end| TimeRange { start: account.first_output, end }),
        );
        if engine.streams.is_empty() {
            engine.episode.clear();
        }
        // The gaps of a buffered stream, and the time of its first output, are not the engine's.
        let is_timed = !record.notes.contains(Note::Buffered);
        let blame = account.suffered + account.caused > Micros::ZERO;
        if let Some(pauses) = &mut record.pauses {
            pauses.include(&account.confirmed);
        }
        if is_timed && (blame || engine.moves_together() && !in_episode) {
            let paused = record.pauses.as_ref().map_or(Micros::ZERO, |pauses| pauses.total_ms);
            record.interference = Some(Interference {
                suffered_ms: account.suffered.min(paused),
                cause_span_id: account.largest_cause.map(|(_, link)| link.span_id),
                caused_ms: account.caused,
                victims: account.victims,
                engine_ms: Some(account.unexplained.min(paused.since(account.suffered)))
                    .filter(|_| !in_episode),
            });
            record.context.links.extend(account.largest_cause.map(|(_, link)| link));
            record
                .notes
                .extend((account.suffered >= SUBSTANTIAL_DELAY).then_some(Note::DelayedByPrefill));
            record
                .notes
                .extend((account.largest_harm >= SUBSTANTIAL_DELAY).then_some(Note::DelayedOthers));
        }
        self.accounts.remove(&request.span_id);
        shrink_after_peak(&mut self.accounts);
        true
    }

    fn stop_waiting(&mut self, request: &TrackedRequest) {
        if let Some(waiting) = self.waiting.get_mut(&request.engine.upstream) {
            waiting.remove(&(request.sent, request.span_id.0));
        }
    }

    fn lookup(
        &mut self,
        request: &TrackedRequest,
    ) -> Option<(&mut EngineTracker, &mut StreamAccount)> {
        self.engines.get_mut(&request.engine).zip(self.accounts.get_mut(&request.span_id))
    }
}

/// With nothing open, no more reports can come.
fn watermark(engine: &EngineTracker, waiting: &WaitingRequests, now: Instant) -> Instant {
    let quiet = engine.unfinished == 0 && waiting.is_empty();
    if quiet { now } else { now.checked_sub(SETTLE_TIME).unwrap_or(now) }
}

/// By the server's counts if the record has them, and by the size of the request otherwise.
fn prompt_size(request: &TrackedRequest, record: Option<&Record>) -> PromptSize {
    let bytes = |tokens: u64| tokens.min(u32::MAX.into()) * BYTES_PER_TOKEN;
    let counted = record.and_then(|record| record.input_tokens).map(bytes);
    let whole = counted.unwrap_or(request.request_bytes);
    let uncached = match record.and_then(|record| counted.and(record.cached_input_tokens)) {
        Some(cached) => whole.saturating_sub(bytes(cached)),
        None => (whole as f32 * request.uncached_share.max(MIN_UNCACHED_SHARE)) as u64,
    };
    PromptSize { whole, uncached: uncached.max(1) }
}

#[cfg(test)]
mod tests;
