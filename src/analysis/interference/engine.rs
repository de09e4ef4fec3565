//! Follows one engine: decides which steps its streams shared, and when an episode is over.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use ahash::HashSet;

use super::episode::{Contender, Episode, NEGLIGIBLE};
use super::prefills::RecentPrefills;
use super::steps::{OpenSteps, PausedStep, TimeRange};
use super::streams::{StepEvidence, StreamAccounts};
use crate::record::SpanId;

/// A sample of this many streams, plus a multiple of those that paused, decides on a step.
const MIN_SAMPLE: usize = 64;
const MAX_RECENT_ENDS: usize = 32;
/// Fewer streams than this can pause together by chance.
const CONVINCING_STREAMS: usize = 3;
/// Streams do not move together if they disagree on more than this share of the recent steps.
const MAX_DISAGREEMENT: f32 = 0.25;

/// The streaming requests of one upstream that have no output yet, with their uncached sizes.
/// Their replica may still be unknown.
pub type WaitingRequests = BTreeMap<(Instant, u64), u64>;

/// What an engine needs to know from outside itself.
pub struct SettleContext<'a> {
    /// Everything that happened before this has been reported.
    pub watermark: Instant,
    pub now: Instant,
    pub waiting: &'a WaitingRequests,
    pub unstreamed: &'a VecDeque<Contender>,
    /// When this process did not run.
    pub suspensions: &'a VecDeque<TimeRange>,
    pub accounts: &'a mut StreamAccounts,
}

#[derive(Default)]
pub struct EngineTracker {
    /// The streams that have an account. Of these, `unfinished` are still open.
    pub streams: HashSet<SpanId>,
    pub unfinished: usize,
    pub steps: OpenSteps,
    pub prefills: RecentPrefills,
    pub episode: Episode,
    /// The streams that are gone, each from its first output to its last.
    recent_ends: VecDeque<(SpanId, TimeRange)>,
    /// Running shares of the steps in which several streams, or one, paused while others kept pace.
    split_steps: f32,
    lone_steps: f32,
}

impl EngineTracker {
    /// False behind a load balancer or a hosted API.
    pub fn moves_together(&self) -> bool {
        self.split_steps <= MAX_DISAGREEMENT
    }

    pub fn remove(&mut self, id: SpanId, outputs: Option<TimeRange>) {
        self.streams.remove(&id);
        if self.recent_ends.len() == MAX_RECENT_ENDS {
            self.recent_ends.pop_front();
        }
        self.recent_ends.extend(outputs.map(|outputs| (id, outputs)));
    }

    pub fn settle(&mut self, context: &mut SettleContext<'_>) {
        while let Some(mut step) = self.steps.close_next(context.watermark) {
            if !self.is_shared(&mut step, context) {
                continue;
            }
            self.try_attribution(Some(&step), context);
            if step.has_several_streams()
                || self.contender(&step, step.range.start, context).is_some()
            {
                for (id, gap) in step.paused() {
                    let Some(account) = context.accounts.get_mut(id) else { continue };
                    account.confirmed.add(gap.interval, gap.lost);
                    if step.has_several_streams() {
                        account.unexplained = account.unexplained + gap.lost;
                    }
                }
            }
            self.episode.push(step);
        }
        self.try_attribution(None, context);
    }

    /// Whether the whole engine paused, as opposed to some of its streams or this process.
    fn is_shared(&mut self, step: &mut PausedStep, context: &SettleContext<'_>) -> bool {
        let paused = step.paused().count();
        let suspended =
            context.suspensions.iter().any(|it| it.overlap(step.range) * 2 > step.range.length());
        let only_held = paused == 1 && step.paused().all(|(_, gap)| gap.maybe_held);
        if suspended || only_held || paused * 2 <= step.members.len() {
            return false;
        }

        // Preempted streams resume just after others end, so an end late in the step counts too.
        let went_on = |&&(id, outputs): &&(SpanId, TimeRange)| {
            outputs.start < step.range.at(0.75)
                && (step.range.at(0.25)..step.range.end).contains(&outputs.end)
                && !step.members.iter().any(|member| member.0 == id)
        };
        let mut kept_pace = self.recent_ends.iter().filter(went_on).count();
        let sample = self.streams.iter().take(MIN_SAMPLE + 4 * paused);
        for account in sample.filter_map(|id| context.accounts.get(id)) {
            match account.evidence(step) {
                StepEvidence::KeptPace => kept_pace += 1,
                StepEvidence::Resumed => step.resumed_size += account.size.whole,
                StepEvidence::Nothing => {}
            }
        }

        // A step near the threshold is a pause for some streams and not for others.
        let marginal = step.range.length() < step.threshold().mul_f64(1.25);
        let shared = if marginal { paused > kept_pace } else { paused >= 10 * kept_pace };
        let update =
            |share: &mut f32, toward: f32, weight: f32| *share += (toward - *share) * weight;
        match (shared, paused) {
            _ if marginal => {}
            (true, 1) => {}
            (true, _) => {
                update(&mut self.split_steps, 0.0, 1.0 / 16.0);
                update(&mut self.lone_steps, 0.0, 1.0 / 8.0);
            }
            // A preempted request is silent alone, so that says little about the engine.
            (false, 1) => update(&mut self.lone_steps, 1.0, 1.0 / 32.0),
            (false, _) => update(&mut self.split_steps, 1.0, 1.0 / 8.0),
        }
        let convincing = paused >= CONVINCING_STREAMS || self.lone_steps <= MAX_DISAGREEMENT;
        shared && convincing && self.moves_together()
    }

    /// Attributes the episode if first outputs ended its latest step, and forgets it once none can.
    fn try_attribution(&mut self, next: Option<&PausedStep>, context: &mut SettleContext<'_>) {
        let Some(step) = self.episode.last() else { return };
        let continues = match next {
            Some(next) => next.range.start <= step.range.end + step.tolerance(),
            None => self.steps.continues(step) || is_still_silent(step, context),
        };
        let until = if continues { step.range.end + step.tolerance() } else { step.latest_end() };
        let until = next.map_or(until, |next| until.min(next.range.start + next.tolerance()));
        let contender = self.contender(step, until, context);
        let suspects = self.episode.suspects(&self.prefills, context.unstreamed, until);
        if suspects.is_empty() {
            let expired = !continues
                && context.watermark > step.latest_end() + step.range.length()
                && self.steps.is_empty();
            if next.is_none() && (contender.is_none() || expired) {
                self.episode.clear();
            }
            return;
        }
        let size: u64 = suspects.iter().map(|suspect| suspect.size).sum();
        let may_yet_end = !continues && next.is_none() && context.now < until;
        if may_yet_end && contender.is_some_and(|it| size < it.size / NEGLIGIBLE) {
            return;
        }
        let contender = contender.filter(|_| continues);
        self.episode.attribute(&suspects, until, contender, &mut self.prefills, context.accounts);
    }

    /// The largest request that was waiting at the step, and had no output by `until`.
    fn contender(
        &self,
        step: &PausedStep,
        until: Instant,
        context: &SettleContext<'_>,
    ) -> Option<Contender> {
        let waiting = context.waiting.iter().map(|(&(sent, _), &size)| Contender { sent, size });
        let started = self
            .prefills
            .after(until)
            .map(|it| Contender { sent: it.sent, size: it.size.uncached });
        let candidates = waiting.take(MIN_SAMPLE).chain(started.take(MIN_SAMPLE));
        candidates.filter(|it| it.sent <= step.latest_arrival()).max_by_key(|it| it.size)
    }
}

/// Whether the step's streams are overdue again, in a pause that has not ended yet.
fn is_still_silent(step: &PausedStep, context: &SettleContext<'_>) -> bool {
    let accounts = step.paused().take(MIN_SAMPLE).filter_map(|(id, _)| context.accounts.get(id));
    let mut open = accounts.filter(|account| account.progress.awaits_output()).peekable();
    context.now > step.range.end + step.usual
        && open.peek().is_some()
        && open.all(|account| {
            account.progress.last_output() <= Some(step.range.end + step.tolerance())
        })
}
