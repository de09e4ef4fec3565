//! Amazon Bedrock's InvokeModel, which carries each model's own format and adds its counts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;

use super::fields::is_metadata;
use super::foreign::holds_text;
use super::{
    Delta, Dialect, Event, OutputKind, Usage, anthropic, bedrock_converse, chat, header_number,
    path,
};
use crate::record::Api;
use crate::tap::{Json, Shape, Text};

pub const DIALECT: Dialect = Dialect {
    paths: &["/invoke", "/invoke-with-response-stream"],
    accepts: Some(|path| {
        let generates = |model: &str| !model.contains("embed") && !model.contains("rerank");
        path::bedrock_model(path).is_some_and(generates)
    }),
    // An ARN need not say that it stands for an embedding model.
    twins: &[(Api::Embeddings, &["embedding", "embeddings"])],
    read_headers,
    unwrap: Some(unwrap),
    ..Dialect::new(Api::BedrockInvoke, read, &REPLY)
};

const METRICS: &str = "amazon-bedrock-invocationMetrics";
const GUARDRAIL_ACTION: &str = "amazon-bedrock-guardrailAction";

const REPLY: Shape = Shape::Union(&[
    anthropic::REPLY,
    chat::REPLY,
    bedrock_converse::REPLY,
    PLAIN,
    Shape::Fields(&[("results", PLAIN), ("outputs", PLAIN), ("generations", PLAIN)]),
    Shape::Fields(&[("embedding", Shape::Length), ("embeddings", Shape::Length)]),
    Shape::Fields(&[(GUARDRAIL_ACTION, Shape::SCALAR)]),
]);

/// What [`read_plain`] needs.
const PLAIN: Shape = Shape::Fields(&[
    ("outputText", Shape::Prose),
    ("generation", Shape::Prose),
    ("completion", Shape::Prose),
    ("text", Shape::Prose),
    ("completionReason", Shape::SCALAR),
    ("stop_reason", Shape::SCALAR),
    ("finish_reason", Shape::SCALAR),
]);

/// A chunk holds the model's event in base64.
fn unwrap(chunk: &[u8]) -> Option<Vec<u8>> {
    let mut encoded = None;
    Json::new(str::from_utf8(chunk).ok()?).member("bytes", |json| encoded = json.text());
    BASE64_STANDARD.decode(&*encoded?.decode()).ok()
}

/// An ARN can hide the model's family, so the event's keys decide how it is read.
fn read<'a>(json: &mut Json<'a>, event: &mut Event<'a>) {
    let source = json.raw();
    let (mut reader, mut metrics) = (read_other_model as super::ReadEvent, None);
    let mut was_stopped = false;
    Json::new(source).object(|json, key| match key {
        GUARDRAIL_ACTION => was_stopped = json.text() == Some(Text("INTERVENED")),
        "type" if json.text().is_some_and(|kind| anthropic::is_own_type(kind.0)) => {
            reader = anthropic::read;
        }
        "choices" => reader = chat::read,
        "output" if json.peek() != Some(b'{') => {}
        "output" | "messageStart" | "contentBlockStart" | "contentBlockDelta"
        | "contentBlockStop" | "messageStop" | "metadata" => reader = bedrock_converse::read,
        METRICS => metrics = Some(json.raw()),
        _ => {}
    });
    reader(&mut Json::new(source), event);
    event.recognized = true;
    if was_stopped {
        if event.deltas.is_empty() {
            event.push(Delta::default());
        }
        event.deltas.iter_mut().for_each(|it| it.finish(Some(Text("guardrail_intervened"))));
    }
    if let Some(metrics) = metrics {
        read_metrics(&mut Json::new(metrics), event);
    }
}

fn read_other_model<'a>(json: &mut Json<'a>, event: &mut Event<'a>) {
    let (mut delta, mut has_other_text) = (Delta::default(), false);
    let is_plain = read_plain(json, event, &mut delta, &mut has_other_text);
    if !is_plain && has_other_text {
        // Whatever it means, it came from the model, and so it can be timed.
        delta.push(OutputKind::Media, Some(Text(json.source())));
    }
    // Nor need a reply hold any text: it may be scores.
    event.opaque_output |= event.whole && !is_plain && json.source() != "{}";
    event.push_if_any(delta);
}

/// Reads the formats of Titan, Llama, Mistral, Cohere and Claude's text completions. Returns
/// whether the event was in one of them.
fn read_plain<'a>(
    json: &mut Json<'a>,
    event: &mut Event<'a>,
    delta: &mut Delta<'a>,
    has_other_text: &mut bool,
) -> bool {
    let mut is_plain = false;
    json.object(|json, key| match key {
        "outputText" | "generation" | "completion" | "text" if json.peek() == Some(b'"') => {
            is_plain = true;
            delta.push(OutputKind::Content, json.text());
        }
        "completionReason" | "stop_reason" | "finish_reason" => delta.finish(json.text()),
        "results" | "outputs" | "generations" => {
            json.each(|json| is_plain |= read_plain(json, event, delta, has_other_text));
        }
        "id" | "model" | "error" => event.read_common(json, key),
        _ if is_metadata(key) || key.starts_with("amazon-bedrock-") => {}
        _ => *has_other_text |= holds_text(json),
    });
    is_plain || delta.finished
}

fn read_metrics(json: &mut Json<'_>, event: &mut Event<'_>) {
    let mut usage = Usage { cache_apart: true, ..Usage::default() };
    json.object(|json, key| match key {
        "inputTokenCount" => usage.input = json.count(),
        "outputTokenCount" => usage.output = json.count(),
        "cacheReadInputTokenCount" => usage.cached = json.count(),
        "cacheWriteInputTokenCount" => usage.cache_creation = json.count(),
        _ => {}
    });
    // A model's own counts in the same event have more detail.
    if event.usage.input.is_none() || event.usage.output.is_none() {
        event.usage = usage;
    }
    event.last = true;
}

pub(super) fn read_headers(headers: &HeaderMap, event: &mut Event<'_>) {
    event.usage = Usage {
        input: header_number(headers, "x-amzn-bedrock-input-token-count"),
        output: header_number(headers, "x-amzn-bedrock-output-token-count"),
        cached: header_number(headers, "x-amzn-bedrock-cache-read-input-token-count"),
        cache_creation: header_number(headers, "x-amzn-bedrock-cache-write-input-token-count"),
        cache_apart: true,
        ..Usage::default()
    };
}
