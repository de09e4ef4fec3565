//! What a queue waits for, from what released each of its requests.

use serde::Serialize;

use super::case::Case;
use super::samples::{commonest, quantile};
use crate::record::ServerKind;
use crate::record::WaitedFor;

/// Fewer requests can start right after another one's end by chance.
const MIN_RELEASES: usize = 3;
/// KV memory is full at about the same number of tokens each time. Prefixes that requests share
/// are counted once for each of them, so the sum varies by up to this factor.
const MAX_MEMORY_SPREAD: f64 = 1.6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Slots,
    KvMemory,
    Prefills,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct QueueLimit {
    pub limit: Option<Limit>,
    pub slots: Option<u32>,
    /// The tokens of context that ran together when KV memory was full.
    pub tokens: Option<f64>,
}

impl QueueLimit {
    pub fn of(case: &Case) -> Self {
        let waits = || {
            case.each()
                .filter_map(|(entry, _, time)| Some((entry.engine.release?.waited_for, time)))
        };
        let sum = |test: fn(WaitedFor) -> bool| {
            waits().filter(|it| test(it.0)).map(|it| it.1).sum::<f64>()
        };
        let (prefills, all) = (sum(|it| it == WaitedFor::Prefills), sum(|_| true));
        if all < case.time() / 4.0 || waits().count() < MIN_RELEASES {
            return Self::default();
        }
        if prefills > all / 2.0 {
            return Self { limit: Some(Limit::Prefills), ..Self::default() };
        }
        let counts =
            waits().filter_map(
                |(wait, time)| if let WaitedFor::Slot(n) = wait { Some((n, time)) } else { None },
            );
        let in_slots = sum(|it| matches!(it, WaitedFor::Slot(_)));
        let slots =
            commonest(counts).filter(|&(_, share)| share * in_slots >= 0.5 * (all - prefills));
        // These admit a request whenever a slot is free, whatever memory it needs.
        let has_only_slots = matches!(case.server(), ServerKind::LlamaServer | ServerKind::Ollama);
        if slots.is_some() || has_only_slots {
            return Self { limit: Some(Limit::Slots), slots: slots.map(|it| it.0), tokens: None };
        }
        let held = |share| {
            let tokens = waits().filter_map(|it| {
                if let WaitedFor::Memory(n) = it.0 { Some(n.into()) } else { None }
            });
            quantile(tokens, share)
        };
        let is_steady =
            held(0.25).zip(held(0.75)).is_some_and(|(low, high)| high <= low * MAX_MEMORY_SPREAD);
        match is_steady
            && waits().count() >= 2 * MIN_RELEASES
            && sum(|it| matches!(it, WaitedFor::Memory(_))) >= 0.4 * (all - prefills)
        {
            true => Self { limit: Some(Limit::KvMemory), slots: None, tokens: held(0.5) },
            false => Self::default(),
        }
    }
}
