//! How far a change between two runs can be trusted.
//!
//! Each run gets an interval of its own, and the two are combined by recovering their variances
//! (Zou and Donner's MOVER). That needs no resampling and assumes no shape of distribution. It
//! takes the requests to be independent, so [`dependence`] says by how much to widen the result.

use super::{Sketch, Statistic};

/// With fewer samples than this on either side, a change gets no interval.
pub const MIN_SAMPLES: u64 = 20;

/// A confidence level, as a quantile of the normal distribution.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Confidence(f64);

impl Confidence {
    /// Conclusive evidence. At this level, the default gate's comparisons together call about 1%
    /// of unchanged builds a regression.
    pub const PERCENT: f64 = 99.5;
    pub const SINGLE: Self = Self(2.807);

    /// The one-sided level at which a regression counts as ruled out. A pass needs all of its
    /// bounds to hold, so the level need not rise with their number.
    pub const BOUND_PERCENT: f64 = 95.0;

    /// The level that chance exceeds, in one direction, with this probability. It is formula
    /// 26.2.23 of Abramowitz and Stegun, which is within 0.0005.
    pub fn one_sided(probability: f64) -> Self {
        let t = (-2.0 * probability.clamp(1e-300, 0.5).ln()).sqrt();
        let numerator = 2.515_517 + t * (0.802_853 + t * 0.010_328);
        Self(t - numerator / (1.0 + t * (1.432_788 + t * (0.189_269 + t * 0.001_308))))
    }

    pub fn z(self) -> f64 {
        self.0
    }

    /// The same quantile of Student's t, to first order.
    pub fn student_t(self, degrees_of_freedom: f64) -> f64 {
        self.0 * (1.0 + (self.0 * self.0 + 1.0) / (4.0 * degrees_of_freedom))
    }

    /// A level at which `count` comparisons together err no more often than a single one.
    pub fn shared_by(count: usize) -> Self {
        // The normal tail falls at least as fast as exp(-z²/2).
        Self((Self::SINGLE.0.powi(2) + 2.0 * (count.max(1) as f64).ln()).sqrt())
    }
}

/// One run's value, or the change from one run to another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// `None` when the samples are too few.
    pub interval: Option<(f64, f64)>,
}

impl Estimate {
    pub fn of(statistic: Statistic, sketch: &Sketch, Confidence(z): Confidence) -> Option<Self> {
        let value = statistic.of(sketch)?;
        let count = sketch.count() as f64;
        let interval = match statistic {
            _ if sketch.count() < MIN_SAMPLES => None,
            Statistic::Mean => sketch.standard_error().map(|error| {
                let margin = error * Confidence(z).student_t(count - 1.0);
                (value - margin, value + margin)
            }),
            Statistic::Percentile(percent) => {
                // The number of samples below the true percentile is binomial.
                let share = percent / 100.0;
                let margin = z * (count * share * (1.0 - share)).sqrt();
                let low = sketch.at_rank((count * share + 0.5 - margin).floor() as u64);
                let high = sketch.at_rank((count * share + 0.5 + margin).ceil() as u64);
                // However many the samples, the value is only known to within its bucket.
                low.map(|low| low.min(value / (1.0 + Sketch::RESOLUTION))).zip(high)
            }
        };
        Some(Self { value, interval })
    }

    /// The fewest samples that give this statistic an interval.
    pub fn samples_needed(statistic: Statistic) -> u64 {
        let Statistic::Percentile(percent) = statistic else { return MIN_SAMPLES };
        // The upper rank must exist, which is a quadratic in the root of the count.
        let beyond = (1.0 - percent / 100.0).max(1e-9);
        let spread = Confidence::SINGLE.0 * (beyond * (1.0 - beyond)).sqrt();
        let root = (spread + (spread * spread + 2.0 * beyond).sqrt()) / (2.0 * beyond);
        ((root * root).ceil() as u64).max(MIN_SAMPLES)
    }

    /// A share, with Wilson's interval.
    pub fn share(value: f64, count: f64, Confidence(z): Confidence) -> Self {
        let centre = (value * count + z * z / 2.0) / (count + z * z);
        let margin = z * (count * value * (1.0 - value) + z * z / 4.0).sqrt() / (count + z * z);
        let enough = count.round() >= MIN_SAMPLES as f64;
        Self { value, interval: enough.then_some((centre - margin, centre + margin)) }
    }

    pub fn minus(self, baseline: Self) -> Self {
        let value = self.value - baseline.value;
        let interval = self.interval.zip(baseline.interval).map(|(own, base)| {
            let below = (self.value - own.0).hypot(base.1 - baseline.value);
            let above = (own.1 - self.value).hypot(baseline.value - base.0);
            (value - below, value + above)
        });
        Self { value, interval }
    }

    /// The change as a share of the baseline: 0.2 for a fifth more.
    pub fn relative_to(self, baseline: Self) -> Option<Self> {
        if baseline.value == 0.0 && self.value > 0.0 {
            return None;
        }
        // Samples are whole microseconds or tokens, so a half stands in for zero.
        let log = |estimate: Self| estimate.map(|value| value.max(0.5).ln());
        Some(log(self).minus(log(baseline)).map(f64::exp_m1))
    }

    pub fn map(self, f: impl Fn(f64) -> f64) -> Self {
        Self { value: f(self.value), interval: self.interval.map(|(low, high)| (f(low), f(high))) }
    }

    /// Stretches the interval of a relative change, on a log scale.
    pub fn widened(self, factor: f64) -> Self {
        let Estimate { value, interval } = self.map(f64::ln_1p);
        let stretch = |bound: f64| (value + (bound - value) * factor).exp_m1();
        Self { interval: interval.map(|(low, high)| (stretch(low), stretch(high))), ..self }
    }

    pub fn is_beyond_noise(self) -> bool {
        self.interval.is_some_and(|(low, high)| low > 0.0 || high < 0.0)
    }
}

/// How many consecutive values say as much as one independent value would, as when requests queue.
/// It is the integrated autocorrelation time, by Geyer's initial positive sequence.
pub fn dependence(values: &[f64]) -> f64 {
    const MAX_LAG: usize = 256;

    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let covariance = |lag: usize| -> f64 {
        values.iter().zip(&values[lag..]).map(|(a, b)| (a - mean) * (b - mean)).sum()
    };
    let variance = covariance(0);
    // Independent values give correlations of about this size.
    let noise = count.sqrt().recip();
    let is_testable = values.len() >= MIN_SAMPLES as usize && variance > 1e-9 * count;
    if !is_testable || covariance(1) / variance < 1.645 * noise {
        return 1.0;
    }
    let lags = (0..(values.len() / 4).min(MAX_LAG)).step_by(2);
    let pairs = lags.map(|lag| (covariance(lag) + covariance(lag + 1)) / variance);
    (2.0 * pairs.take_while(|&sum| sum > noise).sum::<f64>() - 1.0).max(1.0)
}

/// The one-sided mid-p value of Fisher's exact test that the second rate is higher. Each is a
/// number of events and a number of samples. Unlike an interval, it holds for very rare events.
pub fn fisher_mid_p([(events_before, before), (observed, after)]: [(u64, u64); 2]) -> f64 {
    let events = events_before + observed;
    let least = events.saturating_sub(before);
    // The logarithms of the hypergeometric probabilities, up to a constant.
    let weights = || {
        (least..=events.min(after)).scan(0.0, move |log_weight: &mut f64, k| {
            if k > least {
                let ways = (events - k + 1) as f64 * (after - k + 1) as f64;
                *log_weight += (ways / (k as f64 * (before + k - events) as f64)).ln();
            }
            Some((k, *log_weight))
        })
    };
    let largest = weights().map(|(_, log_weight)| log_weight).fold(0.0, f64::max);
    let (mut tail, mut total) = (0.0, 0.0);
    for (k, log_weight) in weights() {
        let weight = (log_weight - largest).exp();
        total += weight;
        tail += weight * (f64::from(k >= observed) + f64::from(k > observed)) / 2.0;
    }
    tail / total
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exponential(rng: &mut fastrand::Rng, count: usize, mean: f64) -> Sketch {
        let mut sketch = Sketch::default();
        (0..count).for_each(|_| sketch.add((-mean * (1.0 - rng.f64()).ln()) as u64));
        sketch
    }

    #[test]
    fn intervals_cover_the_true_change() {
        let mut rng = fastrand::Rng::with_seed(1);
        let statistics = [Statistic::Mean, Statistic::MEDIAN, Statistic::P95];
        let mut covered = [0; 3];
        for _ in 0..1000 {
            let runs = [1e5, 1.2e5].map(|mean| exponential(&mut rng, 250, mean));
            for (statistic, covered) in statistics.into_iter().zip(&mut covered) {
                let of = |run| Estimate::of(statistic, run, Confidence::SINGLE).unwrap();
                let (low, high) = of(&runs[1]).relative_to(of(&runs[0])).unwrap().interval.unwrap();
                *covered += u32::from((low..high).contains(&0.2));
            }
        }
        assert!(covered.iter().all(|count| *count >= 990), "{covered:?}");
    }

    #[test]
    fn a_difference_of_shares_matches_newcombes_example() {
        // Statistics in Medicine 17:873, 56/70 against 48/80 at 95%.
        let share = |part: f64, whole: f64| Estimate::share(part / whole, whole, Confidence(1.96));
        let (low, high) = share(56.0, 70.0).minus(share(48.0, 80.0)).interval.unwrap();
        assert!((low - 0.0524).abs() < 1e-4 && (high - 0.3339).abs() < 1e-4, "{low} {high}");
    }

    #[test]
    fn the_exact_test_and_the_quantiles_match_the_tables() {
        // Fisher's tea tasting: 3 of 4 has the probability 16/70, and 4 of 4 has 1/70.
        assert!((fisher_mid_p([(1, 4), (3, 4)]) - 9.0 / 70.0).abs() < 1e-12);
        assert!((fisher_mid_p([(500_000, 1_000_000); 2]) - 0.5).abs() < 1e-6);
        assert!((Confidence::one_sided(0.025).z() - 1.96).abs() < 1e-3);
    }

    #[test]
    fn tails_need_more_samples_than_the_median() {
        let mut rng = fastrand::Rng::with_seed(2);
        for (statistic, needed) in
            [(Statistic::MEDIAN, 20), (Statistic::P95, 170), (Statistic::P99, 878)]
        {
            let mut has_interval = |count| {
                let sketch = exponential(&mut rng, count, 1e5);
                Estimate::of(statistic, &sketch, Confidence::SINGLE).unwrap().interval.is_some()
            };
            assert!(!has_interval(needed - 1) && has_interval(needed), "{statistic}");
            assert_eq!(Estimate::samples_needed(statistic), needed as u64);
        }
    }
}
