//! An engine's recent prefills, each of which ended with a request's first output.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::record::{SpanId, TraceId};

const MAX_PREFILLS: usize = 2048;
/// How many earlier prefills say what a prompt of some size can cost.
const COMPARED_PREFILLS: usize = 64;
/// Prompts are comparable within this factor of each other's size.
const SIMILAR_SIZE: u64 = 4;
/// How many times the usual TTFT for its size a prompt may be blamed for.
const COST_TOLERANCE: u32 = 3;
/// Even on a CPU, a prompt's tokens go at least twice as fast as a reply's, at four bytes each.
const MIN_BYTES_PER_STEP: u64 = 8;
/// Scheduling and a template's own tokens.
const FIXED_STEPS: u64 = 4;

/// A prompt's size in bytes, or in the equivalent of the server's token counts once those are known.
#[derive(Debug, Clone, Copy, Default)]
pub struct PromptSize {
    pub whole: u64,
    pub uncached: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Prefill {
    pub span_id: SpanId,
    pub trace_id: TraceId,
    pub sent: Instant,
    pub first_output: Instant,
    pub size: PromptSize,
}

#[derive(Default)]
pub struct RecentPrefills {
    /// In the order of their first outputs.
    prefills: VecDeque<Prefill>,
    /// Decaying sums over the prefills that had their pauses to themselves.
    seconds: f64,
    bytes: f64,
}

impl RecentPrefills {
    pub fn add(&mut self, prefill: Prefill) {
        if self.prefills.len() == MAX_PREFILLS {
            self.prefills.pop_front();
        }
        self.prefills.insert(self.count_until(prefill.first_output), prefill);
    }

    pub fn resize(&mut self, id: SpanId, first_output: Instant, size: PromptSize) {
        let earlier = self.prefills.range_mut(..self.count_until(first_output)).rev();
        let mut simultaneous = earlier.take_while(|prefill| prefill.first_output == first_output);
        if let Some(prefill) = simultaneous.find(|prefill| prefill.span_id == id) {
            prefill.size = size;
        }
    }

    /// Those whose first output came after `at`.
    pub fn after(&self, at: Instant) -> impl Iterator<Item = &Prefill> {
        self.prefills.range(self.count_until(at)..)
    }

    /// Timing alone cannot tell a prefill from a pause of the engine that a request happened to
    /// wait through. But prompts of the same size cannot have cost more than their own TTFT, of
    /// which the quicker ones are the measure, since the others may have met such pauses too.
    pub fn could_cost(&self, suspect: &Prefill, cost: Duration, step: Duration) -> bool {
        let size = suspect.size.whole.max(1);
        if cost.div_duration_f64(step) > (size / MIN_BYTES_PER_STEP + FIXED_STEPS) as f64 {
            return false;
        }
        let similar = size / SIMILAR_SIZE..=size.saturating_mul(SIMILAR_SIZE);
        let earlier = self.prefills.range(..self.count_until(suspect.sent)).rev();
        let mut bounds: Vec<Duration> = earlier
            .take(COMPARED_PREFILLS)
            .filter(|other| similar.contains(&other.size.uncached))
            .map(|other| {
                let ttft = other.first_output.saturating_duration_since(other.sent).max(step);
                ttft.mul_f64((size as f64 / other.size.uncached.max(1) as f64).max(1.0))
            })
            .collect();
        bounds.sort_unstable();
        bounds.len() < 2 || cost <= bounds[(bounds.len() - 1) / 4] * COST_TOLERANCE
    }

    pub fn learn_cost(&mut self, uncached: u64, cost: Duration) {
        self.seconds = self.seconds * 0.9 + cost.as_secs_f64();
        self.bytes = self.bytes * 0.9 + uncached as f64;
    }

    /// In seconds.
    pub fn expected_cost(&self, uncached: u64) -> Option<f64> {
        (self.bytes > 0.0).then(|| self.seconds / self.bytes * uncached as f64)
    }

    fn count_until(&self, at: Instant) -> usize {
        self.prefills.partition_point(|prefill| prefill.first_output <= at)
    }
}
