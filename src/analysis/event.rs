//! What the forwarding threads tell the analysis thread.

use std::sync::Arc;
use std::time::Instant;

use crate::digest::ConversationFacts;
use crate::live::ProgressReader;
use crate::measure::LongGap;
use crate::record::{Api, Record, SpanId, TraceId};

/// One upstream, or one replica behind it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct EngineId {
    /// The position of the first proxy that has this upstream.
    pub upstream: usize,
    pub replica: Option<Arc<str>>,
}

/// A request, from the end of its upload until its record is complete.
pub struct TrackedRequest {
    pub span_id: SpanId,
    pub trace_id: TraceId,
    pub proxy_index: usize,
    pub api: Api,
    /// The replica is unknown until the response's headers arrive.
    pub engine: EngineId,
    pub start: Instant,
    /// When the upload ended, which is when the engine could begin its work.
    pub sent: Instant,
    pub first_output: Option<Instant>,
    pub end: Option<Instant>,
    pub model: Option<String>,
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
            engine: EngineId::default(),
            start,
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
    Routed(SpanId, Arc<str>),
    FirstOutput(SpanId, Instant),
    LongGap(SpanId, LongGap),
    Finished(FinishedRequest),
}
