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
/// A cache this full has too little left for a usual request to be admitted.
const FULL_KV_USAGE: f64 = 0.8;
/// Running requests stand at a limit if most readings show the same number.
const MIN_PLATEAU_SHARE: f64 = 0.7;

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
    /// The engine's own figures come first, where they decide.
    pub fn of(case: &Case) -> Self {
        let inferred = Self::inferred(case);
        let Some(seen) = case.engine else { return inferred };
        let slots = |slots| Self { limit: Some(Limit::Slots), slots: Some(slots), tokens: None };
        let plateau = seen.running.filter(|&(_, share)| share >= MIN_PLATEAU_SHARE).map(|it| it.0);
        let is_full = seen.kv_usage.map(|share| share >= FULL_KV_USAGE);
        let was_preempting = seen.preemptions.is_some_and(|it| it as f64 >= case.requests() / 20.0);
        match (plateau, is_full) {
            (Some(running), _) if seen.slots == Some(running) => slots(running),
            (_, Some(true)) if was_preempting || inferred.slots.is_none() => {
                Self { limit: Some(Limit::KvMemory), ..Self::default() }
            }
            _ if inferred.limit == Some(Limit::Prefills)
                || inferred.slots.is_some() && seen.unseen_requests < Some(1.0) =>
            {
                inferred
            }
            (Some(running), Some(false)) if seen.waiting >= Some(1.0) => slots(running),
            (_, Some(false)) if inferred.limit == Some(Limit::KvMemory) => Self::default(),
            _ => inferred,
        }
    }

    fn inferred(case: &Case) -> Self {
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
