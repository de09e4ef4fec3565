//! The server's cache is blamed only when the client did its part and the server caches such a prefix.

use super::*;
use crate::record::MissReason::{self, *};
use crate::record::PrefixVerdict::{self, *};
use crate::record::{ChangedIn, Feature, PromptCounts};

/// About 2,000 tokens, and 200 more with each turn.
fn turn(number: u64) -> Value {
    chat(&prose(0, 8000), 1, number)
}

fn with(mut body: Value, members: Value) -> Value {
    body.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    body
}

fn outcome(prefix: Prefix) -> (PrefixVerdict, Option<MissReason>) {
    (prefix.verdict, prefix.reason)
}

/// The second of two calls, after the engine has shown on another prompt that its cache works.
fn second(first: Call, second: Call) -> Prefix {
    let (mut traffic, other) = (Traffic::new(), |turn| chat(&prose(99, 5000), 9, turn));
    traffic.send(call(other(1)).cached(0));
    traffic.send(call(other(2)).cached(tokens_in(&other(1))));
    traffic.send(first);
    traffic.prefix(second)
}

fn marked(text: &Value) -> Value {
    json!([{"type": "text", "cache_control": {"type": "ephemeral"}, "text": text}])
}

/// A turn for Claude, with markers on the system prompt and on the last message, or not.
fn claude(number: u64, [on_system, on_last]: [bool; 2]) -> Call {
    let mut body = with(turn(number), json!({"model": "claude-x"}));
    let messages = body["messages"].as_array_mut().unwrap();
    let system = messages.remove(0)["content"].take();
    if on_last {
        let last = &mut messages.last_mut().unwrap()["content"];
        *last = marked(last);
    }
    body["system"] = if on_system { marked(&system) } else { system };
    Call { api: Api::AnthropicMessages, ..call(body) }
}

#[test]
fn a_dense_tail_does_not_inflate_the_shared_system_prompt() {
    let document = |seed| json!([{"type": "file", "file": {"file_data": prose(seed, 90_000)}}]);
    for (tail, has_media) in
        [(document as fn(u64) -> Value, true), (|n| prose(n, 9000).into(), false)]
    {
        let mut traffic = Traffic::new();
        for number in 1..5 {
            let mut body = chat(&prose(0, 6500), number, 1);
            body["messages"][1]["content"] = tail(number);
            let mut call = Call { input: Some(30_000), ..call(body) };
            if has_media {
                call = call
                    .edited(|it| it.features = Some([Feature::Documents].into_iter().collect()));
            }
            let prefix = traffic.prefix(call.cached(if number == 1 { 0 } else { 1500 }));
            if number > 1 {
                assert_eq!(prefix.verdict, Reused);
                assert!((1500..1700).contains(&prefix.reusable_tokens.unwrap()), "{prefix:?}");
            }
        }
    }
}

#[test]
fn the_input_of_a_server_s_tool_is_no_part_of_the_prompt() {
    let searched = Call { input: Some(9000), ..call(turn(1)) }.edited(|record| {
        record.context.prompt_counts = Some(PromptCounts { input: Some(2100), cached: Some(0) });
    });
    let next = Call { input: Some(9500), ..call(turn(2)) };
    assert_eq!(second(searched, next.cached(2100)).verdict, Reused);
}

#[test]
fn claude_caches_only_what_is_marked() {
    for (markers, cached, expected) in [
        ([false, false], 0, (NotRequested, Some(CacheControl))),
        ([true, false], 1950, (NotRequested, Some(CacheControl))),
        ([true, true], tokens_in(&turn(5)), (Reused, None)),
        ([false, true], 0, (NotReused, Some(NeverHit))),
    ] {
        let mut traffic = Traffic::new();
        let written = if markers == [false; 2] { 0 } else { 2000 };
        traffic.send(claude(5, markers).cached(0).written(written));
        let prefix = traffic.prefix(claude(6, markers).cached(cached).written(written));
        assert_eq!(outcome(prefix), expected, "{markers:?}");
    }
    let mut traffic = Traffic::new();
    let automatic = |number| {
        let Call { body, api, .. } = claude(number, [false; 2]);
        Call { api, ..call(with(body, json!({"cache_control": {"type": "ephemeral"}}))) }
    };
    traffic.send(automatic(1).cached(0).written(2000));
    assert_eq!(traffic.prefix(automatic(2).cached(0).written(2000)).verdict, NotReused);
}

#[test]
fn a_marked_prefix_that_was_not_written_is_below_the_minimum() {
    let mut traffic = Traffic::new();
    for (number, written) in [(1, 0), (2, 0), (3, 2500)] {
        assert_eq!(
            traffic.prefix(claude(number, [true; 2]).cached(0).written(written)).verdict,
            New
        );
    }
}

#[test]
fn a_recent_gpt_needs_a_breakpoint_for_all_but_a_whole_earlier_request() {
    let question =
        |model, seed| call(with(chat(&prose(0, 8000), seed, 1), json!({"model": model})));
    let verdict = |first: Call, next: Call| {
        let mut traffic = Traffic::new();
        traffic.send(first.cached(0));
        outcome(traffic.prefix(next.cached(0)))
    };
    let (unmarked, servers) = ((NotRequested, Some(Breakpoint)), (NotReused, Some(NeverHit)));
    for (model, expected) in [("gpt-5.6-mini", unmarked), ("gpt-6", unmarked), ("gpt-5.5", servers)]
    {
        assert_eq!(verdict(question(model, 1), question(model, 2)), expected, "{model}");
    }
    let conversation = |number| call(with(turn(number), json!({"model": "gpt-5.6"})));
    assert_eq!(verdict(conversation(1), conversation(2)), servers);
}

#[test]
fn a_changed_setting_is_to_blame_only_for_a_miss() {
    for (members, reason) in [
        (json!({"reasoning_effort": "high"}), Reasoning),
        (json!({"thinking": {"type": "enabled", "budget_tokens": 1024}}), Reasoning),
        (json!({"response_format": {"json_schema": {"name": "a"}}}), OutputFormat),
        (json!({"prompt_cache_key": "b"}), CacheKey),
        (json!({"chat_template_kwargs": {"enable_thinking": false}}), TemplateArguments),
    ] {
        let changed = || call(with(turn(2), members.clone()));
        let prefix = second(call(turn(1)), changed().cached(0));
        assert_eq!(prefix.changed_in, Some(ChangedIn::Settings));
        assert_eq!(outcome(prefix), (PromptChanged, Some(reason)));
        assert_eq!(second(call(turn(1)), changed().cached(2100)).verdict, Reused);
        assert_eq!(
            second(call(with(turn(1), members.clone())), changed().cached(0)).verdict,
            NotReused
        );
    }
    let explained = call(turn(2)).cached(0).edited(|record| {
        record.context.reported_change = Some((ChangedIn::Settings, Some(Verbosity)));
    });
    assert_eq!(outcome(second(call(turn(1)), explained)), (PromptChanged, Some(Verbosity)));
}

#[test]
fn a_request_can_opt_out_of_the_cache_or_have_one_of_its_own() {
    for (members, expected) in [
        (json!({"prompt_logprobs": 0}), (NotRequested, Some(PromptLogprobs))),
        (json!({"cache_prompt": false}), (NotRequested, Some(CachePrompt))),
        (json!({"prompt_logprobs": null, "cache_prompt": true}), (NotReused, None)),
        (json!({"lora_path": "a"}), (New, None)),
        (json!({"extra_key": "a"}), (New, None)),
        (json!({"cache_salt": "a"}), (New, None)),
    ] {
        let prefix = second(call(turn(1)), call(with(turn(2), members.clone())).cached(0));
        assert_eq!(outcome(prefix), expected, "{members}");
    }
    let other_key = || Call { credential: 7, ..call(turn(2)) }.cached(0);
    assert_eq!(second(call(turn(1)), other_key()).verdict, New);
    let on_vllm =
        other_key().edited(|it| it.response_id = Some("chatcmpl-0123456789abcdef".into()));
    assert_eq!(second(call(turn(1)), on_vllm).verdict, NotReused);
}

#[test]
fn the_block_and_a_drafter_s_shortfall_are_learned() {
    for (block, dropped) in [(2176, 0), (2176, 1), (8192, 0), (8192, 1), (16, 1)] {
        let (mut traffic, mut earlier) = (Traffic::new(), 0_u64);
        let body = |number: u64| chat(&prose(0, 8 * block as usize + 8000), 1, 1 + 3 * number);
        for number in 0..14 {
            let blocks = std::mem::replace(&mut earlier, tokens_in(&body(number))) / block;
            let cached = blocks.saturating_sub(dropped) * block;
            let prefix = traffic.prefix(call(body(number)).cached(cached));
            assert!(!prefix.verdict.is_miss(), "{block} {dropped} {number}: {prefix:?}");
        }
        assert_eq!(traffic.prefix(call(body(14)).cached(0)).verdict, NotReused);
        let shorter = |number| call(chat(&prose(5, 6000), 2, number)).cached(0);
        assert_eq!([1, 2].map(|number| traffic.prefix(shorter(number)).verdict), [New, New]);
    }
}

#[test]
fn the_history_of_hits_says_what_kind_of_miss_it_is() {
    let reasons = |hits: &[bool]| {
        let mut traffic = Traffic::new();
        let send = |(number, &hit): (u64, &bool)| {
            let cached = if hit { tokens_in(&turn(number - 1)) } else { 0 };
            traffic.prefix(call(turn(number)).cached(cached)).reason
        };
        (1..).zip(hits).map(send).last().unwrap()
    };
    assert_eq!(reasons(&[false, false, false]), Some(NeverHit));
    assert_eq!(reasons(&[false, true, true, false]), None);
    assert_eq!(reasons(&[false, true, false, true, false]), Some(SeveralCaches));
}

#[test]
fn llama_server_is_known_to_cache_any_prefix() {
    let id = "chatcmpl-fvBEuhubDM5U6NJfFFWMep0B14lrFr6F";
    for (id, expected) in [(id, NotReused), ("other", New)] {
        let mut traffic = Traffic::new();
        let [_, prefix] = [1, 2].map(|number| {
            let short = call(chat(&prose(0, 800), 1, number)).cached(0);
            traffic.prefix(short.edited(|record| record.response_id = Some(id.into())))
        });
        assert_eq!(prefix.verdict, expected);
    }
}

#[test]
fn other_images_make_another_prompt() {
    let generate = |images: Value| {
        let body = json!({"model": "m", "prompt": prose(0, 8000), "images": images});
        Call { api: Api::OllamaGenerate, ..call(body) }
    };
    assert_eq!(second(generate(json!(["a"])), generate(json!(["b"])).cached(0)).verdict, New);
    assert_eq!(second(generate(json!(["a"])), generate(json!(["a"]))).verdict, Unreported);
}

#[test]
fn the_billing_header_is_named_only_for_a_miss() {
    let conversation = |seed| {
        let header = format!("x-anthropic-billing-header: cc_version=2.{seed};");
        let system = [header, prose(0, 20_000)].map(|text| json!({"type": "text", "text": text}));
        let body = json!({"model": "m", "system": system, "messages": [message("user", &prose(seed, 50))]});
        Call { api: Api::AnthropicMessages, ..call(body) }
    };
    assert_eq!(second(conversation(1), conversation(2)).verdict, Unreported);
    assert_eq!(second(conversation(1), conversation(2).cached(4990)).verdict, Reused);
    let prefix = second(conversation(1), conversation(2).cached(10));
    assert_eq!(prefix.changed_in, Some(ChangedIn::System));
    assert_eq!(outcome(prefix), (PromptChanged, Some(BillingHeader)));
}

#[test]
fn the_same_prompts_to_two_builds_are_no_routing_fault() {
    let mut traffic = Traffic::new();
    let mut send =
        |number, upstream| traffic.prefix(Call { upstream, ..call(turn(number)) }).verdict;
    for number in 1..4 {
        assert!(!send(number, 0).is_miss() && !send(number, 1).is_miss(), "{number}");
    }
    assert_eq!([send(4, 0), send(5, 1)], [Unreported, OtherReplica]);
}

#[test]
fn a_model_that_was_loaded_again_has_no_cache_to_blame() {
    let loaded = |size| {
        call(turn(2)).cached(0).edited(move |record| {
            record.notes.insert(Note::ColdStart);
            record.context.parameters.context_size = size;
        })
    };
    assert_eq!(outcome(second(call(turn(1)), loaded(None))), (New, None));
    assert_eq!(outcome(second(call(turn(1)), loaded(Some(8192)))), (PromptChanged, Some(NumCtx)));
}

#[test]
fn a_session_id_or_a_thread_in_the_body_links_turns() {
    let mut traffic = Traffic::new();
    let session = traffic.send(call(with(turn(1), json!({"session_id": "s"})))).session;
    assert_eq!(&*session.unwrap().id, "s");
    let first = traffic.send(call(chat("a", 2, 1)));
    let thread = json!({"thread": {"type": "continue", "previous_message_id": first.response_id}});
    let next = traffic.send(call(with(chat("a", 3, 1), thread)));
    assert_eq!(next.session.unwrap().previous_span_id, Some(first.span_id));
}
