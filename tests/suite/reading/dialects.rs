//! Each API's paths, requests, streams and whole replies.

use streamtap::unstable::record::{Api, Parameters};

use super::*;

#[test]
fn a_paths_ending_names_its_api() {
    let mut settings = Settings::default();
    settings.measure.paths = vec![("/invoke".into(), Api::Gemini), ("/".into(), Api::TgiGenerate)];
    let config = MeterConfig::new(&settings);
    let paths = "/x/chat/completions/ /v1/completions /v1/responses /v1/messages?beta=true \
        /v1/models/g:generateContent /api/chat /api/generate /completion /generate /generate_stream \
        /api/embed /v2/rerank /classify /model/m/converse /model/m/invoke-with-response-stream \
        /v1beta/interactions /v2/chat /v2/models/m/generate /inference/v1/generate \
        /v1/audio/translations /v1/audio/speech /v1/images/edits";
    let found: Vec<_> =
        paths.split(' ').filter_map(|path| config.api(&Method::POST, path)).collect();
    assert_eq!(found, Api::ALL);
    assert_eq!(config.api(&Method::POST, "/m/invoke"), Some(Api::Gemini));
    assert_eq!(config.api(&Method::POST, "/"), Some(Api::TgiGenerate));
    assert_eq!(config.api(&Method::GET, "/v1/responses"), None);
    for path in ["/v1/messages/count_tokens", "/v1/responses/r1/cancel", "/v1/threads/t/messages"] {
        assert_eq!(config.api(&Method::POST, path), None, "{path}");
    }
}

#[test]
fn the_request_gives_its_model_and_parameters_wherever_they_stand() {
    let asked = |path, body: &str| Run::request(&Settings::default(), path, body).end();
    let record = asked(
        CHAT,
        "\u{FEFF}{\"messages\":[{\"model\":\"no\",\"content\":\"\\\\\\\"}]\"}],\
        \"n\":2,\"seed\":-1,\"max_completion_tokens\":9,\"temperature\":0.5,\"stream\":true,\
        \"stream_options\":{\"include_usage\":true},\"response_format\":{\"type\":\"json_object\"},\
        \"model\":\"a\\/b\"}",
    );
    assert_eq!((record.request_model.as_deref(), record.request_stream), (Some("a/b"), Some(true)));
    let expected = Parameters {
        include_usage: true,
        choice_count: Some(2),
        max_tokens: Some(9),
        seed: Some(-1),
        temperature: Some(0.5),
        output_type: Some("json"),
        ..Parameters::default()
    };
    assert_eq!(record.context.parameters, expected);

    let gemini =
        asked("/v1/models/g-1:streamGenerateContent", r#"{"generationConfig":{"topK":3}}"#);
    let (stream, top_k) = (gemini.asked_for_stream(), gemini.context.parameters.top_k);
    assert_eq!((gemini.request_model.as_deref(), stream, top_k), (Some("g-1"), true, Some(3.0)));
    assert!(asked("/api/chat", "{}").asked_for_stream());
    assert!(!asked("/api/chat", r#"{"stream":false}"#).asked_for_stream());
    assert!(asked(CHAT, r#"{"stream":1}"#).asked_for_stream());
    for path in ["/v1/embeddings", "/v1/rerank", "/models/g:generateContent"] {
        assert!(!asked(path, r#"{"stream":true}"#).asked_for_stream(), "{path}");
    }
    assert_eq!(asked("/generate", r#"{"inputs":"a"}"#).api, Api::TgiGenerate);
    assert_eq!(asked(CHAT, r#"{"model":"m","messages":[{"#).request_model.as_deref(), Some("m"));
}

#[test]
fn whole_replies_have_counts_and_no_timings() {
    let usage = json!({"prompt_tokens": 5, "completion_tokens": 2});
    let gemini = json!({"promptTokenCount": 5, "candidatesTokenCount": 1, "thoughtsTokenCount": 1});
    let message = json!({"type": "message", "content": [{"text": "a"}]});
    let candidate = json!({"content": {"parts": [{"text": "a"}]}});
    let sglang =
        |n| json!({"text": "a", "meta_info": {"prompt_tokens": n, "completion_tokens": 1}});
    for (path, api, reply) in [
        (CHAT, "openai.chat", json!({"choices": [{"message": {"content": "a"}}], "usage": usage})),
        ("/completions", "openai.completions", json!({"choices": [{"text": "a"}], "usage": usage})),
        (
            "/completions",
            "llamacpp.completion",
            json!({"content": "a", "stop": true, "timings": {"cache_n": 4, "prompt_n": 1, "predicted_n": 2}}),
        ),
        (
            "/responses",
            "openai.responses",
            json!({"output": [message], "usage": {"input_tokens": 5, "output_tokens": 2}}),
        ),
        (
            "/messages",
            "anthropic.messages",
            json!({"content": [{"text": "a"}], "usage": {"input_tokens": 1, "cache_read_input_tokens": 4, "output_tokens": 2}}),
        ),
        (
            "/models/g:generateContent",
            "gemini",
            json!({"candidates": [candidate], "usageMetadata": gemini}),
        ),
        (
            "/api/generate",
            "ollama.generate",
            json!({"response": "a", "done": true, "prompt_eval_count": 5, "eval_count": 2}),
        ),
        ("/generate", "sglang.generate", json!([sglang(2), sglang(3)])),
        (
            "/generate",
            "tgi.generate",
            json!({"generated_text": "a", "details": {"input_length": 5, "generated_tokens": 2}}),
        ),
    ] {
        check(
            &reply_after(|| Run::new(path, JSON).bytes(1, "\n\n"), reply),
            json!({
                "api": api, "outcome": "completed", "streamed": false, "input_tokens": 5, "output_tokens": 2,
                "ttft_ms": null, "output_events": null, "ended_in": "answering", "notes": [],
            }),
        );
    }
    let choice =
        json!({"message": {"reasoning": "a"}, "token_ids": [1, 2, 3], "finish_reason": "length"});
    check(
        &reply(CHAT, json!({"choices": [choice]})),
        json!({
            "output_tokens": 3, "token_source": "token_ids", "ended_in": "reasoning", "finish_reasons": ["length"],
        }),
    );
    let headers = [("x-prompt-tokens", "5"), ("x-generated-tokens", "2"), ("x-queue-time", "3")];
    let tgi = Run::request(&Settings::default(), "/generate", "{}").head(200, &headers);
    let record = tgi.bytes(9, r#"{"generated_text":"a"}"#).end();
    check(&record, json!({"input_tokens": 5, "output_tokens": 2, "server/queue_ms": 3}));
}

#[test]
fn embeddings_and_rerank_count_input_alone() {
    for (path, reply) in [
        (
            "/embeddings",
            r#"{"data":[{"embedding":[0.1]}],"usage":{"prompt_tokens":5,"completion_tokens":0}}"#,
        ),
        ("/api/embed", r#"{"embeddings":[[0.1]],"prompt_eval_count":5}"#),
        ("/rerank", r#"{"results":[],"usage":{"total_tokens":5}}"#),
        ("/rerank", r#"{"meta":{"tokens":{"input_tokens":5.0}}}"#),
        ("/rerank", r#"[{"meta_info":{"prompt_tokens":2}},{"meta_info":{"prompt_tokens":3}}]"#),
    ] {
        let record = super::reply(path, reply);
        check(&record, json!({"outcome": "completed", "input_tokens": 5, "output_tokens": null}));
    }
}

#[test]
fn sglang_is_read_whether_or_not_it_repeats_its_text() {
    let event = |text, ids: usize, n, end: Value| json!({"text": text, "output_ids": vec![7; ids], "meta_info": {"completion_tokens": n, "finish_reason": end}});
    for [first, second, third, last] in
        [[("a", 1), ("aa", 2), ("aab", 3), ("aab", 4)], [("a", 1), ("a", 1), ("b", 1), ("", 1)]]
    {
        let events = [(first, 1), (second, 2), (third, 3)]
            .map(|((text, ids), n)| event(text, ids, n, json!(null)));
        let end = event(last.0, last.1, 4, json!({"type": "stop"}));
        let record = stream("/generate", &[&events[..], &[end]].concat());
        check(
            &record,
            json!({"output_events": 3, "output_tokens": 4, "tpot_ms": 10, "finish_reasons": ["stop"]}),
        );
    }
}

#[test]
fn tgi_and_llamacpp_stream_natively() {
    let token = |text, special| json!({"index": 9, "token": {"text": text, "special": special}});
    let mut last = token("</s>", true);
    last["generated_text"] = json!("ab");
    check(
        &stream("/generate_stream", &[token("a", false), token("b", false), last]),
        json!({
            "output_events": 2, "output_tokens": 3, "token_source": "token_ids", "tpot_ms": 10,
        }),
    );

    let text =
        |n| json!({"content": "a", "stop": false, "tokens_predicted": n, "tokens_evaluated": 5});
    let timings = json!({"cache_n": 4, "prompt_n": 1, "prompt_ms": 6.5, "predicted_ms": 20});
    let last = json!({"stop": true, "stop_type": "eos", "tokens_predicted": 4, "timings": timings});
    check(
        &stream("/completion", &[text(1), text(3), last]),
        json!({
            "tpot_ms": 5, "input_tokens": 5, "cached_input_tokens": 4, "output_tokens": 4,
            "finish_reasons": ["eos"], "server/prefill_ms": 6.5, "server/decode_ms": 20,
        }),
    );
}

#[test]
fn servers_report_their_own_timings() {
    let metrics = json!({"queue_time_ms": 1, "time_to_first_token_ms": 2, "generation_time_ms": 3});
    let groq =
        json!({"usage": {"queue_time": 0.001, "prompt_time": 0.002, "completion_time": 0.003}});
    for event in [json!({"metrics": metrics}), json!({"x_groq": groq})] {
        let server = json!({"load_ms": null, "queue_ms": 1.0, "prefill_ms": 2.0, "decode_ms": 3.0});
        check(&stream(CHAT, &[event]), json!({"server": server}));
    }
    for (load_ms, notes) in [(55, json!([])), (1800, json!(["cold_start"]))] {
        let last =
            json!({"done": true, "done_reason": "stop", "load_duration": load_ms * 1_000_000});
        let record = Run::new("/api/chat", NDJSON).bytes(9, last.to_string()).end();
        check(&record, json!({"server/load_ms": load_ms, "notes": notes, "outcome": "completed"}));
    }
}

#[test]
fn with_a_summary_of_the_reasoning_tpot_covers_the_answer() {
    let delta = |kind| json!({"type": format!("response.{kind}.delta"), "delta": "a"});
    let usage = json!({"output_tokens": 104, "output_tokens_details": {"reasoning_tokens": 100}});
    let end =
        json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}});
    let events = [delta("reasoning_summary_text"), delta("output_text"), delta("output_text"), end];
    check(
        &stream("/responses", &events),
        json!({"ttft_ms": 10, "first_answer_ms": 20, "tpot_ms": 5}),
    );
}

#[test]
fn placeholder_counts_do_not_outlive_a_cut_stream() {
    let start = json!({"message": {"usage": {"input_tokens": 5, "output_tokens": 88}}});
    let record = stream("/messages", &[start, json!({"delta": {"text": "a"}})]);
    check(&record, json!({"input_tokens": 5, "output_tokens": 1, "token_source": "events"}));
    let zeros =
        json!({"choices": [{"text": "a"}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}});
    check(
        &stream("/completions", &[zeros]),
        json!({"input_tokens": null, "token_source": "events"}),
    );
}

#[test]
fn an_anthropic_reply_can_stand_whole_in_its_first_event() {
    let content = json!([
        {"type": "code_execution_tool_result", "content": {"stdout": "a"}},
        {"type": "tool_use", "name": "f", "input": {"a": 1}},
    ]);
    let usage = json!({"input_tokens": 5, "output_tokens": 9});
    let start = json!({"message": {"content": content, "stop_reason": "tool_use", "usage": usage}});
    check(
        &stream("/messages", &[start, json!({"type": "message_stop"})]),
        json!({
            "outcome": "completed", "first_answer_ms": 10, "output_events": 1, "output_tokens": 9,
            "finish_reasons": ["tool_use"], "notes": [],
        }),
    );
}

#[test]
fn the_total_shows_which_parts_are_counted_apart() {
    let chat = |model: &str, mut usage: Value| {
        (usage["prompt_tokens"], usage["completion_tokens"]) = (json!(50), json!(4));
        (CHAT, json!({"usage": usage, "model": model}))
    };
    let gemini = |total: u32| {
        let usage = json!({
            "promptTokenCount": 50, "candidatesTokenCount": 40, "thoughtsTokenCount": 30,
            "totalTokenCount": total,
        });
        (":generateContent", json!({"usageMetadata": usage}))
    };
    let cache = json!({"cached_tokens": 10, "cache_creation_input_tokens": 20, "total_tokens": 84});
    for ((path, reply), input, output, reasoning) in [
        (gemini(120), 50, 70, Some(30)),
        (gemini(90), 50, 40, Some(30)),
        (chat("m", json!({"reasoning_tokens": 30, "total_tokens": 84})), 50, 34, Some(30)),
        (chat("gemini-x", json!({"total_tokens": 84})), 50, 34, Some(30)),
        (chat("gemini-x", json!({"total_tokens": 54})), 50, 4, None),
        (chat("m", json!({"total_tokens": 84})), 50, 4, None),
        (chat("m", cache), 80, 4, None),
        (chat("m", json!({"cached_tokens": 10, "total_tokens": 54})), 50, 4, None),
    ] {
        let counts =
            json!({"input_tokens": input, "output_tokens": output, "reasoning_tokens": reasoning});
        check(&super::reply(path, &reply), counts.clone());
        check(&stream(path, &[reply]), counts);
    }
}

#[test]
fn a_reasoning_count_of_zero_beside_reasoning_is_no_count() {
    let usage = json!({"completion_tokens": 9, "reasoning_tokens": 0});
    for (field, count) in [("reasoning_content", None), ("content", Some(0))] {
        let reply = json!({"choices": [{"delta": {field: "a"}}], "usage": usage});
        let whole = reply.to_string().replace("delta", "message");
        assert_eq!(super::reply(CHAT, whole).reasoning_tokens, count);
        assert_eq!(stream(CHAT, &[reply]).reasoning_tokens, count);
    }
}

#[test]
fn arguments_in_a_done_event_are_output_only_if_no_delta_had_them() {
    let item = json!({"type": "function_call", "name": "f", "arguments": ""});
    let named = || {
        let added = json!({"type": "response.output_item.added", "item": item});
        Run::new("/v1/responses", SSE).event(10, added)
    };
    let ended = |run: Run| {
        let done = json!({"type": "response.function_call_arguments.done", "arguments": "{}"});
        let completed = json!({"type": "response.completed", "response": {"status": "completed"}});
        run.event(3000, done.clone()).event(3001, done).event(3002, completed).end()
    };
    check(
        &ended(named()),
        json!({"output_events": 2, "last_output_ms": 3000, "notes": ["tool_call_gap"]}),
    );
    let delta = json!({"type": "response.function_call_arguments.delta", "delta": "{}"});
    check(&ended(named().event(2990, delta)), json!({"output_events": 2, "last_output_ms": 2990}));
}

#[test]
fn geminis_thoughts_are_summaries_in_chat_too() {
    let detail = json!({"type": "reasoning.text", "text": "a", "format": "google-gemini-v1"});
    for thought in [
        json!({"reasoning": "a", "reasoning_details": [detail]}),
        json!({"content": "<thought>a", "extra_content": {"google": {"thought": true}}}),
    ] {
        let run = Run::chat().delta(10, thought.clone()).delta(20, thought).texts([500, 520, 540]);
        let usage = json!({"completion_tokens": 703, "reasoning_tokens": 700});
        check(
            &run.finish_reason("stop").usage(usage).end(),
            json!({"reasoning_events": 2, "first_answer_ms": 500, "tpot_ms": 20, "notes": []}),
        );
    }
}

#[test]
fn a_generated_image_is_output() {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}});
    let run = Run::chat().delta(900, json!({"content": "", "images": [image]}));
    check(&run.end(), json!({"ttft_ms": 900, "first_answer_ms": 900, "output_events": 1}));
}

#[test]
fn a_reply_says_what_its_prompt_alone_counted_and_why_it_missed_the_cache() {
    use streamtap::unstable::record::{ChangedIn, MissReason, PromptCounts};
    let usage = |input, cached| json!({"input_tokens": input, "cache_read_input_tokens": cached, "output_tokens": 9});
    let diagnostics = json!({"cache_miss_reason": {"type": "tools_changed"}});
    let searched = stream(
        "/v1/messages",
        &[
            json!({"type": "message_start", "message": {"usage": usage(10, 2000), "diagnostics": diagnostics}}),
            json!({"type": "content_block_delta", "delta": {"text": "a"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage(700, 4000)}),
        ],
    );
    assert_eq!(searched.input_tokens, Some(4700));
    let own = PromptCounts { input: Some(2010), cached: Some(2000) };
    assert_eq!(searched.context.prompt_counts, Some(own));
    assert_eq!(searched.context.reported_change, Some((ChangedIn::Tools, None)));

    let diagnostics = json!({"type": "cache_miss", "reason": "reasoning_effort_changed"});
    let body =
        json!({"status": "completed", "output": [], "prompt_cache_diagnostics": diagnostics});
    let change = Some((ChangedIn::Settings, Some(MissReason::Reasoning)));
    let completed = json!({"type": "response.completed", "response": body});
    for record in [reply("/v1/responses", &body), stream("/v1/responses", &[completed])] {
        assert_eq!(record.context.reported_change, change);
    }
}
