//! Groups the pauses that began and ended together into engine steps.
//!
//! An engine gives every decoding stream a token in each step, so a step that carries a chunk of a
//! prefill is the same long gap in all of them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::measure::LongGap;
use crate::record::pause_threshold;
use crate::record::{Micros, SpanId};

/// A pause is compared with this many of the latest steps, so its cost is constant.
const MAX_COMPARED_STEPS: usize = 16;
/// Two gaps are the same step if their overlap is at least this share of their union.
const MIN_OVERLAP: f64 = 0.6;
/// How far apart the outputs of one step may arrive.
const JITTER: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeRange {
    pub start: Instant,
    pub end: Instant,
}

impl TimeRange {
    pub fn length(self) -> Duration {
        self.end.saturating_duration_since(self.start)
    }

    pub fn overlap(self, other: Self) -> Duration {
        self.end.min(other.end).saturating_duration_since(self.start.max(other.start))
    }

    /// The instant this share of the way through.
    pub fn at(self, share: f64) -> Instant {
        self.start + self.length().mul_f64(share)
    }

    pub fn contains(self, at: Instant) -> bool {
        (self.start..=self.end).contains(&at)
    }

    fn matches(self, other: Self) -> bool {
        let union = self.length() + other.length() - self.overlap(other);
        self.overlap(other) >= union.mul_f64(MIN_OVERLAP)
    }
}

pub struct PausedStep {
    pub range: TimeRange,
    /// The usual gap of the stream that reported the step first.
    pub usual: Duration,
    pub members: Vec<(SpanId, LongGap)>,
    /// The size of the preempted requests that came back at its end, and so were recomputed.
    pub resumed_size: u64,
    /// The share of it that is not attributed yet.
    pub unclaimed: f64,
}

impl PausedStep {
    pub fn paused(&self) -> impl Iterator<Item = &(SpanId, LongGap)> {
        self.members.iter().filter(|(_, gap)| gap.lost > Micros::ZERO)
    }

    pub fn has_several_streams(&self) -> bool {
        self.paused().nth(1).is_some()
    }

    pub fn threshold(&self) -> Duration {
        pause_threshold(self.usual.into()).into()
    }

    /// The time that the engine spent on something other than decoding.
    pub fn excess(&self) -> Duration {
        self.range.length().saturating_sub(self.usual)
    }

    /// The gap begins with the previous token, and a request that arrives up to a step later can
    /// still be its cause. A later one arrived while the engine was busy already.
    pub fn latest_arrival(&self) -> Instant {
        self.range.start + self.usual.mul_f64(1.5) + JITTER
    }

    /// How close to a boundary an output must be to count as part of it.
    pub fn tolerance(&self) -> Duration {
        (self.range.length() / 10).max(JITTER).min(self.range.length() / 3)
    }

    /// An engine that runs prefills alone sends the first token one step before the others resume.
    pub fn earliest_end(&self) -> Instant {
        self.range.start + self.range.length().saturating_sub(self.tolerance() + self.usual * 2)
    }

    /// A prefill's last chunk can be too small to be a pause, and its first token may be withheld.
    pub fn latest_end(&self) -> Instant {
        self.range.end + self.threshold() + self.usual + JITTER
    }

    /// One step may be missing in between, if it was too short or too ragged to count.
    pub fn is_followed_by(&self, next: &Self) -> bool {
        next.range.start <= self.latest_end() + self.range.length().min(next.range.length())
    }
}

/// Where a stream's latest pause was filed, so that a revision can replace it.
#[derive(Debug, Clone, Copy)]
pub struct MemberPosition {
    step: u64,
    index: usize,
}

/// The steps whose pauses may still be arriving.
#[derive(Default)]
pub struct OpenSteps {
    steps: VecDeque<PausedStep>,
    closed: u64,
}

impl OpenSteps {
    pub fn add(&mut self, id: SpanId, range: TimeRange, gap: LongGap) -> MemberPosition {
        let mut recent = self.steps.iter().enumerate().rev().take(MAX_COMPARED_STEPS);
        let found = recent.find(|(_, step)| step.range.matches(range)).map(|(at, _)| at);
        let at = found.unwrap_or_else(|| {
            let (usual, members) = (gap.usual.into(), Vec::new());
            self.steps.push_back(PausedStep {
                range,
                usual,
                members,
                resumed_size: 0,
                unclaimed: 1.0,
            });
            self.steps.len() - 1
        });
        let members = &mut self.steps[at].members;
        members.push((id, gap));
        MemberPosition { step: self.closed + at as u64, index: members.len() - 1 }
    }

    pub fn revise(&mut self, position: MemberPosition, gap: LongGap) {
        let at = position.step.checked_sub(self.closed);
        if let Some(step) = at.and_then(|at| self.steps.get_mut(at as usize)) {
            step.members[position.index].1 = gap;
        }
    }

    pub fn close_next(&mut self, watermark: Instant) -> Option<PausedStep> {
        let step = self.steps.pop_front_if(|step| step.range.end <= watermark)?;
        self.closed += 1;
        Some(step)
    }

    /// Whether most of the step's streams went straight into another pause.
    pub fn continues(&self, step: &PausedStep) -> bool {
        self.steps.iter().take(MAX_COMPARED_STEPS).any(|next| {
            next.range.start.max(step.range.end) - next.range.start.min(step.range.end)
                <= step.tolerance()
                && next.members.len() * 2 >= step.members.len()
        })
    }

    pub fn any_began_before(&self, at: Instant) -> bool {
        self.steps.iter().take(MAX_COMPARED_STEPS).any(|step| step.range.start < at)
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}
