//! The requests that findings are drawn from, in bounded memory.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use super::entry::{Entry, Link, Origin};
use super::samples::push_bounded;
use crate::record::{Outcome, Record, SpanId};

/// An unusual request is this many times as likely to stay in the sample.
const UNUSUAL_WEIGHT: f32 = 32.0;
const MAX_ORIGINS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_FAILURES: usize = 64;

/// One request, which stands for `weight` requests like it.
#[derive(Debug, Clone)]
pub struct Row<T> {
    /// Held in place, since a diagnosis makes dozens of passes over the rows.
    pub entry: Entry,
    pub weight: f32,
    pub tag: T,
}

/// Holds every request until it is full, and a weighted sample of them from then on.
pub struct Ledger<T> {
    rows: Vec<Row<T>>,
    capacity: usize,
    links: LruCache<SpanId, Link, ahash::RandomState>,
    origins: LruCache<u64, Arc<Origin>>,
    /// The latest requests that did not complete, with their sizes.
    failures: VecDeque<(SpanId, u64)>,
    /// Seeded, so that a log gives the same report each time.
    random: fastrand::Rng,
}

impl<T> Ledger<T> {
    pub fn new(capacity: usize) -> Self {
        let links = NonZeroUsize::new(capacity / 2).unwrap_or(NonZeroUsize::MIN);
        let mut links_by_id = LruCache::unbounded_with_hasher(Default::default());
        links_by_id.resize(links);
        Self {
            rows: Vec::with_capacity(capacity),
            capacity,
            links: links_by_id,
            origins: LruCache::sparse(MAX_ORIGINS),
            failures: VecDeque::new(),
            random: fastrand::Rng::with_seed(1),
        }
    }

    pub fn add(&mut self, record: &Record, tag: T) {
        let entry = self.entry(record);
        self.links.get_or_insert(record.span_id, Link::default).set(entry.profile.clone()).ok();
        if record.outcome != Outcome::Completed {
            push_bounded(&mut self.failures, (record.span_id, record.request_bytes), MAX_FAILURES);
        }
        self.rows.push(Row { entry, weight: 1.0, tag });
    }

    fn entry(&mut self, record: &Record) -> Entry {
        let new = || Arc::new(Origin::of(record));
        let origin = self.origins.get_or_insert(Origin::key_of(record), new).clone();
        let link = |id| self.links.get_or_insert(id, Link::default).clone();
        let mut entry = Entry::new(record, origin, link);
        // Another process may have seen the earlier attempt, or a release without the note.
        let shared = record.prefix.as_ref().and_then(|prefix| prefix.shared_with);
        entry.is_repeat |=
            shared.is_some_and(|id| self.failures.contains(&(id, record.request_bytes)));
        entry
    }

    /// Makes room if there is none. A row with a larger `interest` is likelier to stay.
    pub fn thin(&mut self, interest: impl Fn(&T) -> f32) {
        if self.rows.len() < self.capacity {
            return;
        }
        let interest = |row: &Row<T>| {
            interest(&row.tag) * if row.entry.is_unusual() { UNUSUAL_WEIGHT } else { 1.0 }
        };
        let masses: Vec<_> = self.rows.iter().map(|row| row.weight * interest(row)).collect();
        let kept = |level: f32| masses.iter().map(|mass| (mass / level).min(1.0)).sum::<f32>();
        let mut level = masses.iter().copied().fold(f32::MAX, f32::min).max(f32::MIN_POSITIVE);
        while kept(level) > 0.75 * self.capacity as f32 {
            level *= 1.5;
        }
        let mut masses = masses.iter();
        self.rows.retain_mut(|row| {
            let chance = masses.next().map_or(1.0, |mass| (mass / level).min(1.0));
            row.weight /= chance;
            self.random.f32() < chance
        });
    }

    pub fn rows(&self) -> &[Row<T>] {
        &self.rows
    }

    pub fn into_rows(self) -> Vec<Row<T>> {
        self.rows
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.rows.retain(|row| keep(&row.tag));
    }
}

impl<T> Row<T> {
    pub fn id(&self) -> SpanId {
        self.entry.profile.id
    }

    pub fn model(&self) -> Option<&str> {
        self.entry.origin().model.as_deref()
    }

    /// The row as a diagnosis takes it. One that is not selected still explains the others.
    pub fn selected_if(self, selects: impl FnOnce(&Self) -> bool) -> Row<bool> {
        let selected = selects(&self);
        Row { entry: self.entry, weight: self.weight, tag: selected }
    }
}
