//! How the objectives fared at each level of load, and how much load is left before they fail.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::objective::Objectives;
use crate::record::{Outcome, Record};
use crate::stats::{MIN_SAMPLES, is_receipt};

/// A level with few requests still counts as missed if this many, and most of them, were not good.
const MIN_CLEAR_MISSES: u64 = 5;
/// From this share of the highest throughput on, more load only adds waiting.
const PLATEAU: f64 = 0.99;

/// The requests that began with a certain number in flight.
pub struct LoadLevel {
    /// The least and the greatest `in_flight` that was seen at this level.
    pub range: (u32, u32),
    pub objectives: Objectives,
    completed: u64,
    /// The time that the server spent at this level. Each request accounts for its duration
    /// divided by the number in flight, which is Little's law.
    seconds: f64,
}

impl LoadLevel {
    fn per_second(&self, amount: u64) -> Option<f64> {
        (self.seconds > 0.0).then(|| amount as f64 / self.seconds)
    }

    /// An estimate for one upstream that stays at this load. Only completed requests count.
    pub fn requests_per_second(&self) -> Option<f64> {
        self.per_second(self.completed)
    }

    pub fn output_tokens_per_second(&self) -> Option<f64> {
        self.per_second(self.objectives.counts.output?)
    }

    /// `None` when there are too few requests to tell.
    pub fn is_met(&self) -> Option<bool> {
        let (judged, (good, _)) = (self.objectives.judged(), self.objectives.goodput()?);
        let met = self.objectives.misses().next().is_none();
        let clearly_missed = !met && judged - good >= MIN_CLEAR_MISSES.max(good + 1);
        (judged >= MIN_SAMPLES || clearly_missed).then_some(met)
    }
}

pub struct Headroom {
    objectives: Objectives,
    /// By powers of two, as in the capacity tables.
    levels: BTreeMap<u64, LoadLevel>,
    /// The highest `in_flight`, and when it was first reached.
    pub peak: Option<(u32, Timestamp)>,
}

impl Headroom {
    pub fn new(objectives: Objectives) -> Self {
        Self { objectives, levels: BTreeMap::new(), peak: None }
    }

    pub fn add(&mut self, record: &Record) {
        let load = record.in_flight.max(1);
        let level =
            self.levels.entry(u64::from(load).next_power_of_two()).or_insert_with(|| LoadLevel {
                range: (load, load),
                objectives: self.objectives.clone(),
                completed: 0,
                seconds: 0.0,
            });
        level.range = (level.range.0.min(load), level.range.1.max(load));
        level.objectives.add(record);
        level.completed += u64::from(record.outcome == Outcome::Completed && !is_receipt(record));
        level.seconds += record.duration_ms.as_millis_f64() / 1e3 / f64::from(load);
        if self.peak.is_none_or(|(peak, at)| load > peak || load == peak && record.start < at) {
            self.peak = Some((load, record.start));
        }
    }

    /// From the lowest load to the highest, each with its power of two.
    pub fn levels(&self) -> impl DoubleEndedIterator<Item = (u64, &LoadLevel)> {
        self.levels.iter().map(|(&bound, level)| (bound, level))
    }

    /// The highest level that was met before a higher one was missed. A level that is met beyond a
    /// miss is no safe load to plan for: the tail of a burst can look like that.
    pub fn held_up_to(&self) -> Option<&LoadLevel> {
        let judged = self.levels.values().filter_map(|level| Some((level.is_met()?, level)));
        let held = judged.skip_while(|&(met, _)| !met).take_while(|&(met, _)| met);
        held.last().map(|(_, level)| level)
    }

    /// The levels with this result: those below `held_up_to`, and those above it.
    pub fn others(&self, met: bool) -> (Vec<&LoadLevel>, Vec<&LoadLevel>) {
        let held = self.held_up_to().map_or(0, |level| level.range.1);
        let levels = self.levels.values().filter(|level| level.is_met() == Some(met));
        levels.filter(|level| level.range.1 != held).partition(|level| level.range.1 < held)
    }

    /// The lowest level with the most completed requests per second, of those that could be judged.
    pub fn highest_throughput(&self) -> Option<&LoadLevel> {
        let judged = self.levels.values().filter(|level| level.is_met().is_some());
        let mut rates = judged.filter_map(|level| Some((level.requests_per_second()?, level)));
        let highest = rates.clone().map(|(rate, _)| rate).reduce(f64::max)?;
        rates.find(|&(rate, _)| rate >= highest * PLATEAU).map(|(_, level)| level)
    }
}
