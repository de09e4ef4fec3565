//! Replies that `tests/real_parts/record_fixtures.py` recorded from real servers, replayed with
//! their own timing. The expected counts are the servers' own.

use std::path::Path;

use super::*;

/// Replays a fixture in reads of at most `read_size` bytes.
fn replay_in_reads(name: &str, read_size: usize) -> Record {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{name}.json"));
    let fixture: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let [path, content_type] = ["path", "content_type"].map(|key| fixture[key].as_str().unwrap());
    let mut run = Run::request(&Settings::default(), path, &fixture["request"].to_string())
        .head(200, &[("content-type", content_type)]);
    for read in fixture["reads"].as_array().unwrap() {
        for bytes in read["text"].as_str().unwrap().as_bytes().chunks(read_size) {
            run = run.bytes(read["at_ms"].as_u64().unwrap(), bytes);
        }
    }
    run.end()
}

fn replay(name: &str) -> Record {
    let record = replay_in_reads(name, usize::MAX);
    assert_eq!(replay_in_reads(name, 7), record, "{name} in short reads");
    record
}

#[test]
fn healthy_replies_have_the_counts_of_their_servers() {
    // Input, cached and output tokens, then output events and how many of them were reasoning.
    for (name, counts, finish, notes) in [
        ("llama-server/chat", json!([19, 0, 18, 12, 10]), "length", json!([])),
        ("llama-server/messages", json!([19, 18, 8, 7, 7]), "length", json!(["no_answer"])),
        ("llama-server/responses", json!([19, 18, 8, 7, 7]), "length", json!(["no_answer"])),
        ("llama-server/tool-call", json!([166, 0, 31, 8, 0]), "tool_calls", json!(["held_back"])),
        ("ollama/chat", json!([119, null, 12, 8, 3]), "stop", json!(["cold_start"])),
        ("ollama/responses", json!([119, 0, 12, 8, 3]), "stop", json!([])),
        ("vllm/chat", json!([36, 0, 8, 8, 0]), "length", json!([])),
        ("vllm/chat-whole", json!([36, 0, 8, null, null]), "length", json!([])),
        ("vllm/completions", json!([2, 0, 8, 8, 0]), "length", json!([])),
        ("vllm/messages", json!([36, 0, 8, 8, 0]), "length", json!([])),
        ("vllm/responses", json!([36, 0, 8, 8, 0]), "length", json!([])),
    ] {
        let r = replay(name);
        let tokens = [r.input_tokens, r.cached_input_tokens, r.output_tokens];
        let events = [r.output_events, r.reasoning_events];
        assert_eq!(json!([&tokens[..], &events].concat()), counts, "{name}");
        check(&r, json!({"outcome": "completed", "finish": finish, "notes": notes}));
    }
}

#[test]
fn server_times_are_read() {
    let times = |queue, prefill, decode| json!({"server/queue_ms": queue, "server/prefill_ms": prefill, "server/decode_ms": decode});
    check(&replay("vllm/chat-whole"), times(Some(0.031), 141.227, 397.319));
    check(&replay("vllm/responses"), times(Some(0.045), 131.186, 411.561));
    check(&replay("llama-server/chat"), times(None, 372.99, 365.795));
}

#[test]
fn tpot_is_near_the_servers_own() {
    for (name, server_ms) in [
        ("llama-server/chat", 20.3),
        // Its 31 tokens came in 8 events, since the tool-call parser held the first ones back.
        ("llama-server/tool-call", 35.1),
        ("ollama/chat", 9.2),
        ("vllm/responses", 58.8),
    ] {
        let tpot = replay(name).tpot_ms.expect(name).as_millis_f64();
        assert!((tpot / server_ms - 1.0).abs() < 0.2, "{name}: {tpot} ms");
    }
    // Ollama sends raw thinking under the name of a summary, and counts no reasoning tokens.
    assert!(replay("ollama/responses").tpot_ms.is_some());
}

#[test]
fn a_killed_ollama_runner_is_a_failure_in_both_apis() {
    let native = json!({"outcome": "stream_error", "output_events": 3, "finish": null});
    check(&replay("ollama/chat-killed"), native);
    let openai = json!({"outcome": "truncated", "error/code": "ended_early", "output_events": 3});
    check(&replay("ollama/openai-chat-killed"), openai);
}
