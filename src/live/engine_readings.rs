//! What one engine has lately said of itself, kept until the requests of that time have ended.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::record::{EngineCounts, EngineState, Record, ServerKind};

/// An hour of them.
const MAX_READINGS: usize = 3600;

/// One answer of the engine's.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reading {
    /// The gauges. Its `counted` holds the counters as they stand.
    pub state: EngineState,
    /// By loaded model, for an engine that has several.
    pub cpu_shares: Vec<(String, f64)>,
}

#[derive(Default)]
pub struct EngineReadings(Mutex<Readings>);

#[derive(Default)]
struct Readings {
    /// Their counters go on rising when the engine restarts.
    history: VecDeque<(Instant, EngineState)>,
    cpu_shares: Vec<(String, f64)>,
    /// The counters as far as records have carried them.
    carried: Option<EngineCounts>,
    seen: Traffic,
}

/// What the replies show of the upstream.
#[derive(Debug, Clone, Default)]
pub struct Traffic {
    pub server: ServerKind,
    replica: Option<Arc<str>>,
    pub has_replicas: bool,
}

impl EngineReadings {
    fn lock(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, at: Instant, Reading { state, cpu_shares }: Reading) {
        let readings = &mut *self.lock();
        if readings.history.len() == MAX_READINGS {
            readings.history.pop_front();
        }
        readings.history.push_back((at, state));
        readings.cpu_shares = cpu_shares;
        readings.carried.get_or_insert(state.counted);
    }

    pub fn clear(&self) {
        self.lock().history.clear();
    }

    pub fn traffic(&self) -> Traffic {
        self.lock().seen.clone()
    }

    /// The state for a request that has just ended.
    pub fn join(&self, start: Instant, record: &Record) -> Option<EngineState> {
        let Readings { history, cpu_shares, carried, seen } = &mut *self.lock();
        seen.server = Some(ServerKind::of_reply(record))
            .filter(|&server| server != ServerKind::Unknown)
            .unwrap_or(seen.server);
        if let Some(replica) = &record.replica {
            seen.has_replicas |= seen.replica.get_or_insert_with(|| replica.clone()) != replica;
        }
        let &(_, latest) = history.back().filter(|_| !seen.has_replicas)?;
        let end = start + record.duration_ms;
        let first = history.partition_point(|&(at, _)| at < start);
        let during = || history.range(first..).take_while(|it| it.0 <= end).map(|it| &it.1);
        let mut unseen = Vec::from_iter(during().filter_map(|it| it.unseen_requests));
        unseen.sort_unstable();
        let before = history.get(first.saturating_sub(1)).and_then(|it| it.1.counted.preemptions);
        let after = during().last().and_then(|it| it.counted.preemptions);
        // Ollama adds the tag that a request leaves out.
        let is_own =
            |name: &str| [Some(name), name.strip_suffix(":latest")].contains(&record.model());
        let carried = carried.replace(latest.counted).unwrap_or_default();
        Some(EngineState {
            running: during().filter_map(|it| it.running).max(),
            waiting: during().filter_map(|it| it.waiting).max(),
            kv_usage: during().filter_map(|it| it.kv_usage).reduce(f64::max),
            preemptions: after
                .zip(before)
                .map(|(after, before)| after.saturating_sub(before) as u32),
            unseen_requests: unseen.get(unseen.len().saturating_sub(1) / 2).copied(),
            cpu_share: cpu_shares.iter().find(|(name, _)| is_own(name)).map(|it| it.1),
            counted: latest.counted.zip_with(carried, u64::saturating_sub),
            ..latest
        })
    }
}
