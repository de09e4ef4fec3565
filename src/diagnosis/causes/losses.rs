//! Turns one request's breakdown into losses, and moves each to its root cause.
//!
//! A loss is time beyond what the request would have taken alone, on a warm engine with a working
//! cache. Each millisecond is given to one cause at most.

use smallvec::SmallVec;

use super::patterns::{MIN_STALL_MS, Patterns, has_opaque_wait};
use crate::diagnosis::entry::{Entry, Link, Profile};
use crate::diagnosis::kind::FindingKind::{self, *};
use crate::record::{Breakdown, Note, Outcome, Part, PauseScope, QueueSource, WaitedFor};

/// Less than this is hard to notice in a stream.
const MIN_INTERFERENCE_MS: f64 = 100.0;
/// A prefill pauses others for up to this many times what it costs alone.
const MAX_PAUSE_RATIO: f32 = 4.0;
const MIN_UNEXPLAINED_MS: f64 = 1000.0;
/// No prompt that fits a context takes this long, so no comparison is needed.
const SURELY_LATE_MS: f64 = 30_000.0;
/// An agent that is silent for longer waits for a person.
const MAX_TOOL_MS: f64 = 600_000.0;

#[derive(Debug, Clone, Copy)]
pub struct Loss<'a> {
    pub kind: FindingKind,
    /// In milliseconds. It is zero where only the event is known.
    pub time: f64,
    /// The request that caused it, which can be the one that suffered it.
    pub cause: &'a Profile,
    /// Where the time went. `None` stands for the whole request, or for time outside it.
    pub part: Option<Part>,
}

pub type Losses<'a> = SmallVec<[Loss<'a>; 4]>;

impl Patterns<'_> {
    pub fn losses<'e>(&self, entry: &'e Entry) -> Losses<'e> {
        let slowdown = self.pace.slowdown(entry).map(|(kind, it)| (kind, 1.0 - 1.0 / it.factor));
        let mut books = Books { patterns: self, entry, slowdown, losses: Losses::new() };
        books.load();
        books.queue();
        books.cut_prompt();
        if !books.failure() {
            books.wait();
            books.pauses();
            books.decoding();
            books.buffering();
        }
        books.tools();
        books.losses
    }
}

fn linked(link: &Option<Link>) -> Option<&Profile> {
    link.as_ref()?.get()
}

/// The losses of one request.
struct Books<'p, 'e> {
    patterns: &'p Patterns<'p>,
    entry: &'e Entry,
    /// What slowed all of its work, and the share of the time that went to that.
    slowdown: Option<(FindingKind, f64)>,
    losses: Losses<'e>,
}

impl<'e> Books<'_, 'e> {
    fn book(&mut self, kind: FindingKind, time: f64, part: Part) {
        self.book_to(&self.entry.profile, kind, time, part);
    }

    fn book_to(&mut self, cause: &'e Profile, kind: FindingKind, time: f64, part: Part) {
        if time > 0.0 {
            self.losses.push(Loss { kind, time, cause, part: Some(part) });
        }
    }

    /// Books a slower engine's share of this time, and returns the rest.
    fn at_usual_speed(&mut self, time: f64, part: Part) -> f64 {
        let Some((kind, share)) = self.slowdown else { return time };
        self.book(kind, time * share, part);
        time * (1.0 - share)
    }

    /// Books the share of this time for which `cause` should not have used the engine at all, and
    /// returns the rest. `miss_share` is the share that its cache miss would have.
    fn without_waste(&mut self, cause: &'e Profile, time: f64, miss_share: f32, part: Part) -> f64 {
        let (kind, share) = match self.patterns.miss(cause) {
            _ if self.patterns.abandonment.is_wasted(cause) => (Retries, 1.0),
            Some(miss) => (miss.kind, f64::from(miss_share.clamp(0.0, 1.0))),
            None => return time,
        };
        self.book_to(cause, kind, time * share, part);
        time * (1.0 - share)
    }

    /// Time that went to another request's prompt. Returns what is nobody's fault.
    fn behind_prompt(&mut self, cause: &'e Profile, time: f64, part: Part) -> f64 {
        self.without_waste(cause, time, cause.miss.map_or(0.0, |miss| miss.share), part)
    }

    /// On a slowed engine, a long step is only a slow one.
    fn frozen(&self) -> f64 {
        if self.slowdown.is_some() { 0.0 } else { self.entry.engine.frozen.as_millis_f64() }
    }

    fn engine_had_queue(&self) -> bool {
        self.entry.engine_state.as_ref().is_some_and(|state| state.had_queue())
    }

    fn is_long(&self, prompt: &Profile) -> bool {
        let cost = prompt.solo_prefill.unwrap_or(0.0).max(prompt.pause_caused);
        prompt.uncached_tokens >= self.patterns.long_prompt
            && f64::from(cost) >= MIN_INTERFERENCE_MS
    }

    fn load(&mut self) {
        if self.entry.has_note(Note::ColdStart) {
            let part = if self.entry.knows(Part::Load) { Part::Load } else { Part::Unknown };
            self.book(ColdStart, self.entry.part(part), part);
        }
    }

    fn queue(&mut self) {
        let entry = self.entry;
        let queued = entry.part(Part::Queue);
        let is_substantial = queued >= Breakdown::SUBSTANTIAL_QUEUE.as_millis_f64();
        let Some(release) = entry.engine.release else {
            let frozen = self.frozen().min(queued);
            self.book(EnginePauses, frozen, Part::Queue);
            let time = self.at_usual_speed(queued - frozen, Part::Queue);
            match entry.queue_source.filter(|_| !self.engine_had_queue()) {
                Some(QueueSource::Derived) if time >= MIN_UNEXPLAINED_MS => {
                    self.book(Unexplained, time, Part::Queue)
                }
                Some(QueueSource::Derived) => {}
                _ if is_substantial => self.book(Queueing, time, Part::Queue),
                _ => {}
            }
            return;
        };
        let mut time = self.at_usual_speed(queued, Part::Queue);
        let holder = linked(&entry.released_by);
        let mut is_avoidable = true;
        match (release.waited_for, holder) {
            (WaitedFor::Prefills, Some(holder)) => {
                time = self.behind_prompt(holder, time, Part::Queue);
                let is_backlog = queued
                    > 2.0
                        * f64::from(holder.solo_prefill.unwrap_or(0.0))
                            .max(entry.part(Part::Prefill));
                is_avoidable = self.is_long(holder) || is_backlog;
            }
            // The queue moves as slowly as its requests hold their places.
            (_, Some(holder)) => {
                let held = holder.served.max(1.0);
                let loading = time * f64::from((holder.cold_load / held).min(1.0));
                self.book_to(holder, ColdStart, loading, Part::Queue);
                let missed = holder.miss.and_then(|miss| miss.time).unwrap_or(0.0);
                // Each stream also sat through the prefills of all the others.
                let missed = missed * entry.engine.streams.max(1.0) / held;
                let missed = missed.min(holder.miss.map_or(0.0, |miss| miss.share));
                time = self.without_waste(holder, time - loading, missed, Part::Queue);
            }
            (_, None) => {}
        }
        if is_substantial && is_avoidable {
            self.book_to(holder.unwrap_or(&entry.profile), Queueing, time, Part::Queue);
        }
    }

    /// A request that gave its client nothing lost all of its time. Returns whether it is one.
    fn failure(&mut self) -> bool {
        let (entry, abandonment) = (self.entry, &self.patterns.abandonment);
        let booked: f64 = self.losses.iter().map(|loss| loss.time).sum();
        let rest = (entry.duration() - booked).max(0.0);
        // Whoever gives up in a queue is its victim, whatever ended the wait.
        let was_queued = entry.ttft.is_none() && booked > entry.duration() / 2.0;
        let (kind, time) = match entry.outcome {
            _ if entry.status == Some(429) => (RateLimited, rest),
            Outcome::Cancelled if was_queued => return true,
            _ if let Some(silence) = entry.hang => (Hangs, rest.min(silence.into())),
            _ if abandonment.is_wasted(&entry.profile) => (Retries, rest),
            _ if abandonment.timeout(entry).is_some() => (Timeouts, rest),
            outcome if outcome.is_error() => (Errors, rest),
            _ if entry.broken_note().is_some() => (Broken, rest),
            _ => return false,
        };
        self.losses.push(Loss { kind, time, cause: &entry.profile, part: None });
        true
    }

    /// The time before the first token, outside the queue.
    fn wait(&mut self) {
        let (entry, own) = (self.entry, &self.entry.profile);
        for part in [Part::Proxy, Part::Upload] {
            if entry.part(part) >= MIN_UNEXPLAINED_MS {
                self.book(Unexplained, entry.part(part), part);
            }
        }
        let is_loading = entry.has_note(Note::ColdStart) && !entry.knows(Part::Load);
        let unknown = if is_loading { 0.0 } else { entry.part(Part::Unknown) };
        let already = entry.part(Part::Queue);
        let frozen = (self.frozen() - already).clamp(0.0, unknown + entry.part(Part::Prefill));
        self.book(EnginePauses, frozen, Part::Unknown);
        let prefill = entry.part(Part::Prefill) - (frozen - unknown).max(0.0);
        let prefill = self.at_usual_speed(prefill, Part::Prefill);
        let mut unknown = self.at_usual_speed((unknown - frozen).max(0.0), Part::Unknown);

        let other = linked(&entry.prefilled_with);
        let solo = own
            .solo_prefill
            .filter(|_| other.is_some())
            .map_or(prefill, |solo| prefill.min(solo.into()));
        if let Some(miss) = self.patterns.miss(own) {
            let time = match entry.knows(Part::Prefill) {
                true => solo * f64::from(miss.share),
                false => unknown.min(miss.time.unwrap_or(0.0).into()),
            };
            unknown -= if entry.knows(Part::Prefill) { 0.0 } else { time };
            self.losses.push(Loss { kind: miss.kind, time, cause: own, part: Some(Part::Prefill) });
        }
        if let Some(other) = other {
            // A server's queue time leaves out the wait for the step that was under way.
            let unseen = unknown.min(other.solo_prefill.unwrap_or(0.0).into());
            unknown -= unseen;
            let time = self.behind_prompt(other, prefill - solo + unseen, Part::Prefill);
            if self.is_long(other) && time >= MIN_INTERFERENCE_MS {
                self.book_to(other, Interference, time, Part::Prefill);
            }
        }
        let late = match self.patterns.quick_waits.get(&entry.origin().model.as_deref()) {
            Some(&(quick, tokens)) if has_opaque_wait(entry) => {
                let usual = quick * (f64::from(own.uncached_tokens) / tokens).max(1.0);
                if unknown >= SURELY_LATE_MS {
                    unknown
                } else if unknown >= 4.0 * usual {
                    unknown - usual
                } else {
                    0.0
                }
            }
            _ if entry.knows(Part::Prefill)
                && unknown
                    >= 2.0
                        * (prefill
                            + if entry.streamed { 0.0 } else { entry.part(Part::Decode) }) =>
            {
                unknown
            }
            _ if entry.streamed
                && entry.ttft.is_none()
                && entry.outcome == Outcome::Cancelled
                && unknown >= 3.0 * f64::from(own.solo_prefill.unwrap_or(f32::MAX)) =>
            {
                unknown
            }
            _ => 0.0,
        };
        if late >= MIN_UNEXPLAINED_MS {
            let kind = match () {
                _ if self.waited_through_freeze() => EnginePauses,
                _ if self.engine_had_queue() => Queueing,
                _ => Unexplained,
            };
            self.book(kind, late, Part::Unknown);
        }
    }

    fn waited_through_freeze(&self) -> bool {
        let entry = self.entry;
        let Some(freezes) = self.patterns.freezes.get(&entry.origin().engine) else {
            return false;
        };
        let next = freezes.get(freezes.partition_point(|&moment| moment < entry.start()));
        next.is_some_and(|&moment| {
            moment <= entry.start() + entry.ttft.map_or(entry.duration(), f64::from)
        })
    }

    fn pauses(&mut self) {
        let entry = self.entry;
        let paused = entry.part(Part::Paused);
        let usual_speed = self.at_usual_speed(paused, Part::Paused) / paused.max(f64::MIN_POSITIVE);
        let mut suffered = f64::from(entry.suffered).min(paused);
        let cause = linked(&entry.paused_by);
        // A short prompt that came during a freeze ends it without having caused it.
        if let Some((cause, solo)) = cause.and_then(|it| Some((it, it.solo_prefill?))) {
            let credible =
                solo * MAX_PAUSE_RATIO / usual_speed.max(0.01) as f32 + MIN_STALL_MS as f32;
            if cause.pause_caused > credible {
                suffered = (suffered - f64::from(cause.pause_caused - solo)).max(0.0);
            }
        }
        let by_prompts = suffered * usual_speed;
        match cause {
            Some(cause) => {
                let time = self.behind_prompt(cause, by_prompts, Part::Paused);
                if self.is_long(cause) && by_prompts >= MIN_INTERFERENCE_MS {
                    self.book_to(cause, Interference, time, Part::Paused);
                }
            }
            None if f64::from(entry.longest_gap).min(by_prompts) >= MIN_STALL_MS => {
                self.book(Interference, by_prompts, Part::Paused);
            }
            None => {}
        }

        let rest = (paused - suffered) * usual_speed;
        let longest = f64::from(entry.longest_gap).max(if entry.has_note(Note::Stalled) {
            rest
        } else {
            0.0
        });
        if rest.min(longest * usual_speed) < MIN_STALL_MS
            || self.slowdown.is_some() && !entry.has_note(Note::Stalled)
        {
            return;
        }
        let engine = entry.origin().engine;
        let preemptions = entry.engine_state.as_ref().and_then(|state| state.preemptions);
        let kind = match entry.engine.pause {
            Some(PauseScope::Stream | PauseScope::StreamUntilAnEnd) if preemptions.is_some() => {
                if preemptions > Some(0) {
                    Preemption
                } else {
                    Stalls
                }
            }
            Some(PauseScope::StreamUntilAnEnd) => Preemption,
            Some(PauseScope::Stream) if self.patterns.short_of_memory.contains(&engine) => {
                Preemption
            }
            Some(PauseScope::Stream) => Stalls,
            Some(PauseScope::Engine) => EnginePauses,
            _ if self.patterns.freezes.contains_key(&engine)
                || f64::from(entry.shared_pauses) > rest / 2.0 =>
            {
                EnginePauses
            }
            _ => Stalls,
        };
        self.book(kind, rest, Part::Paused);
    }

    fn decoding(&mut self) {
        let entry = self.entry;
        self.at_usual_speed(entry.part(Part::Decode), Part::Decode);
        if let Some((kind, share)) =
            self.patterns.pace.load_loss(entry).filter(|_| self.slowdown.is_none())
        {
            self.book(kind, entry.part(Part::Decode) * share, Part::Decode);
        }
    }

    fn cut_prompt(&mut self) {
        if self.entry.has_note(Note::ContextTruncated) {
            let cause = &self.entry.profile;
            self.losses.push(Loss { kind: ContextTruncated, time: 0.0, cause, part: None });
        }
    }

    /// Only the server's own times show for how long the first token was held.
    fn buffering(&mut self) {
        if self.entry.has_note(Note::Buffered) {
            let (cause, time) = (&self.entry.profile, self.entry.held_back.into());
            self.losses.push(Loss { kind: Buffering, time, cause, part: None });
        }
    }

    fn tools(&mut self) {
        let time = f64::from(self.entry.think);
        if linked(&self.entry.previous_turn).is_some_and(|turn| turn.called_tool)
            && time < MAX_TOOL_MS
        {
            let cause = &self.entry.profile;
            self.losses.push(Loss { kind: BetweenTurns, time, cause, part: None });
        }
    }
}
