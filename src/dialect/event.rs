//! The neutral signals that every dialect gives.

use smallvec::SmallVec;

use super::usage::{MILLIS, read_time};
use super::{FieldRoles, OutputKind, Usage, error};
use crate::record::{ChangedIn, ErrorInfo, MissReason, ServerTimings};
use crate::tap::{Json, RunningCount, Shape, Text};

/// Far more choices or parts than any real event has. A crafted one cannot take more memory.
const MAX_ITEMS: usize = 1024;

impl OutputKind {
    pub fn is_reasoning(self) -> bool {
        matches!(self, Self::Reasoning | Self::Summary)
    }

    pub fn is_tool(self) -> bool {
        matches!(self, Self::ToolName(_) | Self::Arguments(_) | Self::ToolInput)
    }
}

/// Something that the model generated. Its text is never empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OutputPart<'a> {
    pub kind: OutputKind,
    pub text: Text<'a>,
}

/// What one event says of one choice.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Delta<'a> {
    pub choice: u32,
    pub parts: SmallVec<[OutputPart<'a>; 2]>,
    /// The tokens in this event, by their ids or logprobs.
    pub ids: Option<u32>,
    /// The tokens that this choice has had so far.
    pub running: Option<u32>,
    pub finish_reason: Option<Text<'a>>,
    /// The choice has ended, perhaps with no reason given.
    pub finished: bool,
    /// The model asked the client, not the server, to run a tool.
    pub calls_tool: bool,
}

impl<'a> Delta<'a> {
    pub fn push(&mut self, kind: OutputKind, text: Option<Text<'a>>) {
        if let Some(text) = text.filter(|_| self.parts.len() < MAX_ITEMS) {
            self.parts.push(OutputPart { kind, text });
        }
    }

    /// Takes a string, or an object that has members, as tool arguments come in both forms.
    pub fn push_value(&mut self, kind: OutputKind, json: &mut Json<'a>) {
        if json.peek() != Some(b'{') {
            return self.push(kind, json.text());
        }
        let kind = if let OutputKind::Arguments(_) = kind { OutputKind::ToolInput } else { kind };
        self.push(kind, Some(Text(json.raw())).filter(|object| object.0.contains('"')));
    }

    /// Takes one tool call, or a part of one. The name goes first, wherever it stood.
    pub fn push_call(&mut self, index: u16, call: ToolCall<'a>) {
        self.calls_tool |= call.name.is_some();
        self.push(OutputKind::ToolName(index), call.name);
        let kind = if call.is_json { OutputKind::Arguments(index) } else { OutputKind::ToolInput };
        self.push(kind, call.input);
    }

    pub fn finish(&mut self, reason: Option<Text<'a>>) {
        if reason.is_some() {
            (self.finish_reason, self.finished) = (reason, true);
        }
    }

    pub fn has_reasoning(&self) -> bool {
        self.parts.iter().any(|part| part.kind.is_reasoning())
    }
}

/// The members of a tool call, which several APIs spell alike.
#[derive(Debug, Default)]
pub struct ToolCall<'a> {
    name: Option<Text<'a>>,
    input: Option<Text<'a>>,
    is_json: bool,
}

impl<'a> ToolCall<'a> {
    pub fn read_member(&mut self, json: &mut Json<'a>, key: &str) {
        match (key, json.peek()) {
            ("name", _) => self.name = json.text(),
            ("arguments" | "input", Some(b'{')) => {
                let object = Some(Text(json.raw())).filter(|object| object.0.contains('"'));
                (self.input, self.is_json) = (object, false);
            }
            ("arguments" | "input", _) => {
                (self.input, self.is_json) = (json.text(), key == "arguments");
            }
            _ => {}
        }
    }
}

/// What an event says of the output item at a position, in an API that repeats its output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ItemEvent {
    Added(u16),
    Delta(u16),
    /// The event's output is all of the item, or all of one of its parts.
    Done(u16),
    /// The event's output is the whole reply.
    AllDone,
}

/// A router's report that it is loading the model, which is streamed like reasoning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Banner {
    Line,
    /// All the output before this event was a banner.
    Ended,
}

/// All that one event, or one whole reply, says.
#[derive(Debug)]
pub struct Event<'a> {
    pub(super) fields: &'a FieldRoles,
    /// It is a whole reply, and not one event of a stream.
    pub whole: bool,
    /// As the request asked, and at least 1.
    pub choices_per_prompt: u32,
    pub id: Option<Text<'a>>,
    pub model: Option<Text<'a>>,
    /// Where a router sent the request.
    pub provider: Option<Text<'a>>,
    pub deltas: SmallVec<[Delta<'a>; 1]>,
    pub usage: Usage,
    /// `usage.output` as written, if a higher one would change nothing but it and `running`.
    pub running_count: Option<RunningCount<'a>>,
    /// The output count is one choice's, where most servers give the sum.
    pub usage_is_per_choice: bool,
    /// Tokens in usage's total that none of its parts accounts for.
    pub(super) unitemised: Option<u32>,
    pub server: ServerTimings,
    /// How many tokens of the prompt the server has processed so far.
    pub prompt_progress: Option<u32>,
    /// The change to which the server puts down a cache miss.
    pub reported_change: Option<(ChangedIn, Option<MissReason>)>,
    pub error: Option<ErrorInfo>,
    /// The model reasoned, and the server keeps the text to itself.
    pub withheld_reasoning: bool,
    /// The reasoning in this stream, however it was labelled, is a summary.
    pub summarised_reasoning: bool,
    /// The client got something of the model's that has no text to time.
    pub opaque_output: bool,
    /// The reply only acknowledges a job that runs later.
    pub background: bool,
    /// It has the shape of this API, whether or not it holds output.
    pub recognized: bool,
    pub(super) item: Option<ItemEvent>,
    pub banner: Option<Banner>,
    /// The dialect's last event.
    pub last: bool,
    /// Text in fields that nobody has named, by the name that the configuration would give them.
    pub unknown: Vec<(String, Text<'a>)>,
}

impl<'a> Event<'a> {
    /// The members that [`Self::read_common`] reads.
    pub(super) const COMMON: Shape = Shape::Fields(&[
        ("id", Shape::SCALAR),
        ("model", Shape::SCALAR),
        ("error", Shape::Whole),
        ("error_type", Shape::SCALAR),
        ("timings", Shape::Whole),
        ("provider", Shape::SCALAR),
        ("prompt_cache_diagnostics", Shape::Whole),
        ("diagnostics", Shape::Fields(&[("cache_miss_reason", Shape::Whole)])),
    ]);

    pub fn new(fields: &'a FieldRoles, whole: bool) -> Self {
        Self {
            fields,
            whole,
            choices_per_prompt: 1,
            id: None,
            model: None,
            provider: None,
            deltas: SmallVec::new(),
            usage: Usage::default(),
            running_count: None,
            usage_is_per_choice: false,
            unitemised: None,
            server: ServerTimings::default(),
            prompt_progress: None,
            reported_change: None,
            error: None,
            withheld_reasoning: false,
            summarised_reasoning: false,
            opaque_output: false,
            background: false,
            recognized: false,
            item: None,
            banner: None,
            last: false,
            unknown: Vec::new(),
        }
    }

    /// Reads a top-level member that means the same in every dialect.
    pub(super) fn read_common(&mut self, json: &mut Json<'a>, key: &str) {
        match key {
            // An ARN holds an account number.
            "id" => self.id = json.text().filter(|id| !id.0.starts_with("arn:")),
            "model" => self.model = json.text(),
            "error" => error::read(json, &mut self.error),
            "error_type" => error::read_type(json, &mut self.error),
            "timings" => read_timings(json, self),
            "provider" => self.provider = json.text(),
            "prompt_progress" => {
                json.member("processed", |json| self.prompt_progress = json.count())
            }
            // These two are OpenAI's and Anthropic's.
            "prompt_cache_diagnostics" => json.member("reason", |json| self.read_change(json)),
            "diagnostics" => json.member("cache_miss_reason", |json| {
                json.member("type", |json| self.read_change(json));
            }),
            "created" | "created_at" | "sequence_number" | "obfuscation" | "p" => {
                json.skip_varying();
            }
            _ => {}
        }
    }

    fn read_change(&mut self, json: &mut Json<'_>) {
        let setting = |reason| (ChangedIn::Settings, Some(reason));
        self.reported_change = Some(match json.text().map_or("", |text| text.0) {
            "model_changed" => (ChangedIn::Model, None),
            "tools_changed" => (ChangedIn::Tools, None),
            "system_changed" => (ChangedIn::System, None),
            "messages_changed" | "input_changed" | "context_compacted" => {
                (ChangedIn::Message, None)
            }
            "prompt_cache_key_changed" => setting(MissReason::CacheKey),
            "text_format_changed" => setting(MissReason::OutputFormat),
            "reasoning_effort_changed" => setting(MissReason::Reasoning),
            "verbosity_changed" => setting(MissReason::Verbosity),
            "service_tier_changed" => setting(MissReason::ServiceTier),
            other if other.ends_with("_changed") => (ChangedIn::Settings, None),
            _ => return,
        });
    }

    pub fn has_output(&self) -> bool {
        self.deltas.iter().any(|delta| !delta.parts.is_empty())
    }

    /// Whether the event ends the stream, or a choice of it.
    pub fn has_finish(&self) -> bool {
        self.last || self.deltas.iter().any(|delta| delta.finished)
    }

    pub(super) fn push(&mut self, delta: Delta<'a>) {
        if self.deltas.len() < MAX_ITEMS {
            self.deltas.push(delta);
        }
    }

    /// For dialects of one choice, where an event that says nothing of it has no delta.
    pub(super) fn push_if_any(&mut self, delta: Delta<'a>) {
        let counts = delta.ids.or(delta.running).is_some();
        if delta.finished || delta.calls_tool || counts || !delta.parts.is_empty() {
            self.push(delta);
        }
    }
}

/// Reads llama.cpp's `timings`, which come whether or not usage was asked for.
fn read_timings(json: &mut Json<'_>, event: &mut Event<'_>) {
    let (mut cached, mut computed, mut output) = (None, None, None);
    json.object(|json, key| match key {
        "cache_n" => cached = json.count(),
        "prompt_n" => computed = json.count(),
        "predicted_n" => output = json.count(),
        "prompt_ms" => event.server.prefill_ms = read_time(json, MILLIS),
        "predicted_ms" => event.server.decode_ms = read_time(json, MILLIS),
        _ => {}
    });
    let usage = &mut event.usage;
    if !usage.cache_apart {
        usage.input = usage.input.or(computed.map(|n| n.saturating_add(cached.unwrap_or(0))));
        usage.cached = usage.cached.or(cached);
    }
    usage.output = usage.output.or(output);
    event.usage_is_per_choice |= output.is_some();
}
