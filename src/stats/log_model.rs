//! Compares two runs' times on a log scale, by themselves or at equal prompt lengths.
//!
//! Times are skewed, and a slowdown multiplies them, so their logarithms show it with the fewest
//! samples. The adjustment is an analysis of covariance: log time is fitted as one polynomial of
//! log length for both runs, plus a constant for the second run. That constant is the change.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Confidence, Estimate, Figure, MIN_SAMPLES, dependence, uncached_tokens};
use crate::record::Record;

/// Lengths within a bin differ by at most 9%, and 64 octaves bound the number of bins.
const BINS_PER_OCTAVE: f64 = 8.0;
/// How far beyond one run's lengths the other's are still used, in bins.
const RANGE_MARGIN: u16 = 4;
/// Enough for a fixed cost, a linear part and attention's quadratic part.
const MAX_DEGREE: i32 = 4;
/// Identical times must not make a rounding error look significant.
const MIN_VARIANCE: f64 = 1e-5;

/// Sums over samples, of log time and log length.
#[derive(Debug, Clone, Copy, Default)]
struct Moments {
    count: f64,
    zeros: f64,
    length: f64,
    time: f64,
    time_squares: f64,
}

impl Moments {
    fn add(&mut self, log_length: f64, value: u64) {
        let time = (value.max(1) as f64).ln();
        self.count += 1.0;
        self.zeros += f64::from(value == 0);
        self.length += log_length;
        self.time += time;
        self.time_squares += time * time;
    }
}

/// TTFT by the length of the prompt.
#[derive(Debug, Clone, Default)]
struct LengthBins(BTreeMap<u16, Moments>);

impl LengthBins {
    fn add(&mut self, length: Option<u64>, ttft: u64) {
        if let Some(log_length) = length.map(|length| (length.max(1) as f64).log2()) {
            self.0.entry((log_length * BINS_PER_OCTAVE) as u16).or_default().add(log_length, ttft);
        }
    }

    fn count(&self) -> f64 {
        self.0.values().map(|bin| bin.count).sum()
    }

    fn mean_length(&self) -> f64 {
        self.0.values().map(|bin| bin.length).sum::<f64>() / self.count()
    }
}

/// Which length two runs' TTFT is compared at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Adjustment {
    /// Cache misses count against a run, as they do for its users.
    PromptLength,
    /// A warmer cache cannot hide a slower engine.
    UncachedLength,
}

impl Adjustment {
    /// The lengths to go by, if most requests of both runs have them.
    fn bins(self, runs: [&LogSamples; 2]) -> Option<[&LengthBins; 2]> {
        let covers =
            |bins: &[&LengthBins; 2]| runs[0].mostly_in(bins[0]) && runs[1].mostly_in(bins[1]);
        match self {
            Self::PromptLength => [runs.map(|run| &run.by_input), runs.map(|run| &run.by_bytes)]
                .into_iter()
                .find(covers),
            Self::UncachedLength => Some(runs.map(|run| &run.by_uncached))
                .filter(|bins| covers(bins) && runs.iter().any(|run| run.has_cache_hits)),
        }
    }
}

/// What one run contributes to a comparison on a log scale.
#[derive(Debug, Clone, Default)]
pub struct LogSamples {
    figures: [Moments; Figure::ALL.len()],
    by_input: LengthBins,
    by_uncached: LengthBins,
    by_bytes: LengthBins,
    has_cache_hits: bool,
}

impl LogSamples {
    pub fn add(&mut self, record: &Record) {
        for (figure, moments) in Figure::ALL.into_iter().zip(&mut self.figures) {
            figure.of(record).into_iter().for_each(|value| moments.add(0.0, value));
        }
        if let Some(ttft) = Figure::Ttft.of(record) {
            self.by_input.add(record.input_tokens, ttft);
            self.by_uncached.add(record.cached_input_tokens.and(uncached_tokens(record)), ttft);
            self.by_bytes.add(Some(record.request_bytes), ttft);
            self.has_cache_hits |= record.cached_input_tokens > Some(0);
        }
    }

    /// `None` for a figure that is often zero, such as paused time, which has no useful logarithm.
    pub fn geometric_mean(&self, figure: Figure) -> Option<f64> {
        let Moments { count, zeros, time, .. } = self.figures[figure as usize];
        (zeros < count * 0.05).then(|| (time / count).exp())
    }

    fn mostly_in(&self, bins: &LengthBins) -> bool {
        bins.count() * 2.0 > self.figures[Figure::Ttft as usize].count
    }
}

/// The difference between two runs' mean log times.
#[derive(Debug, Clone, Copy)]
pub struct LogChange {
    pub value: f64,
    standard_error: f64,
    degrees_of_freedom: f64,
}

impl LogChange {
    /// The change in the geometric mean. The baseline comes first.
    pub fn unadjusted(figure: Figure, runs: [&LogSamples; 2]) -> Option<Self> {
        let [before, after] = runs.map(|run| run.figures[figure as usize]);
        let usable = runs.iter().all(|run| run.geometric_mean(figure).is_some())
            && before.count.min(after.count) >= MIN_SAMPLES as f64;
        usable.then(|| fit(&[(0.0, before), (1.0, after)])).flatten().map(|fit| fit.change)
    }

    /// From the differences in log time between each request and its twin, in order of arrival.
    pub fn paired(differences: &[f64]) -> Option<Self> {
        let count = Some(differences.len() as f64).filter(|&count| count >= MIN_SAMPLES as f64)?;
        let value = differences.iter().sum::<f64>() / count;
        let squares: f64 = differences.iter().map(|it| (it - value).powi(2)).sum();
        let effective = count / dependence(differences);
        Some(Self {
            value,
            standard_error: ((squares / (count - 1.0)).max(MIN_VARIANCE) / effective).sqrt(),
            degrees_of_freedom: (effective - 1.0).max(1.0),
        })
    }

    /// The change in TTFT at equal lengths. It is `None` when length explains nothing, or when the
    /// runs have too few lengths in common to tell its effect from the run's.
    pub fn adjusted(adjustment: Adjustment, runs: [&LogSamples; 2]) -> Option<Self> {
        let fit = fit_at_common_lengths(adjustment.bins(runs)?)?;
        (fit.degree > 0).then_some(fit.change)
    }

    /// Whether the current run's prompts are longer or shorter, if the runs have so few lengths in
    /// common that the effect of length cannot be told from the run's.
    pub fn unmatched_lengths(runs: [&LogSamples; 2]) -> Option<Ordering> {
        let bins = Adjustment::PromptLength.bins(runs)?;
        let is_matched = fit_at_common_lengths(bins).is_some_and(|fit| fit.tried_length);
        bins[1].mean_length().partial_cmp(&bins[0].mean_length()).filter(|_| !is_matched)
    }

    /// As a share of the baseline: 0.2 for a fifth more.
    pub fn estimate(self, confidence: Confidence) -> Estimate {
        let margin = self.standard_error * confidence.student_t(self.degrees_of_freedom);
        let interval = Some((self.value - margin, self.value + margin));
        Estimate { value: self.value, interval }.map(f64::exp_m1)
    }
}

fn fit_at_common_lengths(bins: [&LengthBins; 2]) -> Option<Fit> {
    let [before, after] =
        bins.map(|bins| Some((*bins.0.first_key_value()?.0, *bins.0.last_key_value()?.0)));
    let (before, after) = (before?, after?);
    let common =
        before.0.max(after.0).saturating_sub(RANGE_MARGIN)..=before.1.min(after.1) + RANGE_MARGIN;
    let (mut rows, mut counts) = (Vec::new(), [0.0; 2]);
    for (run, bins) in bins.into_iter().enumerate() {
        for (_, &bin) in bins.0.iter().filter(|(key, _)| common.contains(key)) {
            rows.push((run as f64, bin));
            counts[run] += bin.count;
        }
    }
    let least = MIN_SAMPLES as f64;
    if counts[0] < least / 2.0
        || counts[1] < bins[1].count() / 2.0
        || bins.iter().any(|bins| bins.count() < least)
    {
        return None;
    }
    fit(&rows)
}

struct Fit {
    /// Of the polynomial in length, as Schwarz's information criterion prefers it.
    degree: i32,
    change: LogChange,
    /// False if the lengths allowed no degree above 0.
    tried_length: bool,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Takes from `vector` its part along `direction`.
fn project_out(vector: &mut [f64], direction: &[f64]) {
    let scale = dot(vector, direction) / dot(direction, direction);
    vector.iter_mut().zip(direction).for_each(|(own, other)| *own -= scale * other);
}

/// Least squares by Gram-Schmidt, over bins that are each marked with their run, 0 or 1.
fn fit(rows: &[(f64, Moments)]) -> Option<Fit> {
    let total = |term: fn(&Moments) -> f64| rows.iter().map(|(_, bin)| term(bin)).sum::<f64>();
    let column = |value: &dyn Fn(f64, &Moments) -> f64| -> Vec<f64> {
        rows.iter().map(|(run, bin)| value(*run, bin) * bin.count.sqrt()).collect()
    };
    let count = total(|bin| bin.count);
    let centre = total(|bin| bin.length) / count;
    let within_bins = total(|bin| bin.time_squares - bin.time * bin.time / bin.count);
    let mut times = column(&|_, bin| bin.time / bin.count);
    let mut runs = column(&|run, _| run);

    let mut basis: Vec<Vec<f64>> = Vec::new();
    let mut fits = Vec::new();
    for degree in 0..=MAX_DEGREE {
        let mut term = column(&|_, bin| (bin.length / bin.count - centre).powi(degree));
        basis.iter().for_each(|earlier| project_out(&mut term, earlier));
        if dot(&term, &term) < 1e-9 * count {
            break;
        }
        project_out(&mut times, &term);
        project_out(&mut runs, &term);
        basis.push(term);
        // Little is left of the runs' column when length alone tells the runs apart.
        let information = dot(&runs, &runs);
        if information < 0.1 {
            break;
        }
        let value = dot(&runs, &times) / information;
        let residual = (within_bins + dot(&times, &times) - value * value * information)
            .max(MIN_VARIANCE * count);
        let degrees_of_freedom = count - f64::from(degree) - 2.0;
        let standard_error = (residual / degrees_of_freedom / information).sqrt();
        let criterion = count * residual.ln() + f64::from(degree) * count.ln();
        fits.push((criterion, degree, LogChange { value, standard_error, degrees_of_freedom }));
    }
    let &(_, degree, change) = fits.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(Fit { degree, change, tried_length: fits.len() > 1 })
}
