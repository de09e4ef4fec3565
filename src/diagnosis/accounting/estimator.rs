//! Estimates one request's queue, prefill and decoding, and teaches the engine model.

use super::breakdown::{Estimate, excess_of_pauses};
use super::engine_model::EngineModel;
use super::pause::LongestPause;
use super::queue::{MAX_SLOWDOWN, Queue, Wait};
use super::visit::{PromptSize, Reuse, SAME_STEP_MS, Visit};
use crate::record::{
    Breakdown, EngineFacts, EngineState, Micros, Modality, Note, Outcome, QueueSource, Record,
    Release, ServerTimings, WaitedFor, pause_threshold,
};

/// Less time than this beyond the expected prefill is the server's tokenizing and the network.
const MARGIN_MS: f64 = 30.0;
/// A queue that ends this late in a wait is no coincidence, even if the prefill after it was slow.
const MIN_EXPLAINED_SHARE: f64 = 0.9;
/// Added so that a prefill which fills the wait leaves nothing unknown.
const ROUNDING_MS: f64 = 0.001;

pub struct Estimator<'a> {
    pub record: &'a Record,
    pub visit: &'a Visit,
    /// The other visits to the engine that overlap this one.
    pub neighbors: &'a [Visit],
    pub model: &'a mut EngineModel,
    /// The number of streams behind which a request of this engine last had to wait.
    pub slots: Option<u32>,
    /// False if requests were open that the log does not hold.
    pub sees_all: bool,
}

/// The parts of a wait, in milliseconds.
#[derive(Default)]
struct WaitParts {
    queue: Option<f64>,
    prefill: Option<f64>,
    /// When the queue ended, if that is not the prefill's time before the first token.
    admitted: Option<f64>,
    /// For a late first token, whether the other requests showed exactly what it waited for.
    was_seen: Option<bool>,
}

fn micros(millis: f64) -> Micros {
    Micros::from_millis_f64(millis).unwrap_or_default()
}

/// The estimate for a stream that began on time and never paused, which needs no neighbors. It
/// takes the engine's load from the facts of another request.
pub fn uneventful(
    record: &Record,
    visit: &Visit,
    model: &EngineModel,
    latest: &EngineFacts,
) -> Option<(Estimate, EngineFacts)> {
    let (size, waited) = (PromptSize::of(record), visit.first - visit.sent);
    let expected = model.prefill(size).filter(|expected| waited <= expected + MARGIN_MS)?;
    record.itl_ms.filter(|gaps| gaps.max <= pause_threshold(gaps.p50))?;
    let estimate = Estimate {
        queue: Some((Micros::ZERO, QueueSource::Estimated)),
        prefill: Some(micros(waited + ROUNDING_MS)),
        ..Estimate::default()
    };
    let facts = EngineFacts {
        streams: latest.streams,
        context_tokens: latest.context_tokens,
        uncached_tokens: model.computed_tokens(size) as f32,
        solo_prefill: Some(micros(expected)),
        ..EngineFacts::default()
    };
    (record.server == ServerTimings::default()).then_some((estimate, facts))
}

impl Estimator<'_> {
    pub fn run(mut self) -> (Estimate, EngineFacts) {
        let size = PromptSize::of(self.record);
        let mut facts = self.load();
        self.learn_batching(&mut facts);
        facts.uncached_tokens = self.model.computed_tokens(size) as f32;
        let mut estimate = match self.record.api.modality() {
            Modality::Text if self.visit.is_visible => self.stream(size, &mut facts),
            Modality::Text if self.record.ttft_ms.is_none() => self.whole(size, &mut facts),
            _ => Estimate::default(),
        };
        estimate.queued_behind = facts.release.map(|release| release.by);
        facts.solo_prefill = self.model.prefill(size).map(micros);
        self.learn_decoding(facts.streams.into());
        (estimate, facts)
    }

    /// How busy the engine was while this request decoded.
    fn load(&self) -> EngineFacts {
        let running = |it: &Visit| if it.is_visible { it.first } else { it.sent };
        let (from, to) = (running(self.visit).min(self.visit.end), self.visit.end);
        let middle = (from + to) / 2.0;
        let (mut streams, mut context) = (1.0, self.visit.context_at(middle));
        for other in self.neighbors {
            let share = (other.end.min(to) - running(other).max(from)) / (to - from);
            if share > 0.0 {
                streams += share;
                context += share * other.context_at(middle);
            }
        }
        let running = self.bypassed_engine().and_then(|state| state.running);
        let all = running.map_or(streams, |running| streams.max(running.into()));
        EngineFacts {
            streams: all as f32,
            context_tokens: (context * all / streams) as f32,
            ..Default::default()
        }
    }

    /// The engine's own figures, where the neighbors are not all of its load.
    fn bypassed_engine(&self) -> Option<&EngineState> {
        self.record.engine_state.as_deref().filter(|state| state.was_bypassed())
    }

    /// A request whose first token shows, or would have.
    fn stream(&mut self, size: PromptSize, facts: &mut EngineFacts) -> Estimate {
        let (visit, server) = (self.visit, self.record.server);
        let tick = self.model.tick(self.record);
        let wait = Wait::new(visit, self.neighbors, self.model, tick);
        let waited = (visit.first.min(visit.end) - visit.sent).max(0.0);
        let (parts, source) = self.divide_wait(&wait, size, waited);

        // The engine sees a request only between two steps, so its queue time can begin late.
        let start = match (parts.queue, parts.prefill) {
            (Some(_), Some(prefill)) => visit.first.min(visit.end) - prefill,
            (queue, _) => visit.sent + queue.unwrap_or(0.0),
        };
        let start = parts.admitted.unwrap_or(start);
        let frozen = if waited > MARGIN_MS { wait.frozen() } else { 0.0 };
        facts.frozen = micros(frozen);
        if parts.queue.is_some_and(|queue| queue > tick.max(MARGIN_MS).max(2.0 * frozen)) {
            facts.release = wait.release(start);
        }
        let admitted = visit.sent + parts.queue.unwrap_or(0.0);
        facts.shared_prefill_with = wait.largest_prefill_after(admitted).map(|other| other.id);

        let is_alone = match server.prefill_ms {
            Some(_) => wait.largest_prefill_after(start).is_none(),
            None => !wait.had_prompts_ahead() && facts.shared_prefill_with.is_none(),
        };
        let is_sample = server.prefill_ms.is_some()
            || self.sees_all
                && self.bypassed_engine().is_none()
                && frozen == 0.0
                && facts.release.is_none()
                && !self.record.notes.contains(Note::ColdStart);
        let sample =
            server.prefill_ms.map_or(waited - parts.queue.unwrap_or(0.0), Micros::as_millis_f64);
        // A busy engine may never be alone with a prompt, and a slow sample is better than none.
        let is_needed = !self.model.is_settled() && !wait.had_prompts_ahead();
        drop(wait);
        if is_sample && (is_alone || is_needed) && visit.first.is_finite() {
            self.model.learn_prefill(size, sample);
        }
        parts.was_seen.into_iter().for_each(|was_seen| self.model.learn_late_start(was_seen));
        Estimate {
            queue: parts.queue.map(|queue| (micros(queue), source)),
            prefill: parts.prefill.map(|time| micros(time + ROUNDING_MS)),
            ..Estimate::default()
        }
    }

    /// By the server's own times where it gives any, and otherwise by the other requests.
    fn divide_wait(&self, wait: &Wait, size: PromptSize, waited: f64) -> (WaitParts, QueueSource) {
        let (visit, server) = (self.visit, self.record.server);
        let beyond = |time: f64| (waited - time).max(0.0);
        let known = |queue, prefill| WaitParts { queue, prefill, ..WaitParts::default() };
        let times = [server.queue_ms, server.prefill_ms].map(|it| it.map(Micros::as_millis_f64));
        let (mut parts, source) = match times {
            [Some(queue), prefill] => {
                let rest = visit.first.is_finite().then_some(beyond(queue));
                (known(Some(queue), prefill.or(rest)), QueueSource::Server)
            }
            [None, Some(prefill)] => {
                let rest = beyond(prefill);
                let is_small = rest < Breakdown::SUBSTANTIAL_QUEUE.as_millis_f64();
                let queue = if wait.had_company() { Some(rest) } else { is_small.then_some(0.0) };
                (known(queue, Some(prefill)), QueueSource::Derived)
            }
            [None, None] if visit.first.is_finite() => {
                (self.infer(wait, size, waited), QueueSource::Estimated)
            }
            [None, None] => {
                let queue = wait.abandoned_in_queue(self.slots).map(|until| until - visit.sent);
                (known(queue, None), QueueSource::Estimated)
            }
        };
        if self.bypassed_engine().is_some_and(EngineState::had_queue) {
            parts.queue = parts.queue.or(parts.prefill.map(beyond));
        }
        (parts, source)
    }

    /// Divides a wait of which the server says nothing.
    fn infer(&self, wait: &Wait, size: PromptSize, waited: f64) -> WaitParts {
        let unqueued =
            WaitParts { queue: Some(0.0), prefill: Some(waited), ..WaitParts::default() };
        let is_loading = self.record.notes.contains(Note::ColdStart);
        let expected = match self.model.prefill(size) {
            Some(expected) => expected,
            None if is_loading => return WaitParts::default(),
            None if self.sees_all && !wait.had_prompts_ahead() => return unqueued,
            None => self.observed_prefill().unwrap_or(2.0 * self.model.tick(self.record)),
        };
        if waited <= expected + MARGIN_MS {
            return unqueued;
        }
        let unknown = WaitParts { queue: None, prefill: Some(expected), ..WaitParts::default() };
        if is_loading || wait.frozen() > waited / 2.0 {
            return unknown;
        }
        // The timing shows whether a prefix was reused: a miss keeps the others paused for longer.
        let if_missed = match size.reuse {
            Reuse::Known(_) => expected,
            _ => self.model.prefill_of(size.input).map_or(expected, |time| time.max(expected)),
        };
        let own = self.observed_prefill().map_or(expected, |seen| seen.clamp(expected, if_missed));
        match wait.queue(own, if_missed) {
            Some(queue) if queue.during.is_empty() => unqueued,
            Some(Queue { during, is_tight }) if !wait.was_overtaken(during.end) => {
                let queue = during.end - during.start;
                let was_seen = Some(is_tight || queue >= MIN_EXPLAINED_SHARE * waited);
                let prefill = if is_tight { waited - queue } else { own };
                match self.model.sees_its_load() {
                    true => WaitParts {
                        queue: Some(queue),
                        prefill: Some(prefill),
                        admitted: Some(during.end),
                        was_seen,
                    },
                    false => WaitParts { was_seen, ..unknown },
                }
            }
            _ if wait.is_explained(self.visit.sent, if_missed, 1.3) => unqueued,
            _ if waited - expected < Breakdown::SUBSTANTIAL_QUEUE.as_millis_f64() => {
                WaitParts { queue: Some(0.0), ..unknown }
            }
            _ => WaitParts { was_seen: Some(false), ..unknown },
        }
    }

    /// For how long this request's prefill paused each of the other streams.
    fn observed_prefill(&self) -> Option<f64> {
        let blame = self.record.interference.filter(|blame| blame.victims > 0)?;
        Some(blame.caused_ms.as_millis_f64() / f64::from(blame.victims))
    }

    /// A reply that came whole, with no decode time of the server's.
    fn whole(&mut self, size: PromptSize, facts: &mut EngineFacts) -> Estimate {
        let visit = self.visit;
        let is_hidden = self.record.notes.contains(Note::HiddenReasoning) && self.record.streamed;
        if self.record.outcome != Outcome::Completed || visit.output == 0.0 || is_hidden {
            return Estimate::default();
        }
        let admission = self.model.unstreamed.observe(visit, self.neighbors);
        let admission = admission.filter(|&(start, _)| start < visit.end);
        let slots = self.model.unstreamed.slots;
        let reported = self.record.server.queue_ms.map(Micros::as_millis_f64);
        let estimated = admission.map(|(start, _)| start - visit.sent);
        let served = visit.end - visit.sent - reported.or(estimated).unwrap_or(0.0);
        facts.release = admission
            .zip(slots)
            .map(|((_, by), slots)| Release { by, waited_for: WaitedFor::Slot(slots as u32) });
        facts.streams = facts.streams.min(slots.map_or(f32::MAX, |slots| slots as f32));

        let solo = self.model.unstreamed.cost;
        let prefill = self.model.prefill(size).or(solo.map(|it| it.prefill(size.uncached())));
        let step = self.model.step(facts.streams.into()).or(solo.map(|it| it.step));
        let costs = prefill.zip(step.map(|step| step * f64::from(visit.output)));
        // Within the model's error, the two parts fill the time.
        let scale = costs.map(|(prefill, decode)| served / (prefill + decode));
        let fits = scale.filter(|&scale| scale <= MAX_SLOWDOWN / 2.0);
        let is_free =
            fits.is_some() || slots.is_some() || self.neighbors.is_empty() && scale.is_none();
        let scaled = |time: f64| micros(time * fits.unwrap_or(1.0));
        let queue = estimated.or(is_free.then_some(0.0));
        Estimate {
            queue: queue.map(|queue| (micros(queue), QueueSource::Estimated)),
            prefill: costs.map(|(prefill, _)| scaled(prefill)),
            decode: costs.map(|(_, decode)| scaled(decode)),
            queued_behind: None,
        }
    }

    /// How many streams the engine runs at once, and how long a step with a prefill in it takes.
    fn learn_batching(&mut self, facts: &mut EngineFacts) {
        let (visit, others) = (self.visit, self.neighbors);
        if !visit.first.is_finite() {
            return;
        }
        // A stream's last output can be read just after the first of the one that took its place.
        let beside = |time: f64| {
            others.iter().filter(|it| it.first <= time && it.end > time + SAME_STEP_MS).count()
        };
        let most =
            beside(visit.first).max(beside((visit.end - 2.0 * SAME_STEP_MS).max(visit.first)));
        self.model.learn_streams(most as u32 + 1);

        let Some(gaps) = self.record.itl_ms else { return };
        let pause = LongestPause::new(visit, others);
        // No step of a prompt that was processed during this stream was longer than its longest gap.
        let prefill = |other: &Visit| self.model.prefill_of(other.uncached.into()).unwrap_or(0.0);
        let during = others.iter().filter(|it| (visit.first..=visit.end).contains(&it.first));
        let meanwhile = during.filter(|it| it.first - prefill(it) >= visit.first);
        if !pause.has_events()
            && let Some(tokens) = meanwhile.map(|other| other.uncached).reduce(f32::max)
        {
            self.model.learn_prefill_step(pause.length(), tokens.into());
        }
        if gaps.max > pause_threshold(gaps.p50) {
            facts.pause = Some(pause.scope(self.model, self.model.tick(self.record)));
        }
    }

    fn learn_decoding(&mut self, streams: f64) {
        let paused = excess_of_pauses(self.record).map_or(0.0, Micros::as_millis_f64);
        let (visit, is_held) = (self.visit, self.record.notes.contains(Note::SlowClient));
        if visit.first.is_finite() && visit.output >= 2.0 && !is_held {
            let decoding = (visit.end - visit.first - paused).max(0.0);
            self.model.learn_step(streams, decoding / f64::from(visit.output - 1.0));
        }
    }
}
