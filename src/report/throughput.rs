//! The rates of requests that a run really sustained, and how the objectives fared at each.

use std::collections::BTreeMap;

use super::objective::Objectives;
use crate::record::{Outcome, Record};
use crate::stats::{MIN_SAMPLES, is_receipt};

/// When there would be more, each covers twice the time.
const MAX_BUCKETS: usize = 1024;
/// A rate is sustained if it lasts this long, and for this many requests' durations.
const MIN_SECONDS: f64 = 10.0;
const MIN_DURATIONS: f64 = 5.0;
const MAX_SILENCE: f64 = 30.0;
/// Rates within this factor of each other are judged together.
const LEVEL_RATIO: f64 = 1.25;
/// A backlog grows if fewer than this share of the arrivals leave again.
const MIN_DEPARTING_SHARE: f64 = 0.95;

/// Some time, with the requests that began in it and those that ended in it.
#[derive(Clone)]
pub struct Stretch {
    pub objectives: Objectives,
    pub seconds: f64,
    ended: u64,
    completed: u64,
    in_flight: u64,
}

impl Stretch {
    fn merge(&mut self, other: &Self) {
        self.objectives.merge(&other.objectives);
        self.seconds += other.seconds;
        self.ended += other.ended;
        self.completed += other.completed;
        self.in_flight += other.in_flight;
    }

    fn arrived(&self) -> u64 {
        self.objectives.counts.requests
    }

    /// A server that works off a backlog is loaded, however little arrives.
    pub fn load(&self) -> f64 {
        self.arrived().max(self.ended) as f64 / self.seconds
    }

    pub fn completed_per_second(&self) -> f64 {
        self.completed.min(self.arrived()) as f64 / self.seconds
    }

    pub fn mean_in_flight(&self) -> f64 {
        self.in_flight as f64 / self.arrived().max(1) as f64
    }

    pub fn has_growing_backlog(&self) -> bool {
        (self.ended as f64) < MIN_DEPARTING_SHARE * self.arrived() as f64 - 1.0
    }
}

pub struct Throughput {
    empty: Stretch,
    /// A bucket's length is two to this power, in seconds.
    shift: u32,
    buckets: BTreeMap<i64, Stretch>,
    busy_seconds: f64,
    requests: u64,
}

impl Throughput {
    pub fn new(objectives: Objectives) -> Self {
        let empty = Stretch { objectives, seconds: 0.0, ended: 0, completed: 0, in_flight: 0 };
        Self { empty, shift: 0, buckets: BTreeMap::new(), busy_seconds: 0.0, requests: 0 }
    }

    pub fn add(&mut self, record: &Record) {
        let (start, duration) = (record.start.as_millisecond(), record.duration_ms);
        let arrival = self.bucket(start);
        arrival.objectives.add(record);
        arrival.in_flight += u64::from(record.in_flight);
        let end = self.bucket(start.saturating_add(duration.as_millis_f64() as i64));
        end.ended += 1;
        end.completed += u64::from(record.outcome == Outcome::Completed && !is_receipt(record));
        self.busy_seconds += duration.seconds();
        self.requests += 1;
        while self.buckets.len() > MAX_BUCKETS {
            self.shift += 1;
            for (key, bucket) in std::mem::take(&mut self.buckets) {
                self.buckets.entry(key >> 1).or_insert_with(|| self.empty.clone()).merge(&bucket);
            }
        }
    }

    fn bucket(&mut self, millisecond: i64) -> &mut Stretch {
        let key = millisecond.div_euclid(1000) >> self.shift;
        self.buckets.entry(key).or_insert_with(|| self.empty.clone())
    }

    /// How long a rate must last to count as sustained.
    pub fn least_seconds(&self) -> f64 {
        MIN_SECONDS.max(MIN_DURATIONS * self.mean_duration())
    }

    pub fn mean_duration(&self) -> f64 {
        self.busy_seconds / self.requests.max(1) as f64
    }

    /// Consecutive stretches, each long and busy enough to judge.
    pub fn stretches(&self) -> Vec<Stretch> {
        let (step, least) = (2_f64.powi(self.shift as i32), self.least_seconds());
        let (mut stretches, mut open, mut first) = (Vec::new(), self.empty.clone(), None);
        let mut last = None;
        for (&key, bucket) in &self.buckets {
            // A long silence is no part of any load.
            if (key - last.replace(key).unwrap_or(key)) as f64 * step > least.max(MAX_SILENCE) {
                (open, first) = (self.empty.clone(), None);
            }
            open.merge(bucket);
            open.seconds = (key - *first.get_or_insert(key) + 1) as f64 * step;
            if open.seconds >= least && open.objectives.judged() >= MIN_SAMPLES {
                stretches.push(std::mem::replace(&mut open, self.empty.clone()));
                first = Some(key + 1);
            }
        }
        stretches
    }

    /// The stretches of about equal load, joined, from the lowest load to the highest.
    pub fn levels(stretches: &[Stretch]) -> Vec<Stretch> {
        let mut levels = BTreeMap::<i64, Stretch>::new();
        for stretch in stretches {
            let level = levels.entry(stretch.load().log(LEVEL_RATIO).floor() as i64);
            level.and_modify(|it| it.merge(stretch)).or_insert_with(|| stretch.clone());
        }
        levels.into_values().collect()
    }
}
