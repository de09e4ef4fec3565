//! Which finished requests the live page can still list.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::buckets::{ModelKey, RetainedRecord, relocate};
use crate::record::{Finish, Note, Outcome, Record};

/// A record takes about 1 KiB.
pub const MAX_RECORDS: usize = 2000;
/// Healthy requests are much alike, so more of them would add little.
const MAX_HEALTHY_PER_CLASS: usize = 250;
/// When space runs out, a failed or noted class may be this many times as large as a healthy one.
const HEALTHY_WEIGHT: usize = 4;

/// Requests that ended in the same way. Each class has its own queue, so a busy model or a common
/// note cannot push out a rare failure.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct RetentionClass {
    model: ModelKey,
    outcome: Outcome,
    status: Option<u16>,
    finish: Option<Finish>,
    notes: Vec<Note>,
}

impl RetentionClass {
    fn is_healthy(&self) -> bool {
        self.outcome == Outcome::Completed && self.notes.is_empty()
    }
}

#[derive(Default)]
pub struct RecordStore {
    /// Oldest first. No queue is empty.
    queues: BTreeMap<RetentionClass, VecDeque<RetainedRecord>>,
    len: usize,
    /// How many records were ever added, which is the latest one's sequence number.
    pub added: u64,
}

impl RecordStore {
    pub fn add(&mut self, model: ModelKey, ended: u64, record: Arc<Record>) -> RetainedRecord {
        let class = RetentionClass {
            model,
            outcome: record.outcome,
            status: record.status,
            finish: record.finish,
            notes: record.notes.iter().collect(),
        };
        let healthy = class.is_healthy();
        let queue = self.queues.entry(class).or_default();
        self.added += 1;
        let retained = RetainedRecord { sequence: self.added, ended, record };
        queue.push_back(retained.clone());
        if healthy && queue.len() > MAX_HEALTHY_PER_CLASS {
            queue.pop_front();
        } else if self.len < MAX_RECORDS {
            self.len += 1;
        } else {
            self.evict_from_largest_class();
        }
        retained
    }

    fn evict_from_largest_class(&mut self) {
        let largest = self.queues.iter_mut().max_by_key(|(class, queue)| {
            let weight = if class.is_healthy() { HEALTHY_WEIGHT } else { 1 };
            // A class gives up its last record only when no other class has one to spare.
            let spare = (queue.len() - 1) * weight;
            (spare, Reverse(queue.front().map(|oldest| oldest.sequence)))
        });
        let Some((class, queue)) = largest else { return };
        queue.pop_front();
        if queue.is_empty() {
            let class = class.clone();
            self.queues.remove(&class);
        } else if queue.capacity() > 4 * queue.len() {
            queue.shrink_to_fit();
        }
    }

    /// Relocates the records that ended in or after `second`.
    pub fn relocate_since(&mut self, second: u64) {
        for queue in self.queues.values_mut() {
            let recent = queue.iter_mut().rev().take_while(|retained| retained.ended >= second);
            recent.for_each(|retained| relocate(&mut retained.record));
        }
    }

    /// Drops the records that ended before `second`.
    pub fn expire(&mut self, second: u64) {
        self.queues.retain(|_, queue| {
            queue.retain(|retained| retained.ended >= second);
            queue.shrink_to_fit();
            !queue.is_empty()
        });
        self.len = self.queues.values().map(VecDeque::len).sum();
    }

    /// In no particular order.
    pub fn to_vec(&self) -> Vec<RetainedRecord> {
        self.queues.values().flatten().cloned().collect()
    }
}
