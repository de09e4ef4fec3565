//! A record's figures as span attributes. What was not observed has no attribute.

use super::attribute_writer::AttributeWriter;
use crate::record::{
    Breakdown, EngineState, Feature, Finish, Part, QueueSource, Quota, Record, TokenSource,
    Transport,
};
use crate::telemetry::conventions::{ErrorType, ProxyAttributes, operation};
use crate::telemetry::names::attribute::*;

impl AttributeWriter<'_> {
    /// The most useful attributes come first, since a limit on their number keeps the first.
    pub(super) fn record(&mut self, record: &Record, proxy: &ProxyAttributes, timing_only: bool) {
        self.name(OUTCOME, Some(record.outcome.name()));
        let error = ErrorType::of(record.outcome, record.status).map(ErrorType::name);
        self.text(ERROR_TYPE, error.as_deref());
        if timing_only {
            self.timing_only_call(record);
        } else {
            self.model_call(record, proxy);
            self.usage(record);
        }
        record.session.iter().for_each(|session| self.session(session, timing_only));
        self.times(record);
        record.breakdown.iter().for_each(|breakdown| self.breakdown(breakdown));
        record.prefix.iter().for_each(|prefix| self.prefix(prefix));
        self.http_exchange(record, proxy);
        record.engine_state.iter().for_each(|state| self.engine_state(state));
        if let Some(limit) = &record.rate_limit {
            self.name(RATE_LIMIT_EXHAUSTED, limit.exhausted.map(Quota::name));
            self.count(RATE_LIMIT, limit.limit);
            self.time(RETRY_AFTER, limit.retry_after_ms);
        }
    }

    fn engine_state(&mut self, state: &EngineState) {
        self.integer(ENGINE_RUNNING, state.running.map(i64::from));
        self.integer(ENGINE_WAITING, state.waiting.map(i64::from));
        self.real(ENGINE_KV_USAGE, state.kv_usage);
        self.integer(ENGINE_PREEMPTIONS, state.preemptions.map(i64::from));
        self.integer(ENGINE_UNSEEN_REQUESTS, state.unseen_requests.map(i64::from));
        self.integer(ENGINE_SLOTS, state.slots.map(i64::from));
        self.count(ENGINE_CACHE_TOKENS, state.cache_tokens);
        self.integer(ENGINE_BLOCK_SIZE, state.block_size.map(i64::from));
        self.flag(ENGINE_CACHE_ENABLED, state.cache_enabled);
        self.real(ENGINE_CPU_SHARE, state.cpu_share);
        self.count(ENGINE_COUNTED_PREEMPTIONS, state.counted.preemptions);
        self.count(ENGINE_COUNTED_INPUT_TOKENS, state.counted.input_tokens);
        self.count(ENGINE_COUNTED_CACHED_INPUT_TOKENS, state.counted.cached_input_tokens);
    }

    fn model_call(&mut self, record: &Record, proxy: &ProxyAttributes) {
        self.name(OPERATION, Some(operation(record.api)));
        self.text(PROVIDER, Some(proxy.provider(record.api).as_str()));
        self.text(REQUEST_MODEL, record.request_model.as_deref());
        self.text(RESPONSE_MODEL, record.response_model.as_deref());
        self.text(RESPONSE_ID, record.response_id.as_deref());
        self.texts(FINISH_REASONS, record.finish_reasons.iter().map(AsRef::as_ref));
        self.time(
            if record.streamed { FIRST_CHUNK } else { PLAIN_FIRST_CHUNK },
            record.first_chunk_ms,
        );
        let first_token = record
            .ttft_ms
            .and_then(|ttft| record.start.checked_add(std::time::Duration::from(ttft)).ok());
        self.text(LANGFUSE_FIRST_TOKEN, first_token.map(|at| format!("{at:.6}")).as_deref());

        let asked = &record.context.parameters;
        self.flag(STREAM, record.asked_for_stream().then_some(true));
        self.count(CHOICE_COUNT, asked.choice_count.filter(|&choices| choices != 1));
        self.count(MAX_TOKENS, asked.max_tokens);
        self.integer(SEED, asked.seed);
        self.real(TEMPERATURE, asked.temperature);
        self.real(TOP_P, asked.top_p);
        self.real(TOP_K, asked.top_k);
        self.real(FREQUENCY_PENALTY, asked.frequency_penalty);
        self.real(PRESENCE_PENALTY, asked.presence_penalty);
        self.name(OUTPUT_TYPE, asked.output_type);
    }

    fn usage(&mut self, record: &Record) {
        // Backends bill by `gen_ai.usage`, and a count of events is only a lower bound.
        let counted = record.token_source != Some(TokenSource::Events);
        self.count(INPUT_TOKENS, record.input_tokens);
        self.count(if counted { OUTPUT_TOKENS } else { PLAIN_OUTPUT_TOKENS }, record.output_tokens);
        self.count(CACHE_READ_TOKENS, record.cached_input_tokens);
        self.count(CACHE_CREATION_TOKENS, record.cache_write_tokens);
        self.count(REASONING_TOKENS, record.reasoning_tokens);
        self.count(PHOENIX_REASONING_TOKENS, record.reasoning_tokens);
    }

    /// Even a model's name under `gen_ai.` makes Langfuse count a model call.
    fn timing_only_call(&mut self, record: &Record) {
        self.text(PLAIN_REQUEST_MODEL, record.request_model.as_deref());
        self.text(PLAIN_RESPONSE_MODEL, record.response_model.as_deref());
        self.text(PLAIN_RESPONSE_ID, record.response_id.as_deref());
        self.texts(PLAIN_FINISH_REASONS, record.finish_reasons.iter().map(AsRef::as_ref));
        self.time(PLAIN_FIRST_CHUNK, record.first_chunk_ms);
        self.count(PLAIN_INPUT_TOKENS, record.input_tokens);
        self.count(PLAIN_OUTPUT_TOKENS, record.output_tokens);
        self.count(PLAIN_CACHE_READ_TOKENS, record.cached_input_tokens);
        self.count(PLAIN_CACHE_WRITE_TOKENS, record.cache_write_tokens);
        self.count(PLAIN_REASONING_TOKENS, record.reasoning_tokens);
    }

    fn times(&mut self, record: &Record) {
        self.name(TOKEN_SOURCE, record.token_source.map(TokenSource::name));
        self.time(TTFT, record.ttft_ms);
        self.time(FIRST_ANSWER, record.first_answer_ms);
        self.time(TPOT, record.tpot_ms);
        self.time(REASONING_DURATION, record.reasoning_ms);
        self.time(LAST_OUTPUT, record.last_output_ms);
        self.time(CONNECT, record.connect_ms);
        self.time(UPLOAD, record.upload_ms);
        self.time(HEADERS, record.headers_ms);
        self.time(CLIENT_BLOCKED, Some(record.client_blocked_ms));
        if let Some(gaps) = record.itl_ms {
            self.count(ITL_COUNT, Some(gaps.count));
            self.time(ITL_MEAN, Some(gaps.mean));
            self.time(ITL_P50, Some(gaps.p50));
            self.time(ITL_P99, Some(gaps.p99));
            self.time(ITL_MAX, Some(gaps.max));
            self.time(ITL_MAX_AT, Some(gaps.max_at));
        }
        if let Some(pauses) = &record.pauses {
            self.count(PAUSE_COUNT, Some(pauses.count));
            self.time(PAUSED_TIME, Some(pauses.total_ms));
        }
        if let Some(interference) = record.interference {
            self.time(INTERFERENCE_SUFFERED, Some(interference.suffered_ms));
            self.span_id(INTERFERENCE_CAUSE, interference.cause_span_id);
            self.time(INTERFERENCE_CAUSED, Some(interference.caused_ms));
            self.count(INTERFERENCE_VICTIMS, Some(interference.victims.into()));
        }
        self.time(LOAD_TIME, record.server.load_ms);
        self.time(QUEUE_TIME, record.server.queue_ms);
        self.time(PREFILL_TIME, record.server.prefill_ms);
        self.time(DECODE_TIME, record.server.decode_ms);
    }

    fn breakdown(&mut self, breakdown: &Breakdown) {
        for (part, time) in breakdown.parts() {
            let name = match part {
                Part::Proxy => BREAKDOWN_PROXY,
                Part::Upload => BREAKDOWN_UPLOAD,
                Part::Load => BREAKDOWN_LOAD,
                Part::Queue => BREAKDOWN_QUEUE,
                Part::Prefill => BREAKDOWN_PREFILL,
                Part::Decode => BREAKDOWN_DECODE,
                Part::Paused => BREAKDOWN_PAUSED,
                Part::Client => BREAKDOWN_CLIENT,
                Part::Unknown => BREAKDOWN_UNKNOWN,
            };
            self.time(name, Some(time));
        }
        self.name(QUEUE_SOURCE, breakdown.queue_source.map(QueueSource::name));
        self.span_id(QUEUED_BEHIND, breakdown.queued_behind);
    }

    fn http_exchange(&mut self, record: &Record, proxy: &ProxyAttributes) {
        self.text(REQUEST_ID, record.request_id.as_deref());
        self.text(INSTANCE, Some(&record.instance));
        self.text(PROXY, Some(proxy.name.as_str()));
        self.integer(PID, record.pid.map(i64::from));
        self.text(UPSTREAM, record.upstream.as_deref());
        self.text(REPLICA, record.replica.as_deref());
        self.name(TRANSPORT, record.transport.map(Transport::name));
        self.text(CLIENT, record.client.as_deref());
        self.integer(RETRY_COUNT, record.retry_count.map(i64::from));
        self.name(API, Some(record.api.name()));
        self.text(SERVER_ADDRESS, Some(proxy.host.as_str()));
        self.integer(SERVER_PORT, Some(i64::from(proxy.port)));
        self.text(URL_PATH, Some(&record.path));
        self.integer(STATUS_CODE, record.status.map(i64::from));
        self.flag(STREAMED, Some(record.streamed));
        self.name(FINISH, record.finish.map(Finish::name));
        self.name(ENDED_IN, Some(record.ended_in.name()));
        if let Some(error) = &record.error {
            self.text(UPSTREAM_ERROR_TYPE, error.kind.as_deref());
            self.text(UPSTREAM_ERROR_CODE, error.code.as_deref());
        }
        self.count(REQUEST_BYTES, Some(record.request_bytes));
        self.count(OUTPUT_EVENTS, record.output_events);
        self.count(REASONING_EVENTS, record.reasoning_events);
        self.count(CUT_INPUT_TOKENS, record.cut_input_tokens);
        self.count(IN_FLIGHT, Some(record.in_flight.into()));
        self.texts(FEATURES, record.features.unwrap_or_default().iter().map(Feature::name));
        self.texts(NOTES, record.notes.iter().map(|note| note.name()));
        for (name, value) in &record.labels {
            self.text([LABEL_PREFIX, name].concat(), Some(value));
        }
    }
}
