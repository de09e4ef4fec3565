//! One request's stay on its engine. Times here are milliseconds since 1970.

use jiff::Timestamp;

use crate::digest::hash_bytes;
use crate::record::{
    Api, Micros, Modality, Note, Outcome, PrefixVerdict, Record, ServerKind, SpanId,
};

/// The time of what has not happened, or cannot be seen.
pub const NEVER: f64 = f64::INFINITY;
/// The outputs of one step arrive within this time of each other.
pub const SAME_STEP_MS: f64 = 5.0;
const BYTES_PER_TOKEN: f64 = 4.0;

#[derive(Debug, Clone, Copy)]
pub struct Visit {
    pub id: SpanId,
    pub replica: u32,
    pub model: u32,
    /// Whether its first token would show. If not, it may be waiting or running.
    pub is_visible: bool,
    /// Whether it is known to have ended by the engine's doing, and not by its client's.
    pub has_finished: bool,
    /// When the engine could begin.
    pub sent: f64,
    pub first: f64,
    pub end: f64,
    /// When its longest gap between two tokens began and ended.
    pub gap: (f64, f64),
    /// Estimates of the prompt tokens that were not cached, and of all of them.
    pub uncached: f32,
    pub input: f32,
    pub output: f32,
}

/// What is known of a request when its upload ends.
pub struct Arrival<'a> {
    pub id: SpanId,
    pub sent: f64,
    pub model: Option<&'a str>,
    pub streaming: bool,
    pub request_bytes: u64,
    pub uncached_share: f32,
}

/// The moment that lies `offset` after a request's start.
pub fn moment(start: Timestamp, offset: Micros) -> f64 {
    start.as_microsecond() as f64 / 1e3 + offset.as_millis_f64()
}

pub fn name_hash(name: Option<&str>) -> u32 {
    name.map_or(0, |name| hash_bytes(name.as_bytes()) as u32)
}

impl Visit {
    pub fn arriving(arrival: &Arrival) -> Self {
        let input = (arrival.request_bytes as f64 / BYTES_PER_TOKEN) as f32;
        Self {
            id: arrival.id,
            replica: 0,
            model: name_hash(arrival.model),
            is_visible: arrival.streaming,
            has_finished: false,
            sent: arrival.sent,
            first: NEVER,
            end: NEVER,
            gap: (0.0, 0.0),
            uncached: input * arrival.uncached_share,
            input,
            output: 0.0,
        }
    }

    /// `None` for a request that no engine worked on.
    pub fn of(record: &Record) -> Option<Self> {
        let at = |offset: Micros| moment(record.start, offset);
        let was_refused =
            record.status.is_some_and(|status| status >= 300) && !record.is_gateway_timeout();
        let never_came = matches!(record.outcome, Outcome::Unreachable | Outcome::Rejected);
        if was_refused || never_came || record.notes.contains(Note::Background) {
            return None;
        }
        let first = first_token(record);
        let awaited_stream = record.asked_for_stream() && record.outcome != Outcome::Completed;
        let size = PromptSize::of(record);
        // What follows a finished stream's last token is no work of the engine's.
        let last = record.last_output_ms.filter(|_| record.outcome == Outcome::Completed);
        Some(Self {
            id: record.span_id,
            replica: name_hash(record.replica.as_deref()),
            model: name_hash(record.request_model.as_deref()),
            is_visible: first.is_some() || awaited_stream && record.ttft_ms.is_none(),
            has_finished: record.outcome == Outcome::Completed,
            sent: at(sent(record) + record.server.load_ms.unwrap_or_default()),
            first: first.map_or(NEVER, at),
            end: at(last.unwrap_or(record.duration_ms)),
            gap: record.itl_ms.map_or((0.0, 0.0), |it| (at(it.max_at), at(it.max_at + it.max))),
            uncached: size.uncached() as f32,
            input: size.input as f32,
            output: record.output_tokens.unwrap_or(0) as f32,
        })
    }

    pub fn is_running_at(&self, time: f64) -> bool {
        self.first <= time && time < self.end
    }

    /// The tokens in its KV cache, if it has not ended by then.
    pub fn context_at(&self, time: f64) -> f64 {
        let progress = (time - self.first) / (self.end - self.first);
        let progress = if progress.is_finite() { progress.clamp(0.0, 1.0) } else { 0.0 };
        f64::from(self.input) + f64::from(self.output) * progress
    }
}

/// When the upload ended, from the request's start. A server may answer before that.
pub fn sent(record: &Record) -> Micros {
    let answered = record.ttft_ms.unwrap_or(record.duration_ms);
    let never_sent = if record.status.is_some_and(|it| it < 300) || record.ttft_ms.is_some() {
        Micros::ZERO
    } else {
        answered
    };
    record.upload_ms.or(record.headers_ms).unwrap_or(never_sent).min(answered)
}

/// When the engine produced its first token, from the request's start, if that can be told.
pub fn first_token(record: &Record) -> Option<Micros> {
    let is_late = Note::LATE_FIRST_OUTPUT.into_iter().any(|note| record.notes.contains(note));
    let by_server = || Some(record.duration_ms.since(record.server.decode_ms?));
    let seen = record.ttft_ms.filter(|_| !is_late && record.api.modality() == Modality::Text);
    // vLLM opens a chat reply with the engine's first token, even if it holds that token's text.
    let is_opened_by_token = || {
        record.notes.contains(Note::HeldBack)
            && record.api == Api::OpenAiChat
            && ServerKind::of_reply(record) == ServerKind::Vllm
    };
    let by_chunk = || record.first_chunk_ms.filter(|_| is_opened_by_token());
    Some(
        seen.or_else(by_server)
            .or_else(by_chunk)?
            .clamp(sent(record), record.duration_ms.max(sent(record))),
    )
}

/// A prompt's length in tokens, by the server's count or else by its bytes.
#[derive(Debug, Clone, Copy)]
pub struct PromptSize {
    pub input: f64,
    pub reuse: Reuse,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reuse {
    /// The server counted these tokens as cached, or had seen nothing of the prompt.
    Known(f64),
    /// The server has seen these tokens, and does not say whether it reused them.
    Possible(f64),
    /// It has seen a part of unknown length.
    Unmeasured,
}

impl PromptSize {
    pub fn of(record: &Record) -> Self {
        let by_bytes = record.request_bytes as f64 / BYTES_PER_TOKEN;
        let input = record.input_tokens.map_or(by_bytes, |tokens| tokens as f64);
        let reuse = match (record.cached_input_tokens, &record.prefix) {
            (Some(cached), _) => Reuse::Known(cached as f64),
            (None, Some(prefix)) => match prefix.reusable_tokens {
                Some(tokens @ 1..) => Reuse::Possible(tokens as f64),
                None if prefix.verdict == PrefixVerdict::Unreported => Reuse::Unmeasured,
                _ => Reuse::Known(0.0),
            },
            (None, None) => Reuse::Known(0.0),
        };
        Self { input, reuse }
    }

    /// If what can be reused is.
    pub fn uncached(self) -> f64 {
        match self.reuse {
            Reuse::Known(tokens) | Reuse::Possible(tokens) => (self.input - tokens).max(1.0),
            // The next turn of a conversation, as a rule.
            Reuse::Unmeasured => self.input / 4.0,
        }
    }
}
