//! Service level objectives, and the goodput that follows from them.

use std::str::FromStr;

use super::metric::{Metric, parse_duration, parse_number, parse_percentage};
use crate::record::{Outcome, Record};
use crate::stats::{
    Figure, Ratio, Sketch, Statistic, Totals, censored_latency, is_empty_reply, is_receipt,
};

#[derive(Debug, Clone)]
pub struct Objective {
    pub text: String,
    pub metric: Metric,
    /// In microseconds, tokens or as a fraction.
    pub limit: f64,
    is_upper: bool,
    is_inclusive: bool,
    /// The samples on the low and the high side of the limit. Keeping them apart makes the
    /// verdict exact, though a percentile's value is not.
    sides: [Sketch; 2],
    /// The censored waits that passed the limit. They are among the high samples.
    pub abandoned: u64,
    /// The streams that completed with no output. They rank above every other sample.
    pub empty: u64,
}

impl FromStr for Objective {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // cmd.exe passes single quotes on.
        let text = text.trim().trim_matches('\'');
        let (name, limit) = text
            .split_once(['<', '>'])
            .ok_or("write it like 'ttft.p95<2s', in quotes so that the shell leaves the < alone")?;
        let metric = name.parse()?;
        let number = limit.strip_prefix('=').unwrap_or(limit);
        let value = match (metric, parse_number(number)) {
            (Metric::Ratio(_), _) => parse_percentage(number)?,
            (Metric::Figure(figure, _), count) if !figure.is_time() => {
                count.ok_or("the limit must be a number")?
            }
            (_, Some(millis)) if name.contains("_ms") => (millis * 1e3).round(),
            _ => parse_duration(number)?.as_micros() as f64,
        };
        Ok(Self {
            text: text.into(),
            metric,
            limit: value,
            is_upper: text[name.len()..].starts_with('<'),
            is_inclusive: limit.starts_with('='),
            sides: Default::default(),
            abandoned: 0,
            empty: 0,
        })
    }
}

/// How an objective fared.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ObjectiveResult {
    pub samples: u64,
    /// `None` with no samples, and where empty replies make the value unbounded.
    pub value: Option<f64>,
    pub met: bool,
}

impl Objective {
    fn allows(&self, value: f64) -> bool {
        // A share and a typed percentage can differ in their last bit where they mean the same.
        if (value - self.limit).abs() <= self.limit * 1e-12 {
            return self.is_inclusive;
        }
        (value < self.limit) == self.is_upper
    }

    /// Returns whether the request keeps the limit, if that is known.
    fn add(&mut self, record: &Record) -> Option<bool> {
        let Metric::Figure(figure, _) = self.metric else {
            return None;
        };
        let awaits_output = self.is_upper && matches!(figure, Figure::Ttft | Figure::FirstAnswer);
        if awaits_output && record.streamed && is_empty_reply(record) {
            self.empty += 1;
            return Some(false);
        }
        let censored = censored_latency(figure, record)
            .filter(|&waited| self.is_upper && waited as f64 >= self.limit);
        self.abandoned += u64::from(censored.is_some());
        let value = censored.or(figure.of(record))?;
        let kept = censored.is_none() && self.allows(value as f64);
        self.sides[usize::from(kept != self.is_upper)].add(value);
        Some(kept)
    }

    fn result(&self, counts: &Totals) -> ObjectiveResult {
        let [low, high] = &self.sides;
        let samples = low.count() + high.count() + self.empty;
        let (samples, value) = match self.metric {
            Metric::Ratio(share) => (counts.samples(share), counts.share(share)),
            Metric::Figure(_, Statistic::Mean) => {
                let mut all = low.clone();
                all.merge(high);
                (samples, all.mean().filter(|_| self.empty == 0))
            }
            Metric::Figure(_, Statistic::Percentile(percent)) => {
                let rank = Sketch::rank(percent, samples);
                let is_low = rank <= low.count();
                let value =
                    if is_low { low.at_rank(rank) } else { high.at_rank(rank - low.count()) };
                return ObjectiveResult {
                    samples,
                    value,
                    met: value.is_some() && is_low == self.is_upper,
                };
            }
        };
        ObjectiveResult { samples, value, met: value.is_some_and(|value| self.allows(value)) }
    }
}

/// Objectives, as judged over one set of requests.
#[derive(Debug, Clone, Default)]
pub struct Objectives {
    list: Vec<Objective>,
    pub counts: Totals,
    /// The requests that completed with output and broke no limit.
    good: u64,
    /// The requests that are neither good nor bad: redirects, receipts for background jobs, and
    /// those that completed with none of the limited figures.
    pub not_judged: u64,
}

impl Objectives {
    pub fn new(list: Vec<Objective>) -> Self {
        Self { list, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn add(&mut self, record: &Record) {
        self.counts.add(record);
        if is_receipt(record) {
            self.not_judged += 1;
            return;
        }
        let (mut limited, mut measured, mut kept) = (false, false, !is_empty_reply(record));
        for objective in &mut self.list {
            let verdict = objective.add(record);
            limited |= matches!(objective.metric, Metric::Figure(..));
            measured |= verdict.is_some();
            kept &= verdict != Some(false);
            kept &= !(objective.metric == Metric::Ratio(Ratio::Broken) && record.is_broken());
        }
        let passed = record.outcome == Outcome::Completed && kept;
        let not_judged = record.outcome == Outcome::Redirected || passed && limited && !measured;
        self.not_judged += u64::from(not_judged);
        self.good += u64::from(passed && !not_judged);
    }

    /// Both must have begun as one list.
    pub fn merge(&mut self, other: &Self) {
        for (own, other) in self.list.iter_mut().zip(&other.list) {
            own.sides.iter_mut().zip(&other.sides).for_each(|(own, other)| own.merge(other));
            (own.abandoned, own.empty) = (own.abandoned + other.abandoned, own.empty + other.empty);
        }
        self.counts.merge(&other.counts);
        (self.good, self.not_judged) = (self.good + other.good, self.not_judged + other.not_judged);
    }

    pub fn results(&self) -> impl Iterator<Item = (&Objective, ObjectiveResult)> {
        self.list.iter().map(|objective| (objective, objective.result(&self.counts)))
    }

    /// The objectives that a part of the traffic missed. A part that has no samples of a figure,
    /// such as an embedding model for TTFT, misses it only if most of its requests failed.
    pub fn misses(&self) -> impl Iterator<Item = (&Objective, ObjectiveResult)> {
        let failed = self.counts.count(Ratio::Errors) + self.counts.count(Ratio::Abandoned);
        let mostly_failed = failed > self.counts.count(Ratio::Completed);
        self.results()
            .filter(move |(_, result)| !result.met && (result.samples > 0 || mostly_failed))
    }

    pub fn judged(&self) -> u64 {
        self.counts.requests - self.not_judged
    }

    /// The good requests, and their share of those that could be judged.
    pub fn goodput(&self) -> Option<(u64, f64)> {
        (self.judged() > 0).then(|| (self.good, self.good as f64 / self.judged() as f64))
    }
}
