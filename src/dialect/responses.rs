//! OpenAI's Responses API. The JSON's `type` decides, since not every server names its events.

use super::fields::FieldPath;
use super::{Delta, Dialect, Event, ItemEvent, OutputKind, ToolCall, error, openai_usage};
use crate::record::Api;
use crate::tap::{Json, Shape, Text};

pub const DIALECT: Dialect = Dialect {
    paths: &["/responses", "/responses/compact"],
    ..Dialect::new(Api::OpenAiResponses, read, &REPLY)
};

const REPLY: Shape = Shape::Union(&[
    Event::COMMON,
    Shape::Fields(&[
        ("status", Shape::SCALAR),
        ("incomplete_details", Shape::Whole),
        ("usage", Shape::Whole),
        ("metrics", Shape::Whole),
        ("output", ITEM),
    ]),
]);

const PART: Shape = Shape::Fields(&[("text", Shape::Prose), ("refusal", Shape::Prose)]);

const ITEM: Shape = Shape::Fields(&[
    ("type", Shape::SCALAR),
    ("role", Shape::SCALAR),
    ("status", Shape::SCALAR),
    ("execution", Shape::SCALAR),
    ("name", Shape::SCALAR),
    ("arguments", Shape::Prose),
    ("input", Shape::Prose),
    ("content", PART),
    ("summary", PART),
]);

fn read<'a>(json: &mut Json<'a>, event: &mut Event<'a>) {
    if event.whole {
        return read_response(json, event, true);
    }
    // The type can stand anywhere, so the values that depend on it are read afterwards.
    let (mut kind, mut index, mut logprobs) = ("", 0, None);
    let (mut fragment, mut full_text, mut item, mut response) = (None, None, "null", None);
    json.object(|json, key| match key {
        "type" => kind = json.text().map_or("", |text| text.0),
        "output_index" => index = json.count().unwrap_or(0) as u16,
        "delta" | "partial_image_b64" => fragment = Some(json.raw()),
        "text" | "refusal" | "arguments" | "input" => full_text = Some(json.raw()),
        "item" => item = json.raw(),
        "response" => response = Some(json.raw()),
        "logprobs" => logprobs = json.length().filter(|&tokens| tokens > 0),
        // Here it would be an item's or an event's.
        "id" => {}
        _ => event.read_common(json, key),
    });
    event.recognized = kind.starts_with("response.");

    let mut delta = Delta::default();
    let name = kind.strip_prefix("response.").unwrap_or(kind);
    match (name, name.rsplit_once('.')) {
        ("error", _) => error::read_flat(json, &mut event.error),
        ("completed" | "done" | "incomplete" | "failed" | "cancelled", _) => {
            (event.last, event.item) = (true, Some(ItemEvent::AllDone));
        }
        (_, Some(("output_item", stage @ ("added" | "done")))) => {
            let added = stage == "added";
            event.item = Some(if added { ItemEvent::Added(index) } else { ItemEvent::Done(index) });
            read_item(item, index, event, &mut delta);
        }
        (_, Some((name, "delta" | "partial_image"))) => {
            event.item = Some(ItemEvent::Delta(index));
            let json = &mut Json::new(fragment.unwrap_or("null"));
            match output_kind(name, index) {
                Some(kind) => delta.push(kind, json.text()),
                // What the tool wrote, not the model.
                None if name == "shell_call_output_content" => {
                    event.read_ignored(json, kind, &mut delta);
                }
                // Every delta's field is called `delta`, so an unknown one goes by its event's type.
                None => event.read_other(json, &FieldPath::new(kind), &mut delta),
            }
            delta.ids = logprobs;
        }
        (_, Some((name, "done"))) => {
            if let Some((kind, text)) = output_kind(name, index).zip(full_text) {
                event.item = Some(ItemEvent::Done(index));
                delta.push_value(kind, &mut Json::new(text));
            }
        }
        _ => {}
    }
    event.push_if_any(delta);
    if let Some(response) = response {
        read_response(&mut Json::new(response), event, event.last);
    }
    if kind == "response.failed" {
        event.error.get_or_insert_default();
    }
}

/// The output in the events whose type is `response.{name}.delta` or `response.{name}.done`.
fn output_kind(name: &str, index: u16) -> Option<OutputKind> {
    Some(match name {
        "output_text" => OutputKind::Content,
        "reasoning_text" | "reasoning" => OutputKind::Reasoning,
        "reasoning_summary_text" | "reasoning_summary" => OutputKind::Summary,
        "refusal" | "audio.transcript" | "output_audio_transcript" => OutputKind::Answer,
        "audio" | "output_audio" | "image_generation_call" => OutputKind::Media,
        "function_call_arguments" => OutputKind::Arguments(index),
        "custom_tool_call_input"
        | "mcp_call_arguments"
        | "mcp_call.arguments"
        | "code_interpreter_call_code"
        | "code_interpreter_call.code"
        | "shell_call_command"
        | "apply_patch_call_operation_diff" => OutputKind::ToolInput,
        _ => return None,
    })
}

fn read_response<'a>(json: &mut Json<'a>, event: &mut Event<'a>, is_final: bool) {
    let (mut delta, mut status, mut cut_short) = (Delta::default(), None, None);
    json.object(|json, key| match key {
        "status" => status = json.text(),
        "incomplete_details" => json.member("reason", |json| cut_short = json.text()),
        "usage" if is_final => openai_usage::read(json, event),
        "metrics" => openai_usage::read_vllm_metrics(json, event),
        "output" if is_final && json.peek() == Some(b'[') => {
            event.recognized = true;
            json.each(|json| read_item(json.raw(), 0, event, &mut delta));
        }
        "id" | "model" | "error" | "timings" | "prompt_cache_diagnostics" => {
            event.read_common(json, key)
        }
        _ => {}
    });
    match status {
        Some(Text("failed")) => drop(event.error.get_or_insert_default()),
        Some(Text("queued" | "in_progress")) => event.background = event.whole,
        Some(Text("completed" | "incomplete" | "cancelled")) if is_final => {
            delta.finish(cut_short.or(status));
        }
        _ if is_final && event.recognized => delta.finish(cut_short.or(status)),
        _ => {}
    }
    event.push_if_any(delta);
}

fn read_item<'a>(item: &'a str, index: u16, event: &mut Event<'a>, delta: &mut Delta<'a>) {
    let (mut item_type, mut call, mut texts) = (None, ToolCall::default(), [None; 2]);
    let (mut status, mut runs_on_server, mut is_input) = ("", false, false);
    Json::new(item).object(|json, key| match key {
        "type" => item_type = json.text(),
        "status" => status = json.text().map_or("", |text| text.0),
        "execution" => runs_on_server = json.text() == Some(Text("server")),
        // A compaction returns the user's messages too.
        "role" => is_input = json.text().is_some_and(|role| role != Text("assistant")),
        "summary" => texts[0] = Some(json.raw()),
        "content" => texts[1] = Some(json.raw()),
        _ => call.read_member(json, key),
    });
    let Some(item_type) = item_type else { return };
    let is_added = matches!(event.item, Some(ItemEvent::Added(_)));
    let is_empty =
        status == "failed" || (is_added && matches!(status, "in_progress" | "generating"));
    match item_type.0 {
        "function_call" | "custom_tool_call" => {
            delta.push_call(index, call);
            // Deltas may repeat what an item begins with, so only they are checked as JSON.
            if is_added && let [_, input] = &mut delta.parts[..] {
                input.kind = OutputKind::ToolInput;
            }
        }
        "reasoning" => {
            event.withheld_reasoning = true;
            if !is_added {
                read_texts(texts[0], OutputKind::Summary, delta);
                read_texts(texts[1], OutputKind::Reasoning, delta);
            }
        }
        "message" if is_added || is_input => {}
        "message" => read_texts(texts[1], OutputKind::Content, delta),
        "image_generation_call" if !is_empty => delta.push(OutputKind::Media, Some(item_type)),
        // These ask the client to act. They have no name, so their type stands in.
        "shell_call"
        | "local_shell_call"
        | "computer_call"
        | "apply_patch_call"
        | "tool_search_call"
        | "mcp_approval_request"
            if !runs_on_server =>
        {
            delta.calls_tool = true;
            delta.push(OutputKind::ToolName(index), Some(item_type).filter(|_| !is_empty));
        }
        _ => event.opaque_output = true,
    }
}

fn read_texts<'a>(parts: Option<&'a str>, kind: OutputKind, delta: &mut Delta<'a>) {
    Json::new(parts.unwrap_or("null")).each(|json| {
        json.object(|json, key| match key {
            "text" => delta.push(kind, json.text()),
            "refusal" => delta.push(OutputKind::Answer, json.text()),
            _ => {}
        });
    });
}
