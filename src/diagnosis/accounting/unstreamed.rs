//! What can be told of replies that come whole and carry no timings. They show only when they
//! began and ended, and how many tokens they had.

use std::collections::VecDeque;

use super::visit::Visit;
use crate::diagnosis::samples::push_bounded;
use crate::record::SpanId;

const MAX_SAMPLES: usize = 48;
const MAX_SLOTS: usize = 32;
/// Until the engine has shown otherwise, this many prompt tokens cost as much as one output token.
const PREFILL_TOKENS_PER_STEP: f64 = 20.0;
/// A number of slots must explain this share of the spread in the requests' paces.
const MIN_EXPLAINED: f64 = 0.5;
/// Paces that differ by less than this need no explanation.
const MIN_SPREAD: f64 = 0.1;
const MIN_SOLO_SAMPLES: usize = 6;
const MIN_FIT: f64 = 0.8;

/// One finished request.
struct Sample {
    sent: f64,
    end: f64,
    uncached: f64,
    output: f64,
    /// When it would have begun with 1, 2, 3 and more slots, for as long as it would have waited.
    starts: Vec<(f64, SpanId)>,
}

impl Sample {
    /// Its time out of the queue, with this many slots.
    fn served(&self, slots: usize) -> f64 {
        self.end - self.starts.get(slots - 1).map_or(self.sent, |start| start.0)
    }
}

/// The cost of a request: a fixed part, and a part for each token.
#[derive(Debug, Clone, Copy)]
pub struct SoloCost {
    fixed: f64,
    per_prompt_token: f64,
    pub step: f64,
}

impl SoloCost {
    pub fn prefill(self, uncached: f64) -> f64 {
        (self.fixed + self.per_prompt_token * uncached).max(0.0)
    }
}

#[derive(Default)]
pub struct UnstreamedModel {
    samples: VecDeque<Sample>,
    /// The prompt tokens, output tokens and time of the latest requests that ran alone.
    solo: VecDeque<[f64; 3]>,
    seen: usize,
    pub cost: Option<SoloCost>,
    pub slots: Option<usize>,
}

impl UnstreamedModel {
    /// Learns from a request, and returns when it left the queue and who released it.
    pub fn observe(&mut self, visit: &Visit, neighbors: &[Visit]) -> Option<(f64, SpanId)> {
        let (uncached, output) = (f64::from(visit.uncached), f64::from(visit.output));
        let sample = Sample {
            sent: visit.sent,
            end: visit.end,
            uncached,
            output,
            starts: starts(visit, neighbors),
        };
        self.seen += 1;
        // The first may have waited for the model to load.
        if self.seen > 1 {
            if neighbors.is_empty() {
                push_bounded(
                    &mut self.solo,
                    [uncached, output, visit.end - visit.sent],
                    MAX_SAMPLES,
                );
            }
            push_bounded(&mut self.samples, sample, MAX_SAMPLES);
        }
        if self.seen <= MAX_SAMPLES || self.seen.is_multiple_of(MAX_SAMPLES / 3) {
            self.cost = fit_cost(&self.solo);
            self.slots = self.fit_slots();
            self.cost = self.cost.or_else(|| self.fit_cost_in_company());
        }
        self.samples.back().filter(|_| self.seen > 1)?.starts.get(self.slots? - 1).copied()
    }

    /// A busy engine is never alone with a request. A steady queue would pass for a fixed cost,
    /// so the output has to explain most of the time.
    fn fit_cost_in_company(&self) -> Option<SoloCost> {
        let slots = self.slots.unwrap_or(usize::MAX);
        let rows = self.samples.iter().map(|it| [it.uncached, it.output, it.served(slots)]);
        let cost = fit_cost(&rows.collect())?;
        let is_decoding = |it: &&Sample| cost.prefill(it.uncached) <= cost.step * it.output / 3.0;
        (self.samples.iter().filter(is_decoding).count() * 2 > self.samples.len()).then_some(cost)
    }

    /// The number of slots under which the requests all ran at about one pace.
    fn fit_slots(&self) -> Option<usize> {
        let most = self.samples.iter().map(|sample| sample.starts.len()).max()?;
        let unlimited = self.spread(usize::MAX).filter(|&spread| spread >= MIN_SPREAD)?;
        let spreads = (1..=most).filter_map(|slots| Some((slots, self.spread(slots)?)));
        let (slots, spread) = spreads.min_by(|a, b| a.1.total_cmp(&b.1))?;
        (spread <= unlimited * (1.0 - MIN_EXPLAINED)).then_some(slots)
    }

    /// The mean distance of the logarithms of the paces from their mean.
    fn spread(&self, slots: usize) -> Option<f64> {
        let pace = |sample: &Sample| {
            let work = match self.cost {
                Some(cost) => cost.prefill(sample.uncached) + cost.step * sample.output,
                None => sample.output + sample.uncached / PREFILL_TOKENS_PER_STEP,
            };
            (sample.served(slots).max(1.0) / work.max(1.0)).ln()
        };
        let paces: Vec<_> = self.samples.iter().map(pace).collect();
        let mean = paces.iter().sum::<f64>() / paces.len() as f64;
        let distance = paces.iter().map(|pace| (pace - mean).abs()).sum::<f64>();
        (paces.len() >= 3).then(|| distance / paces.len() as f64)
    }
}

/// With `k` slots, a request that finds `n` others open begins at the `n - k + 1`th end after that.
fn starts(visit: &Visit, neighbors: &[Visit]) -> Vec<(f64, SpanId)> {
    let ahead = neighbors.iter().filter(|other| other.sent < visit.sent).count();
    let ends = neighbors.iter().filter(|other| other.end < visit.end);
    let mut ends: Vec<_> = ends.map(|other| (other.end, other.id)).collect();
    ends.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    // Requests that come together are served in any order, but one slot is free only at an end.
    let serial = ends.last().copied();
    // If too few ended, the request cannot have waited so, which the empty stay stands for.
    let impossible = (visit.end, visit.id);
    let others = (2..=ahead.min(MAX_SLOTS)).map(|k| *ends.get(ahead - k).unwrap_or(&impossible));
    let serial = serial.or((ahead > 1).then_some(impossible));
    serial.into_iter().chain(others).collect()
}

/// By least squares, if the samples vary enough to tell the two kinds of token apart.
fn fit_cost(samples: &VecDeque<[f64; 3]>) -> Option<SoloCost> {
    if samples.len() < MIN_SOLO_SAMPLES {
        return None;
    }
    let mean =
        [0, 1, 2].map(|i| samples.iter().map(|it| it[i]).sum::<f64>() / samples.len() as f64);
    let product = |i: usize, j: usize| {
        samples.iter().map(|it| (it[i] - mean[i]) * (it[j] - mean[j])).sum::<f64>()
    };
    // The added 1 lets prompts of one length through, whose cost is then in the fixed part.
    let (xx, xo, oo) = (product(0, 0) + 1.0, product(0, 1), product(1, 1));
    let (xt, ot, tt) = (product(0, 2), product(1, 2), product(2, 2));
    let determinant = xx * oo - xo * xo;
    let per_prompt_token = (xt * oo - ot * xo) / determinant;
    let step = (ot * xx - xt * xo) / determinant;
    let fixed = mean[2] - per_prompt_token * mean[0] - step * mean[1];
    let is_sound = determinant > 0.1 * xx * oo
        && step > 0.0
        && step * mean[1] <= mean[2] * 1.05
        && per_prompt_token * xt + step * ot >= MIN_FIT * tt;
    is_sound.then_some(SoloCost { fixed, per_prompt_token, step })
}
