//! What is known of each stream: its recent long gaps, and the delay that it suffered and caused.

use std::collections::VecDeque;
use std::time::Instant;

use ahash::HashMap;

use super::prefills::PromptSize;
use super::steps::{MemberPosition, PausedStep, TimeRange};
use crate::live::ProgressReader;
use crate::record::{Micros, Pauses, SpanId, SpanLink};

/// More than the shortest pauses can fill while a step is open.
const MAX_RECENT_GAPS: usize = 32;

pub type StreamAccounts = HashMap<SpanId, StreamAccount>;

pub struct StreamAccount {
    pub first_output: Instant,
    pub size: PromptSize,
    pub progress: ProgressReader,
    recent_gaps: VecDeque<TimeRange>,
    pub latest_position: Option<MemberPosition>,
    /// The pauses in which its engine was busy with something else, as far as can be seen.
    pub confirmed: Pauses,
    /// The time lost in steps that other streams shared, and that no request was blamed for.
    pub unexplained: Micros,
    pub suffered: Micros,
    pub largest_cause: Option<(Micros, SpanLink)>,
    pub caused: Micros,
    /// What its worst affected victim lost.
    pub largest_harm: Micros,
    pub victims: u32,
}

/// What a stream did during a step that others spent paused.
#[derive(Debug, PartialEq, Eq)]
pub enum StepEvidence {
    KeptPace,
    /// It was silent from well before the step until its end.
    Resumed,
    Nothing,
}

impl StreamAccount {
    pub fn new(first_output: Instant, size: PromptSize, progress: ProgressReader) -> Self {
        Self {
            first_output,
            size,
            progress,
            recent_gaps: VecDeque::new(),
            latest_position: None,
            confirmed: Pauses::default(),
            unexplained: Micros::ZERO,
            suffered: Micros::ZERO,
            largest_cause: None,
            caused: Micros::ZERO,
            largest_harm: Micros::ZERO,
            victims: 0,
        }
    }

    pub fn latest_gap(&self) -> Option<TimeRange> {
        self.recent_gaps.back().copied()
    }

    pub fn add_gap(&mut self, gap: TimeRange) {
        if self.recent_gaps.len() == MAX_RECENT_GAPS {
            self.recent_gaps.pop_front();
        }
        self.recent_gaps.push_back(gap);
    }

    pub fn evidence(&self, step: &PausedStep) -> StepEvidence {
        let middle = step.range.at(0.5);
        match self.recent_gaps.iter().find(|gap| gap.contains(middle)) {
            Some(gap) => {
                let began_earlier = gap.start + step.threshold() < step.range.start;
                let ends_with_step = (step.earliest_end()..=step.latest_end()).contains(&gap.end);
                if began_earlier && ends_with_step {
                    StepEvidence::Resumed
                } else {
                    StepEvidence::Nothing
                }
            }
            None if self.first_output < middle
                && self.progress.last_output() > Some(step.range.at(0.25)) =>
            {
                StepEvidence::KeptPace
            }
            None => StepEvidence::Nothing,
        }
    }
}
