use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::digest::{PromptDigest, PromptSection, Role};
use crate::tap::MemoryBudget;

fn digest(api: Api, body: impl ToString) -> Option<PromptDigest> {
    read_whole_prompt(api, body.to_string().as_bytes()).digest
}

/// The hashes of the items, in prompt order.
fn hashes(api: Api, body: impl ToString) -> Vec<u64> {
    digest(api, body).unwrap().items().iter().map(|item| item.hash).collect()
}

fn chat(messages: Value) -> Vec<u64> {
    hashes(Api::OpenAiChat, json!({ "messages": messages }))
}

fn any_json() -> impl Strategy<Value = Value> {
    let key = prop::sample::select(
        &["content", "text", "role", "type", "tool_calls", "cache_control", "data", "x"][..],
    );
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i32>().prop_map(Value::from),
        "assistant|system|[a-z \n\"\\\\é😀\u{1}]{0,1500}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn the_digest_does_not_depend_on_where_the_body_is_cut(
        (system, tools, messages) in (any_json(), any_json(), any_json()),
        sizes in prop::collection::vec(prop_oneof![1..4usize, 1..3000usize], 1..6),
    ) {
        let body = json!({ "system": system, "tools": [tools], "messages": [messages, "end"] });
        let (compact, spaced) = (body.to_string(), format!("{body:#}"));
        let memory = &mut MemoryReservation::new(MemoryBudget::new(1 << 30, 1 << 30));
        let mut reader = PromptReader::new(Api::AnthropicMessages, true, 128);
        let (mut rest, mut sizes) = (spaced.as_bytes(), sizes.iter().cycle());
        while !rest.is_empty() {
            reader.feed(rest.split_off(..rest.len().min(*sizes.next().unwrap())).unwrap(), memory);
        }
        let whole = digest(Api::AnthropicMessages, compact);
        prop_assert!(whole.is_some() && reader.finish().digest == whole);
    }

    #[test]
    fn a_body_that_does_not_end_has_no_digest(tail in r#"([\[\]{",:\\u0n]|"content"|"tools"|1){0,60}"#) {
        let body = format!(r#"{{"messages":["a",{tail}"#);
        prop_assert!(digest(Api::OpenAiChat, body).is_none());
    }
}

#[test]
fn the_order_of_sections_and_members_does_not_count() {
    let first = r#"{"tools":[{"name":"t"}],"system":"s","messages":[
        {"role":"assistant","content":"a","tool_calls":[{"id":"1","function":{"name":"f"}}]}]}"#;
    let second = r#"{"messages":[{"tool_calls":[{"function":{"name":"f"},"id":"1"}],
        "content":"\u0061","refusal":null,"role":"assistant"}],"system":"s","tools":[{"name":"t"}]}"#;
    assert_eq!(hashes(Api::AnthropicMessages, first), hashes(Api::AnthropicMessages, second));
}

#[test]
fn a_string_equals_one_text_part_and_cache_markers_do_not_count() {
    let marker = json!({ "type": "ephemeral" });
    let part = json!([{ "type": "text", "text": "hi", "cache_control": marker }]);
    let plain = json!({ "system": "hi", "tools": [{ "name": "t" }], "messages": [{ "role": "user", "content": "hi" }] });
    let marked = json!({
        "system": part,
        "tools": [{ "name": "t", "cache_control": marker }, { "cachePoint": marker }],
        "messages": [{ "role": "user", "content": part }],
    });
    assert_eq!(hashes(Api::AnthropicMessages, plain), hashes(Api::AnthropicMessages, marked));
    let items = json!([{ "type": "message", "role": "user", "content": [{ "type": "input_text", "text": "hi" }] }]);
    let responses = |input| hashes(Api::OpenAiResponses, json!({ "input": input }));
    assert_eq!(responses(json!("hi")), responses(items));
}

#[test]
fn all_that_reaches_the_model_counts() {
    let messages = [
        json!({ "role": "user", "content": "a" }),
        json!({ "role": "assistant", "content": "a" }),
        json!({ "role": "assistant", "content": "b" }),
        json!({ "role": "assistant", "content": "a", "reasoning_content": "r" }),
        json!({ "role": "assistant", "content": "a", "tool_calls": [{ "function": { "arguments": "1" } }] }),
        json!({ "role": "assistant", "content": "a", "tool_calls": [{ "function": { "arguments": "2" } }] }),
        json!({ "role": "user", "content": [{ "image_url": { "url": "x" } }, { "image_url": { "url": "y" } }] }),
        json!({ "role": "user", "content": [{ "image_url": { "url": "y" } }, { "image_url": { "url": "x" } }] }),
    ];
    let distinct: std::collections::HashSet<_> = chat(json!(messages)).into_iter().collect();
    assert_eq!(distinct.len(), messages.len());
    let tool = |schema: &str| {
        hashes(Api::OpenAiChat, format!(r#"{{"tools":[{{"properties":{schema}}}]}}"#))
    };
    assert_ne!(tool(r#"{"a":1,"b":2}"#), tool(r#"{"b":2,"a":1}"#));
    let long = |end| tool(&format!(r#"{{"{}{end}":1}}"#, "k".repeat(200)));
    assert_ne!(long("a"), long("b"));
}

#[test]
fn the_escapes_in_a_key_do_not_count() {
    let plain = r#"{"tools":[{"größe/<":1}],"messages":[{"content":"a"}]}"#;
    let escaped =
        r#"{"tools":[{"gr\u00f6\u00dfe\/\u003c":1}],"m\u0065ssages":[{"\u0063ontent":"a"}]}"#;
    assert_eq!(hashes(Api::OpenAiChat, plain), hashes(Api::OpenAiChat, escaped));
}

#[test]
fn every_api_s_parts_are_found() {
    use {PromptSection::*, Role::*};
    let system = (PromptSection::System, Role::System);
    let cases: [(_, _, &[_]); 7] = [
        (
            Api::OllamaChat,
            json!({ "messages": [{ "role": "system", "content": "s" }, { "role": "user", "content": "u" }, { "role": "system", "content": "s" }], "tools": [{ "a": 1 }] }),
            &[(Tools, User), system, (Messages, User), (Messages, Role::System)],
        ),
        (
            Api::OpenAiResponses,
            json!({ "instructions": "s", "input": [{ "type": "reasoning", "summary": [] }, { "type": "function_call", "name": "f" }, { "type": "function_call_output", "output": "o" }] }),
            &[system, (Messages, Assistant), (Messages, Assistant), (Messages, User)],
        ),
        (
            Api::Gemini,
            json!({ "contents": [{ "role": "model", "parts": [{ "text": "a" }] }], "systemInstruction": { "parts": [{ "text": "s" }] } }),
            &[system, (Messages, Assistant)],
        ),
        (Api::OllamaGenerate, json!({ "prompt": "p", "system": "s" }), &[system, (Messages, Raw)]),
        (Api::OpenAiCompletions, json!({ "prompt": ["p"] }), &[(Messages, Raw)]),
        (Api::SglangGenerate, json!({ "input_ids": [1, 2, 3] }), &[(Messages, Raw)]),
        (Api::TgiGenerate, json!({ "inputs": "p" }), &[(Messages, Raw)]),
    ];
    for (api, body, expected) in cases {
        let found = digest(api, body).unwrap();
        let found: Vec<_> = found.items().iter().map(|item| (item.section, item.role)).collect();
        assert_eq!(found, expected, "{api}");
    }
}

#[test]
fn an_image_weighs_the_same_whatever_its_size() {
    let weight = |bytes| {
        let part = json!({ "type": "image", "source": { "data": "A".repeat(bytes) } });
        digest(Api::AnthropicMessages, json!({ "messages": [{ "content": [part] }] }))
            .unwrap()
            .items()[0]
            .weight
    };
    assert_eq!(weight(10_000), weight(900_000));
}

#[test]
fn an_unreadable_or_enormous_prompt_has_no_digest_and_keeps_its_ids() {
    let many = format!(r#"{{"messages":[{}"x"],"conversation":"c"}}"#, r#""x","#.repeat(9000));
    let facts = read_whole_prompt(Api::OpenAiChat, many.as_bytes());
    assert!(facts.digest.is_none() && facts.session.is_some());
    let deep = format!(r#"{{"messages":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    for body in
        ["", "<html>", r#"{"messages":[{"content":"a"}]"#, r#"{"messages":7,}"#, "{}", &deep]
    {
        assert!(digest(Api::OpenAiChat, body).is_none(), "{body}");
    }
    assert!(digest(Api::OpenAiCompletions, json!({ "prompt": ["a", "b"] })).is_none());

    let budget = MemoryBudget::new(8 << 10, 1 << 20);
    let memory = &mut MemoryReservation::new(budget.clone());
    let mut reader = PromptReader::new(Api::OpenAiChat, true, 128);
    json!({ "messages": vec!["x"; 2000] })
        .to_string()
        .as_bytes()
        .chunks(100)
        .for_each(|piece| reader.feed(piece, memory));
    assert!(reader.finish().digest.is_none());
    assert_eq!(budget.used(), 0);
}

#[test]
fn a_session_is_taken_from_the_body_and_a_person_is_not() {
    let session = |body: Value| {
        let claim = read_whole_prompt(Api::OpenAiResponses, body.to_string().as_bytes()).session?;
        Some(format!("{} {}", claim.id, claim.thread.as_deref().unwrap_or("-")))
    };
    let claude = json!({ "device_id": "d", "account_uuid": "a", "session_id": "s" }).to_string();
    let found = [
        (json!({ "conversation": "c" }), "c -"),
        (json!({ "conversation": { "id": "c" } }), "c -"),
        (json!({ "client_metadata": { "thread_id": "t", "session_id": "s" } }), "s t"),
        (json!({ "client_metadata": { "thread_id": "s", "session_id": "s" } }), "s -"),
        (json!({ "metadata": { "user_id": claude } }), "s -"),
        (json!({ "metadata": { "user_id": "user_1_account_2_session_ab-12" } }), "ab-12 -"),
    ];
    for (body, expected) in found {
        assert_eq!(session(body).as_deref(), Some(expected));
    }
    let person =
        json!({ "user": "u", "prompt_cache_key": "k", "metadata": { "user_id": "alice" } });
    assert_eq!(session(person), None);
    assert_eq!(session(json!({ "conversation": "e".repeat(9000) })).unwrap().len(), 128 + 2);
    assert_eq!(session(json!({ "conversation": "My blood test came back" })), None);
}
