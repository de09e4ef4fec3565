//! A run over time, in slots that widen as its span grows.

use std::collections::BTreeMap;

use crate::record::Record;
use crate::stats::Summary;

const MAX_BUCKETS: i64 = 60;
/// Ordinary units, in seconds. Each divides the next, so that slots can be merged.
const STEPS: [i64; 13] =
    [2, 10, 30, 60, 120, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400, 604_800];

pub struct TimeSeries {
    /// A slot's length in seconds.
    pub step: i64,
    /// By the start of the requests, in steps since 1970.
    pub buckets: BTreeMap<i64, Summary>,
}

impl Default for TimeSeries {
    fn default() -> Self {
        Self { step: 1, buckets: BTreeMap::new() }
    }
}

impl TimeSeries {
    pub fn add(&mut self, record: &Record) {
        self.buckets.entry(record.start.as_second().div_euclid(self.step)).or_default().add(record);
        while self.range().is_some_and(|(first, last)| last - first >= MAX_BUCKETS) {
            let next = STEPS.into_iter().find(|&step| step > self.step).unwrap_or(2 * self.step);
            let factor = next / std::mem::replace(&mut self.step, next);
            for (index, bucket) in std::mem::take(&mut self.buckets) {
                self.buckets.entry(index.div_euclid(factor)).or_default().merge(&bucket);
            }
        }
    }

    pub fn range(&self) -> Option<(i64, i64)> {
        Some((*self.buckets.first_key_value()?.0, *self.buckets.last_key_value()?.0))
    }
}
