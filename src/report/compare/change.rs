//! The change in one number from the baseline to the current run.

use std::fmt;

use serde::{Serialize, Serializer};

use super::alignment::Alignment;
use crate::report::metric::Metric;
use crate::stats::{Adjustment, Confidence, Estimate, Figure, LogChange, LogSamples, Summary};

/// A run, or one group of it.
#[derive(Clone, Copy)]
pub struct RunSamples<'a> {
    pub summary: &'a Summary,
    pub logs: &'a LogSamples,
}

#[derive(Clone, Copy)]
pub struct RunPair<'a> {
    /// The baseline, and then the current run.
    pub runs: [RunSamples<'a>; 2],
    /// Of the whole runs.
    pub alignment: &'a Alignment,
    pub is_whole: bool,
}

impl<'a> RunPair<'a> {
    pub fn map<T>(self, each: impl FnMut(RunSamples<'a>) -> T) -> [T; 2] {
        self.runs.map(each)
    }

    pub fn is_paired(self, figure: Figure) -> bool {
        self.is_whole && self.alignment.paired(figure).is_some()
    }
}

/// What is compared.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Compared {
    Metric(Metric),
    GeometricMean(Figure),
    AdjustedTtft(Adjustment),
    /// Each request against its twin in the other replay.
    Paired(Figure),
}

impl Compared {
    /// `None` for a ratio.
    pub fn figure(self) -> Option<Figure> {
        match self {
            Self::Metric(Metric::Ratio(_)) => None,
            Self::Metric(Metric::Figure(figure, _))
            | Self::GeometricMean(figure)
            | Self::Paired(figure) => Some(figure),
            Self::AdjustedTtft(_) => Some(Figure::Ttft),
        }
    }

    /// Turns a change into how much worse it is.
    pub fn worsening(self, change: Estimate) -> Estimate {
        if !matches!(self, Self::Metric(Metric::Ratio(ratio)) if ratio.higher_is_better()) {
            return change;
        }
        Estimate {
            value: -change.value,
            interval: change.interval.map(|(low, high)| (-high, -low)),
        }
    }
}

impl fmt::Display for Compared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Metric(metric) => metric.fmt(f),
            Self::GeometricMean(figure) => write!(f, "{}.geomean", figure.name()),
            Self::Paired(figure) => write!(f, "{}.paired", figure.name()),
            Self::AdjustedTtft(Adjustment::PromptLength) => f.write_str("ttft.at_equal_prompt"),
            Self::AdjustedTtft(Adjustment::UncachedLength) => f.write_str("ttft.at_equal_uncached"),
        }
    }
}

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Pass,
    /// No regression was shown, but one is possible.
    NotRuledOut,
    TooFewSamples,
    /// The runs' prompt lengths cannot be matched, and could explain the result.
    PromptsDiffer,
    /// One run lacks a part of what the other did.
    Incomplete,
    /// Past the limit, on evidence that is not conclusive.
    Suggestive,
    Regression,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::NotRuledOut
            | Self::TooFewSamples
            | Self::PromptsDiffer
            | Self::Incomplete
            | Self::Suggestive => "inconclusive",
            Self::Regression => "regression",
        }
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trend {
    Better,
    Worse,
    WithinNoise,
    TooFewSamples,
}

#[derive(Debug, Clone, Copy)]
pub struct RunEstimate {
    pub samples: u64,
    pub estimate: Option<Estimate>,
}

#[derive(Debug)]
pub struct Change {
    pub compared: Compared,
    pub baseline: RunEstimate,
    pub current: RunEstimate,
    /// Relative for a figure, and a difference for a ratio. A rise from zero has none.
    pub change: Option<Estimate>,
    /// `None` where the gate does not look.
    pub verdict: Option<Verdict>,
    /// The gate's limit, in the unit of `change`.
    pub limit: Option<f64>,
    /// The largest worsening that the samples leave possible, for each gated figure's main test.
    pub bound: Option<f64>,
    /// About how many requests each run needs for a verdict. `None` if they have enough, or if the
    /// limit is zero.
    pub requests_needed: Option<u64>,
}

impl Change {
    pub fn new(compared: Compared, runs: RunPair, confidence: Confidence) -> Self {
        let mut this = Self::if_independent(compared, runs, confidence);
        // Pairs have a dependence of their own.
        if let Some(figure) = compared.figure().filter(|_| !matches!(compared, Compared::Paired(_)))
        {
            this.change = this.change.map(|change| change.widened(runs.alignment.widening(figure)));
        }
        this
    }

    fn if_independent(compared: Compared, runs: RunPair, confidence: Confidence) -> Self {
        let logs = runs.map(|run| run.logs);
        let (figure, change) = match compared {
            Compared::Metric(metric) => {
                return Self::of_metric(metric, runs.map(|run| run.summary), confidence);
            }
            Compared::GeometricMean(figure) => (figure, LogChange::unadjusted(figure, logs)),
            Compared::Paired(figure) => (figure, runs.alignment.paired(figure)),
            Compared::AdjustedTtft(by) => (Figure::Ttft, LogChange::adjusted(by, logs)),
        };
        // For an adjusted change, the current value is what the baseline's prompts would take.
        let [baseline, current] = [(0, 0.0), (1, 1.0)].map(|(run, power)| {
            let value = logs[0]
                .geometric_mean(figure)
                .zip(change)
                .map(|(before, change)| before * (change.value * power).exp());
            RunEstimate {
                samples: runs.runs[run].summary.figure(figure).count(),
                estimate: value.map(|value| Estimate { value, interval: None }),
            }
        });
        let change = change.map(|change| change.estimate(confidence));
        Self::unjudged(compared, [baseline, current], change)
    }

    pub fn of_metric(metric: Metric, runs: [&Summary; 2], confidence: Confidence) -> Self {
        let [baseline, current] = runs.map(|run| match metric {
            Metric::Figure(figure, statistic) => {
                let sketch = run.figure(figure);
                let estimate = Estimate::of(statistic, sketch, confidence);
                RunEstimate { samples: sketch.count(), estimate }
            }
            Metric::Ratio(ratio) => {
                let weight = run.counts.effective_samples(ratio);
                let estimate =
                    run.counts.share(ratio).map(|value| Estimate::share(value, weight, confidence));
                RunEstimate { samples: run.counts.samples(ratio), estimate }
            }
        });
        let change = current.estimate.zip(baseline.estimate).and_then(|(now, then)| match metric {
            Metric::Figure(..) => now.relative_to(then),
            Metric::Ratio(_) => Some(now.minus(then)),
        });
        Self::unjudged(Compared::Metric(metric), [baseline, current], change)
    }

    fn unjudged(
        compared: Compared,
        [baseline, current]: [RunEstimate; 2],
        change: Option<Estimate>,
    ) -> Self {
        Self {
            compared,
            baseline,
            current,
            change,
            verdict: None,
            limit: None,
            bound: None,
            requests_needed: None,
        }
    }

    /// Positive where the current run is worse. A rise from zero is given as a difference.
    pub fn worsening(&self) -> Option<Estimate> {
        let difference = || Some(self.current.estimate?.minus(self.baseline.estimate?));
        self.change.or_else(difference).map(|change| self.compared.worsening(change))
    }

    /// Whether it was seen to be worse by the limit, if only by chance.
    pub fn is_past_limit(&self) -> bool {
        self.worsening().zip(self.limit).is_some_and(|(worse, limit)| worse.value > limit)
    }

    pub fn trend(&self) -> Trend {
        match self.worsening().filter(|change| change.interval.is_some()) {
            None => Trend::TooFewSamples,
            Some(_) if self.verdict == Some(Verdict::Regression) => Trend::Worse,
            Some(change) if !change.is_beyond_noise() => Trend::WithinNoise,
            Some(change) if change.value > 0.0 => Trend::Worse,
            Some(_) => Trend::Better,
        }
    }
}
