//! Bedrock's APIs, and the binary event stream that they come in.

use base64::Engine;
use proptest::prelude::*;

use super::*;

const EVENT_STREAM: &str = "application/vnd.amazon.eventstream";
const CONVERSE: &str = "/model/m/converse-stream";
const INVOKE: &str = "/model/m/invoke-with-response-stream";

fn prelude(length: u32, headers: u32) -> Vec<u8> {
    let lengths = [length.to_be_bytes(), headers.to_be_bytes()].concat();
    [&lengths[..], &crc32fast::hash(&lengths).to_be_bytes()].concat()
}

fn message(kind: &str, name: &str, payload: &Value) -> Vec<u8> {
    let header = |name: &str, value: &str| {
        [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()]
            .concat()
    };
    let headers = [header(":message-type", kind), header(&format!(":{kind}-type"), name)].concat();
    let payload = payload.to_string();
    let start = prelude((16 + headers.len() + payload.len()) as u32, headers.len() as u32);
    let checked = [start, headers, payload.into()].concat();
    [&checked[..], &crc32fast::hash(&checked).to_be_bytes()].concat()
}

fn event(payload: Value) -> Vec<u8> {
    message("event", "name", &payload)
}

fn chunk_of(inner: Value) -> Vec<u8> {
    event(json!({"bytes": base64::prelude::BASE64_STANDARD.encode(inner.to_string()), "p": "ab"}))
}

fn text() -> Vec<u8> {
    event(json!({"contentBlockIndex": 0, "delta": {"text": "a"}, "p": "abc"}))
}

fn stop() -> Vec<u8> {
    event(json!({"stopReason": "end_turn"}))
}

fn stream(path: &str, messages: impl IntoIterator<Item = Vec<u8>>) -> Record {
    let timed = (10..).step_by(10).zip(messages);
    timed.fold(Run::new(path, EVENT_STREAM), |run, (at, message)| run.bytes(at, message)).end()
}

#[test]
fn converse_streams_reasoning_text_and_tool_calls() {
    let usage = json!({
        "inputTokens": 5, "outputTokens": 4, "cacheReadInputTokens": 100, "cacheWriteInputTokens": 10,
        "totalTokens": 119,
    });
    let messages = [
        event(json!({"role": "assistant"})),
        event(json!({"delta": {"reasoningContent": {"text": "a"}}})),
        text(),
        event(json!({"start": {"toolUse": {"name": "f", "toolUseId": "t"}}})),
        event(json!({"delta": {"toolUse": {"input": "{"}}})),
        event(json!({"stopReason": "tool_use"})),
        event(json!({"usage": usage, "metrics": {"latencyMs": 60}})),
    ];
    check(
        &stream(CONVERSE, messages),
        json!({
            "api": "bedrock.converse", "outcome": "completed", "request_model": "m", "request_stream": true,
            "ttft_ms": 20, "first_answer_ms": 30, "tpot_ms": 10, "finish": "tool_calls", "input_tokens": 115,
            "cached_input_tokens": 100, "cache_write_tokens": 10, "output_tokens": 4,
            "notes": ["invalid_tool_call"],
        }),
    );
    check(&stream(CONVERSE, [text(), text()]), json!({"error/code": "ended_early"}));
}

#[test]
fn invoke_times_any_model_and_takes_bedrocks_counts() {
    for output in [
        json!({"type": "content_block_delta", "delta": {"text": "a"}}),
        json!({"choices": [{"delta": {"content": "a"}}]}),
        json!({"contentBlockDelta": {"delta": {"text": "a"}}}),
        json!({"outputText": "a", "index": 0, "completionReason": null}),
        json!({"generation": "a", "stop_reason": null}),
        json!({"outputs": [{"text": "a"}]}),
        json!({"never": {"seen": "a"}}),
    ] {
        let last = json!({
            "amazon-bedrock-guardrailAction": "NONE",
            "amazon-bedrock-invocationMetrics": {"inputTokenCount": 5, "outputTokenCount": 2},
        });
        check(
            &stream(INVOKE, [output.clone(), output, last].map(chunk_of)),
            json!({
                "outcome": "completed", "ttft_ms": 10, "output_events": 2, "input_tokens": 5, "output_tokens": 2,
            }),
        );
    }
}

#[test]
fn a_whole_invoke_reply_has_its_counts_in_the_headers() {
    let headers =
        [("x-amzn-bedrock-input-token-count", "5"), ("x-amzn-bedrock-output-token-count", "2")];
    for (model, reply, api, output) in [
        (
            "m",
            json!({"results": [{"outputText": "a", "completionReason": "FINISH"}]}),
            "bedrock.invoke",
            Some(2),
        ),
        ("m", json!({"type": "message", "content": [{"text": "a"}]}), "bedrock.invoke", Some(2)),
        ("m", json!({"images": ["AAAA"]}), "bedrock.invoke", Some(2)),
        ("m", json!({"results": [{"index": 0, "score": 0.5}]}), "bedrock.invoke", Some(2)),
        ("amazon.titan-embed-text-v2%3A0", json!({"embedding": [0.5]}), "embeddings", None),
        ("cohere.rerank-v3-5%3A0", json!({"results": [{"index": 0}]}), "rerank", None),
    ] {
        let run = Run::request(&Settings::default(), &format!("/model/{model}/invoke"), "{}");
        check(
            &run.head(200, &headers).bytes(9, reply.to_string()).end(),
            json!({"api": api, "outcome": "completed", "input_tokens": 5, "output_tokens": output, "notes": []}),
        );
    }
}

#[test]
fn an_http_error_has_its_type_in_a_header() {
    let name = "ThrottlingException:http://internal.amazon.com/coral/com.amazon.bedrock/";
    let run = Run::request(&Settings::default(), CONVERSE, "{}");
    let run = run.head(429, &[("x-amzn-ErrorType", name), ("content-type", JSON)]);
    let record = run.bytes(9, r#"{"message": "Too many requests"}"#).end();
    check(&record, json!({"outcome": "http_error", "ttft_ms": null}));
    assert_eq!(record.error.unwrap().kind.unwrap(), "ThrottlingException");
}

#[test]
fn a_model_behind_an_arn_is_known_by_its_reply() {
    let path = "/model/arn:aws:bedrock:us-east-1:123456789012:provisioned-model%2Fa/invoke";
    for (reply, api, outcome) in [
        (json!({"embedding": [0.5], "inputTextTokenCount": 5}), "embeddings", "completed"),
        (json!({"embeddings": {"float": [[0.5]]}, "texts": ["a"]}), "embeddings", "completed"),
        (json!({}), "bedrock.invoke", "malformed"),
    ] {
        let run = Run::request(&Settings::default(), path, "{}");
        let run = run.head(200, &[("x-amzn-bedrock-input-token-count", "5")]);
        check(
            &run.bytes(9, reply.to_string()).end(),
            json!({"api": api, "outcome": outcome, "input_tokens": 5, "notes": []}),
        );
    }
}

#[test]
fn an_arn_in_a_reply_loses_its_account_number() {
    let arn = "arn:aws:iam::123456789012:root";
    let chunk = json!({"id": arn, "model": arn, "choices": [{"delta": {arn: "text"}}]});
    let record = stream(INVOKE, [chunk, json!({"error": {"code": arn}})].map(chunk_of));
    check(&record, json!({"outcome": "stream_error", "notes": ["unknown_field"]}));
    let everything = format!("{record:?}");
    assert_eq!(everything.matches("::ACCOUNT:").count(), 3, "{everything}");
    assert!(!everything.contains("123456789012"), "{everything}");
}

#[test]
fn an_exception_under_200_is_a_stream_error() {
    let exception = message("exception", "throttlingException", &json!({"message": "secret"}));
    for path in [CONVERSE, INVOKE] {
        let error = json!({"type": "throttlingException", "code": null});
        check(
            &stream(path, [exception.clone()]),
            json!({"outcome": "stream_error", "error": error}),
        );
    }
}

#[test]
fn damage_leaves_a_note_and_holds_no_memory() {
    let flipped = |at: usize| {
        let mut damaged = text();
        damaged[at] ^= 1;
        damaged
    };
    for (damaged, events, note) in [
        (flipped(text().len() - 9), 2, "unparsed_event"),
        (flipped(2), 1, "unparsed_event"),
        (prelude(3, 0), 1, "unparsed_event"),
        ([prelude(u32::MAX, 0), vec![0; 1 << 20]].concat(), 1, "oversized_event"),
    ] {
        let config = Arc::new(MeterConfig::new(&Settings::default()));
        let run =
            Run::under(config.clone(), CONVERSE, "{}").head(200, &[("content-type", EVENT_STREAM)]);
        let run = run.bytes(1, text()).bytes(2, damaged).bytes(3, text()).bytes(4, stop());
        assert_eq!(config.memory_in_use(), 0);
        let record = run.end();
        check(&record, json!({"outcome": "completed", "output_events": events, "notes": [note]}));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn cuts_never_change_the_record(
        noise in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        read in 1..40usize,
    ) {
        let mut body = [text(), text(), stop()].concat();
        noise.iter().for_each(|(at, byte)| *at.get_mut(&mut body) = *byte);
        let cut = body.chunks(read).fold(Run::new(CONVERSE, EVENT_STREAM), |run, part| run.bytes(5, part));
        prop_assert_eq!(cut.end(), Run::new(CONVERSE, EVENT_STREAM).bytes(5, &body).end());
    }
}

#[test]
fn a_stream_that_a_guardrail_ends_is_filtered_and_not_truncated() {
    let text = json!({"type": "content_block_delta", "delta": {"text": "a"}});
    let mut blocked = text.clone();
    blocked["amazon-bedrock-guardrailAction"] = "INTERVENED".into();
    let end = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}});
    for events in [vec![text.clone(), blocked.clone()], vec![text, blocked, end]] {
        let record = stream(INVOKE, events.into_iter().map(chunk_of));
        check(&record, json!({"outcome": "completed", "finish": "content_filter", "notes": []}));
    }
}
