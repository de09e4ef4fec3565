//! Every name that leaves the process in a span or a metric.
//!
//! They follow OpenTelemetry's GenAI conventions v1.41; what those lack is under `streamtap.`.
//! `docs/reference.md` describes each, and a test fails when it misses one.

macro_rules! names {
    ($type:ty { $($constant:ident = $value:expr;)+ }) => {
        $(pub const $constant: $type = $value;)+

        pub const ALL: &[$type] = &[$($constant,)+];
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MetricDefinition {
    pub name: &'static str,
    pub kind: MetricKind,
    pub unit: &'static str,
    pub help: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram(BucketSet),
}

/// The sets of histogram bucket boundaries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BucketSet {
    Wait,
    Gap,
    Duration,
    Tokens,
    Connect,
}

impl MetricDefinition {
    /// Its name on `/metrics`, and in a Prometheus that received it over OTLP.
    pub fn prometheus_name(&self) -> String {
        let total = if self.kind == MetricKind::Counter { "_total" } else { "" };
        prometheus_name(self.name, self.unit) + total
    }
}

/// A metric's name in Prometheus, before any suffix such as `_total` or `_bucket`.
pub fn prometheus_name(name: &str, unit: &str) -> String {
    let name = name.replace('.', "_");
    let suffix = match unit {
        "s" => "_seconds",
        "By" => "_bytes",
        _ => "",
    };
    if name.ends_with(suffix) { name } else { name + suffix }
}

pub mod metric {
    use super::{BucketSet, MetricDefinition, MetricKind};

    const fn histogram(
        name: &'static str,
        bucket_set: BucketSet,
        help: &'static str,
    ) -> MetricDefinition {
        let unit = if matches!(bucket_set, BucketSet::Tokens) { "{token}" } else { "s" };
        MetricDefinition { name, kind: MetricKind::Histogram(bucket_set), unit, help }
    }

    const fn counter(
        name: &'static str,
        unit: &'static str,
        help: &'static str,
    ) -> MetricDefinition {
        MetricDefinition { name, kind: MetricKind::Counter, unit, help }
    }

    const fn gauge(name: &'static str, unit: &'static str, help: &'static str) -> MetricDefinition {
        MetricDefinition { name, kind: MetricKind::Gauge, unit, help }
    }

    names!(MetricDefinition {
        DURATION = histogram("gen_ai.server.request.duration", BucketSet::Duration,
            "Time to the response's last byte, or to the failure.");
        TTFT = histogram("gen_ai.server.time_to_first_token", BucketSet::Wait,
            "Time to the first output of any kind, reasoning included, of completed requests.");
        TPOT = histogram("gen_ai.server.time_per_output_token", BucketSet::Gap,
            "Mean time per token after the first output, of completed requests.");
        TOKEN_USAGE = histogram("gen_ai.client.token.usage", BucketSet::Tokens,
            "Input and output tokens per request.");
        FIRST_ANSWER = histogram("streamtap.time_to_first_answer", BucketSet::Wait,
            "Time to the first output that is not reasoning.");
        REASONING_DURATION = histogram("streamtap.reasoning.duration", BucketSet::Duration,
            "Time from the first reasoning to the first answer.");
        ITL = histogram("streamtap.inter_token_latency", BucketSet::Gap,
            "Each gap between consecutive output events.");
        ABANDONED_WAIT = histogram("streamtap.abandoned_wait", BucketSet::Wait,
            "The wait of streaming requests that ended before any output, without completing.");
        QUEUE_TIME = histogram("streamtap.queue_time", BucketSet::Wait,
            "Time in the engine's queue, as the server reports it or else as an estimate.");
        PREFILL_TIME = histogram("streamtap.prefill_time", BucketSet::Wait,
            "Time spent on the prompt, as the server reports it or else as an estimate.");
        SERVER_QUEUE_TIME = histogram("streamtap.server.queue_time", BucketSet::Wait,
            "Time in the server's queue, as the server reports it.");
        SERVER_PREFILL_TIME = histogram("streamtap.server.prefill_time", BucketSet::Wait,
            "Time spent on the prompt, as the server reports it.");

        REQUESTS = counter("streamtap.requests", "{request}", "Inference requests that ended.");
        TOKENS = counter("streamtap.tokens", "{token}", "Input and output tokens.");
        CACHED_INPUT_TOKENS = counter("streamtap.cached_input_tokens", "{token}",
            "The input tokens that came from the server's cache.");
        CACHE_WRITE_TOKENS = counter("streamtap.cache_write_tokens", "{token}",
            "The input tokens that the server wrote to its cache.");
        REUSABLE_TOKENS = counter("streamtap.prefix.reusable_tokens", "{token}",
            "An estimate of the input tokens that the engine had processed before.");
        MISSED_TOKENS = counter("streamtap.prefix.missed_tokens", "{token}",
            "An estimate of the input tokens that could have come from a cache and did not.");
        REASONING_TOKENS = counter("streamtap.reasoning_tokens", "{token}",
            "The output tokens that were reasoning.");
        FINISHES = counter("streamtap.finishes", "{request}", "Replies by why the model stopped.");
        BROKEN_REPLIES = counter("streamtap.broken_replies", "{request}",
            "Replies with at least one note that marks them as broken.");
        NOTES = counter("streamtap.notes", "{request}", "Requests whose record has a note.");
        REQUEST_TIME = counter("streamtap.request_time", "s",
            "The time that requests spent in each part of their breakdown, partly estimated.");
        LOST_TIME = counter("streamtap.lost_time", "s",
            "An estimate of the time that requests lost, by its root cause.");
        PAUSED_TIME = counter("streamtap.paused_time", "s",
            "The time that streams lost to pauses, whatever their cause.");
        INTERFERENCE_SUFFERED = counter("streamtap.interference.suffered", "s",
            "An estimate of the time that these requests lost to other requests' prefills.");
        INTERFERENCE_CAUSED = counter("streamtap.interference.caused", "s",
            "An estimate of the time that these requests' prefills cost other streams.");
        DROPPED = counter("streamtap.dropped", "{item}", "Telemetry that did not reach a sink.");
        PASSTHROUGH = counter("streamtap.passthrough.requests", "{request}",
            "Requests that were forwarded but are not inference.");

        ACTIVE_REQUESTS = gauge("streamtap.active_requests", "{request}",
            "Inference requests that are open now.");
        STALLED_REQUESTS = gauge("streamtap.stalled_requests", "{request}",
            "Open requests that are in a stall now.");
        OLDEST_WAIT = gauge("streamtap.oldest_wait", "s",
            "The age of the oldest streaming request that has had no output yet.");
        UPSTREAM_SILENCE = gauge("streamtap.upstream.silence", "s",
            "How long an engine has had work to do and shown no progress.");

        OPEN_CONNECTIONS = gauge("streamtap.connections.open", "{connection}",
            "Client connections that are open now.");
        CONNECTION_LIMIT = gauge("streamtap.connections.limit", "{connection}",
            "The limit on client connections, over all proxies.");
        REJECTED_CONNECTIONS = counter("streamtap.connections.rejected", "{connection}",
            "Client connections that arrived past the limit.");
        REFUSED_REQUESTS = counter("streamtap.refused_requests", "{request}",
            "Requests and TLS handshakes that were refused before they had a record.");
        UPSTREAM_CONNECTIONS_OPENED = counter("streamtap.upstream.connections.opened", "{connection}",
            "Connections that were opened to the upstream.");
        UPSTREAM_CONNECTIONS_REUSED = counter("streamtap.upstream.connections.reused", "{request}",
            "Requests that were given an upstream connection that was already open.");
        CONNECT_DURATION = histogram("streamtap.upstream.connect.duration", BucketSet::Connect,
            "Time for the DNS lookup and the TCP and TLS handshakes of a new upstream connection.");

        TAP_MEMORY = gauge("streamtap.tap.memory", "By",
            "The memory that measuring holds now, as counted against limits.tap_memory_total.");
        THREAD_LAG = gauge("streamtap.thread.lag", "s",
            "The longest that a forwarding thread took to start a new task in the last minute.");
        // Named so that they translate to the names that Prometheus's client libraries use.
        PROCESS_CPU = counter("process.cpu", "s", "User and system CPU time spent.");
        PROCESS_RESIDENT_MEMORY = gauge("process.resident_memory", "By", "Resident memory size.");
        PROCESS_VIRTUAL_MEMORY = gauge("process.virtual_memory", "By", "Virtual memory size.");
        PROCESS_OPEN_FDS = gauge("process.open_fds", "{fd}", "Open file descriptors.");
        PROCESS_MAX_FDS = gauge("process.max_fds", "{fd}", "The limit on open file descriptors.");
        PROCESS_START_TIME = gauge("process.start_time", "s",
            "When the process started, since the Unix epoch.");
    });
}

pub mod attribute {
    /// Followed by a configured label's name.
    pub const LABEL_PREFIX: &str = "streamtap.label.";

    /// The value of an attribute whose own value is over the cardinality limit.
    pub const OTHER: &str = "_OTHER";

    names!(&str {
        // On metrics and spans.
        OPERATION = "gen_ai.operation.name";
        PROVIDER = "gen_ai.provider.name";
        REQUEST_MODEL = "gen_ai.request.model";
        RESPONSE_MODEL = "gen_ai.response.model";
        ERROR_TYPE = "error.type";
        SERVER_ADDRESS = "server.address";
        SERVER_PORT = "server.port";
        PROXY = "streamtap.proxy";
        REPLICA = "streamtap.replica";
        OUTCOME = "streamtap.outcome";
        FINISH = "streamtap.finish";
        TOKEN_SOURCE = "streamtap.token_source";
        PREFIX_VERDICT = "streamtap.prefix.verdict";
        PREFIX_CHANGED_IN = "streamtap.prefix.changed_in";

        // On metrics.
        TOKEN_TYPE = "gen_ai.token.type";
        PROMPT_SIZE = "streamtap.prompt_size";
        CACHE_SHARE = "streamtap.cache_share";
        PHASE = "streamtap.phase";
        PART = "streamtap.part";
        CAUSE = "streamtap.cause";
        NOTE = "streamtap.note";
        SINK = "streamtap.sink";
        THREAD = "streamtap.thread";
        REASON = "streamtap.reason";
        STATUS_CLASS = "streamtap.status_class";

        // On spans, from the conventions.
        URL_PATH = "url.path";
        STATUS_CODE = "http.response.status_code";
        STREAM = "gen_ai.request.stream";
        CHOICE_COUNT = "gen_ai.request.choice.count";
        MAX_TOKENS = "gen_ai.request.max_tokens";
        SEED = "gen_ai.request.seed";
        TEMPERATURE = "gen_ai.request.temperature";
        TOP_P = "gen_ai.request.top_p";
        TOP_K = "gen_ai.request.top_k";
        FREQUENCY_PENALTY = "gen_ai.request.frequency_penalty";
        PRESENCE_PENALTY = "gen_ai.request.presence_penalty";
        OUTPUT_TYPE = "gen_ai.output.type";
        SESSION_ID = "session.id";
        CONVERSATION_ID = "gen_ai.conversation.id";
        RESPONSE_ID = "gen_ai.response.id";
        FINISH_REASONS = "gen_ai.response.finish_reasons";
        FIRST_CHUNK = "gen_ai.response.time_to_first_chunk";
        INPUT_TOKENS = "gen_ai.usage.input_tokens";
        OUTPUT_TOKENS = "gen_ai.usage.output_tokens";
        REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens";
        CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens";
        CACHE_CREATION_TOKENS = "gen_ai.usage.cache_creation.input_tokens";

        // On spans, for backends that do not read the conventions' name for these.
        LANGFUSE_FIRST_TOKEN = "langfuse.observation.completion_start_time";
        PHOENIX_REASONING_TOKENS = "llm.token_count.completion_details.reasoning";

        // On spans, in place of a name above that a backend would take for a model call.
        PLAIN_REQUEST_MODEL = "streamtap.request_model";
        PLAIN_RESPONSE_MODEL = "streamtap.response_model";
        PLAIN_RESPONSE_ID = "streamtap.response_id";
        PLAIN_FINISH_REASONS = "streamtap.finish_reasons";
        PLAIN_FIRST_CHUNK = "streamtap.time_to_first_chunk";
        PLAIN_INPUT_TOKENS = "streamtap.input_tokens";
        PLAIN_OUTPUT_TOKENS = "streamtap.output_tokens";
        PLAIN_REASONING_TOKENS = "streamtap.reasoning_tokens";
        PLAIN_CACHE_WRITE_TOKENS = "streamtap.cache_write_tokens";
        PLAIN_CACHE_READ_TOKENS = "streamtap.cached_input_tokens";

        // On spans: the rest of the record.
        INSTANCE = "streamtap.instance";
        PID = "streamtap.pid";
        UPSTREAM = "streamtap.upstream";
        TRANSPORT = "streamtap.transport";
        CLIENT = "streamtap.client";
        RETRY_COUNT = "streamtap.retry_count";
        API = "streamtap.api";
        STREAMED = "streamtap.streamed";
        REQUEST_ID = "streamtap.request_id";
        REQUEST_BYTES = "streamtap.request_bytes";
        ENDED_IN = "streamtap.ended_in";
        UPSTREAM_ERROR_TYPE = "streamtap.error.type";
        UPSTREAM_ERROR_CODE = "streamtap.error.code";
        CONNECT = "streamtap.connect.duration";
        UPLOAD = "streamtap.upload.duration";
        HEADERS = "streamtap.time_to_headers";
        TTFT = "streamtap.time_to_first_token";
        FIRST_ANSWER = "streamtap.time_to_first_answer";
        LAST_OUTPUT = "streamtap.time_to_last_output";
        REASONING_DURATION = "streamtap.reasoning.duration";
        TPOT = "streamtap.time_per_output_token";
        ITL_COUNT = "streamtap.inter_token_latency.count";
        ITL_MEAN = "streamtap.inter_token_latency.mean";
        ITL_P50 = "streamtap.inter_token_latency.p50";
        ITL_P99 = "streamtap.inter_token_latency.p99";
        ITL_MAX = "streamtap.inter_token_latency.max";
        ITL_MAX_AT = "streamtap.inter_token_latency.max_at";
        OUTPUT_EVENTS = "streamtap.output_events";
        REASONING_EVENTS = "streamtap.reasoning_events";
        LOAD_TIME = "streamtap.server.load_time";
        QUEUE_TIME = "streamtap.server.queue_time";
        PREFILL_TIME = "streamtap.server.prefill_time";
        DECODE_TIME = "streamtap.server.decode_time";
        BREAKDOWN_PROXY = "streamtap.breakdown.proxy";
        BREAKDOWN_UPLOAD = "streamtap.breakdown.upload";
        BREAKDOWN_LOAD = "streamtap.breakdown.load";
        BREAKDOWN_QUEUE = "streamtap.breakdown.queue";
        BREAKDOWN_PREFILL = "streamtap.breakdown.prefill";
        BREAKDOWN_DECODE = "streamtap.breakdown.decode";
        BREAKDOWN_PAUSED = "streamtap.breakdown.paused";
        BREAKDOWN_CLIENT = "streamtap.breakdown.client";
        BREAKDOWN_UNKNOWN = "streamtap.breakdown.unknown";
        QUEUE_SOURCE = "streamtap.breakdown.queue_source";
        QUEUED_BEHIND = "streamtap.breakdown.queued_behind";
        ENGINE_RUNNING = "streamtap.engine_state.running";
        ENGINE_WAITING = "streamtap.engine_state.waiting";
        ENGINE_KV_USAGE = "streamtap.engine_state.kv_usage";
        ENGINE_PREEMPTIONS = "streamtap.engine_state.preemptions";
        ENGINE_UNSEEN_REQUESTS = "streamtap.engine_state.unseen_requests";
        ENGINE_SLOTS = "streamtap.engine_state.slots";
        ENGINE_CACHE_TOKENS = "streamtap.engine_state.cache_tokens";
        ENGINE_BLOCK_SIZE = "streamtap.engine_state.block_size";
        ENGINE_CACHE_ENABLED = "streamtap.engine_state.cache_enabled";
        ENGINE_CPU_SHARE = "streamtap.engine_state.cpu_share";
        ENGINE_COUNTED_PREEMPTIONS = "streamtap.engine_state.counted.preemptions";
        ENGINE_COUNTED_INPUT_TOKENS = "streamtap.engine_state.counted.input_tokens";
        ENGINE_COUNTED_CACHED_INPUT_TOKENS = "streamtap.engine_state.counted.cached_input_tokens";
        RATE_LIMIT_EXHAUSTED = "streamtap.rate_limit.exhausted";
        RATE_LIMIT = "streamtap.rate_limit.limit";
        RETRY_AFTER = "streamtap.rate_limit.retry_after";
        FEATURES = "streamtap.features";
        IN_FLIGHT = "streamtap.in_flight";
        CLIENT_BLOCKED = "streamtap.client_blocked.duration";
        PAUSE_COUNT = "streamtap.pauses.count";
        PAUSED_TIME = "streamtap.pauses.total";
        PAUSE_DURATION = "streamtap.pause.duration";
        INTERFERENCE_SUFFERED = "streamtap.interference.suffered";
        INTERFERENCE_CAUSE = "streamtap.interference.cause_span_id";
        INTERFERENCE_CAUSED = "streamtap.interference.caused";
        INTERFERENCE_VICTIMS = "streamtap.interference.victims";
        SESSION_SOURCE = "streamtap.session.source";
        SESSION_THREAD = "streamtap.session.thread";
        SESSION_TURN = "streamtap.session.turn";
        SESSION_PREVIOUS = "streamtap.session.previous_span_id";
        SESSION_THINK_TIME = "streamtap.session.think_time";
        PREFIX_REASON = "streamtap.prefix.reason";
        CUT_INPUT_TOKENS = "streamtap.cut_input_tokens";
        PREFIX_REUSABLE = "streamtap.prefix.reusable_tokens";
        PREFIX_MISSED = "streamtap.prefix.missed_tokens";
        PREFIX_SHARED_WITH = "streamtap.prefix.shared_with";
        PREFIX_IDLE_TIME = "streamtap.prefix.idle_time";
        PREFIX_COMPARED_WITH = "streamtap.prefix.compared_with";
        PREFIX_CHANGED_INDEX = "streamtap.prefix.changed_index";
        PREFIX_CHANGED_AT = "streamtap.prefix.changed_at";
        PREFIX_CHANGE = "streamtap.prefix.change";
        LINK_KIND = "streamtap.link";
        NOTES = "streamtap.notes";
        STALL_DURATION = "streamtap.stall.duration";

        // On the resource.
        SERVICE_NAME = "service.name";
        SERVICE_VERSION = "service.version";
        SERVICE_INSTANCE = "service.instance.id";
        PROCESS_PID = "process.pid";
    });
}

pub mod event {
    names!(&str {
        QUEUE_END = "queue_end";
        FIRST_TOKEN = "first_token";
        FIRST_ANSWER = "first_answer";
        STALL = "stall";
        PAUSE = "pause";
    });
}

/// The values of `streamtap.sink`, beside the names of the sinks that other modules bring.
pub mod sink {
    names!(&str {
        ALL_SINKS = "all";
        LOG = "log";
        CONSOLE = "console";
        DIAGNOSTICS = "diagnostics";
        SPANS = "spans";
        METRICS = "metrics";
        HINTS = "hints";
        ANALYSIS = "analysis";
    });
}

/// The values of `streamtap.reason`.
pub mod reason {
    names!(&str {
        QUEUE_FULL = "queue_full";
        MEMORY_LIMIT = "memory_limit";
        WRITE_FAILED = "write_failed";
        EXPORT_FAILED = "export_failed";
        REJECTED = "rejected";
        UNSUPPORTED = "unsupported";
        PANIC = "panic";
        SHUTDOWN = "shutdown";
    });
}

/// The values of `streamtap.prompt_size`, each with the `request_bytes` at which it begins. At
/// four bytes a token, the edges are near 1,000, 8,000 and 32,000 tokens.
pub const PROMPT_SIZES: [(&str, u64); 4] =
    [("0-4KiB", 0), ("4-32KiB", 4 << 10), ("32-128KiB", 32 << 10), ("over-128KiB", 128 << 10)];

/// The values of `streamtap.cache_share`, each with the percentage of cached input at which it
/// begins: a miss but for a system prompt, a partial hit, and a conversation's next turn.
pub const CACHE_SHARES: [(&str, u64); 3] = [("0-25%", 0), ("25-75%", 25), ("75-100%", 75)];

/// The values of `streamtap.status_class`, by a status's first digit. `none`: the client left first.
pub const STATUS_CLASSES: [&str; 6] = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];
