//! OpenAI's Chat Completions, as its many servers send it.

use super::fields::FieldPath;
use super::{Delta, Dialect, Event, OutputKind, ToolCall, error, openai_usage, sglang};
use crate::record::Api;
use crate::tap::{Json, Shape, Text};

pub const DIALECT: Dialect = Dialect {
    paths: &["/chat/completions", ":rawPredict", ":streamRawPredict"],
    accepts: Some(|path| path.ends_with("/completions") || path.contains("/publishers/mistralai/")),
    ..Dialect::new(Api::OpenAiChat, read, &REPLY)
};

const LOGPROBS: Shape = Shape::Fields(&[
    ("content", Shape::Length),
    ("refusal", Shape::Length),
    ("tokens", Shape::Length),
]);

const CHOICE: Shape = Shape::Fields(&[
    ("index", Shape::SCALAR),
    ("message", Shape::Prose),
    ("text", Shape::Prose),
    ("finish_reason", Shape::SCALAR),
    ("logprobs", LOGPROBS),
    ("token_ids", Shape::Length),
    ("output_ids", Shape::Length),
    ("meta_info", Shape::Fields(&[("queue_time", Shape::SCALAR)])),
    ("usage", Shape::Whole),
    ("error", Shape::Whole),
]);

pub(super) const REPLY: Shape = Shape::Union(&[
    Event::COMMON,
    Shape::Fields(&[
        ("object", Shape::SCALAR),
        ("type", Shape::SCALAR),
        ("code", Shape::SCALAR),
        ("choices", CHOICE),
        ("usage", Shape::Whole),
        ("x_groq", Shape::Fields(&[("usage", Shape::Whole), ("error", Shape::Whole)])),
        ("time_info", Shape::Whole),
        ("metrics", Shape::Whole),
    ]),
]);

/// Reads a member of a choice that chat and completions do not share.
type ChoiceMember = for<'a> fn(&mut Json<'a>, &'a str, &mut Event<'a>, &mut Delta<'a>);

pub(super) fn read<'a>(json: &mut Json<'a>, event: &mut Event<'a>) {
    read_envelope(json, event, |_, _, _, _| {});
}

pub(super) fn read_envelope<'a>(json: &mut Json<'a>, event: &mut Event<'a>, other: ChoiceMember) {
    let mut is_error = false;
    json.object(|json, key| match key {
        "choices" => {
            json.each(|json| read_choice(json, event, other));
            event.recognized |= event.deltas.is_empty();
        }
        "usage" | "time_info" => openai_usage::read(json, event),
        "object" => is_error = json.text() == Some(Text("error")),
        "x_groq" => {
            json.object(|json, key| match key {
                "usage" => openai_usage::read(json, event),
                "error" => error::read(json, &mut event.error),
                _ => {}
            });
        }
        "metrics" => openai_usage::read_vllm_metrics(json, event),
        _ => event.read_common(json, key),
    });
    if is_error {
        error::read_flat(json, &mut event.error);
    }
    if let [delta] = &mut event.deltas[..] {
        let so_far = event.usage.output_total().filter(|&tokens| tokens > 0);
        delta.running = so_far.and_then(|tokens| tokens.try_into().ok());
    }
    // Gemini's thoughts show only in the total. Another model's surplus could be anything.
    if event.unitemised.is_some() && event.model.is_some_and(|model| model.0.contains("gemini")) {
        (event.usage.reasoning, event.usage.reasoning_apart) = (event.unitemised, true);
    }
}

fn read_choice<'a>(json: &mut Json<'a>, event: &mut Event<'a>, other: ChoiceMember) {
    let mut delta = Delta { choice: event.deltas.len() as u32, ..Delta::default() };
    let (mut text, mut logprobs, mut has_message) = (None, None, false);
    let present = json.object(|json, key| match key {
        "index" => delta.choice = json.count().unwrap_or(delta.choice),
        // In a stream, a `message` beside the delta repeats all the text so far.
        "message" if !event.whole => {}
        "delta" if event.whole => {}
        "delta" | "message" => {
            event.recognized |= json.peek() == Some(b'{');
            read_message(json, event, &mut delta);
            has_message = !delta.parts.is_empty();
        }
        "text" => {
            event.recognized = true;
            text = json.text();
        }
        "finish_reason" => delta.finish(json.text()),
        "meta_info" => json.member("queue_time", |json| sglang::read_queue_time(json, event)),
        // Azure's asynchronous filter reports in choices that have no delta.
        "content_filter_results" => event.recognized = true,
        "token_ids" | "output_ids" => delta.ids = json.length().or(delta.ids),
        "logprobs" => {
            json.object(|json, key| {
                if matches!(key, "content" | "refusal" | "tokens") {
                    logprobs = logprobs.max(json.length().filter(|&tokens| tokens > 0));
                }
            });
        }
        "usage" => openai_usage::read(json, event),
        "error" => error::read(json, &mut event.error),
        _ => other(json, key, event, &mut delta),
    });
    // Together repeats a chat delta's text here.
    if !has_message {
        delta.push(OutputKind::Content, text);
    }
    delta.ids = delta.ids.or(logprobs);
    if present {
        event.push(delta);
    }
}

fn read_message<'a>(json: &mut Json<'a>, event: &mut Event<'a>, delta: &mut Delta<'a>) {
    let mut is_thought = false;
    json.object(|json, key| match key {
        // Gemini streams its summaries as content, and marks them here.
        "extra_content" => {
            let extra = json.raw();
            Json::new(extra).member("google", |json| {
                json.member("thought", |json| is_thought = json.is_true());
            });
            read_message_member(&mut Json::new(extra), key, event, delta);
        }
        _ => read_message_member(json, key, event, delta),
    });
    if is_thought && !event.whole {
        let texts = delta.parts.iter_mut().filter(|part| part.kind == OutputKind::Content);
        texts.for_each(|part| part.kind = OutputKind::Summary);
    }
}

/// Reads a member of a `delta` or a `message`. Ollama's native chat has the same ones.
pub(super) fn read_message_member<'a>(
    json: &mut Json<'a>,
    key: &'a str,
    event: &mut Event<'a>,
    delta: &mut Delta<'a>,
) {
    match key {
        "content" => json.each(|json| read_part(json, OutputKind::Content, event, delta)),
        // Servers send the same reasoning under several names at once.
        "reasoning" | "reasoning_content" | "reasoning_text" if delta.has_reasoning() => {}
        "reasoning" | "reasoning_content" | "reasoning_text" => {
            json.each(|json| read_part(json, OutputKind::Reasoning, event, delta));
        }
        "reasoning_details" => read_reasoning_details(json, event, delta),
        "refusal" => delta.push(OutputKind::Answer, json.text()),
        "tool_calls" => read_tool_calls(json, delta),
        "function_call" => {
            let mut call = ToolCall::default();
            json.object(|json, key| call.read_member(json, key));
            delta.push_call(0, call);
        }
        "audio" => {
            json.object(|json, key| match key {
                "transcript" => delta.push(OutputKind::Answer, json.text()),
                "data" => delta.push(OutputKind::Media, json.text()),
                _ => {}
            });
        }
        "token_id" => delta.ids = json.count().map(|_| 1).or(delta.ids),
        "images" => json.each(|json| {
            json.member("image_url", |json| {
                json.member("url", |json| delta.push(OutputKind::Media, json.text()));
            });
        }),
        // The traffic of a server's own tools and searches.
        "executed_tools" | "context" | "reasoning_steps" => event.read_ignored(json, key, delta),
        _ => event.read_other(json, &FieldPath::new(key), delta),
    }
}

/// Reads a string, or one typed part of an array.
fn read_part<'a>(
    json: &mut Json<'a>,
    kind: OutputKind,
    event: &mut Event<'a>,
    delta: &mut Delta<'a>,
) {
    if json.peek() != Some(b'{') {
        return delta.push(kind, json.text());
    }
    let (mut text, mut own_kind) = (None, kind);
    let parent = FieldPath::new(if kind == OutputKind::Content { "content" } else { "reasoning" });
    json.object(|json, key| match key {
        "type" => {
            if let Some(Text("thinking" | "reasoning" | "reasoning_text")) = json.text() {
                own_kind = OutputKind::Reasoning;
            }
        }
        "text" => text = json.text(),
        "thinking" => json.each(|json| read_part(json, OutputKind::Reasoning, event, delta)),
        "summary" => json.each(|json| read_part(json, OutputKind::Summary, event, delta)),
        "refusal" => delta.push(OutputKind::Answer, json.text()),
        _ => event.read_other(json, parent.child(key).as_ref().unwrap_or(&parent), delta),
    });
    delta.push(own_kind, text);
}

fn read_reasoning_details<'a>(json: &mut Json<'a>, event: &mut Event<'a>, delta: &mut Delta<'a>) {
    let repeated = delta.has_reasoning();
    json.each(|json| {
        json.object(|json, key| match key {
            "text" if !repeated => delta.push(OutputKind::Reasoning, json.text()),
            "summary" => {
                let summary = json.text();
                event.summarised_reasoning |= summary.is_some();
                delta.push(OutputKind::Summary, summary.filter(|_| !repeated));
            }
            // Gemini never shows its reasoning, whatever the detail's type says.
            "format" => {
                let format = json.text().map_or("", |format| format.0);
                event.summarised_reasoning |= format.starts_with("google-gemini");
            }
            "data" => event.withheld_reasoning |= json.text().is_some(),
            _ => {}
        });
    });
}

fn read_tool_calls<'a>(json: &mut Json<'a>, delta: &mut Delta<'a>) {
    let mut position = 0u16;
    json.each(|json| {
        let (mut index, mut call) = (position, ToolCall::default());
        json.object(|json, key| match key {
            "index" => index = json.count().map_or(index, |index| index as u16),
            "function" | "custom" => drop(json.object(|json, key| call.read_member(json, key))),
            _ => {}
        });
        delta.push_call(index, call);
        position = position.wrapping_add(1);
    });
}
