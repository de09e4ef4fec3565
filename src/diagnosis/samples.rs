//! Small sets of samples.

use std::collections::{BTreeMap, VecDeque};

/// Keeps the latest `limit` samples.
pub fn push_bounded<T>(samples: &mut VecDeque<T>, sample: T, limit: usize) {
    if samples.len() == limit {
        samples.pop_front();
    }
    samples.push_back(sample);
}

/// The sample that has this share of the others below it.
pub fn quantile(samples: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut samples = smallvec::SmallVec::<[f64; 16]>::from_iter(samples);
    let rank = (samples.len().checked_sub(1)? as f64 * share).round() as usize;
    Some(*samples.select_nth_unstable_by(rank, f64::total_cmp).1)
}

pub fn median(samples: impl Iterator<Item = f64>) -> Option<f64> {
    quantile(samples, 0.5)
}

/// The keys with their summed amounts, the largest first.
pub fn ranked<K: Ord>(amounts: impl Iterator<Item = (K, f64)>) -> Vec<(K, f64)> {
    let mut sums = BTreeMap::new();
    amounts.for_each(|(key, amount)| *sums.entry(key).or_insert(0.0) += amount);
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| b.1.total_cmp(&a.1));
    sums
}

/// The key with the largest sum, and its share of all.
pub fn commonest<K: Ord>(amounts: impl Iterator<Item = (K, f64)>) -> Option<(K, f64)> {
    let sums = ranked(amounts);
    let total: f64 = sums.iter().map(|(_, sum)| sum).sum();
    sums.into_iter().next().map(|(key, sum)| (key, sum / total.max(f64::MIN_POSITIVE)))
}
