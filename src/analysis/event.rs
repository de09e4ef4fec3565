//! What the forwarding threads tell the analysis thread.

use std::time::Instant;

use jiff::Timestamp;
use smol_str::SmolStr;

use crate::diagnosis::{Arrival, moment};
use crate::digest::ConversationFacts;
use crate::live::ProgressReader;
use crate::measure::LongGap;
use crate::record::{Api, Record, SpanId, TraceId};

/// One upstream, or one replica behind it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct EngineId {
    /// The position of the first proxy that has this upstream.
    pub upstream: usize,
    pub replica: Option<SmolStr>,
}

/// A request, from the end of its upload until its record is complete.
pub struct TrackedRequest {
    pub span_id: SpanId,
    pub trace_id: TraceId,
    pub proxy_index: usize,
    pub api: Api,
    /// As a rule, the replica is unknown until the response begins.
    pub engine: EngineId,
    pub start: Instant,
    /// The same by the wall clock, as the record has it.
    pub started_at: Timestamp,
    /// When the upload ended, which is when the engine could begin its work.
    pub sent: Instant,
    pub first_output: Option<Instant>,
    pub end: Option<Instant>,
    pub model: Option<SmolStr>,
    pub request_bytes: u64,
    pub streaming: bool,
    /// The estimated share of the prompt that the engine has not cached.
    pub uncached_share: f32,
    pub conversation: ConversationFacts,
    pub progress: ProgressReader,
}

impl TrackedRequest {
    /// Takes what the record holds so far.
    pub fn new(record: &Record, start: Instant) -> Self {
        Self {
            span_id: record.span_id,
            trace_id: record.trace_id,
            proxy_index: record.context.proxy_index,
            api: record.api,
            engine: EngineId { upstream: 0, replica: record.replica.clone() },
            start,
            started_at: record.start,
            sent: start + record.upload_ms.unwrap_or_default(),
            first_output: None,
            end: None,
            model: record.request_model.clone(),
            request_bytes: record.request_bytes,
            streaming: record.asked_for_stream(),
            uncached_share: 1.0,
            conversation: ConversationFacts::default(),
            progress: ProgressReader::default(),
        }
    }

    pub fn digest_bytes(&self) -> usize {
        self.conversation.digest.as_ref().map_or(0, |digest| digest.heap_bytes())
    }

    /// Leaves the prompt uncompared, which saves nearly all of the request's time and memory.
    pub fn drop_digest(&mut self) {
        self.conversation.is_over_limit |= self.conversation.digest.take().is_some();
    }

    /// A time as the diagnosis counts it.
    pub fn moment(&self, at: Instant) -> f64 {
        moment(self.started_at, at.saturating_duration_since(self.start).into())
    }

    pub fn upstream_key(&self) -> u64 {
        self.engine.upstream as u64
    }

    pub fn arrival(&self) -> Arrival<'_> {
        Arrival {
            id: self.span_id,
            sent: self.moment(self.sent),
            model: self.model.as_deref(),
            streaming: self.streaming,
            request_bytes: self.request_bytes,
            uncached_share: self.uncached_share,
        }
    }
}

/// A record, with the gaps that it carries to the histograms.
pub struct FinishedRequest {
    pub record: Box<Record>,
    pub gaps: Vec<u32>,
}

/// The events of one request come in this order.
pub enum RequestEvent {
    Started(Box<TrackedRequest>),
    /// The response's headers named the replica.
    Routed(SpanId, SmolStr),
    FirstOutput(SpanId, Instant),
    LongGap(SpanId, LongGap),
    Finished(FinishedRequest),
}
