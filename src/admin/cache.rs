//! The live page's figures of the prefix cache, in a form that adds up across time buckets.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Add;

use serde::Serialize;

use crate::record::{Micros, PrefixVerdict, Record};
use crate::stats::{CacheTotals, MissCause};

/// A share of input tokens.
#[derive(Debug, Clone, Copy, Default)]
struct Share {
    tokens: f64,
    input: f64,
}

impl Share {
    fn merge(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.input += other.input;
    }

    fn get(self) -> Option<f64> {
        (self.input > 0.0).then(|| self.tokens / self.input)
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
struct MissCost {
    requests: u64,
    missed_tokens: Option<u64>,
    lost_ms: Option<Micros>,
}

impl MissCost {
    fn merge(&mut self, other: Self) {
        self.requests += other.requests;
        let tokens = self.missed_tokens.into_iter().chain(other.missed_tokens);
        self.missed_tokens = tokens.reduce(u64::saturating_add);
        self.lost_ms = self.lost_ms.into_iter().chain(other.lost_ms).reduce(Add::add);
    }
}

#[derive(Serialize)]
pub struct MissRow {
    verdict: PrefixVerdict,
    title: &'static str,
    action: &'static str,
    #[serde(flatten)]
    cost: MissCost,
}

#[derive(Debug, Clone, Default)]
pub struct CacheStats {
    reached: Share,
    possible: Share,
    /// Kept apart, so that the two shares are always of the same requests.
    possible_without_count: Share,
    misses: BTreeMap<MissCause, MissCost>,
}

impl CacheStats {
    pub fn add(&mut self, record: &Record) {
        let Some(prefix) = &record.prefix else { return };
        let mut own = CacheTotals::default();
        own.add(record);
        let input = record.input_tokens.unwrap_or(0) as f64;
        let weighted = |share: f64| Share { tokens: share * input, input };
        match (own.reached_share(), own.possible_share()) {
            (Some(reached), Some(possible)) => {
                self.reached.merge(weighted(reached));
                self.possible.merge(weighted(possible));
            }
            (None, Some(possible)) => self.possible_without_count.merge(weighted(possible)),
            _ => {}
        }
        if let Some(cause) = MissCause::of(record) {
            let (missed_tokens, lost_ms) = (prefix.missed_tokens, record.missed_time());
            let cost = MissCost { requests: 1, missed_tokens, lost_ms };
            self.misses.entry(cause).or_default().merge(cost);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.reached.merge(other.reached);
        self.possible.merge(other.possible);
        self.possible_without_count.merge(other.possible_without_count);
        other
            .misses
            .iter()
            .for_each(|(&cause, &cost)| self.misses.entry(cause).or_default().merge(cost));
    }

    pub fn heap_bytes(&self) -> usize {
        self.misses.len() * size_of::<(MissCause, MissCost)>()
    }

    pub fn reached_share(&self) -> Option<f64> {
        self.reached.get()
    }

    pub fn possible_share(&self) -> Option<f64> {
        self.possible.get().or(self.possible_without_count.get())
    }

    /// Costliest first.
    pub fn misses(&self) -> Vec<MissRow> {
        let rows = self.misses.iter().map(|(cause, &cost)| MissRow {
            verdict: cause.verdict,
            title: cause.title(),
            action: cause.action(),
            cost,
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| Reverse(row.cost.missed_tokens));
        rows
    }
}
