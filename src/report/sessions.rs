//! A run's sessions: a summary of each, or the turns of one.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use jiff::Timestamp;
use lru::LruCache;
use serde::Serialize;
use smol_str::SmolStr;

use crate::record::{Micros, Outcome, Record, SessionSource, SpanId};

/// A session takes about 400 bytes, and a request that may begin one about 250.
pub const MAX_SESSIONS: usize = 100_000;
const MAX_POSSIBLE_FIRST_TURNS: NonZeroUsize = NonZeroUsize::new(200_000).unwrap();
pub const MAX_LISTED_TURNS: usize = 10_000;

/// A request's place in the main line, with its input count.
type ContextSize = (Timestamp, u64);

#[derive(Debug, Clone, Default)]
struct SessionTotals {
    start: Option<Timestamp>,
    requests: u64,
    turns: u64,
    retries: u64,
    model_time: Micros,
    think_time: Option<Micros>,
    first_context: Option<ContextSize>,
    last_context: Option<ContextSize>,
    missed_tokens: Option<u64>,
}

impl SessionTotals {
    fn of(record: &Record) -> Self {
        let is_main_line = record.session.as_ref().is_none_or(|session| session.thread.is_none());
        let context = record.input_tokens.filter(|_| is_main_line).map(|it| (record.start, it));
        Self {
            start: Some(record.start),
            requests: 1,
            turns: is_main_line.into(),
            retries: 0,
            model_time: record.duration_ms,
            think_time: record.session.as_ref().filter(|_| is_main_line).and_then(|it| it.think_ms),
            first_context: context,
            last_context: context,
            missed_tokens: record.prefix.as_ref().and_then(|prefix| prefix.missed_tokens),
        }
    }

    fn merge(&mut self, other: Self) {
        fn both<T>(a: Option<T>, b: Option<T>, join: fn(T, T) -> T) -> Option<T> {
            a.into_iter().chain(b).reduce(join)
        }
        *self = Self {
            start: both(self.start, other.start, Ord::min),
            requests: self.requests + other.requests,
            turns: self.turns + other.turns,
            retries: self.retries + other.retries,
            model_time: self.model_time + other.model_time,
            think_time: both(self.think_time, other.think_time, std::ops::Add::add),
            first_context: both(self.first_context, other.first_context, Ord::min),
            last_context: both(self.last_context, other.last_context, Ord::max),
            missed_tokens: both(self.missed_tokens, other.missed_tokens, u64::saturating_add),
        };
    }
}

struct SessionEntry {
    source: SessionSource,
    client: Option<SmolStr>,
    totals: SessionTotals,
    /// The thread and number of the latest request, if it failed.
    failed_turn: Option<(Option<Arc<str>>, u32)>,
}

#[derive(Serialize)]
pub struct SessionSummary<'a> {
    pub id: &'a str,
    pub source: SessionSource,
    pub client: Option<&'a str>,
    #[serde(serialize_with = "as_text")]
    pub start: Timestamp,
    pub requests: u64,
    pub turns: u64,
    pub model_ms: Micros,
    pub think_ms: Option<Micros>,
    pub first_input_tokens: Option<u64>,
    pub last_input_tokens: Option<u64>,
    pub missed_tokens: Option<u64>,
    pub retries: u64,
}

fn as_text<S: serde::Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}

pub struct SessionTable {
    sessions: HashMap<Arc<str>, SessionEntry>,
    /// The first request of an inferred session has no `session`, so any such request may be one.
    possible_first_turns: LruCache<SpanId, SessionTotals>,
    /// The requests of the sessions that found no room.
    pub unlisted_requests: u64,
}

impl Default for SessionTable {
    fn default() -> Self {
        Self {
            sessions: HashMap::new(),
            possible_first_turns: LruCache::sparse(MAX_POSSIBLE_FIRST_TURNS),
            unlisted_requests: 0,
        }
    }
}

impl SessionTable {
    pub fn add(&mut self, record: &Record) {
        let mut totals = SessionTotals::of(record);
        let Some(session) = &record.session else {
            // Logs may be given in any order.
            match self.sessions.get_mut(record.span_id.to_string().as_str()) {
                Some(entry) => entry.totals.merge(totals),
                None => drop(self.possible_first_turns.put(record.span_id, totals)),
            }
            return;
        };
        if self.sessions.len() == MAX_SESSIONS && !self.sessions.contains_key(&session.id) {
            self.unlisted_requests += 1;
            return;
        }
        let entry = self.sessions.entry(session.id.clone()).or_insert_with(|| SessionEntry {
            source: session.source,
            client: record.client.clone(),
            totals: SpanId::from_hex(&session.id)
                .and_then(|first| self.possible_first_turns.pop(&first))
                .unwrap_or_default(),
            failed_turn: None,
        });
        let turn = Some((session.thread.clone(), session.turn));
        if record.retry_count > Some(0) || entry.failed_turn == turn {
            (totals.retries, totals.turns, totals.think_time) = (1, 0, None);
        }
        entry.failed_turn = turn.filter(|_| record.outcome != Outcome::Completed);
        entry.totals.merge(totals);
    }

    /// In the order in which they began.
    pub fn summaries(&self) -> Vec<SessionSummary<'_>> {
        let summaries = self.sessions.iter().map(|(id, entry)| {
            let totals = &entry.totals;
            SessionSummary {
                id,
                source: entry.source,
                client: entry.client.as_deref(),
                start: totals.start.unwrap_or_default(),
                requests: totals.requests,
                turns: totals.turns,
                model_ms: totals.model_time,
                think_ms: totals.think_time,
                first_input_tokens: totals.first_context.map(|(_, tokens)| tokens),
                last_input_tokens: totals.last_context.map(|(_, tokens)| tokens),
                missed_tokens: totals.missed_tokens,
                retries: totals.retries,
            }
        });
        let mut summaries: Vec<_> = summaries.collect();
        summaries.sort_by_key(|summary| (summary.start, summary.id));
        summaries
    }
}
