//! The selected requests over time, in equal steps, for a chart.

use super::findings::{Diagnosis, Traffic};
use super::ledger::Row;
use super::samples::median;

/// With fewer requests in a step, a chart shows only chance.
const MIN_REQUESTS_PER_STEP: usize = 2;

pub struct History {
    /// In milliseconds since 1970, and in milliseconds.
    pub start: f64,
    pub step: f64,
    /// For each step: the requests a second, their median TTFT and duration in milliseconds, and
    /// the seconds that they lost.
    pub rate: Vec<Option<f64>>,
    pub ttft: Vec<Option<f64>>,
    pub duration: Vec<Option<f64>>,
    pub lost: Vec<Option<f64>>,
}

impl History {
    pub fn new(traffic: &Traffic, diagnosis: &Diagnosis, max_steps: usize) -> Option<Self> {
        let rows: Vec<_> = traffic.rows().iter().filter(|row| row.tag).collect();
        let (start, end) = (rows.first()?.entry.start(), rows.last()?.entry.start());
        let steps = max_steps.min(rows.len() / MIN_REQUESTS_PER_STEP);
        if steps < 4 || end <= start {
            return None;
        }
        let step = (end - start) / steps as f64;
        let position = |time: f64| (((time - start) / step) as usize).min(steps - 1);
        let mut by_step: Vec<Vec<&Row<bool>>> = vec![Vec::new(); steps];
        rows.iter().for_each(|row| by_step[position(row.entry.start())].push(row));
        let series = |figure: &dyn Fn(&[&Row<bool>]) -> Option<f64>| {
            by_step.iter().map(|rows| figure(rows)).collect::<Vec<_>>()
        };
        let mut lost = series(&|rows| rows.first().map(|_| 0.0));
        for loss in diagnosis.losses.iter().filter(|loss| loss.is_selected) {
            *lost[position(loss.start)].get_or_insert(0.0) += loss.seconds;
        }
        Some(Self {
            start,
            step,
            rate: series(&|rows| {
                Some(rows.iter().map(|row| f64::from(row.weight)).sum::<f64>() * 1e3 / step)
            }),
            ttft: series(&|rows| {
                median(rows.iter().filter_map(|row| row.entry.ttft.map(f64::from)))
            }),
            duration: series(&|rows| median(rows.iter().map(|row| row.entry.duration()))),
            lost,
        })
    }
}
