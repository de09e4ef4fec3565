//! What the order of two runs' requests shows: whether they replay one trace, and how far each
//! request's time depends on the one before.

use crate::report::sequence::{Sample, Sequence};
use crate::stats::{Figure, LogChange, dependence};

/// Requests that are sent close together, or by parallel users, can arrive this many places apart.
const MAX_DISPLACEMENT: usize = 64;
/// Another build may add a few tokens, and another random text a few bytes.
const MAX_SIZE_DIFFERENCE: f64 = 0.02;
const MIN_PAIRED_SHARE: f64 = 0.9;
/// If more requests than this share would match by chance, sizes do not identify a trace.
const MAX_CHANCE_SHARE: f64 = 0.6;

#[derive(Default)]
pub struct Alignment {
    /// Each request with its twin, if the runs replay one trace.
    pub pairs: Option<Vec<[Sample; 2]>>,
    paired: [Option<LogChange>; Figure::ALL.len()],
    /// By how much dependence widens an interval, less one.
    widening: [f64; Figure::ALL.len()],
}

impl Alignment {
    pub fn new(runs: [&Sequence; 2]) -> Self {
        let pairs = pair(runs.map(|run| &run.samples[..]));
        let pairs = pairs.filter(|_| !runs.iter().any(|run| run.is_cut));
        let times = || Figure::ALL.into_iter().filter(|figure| figure.is_time());
        let mut this = Self::default();
        for figure in times() {
            let [before, after] = runs.map(|run| dependence(&residuals(run, figure)));
            this.widening[figure as usize] = f64::midpoint(before, after).sqrt() - 1.0;
            let ratio =
                |[a, b]: &[&Sample; 2]| Some(b.get(figure)?.max(1.0) / a.get(figure)?.max(1.0));
            let differences = pairs.iter().flatten().filter_map(ratio).map(f64::ln);
            this.paired[figure as usize] = LogChange::paired(&Vec::from_iter(differences));
        }
        let owned =
            |pairs: Vec<[&Sample; 2]>| pairs.iter().map(|it| it.map(Sample::clone)).collect();
        Self { pairs: pairs.map(owned), ..this }
    }

    pub fn paired(&self, figure: Figure) -> Option<LogChange> {
        self.paired[figure as usize]
    }

    /// The factor on an interval that took the requests to be independent.
    pub fn widening(&self, figure: Figure) -> f64 {
        1.0 + self.widening[figure as usize]
    }
}

/// Log times in the order of arrival, less what the prompts' sizes explain.
fn residuals(run: &Sequence, figure: Figure) -> Vec<f64> {
    let point = |it: &Sample| {
        let size = it.get(Figure::InputTokens).or(it.get(Figure::RequestBytes))?;
        Some((size.ln_1p(), it.get(figure)?.ln_1p()))
    };
    let points = Vec::from_iter(run.samples.iter().filter_map(point));
    let mean = points.iter().map(|(size, _)| size).sum::<f64>() / points.len() as f64;
    let spread: f64 = points.iter().map(|(size, _)| (size - mean).powi(2)).sum();
    let joint: f64 = points.iter().map(|(size, time)| (size - mean) * time).sum();
    let slope = if spread > 1e-6 { joint / spread } else { 0.0 };
    points.iter().map(|(size, time)| time - slope * size).collect()
}

/// How far two requests' sizes differ, as a share. A request that failed has only its bytes.
fn size_difference(a: &Sample, b: &Sample) -> f64 {
    let both = |figure| a.get(figure).zip(b.get(figure));
    let (a, b) = both(Figure::InputTokens).or(both(Figure::RequestBytes)).unwrap_or_default();
    (a - b).abs() / a.max(b).max(1.0)
}

/// Pairs each request of the shorter run with the nearest one of its size in the other.
fn pair(runs: [&[Sample]; 2]) -> Option<Vec<[&Sample; 2]>> {
    let is_swapped = runs[1].len() < runs[0].len();
    let (short, long) = (runs[usize::from(is_swapped)], runs[usize::from(!is_swapped)]);
    let (mut is_taken, mut pairs, mut next) = (vec![false; long.len()], Vec::new(), 0_usize);
    let mut displacements = Vec::new();
    for own in short {
        let near = next.saturating_sub(MAX_DISPLACEMENT)..(next + MAX_DISPLACEMENT).min(long.len());
        let candidates = near.filter(|&index| !is_taken[index]).filter_map(|index| {
            let difference = size_difference(own, &long[index]);
            (difference <= MAX_SIZE_DIFFERENCE)
                .then(|| (difference > 0.0, index.abs_diff(next), index))
        });
        if let Some((is_inexact, displacement, index)) = candidates.min() {
            is_taken[index] = true;
            displacements.push(if is_inexact { displacement } else { displacement / 8 });
            pairs.push(if is_swapped { [&long[index], own] } else { [own, &long[index]] });
            next = if index >= next { next + 1 + (index - next) / 2 } else { next };
        }
    }
    // In unrelated runs, a request of about the same size is somewhere near, but seldom in place.
    let in_place = displacements.iter().filter(|&&places| places == 0).count();
    let is_complete = pairs.len() as f64 >= MIN_PAIRED_SHARE * short.len() as f64
        && in_place as f64 >= MAX_CHANCE_SHARE * short.len() as f64;
    (is_complete && pairs.len() >= 8 && (sizes_vary(short) || schedules_agree(&pairs)))
        .then_some(pairs)
}

fn sizes_vary(run: &[Sample]) -> bool {
    let neighbors = run.iter().zip(run.iter().cycle().skip(run.len() / 3 + 1));
    let alike = neighbors.filter(|(a, b)| size_difference(a, b) <= MAX_SIZE_DIFFERENCE).count();
    (alike as f64) < MAX_CHANCE_SHARE / 2.0 * run.len() as f64
}

/// Whether the gaps between arrivals are far more like the other run's than like each other.
fn schedules_agree(pairs: &[[&Sample; 2]]) -> bool {
    let gaps = pairs.windows(2).map(|it| [0, 1].map(|run| it[1][run].start - it[0][run].start));
    let gaps = Vec::from_iter(gaps);
    let across: f64 = gaps.iter().map(|[a, b]| (a - b).abs()).sum();
    let along: f64 = gaps.windows(2).map(|it| (it[0][0] - it[1][0]).abs()).sum();
    across < along / 4.0
}
