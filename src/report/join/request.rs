//! What the join keeps of a record.

use crate::record::{Micros, Outcome, Prefix, PrefixHashes, Record, Session, SpanId, key_of};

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

pub fn process_of(record: &Record) -> u64 {
    key_of((&record.instance, record.pid))
}

impl JoinedRequest {
    /// Whether anything could link the record to another process's.
    pub fn is_linkable(record: &Record) -> bool {
        record.session.is_some() || record.prefix.as_ref().is_some_and(|it| it.hashes.is_some())
    }

    pub fn new(record: &Record) -> Option<Self> {
        if !Self::is_linkable(record) {
            return None;
        }
        let start = record.start.as_microsecond();
        let at = |time: Micros| start.saturating_add_unsigned(time.micros());
        let is_answered = record.outcome == Outcome::Completed || record.input_tokens > Some(0);
        Some(Self {
            span_id: record.span_id,
            process: process_of(record),
            proxy: key_of(&record.proxy),
            engine: record.engine_key(),
            model: key_of(&record.request_model),
            start,
            processed: record.ttft_ms.or(is_answered.then_some(record.duration_ms)).map(at),
            end: at(record.duration_ms),
            input_tokens: record.input_tokens,
            size: record.input_tokens.unwrap_or(record.request_bytes / 4).min(u32::MAX.into()),
            cached_tokens: record.cached_input_tokens,
            session: record.session.clone(),
            prefix: record.prefix.clone(),
        })
    }

    /// Drops the hashes that later requests are not compared with.
    pub fn shrink(&mut self) {
        if let Some(hashes) = self.prefix.as_mut().and_then(|prefix| prefix.hashes.as_mut()) {
            hashes.starts = Vec::new();
            hashes.conversation = hashes.conversation.iter().copied().take(2).collect();
        }
    }

    /// About how much memory it takes once it has shrunk.
    pub fn bytes(&self) -> usize {
        const HASHES_AND_INDEXES: usize = 200;
        let names = self.session.iter().flat_map(|it| it.thread.iter().chain([&it.id]));
        size_of::<Self>() + HASHES_AND_INDEXES + names.map(|name| name.len()).sum::<usize>()
    }

    pub fn hashes(&self) -> Option<&PrefixHashes> {
        self.prefix.as_ref()?.hashes.as_deref()
    }

    pub fn was_processed_by(&self, time: i64) -> bool {
        self.processed.is_some_and(|processed| processed <= time)
    }
}
