//! Finds when a loss began.

use std::ops::Range;

use super::segments::heaviest_stretch;

/// The calm before an incident must be long enough to have shown the loss, had it been there.
const MIN_CALM_REQUESTS: usize = 4;
const MIN_CALM_MS: f64 = 3000.0;
const MIN_EXPECTED_IN_CALM: f64 = 3.0;
const MAX_CALM_RATIO: f64 = 0.25;

/// One request, in the order of the starts.
#[derive(Clone, Copy)]
pub struct Exposure {
    pub start: f64,
    pub weight: f64,
    /// The share of its time that it lost.
    pub lost: f64,
}

/// The stretch of requests that holds the loss.
pub struct Episode {
    pub rows: Range<usize>,
    /// Whether the log holds a time without the loss before it.
    pub has_onset: bool,
}

pub fn episode(series: &[Exposure]) -> Episode {
    let mean = |part: &[Exposure], value: fn(&Exposure) -> f64| {
        let weight: f64 = part.iter().map(|it| it.weight).sum();
        part.iter().map(|it| value(it) * it.weight).sum::<f64>() / weight.max(f64::MIN_POSITIVE)
    };
    // The root keeps the first, small losses of a growing queue in the episode.
    let lost = |it: &Exposure| it.lost.sqrt();
    let level = 0.5 * mean(series, lost);
    let rows = heaviest_stretch(series.iter().map(|it| (lost(it) - level) * it.weight));
    let rows = if rows.is_empty() { 0..series.len() } else { rows };
    let (calm, inside) = (&series[..rows.start], &series[rows.clone()]);
    let affected = mean(inside, |it| f64::from(it.lost > 0.0));
    let has_onset = calm.len() >= MIN_CALM_REQUESTS
        && inside[0].start - calm[0].start >= MIN_CALM_MS
        && affected * calm.len() as f64 >= MIN_EXPECTED_IN_CALM
        && inside.iter().filter(|it| it.lost > 0.0).count() >= 2
        && mean(calm, |it| it.lost) <= MAX_CALM_RATIO * mean(inside, |it| it.lost);
    Episode { rows, has_onset }
}
