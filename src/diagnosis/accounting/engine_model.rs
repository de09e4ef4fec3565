//! What prefill and decoding cost on one engine and model, learned from the traffic alone.

use std::collections::VecDeque;

use super::unstreamed::UnstreamedModel;
use super::visit::{PromptSize, Reuse};
use crate::diagnosis::curve::CostCurve;
use crate::diagnosis::samples::{push_bounded, quantile};
use crate::record::Record;

/// Until a stream has shown the engine's own.
const USUAL_STEP_MS: f64 = 20.0;
const MAX_STEPS: usize = 16;
/// A step that took less than this share of its prompt's time held only a chunk of it.
const MAX_CHUNK_SHARE: f64 = 0.6;
/// Few, so that a restart with fewer slots is soon followed.
const MAX_STREAM_COUNTS: usize = 64;
/// The weight of the latest request in the running errors.
const ERROR_WEIGHT: f64 = 0.1;
const MAX_UNSEEN_SHARE: f64 = 0.25;

#[derive(Default)]
pub struct EngineModel {
    /// By uncached tokens, supposing that the engine reuses what it can.
    prefill: CostCurve,
    /// By all input tokens, of the prompts whose reuse the server does not report.
    prefill_by_input: CostCurve,
    /// How far each of those two curves has been off for such prompts.
    errors: [f64; 2],
    /// By the number of streams.
    step: CostCurve,
    /// The lengths of the latest steps that held a prompt, and of those that held a chunk of one.
    prefill_steps: VecDeque<f64>,
    chunk_steps: VecDeque<f64>,
    /// How many streams ran beside each of the latest requests, itself included.
    streams: VecDeque<u32>,
    /// The running share of the late first tokens that no other request explained.
    unseen_share: f64,
    pub unstreamed: UnstreamedModel,
}

impl EngineModel {
    /// The prefill time of a prompt that has the engine to itself.
    pub fn prefill(&self, size: PromptSize) -> Option<f64> {
        let by_input = || self.prefill_by_input.cost(size.input);
        match size.reuse {
            Reuse::Unmeasured => by_input().or(self.prefill.cost(size.input)),
            Reuse::Possible(_) if !self.reuses_prefixes() => by_input(),
            _ => self.prefill_of(size.uncached()).or_else(by_input),
        }
    }

    pub fn prefill_of(&self, uncached_tokens: f64) -> Option<f64> {
        self.prefill.cost(uncached_tokens)
    }

    /// The tokens of this prompt that the engine has to compute.
    pub fn computed_tokens(&self, size: PromptSize) -> f64 {
        let reuses = self.reuses_prefixes() || matches!(size.reuse, Reuse::Known(_));
        if reuses { size.uncached() } else { size.input }
    }

    /// False once the timing has shown that prompts cost their whole length.
    fn reuses_prefixes(&self) -> bool {
        let [if_reused, if_not] = self.errors;
        if_reused <= 2.0 * if_not + 0.1
    }

    /// A model's first request may have waited for it to load, so a few are needed.
    pub fn is_settled(&self) -> bool {
        self.prefill.samples() + self.prefill_by_input.samples() >= 3
    }

    pub fn learn_prefill(&mut self, size: PromptSize, millis: f64) {
        if let Reuse::Possible(_) = size.reuse {
            let if_reused = self.prefill.cost(size.uncached());
            let if_not = self.prefill_by_input.cost(size.input).or(self.prefill.cost(size.input));
            for (error, expected) in self.errors.iter_mut().zip([if_reused, if_not]) {
                let off = expected.map_or(0.0, |it| ((millis + 1.0) / (it + 1.0)).ln().abs());
                *error += (off - *error) * ERROR_WEIGHT;
            }
        }
        if size.reuse != Reuse::Unmeasured {
            self.prefill.add(size.uncached(), millis);
        }
        if !matches!(size.reuse, Reuse::Known(_)) {
            self.prefill_by_input.add(size.input, millis);
        }
    }

    /// The time for one token of each of this many streams.
    pub fn step(&self, streams: f64) -> Option<f64> {
        self.step.cost(streams)
    }

    /// A step's length, as a measure of how exactly the engine's events can be placed.
    pub fn tick(&self, record: &Record) -> f64 {
        let own = record.itl_ms.map(|gaps| gaps.p50).or(record.tpot_ms);
        own.map(|gap| gap.as_millis_f64()).or(self.step(1.0)).unwrap_or(USUAL_STEP_MS)
    }

    pub fn learn_step(&mut self, streams: f64, millis: f64) {
        self.step.add(streams, millis);
    }

    /// The longest that a step with a prefill in it takes. It is infinite until a prompt has been
    /// seen to be cut into chunks, and `None` until any such step has been seen.
    pub fn longest_step(&self) -> Option<f64> {
        let usual = quantile(self.prefill_steps.iter().copied(), 0.75)?;
        Some(
            quantile(self.chunk_steps.iter().copied(), 0.5)
                .map_or(f64::INFINITY, |it| it.max(usual)),
        )
    }

    /// A step took this long, while the engine worked on a prompt of this many uncached tokens.
    pub fn learn_prefill_step(&mut self, millis: f64, tokens: f64) {
        push_bounded(&mut self.prefill_steps, millis, MAX_STEPS);
        if self.prefill_of(tokens).is_some_and(|whole| millis < whole * MAX_CHUNK_SHARE) {
            push_bounded(&mut self.chunk_steps, millis, MAX_STEPS);
        }
    }

    /// False if late first tokens often have no visible cause. Then the engine has other traffic,
    /// or is several, and a request that starts when another ends does so by chance.
    pub fn sees_its_load(&self) -> bool {
        self.unseen_share <= MAX_UNSEEN_SHARE
    }

    pub fn learn_late_start(&mut self, was_seen: bool) {
        self.unseen_share += (f64::from(!was_seen) - self.unseen_share) * ERROR_WEIGHT;
    }

    /// The most streams that have lately run at once, which is the number of slots if there is one.
    pub fn most_streams(&self) -> u32 {
        self.streams.iter().copied().max().unwrap_or(0)
    }

    pub fn learn_streams(&mut self, streams: u32) {
        push_bounded(&mut self.streams, streams, MAX_STREAM_COUNTS);
    }
}
