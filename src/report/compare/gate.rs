//! Judges the changes between two runs against a limit.
//!
//! Each entry of `--gate` has a main test, which is the most sensitive one for it. That test also
//! reacts to evidence that is only suggestive, and passes only if it rules a regression out. A bare
//! figure has secondary tests too, which catch a change in the distribution's shape on conclusive
//! evidence.

use std::cmp::Ordering;

use super::change::{Change, Compared, RunPair, Trend, Verdict};
use super::workload::prompts_differ;
use crate::report::gate_entry::GateEntry;
use crate::report::metric::Metric;
use crate::stats::{
    Adjustment, Confidence, Estimate, Figure, LogChange, MIN_SAMPLES, Ratio, Statistic,
    fisher_mid_p,
};

/// How often all main tests together may call an unchanged build inconclusive. The secondary tests,
/// the tails and the groups add under 2%, which keeps the whole gate within 5%.
const FALSE_ALARM_BUDGET: f64 = 0.03;
/// No single entry takes more of it.
const MAX_FALSE_ALARMS: f64 = 0.015;
/// The normal quantile for an 80% chance that a run of the suggested size settles the question.
const POWER_Z: f64 = 0.842;
/// With more cache hits than this beyond the baseline's, equal prompts are no longer equal work.
const MAX_CACHE_GAIN_OF_PAIRS: f64 = 0.02;

impl GateEntry {
    /// Its part of the false-alarm budget. TTFT is the noisiest figure and needs the most. A rate
    /// that is the same extreme in both runs cannot raise an alarm, and takes none (Tarone's rule).
    fn weight(self, runs: RunPair) -> f64 {
        let is_constant = |ratio| {
            let [before, after] = runs.map(|run| run.summary.counts.share(ratio).unwrap_or(0.0));
            before == after && (before == 0.0 || before == 1.0)
        };
        match self {
            Self::Rise(ratio) | Self::Metric(Metric::Ratio(ratio)) if is_constant(ratio) => 0.0,
            Self::Figure(Figure::Ttft) | Self::Metric(Metric::Figure(Figure::Ttft, _)) => 6.0,
            Self::Rise(_) => 3.0,
            _ => 1.0,
        }
    }

    /// Whether longer or shorter prompts move this figure in a way that cannot be adjusted for.
    fn length_bias(self, runs: RunPair) -> Option<Ordering> {
        if self != Self::Figure(Figure::Ttft) || runs.is_paired(Figure::Ttft) {
            return None;
        }
        prompts_differ(runs.map(|run| run.summary))?;
        LogChange::unmatched_lengths(runs.map(|run| run.logs))
    }

    /// The main tests, and the secondary ones.
    fn tests(self, runs: RunPair, limit: f64) -> (Vec<Compared>, Vec<Compared>) {
        let figure = match self {
            Self::Figure(figure) => figure,
            Self::Metric(metric) => return (vec![Compared::Metric(metric)], Vec::new()),
            Self::Rise(ratio) => return (vec![Compared::Metric(Metric::Ratio(ratio))], Vec::new()),
        };
        let logs = runs.map(|run| run.logs);
        let plain = [Statistic::Mean, Statistic::MEDIAN, Statistic::P95];
        let plain = plain.map(|statistic| Compared::Metric(Metric::Figure(figure, statistic)));
        let Some(unadjusted) = LogChange::unadjusted(figure, logs) else {
            return (plain[..1].into(), plain[1..].into());
        };
        let adjusted =
            |by| (figure == Figure::Ttft).then(|| LogChange::adjusted(by, logs)).flatten();
        let (mut main, mut secondary) = (vec![Compared::GeometricMean(figure)], Vec::from(plain));
        let is_paired = runs.is_paired(figure);
        if is_paired {
            main[0] = Compared::Paired(figure);
        } else if let Some(change) = adjusted(Adjustment::PromptLength) {
            main[0] = Compared::AdjustedTtft(Adjustment::PromptLength);
            // Where the prompts moved the plain figures, those would blame the server for it.
            let moved = (unadjusted.value - change.value).abs() >= limit.ln_1p() / 2.0;
            if moved || prompts_differ(runs.map(|run| run.summary)).is_some() {
                secondary.clear();
            }
        }
        let uncached = Adjustment::UncachedLength;
        let [before, after] = runs.map(|run| run.summary.counts.cached_share().unwrap_or(0.0));
        if !is_paired || after - before > MAX_CACHE_GAIN_OF_PAIRS {
            main.extend(adjusted(uncached).map(|_| Compared::AdjustedTtft(uncached)));
        }
        (main, secondary)
    }
}

#[derive(Debug, Clone)]
pub struct RegressionGate {
    pub entries: Vec<GateEntry>,
    /// A share of the baseline's value, or a difference between two ratios.
    pub limit: f64,
    pub strict: bool,
}

/// What a gate is applied to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GateScope {
    AllRequests,
    /// One of this many groups. Only conclusive evidence counts there.
    Group(usize),
}

impl GateScope {
    pub fn confidence(self) -> Confidence {
        match self {
            Self::AllRequests => Confidence::SINGLE,
            Self::Group(count) => Confidence::shared_by(count),
        }
    }
}

impl RegressionGate {
    /// The regression that a pass rules out.
    pub fn tolerance(&self) -> f64 {
        if self.strict { self.limit } else { 2.0 * self.limit }
    }

    /// Gives the gated changes their verdicts, and adds those that `changes` lacks.
    pub fn judge(&self, changes: &mut Vec<Change>, runs: RunPair, scope: GateScope) {
        let total_weight: f64 = self.entries.iter().map(|entry| entry.weight(runs)).sum();
        for &entry in &self.entries {
            let (main, secondary) = entry.tests(runs, self.limit);
            let length_bias = entry.length_bias(runs);
            let budget = FALSE_ALARM_BUDGET * entry.weight(runs) / total_weight.max(1.0);
            let false_alarms = budget.min(MAX_FALSE_ALARMS) / main.len() as f64;
            for &compared in main.iter().chain(&secondary) {
                let index = changes.iter().position(|change| change.compared == compared);
                let index = index.unwrap_or_else(|| {
                    changes.push(Change::new(compared, runs, scope.confidence()));
                    changes.len() - 1
                });
                let change = &mut changes[index];
                let is_main = scope == GateScope::AllRequests && main.contains(&compared);
                change.limit = Some(match (entry, change.baseline.estimate) {
                    (GateEntry::Rise(_), Some(baseline)) => baseline.value * self.limit,
                    _ => self.limit,
                });
                let mut verdict = if change.trend() == Trend::TooFewSamples {
                    // A log from before broken replies were detected can still be a baseline.
                    let is_unchecked = entry == GateEntry::Rise(Ratio::Broken)
                        && change.baseline.samples.min(change.current.samples) == 0;
                    let is_optional = is_unchecked && self.entries.len() > 1;
                    let verdict = (is_main && !is_optional).then_some(Verdict::TooFewSamples);
                    change.requests_needed =
                        verdict.and_then(|_| requests_for_interval(change, runs));
                    verdict
                } else if self.is_past_limit(entry, change, runs, scope.confidence()) {
                    Some(Verdict::Regression)
                } else if is_main {
                    Some(self.judge_main_test(entry, change, runs, false_alarms))
                } else {
                    Some(Verdict::Pass)
                };
                if !matches!(compared, Compared::AdjustedTtft(_))
                    && length_bias.zip(verdict).is_some_and(could_come_from_length)
                {
                    verdict = is_main.then_some(Verdict::PromptsDiffer);
                    (change.bound, change.requests_needed) = (None, None);
                }
                change.verdict = change.verdict.max(verdict);
            }
        }
    }

    fn judge_main_test(
        &self,
        entry: GateEntry,
        change: &mut Change,
        runs: RunPair,
        false_alarms: f64,
    ) -> Verdict {
        (change.bound, change.requests_needed) =
            self.upper_bound(change.compared, runs).map_or((None, None), |it| (Some(it.0), it.1));
        let is_possible = match change.bound {
            Some(bound) => bound > self.tolerance(),
            // A figure that was zero throughout has no relative change.
            None => self.strict,
        };
        let suggestive = Confidence::one_sided(false_alarms);
        let is_rate = change.compared.figure().is_none();
        if false_alarms > 0.0 && self.is_past_limit(entry, change, runs, suggestive) {
            Verdict::Suggestive
        } else if is_possible || self.strict && is_rate && change.is_past_limit() {
            Verdict::NotRuledOut
        } else {
            Verdict::Pass
        }
    }

    /// Whether it is worse by at least the limit, and worse at all with the given confidence.
    fn is_past_limit(
        &self,
        entry: GateEntry,
        change: &Change,
        runs: RunPair,
        confidence: Confidence,
    ) -> bool {
        // The allowance keeps a change of exactly the limit from passing on a rounding error.
        let reaches = |value: f64, limit: f64| value + 1e-9 >= limit;
        if let GateEntry::Rise(ratio) = entry {
            let [before, after] = runs.map(|run| run.summary.counts.share(ratio).unwrap_or(0.0));
            let counts = runs
                .map(|run| (run.summary.counts.count(ratio), run.summary.counts.samples(ratio)));
            return reaches(after, before * (1.0 + self.limit))
                && after > before
                && Confidence::one_sided(fisher_mid_p(counts)) >= confidence;
        }
        let worsening = Change::new(change.compared, runs, confidence).worsening();
        worsening.is_some_and(|worse| {
            worse.value > 0.0 && worse.is_beyond_noise() && reaches(worse.value, self.limit)
        })
    }

    /// With the number of requests that would bring it within the tolerance.
    fn upper_bound(&self, compared: Compared, runs: RunPair) -> Option<(f64, Option<u64>)> {
        let confidence = Confidence::one_sided(1.0 - Confidence::BOUND_PERCENT / 100.0);
        let worse = compared.worsening(Change::new(compared, runs, confidence).change?);
        let worsening = worse.interval?.1;
        let scale = |change: f64| if compared.figure().is_some() { change.ln_1p() } else { change };
        let [value, bound, limit] = [worse.value, worsening, self.tolerance()].map(scale);
        let requests_needed = (bound > limit && limit > 0.0).then(|| {
            let requests = runs.map(|run| run.summary.counts.requests as f64);
            let harmonic_mean = 2.0 / (requests[0].recip() + requests[1].recip());
            // The margin shrinks with the root of the size. Much of an observed rise may be noise.
            let room = limit - value.clamp(0.0, limit / 2.0);
            let growth = ((bound - value) * (1.0 + POWER_Z / confidence.z()) / room).powi(2);
            round_up_to_two_digits(harmonic_mean * growth.max(2.0))
        });
        Some((worsening, requests_needed))
    }
}

/// `None` if a run has no sample of the figure at all, since more requests would bring none.
fn requests_for_interval(change: &Change, runs: RunPair) -> Option<u64> {
    let samples = match change.compared {
        Compared::Metric(Metric::Figure(_, statistic)) => Estimate::samples_needed(statistic),
        _ => MIN_SAMPLES,
    };
    let requests = runs.map(|run| run.summary.counts.requests);
    let needed = |run: usize, has: u64| (has > 0).then(|| (samples * requests[run]).div_ceil(has));
    Some(needed(0, change.baseline.samples)?.max(needed(1, change.current.samples)?))
}

/// Longer prompts can only make TTFT look worse, and shorter ones better.
fn could_come_from_length((lengths, verdict): (Ordering, Verdict)) -> bool {
    match verdict {
        Verdict::Pass => lengths.is_lt(),
        Verdict::Suggestive | Verdict::Regression => lengths.is_gt(),
        Verdict::NotRuledOut => true,
        Verdict::TooFewSamples | Verdict::PromptsDiffer | Verdict::Incomplete => false,
    }
}

fn round_up_to_two_digits(value: f64) -> u64 {
    let unit = 10f64.powf(value.log10().floor() - 1.0);
    ((value / unit).ceil() * unit).round() as u64
}
