//! The prefix cache over one run: its misses by who sent them, and how long it keeps a prefix.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::groups::Groups;
use crate::record::{PrefixVerdict, Record};
use crate::stats::CacheTotals;

/// As many as can be configured.
const MAX_LABELS: usize = 16;

/// Where each class of idle time begins, in seconds. The hosted APIs keep a prefix for 5 minutes,
/// or for an hour.
pub const IDLE_CLASSES: [(u64, &str); 8] = [
    (0, "under 10 s"),
    (10, "10 s to 30 s"),
    (30, "30 s to 1 min"),
    (60, "1 to 2 min"),
    (120, "2 to 5 min"),
    (300, "5 to 10 min"),
    (600, "10 min to 1 h"),
    (3600, "over 1 h"),
];

#[derive(Debug, Clone, Copy, Default)]
pub struct IdleClass {
    pub requests: u64,
    pub hits: u64,
}

pub struct CacheReport {
    pub overall: CacheTotals,
    /// The sizes that an engine last reported.
    pub cache_tokens: Option<u64>,
    pub block_size: Option<u32>,
    pub is_enabled: Option<bool>,
    by_client: Groups<CacheTotals>,
    by_label: BTreeMap<SmolStr, Groups<CacheTotals>>,
    pub by_idle_time: [IdleClass; IDLE_CLASSES.len()],
}

fn groups_by(key: &str) -> Option<Groups<CacheTotals>> {
    Some(Groups::starting_from(key.parse().ok()?, CacheTotals::default()))
}

impl Default for CacheReport {
    fn default() -> Self {
        Self {
            overall: CacheTotals::default(),
            cache_tokens: None,
            block_size: None,
            is_enabled: None,
            by_client: groups_by("client").expect("client is a key"),
            by_label: BTreeMap::new(),
            by_idle_time: Default::default(),
        }
    }
}

impl CacheReport {
    pub fn add(&mut self, record: &Record) {
        self.overall.add(record);
        let state = record.engine_state.as_deref();
        self.cache_tokens = state.and_then(|state| state.cache_tokens).or(self.cache_tokens);
        self.block_size = state.and_then(|state| state.block_size).or(self.block_size);
        self.is_enabled = state.and_then(|state| state.cache_enabled).or(self.is_enabled);
        let Some(prefix) = &record.prefix else { return };
        self.by_client.entry(record).add(record);
        for name in record.labels.keys() {
            if !self.by_label.contains_key(name) && self.by_label.len() < MAX_LABELS {
                let groups = groups_by(&format!("label.{name}"));
                self.by_label.extend(groups.map(|groups| (name.clone(), groups)));
            }
            self.by_label.get_mut(name).into_iter().for_each(|it| it.entry(record).add(record));
        }
        if let Some(idle) = prefix.idle_ms
            && matches!(prefix.verdict, PrefixVerdict::Reused | PrefixVerdict::NotReused)
        {
            let class =
                IDLE_CLASSES.partition_point(|&(from, _)| from as f64 <= idle.seconds()) - 1;
            self.by_idle_time[class].requests += 1;
            self.by_idle_time[class].hits += u64::from(prefix.verdict == PrefixVerdict::Reused);
        }
    }

    /// The client and then each label, with their values by missed tokens, most first.
    pub fn breakdowns(&self) -> impl Iterator<Item = (&str, Vec<(&str, &CacheTotals)>)> {
        [&self.by_client].into_iter().chain(self.by_label.values()).map(|groups| {
            let mut rows: Vec<_> =
                groups.iter().map(|(group, it)| (groups.title(group), it)).collect();
            rows.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.all_misses().tokens));
            (&*groups.key.name, rows)
        })
    }
}
