//! A summary, or another aggregate, for each value of a key.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::key::RecordKey;
use crate::record::Record;
use crate::stats::{CardinalityLimiter, Summary, served};
use crate::text::clip;

/// A group with widely spread figures takes about 50 KiB.
pub const MAX_GROUPS: usize = 1000;
const MAX_FAILING_GROUPS: usize = 100;
/// A group's objectives take about 1 KiB, and up to 5 KiB more for each figure.
pub const MAX_JUDGED_GROUPS: usize = 10_000;
/// Four times what the proxy keeps by default.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Named(Arc<str>),
    /// The records that lack the key.
    Missing,
    /// The records whose value found no room.
    Other,
}

pub struct Groups<T = Summary> {
    pub key: RecordKey,
    limiter: CardinalityLimiter,
    /// Whether names that have only failed get less room than others.
    distrusts_failures: bool,
    /// What a new group starts as.
    empty: T,
    values: BTreeMap<Group, T>,
}

impl<T: Clone> Groups<T> {
    pub fn starting_from(key: RecordKey, empty: T) -> Self {
        let limiter = CardinalityLimiter::new(MAX_GROUPS, MAX_FAILING_GROUPS);
        Self { key, limiter, distrusts_failures: true, empty, values: BTreeMap::new() }
    }

    /// For a verdict, in which a group that only fails matters as much as any.
    pub fn judging(key: RecordKey, empty: T) -> Self {
        let limiter = CardinalityLimiter::new(MAX_JUDGED_GROUPS, 0);
        Self { key, limiter, distrusts_failures: false, empty, values: BTreeMap::new() }
    }

    /// Whether some value found no room.
    pub fn overflowed(&self) -> bool {
        self.values.contains_key(&Group::Other)
    }

    /// The aggregate of the group that `record` belongs to.
    pub fn entry(&mut self, record: &Record) -> &mut T {
        let group = self.key.of(record).map_or(Group::Missing, |name| {
            let is_trusted = !self.distrusts_failures || served(record);
            let admitted = self.limiter.admit(clip(&name, MAX_NAME_BYTES), is_trusted);
            admitted.map_or(Group::Other, Group::Named)
        });
        self.values.entry(group).or_insert_with(|| self.empty.clone())
    }

    pub fn get(&self, group: &Group) -> Option<&T> {
        self.values.get(group)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Group, &T)> {
        self.values.iter()
    }

    pub fn title<'a>(&self, group: &'a Group) -> &'a str {
        match group {
            Group::Named(name) if name.is_empty() => "(empty)",
            Group::Named(name) => name,
            Group::Missing => self.key.placeholder(),
            Group::Other => "(other)",
        }
    }
}

impl Groups {
    pub fn new(key: RecordKey) -> Self {
        Self::starting_from(key, Summary::default())
    }

    pub fn add(&mut self, record: &Record) {
        self.entry(record).add(record);
    }

    pub fn overall(&self) -> Summary {
        let mut overall = Summary::default();
        self.values.values().for_each(|summary| overall.merge(summary));
        overall
    }

    /// The named groups first, and the busiest of them first.
    pub fn sorted(&self) -> Vec<(&Group, &Summary)> {
        let mut groups: Vec<_> = self.values.iter().collect();
        groups.sort_by_key(|(group, summary)| {
            (!matches!(group, Group::Named(_)), Reverse(summary.counts.requests))
        });
        groups
    }
}
