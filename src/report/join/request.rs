//! What the join keeps of a record.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::record::is_local;
use crate::record::{Micros, Outcome, Prefix, PrefixHashes, Record, Session, SpanId};

pub struct JoinedRequest {
    pub span_id: SpanId,
    pub process: u64,
    pub proxy: u64,
    pub engine: u64,
    pub model: u64,
    /// These times are in microseconds since 1970, by each writer's own clock.
    pub start: i64,
    /// When the engine had processed the prompt, if it did.
    pub processed: Option<i64>,
    pub end: i64,
    pub input_tokens: Option<u64>,
    /// The same, or failing that a guess that serves only to tell large from small.
    pub size: u64,
    pub cached_tokens: Option<u64>,
    pub session: Option<Session>,
    pub prefix: Option<Prefix>,
}

pub fn key_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl JoinedRequest {
    /// `None` for a record that nothing could link to another process's.
    pub fn new(record: Record) -> Option<Self> {
        let has_hashes = record.prefix.as_ref().is_some_and(|prefix| prefix.hashes.is_some());
        if record.session.is_none() && !has_hashes {
            return None;
        }
        let start = record.start.as_microsecond();
        let at = |time: Micros| start.saturating_add_unsigned(time.micros());
        let is_answered = record.outcome == Outcome::Completed || record.input_tokens > Some(0);
        let upstream = record.upstream.as_deref();
        let host = upstream.is_none_or(is_local).then_some(&record.instance);
        Some(Self {
            span_id: record.span_id,
            process: key_of((&record.instance, record.pid)),
            proxy: key_of(&record.proxy),
            engine: key_of((host, upstream, &record.replica)),
            model: key_of(&record.request_model),
            start,
            processed: record.ttft_ms.or(is_answered.then_some(record.duration_ms)).map(at),
            end: at(record.duration_ms),
            input_tokens: record.input_tokens,
            size: record.input_tokens.unwrap_or(record.request_bytes / 4).min(u32::MAX.into()),
            cached_tokens: record.cached_input_tokens,
            session: record.session,
            prefix: record.prefix,
        })
    }

    pub fn hashes(&self) -> Option<&PrefixHashes> {
        self.prefix.as_ref()?.hashes.as_deref()
    }

    pub fn was_processed_by(&self, time: i64) -> bool {
        self.processed.is_some_and(|processed| processed <= time)
    }
}
