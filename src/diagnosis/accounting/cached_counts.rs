//! Reads a cached count as its server means it: some leave out a zero, and some write one always.

use std::num::NonZeroUsize;

use lru::LruCache;

use super::accountant::UpstreamKey;
use super::visit::name_hash;
use crate::record::{Api, Outcome, Record, ServerKind};

const MAX_SOURCES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// After this many in a row, the server has more likely stopped counting than stopped hitting.
const MAX_OMISSIONS: u32 = 32;
/// From a server of unknown kind, it takes this many hits and no zero to show that it omits zeros.
const MIN_HITS: u32 = 3;

#[derive(Default, Clone, Copy)]
struct Habits {
    hits: u32,
    writes_zero: bool,
    omissions: u32,
}

pub struct CachedCounts(LruCache<(UpstreamKey, Api, u32), Habits>);

impl Default for CachedCounts {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_SOURCES))
    }
}

impl CachedCounts {
    pub fn learn(&mut self, upstream: UpstreamKey, record: &Record) {
        let Some(cached) = record.cached_input_tokens else { return };
        let habits = self.0.get_or_insert_mut(source(upstream, record), Habits::default);
        habits.hits = habits.hits.saturating_add((cached > 0).into());
        habits.writes_zero |= cached == 0 && record.breakdown.is_none();
    }

    pub fn correct(&mut self, upstream: UpstreamKey, record: &mut Record) {
        // A stream that broke off may have had its count still to come.
        if record.input_tokens.is_none() || record.outcome != Outcome::Completed {
            return;
        }
        let mut unknown = Habits::default();
        let habits = self.0.get_mut(&source(upstream, record)).unwrap_or(&mut unknown);
        habits.omissions =
            record.cached_input_tokens.map_or(habits.omissions.saturating_add(1), |_| 0);
        if record.cached_input_tokens.is_some_and(|count| count > 0 || habits.hits > 0) {
            return;
        }
        let server = ServerKind::of_reply(record);
        let is_known_to_omit = record.api == Api::AnthropicMessages || server.is_self_hosted();
        let is_shown = habits.hits >= if is_known_to_omit { 1 } else { MIN_HITS };
        let omits_zero = record.api == Api::Gemini
            || is_shown && !habits.writes_zero && habits.omissions <= MAX_OMISSIONS;
        let has_placeholder = || match server {
            ServerKind::Ollama => record.api == Api::OpenAiResponses,
            ServerKind::Sglang => record.api != Api::SglangGenerate,
            _ => false,
        };
        record.cached_input_tokens = match record.cached_input_tokens {
            None if omits_zero => Some(0),
            Some(0) if habits.hits == 0 && has_placeholder() => None,
            count => count,
        };
    }
}

fn source(upstream: UpstreamKey, record: &Record) -> (UpstreamKey, Api, u32) {
    (upstream, record.api, name_hash(record.request_model.as_deref()))
}
