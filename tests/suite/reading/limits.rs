//! Bad input, and the bounds on what the tap holds.

use streamtap::unstable::record::{Api, Note};

use super::*;

fn streaming(config: &Arc<MeterConfig>) -> Run {
    Run::under(config.clone(), CHAT, "{}").head(200, &[("content-type", SSE)])
}

fn event_of(length: usize) -> String {
    let envelope = chunk(json!({"content": ""})).to_string().len();
    sse(&chunk(json!({"content": "a".repeat(length - envelope)})))
}

#[test]
fn an_event_is_read_up_to_the_limit_and_the_next_one_always() {
    let mut settings = Settings::default();
    settings.limits.event_size = 10_000;
    let config = Arc::new(MeterConfig::new(&settings));
    for (length, events, notes) in [(10_000, 2, json!([])), (10_001, 1, json!(["oversized_event"]))]
    {
        for read in [100, usize::MAX] {
            let event = event_of(length);
            let run = event
                .as_bytes()
                .chunks(read)
                .fold(streaming(&config), |run, part| run.bytes(1, part));
            assert_eq!(config.memory_in_use(), 0);
            let record = run.texts([2]).finish_reason("stop").end();
            check(&record, json!({"output_events": events, "notes": notes}));
        }
    }
}

#[test]
fn streams_share_the_total_and_give_it_back() {
    let mut settings = Settings::default();
    settings.limits.tap_memory_total = 100_000;
    let config = Arc::new(MeterConfig::new(&settings));
    let event = event_of(80_000);
    let (start, end) = event.split_at(79_000);
    let first = streaming(&config).bytes(1, start);
    let second = streaming(&config).bytes(1, start).bytes(2, end).finish_reason("stop").end();
    check(&second, json!({"outcome": "completed", "notes": ["oversized_event"]}));
    check(&first.bytes(2, end).end(), json!({"output_events": 1}));
    drop(streaming(&config).bytes(1, start));
    assert_eq!(config.memory_in_use(), 0);
}

#[test]
fn large_bodies_are_scanned_in_constant_memory() {
    let mut settings = Settings::default();
    settings.limits.tap_memory_per_stream = 2048;
    let request = json!({"input": "a\"\n".repeat(100_000), "model": "m"}).to_string();
    let reply = json!({"data": [{"embedding": vec![0.5; 100_000]}], "usage": {"prompt_tokens": 5}});
    let run = Run::request(&settings, "/v1/embeddings", &request).head(200, &[]);
    let record = run.bytes(1, reply.to_string()).end();
    check(&record, json!({"request_model": "m", "input_tokens": 5, "notes": []}));
}

#[test]
fn a_meter_is_small() {
    assert!(size_of::<Meter>() <= 1600, "{}", size_of::<Meter>());
}

#[test]
fn broken_events_are_noted_and_later_ones_measured() {
    let deep = format!("data: {{\"x\":{}\n\n", "[".repeat(200_000));
    let mut invalid_utf8 = sse(&chunk(json!({"content": "~"}))).into_bytes();
    invalid_utf8.iter_mut().filter(|byte| **byte == b'~').for_each(|byte| *byte = 0xFF);
    for broken in
        [b"data: {\"choices\":[\n\n", &b"data: hello\n\n"[..], deep.as_bytes(), &invalid_utf8]
    {
        let record = Run::chat().texts([1]).bytes(2, broken).texts([3]).finish_reason("stop").end();
        check(&record, json!({"output_events": 2, "notes": ["unparsed_event"]}));
    }
    let whole = Run::new(CHAT, JSON).bytes(1, "<html>").end();
    check(&whole, json!({"outcome": "malformed", "notes": ["unparsed_event"]}));
}

#[test]
fn a_broken_request_is_noted_unless_its_upload_broke_off() {
    let torn = r#"{"model":"m","messages":["#;
    for (body, noted) in [(torn, true), ("model=m", true), ("{}", false), ("", false)] {
        let record = Run::request(&Settings::default(), CHAT, body).head(400, &[]).end();
        assert_eq!(record.notes.iter().eq([Note::UnparsedEvent]), noted, "{body}");
    }
    let config = Arc::new(MeterConfig::new(&Settings::default()));
    let mut meter = Meter::new(config, Api::OpenAiChat, CHAT, &HeaderMap::new());
    meter.request_data(torn.as_bytes());
    let (record, _) = Run { meter, now: 0, batched: Vec::new() }.finish(9, EndReason::ClientLeft);
    check(&record, json!({"request_model": "m", "notes": []}));
}

#[test]
fn an_error_of_any_shape_in_a_whole_reply_is_an_error() {
    let record = Run::new(CHAT, JSON).bytes(1, r#"{"error":{"detail":"x"}}"#).end();
    check(&record, json!({"outcome": "stream_error", "error": {"type": null, "code": null}}));
}

#[test]
fn a_body_that_cannot_be_inflated_completes_with_a_note() {
    let mut settings = Settings::default();
    settings.limits.event_size = 1000;
    let bomb = compress("zstd", &[&vec![b':'; 8 << 20]]).concat();
    for (encoding, body, note) in [
        ("lz4", &b"data: x"[..], "unknown_encoding"),
        ("gzip", b"this is not gzip", "unknown_encoding"),
        ("zstd", &bomb, "oversized_event"),
    ] {
        let headers = [("content-type", SSE), ("content-encoding", encoding)];
        let record = Run::request(&settings, CHAT, "{}").head(200, &headers).bytes(1, body).end();
        check(&record, json!({"outcome": "completed", "notes": [note], "output_events": null}));
    }
}

#[test]
fn a_compressed_request_is_read() {
    let body = json!({"input": "a ".repeat(100_000), "model": "m"}).to_string();
    for encoding in ["gzip", "deflate", "br", "zstd"] {
        let config = Arc::new(MeterConfig::new(&Settings::default()));
        let api = config.api(&Method::POST, CHAT).unwrap();
        let mut meter =
            Meter::new(config.clone(), api, CHAT, &header_map(&[("content-encoding", encoding)]));
        meter.request_data(&compress(encoding, &[body.as_bytes()]).concat());
        meter.request_end();
        assert_eq!((meter.request_model(), config.memory_in_use()), (Some("m"), 0), "{encoding}");
    }
}

#[test]
fn what_is_kept_from_the_wire_is_capped() {
    let long = "é".repeat(5000);
    let run = Run::request(&Settings::default(), CHAT, &json!({"model": long}).to_string());
    let record = (0..1000).fold(run.head(200, &[("content-type", SSE)]), |run, index| {
        let delta = json!({ format!("f{index}"): "b", "content": "a" });
        let choice = json!({"index": index, "delta": delta, "finish_reason": long});
        run.event(1, json!({"id": long, "choices": [choice]}))
    });
    let record = record.end();
    check(
        &record,
        json!({"request_model": long[..256], "response_id": long[..256], "output_events": 1000}),
    );
    assert_eq!(record.finish_reasons[..], ["other"; 256]);
    assert_eq!(record.context.unknown_fields.len(), 8);
}
