//! Small inputs that other tools have got wrong.

use super::*;

#[test]
fn comments_pings_and_roles_do_not_stop_the_clock() {
    let opened = Run::chat().bytes(10, ": hello\n\n:\n\n").delta(10, json!({"role": "assistant"}));
    let record = opened.texts([500]).finish_reason("stop").end();
    check(&record, json!({"ttft_ms": 500, "output_events": 1, "notes": []}));
}

#[test]
fn reasoning_stops_the_clock_and_empty_content_does_not() {
    for field in ["reasoning_content", "reasoning"] {
        for empty in [json!(""), json!(null)] {
            let run = Run::chat().delta(10, json!({"content": empty}));
            let record = run.delta(100, json!({field: "a", "content": empty})).texts([900]).end();
            check(&record, json!({"ttft_ms": 100, "first_answer_ms": 900, "reasoning_ms": 800}));
        }
    }
}

#[test]
fn a_budget_spent_on_reasoning_is_a_success() {
    let run =
        [10, 20, 30].iter().fold(Run::chat(), |run, &at| run.delta(at, json!({"reasoning": "a"})));
    check(
        &run.finish_reason("length").end(),
        json!({
            "outcome": "completed", "ttft_ms": 10, "first_answer_ms": null, "output_tokens": 3,
            "ended_in": "reasoning",
        }),
    );
}

#[test]
fn structural_events_are_not_tokens() {
    let messages = Run::new("/v1/messages", SSE)
        .event(10, json!({"type": "message_start", "message": {"id": "m1"}}))
        .event(500, json!({"type": "content_block_delta", "delta": {"text": "a"}}));
    check(&messages.end(), json!({"ttft_ms": 500, "response_id": "m1"}));
    let responses = Run::new("/v1/responses", SSE)
        .event(10, json!({"type": "response.created", "response": {"id": "r1"}}))
        .event(500, json!({"type": "response.output_text.delta", "delta": "a"}));
    check(&responses.end(), json!({"ttft_ms": 500, "response_id": "r1"}));
}

#[test]
fn hidden_reasoning_is_left_out_of_tpot() {
    let usage =
        json!({"completion_tokens": 210, "completion_tokens_details": {"reasoning_tokens": 200}});
    let record =
        Run::chat().texts((2000..2100).step_by(10)).finish_reason("stop").usage(usage).end();
    check(&record, json!({"tpot_ms": 10, "output_tokens": 210, "notes": ["hidden_reasoning"]}));
}

#[test]
fn the_wait_for_the_first_token_is_no_gap() {
    assert_eq!(
        Run::chat().texts([500, 510, 520]).finish(520, EndReason::Clean).1.gaps,
        [10_000; 2]
    );
}

#[test]
fn events_are_not_tokens() {
    let record =
        Run::chat().texts((40..=400).step_by(40)).usage(json!({"completion_tokens": 40})).end();
    check(&record, json!({"itl_ms/mean": 40, "tpot_ms": 10}));
}

#[test]
fn one_whole_tool_call_has_tokens_and_no_tpot() {
    let call = json!({"tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]});
    let record = Run::chat().delta(3000, call).usage(json!({"completion_tokens": 200})).end();
    check(&record, json!({"ttft_ms": 3000, "output_tokens": 200, "tpot_ms": null, "itl_ms": null}));
}

#[test]
fn one_event_can_hold_text_finish_and_usage() {
    let choice = json!({"delta": {"content": "a"}, "finish_reason": "stop"});
    let record =
        Run::chat().event(9, json!({"choices": [choice], "usage": {"completion_tokens": 2}})).end();
    check(
        &record,
        json!({"ttft_ms": 9, "finish_reasons": ["stop"], "output_tokens": 2, "tpot_ms": null}),
    );
}

#[test]
fn an_empty_completion_is_a_success() {
    let run = Run::chat().delta(5, json!({"role": "assistant"})).finish_reason("stop");
    check(
        &run.bytes(6, "data: [DONE]\n\n").end(),
        json!({"outcome": "completed", "ttft_ms": null}),
    );
}

#[test]
fn running_totals_are_not_summed() {
    let run =
        (1..=3).fold(Run::chat(), |run, n| run.texts([n]).usage(json!({"completion_tokens": n})));
    check(&run.end(), json!({"output_tokens": 3}));
}

#[test]
fn a_message_delta_can_replace_the_input_counts() {
    let usage = json!({"input_tokens": 40, "cache_creation_input_tokens": 10, "output_tokens": 1});
    let run = Run::new("/v1/messages", SSE)
        .event(1, json!({"type": "message_start", "message": {"usage": {"input_tokens": 0}}}))
        .event(2, json!({"type": "message_delta", "usage": usage}));
    check(&run.end(), json!({"input_tokens": 50}));
}

#[test]
fn usage_survives_a_cut_at_any_byte() {
    let response = json!({"status": "completed", "usage": {"input_tokens": 5, "output_tokens": 9}});
    let event = sse(&json!({"type": "response.completed", "response": response}));
    for cut in 0..event.len() {
        let record =
            Run::new("/v1/responses", SSE).bytes(1, &event[..cut]).bytes(2, &event[cut..]).end();
        check(&record, json!({"input_tokens": 5, "output_tokens": 9, "outcome": "completed"}));
    }
}

#[test]
fn a_client_that_closes_on_the_last_event_has_completed_with_its_usage() {
    let run =
        Run::chat().texts([1]).usage(json!({"completion_tokens": 2})).bytes(9, "data: [DONE]\n\n");
    check(
        &run.finish(10, EndReason::ClientLeft).0,
        json!({"outcome": "completed", "output_tokens": 2}),
    );
}

#[test]
fn an_error_before_done_is_no_success() {
    let run = Run::chat().texts([1]).event(2, json!({"error": {"code": 500}}));
    check(
        &run.bytes(3, "data: [DONE]\n\n").end(),
        json!({"outcome": "stream_error", "ttft_ms": 1}),
    );
}

#[test]
fn a_cancel_keeps_the_timings_so_far() {
    let before = Run::request(&Settings::default(), CHAT, "{}").finish(7, EndReason::ClientLeft).0;
    check(&before, json!({"outcome": "cancelled", "ended_in": "waiting", "headers_ms": null}));
    let during = Run::chat().texts([10, 20]).finish(25, EndReason::ClientLeft).0;
    check(
        &during,
        json!({"outcome": "cancelled", "ttft_ms": 10, "tpot_ms": 10, "output_tokens": 2}),
    );
}

#[test]
fn the_prompt_can_open_the_think_tag() {
    let texts = [(10, "a"), (20, "</think>"), (30, "b")];
    let run =
        texts.iter().fold(Run::chat(), |run, &(at, text)| run.delta(at, json!({"content": text})));
    check(&run.end(), json!({"ttft_ms": 10, "first_answer_ms": 30, "reasoning_ms": 20}));
}

#[test]
fn compressed_events_keep_their_times() {
    let text = sse(&json!({"type": "content_block_delta", "delta": {"text": "a"}}));
    let end = sse(&json!({"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}));
    for encoding in ["gzip", "deflate", "raw deflate", "br", "zstd"] {
        let name = encoding.trim_start_matches("raw ");
        let flushes = compress(encoding, &[text.as_bytes(), text.as_bytes(), end.as_bytes()]);
        for read in [1, usize::MAX] {
            let mut run = Run::request(&Settings::default(), "/v1/messages", "{}")
                .head(200, &[("content-type", SSE), ("content-encoding", name)]);
            for (at, flush) in (200..).step_by(200).zip(&flushes) {
                run = flush.chunks(read).fold(run, |run, bytes| run.bytes(at, bytes));
            }
            check(
                &run.end(),
                json!({"ttft_ms": 200, "tpot_ms": 200, "token_source": "usage", "notes": []}),
            );
        }
    }
}

#[test]
fn a_compressed_whole_reply_is_read() {
    let run = Run::request(&Settings::default(), CHAT, "{}")
        .head(200, &[("content-type", JSON), ("content-encoding", "GZIP")]);
    let body = compress("gzip", &[br#"{"usage":{"completion_tokens":2}}"#]).concat();
    check(&run.bytes(5, body).end(), json!({"output_tokens": 2, "streamed": false, "notes": []}));
}

#[test]
fn a_read_can_end_inside_a_character() {
    let event = sse(&chunk(json!({"content": "€"})));
    let (start, end) = event.as_bytes().split_at(event.find('€').unwrap() + 1);
    let record = Run::chat().bytes(1, start).bytes(2, end).finish_reason("stop").end();
    check(&record, json!({"output_events": 1, "ttft_ms": 2, "notes": []}));
}

#[test]
fn a_large_event_is_read() {
    let event = sse(&chunk(json!({"content": "a".repeat(4 << 20)})));
    let run = event.as_bytes().chunks(16 << 10).fold(Run::chat(), |run, bytes| run.bytes(1, bytes));
    let record = run.finish_reason("stop").usage(json!({"completion_tokens": 9})).end();
    check(&record, json!({"output_events": 1, "output_tokens": 9, "notes": []}));
}

#[test]
fn a_first_read_that_only_looks_like_a_whole_reply_is_read_like_any_other() {
    let event = |text| chunk(json!({"content": text})).to_string();
    let message = json!({"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]});
    for (first, second, expected) in [
        (
            event("a") + "\n",
            event("b"),
            json!({"streamed": true, "ttft_ms": 10, "output_events": 2}),
        ),
        (event("a") + &event("b"), String::new(), json!({"streamed": true, "output_events": 2})),
        (event("a"), String::new(), json!({"streamed": false, "output_events": null})),
        (message.to_string().replace("}]}", "}"), "]}".into(), json!({"finish": "stop"})),
        (format!("{message}}}"), String::new(), json!({"notes": ["unknown_format"]})),
    ] {
        let run = |cut| {
            let (start, rest) = first.split_at(cut);
            Run::new(CHAT, JSON).bytes(10, start).bytes(10, rest).bytes(20, &second).end()
        };
        check(&run(0), expected);
        assert_eq!(run(0), run(1), "{first}{second}");
    }
}

#[test]
fn a_stream_that_was_not_announced_shows_progress_from_its_first_read() {
    let event = chunk(json!({"content": "a"}));
    let run = Run::new(CHAT, JSON).bytes(10, format!("{event}\n{event}\n"));
    assert_eq!(run.meter.progress().output_events, 2);
}

#[test]
fn a_whole_reply_of_any_size_is_read_without_the_keys_of_a_stream() {
    let message = json!({"content": "a"});
    let choice = json!({"message": message, "delta": {"reasoning": "b", "content": "<think>"}});
    let anthropic = json!({
        "type": "message", "content": [{"text": "a"}], "delta": {"stop_reason": "max_tokens"},
    });
    for (path, body) in [
        (CHAT, json!({"choices": [choice]})),
        ("/completions", json!({"choices": [{"text": "a", "content": "<think>"}]})),
        ("/messages", anthropic),
        ("/generate", json!({"generated_text": "a", "token": {"text": "b", "id": 1}})),
    ] {
        check(&reply(path, body), json!({"outcome": "completed", "finish": null, "notes": []}));
    }
}
