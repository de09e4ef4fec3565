//! What an amount of work costs when nothing is wrong.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::samples::push_bounded;

/// Sizes within this factor of each other share a class.
const CLASS_RATIO: f64 = 1.4;
const MAX_CLASSES: usize = 48;
/// Few, so that the curve follows an engine that was replaced.
const SAMPLES_PER_CLASS: usize = 12;
/// Attention makes long prompts dearer for each token, but by less than this between two classes.
const MAX_EXCESS_GROWTH: f64 = 2.5;

#[derive(Debug, Clone, Copy)]
struct Point {
    size: f64,
    cost: f64,
}

/// Joins a low quantile of each size class by straight lines. Contention only ever adds time, so
/// the low samples are the true ones.
#[derive(Debug, Clone, Default)]
pub struct CostCurve {
    classes: Vec<VecDeque<Point>>,
    typical: Vec<Option<Point>>,
    /// Those of `typical` that agree with each other, by size.
    points: Vec<Point>,
    samples: u64,
}

impl CostCurve {
    pub fn add(&mut self, size: f64, cost: f64) {
        let size = size.max(1.0);
        let class = (size.log(CLASS_RATIO) as usize).min(MAX_CLASSES - 1);
        if class >= self.classes.len() {
            self.classes.resize_with(class + 1, VecDeque::new);
            self.typical.resize(class + 1, None);
        }
        let samples = &mut self.classes[class];
        push_bounded(samples, Point { size, cost }, SAMPLES_PER_CLASS);
        self.samples += 1;
        // A full class moves slowly, so most samples need no new fit.
        if samples.len() < SAMPLES_PER_CLASS || self.samples.is_multiple_of(4) {
            let mut sorted = SmallVec::<[_; SAMPLES_PER_CLASS]>::from_iter(samples.iter().copied());
            let low = sorted.len() / 3;
            let by_cost = |a: &Point, b: &Point| a.cost.total_cmp(&b.cost);
            self.typical[class] = Some(*sorted.select_nth_unstable_by(low, by_cost).1);
            self.reconcile();
        }
    }

    /// Leaves out the classes that hold only disturbed samples: those that cost far more than a
    /// smaller size would suggest, or more than a larger size does.
    fn reconcile(&mut self) {
        self.points.clear();
        for &point in self.typical.iter().flatten() {
            let ceiling = |last: &Point| last.cost * point.size / last.size * MAX_EXCESS_GROWTH;
            if self.points.last().is_some_and(|last| point.cost > ceiling(last)) {
                continue;
            }
            while self.points.pop_if(|last| last.cost > point.cost).is_some() {}
            self.points.push(point);
        }
    }

    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Beyond the sizes that were seen, it errs on the high side.
    pub fn cost(&self, size: f64) -> Option<f64> {
        // There are so few points that counting is quicker than searching.
        let above = self.points.iter().filter(|point| point.size < size).count();
        let along = |from: &Point, to: &Point| {
            to.cost + (size - to.size) * (to.cost - from.cost) / (to.size - from.size)
        };
        let (first, last) = self.points.first().zip(self.points.last())?;
        let has_spread = last.size >= 2.0 * first.size && last.cost >= 1.5 * first.cost;
        Some(match self.points.get(above) {
            Some(_) if above == 0 && has_spread => along(last, first).max(first.cost / 4.0),
            Some(_) if above == 0 => first.cost,
            Some(next) => along(&self.points[above - 1], next),
            None if has_spread => along(first, last),
            None => last.cost * size / last.size,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(samples: &[(f64, f64)]) -> CostCurve {
        let mut curve = CostCurve::default();
        samples.iter().for_each(|&(size, cost)| curve.add(size, cost));
        curve
    }

    #[test]
    fn it_interpolates_and_extrapolates() {
        let curve = curve(&[(100.0, 30.0), (1100.0, 130.0)]);
        let costs = [50.0, 600.0, 2100.0].map(|size| curve.cost(size));
        assert_eq!(costs, [Some(25.0), Some(80.0), Some(230.0)]);
        assert_eq!(CostCurve::default().cost(1.0), None);
    }

    #[test]
    fn disturbed_samples_do_not_move_it() {
        let clean = [(100.0, 30.0), (100.0, 30.0), (1100.0, 130.0)];
        let disturbed = [(100.0, 4000.0), (400.0, 900.0), (2000.0, 60_000.0)];
        assert_eq!(curve(&[clean, disturbed].concat()).cost(600.0), Some(80.0));
    }
}
