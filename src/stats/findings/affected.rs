//! Whose requests a finding is mostly about.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::record::Record;
use crate::text::clip;

/// With this many counters, the summary of Misra and Gries keeps every value that most requests
/// have, unless they carry a dozen other values that never repeat.
const MAX_VALUES: usize = 24;
const MAX_VALUE_BYTES: usize = 64;
const MAX_NAMED: usize = 3;

const ORIGIN_KEYS: [&str; 3] = ["proxy", "instance", "upstream"];
/// One of two equal servers has half of any finding, so a bare majority says nothing.
const MIN_ORIGIN_SHARE: f64 = 0.8;

fn origin_of(record: &Record) -> [Option<&Arc<str>>; ORIGIN_KEYS.len()] {
    [Some(&record.proxy), Some(&record.instance), record.upstream.as_ref()]
}

/// Which of the origin keys vary over all the traffic. Every record has them, so one is worth
/// naming only then.
#[derive(Debug, Clone, Default)]
pub(super) struct Origins {
    first: [Option<Arc<str>>; ORIGIN_KEYS.len()],
    varies: [bool; ORIGIN_KEYS.len()],
}

impl Origins {
    pub fn add(&mut self, record: &Record) {
        self.compare(origin_of(record));
    }

    pub fn merge(&mut self, other: &Self) {
        self.compare(other.first.each_ref().map(Option::as_ref));
        self.varies.iter_mut().zip(other.varies).for_each(|(own, other)| *own |= other);
    }

    fn compare(&mut self, values: [Option<&Arc<str>>; ORIGIN_KEYS.len()]) {
        for ((first, varies), value) in self.first.iter_mut().zip(&mut self.varies).zip(values) {
            *varies |=
                value.is_some_and(|value| first.get_or_insert_with(|| value.clone()) != value);
        }
    }
}

/// The most frequent models, clients, labels, replicas and origins, each with a lower bound on its
/// count.
#[derive(Debug, Clone, Default)]
pub(super) struct Affected(Vec<ValueCount>);

#[derive(Debug, Clone)]
struct ValueCount {
    value: String,
    /// Its place in `ORIGIN_KEYS`, if it is an origin.
    origin: Option<usize>,
    /// Since the value got its counter.
    requests: u64,
    /// Falls whenever room is needed. At zero, the counter is given up.
    weight: u64,
}

impl Affected {
    pub fn add(&mut self, record: &Record) {
        let named = [("model", record.model()), ("replica", record.replica.as_deref())];
        let named = named.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let labels = record.labels.iter().map(|(key, value)| (&**key, &**value));
        let client = record.client.as_deref().map(|client| ("client", client));
        let text =
            |key, value| [clip(key, MAX_VALUE_BYTES), clip(value, MAX_VALUE_BYTES)].join(" ");
        for (place, (key, value)) in ORIGIN_KEYS.into_iter().zip(origin_of(record)).enumerate() {
            value.into_iter().for_each(|value| self.count(&text(key, value), Some(place), 1));
        }
        for (key, value) in named.chain(labels).chain(client) {
            self.count(&text(key, value), None, 1);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|it| self.count(&it.value, it.origin, it.requests));
    }

    fn count(&mut self, value: &str, origin: Option<usize>, requests: u64) {
        if let Some(counter) = self.0.iter_mut().find(|counter| counter.value == value) {
            counter.requests += requests;
            counter.weight += requests;
            return;
        }
        self.0.push(ValueCount { value: value.into(), origin, requests, weight: requests });
        if self.0.len() > MAX_VALUES {
            let least = self.0.iter().map(|counter| counter.weight).min().unwrap_or(0);
            self.0.retain_mut(|counter| {
                counter.weight -= least;
                counter.weight > 0
            });
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.iter().map(|counter| size_of_val(counter) + counter.value.len()).sum()
    }

    /// A phrase like "mostly with model m and team search".
    pub fn describe(&self, requests: u64, origins: &Origins) -> Option<String> {
        // They often name the same server, so one is enough.
        let origin = self.0.iter().find(|counter| {
            counter.origin.is_some_and(|place| origins.varies[place])
                && counter.requests as f64 >= requests as f64 * MIN_ORIGIN_SHARE
        });
        let mut others = self.0.iter().filter(|counter| counter.origin.is_none()).peekable();
        origin.or(others.peek().copied())?;
        let others = others.filter(|counter| counter.requests * 2 > requests);
        let mut majority: Vec<_> = origin.into_iter().chain(others).collect();
        majority.truncate(MAX_NAMED);
        majority.sort_by_key(|counter| Reverse(counter.requests));
        let Some((ValueCount { value: last, requests: least, .. }, others)) = majority.split_last()
        else {
            return Some("spread across the traffic".into());
        };
        let others: Vec<_> = others.iter().map(|counter| counter.value.as_str()).collect();
        let list = if others.is_empty() {
            last.clone()
        } else {
            format!("{} and {last}", others.join(", "))
        };
        Some(format!("{}with {list}", if *least < requests { "mostly " } else { "" }))
    }
}
