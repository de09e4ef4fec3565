//! What the engine's own figures say about the requests of one finding.

use std::collections::BTreeSet;

use super::entry::Entry;
use super::ledger::Row;
use super::samples::{commonest, median};
use crate::record::EngineState;

/// Medians over the requests that suffered, each of which has its highest values.
#[derive(Debug, Clone, Copy)]
pub struct EngineEvidence {
    pub waiting: Option<f64>,
    pub kv_usage: Option<f64>,
    pub unseen_requests: Option<f64>,
    pub cpu_share: Option<f64>,
    pub slots: Option<u32>,
    /// The commonest number of running requests, and the share of the readings that had it.
    pub running: Option<(u32, f64)>,
    /// Of all the selected requests' engines that these suffered on.
    pub preemptions: Option<u64>,
}

impl EngineEvidence {
    /// `None` unless most of the requests have the engine's state.
    pub fn of(victims: &[&Entry], rows: &[Row<bool>]) -> Option<Self> {
        let states = || victims.iter().filter_map(|entry| entry.engine_state.as_deref());
        if states().count() * 2 <= victims.len() {
            return None;
        }
        let typical = |figure: fn(&EngineState) -> Option<f64>| median(states().filter_map(figure));
        let engines: BTreeSet<_> = victims.iter().map(|entry| entry.origin().engine).collect();
        let rows = rows.iter().filter(|it| it.tag && engines.contains(&it.entry.origin().engine));
        let preemptions = rows.filter_map(|row| {
            Some(
                row.entry.engine_state.as_ref()?.counted.preemptions? as f64
                    * f64::from(row.weight),
            )
        });
        Some(Self {
            waiting: typical(|it| it.waiting.map(f64::from)),
            kv_usage: typical(|it| it.kv_usage),
            unseen_requests: typical(|it| it.unseen_requests.map(f64::from)),
            cpu_share: typical(|it| it.cpu_share),
            slots: states().find_map(|it| it.slots),
            running: commonest(states().filter_map(|it| Some((it.running?, 1.0)))),
            preemptions: preemptions.reduce(|a, b| a + b).map(|sum| sum.round() as u64),
        })
    }
}
