//! The record's timings, counts, notes and outcomes.

use super::*;

#[test]
fn reasoning_counts_as_output_under_either_name() {
    for field in ["reasoning", "reasoning_content"] {
        for (reasoning, first_answer) in [(0, json!(100)), (40, json!(500)), (64, json!(null))] {
            let opened = Run::chat().delta(2, json!({"role": "assistant", "content": ""}));
            let run = (0..64).fold(opened, |run, n| {
                run.delta(
                    100 + 10 * n,
                    json!({ if n < reasoning { field } else { "content" }: "a" }),
                )
            });
            let usage = json!({"prompt_tokens": 12, "completion_tokens": 64});
            let record = run.finish_reason("stop").usage(usage).end();
            let notes = if first_answer.is_null() { json!(["no_answer"]) } else { json!([]) };
            check(
                &record,
                json!({
                    "ttft_ms": 100, "first_answer_ms": first_answer, "tpot_ms": 10, "last_output_ms": 730,
                    "itl_ms": {"count": 63, "mean": 10.0, "p50": 10.0, "p99": 10.0, "max": 10.0, "max_at": 100.0},
                    "output_tokens": 64, "reasoning_events": reasoning, "token_source": "usage",
                    "outcome": "completed", "notes": notes, "headers_ms": 1, "first_chunk_ms": 2,
                    "response_id": "c1", "response_model": "m", "finish_reasons": ["stop"],
                }),
            );
            let span = (reasoning > 0).then(|| Micros::from_millis(reasoning.min(63) * 10));
            assert_eq!(record.reasoning_ms, span);
        }
    }
}

#[test]
fn a_stream_with_neither_output_nor_finish_reason_is_malformed() {
    let record =
        Run::chat().delta(2, json!({"role": "assistant"})).bytes(3, "data: [DONE]\n\n").end();
    check(&record, json!({"outcome": "malformed", "output_events": 0, "output_tokens": null}));
}

#[test]
fn without_usage_the_count_is_of_events() {
    check(
        &Run::chat().texts([10, 20, 30]).bytes(31, DONE).end(),
        json!({
            "output_tokens": 3, "token_source": "events", "tpot_ms": 10, "input_tokens": null,
            "outcome": "completed", "notes": ["no_finish_reason"],
        }),
    );
}

#[test]
fn ids_and_running_usage_make_tpot_exact() {
    let events = [(10, 1, 1), (50, 4, 5), (90, 4, 9)];
    let by_ids = events.iter().fold(Run::chat(), |run, &(at, n, _)| {
        run.event(at, json!({"choices": [{"delta": {"content": "a"}, "token_ids": vec![7; n]}]}))
    });
    check(&by_ids.end(), json!({"tpot_ms": 10, "output_tokens": 9, "token_source": "token_ids"}));
    let by_usage = events.iter().fold(Run::chat(), |run, &(at, _, so_far)| {
        let usage = json!({"prompt_tokens": 3, "completion_tokens": so_far});
        run.event(at, json!({"choices": [{"delta": {"content": "a"}}], "usage": usage}))
    });
    check(&by_usage.end(), json!({"tpot_ms": 10, "output_tokens": 9, "token_source": "usage"}));
}

#[test]
fn a_running_count_that_starts_again_is_not_taken_as_exact() {
    let run =
        [(10, 10), (110, 10), (210, 5), (310, 15)].into_iter().fold(Run::chat(), |run, (at, n)| {
            let usage = json!({"completion_tokens": n});
            run.event(at, json!({"choices": [{"delta": {"content": "a"}}], "usage": usage}))
        });
    check(&run.usage(json!({"completion_tokens": 40})).end(), json!({"tpot_ms": 10}));
}

#[test]
fn choices_have_gaps_of_their_own_and_all_must_finish() {
    let run = || {
        let run = Run::request(&Settings::default(), CHAT, r#"{"n":2}"#);
        let events = [(10, 0, None), (11, 1, None), (20, 0, Some("stop")), (41, 1, None)];
        events.into_iter().fold(run.head(200, &[("content-type", SSE)]), |run, (at, index, end)| {
            let choice = json!({"index": index, "delta": {"content": "a"}, "finish_reason": end});
            run.event(at, json!({"choices": [choice]}))
        })
    };
    let early = run().finish(50, EndReason::ClientLeft).0;
    check(
        &early,
        json!({"outcome": "cancelled", "itl_ms/count": 2, "itl_ms/max": 30, "tpot_ms": 20}),
    );
    let last = json!({"choices": [{"index": 1, "finish_reason": "length"}]});
    let late = run().event(42, last).finish(50, EndReason::ClientLeft).0;
    check(&late, json!({"outcome": "completed", "finish_reasons": ["stop", "length"]}));
}

#[test]
fn a_stream_in_one_read_has_no_gaps_and_no_tpot() {
    let (record, output) =
        Run::chat().texts([9; 500]).finish_reason("stop").finish(9, EndReason::Clean);
    check(
        &record,
        json!({"ttft_ms": 9, "tpot_ms": null, "itl_ms": null, "notes": ["single_read", "buffered"]}),
    );
    assert_eq!(output.gaps, [0; 0]);
    let partly = Run::chat().texts([10, 10, 30]).finish_reason("stop").end();
    check(&partly, json!({"itl_ms/count": 2, "tpot_ms": 10, "notes": ["coalesced"]}));
}

#[test]
fn silence_is_a_stall_until_the_finish() {
    let inside = Run::chat().texts([5000, 5010, 7010, 7020]).finish_reason("stop").end();
    check(&inside, json!({"notes": ["stalled"], "itl_ms/max": 2000, "itl_ms/max_at": 5010}));

    let at_the_end =
        Run::chat().texts([10, 20]).bytes(1500, ":\n\n").finish(3020, EndReason::ClientLeft).0;
    check(
        &at_the_end,
        json!({"outcome": "cancelled", "notes": ["stalled"], "ended_in": "answering"}),
    );
    check(&at_the_end, json!({"worst_stall/at": 20, "worst_stall/ms": 3000}));

    let after = Run::chat().texts([10, 2009]).finish_reason("stop");
    assert!(after.meter.progress().finished);
    check(&after.finish(9000, EndReason::Clean).0, json!({"notes": []}));

    let call = json!({"tool_calls": [{"function": {"name": "f"}}]});
    let held = Run::chat().texts([10]).delta(5000, call).finish_reason("tool_calls").end();
    check(&held, json!({"notes": ["tool_call_gap"]}));
}

#[test]
fn a_slow_client_is_no_stall_and_its_gaps_reach_no_histogram() {
    let mut run = Run::chat().texts([10, 20]);
    run.meter.client_blocked(Micros::from_millis(21), Micros::from_millis(5000));
    let run = run.texts([5000, 5000, 5000, 5004, 5014, 5024]).finish_reason("stop");
    let (record, output) = run.finish(5030, EndReason::Clean);
    check(&record, json!({"notes": ["coalesced", "slow_client"], "client_blocked_ms": 4979}));
    assert_eq!(output.gaps, [10_000; 3]);
}

#[test]
fn errors_beat_the_ending_and_keep_no_prose() {
    let refused = |status, body: &str, ending| {
        let run =
            Run::request(&Settings::default(), CHAT, "{}").head(status, &[("content-type", SSE)]);
        run.bytes(2, body).finish(3, ending).0
    };
    for (body, kind, code) in [
        (r#"{"error":{"message":"secret","type":"t","code":429}}"#, json!("t"), json!("429")),
        (r#"{"object":"error","type":"Not Found","code":404}"#, json!("Not Found"), json!("404")),
        (r#"{"type":"error","error":{"type":"overloaded"}}"#, json!("overloaded"), json!(null)),
        (r#"[{"error":{"code":400,"status":"INVALID"}}]"#, json!("INVALID"), json!("400")),
        (r#"{"error":"secret","error_type":"validation"}"#, json!("validation"), json!(null)),
        (r#"{"error":"secret"}"#, json!(null), json!(null)),
        (r#"{"error":{"type":"my secret","code":"the secret"}}"#, json!(null), json!(null)),
    ] {
        let error = json!({"type": kind, "code": code});
        let record = refused(400, body, EndReason::UpstreamBroke);
        check(&record, json!({"outcome": "http_error", "error": error, "output_events": null}));
        let record = refused(200, &format!("data: {body}\n\n"), EndReason::ClientLeft);
        check(&record, json!({"outcome": "stream_error", "error": error}));
    }
    check(&refused(502, "<html>", EndReason::Clean), json!({"error": null, "notes": []}));
    for framed in
        ["error: {\"code\":1}\n\n", "event: error\ndata: no\n\n", "{\n \"error\": \"x\"\n}"]
    {
        check(&refused(200, framed, EndReason::Clean), json!({"outcome": "stream_error"}));
    }
}

#[test]
fn each_ending_has_its_outcome() {
    for (ending, outcome) in [
        (EndReason::UpstreamBroke, "truncated"),
        (EndReason::Unreachable, "unreachable"),
        (EndReason::Timeout, "timeout"),
        (EndReason::Rejected, "rejected"),
        (EndReason::Aborted, "aborted"),
    ] {
        let record = Run::chat().texts([10]).bytes(11, "data: {\"ch").finish(20, ending).0;
        check(&record, json!({"outcome": outcome, "ttft_ms": 10, "duration_ms": 20, "notes": []}));
    }
}

#[test]
fn tags_mark_reasoning_wherever_they_are_cut() {
    let mut settings = Settings::default();
    settings.measure.think_tags.push(("[T]".into(), "[/T]".into()));
    let cases: [(&[&str], Option<u64>, u64); 7] = [
        (&["<think>", "a", "</think>", "\n\n", "b"], Some(5), 4),
        (&["\n<th", "ink>a</", "thi", "nk>\nb", "c"], Some(4), 4),
        (&["a <", "</think>", " "], None, 3),
        (&["<think>", "a"], None, 2),
        (&["[T]", "</think>a", "[/T]", "b"], Some(4), 3),
        (&["<", "b> is bold", "</b>"], Some(1), 0),
        (&["<think></think>b", "</think>", "c"], Some(1), 1),
    ];
    for (texts, first_answer, reasoning) in cases {
        let run = Run::request(&settings, CHAT, "{}").head(200, &[("content-type", SSE)]);
        // Escaped as Go's encoder does it.
        let event = |text| sse(&chunk(json!({"content": text}))).replace('<', "\\u003c");
        let record = (1..).zip(texts).fold(run, |run, (at, text)| run.bytes(at, event(text))).end();
        check(
            &record,
            json!({"ttft_ms": 1, "first_answer_ms": first_answer, "reasoning_events": reasoning}),
        );
    }
    let quoted = Run::chat().delta(1, json!({"reasoning": "a"})).texts([2]);
    check(&quoted.delta(3, json!({"content": "</think>"})).end(), json!({"first_answer_ms": 2}));
}
