//! Finds a stream's time in the queue. A queued request starts when another one makes room: by
//! ending, which frees a slot and KV memory, or by finishing its prefill.

use std::cell::OnceCell;
use std::ops::Range;

use smallvec::SmallVec;

use super::engine_model::EngineModel;
use super::visit::Visit;
use crate::record::{Release, SpanId, WaitedFor};

/// A prefill that shares its steps with decoding takes up to this many times as long as alone.
pub const MAX_SLOWDOWN: f64 = 2.5;
/// It is never quicker than this share of its expected time.
const MIN_SHARE_OF_EXPECTED: f64 = 0.75;
/// Tokenizing passes in the queue, and caches work in blocks, so a short prefill can be this much
/// quicker than expected once it has a slot.
const PREFILL_SLACK_MS: f64 = 100.0;
/// An engine that prefilled for this share of a wait could not have admitted requests faster.
const PREFILL_BOUND: f64 = 0.8;
/// Preempted requests resume unseen, which can delay a prefill by this share of a long wait.
const MAX_UNEXPLAINED_SHARE: f64 = 0.25;
const MIN_FREEZE_MS: f64 = 200.0;
/// Requests that are sent closer together may reach the scheduler in either order.
const REORDER_MS: f64 = 250.0;

/// One request's wait for its first token, and what the others did meanwhile.
pub struct Wait<'a> {
    visit: &'a Visit,
    neighbors: &'a [Visit],
    model: &'a EngineModel,
    /// When the wait ended, with a first token or without.
    until: f64,
    /// A decoding step's length.
    tick: f64,
    /// Outputs of one step arrive within this time of each other.
    jitter: f64,
    /// These three are asked for many times.
    prefilled: OnceCell<SmallVec<[&'a Visit; 32]>>,
    prefill_costs: OnceCell<SmallVec<[f64; 32]>>,
    free_slot: OnceCell<Option<(f64, SpanId)>>,
}

pub struct Queue {
    pub during: Range<f64>,
    /// Whether prefills account for all the time from its end to the first token.
    pub is_tight: bool,
}

impl<'a> Wait<'a> {
    pub fn new(
        visit: &'a Visit,
        neighbors: &'a [Visit],
        model: &'a EngineModel,
        tick: f64,
    ) -> Self {
        let (prefilled, prefill_costs, free_slot) = Default::default();
        let (until, jitter) = (visit.first.min(visit.end), (tick / 3.0).clamp(2.0, 15.0));
        Self { visit, neighbors, model, until, tick, jitter, prefilled, prefill_costs, free_slot }
    }

    fn is_during(&self, time: f64) -> bool {
        self.visit.sent < time && time <= self.until + self.jitter
    }

    /// The others whose prefill ended during the wait.
    fn prefilled(&self) -> impl Iterator<Item = &'a Visit> {
        let during = self.neighbors.iter().filter(|other| self.is_during(other.first));
        self.prefilled.get_or_init(|| during.collect()).iter().copied()
    }

    /// The time that each of those prompts needed.
    fn prefill_costs(&self) -> &[f64] {
        let cost = |other: &Visit| self.model.prefill_of(other.uncached.into()).unwrap_or(0.0);
        let costs = || self.prefilled().map(|it| cost(it).min(it.first - it.sent)).collect();
        self.prefill_costs.get_or_init(costs)
    }

    /// The others that left the engine during the wait. One that never ran made no room.
    fn ended(&self) -> impl Iterator<Item = &'a Visit> {
        let made_room = |other: &Visit| other.first.is_finite() || !other.is_visible;
        self.neighbors.iter().filter(move |it| self.is_during(it.end) && made_room(it))
    }

    fn is_ahead(&self, other: &Visit) -> bool {
        other.sent <= self.visit.sent + self.jitter
    }

    pub fn had_company(&self) -> bool {
        self.neighbors.iter().any(|other| other.sent < self.until)
    }

    /// Whether any other prompt waited or was processed when this one came.
    pub fn had_prompts_ahead(&self) -> bool {
        let waits = |it: &Visit| it.is_visible && it.first.min(it.end) > self.visit.sent;
        self.neighbors.iter().any(|other| self.is_ahead(other) && waits(other))
    }

    /// The largest other prompt that the engine finished after this time.
    pub fn largest_prefill_after(&self, start: f64) -> Option<&'a Visit> {
        let later = self.prefilled().filter(|other| other.first > start);
        later.max_by(|a, b| a.uncached.total_cmp(&b.uncached))
    }

    /// The time that the engine needed for the prompts that it finished after this time.
    pub fn others_prefill_after(&self, start: f64) -> f64 {
        let later =
            self.prefilled().zip(self.prefill_costs()).filter(|(other, _)| other.first > start);
        later.map(|(_, cost)| cost).sum()
    }

    /// One engine serves its queue in order. If later requests pass, the address hides several.
    pub fn was_overtaken(&self, start: f64) -> bool {
        self.prefilled().any(|other| self.was_overtaken_by(other, start))
    }

    pub fn was_overtaken_by(&self, other: &Visit, start: f64) -> bool {
        other.sent > self.visit.sent + REORDER_MS && other.first < start - self.jitter
    }

    /// When the request was in the queue, if the others explain its wait. Its own
    /// prompt needs `prefill`, or up to `if_missed` if the cache failed it.
    pub fn queue(&self, prefill: f64, if_missed: f64) -> Option<Queue> {
        let turn = self.turn().map(|turn| turn.min(self.until - prefill * MIN_SHARE_OF_EXPECTED));
        let turn = turn.map_or(self.visit.sent, |turn| turn.max(self.visit.sent));
        // The expected time can be far too long, if the first request waited for the model to load.
        let is_plausible = |&at: &f64| {
            self.until - at >= prefill * 0.85 - PREFILL_SLACK_MS
                || !self.model.is_settled()
                || !self.is_explained(turn, prefill, 1.5)
        };
        let slot = self.free_slot().map(|(at, _)| at).filter(is_plausible);
        let mut start = slot.map_or(turn, |slot| slot.max(turn));
        let slack = if slot == Some(start) { MAX_SLOWDOWN } else { 1.5 };
        if !self.is_explained(start, prefill, slack) {
            // KV memory admits a request after any end that frees enough.
            let mates = self.prefilled().filter(|it| it.first > self.until - self.jitter);
            let needed = self.prefill_with(mates).unwrap_or(0.0).max(prefill);
            let ends = self.ended().map(|other| other.end);
            let ends = ends.filter(|&end| end <= self.until - needed * MIN_SHARE_OF_EXPECTED);
            start = ends.fold(start, f64::max);
        }
        let is_tight = self.is_explained(start, prefill, MAX_SLOWDOWN)
            || self.is_explained(start, if_missed, 1.3);
        let is_near = self.until - start <= (self.until - self.visit.sent) * MAX_UNEXPLAINED_SHARE;
        let had_work = start > turn || self.was_busy_until(turn);
        ((is_tight || is_near) && had_work)
            .then(|| Queue { during: self.noticed().min(start)..start, is_tight })
    }

    /// Whether prefills, this many times as slow as expected, fill the time from `start` on.
    pub fn is_explained(&self, start: f64, prefill: f64, slowdown: f64) -> bool {
        let others = self.others_prefill_after(start) * slowdown.min(1.5);
        self.until - start <= prefill * slowdown + others + 2.0 * self.tick
    }

    /// Whether the engine is seen to have served others until then.
    fn was_busy_until(&self, time: f64) -> bool {
        // The prompts that ended with this one shared its step, and that step's fixed cost.
        let last_step = self.until - self.jitter;
        let mates = self.prefill_with(self.prefilled().filter(|it| it.first > last_step));
        let shared = mates.zip(self.prefill_with([].iter())).map_or(0.0, |(all, own)| all - own);
        let earlier =
            self.others_prefill_after(self.visit.sent) - self.others_prefill_after(last_step);
        time - self.visit.sent <= (earlier + shared) * MAX_SLOWDOWN + 2.0 * self.tick
            || self.ended().any(|other| other.end <= time)
    }

    /// For how long of the wait the engine's streams stood still, beyond what prefills need.
    pub fn frozen(&self) -> f64 {
        let overlap = |(from, to): (f64, f64)| to.min(self.until) - from.max(self.visit.sent);
        // A pause that began after this request came may be its own prefill.
        let gaps = self
            .neighbors
            .iter()
            .map(|other| other.gap)
            .filter(|gap| gap.0 < self.visit.sent - self.tick);
        let longest = gaps.max_by(|&a, &b| overlap(a).total_cmp(&overlap(b)));
        let Some((from, to)) = longest.filter(|&gap| overlap(gap) > MIN_FREEZE_MS) else {
            return 0.0;
        };
        let (inside, middle) = (from + self.tick..to - self.tick, (from + to) / 2.0);
        if self.neighbors.iter().any(|it| inside.contains(&it.first) || inside.contains(&it.end)) {
            return 0.0;
        }
        // A stream that shows a shorter longest gap kept going.
        let mut running = self.neighbors.iter().filter(|other| other.is_running_at(middle));
        if running.any(|other| other.gap.1 - other.gap.0 < (to - from) / 2.0) {
            return 0.0;
        }
        let prompts = self.neighbors.iter().filter(|it| it.sent < middle && it.first > middle);
        let prefilling = self.prefill_with(prompts).unwrap_or(f64::INFINITY);
        (overlap((from, to)).min(to - from - prefilling * MAX_SLOWDOWN)).max(0.0)
    }

    /// The time for this request's prompt and these others together.
    fn prefill_with(&self, others: impl Iterator<Item = &'a Visit>) -> Option<f64> {
        let tokens: f32 = others.map(|other| other.uncached).sum();
        self.model.prefill_of((tokens + self.visit.uncached).into())
    }

    /// An engine looks at new requests between two steps, and its queue time begins then.
    fn noticed(&self) -> f64 {
        let sent = self.visit.sent;
        let step = self.model.longest_step().map_or(0.0, |step| step * 1.3);
        let was_in_step = |other: &&Visit| {
            let mates = self.prefilled().filter(|it| it.first < other.first + self.jitter);
            let tokens = mates.map(|it| f64::from(it.uncached)).sum();
            let prefill = self.model.prefill_of(tokens).unwrap_or(0.0);
            // That step began after the one in progress, and not before there was a slot.
            let slot = Wait::new(other, self.neighbors, self.model, self.tick).free_slot();
            let began = slot.map_or(0.0, |(at, _)| at).max(other.sent + self.tick / 2.0);
            began < sent && other.first - sent <= step.min(prefill * MAX_SLOWDOWN)
        };
        let next = self.prefilled().min_by(|a, b| a.first.total_cmp(&b.first));
        next.filter(was_in_step).map_or(sent, |other| other.first)
    }

    /// When the step began that finished the last prompt ahead. No prompt gets in before that.
    fn turn(&self) -> Option<f64> {
        let ahead = || self.prefilled().filter(|other| self.was_served_first(other));
        let last = ahead().map(|other| other.first).reduce(f64::max)?;
        let in_last_step = ahead().filter(|other| other.first > last - self.jitter);
        let whole = self.prefill_with(in_last_step).unwrap_or(self.tick);
        // With no gaps to go by, allow for an engine that schedules one step ahead.
        let unseen = 2.0 * (self.until - last).clamp(whole, 1.5 * whole);
        Some(last - self.model.longest_step().map_or(unseen, |step| step.min(whole)))
    }

    fn was_served_first(&self, other: &Visit) -> bool {
        match other.first - self.until {
            lead if lead < -self.jitter => true,
            lead => lead <= self.jitter && other.sent < self.visit.sent - self.jitter,
        }
    }

    /// Supposing that the engine has as many slots as it has had streams, the end that freed one.
    fn free_slot(&self) -> Option<(f64, SpanId)> {
        *self.free_slot.get_or_init(|| self.find_free_slot())
    }

    fn find_free_slot(&self) -> Option<(f64, SpanId)> {
        let holders = self.neighbors.iter().filter(|other| self.was_served_first(other));
        let mut ends: SmallVec<[_; 64]> = holders.map(|other| (other.end, other.id)).collect();
        let rank =
            (self.model.most_streams() as usize).checked_sub(1).filter(|&n| n < ends.len())?;
        let (_, &mut end, _) = ends.select_nth_unstable_by(rank, |a, b| b.0.total_cmp(&a.0));
        (end.0 < self.until).then_some(end)
    }

    /// What the request waited for until `start`, and who ended that.
    pub fn release(&self, start: f64) -> Option<Release> {
        let (sent, reach) = (self.visit.sent, 2.0 * self.tick + self.jitter);
        let is_late = |time: f64| time <= start + reach && time - sent >= (start - sent) / 2.0;
        let is_hidden = |other: &Visit| !other.is_visible && other.sent < sent;
        let is_counted = !self.neighbors.iter().any(is_hidden);
        let is_prefill_bound = self.others_prefill_after(sent) >= PREFILL_BOUND * (start - sent);
        // An engine that prefills without a break keeps a steady number of streams, too.
        let has_slots = is_counted && (!is_prefill_bound || self.model.most_streams() == 1);
        let is_binding =
            |at: f64| is_late(at) && start - at <= reach + self.others_prefill_after(at);
        if let Some((_, by)) = self.free_slot().filter(|&(at, _)| is_binding(at) && has_slots) {
            return Some(Release { by, waited_for: WaitedFor::Slot(self.model.most_streams()) });
        }

        let ends = self.ended().filter(|other| is_late(other.end));
        let last_end = ends.max_by(|a, b| a.end.total_cmp(&b.end));
        let prompts = self.prefilled().filter(|it| self.is_ahead(it) && it.first > start - reach);
        let prompt = prompts.min_by(|a, b| a.first.total_cmp(&b.first));
        if let Some(prompt) =
            prompt.filter(|_| is_prefill_bound || last_end.is_none() && self.was_busy_until(start))
        {
            return Some(Release { by: prompt.id, waited_for: WaitedFor::Prefills });
        }
        let Visit { id: by, end, .. } = *last_end?;
        let holders = self.neighbors.iter().filter(|it| self.was_served_first(it) && it.end >= end);
        let tokens = holders.map(|other| other.context_at(end)).sum::<f64>() as f32;
        let waited_for = if is_counted { WaitedFor::Memory(tokens) } else { WaitedFor::Room };
        Some(Release { by, waited_for })
    }

    /// For a request that ended with no token: until when it is known to have been in the queue.
    /// `slots` is the number of streams behind which others have queued lately.
    pub fn abandoned_in_queue(&self, slots: Option<u32>) -> Option<f64> {
        let served = self.prefilled().filter(|other| self.is_ahead(other));
        let last_served = served.map(|other| other.first).reduce(f64::max);
        let still_waits = |it: &Visit| it.is_visible && it.first.min(it.end) > self.until;
        let is_behind = self.neighbors.iter().any(|it| self.is_ahead(it) && still_waits(it));
        let running = self.neighbors.iter().filter(|it| it.is_running_at(self.until)).count();
        let is_full = slots.is_some_and(|slots| running >= slots as usize);
        if is_full || is_behind && last_served.is_some() { Some(self.until) } else { last_served }
    }
}
