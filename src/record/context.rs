//! The part of a record that lives only in memory, for spans, metrics and warnings.

use super::{ChangedIn, Micros, MissReason, SpanId, TraceId};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Context {
    /// The position of the record's proxy among the configured ones.
    pub proxy_index: usize,
    pub parent: Option<Parent>,
    pub links: Vec<SpanLink>,
    /// The analysis thread knows this request, and waits for its record.
    pub tracked: bool,
    /// The gap against which the stream's last pauses were judged.
    pub usual_gap: Option<Micros>,
    /// How long the proxy held the request before it began to forward it.
    pub held: Option<Micros>,
    pub engine: EngineFacts,
    /// The kinds of finding that count the request, one bit each, where a filter needs them.
    pub findings: u32,
    pub parameters: Parameters,
    /// The prompt's own counts, where the reply's add up several calls of the model.
    pub prompt_counts: Option<PromptCounts>,
    pub prompt_text: Option<PromptText>,
    /// The change to which the server itself puts down a cache miss.
    pub reported_change: Option<(ChangedIn, Option<MissReason>)>,
    /// Fields that carried text which may have been output, as the configuration names them.
    pub unknown_fields: Vec<String>,
    /// The top-level keys of a reply whose format no dialect knows.
    pub unknown_format_keys: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PromptCounts {
    pub input: Option<u64>,
    pub cached: Option<u64>,
}

/// The text of a prompt that every chat template keeps: no tools, media or reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PromptText {
    pub bytes: u64,
    /// No tokenizer makes fewer tokens of it than this.
    pub words: u64,
    /// It also has reasoning, which a template may keep on one turn and drop on the next.
    pub has_reasoning: bool,
}

/// What the diagnosis worked out about the request's stay on its engine.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct EngineFacts {
    /// An estimate of the prompt tokens that the engine had to compute.
    pub uncached_tokens: f32,
    /// What those cost on this engine when nothing else is in the way.
    pub solo_prefill: Option<Micros>,
    /// The largest other prompt that the engine worked on after this request left the queue.
    pub shared_prefill_with: Option<SpanId>,
    /// The mean number of streams while this one decoded, itself included.
    pub streams: f32,
    /// The mean of their context tokens, taken together.
    pub context_tokens: f32,
    /// For how long of its wait all of the engine's streams stood still, with no prefill to do.
    pub frozen: Micros,
    pub release: Option<Release>,
    pub pause: Option<PauseScope>,
}

/// Who stood still during a stream's longest pause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PauseScope {
    Engine,
    /// This stream, while others went on.
    Stream,
    /// The same, and it resumed as soon as another one ended.
    StreamUntilAnEnd,
    /// No other request was on the engine.
    Unwitnessed,
}

/// What ended a request's wait in the queue.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Release {
    pub by: SpanId,
    pub waited_for: WaitedFor,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WaitedFor {
    Prefills,
    /// One of this many slots, which were all taken.
    Slot(u32),
    /// An end, though the engine has run more streams at once. Those that ran held this many tokens.
    Memory(f32),
    /// An end, while requests were open that do not show whether they run.
    Room,
}

/// Another request that this one's span links to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SpanLink {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub kind: LinkKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkKind {
    PreviousTurn,
    /// The request whose prefill delayed this one the most.
    Cause,
}

impl Context {
    /// The W3C trace flags of the proxy's span. The flag for a random trace id stays with the trace.
    pub fn trace_flags(&self, sampled: bool) -> u8 {
        u8::from(sampled) | u8::from(self.parent.as_ref().is_some_and(|parent| parent.random)) << 1
    }
}

/// The caller's span, from `traceparent`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parent {
    pub span_id: SpanId,
    pub sampled: bool,
    /// The caller promised that the trace id is random.
    pub random: bool,
    pub trace_state: Option<String>,
}

/// What the request asked for. It holds no prompt and no stop sequence.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Parameters {
    pub include_usage: bool,
    pub wants_logprobs: bool,
    /// By a schema or a grammar that is no `output_type`.
    pub is_constrained: bool,
    pub choice_count: Option<u64>,
    pub max_tokens: Option<u64>,
    /// Ollama's `num_ctx`.
    pub context_size: Option<u64>,
    pub seed: Option<i64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<f64>,
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
    /// `text` or `json` when a format was asked for, and `speech` or `image` by the API.
    pub output_type: Option<&'static str>,
}
