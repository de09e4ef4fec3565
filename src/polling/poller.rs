//! Decides when to ask one engine, and what.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::engines::{Answer, Route};
use super::fetch::{FetchError, fetch};
use crate::config::UpstreamUrl;
use crate::live::LiveRequests;
use crate::net::Dialer;
use crate::record::EngineCounts;
use crate::text::printable;

const INTERVAL: Duration = Duration::from_secs(1);
/// How often an idle poller looks for an open request.
const IDLE_CHECK: Duration = Duration::from_millis(50);
/// After an answer, the next request waits this many times as long as it took. Python engines
/// render their metrics in the process that streams the tokens.
const COOLDOWN_FACTOR: u32 = 10;
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_mins(10);
/// One process can replace another, but not twice within this many answers.
const MIN_PROCESS_ANSWERS: u32 = 10;

pub struct Poller {
    upstream: UpstreamUrl,
    index: usize,
    dialer: Dialer,
    live: Arc<LiveRequests>,
    /// The route that works, and until one does, those that have failed.
    route: Option<Route>,
    tried: Vec<Route>,
    /// A llama-server's, from its properties.
    slots: Option<u32>,
    backoff: Duration,
    previous: Option<Answer>,
    /// The counters, continued across restarts.
    counted: EngineCounts,
    /// `None` until the answering process has changed.
    answers_since_change: Option<u32>,
}

/// The answers come from more than one engine.
struct SeveralReplicas;

impl Poller {
    pub fn new(
        upstream: UpstreamUrl,
        index: usize,
        dialer: Dialer,
        live: Arc<LiveRequests>,
    ) -> Self {
        Self {
            upstream,
            index,
            dialer,
            live,
            route: None,
            tried: Vec::new(),
            slots: None,
            backoff: Duration::ZERO,
            previous: None,
            counted: EngineCounts::default(),
            answers_since_change: None,
        }
    }

    pub async fn run(mut self) {
        let mut may_sleep = true;
        loop {
            while self.open_requests() == 0 {
                may_sleep = true;
                sleep(IDLE_CHECK).await;
            }
            let Ok(pause) = self.poll(&mut may_sleep).await else { break };
            may_sleep |= pause > 2 * INTERVAL;
            sleep(pause).await;
        }
        self.live.engine(self.index).clear();
        tracing::warn!(
            "--engine-metrics: several replicas answer at {}, so it is no longer polled; put a \
             streamtap beside each replica",
            self.upstream
        );
    }

    fn open_requests(&self) -> usize {
        self.live.open_count(self.index)
    }

    /// Sends at most one request, and returns how long to wait before the next.
    async fn poll(&mut self, may_sleep: &mut bool) -> Result<Duration, SeveralReplicas> {
        let traffic = self.live.engine(self.index).traffic();
        if traffic.has_replicas {
            return Err(SeveralReplicas);
        }
        let candidates = match self.slots {
            Some(_) => &[Route::Metrics, Route::Slots],
            None => Route::of(traffic.server),
        };
        let untried = candidates.iter().copied().find(|route| !self.tried.contains(route));
        let awake_check = (self.slots.is_some() && *may_sleep).then_some(Route::Props);
        let Some(route) = awake_check.or(self.route).or(untried) else {
            return Ok(
                self.back_off("none of the known routes gave it; they may be off, or need a key")
            );
        };
        let (started, open) = (Instant::now(), self.open_requests());
        let body = fetch(&self.dialer, &self.upstream, route.path()).await;
        let (took, open) = (started.elapsed(), open.max(self.open_requests()));
        match body.map(|body| route.parse(&body)) {
            Ok(Some(answer)) if route == Route::Props => {
                (self.slots, *may_sleep) = (answer.reading.state.slots, answer.is_asleep);
            }
            Ok(Some(answer)) => {
                (self.route, self.backoff) = (Some(route), Duration::ZERO);
                self.keep(answer, started + took / 2, open)?;
            }
            Ok(None) | Err(FetchError::Refused(_))
                if self.route.is_none() && awake_check.is_none() =>
            {
                self.tried.push(route);
            }
            Ok(None) => return Ok(self.back_off("its answer could not be read")),
            Err(error) => return Ok(self.back_off(&printable(&error.to_string()))),
        }
        Ok(INTERVAL.max(took * COOLDOWN_FACTOR))
    }

    /// Another engine may have taken the address, so the search begins again.
    fn back_off(&mut self, why: &str) -> Duration {
        if self.backoff.is_zero() {
            tracing::warn!("--engine-metrics: cannot read the state of {}: {why}", self.upstream);
        }
        (self.route, self.slots, self.tried) = (None, None, Vec::new());
        self.backoff = (2 * self.backoff).clamp(FIRST_BACKOFF, MAX_BACKOFF);
        self.backoff
    }

    fn keep(&mut self, answer: Answer, at: Instant, open: usize) -> Result<(), SeveralReplicas> {
        let mut reading = answer.reading.clone();
        let counters = reading.state.counted;
        let is_same = |it: &&Answer| {
            let has_fallen = it.reading.state.counted.zip_with(counters, u64::max) != counters;
            it.process == answer.process && it.work <= answer.work && !has_fallen
        };
        self.answers_since_change = self.answers_since_change.map(|it| it.saturating_add(1));
        match self.previous.as_ref().map(|it| Some(it).filter(is_same)) {
            None => self.counted = counters,
            Some(Some(previous)) => {
                let growth = counters.zip_with(previous.reading.state.counted, u64::saturating_sub);
                self.counted = self.counted.zip_with(growth, u64::saturating_add);
            }
            Some(None) => {
                if self.answers_since_change.replace(0).is_some_and(|it| it < MIN_PROCESS_ANSWERS) {
                    return Err(SeveralReplicas);
                }
            }
        }
        let state = &mut reading.state;
        let held = state.running.map(|it| it.saturating_add(state.waiting.unwrap_or(0)));
        state.unseen_requests = held.map(|held| held.saturating_sub(open as u32));
        (state.counted, state.slots) = (self.counted, state.slots.or(self.slots));
        self.live.engine(self.index).add(at, reading);
        self.previous = Some(answer);
        Ok(())
    }
}
