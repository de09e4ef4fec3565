//! How the objectives fared at each level of load, and how much load is left before they fail.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::objective::Objectives;
use super::throughput::{Stretch, Throughput};
use crate::record::{Outcome, Record};
use crate::stats::{MIN_SAMPLES, is_receipt};

/// A level with few requests still counts as missed if this many, and most of them, were not good.
const MIN_CLEAR_MISSES: u64 = 5;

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

/// What stopped the traffic from being faster.
pub struct RateLimit {
    /// In requests a second, where it is known.
    pub load: Option<f64>,
    /// The objectives that gave way. With none, the backlog grew.
    pub missed: Vec<String>,
}

fn missed(objectives: &Objectives) -> Vec<String> {
    objectives.misses().map(|(objective, _)| objective.text.clone()).collect()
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
    pub throughput: Throughput,
    /// The highest load that was sustained within the objectives, below every load that was not.
    pub sustained: Option<Stretch>,
    pub limit: Option<RateLimit>,
    /// The objectives that the run missed, although every load that could be judged met them.
    pub missed_elsewhere: Vec<String>,
    /// Whether any stretch of the run was long and busy enough to judge.
    pub has_stretches: bool,
    /// From the first start to the last end, in seconds since 1970.
    span: (f64, f64),
    last_start: f64,
    /// An objective that has no samples, and so can be judged at no load.
    pub unmeasured: Option<String>,
}

impl Headroom {
    pub fn new(objectives: Objectives) -> Self {
        Self {
            throughput: Throughput::new(objectives.clone()),
            objectives,
            levels: BTreeMap::new(),
            peak: None,
            sustained: None,
            limit: None,
            missed_elsewhere: Vec::new(),
            has_stretches: false,
            span: (f64::MAX, f64::MIN),
            last_start: f64::MIN,
            unmeasured: None,
        }
    }

    pub fn add(&mut self, record: &Record) {
        self.throughput.add(record);
        let start = record.start.as_millisecond() as f64 / 1e3;
        self.span = (self.span.0.min(start), self.span.1.max(start + record.duration_ms.seconds()));
        self.last_start = self.last_start.max(start);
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

    /// Call it once, after the last `add`.
    pub fn finish(&mut self, overall: &Objectives) {
        let unmeasured = overall.results().find(|(_, result)| result.samples == 0);
        self.unmeasured = unmeasured.map(|(objective, _)| objective.text.clone());
        if self.unmeasured.is_some() {
            return self.levels.clear();
        }
        let mut stretches = self.throughput.stretches();
        self.has_stretches = !stretches.is_empty();
        // Little's law overstates a level that was only passed through.
        let completed: u64 = self.levels.values().map(|level| level.completed).sum();
        let mean = completed as f64 / (self.span.1 - self.span.0);
        let most = stretches.iter().map(Stretch::completed_per_second).fold(mean, f64::max);
        for level in self.levels.values_mut() {
            level.seconds = level.seconds.max(level.completed as f64 / most);
        }

        let crowded = self.first_missed().map(|it| (f64::from(it.range.0), missed(&it.objectives)));
        let is_crowded =
            |it: &Stretch| crowded.as_ref().is_some_and(|(from, _)| it.mean_in_flight() >= *from);
        // Every run begins with a backlog that grows from nothing.
        let is_start =
            |first: &Stretch| first.has_growing_backlog() && missed(&first.objectives).is_empty();
        let start = usize::from(stretches.len() > 1 && is_start(&stretches[0]));
        stretches.drain(..start);
        for level in Throughput::levels(&stretches) {
            let missed = missed(&level.objectives);
            if !missed.is_empty() || level.has_growing_backlog() {
                self.limit = Some(RateLimit { load: Some(level.load()), missed });
                break;
            } else if is_crowded(&level) {
                break;
            }
            self.sustained = Some(level);
        }
        self.limit =
            self.limit.take().or(crowded.map(|(_, missed)| RateLimit { load: None, missed }));
        let unsettled =
            self.unsettled_rate().map(|it| RateLimit { load: Some(it), missed: Vec::new() });
        self.limit = self.limit.take().or(unsettled);
        if self.limit.is_none() && self.sustained.is_some() {
            self.missed_elsewhere = missed(overall);
        }
    }

    /// For a run that is too short for stretches: its rate of arrivals, if its backlog was largest
    /// at the end, long after the first requests had ended.
    fn unsettled_rate(&self) -> Option<f64> {
        let ((peak, at), arriving) = (self.peak?, self.last_start - self.span.0);
        let requests: u64 = self.levels.values().map(|it| it.objectives.counts.requests).sum();
        let is_late = at.as_millisecond() as f64 / 1e3 >= self.last_start - arriving / 10.0;
        let had_time = arriving >= 3.0 * self.throughput.mean_duration();
        (!self.has_stretches && is_late && had_time && u64::from(peak) >= MIN_SAMPLES)
            .then(|| requests as f64 / arriving)
    }

    /// From the lowest load to the highest, each with its power of two.
    pub fn levels(&self) -> impl DoubleEndedIterator<Item = (u64, &LoadLevel)> {
        self.levels.iter().map(|(&bound, level)| (bound, level))
    }

    pub fn first_missed(&self) -> Option<&LoadLevel> {
        self.levels.values().find(|level| level.is_met() == Some(false))
    }

    /// The highest level that was met, below every level that was missed. A level that is met
    /// beyond a miss is no safe load to plan for: the tail of a burst can look like that.
    pub fn held_up_to(&self) -> Option<&LoadLevel> {
        let below = self.levels.values().take_while(|level| level.is_met() != Some(false));
        let held = below.filter(|level| level.is_met() == Some(true)).last();
        held.filter(|_| self.unsettled_rate().is_none())
    }

    pub fn met_again(&self) -> Option<&LoadLevel> {
        let mut above = self.levels.values().skip_while(|level| level.is_met() != Some(false));
        above.find(|level| level.is_met() == Some(true))
    }
}
