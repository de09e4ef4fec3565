//! Replies that complete and are of no use, and healthy ones that look like them.

use super::*;

const TOOLS: &str = r#"{"tools":[{"type":"function","function":{"name":"f"}}]}"#;

/// The output of one reply, to be sent in each API.
#[derive(Clone, Copy, Default)]
struct Reply<'a> {
    reasoning: &'a str,
    answer: &'a str,
    arguments: Option<&'a str>,
    cut_by_length: bool,
    tokens: u64,
}

impl Reply<'_> {
    fn reason(&self, length: &'static str, stop: &'static str) -> &'static str {
        if self.cut_by_length { length } else { stop }
    }

    fn chat(&self, cut: usize) -> (Vec<Value>, Value) {
        let call =
            |name, part: &str| json!([{"index": 0, "function": {"name": name, "arguments": part}}]);
        let mut events: Vec<_> =
            parts(self.reasoning, cut).map(|p| chunk(json!({"reasoning": p}))).collect();
        events.extend(parts(self.answer, cut).map(|p| chunk(json!({"content": p}))));
        if let Some(arguments) = self.arguments {
            events.push(chunk(json!({"tool_calls": call(Some("f"), "")})));
            events.extend(
                parts(arguments, cut).map(|p| chunk(json!({"tool_calls": call(None, &p)}))),
            );
        }
        let (reason, usage) =
            (self.reason("length", "stop"), json!({"completion_tokens": self.tokens}));
        events.push(json!({"choices": [{"delta": {}, "finish_reason": reason}], "usage": usage}));
        let calls = self.arguments.map(|arguments| call(Some("f"), arguments));
        let message =
            json!({"content": self.answer, "reasoning": self.reasoning, "tool_calls": calls});
        (
            events,
            json!({"choices": [{"message": message, "finish_reason": reason}], "usage": usage}),
        )
    }

    fn responses(&self, cut: usize) -> (Vec<Value>, Value) {
        let deltas = |name: &str, text| {
            let kind = format!("response.{name}.delta");
            parts(text, cut).map(move |part| json!({"type": kind, "delta": part}))
        };
        let mut events: Vec<_> = deltas("reasoning_text", self.reasoning).collect();
        events.extend(deltas("output_text", self.answer));
        let mut output = vec![
            json!({"type": "reasoning", "content": [{"text": self.reasoning}]}),
            json!({"type": "message", "content": [{"text": self.answer}]}),
        ];
        if let Some(arguments) = self.arguments {
            let item =
                |arguments| json!({"type": "function_call", "name": "f", "arguments": arguments});
            events.push(json!({"type": "response.output_item.added", "item": item("")}));
            events.extend(deltas("function_call_arguments", arguments));
            events.push(json!({"type": "response.output_item.done", "item": item(arguments)}));
            output.push(item(arguments));
        }
        let response = json!({
            "status": self.reason("incomplete", "completed"), "output": output,
            "incomplete_details": self.cut_by_length.then(|| json!({"reason": "max_output_tokens"})),
            "usage": {"output_tokens": self.tokens},
        });
        events.push(json!({"type": "response.completed", "response": response}));
        (events, response)
    }

    /// A whole reply has its arguments as an object, which cannot be invalid.
    fn messages(&self, cut: usize) -> (Vec<Value>, Value) {
        let deltas = |key: &'static str, text| {
            parts(text, cut).map(move |part| json!({"delta": {key: part}}))
        };
        let mut events: Vec<_> =
            deltas("thinking", self.reasoning).chain(deltas("text", self.answer)).collect();
        let (reason, usage) =
            (self.reason("max_tokens", "end_turn"), json!({"output_tokens": self.tokens}));
        let content = json!([{"type": "thinking", "thinking": self.reasoning}, {"type": "text", "text": self.answer}]);
        let mut whole = json!({"content": content, "stop_reason": reason, "usage": usage});
        if let Some(arguments) = self.arguments {
            events.push(json!({"content_block": {"type": "tool_use", "name": "f", "input": {}}}));
            events.extend(deltas("partial_json", arguments));
            whole = Value::Null;
        }
        events.push(json!({"delta": {"stop_reason": reason}, "usage": usage}));
        (events, whole)
    }

    /// Checks the broken-reply notes in each API, streamed in parts of several sizes and whole.
    #[track_caller]
    fn assert_notes(&self, request: &str, expected: &[&str]) {
        let start = |path, content_type| {
            Run::request(&Settings::default(), path, request)
                .head(200, &[("content-type", content_type)])
        };
        for cut in [1, 7, 100_000] {
            let apis = [
                (CHAT, self.chat(cut)),
                ("/responses", self.responses(cut)),
                ("/messages", self.messages(cut)),
            ];
            for (path, (events, whole)) in apis {
                let stream = (1..)
                    .zip(events)
                    .fold(start(path, SSE), |run, (at, event)| run.event(at, event));
                // Escaped as Go's encoder does it.
                let body = whole.to_string().replace('<', "\\u003c");
                let read = body
                    .as_bytes()
                    .chunks(cut)
                    .fold(start(path, JSON), |run, part| run.bytes(1, part));
                for record in
                    [stream.end()].into_iter().chain((!whole.is_null()).then(|| read.end()))
                {
                    let place = format!("{path}, streamed: {}, in parts of {cut}", record.streamed);
                    assert_eq!(record.outcome.name(), "completed", "{place}");
                    assert_eq!(broken_notes(&record), expected, "{place}");
                }
            }
        }
    }
}

fn parts(text: &str, size: usize) -> impl Iterator<Item = String> + use<> {
    let chars: Vec<char> = text.chars().collect();
    chars.chunks(size).map(String::from_iter).collect::<Vec<_>>().into_iter()
}

fn answer(answer: &str) -> Reply<'_> {
    Reply { answer, tokens: 5000, ..Reply::default() }
}

fn cut(reply: Reply<'_>) -> Reply<'_> {
    Reply { cut_by_length: true, ..reply }
}

fn call(arguments: &str) -> Reply<'_> {
    Reply { arguments: Some(arguments), ..answer("") }
}

#[test]
fn tokens_that_never_reach_the_client_are_an_empty_reply() {
    answer("").assert_notes("{}", &["empty_reply"]);
    Reply { tokens: 1, ..answer("") }.assert_notes("{}", &[]);
    let other = json!({"candidates": [{"finishReason": "OTHER"}], "usageMetadata": {"candidatesTokenCount": 15}});
    check(&reply(":generateContent", other), json!({"notes": ["empty_reply"]}));
    let ended = |index| json!({"index": index, "message": {}, "finish_reason": "stop"});
    let two = json!({"choices": [ended(0), ended(1)], "usage": {"completion_tokens": 2}});
    check(&reply(CHAT, two), json!({"notes": []}));
}

#[test]
fn reasoning_alone_is_no_answer() {
    let long = "Let me think about this for a while.";
    for cut_by_length in [false, true] {
        Reply { reasoning: long, cut_by_length, ..answer("") }.assert_notes("{}", &["no_answer"]);
    }
    Reply { reasoning: long, ..answer("\n\n") }.assert_notes("{}", &["no_answer"]);
    answer(&format!("<think>{long}")).assert_notes("{}", &["no_answer"]);
    answer(&format!("<think>{long}</think>\n")).assert_notes("{}", &["no_answer"]);

    answer(&format!("<think>{long}</think>a")).assert_notes("{}", &[]);
    answer("The closing tag is </think>").assert_notes("{}", &[]);
    Reply { reasoning: long, ..call("{}") }.assert_notes("{}", &[]);
    let probe = Reply { reasoning: "a", cut_by_length: true, tokens: 1, ..answer("") };
    probe.assert_notes(r#"{"max_tokens":1}"#, &[]);
    let left = Run::chat().delta(1, json!({"reasoning": "a"})).delta(2, json!({"reasoning": "b"}));
    check(&left.finish(3, EndReason::ClientLeft).0, json!({"notes": []}));
}

#[test]
fn arguments_must_be_json_unless_the_limit_cut_them() {
    for invalid in [
        r#"{"city": "a long name of a city"#,
        "{'city': 'a long name of a city'}",
        "{}{}",
        "{\"a\":\"\n\"}",
    ] {
        call(invalid).assert_notes(TOOLS, &["invalid_tool_call"]);
        cut(call(invalid)).assert_notes(TOOLS, &[]);
        call(invalid).assert_notes(r#"{"max_tokens":5000}"#, &[]);
    }
    for valid in ["", "{}", r#" {"city": "Zürich \"\u00e9\" 😀", "days": [1, -2.5e3, null]} "#] {
        call(valid).assert_notes(TOOLS, &[]);
    }
}

#[test]
fn each_call_is_checked_apart_however_the_server_numbers_them() {
    let notes = |calls: &[(u32, Option<&str>, &str)]| {
        let run = (1..).zip(calls).fold(Run::chat(), |run, (at, (index, name, arguments))| {
            let call = json!({"function": {"arguments": arguments, "name": name}, "index": index});
            run.delta(at, json!({"tool_calls": [call]}))
        });
        broken_notes(&run.finish_reason("tool_calls").end())
    };
    let (f, none) = (Some("f"), [""; 0]);
    assert_eq!(notes(&[(0, f, "{\"a\""), (1, f, "["), (0, None, ":1}"), (1, None, "]")]), none);
    assert_eq!(notes(&[(0, f, "{}"), (0, f, "{}")]), none);
    assert_eq!(notes(&[(0, f, "{\"a\""), (0, f, ":1}")]), none);
    assert_eq!(notes(&[(0, f, "{"), (1, f, "{}")]), ["invalid_tool_call"]);
}

#[test]
fn a_custom_tool_takes_free_text() {
    let custom = json!({"tool_calls": [{"custom": {"name": "f", "input": "ls -l {"}}]});
    check(&Run::chat().delta(1, custom).finish_reason("tool_calls").end(), json!({"notes": []}));
    let item =
        json!({"type": "custom_tool_call", "name": "f", "input": "print('a long line of code')"});
    let response = json!({"status": "completed", "output": [item]});
    check(&reply("/responses", response), json!({"notes": [], "finish": "tool_calls"}));
}

#[test]
fn markup_in_the_answer_is_a_leak_only_if_a_call_was_possible_and_none_was_made() {
    for markup in
        ["<tool_call>", "[TOOL_CALLS]", "<｜tool▁calls▁begin｜>", "<|python_tag|>", "<function=f>"]
    {
        let text = format!("I will look that up for you.\n{markup}{{\"name\": \"f\"}}");
        answer(&text).assert_notes(TOOLS, &["leaked_tool_call"]);
        for request in ["{}", r#"{"tools":[]}"#, r#"{"tools":[{}],"tool_choice":"none"}"#] {
            answer(&text).assert_notes(request, &[]);
        }
        Reply { arguments: Some("{}"), ..answer(&text) }.assert_notes(TOOLS, &[]);
        Reply { reasoning: &text, ..answer("a") }.assert_notes(TOOLS, &[]);
        answer(&format!("<think>{text}</think>a")).assert_notes(TOOLS, &[]);
        for fence in ["````", "~~~"] {
            answer(&format!("{fence}js\nlet a = `{markup}`;\n{fence}\n``{markup}``"))
                .assert_notes(TOOLS, &[]);
        }
        answer(&format!("```\na\n```\nA stray ` mark.\n{text}"))
            .assert_notes(TOOLS, &["leaked_tool_call"]);
        answer(&format!("Write `{markup}`, as in\n```\n{text}\n```")).assert_notes(TOOLS, &[]);
    }
}

#[test]
fn a_call_in_harmony_is_a_leak_wherever_it_names_its_recipient() {
    let thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
    for header in [
        "<|channel|>commentary to=functions.f<|message|>",
        " to=functions.f<|channel|>commentary <|constrain|>json<|message|>",
    ] {
        answer(&format!("{thought}{header}{{}}")).assert_notes(TOOLS, &["leaked_tool_call"]);
    }
    answer(&format!("{thought}<|channel|>final <|constrain|>json<|message|>{{}}"))
        .assert_notes(TOOLS, &[]);
    answer("It returns a Vec<function_call> for each turn.").assert_notes(TOOLS, &[]);
}

#[test]
fn a_loop_counts_only_at_the_end() {
    let looping = "It began well. ".to_owned() + &"And then it said \"é\" again.\n".repeat(40);
    cut(answer(&looping)).assert_notes("{}", &["repetition"]);
    cut(Reply { reasoning: &looping, ..answer("") })
        .assert_notes("{}", &["no_answer", "repetition"]);

    let way_out = "But wait, that is enough of this. Here is what you wanted to know all along.";
    cut(answer(&(looping.clone() + way_out))).assert_notes("{}", &[]);
    cut(Reply { reasoning: &looping, ..answer(way_out) }).assert_notes("{}", &[]);
    let table: String = (0..150).map(|row| format!("| {row} | yes | none |\n")).collect();
    cut(answer(&table)).assert_notes("{}", &[]);

    let left = Run::chat().delta(1, json!({"content": looping})).finish(2, EndReason::ClientLeft).0;
    check(&left, json!({"outcome": "cancelled", "notes": ["repetition"]}));
}

#[test]
fn a_whole_reply_is_checked_without_being_held() {
    let mut settings = Settings::default();
    settings.limits.tap_memory_per_stream = 4096;
    let (_, whole) = cut(answer(&"and so on ".repeat(50_000))).chat(100_000);
    let run = Run::request(&settings, CHAT, "{}").head(200, &[("content-type", JSON)]);
    check(&run.bytes(1, whole.to_string()).end(), json!({"notes": ["repetition"]}));
}

#[test]
fn a_filtered_reply_or_one_of_token_ids_is_not_empty() {
    let usage = json!({"prompt_tokens": 5, "completion_tokens": 3});
    let filtered = Run::chat().finish_reason("content_filter");
    let ids = json!({"choices": [{"delta": {"content": ""}, "token_ids": [1, 2, 3]}]});
    for run in [filtered, Run::chat().event(9, ids).finish_reason("length")] {
        check(&run.usage(usage.clone()).end(), json!({"outcome": "completed", "notes": []}));
    }
}
