//! What the rest of the engine did during a stream's longest pause.

use super::engine_model::EngineModel;
use super::queue::MAX_SLOWDOWN;
use super::visit::{SAME_STEP_MS, Visit};
use crate::record::PauseScope;

/// An end just before a stream resumes is evidence only if chance would seldom put one there.
const MAX_CHANCE: f64 = 0.35;

pub struct LongestPause<'a> {
    visit: &'a Visit,
    neighbors: &'a [Visit],
}

impl<'a> LongestPause<'a> {
    pub fn new(visit: &'a Visit, neighbors: &'a [Visit]) -> Self {
        Self { visit, neighbors }
    }

    pub fn length(&self) -> f64 {
        self.visit.gap.1 - self.visit.gap.0
    }

    fn holds(&self, time: f64) -> bool {
        let slack = SAME_STEP_MS.max(self.length() / 50.0);
        self.visit.gap.0 + slack < time && time < self.visit.gap.1 - slack
    }

    fn middle(&self) -> f64 {
        (self.visit.gap.0 + self.visit.gap.1) / 2.0
    }

    /// Whether another request began or ended its output meanwhile, so that it was not one step.
    pub fn has_events(&self) -> bool {
        let worked = |it: &Visit| self.holds(it.first) || self.holds(it.end) && it.has_finished;
        self.neighbors.iter().any(worked)
    }

    pub fn scope(&self, model: &EngineModel, tick: f64) -> PauseScope {
        let beside = || self.neighbors.iter().filter(|other| other.is_running_at(self.middle()));
        // A stream whose own longest gap is far shorter kept going, unless it ended in silence.
        let kept_going = |it: &Visit| {
            it.gap.1 - it.gap.0 < self.length() / 2.0 && (it.has_finished || it.end.is_infinite())
        };
        if !self.has_events() && !beside().any(kept_going) {
            let waited = |it: &Visit| {
                it.is_visible && it.sent < self.middle() && it.first.min(it.end) > self.middle()
            };
            let has_witness = beside().next().is_some() || self.neighbors.iter().any(waited);
            return if has_witness { PauseScope::Engine } else { PauseScope::Unwitnessed };
        }
        // A preempted request resumes when another ends, once its context is computed again.
        let context = self.visit.context_at(self.visit.gap.0);
        let recompute = model.prefill_of(context).unwrap_or(0.0) * MAX_SLOWDOWN + 3.0 * tick;
        let ends = || self.neighbors.iter().map(|other| other.end).filter(|&end| self.holds(end));
        let is_chance = ends().count() as f64 * recompute > self.length() * MAX_CHANCE;
        let follows_end = ends().any(|end| end >= self.visit.gap.1 - recompute);
        if follows_end && !is_chance { PauseScope::StreamUntilAnEnd } else { PauseScope::Stream }
    }
}
