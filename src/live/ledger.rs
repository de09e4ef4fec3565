//! The last hour's requests, from which the page's findings and the lost time are drawn.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::diagnosis::{FindingKind, Ledger, Row, Traffic};
use crate::record::{Record, SpanId};

/// About 3 MB. Beyond it, the findings come from a sample that favours the latest requests.
const MAX_ROWS: usize = 4096;
const RETENTION: Duration = Duration::from_secs(3600);
/// Requests up to this age are about equally likely to stay in the sample.
const RECENT: Duration = Duration::from_secs(30);
/// A loss is counted this long after its request, by when its cause has shown as a rule.
const SETTLE_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub struct Ended {
    pub at: Instant,
    pub proxy_index: usize,
}

/// In seconds, by proxy and cause.
pub type LostTime = BTreeMap<(usize, FindingKind), f64>;

pub struct LiveLedger {
    ledger: Mutex<Ledger<Ended>>,
    /// With the moment up to which requests have been counted.
    lost: Mutex<(Option<Instant>, LostTime)>,
}

impl Default for LiveLedger {
    fn default() -> Self {
        Self { ledger: Mutex::new(Ledger::new(MAX_ROWS)), lost: Mutex::default() }
    }
}

impl LiveLedger {
    fn lock(&self) -> MutexGuard<'_, Ledger<Ended>> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, now: Instant, record: &Record) {
        let mut ledger = self.lock();
        ledger.add(record, Ended { at: now, proxy_index: record.context.proxy_index });
        ledger.thin(|ended| 1.0 / (now.saturating_duration_since(ended.at) + RECENT).as_secs_f32());
    }

    fn rows(&self, now: Instant) -> Vec<Row<Ended>> {
        let mut ledger = self.lock();
        ledger.retain(|ended| now.saturating_duration_since(ended.at) < RETENTION);
        ledger.rows().to_vec()
    }

    /// All that is held. Those that `selects` takes, by their end and their model, are selected.
    pub fn traffic(&self, now: Instant, selects: impl Fn(Ended, Option<&str>) -> bool) -> Traffic {
        let rows = self.rows(now).into_iter();
        rows.map(|row| row.selected_if(|it| selects(it.tag, it.model()))).collect()
    }

    /// Counts the losses that have settled since the last call, and returns the sums so far.
    /// If no request is open, no cause has yet to show.
    pub fn lost_time(&self, now: Instant, is_idle: bool) -> LostTime {
        let (counted, sums) = &mut *self.lost.lock().unwrap_or_else(PoisonError::into_inner);
        let settled = if is_idle { Some(now) } else { now.checked_sub(SETTLE_TIME) };
        let (rows, until) = (self.rows(now), settled.max(*counted));
        let is_due = |row: &&Row<Ended>| (*counted..until).contains(&Some(row.tag.at));
        let due: ahash::HashMap<SpanId, usize> =
            rows.iter().filter(is_due).map(|row| (row.id(), row.tag.proxy_index)).collect();
        *counted = until;
        if !due.is_empty() {
            let traffic: Traffic = rows.into_iter().map(|row| row.selected_if(|_| true)).collect();
            for loss in traffic.losses() {
                if let Some(&proxy) = due.get(&loss.request) {
                    *sums.entry((proxy, loss.kind)).or_default() += loss.seconds;
                }
            }
        }
        sums.clone()
    }
}
