//! A record's figures as span attributes. What was not observed has no attribute.

use opentelemetry::{Array, KeyValue, StringValue, Value};

use crate::export::conventions::{ErrorType, ProxyAttributes, operation};
use crate::export::names::attribute::*;
use crate::record::{Finish, Micros, Record, TokenSource, Transport};

const TYPICAL_ATTRIBUTE_COUNT: usize = 64;

/// The most useful attributes come first, since a limit on their number keeps the first.
pub fn attributes(record: &Record, proxy: &ProxyAttributes, timing_only: bool) -> Vec<KeyValue> {
    let mut list = AttributeList(Vec::with_capacity(TYPICAL_ATTRIBUTE_COUNT));
    list.add(OUTCOME, Some(record.outcome.name()));
    list.0.extend(ErrorType::of(record.outcome, record.status).map(ErrorType::attribute));
    if timing_only {
        list.timing_only_call(record);
    } else {
        list.model_call(record, proxy);
        list.usage(record);
    }
    record.session.iter().for_each(|session| list.session(session, timing_only));
    list.times(record);
    record.prefix.iter().for_each(|prefix| list.prefix(prefix));
    list.http_exchange(record, proxy);
    list.0
}

pub(super) struct AttributeList(Vec<KeyValue>);

impl AttributeList {
    fn model_call(&mut self, record: &Record, proxy: &ProxyAttributes) {
        self.add(OPERATION, Some(operation(record.api)));
        self.add(PROVIDER, Some(proxy.provider(record.api)));
        self.add(REQUEST_MODEL, record.request_model.clone());
        self.add(RESPONSE_MODEL, record.response_model.clone());
        self.add(RESPONSE_ID, record.response_id.clone());
        self.strings(FINISH_REASONS, record.finish_reasons.iter().cloned());
        self.time(
            if record.streamed { FIRST_CHUNK } else { PLAIN_FIRST_CHUNK },
            record.first_chunk_ms,
        );
        let first_token = record
            .ttft_ms
            .and_then(|ttft| record.start.checked_add(std::time::Duration::from(ttft)).ok());
        self.add(LANGFUSE_FIRST_TOKEN, first_token.map(|at| format!("{at:.6}")));

        let asked = &record.context.parameters;
        self.add(STREAM, record.asked_for_stream().then_some(true));
        self.count(CHOICE_COUNT, asked.choice_count.filter(|&choices| choices != 1));
        self.count(MAX_TOKENS, asked.max_tokens);
        self.add(SEED, asked.seed);
        self.add(TEMPERATURE, asked.temperature);
        self.add(TOP_P, asked.top_p);
        self.add(TOP_K, asked.top_k);
        self.add(FREQUENCY_PENALTY, asked.frequency_penalty);
        self.add(PRESENCE_PENALTY, asked.presence_penalty);
        self.add(OUTPUT_TYPE, asked.output_type);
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
        self.add(PLAIN_REQUEST_MODEL, record.request_model.clone());
        self.add(PLAIN_RESPONSE_MODEL, record.response_model.clone());
        self.add(PLAIN_RESPONSE_ID, record.response_id.clone());
        self.strings(PLAIN_FINISH_REASONS, record.finish_reasons.iter().cloned());
        self.time(PLAIN_FIRST_CHUNK, record.first_chunk_ms);
        self.count(PLAIN_INPUT_TOKENS, record.input_tokens);
        self.count(PLAIN_OUTPUT_TOKENS, record.output_tokens);
        self.count(PLAIN_CACHE_READ_TOKENS, record.cached_input_tokens);
        self.count(PLAIN_CACHE_WRITE_TOKENS, record.cache_write_tokens);
        self.count(PLAIN_REASONING_TOKENS, record.reasoning_tokens);
    }

    fn times(&mut self, record: &Record) {
        self.add(TOKEN_SOURCE, record.token_source.map(TokenSource::name));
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
            self.add(INTERFERENCE_CAUSE, interference.cause_span_id.map(|id| id.to_string()));
            self.time(INTERFERENCE_CAUSED, Some(interference.caused_ms));
            self.count(INTERFERENCE_VICTIMS, Some(interference.victims.into()));
        }
        self.time(LOAD_TIME, record.server.load_ms);
        self.time(QUEUE_TIME, record.server.queue_ms);
        self.time(PREFILL_TIME, record.server.prefill_ms);
        self.time(DECODE_TIME, record.server.decode_ms);
    }

    fn http_exchange(&mut self, record: &Record, proxy: &ProxyAttributes) {
        self.add(REQUEST_ID, record.request_id.clone());
        self.add(INSTANCE, Some(record.instance.clone()));
        self.add(PROXY, Some(proxy.name.clone()));
        self.add(PID, record.pid.map(i64::from));
        self.add(UPSTREAM, record.upstream.clone());
        self.add(REPLICA, record.replica.clone());
        self.add(TRANSPORT, record.transport.map(Transport::name));
        self.add(CLIENT, record.client.clone());
        self.add(RETRY_COUNT, record.retry_count.map(i64::from));
        self.add(API, Some(record.api.name()));
        self.add(SERVER_ADDRESS, Some(proxy.host.clone()));
        self.add(SERVER_PORT, Some(i64::from(proxy.port)));
        self.add(URL_PATH, Some(record.path.clone()));
        self.add(STATUS_CODE, record.status.map(i64::from));
        self.add(STREAMED, Some(record.streamed));
        self.add(FINISH, record.finish.map(Finish::name));
        self.add(ENDED_IN, Some(record.ended_in.name()));
        if let Some(error) = record.error.clone() {
            self.add(UPSTREAM_ERROR_TYPE, error.kind);
            self.add(UPSTREAM_ERROR_CODE, error.code);
        }
        self.count(REQUEST_BYTES, Some(record.request_bytes));
        self.count(OUTPUT_EVENTS, record.output_events);
        self.count(REASONING_EVENTS, record.reasoning_events);
        self.count(IN_FLIGHT, Some(record.in_flight.into()));
        self.strings(NOTES, record.notes.iter().map(|note| note.name()));
        for (name, value) in &record.labels {
            self.0.push(KeyValue::new(format!("{LABEL_PREFIX}{name}"), value.clone()));
        }
    }

    pub(super) fn add(&mut self, key: &'static str, value: Option<impl Into<Value>>) {
        self.0.extend(value.map(|value| KeyValue::new(key, value)));
    }

    pub(super) fn time(&mut self, key: &'static str, time: Option<Micros>) {
        self.add(key, time.map(Micros::seconds));
    }

    pub(super) fn count(&mut self, key: &'static str, count: Option<u64>) {
        self.add(key, count.map(|count| i64::try_from(count).unwrap_or(i64::MAX)));
    }

    fn strings(&mut self, key: &'static str, strings: impl IntoIterator<Item: Into<StringValue>>) {
        let strings: Vec<StringValue> = strings.into_iter().map(Into::into).collect();
        self.add(key, (!strings.is_empty()).then_some(Value::Array(Array::String(strings))));
    }
}
