//! Finds where a series changes its level, by binary segmentation.

use std::ops::Range;

use crate::diagnosis::samples::quantile;

pub const MIN_SEGMENT: usize = 4;
const MAX_SEGMENTS: usize = 8;
/// Neighbouring requests are slow together, so chance passes the usual limit of 2 all the time.
const MIN_T_STATISTIC: f64 = 5.0;

/// Cuts positive values where their geometric mean changes by `min_ratio` or more.
pub fn segments(values: &[f64], min_ratio: f64) -> Vec<Range<usize>> {
    // A few extreme values must not make a segment of their own.
    let limits = [0.005, 0.995].map(|share| quantile(values.iter().copied(), share).unwrap_or(1.0));
    let logs: Vec<_> =
        values.iter().map(|it| it.clamp(limits[0], limits[1]).max(1e-3).ln()).collect();
    let mut found = Vec::new();
    let mut pending = std::collections::VecDeque::from_iter(std::iter::once(0..logs.len()));
    while let Some(range) = pending.pop_front() {
        let has_room = found.len() + pending.len() + 3 <= MAX_SEGMENTS;
        match best_stretch(&logs[range.clone()], min_ratio.ln()).filter(|_| has_room) {
            Some(inner) => {
                let cuts =
                    [range.start, range.start + inner.start, range.start + inner.end, range.end];
                pending.extend(cuts.windows(2).map(|it| it[0]..it[1]).filter(|it| !it.is_empty()));
            }
            None => found.push(range),
        }
    }
    found.sort_by_key(|range| range.start);
    found
}

/// The stretch that differs most from the rest: an end of the series, or an incident within it.
fn best_stretch(values: &[f64], min_shift: f64) -> Option<Range<usize>> {
    let count = values.len();
    if count < 2 * MIN_SEGMENT {
        return None;
    }
    let mean = values.iter().sum::<f64>() / count as f64;
    let mut sums = vec![0.0];
    values.iter().for_each(|value| sums.push(sums[sums.len() - 1] + value - mean));
    let gain = |range: &Range<usize>| {
        let (inside, sum) = (range.len() as f64, sums[range.end] - sums[range.start]);
        sum * sum * count as f64 / (inside * (count as f64 - inside))
    };
    let cuts = MIN_SEGMENT..=count - MIN_SEGMENT;
    let by_sum = |a: &usize, b: &usize| sums[*a].total_cmp(&sums[*b]);
    let (low, high) = cuts.clone().min_by(by_sum).zip(cuts.clone().max_by(by_sum))?;
    let within = Some(low.min(high)..low.max(high)).filter(|range| range.len() >= MIN_SEGMENT);
    let best =
        cuts.map(|cut| cut..count).chain(within).max_by(|a, b| gain(a).total_cmp(&gain(b)))?;

    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let variance = (squares - gain(&best)).max(0.0) / (count - 2) as f64;
    let shift = (sums[best.end] - sums[best.start]) * count as f64
        / (best.len() * (count - best.len())) as f64;
    if shift.abs() < min_shift || gain(&best) < MIN_T_STATISTIC.powi(2) * variance {
        return None;
    }
    // The edges are where the values cross the middle between the two levels.
    let middle = mean + (sums[best.end] - sums[best.start]) / best.len() as f64 - shift / 2.0;
    let exact = heaviest_stretch(values.iter().map(|value| (value - middle) * shift.signum()));
    let start = if exact.start < MIN_SEGMENT { 0 } else { exact.start };
    let end = if exact.end > count - MIN_SEGMENT { count } else { exact.end };
    Some(if (MIN_SEGMENT..count).contains(&end.saturating_sub(start)) { start..end } else { best })
}

/// The stretch with the largest sum, by Kadane's algorithm. It is empty if no value is positive.
pub fn heaviest_stretch(values: impl Iterator<Item = f64>) -> Range<usize> {
    let (mut best, mut stretch) = (0.0, 0..0);
    let (mut sum, mut from) = (0.0, 0);
    for (index, value) in values.enumerate() {
        sum += value;
        if sum <= 0.0 {
            (sum, from) = (0.0, index + 1);
        } else if sum > best {
            (best, stretch) = (sum, from..index + 1);
        }
    }
    stretch
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noisy(levels: &[(usize, f64)]) -> Vec<f64> {
        let mut random = fastrand::Rng::with_seed(3);
        let values = levels.iter().flat_map(|&(count, level)| std::iter::repeat_n(level, count));
        values.map(|level| level * (0.7 + 0.6 * random.f64())).collect()
    }

    #[test]
    fn an_incident_is_found_at_the_end_and_in_the_middle() {
        assert_eq!(segments(&noisy(&[(30, 1.0), (10, 4.0)]), 2.0), [0..30, 30..40]);
        let passing = noisy(&[(500, 1.0), (40, 5.0), (500, 1.0)]);
        assert_eq!(segments(&passing, 2.0), [0..500, 500..540, 540..1040]);
    }

    #[test]
    fn noise_and_a_lone_outlier_are_no_change() {
        assert_eq!(segments(&noisy(&[(200, 1.0), (1, 90.0), (200, 1.0)]), 2.0).len(), 1);
        assert_eq!(segments(&[], 2.0).len(), 1);
    }
}
