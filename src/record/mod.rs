//! The record of one inference request, and its stored format: one JSON object per line.

mod breakdown;
mod context;
mod engine_state;
mod ids;
mod names;
mod pauses;
mod server;
mod session;
mod text;
mod time;

use std::collections::BTreeMap;
use std::hash::Hash;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use smol_str::SmolStr;

pub use breakdown::Breakdown;
pub use context::{
    Context, EngineFacts, LinkKind, Parameters, Parent, PauseScope, PromptCounts, PromptText,
    Release, SpanLink, WaitedFor,
};
pub use engine_state::{EngineCounts, EngineState, RateLimit};
pub use ids::{KeyedHash, SpanId, TraceId};
pub use names::{
    Api, ChangeKind, ChangedIn, Feature, Features, Finish, MissReason, Modality, Note, Notes,
    Outcome, Part, Phase, PrefixVerdict, QueueSource, Quota, SessionSource, TokenSource, Transport,
};
pub use pauses::{Interference, Pauses, pause_threshold};
pub use server::{ServerKind, hosted_provider, is_hosted, is_local};
pub use session::{Prefix, PrefixHashes, Session};
pub use time::Micros;

/// The version of the stored format. Adding a key does not change it.
pub const FORMAT_VERSION: u32 = 1;

/// What was observed of one request. A figure that was not observed is `None`, never 0.
///
/// `docs/reference.md` defines each field. Thousands of records wait in queues and leave the
/// processor's cache, so short texts and lists are held in place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub v: u32,
    #[serde(with = "time::microsecond_timestamp")]
    pub start: Timestamp,
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub instance: SmolStr,
    pub pid: Option<u32>,
    pub proxy: SmolStr,
    /// The configured upstream's host and port.
    pub upstream: Option<SmolStr>,
    /// The server behind that upstream, as a response header names it.
    pub replica: Option<SmolStr>,
    pub transport: Option<Transport>,
    pub client: Option<SmolStr>,
    pub retry_count: Option<u32>,
    pub api: Api,
    pub path: SmolStr,
    pub status: Option<u16>,
    pub streamed: bool,
    pub request_id: Option<SmolStr>,
    pub request_bytes: u64,
    /// `None` only in a line that lacks the key.
    pub request_stream: Option<bool>,
    pub request_model: Option<SmolStr>,
    pub response_model: Option<SmolStr>,
    pub response_id: Option<SmolStr>,
    /// `None` if the request could not be read, and in a line that lacks the key.
    pub features: Option<Features>,
    pub outcome: Outcome,
    pub ended_in: Phase,
    pub finish_reasons: SmallVec<[SmolStr; 1]>,
    pub finish: Option<Finish>,
    pub error: Option<ErrorInfo>,
    /// Null on a reused upstream connection.
    pub connect_ms: Option<Micros>,
    pub upload_ms: Option<Micros>,
    pub headers_ms: Option<Micros>,
    pub first_chunk_ms: Option<Micros>,
    pub ttft_ms: Option<Micros>,
    pub first_answer_ms: Option<Micros>,
    pub last_output_ms: Option<Micros>,
    pub duration_ms: Micros,
    /// `None` only until the analysis has seen the record, and in a line that lacks the key.
    pub breakdown: Option<Breakdown>,
    pub reasoning_ms: Option<Micros>,
    pub tpot_ms: Option<Micros>,
    pub itl_ms: Option<GapSummary>,
    /// Silence at the end counts.
    pub worst_stall: Option<Interval>,
    pub pauses: Option<Pauses>,
    pub interference: Option<Interference>,
    pub output_events: Option<u64>,
    pub reasoning_events: Option<u64>,
    pub input_tokens: Option<u64>,
    pub cached_input_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    /// An estimate of the prompt tokens that the server left out without saying so.
    pub cut_input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    pub token_source: Option<TokenSource>,
    pub server: ServerTimings,
    /// Only with `--engine-metrics`.
    pub engine_state: Option<Box<EngineState>>,
    pub rate_limit: Option<Box<RateLimit>>,
    pub in_flight: u32,
    pub client_blocked_ms: Micros,
    pub session: Option<Session>,
    pub prefix: Option<Prefix>,
    pub labels: Labels,
    pub notes: Notes,
    /// What spans and metrics need beyond the stored keys.
    #[serde(skip)]
    pub context: Context,
}

pub type Labels = BTreeMap<SmolStr, SmolStr>;

/// A number that stands for a name within one process.
pub fn key_of(name: impl Hash) -> u64 {
    ahash::RandomState::with_seeds(1, 2, 3, 4).hash_one(name)
}

/// An error's type and code. Its message is never kept, since it can quote a prompt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorInfo {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub code: Option<String>,
}

/// The gaps between one request's output events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GapSummary {
    pub count: u64,
    pub mean: Micros,
    pub p50: Micros,
    pub p99: Micros,
    pub max: Micros,
    /// When the worst gap began.
    pub max_at: Micros,
}

/// A stretch of time within a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    /// When it began.
    pub at: Micros,
    #[serde(rename = "ms")]
    pub length: Micros,
}

/// Times that the server itself reported.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerTimings {
    pub load_ms: Option<Micros>,
    pub queue_ms: Option<Micros>,
    pub prefill_ms: Option<Micros>,
    pub decode_ms: Option<Micros>,
}

impl Record {
    /// The room that a queue allows for each record, which is about twice a usual one's.
    pub const AMPLE_BYTES: usize = 4 << 10;

    /// A record of a request of which nothing has been observed yet.
    pub fn new(api: Api, start: Timestamp, instance: SmolStr, proxy: SmolStr) -> Self {
        Self {
            v: FORMAT_VERSION,
            start,
            trace_id: TraceId::random(),
            span_id: SpanId::random(),
            instance,
            pid: None,
            proxy,
            upstream: None,
            replica: None,
            transport: None,
            client: None,
            retry_count: None,
            api,
            path: SmolStr::default(),
            status: None,
            streamed: false,
            request_id: None,
            request_bytes: 0,
            request_stream: Some(false),
            request_model: None,
            response_model: None,
            response_id: None,
            features: None,
            outcome: Outcome::Cancelled,
            ended_in: Phase::Waiting,
            finish_reasons: SmallVec::new(),
            finish: None,
            error: None,
            connect_ms: None,
            upload_ms: None,
            headers_ms: None,
            first_chunk_ms: None,
            ttft_ms: None,
            first_answer_ms: None,
            last_output_ms: None,
            duration_ms: Micros::ZERO,
            breakdown: None,
            reasoning_ms: None,
            tpot_ms: None,
            itl_ms: None,
            worst_stall: None,
            pauses: None,
            interference: None,
            output_events: None,
            reasoning_events: None,
            input_tokens: None,
            cached_input_tokens: None,
            cache_write_tokens: None,
            cut_input_tokens: None,
            output_tokens: None,
            reasoning_tokens: None,
            token_source: None,
            server: ServerTimings::default(),
            engine_state: None,
            rate_limit: None,
            in_flight: 1,
            client_blocked_ms: Micros::ZERO,
            session: None,
            prefix: None,
            labels: Labels::new(),
            notes: Notes::default(),
            context: Context::default(),
        }
    }

    /// About what it takes in memory. Clients and servers choose the lengths of its texts.
    pub fn memory_bytes(&self) -> usize {
        /// The short texts, the links and the allocator's rounding.
        const SMALL_PARTS: usize = 512;
        let state = self.context.parent.as_ref().and_then(|parent| parent.trace_state.as_deref());
        let (asked, answered) = (&self.request_model, &self.response_model);
        let optional = [asked, answered, &self.client, &self.request_id, &self.response_id];
        let texts = (optional.into_iter().flatten())
            .chain([&self.path])
            .chain(&self.finish_reasons)
            .chain(self.labels.values())
            .map(SmolStr::as_str);
        size_of::<Self>() + SMALL_PARTS + texts.chain(state).map(str::len).sum::<usize>()
    }

    /// Has the processor load it while another is worked on. Fields that are loaded only when they
    /// are read would wait for memory one after the other.
    pub fn prefetch(&self) {
        const CACHE_LINE: usize = 64;
        const INTO_L1: i32 = 0;
        let start = std::ptr::from_ref(self).cast::<u8>();
        for offset in (0..size_of::<Self>() + CACHE_LINE).step_by(CACHE_LINE) {
            branches::prefetch_read_data::<_, INTO_L1>(start.wrapping_add(offset));
        }
    }

    pub fn asked_for_stream(&self) -> bool {
        self.request_stream == Some(true)
    }

    /// Whether the status reports that a gateway gave up waiting.
    pub fn is_gateway_timeout(&self) -> bool {
        matches!(self.status, Some(408 | 504 | 524))
    }

    /// Whether the reply is useless to its client, whatever its outcome says.
    pub fn is_broken(&self) -> bool {
        Note::BROKEN.iter().any(|&note| self.notes.contains(note))
    }

    /// What tells one engine from another. A loopback address is another server on each host.
    pub fn engine(&self) -> [Option<&str>; 3] {
        let upstream = self.upstream.as_deref();
        let host = upstream.is_none_or(is_local).then_some(&*self.instance);
        [host, upstream.or(Some(&self.proxy)), self.replica.as_deref()]
    }

    /// The same as a number, which is quicker to compare.
    pub fn engine_key(&self) -> u64 {
        key_of(self.engine())
    }

    /// The model to show: the one asked for, else the one that answered.
    pub fn model(&self) -> Option<&str> {
        self.request_model.as_deref().or(self.response_model.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn empty_collections_keep_their_shapes_in_the_log() {
        let mut record =
            Record::new(Api::OpenAiChat, Timestamp::UNIX_EPOCH, "a".into(), "b".into());
        record.pauses = Some(Pauses::default());
        let line = json!(record);
        assert_eq!((&line["labels"], &line["finish_reasons"]), (&json!({}), &json!([])));
        assert_eq!(line["pauses"], json!({"count": 0, "total_ms": 0.0, "longest": []}));
    }
}
