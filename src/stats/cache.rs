//! How well the prefix cache served some requests, and what its misses cost.

use serde::Serialize;
use smallvec::SmallVec;

use super::MissCause;
use crate::record::{Micros, Record};

/// What the misses with one cause add up to. Tokens and time are estimates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MissTotals {
    pub requests: u64,
    pub tokens: Option<u64>,
    pub time: Option<Micros>,
}

impl MissTotals {
    pub fn merge(&mut self, other: &Self) {
        self.requests += other.requests;
        self.tokens = self.tokens.into_iter().chain(other.tokens).reduce(u64::saturating_add);
        self.time = self.time.into_iter().chain(other.time).reduce(|sum, time| sum + time);
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct TokenSums {
    input: f64,
    cached: f64,
    possible: f64,
}

impl TokenSums {
    fn merge(&mut self, other: &Self) {
        self.input += other.input;
        self.cached += other.cached;
        self.possible += other.possible;
    }
}

#[derive(Debug, Clone, Default)]
pub struct CacheTotals {
    /// The requests that have a verdict.
    pub requests: u64,
    /// Kept apart, so that the two shares are always of the same requests.
    with_cached_count: TokenSums,
    without_cached_count: TokenSums,
    /// From the engine's own counters, which cover all of its traffic.
    by_engine: TokenSums,
    misses: SmallVec<[(MissCause, MissTotals); 1]>,
}

/// A cause and its totals, as JSON.
#[derive(Serialize)]
pub struct MissSummary {
    #[serde(flatten)]
    pub cause: MissCause,
    pub title: &'static str,
    pub action: &'static str,
    pub requests: u64,
    pub missed_tokens: Option<u64>,
    pub seconds: Option<f64>,
}

impl CacheTotals {
    pub fn add(&mut self, record: &Record) {
        if let Some((cached, input)) =
            record.engine_state.as_ref().and_then(|it| it.counted.cache())
        {
            self.by_engine.merge(&TokenSums {
                input: input as f64,
                cached: cached as f64,
                possible: 0.0,
            });
        }
        let Some(prefix) = &record.prefix else { return };
        self.requests += 1;
        if let Some(input) = record.input_tokens {
            let cached = record.cached_input_tokens;
            let available = cached.or(prefix.reusable_tokens).unwrap_or(0);
            let possible = available.saturating_add(prefix.missed_tokens.unwrap_or(0));
            let [cached_tokens, possible] =
                [cached.unwrap_or(0), possible].map(|it| it.min(input) as f64);
            let sums = match cached {
                Some(_) => &mut self.with_cached_count,
                None => &mut self.without_cached_count,
            };
            sums.merge(&TokenSums { input: input as f64, cached: cached_tokens, possible });
        }
        if let Some(cause) = MissCause::of(record) {
            let totals = MissTotals {
                requests: 1,
                tokens: prefix.missed_tokens,
                time: record.missed_time(),
            };
            self.add_misses(cause, &totals);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.requests += other.requests;
        self.with_cached_count.merge(&other.with_cached_count);
        self.without_cached_count.merge(&other.without_cached_count);
        self.by_engine.merge(&other.by_engine);
        other.misses.iter().for_each(|(cause, totals)| self.add_misses(*cause, totals));
    }

    /// For totals of a part of the traffic, of which the engine's counters say nothing.
    pub fn drop_engine_counts(&mut self) {
        self.by_engine = TokenSums::default();
    }

    pub fn heap_bytes(&self) -> usize {
        if self.misses.spilled() { size_of_val(&self.misses[..]) } else { 0 }
    }

    fn add_misses(&mut self, cause: MissCause, totals: &MissTotals) {
        match self.misses.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, sum)) => sum.merge(totals),
            None => self.misses.push((cause, *totals)),
        }
    }

    /// The share of the input tokens that came from the cache.
    pub fn reached_share(&self) -> Option<f64> {
        let TokenSums { input, cached, .. } = self.with_cached_count;
        (input > 0.0).then(|| cached / input)
    }

    /// That share, or else the engine's own.
    pub fn overall_share(&self) -> Option<f64> {
        let TokenSums { input, cached, .. } = self.by_engine;
        self.reached_share().or((input > 0.0).then(|| (cached / input).min(1.0)))
    }

    /// An estimate of that share, had there been no miss.
    pub fn possible_share(&self) -> Option<f64> {
        let sums = [self.with_cached_count, self.without_cached_count];
        sums.into_iter().find(|sums| sums.input > 0.0).map(|sums| sums.possible / sums.input)
    }

    pub fn all_misses(&self) -> MissTotals {
        let mut all = MissTotals::default();
        self.misses.iter().for_each(|(_, totals)| all.merge(totals));
        all
    }

    /// Costliest first.
    pub fn misses(&self) -> Vec<MissSummary> {
        let mut misses = self.misses.clone();
        misses.sort_by_key(|&(cause, totals)| (std::cmp::Reverse(totals.tokens), cause));
        let summaries = misses.into_iter().map(|(cause, totals)| MissSummary {
            cause,
            title: cause.title(),
            action: cause.action(),
            requests: totals.requests,
            missed_tokens: totals.tokens,
            seconds: totals.time.map(Micros::seconds),
        });
        summaries.collect()
    }
}
