//! What the join learns from all the records before it judges the first.

use std::collections::{HashMap, HashSet};

use super::request::{JoinedRequest, process_of};
use crate::analysis::CacheGranularity;
use crate::record::{PrefixVerdict, Record, key_of};

/// Each takes about 60 bytes.
const MAX_CACHES: usize = 100_000;
/// Each takes about 10 bytes.
const MAX_UNSTABLE_SESSIONS: usize = 900_000;

#[derive(Default)]
pub struct Hindsight {
    first_process: Option<u64>,
    pub(super) has_several_processes: bool,
    /// By engine and model.
    granularities: HashMap<(u64, u64), CacheGranularity>,
    /// Some process saw these sessions change their prompt.
    unstable_sessions: HashSet<u64>,
}

impl Hindsight {
    pub fn learn(&mut self, record: &Record) {
        let process = process_of(record);
        self.has_several_processes |= *self.first_process.get_or_insert(process) != process;
        if !JoinedRequest::is_linkable(record) {
            return;
        }
        let prefix = record.prefix.as_ref();
        if let Some(cached @ 1..) = record.cached_input_tokens {
            let cache = (record.engine_key(), key_of(&record.request_model));
            if self.granularities.len() < MAX_CACHES || self.granularities.contains_key(&cache) {
                let reusable = prefix.and_then(|prefix| prefix.reusable_tokens).unwrap_or(0);
                self.granularities.entry(cache).or_default().observe(cached, reusable);
            }
        }
        if prefix.is_some_and(|prefix| prefix.verdict == PrefixVerdict::PromptChanged)
            && self.unstable_sessions.len() < MAX_UNSTABLE_SESSIONS
        {
            self.unstable_sessions.extend(record.session.as_ref().map(|it| key_of(&it.id)));
        }
    }

    pub(super) fn granularity(&self, request: &JoinedRequest) -> CacheGranularity {
        self.granularities.get(&(request.engine, request.model)).copied().unwrap_or_default()
    }

    pub(super) fn is_stable(&self, session: &str) -> bool {
        !self.unstable_sessions.contains(&key_of(session))
    }

    pub(super) fn is_full(&self) -> bool {
        self.granularities.len() == MAX_CACHES
            || self.unstable_sessions.len() == MAX_UNSTABLE_SESSIONS
    }
}
