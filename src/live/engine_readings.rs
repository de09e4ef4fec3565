//! What one engine has lately said of itself, kept until the requests of that time have ended.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use smol_str::SmolStr;

use crate::record::{EngineCounts, EngineState, Feature, Modality, Record, ServerKind};

/// An hour of them.
const MAX_READINGS: usize = 3600;
/// A counter covers a request only if it was read this near to both of its ends.
const MAX_GAP: Duration = Duration::from_millis(2500);
/// An older reading says nothing of how the engine is set up now.
const MAX_AGE: Duration = Duration::from_secs(60);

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
    replica: Option<SmolStr>,
    pub has_replicas: bool,
    /// Whether some requests hold several sequences, each of which the engine counts.
    has_batches: bool,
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
        seen.has_batches |= record.api.modality() != Modality::Text
            || record.finish_reasons.len() > 1
            || record.features.is_some_and(|it| it.iter().any(|it| it == Feature::SeveralChoices));
        let &(_, latest) =
            history.back().filter(|it| !seen.has_replicas && it.0 + MAX_AGE >= start)?;
        let end = start + record.duration_ms;
        let first = history.partition_point(|&(at, _)| at < start);
        let during = || history.range(first..).take_while(|it| it.0 <= end).map(|it| &it.1);
        let mut unseen = Vec::from_iter(
            during().filter_map(|it| it.unseen_requests).filter(|_| !seen.has_batches),
        );
        unseen.sort_unstable();
        let near = |moment: Instant| {
            move |it: &&(Instant, EngineState)| it.0 <= moment + MAX_GAP && moment <= it.0 + MAX_GAP
        };
        let before = history.range(first.saturating_sub(1)..).take(2).find(near(start));
        let after = history.range(first..).take_while(|it| it.0 <= end).last().filter(near(end));
        let [before, after] = [before, after].map(|it| it?.1.counted.preemptions);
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
