//! Time per output token.

use super::choice::Choice;
use super::counts::UsageTracker;
use crate::record::{Micros, Record, TokenSource};

/// With up to this many tokens an event, taking the events as alike cannot be far wrong.
const NEAR_ONE_TO_ONE: f64 = 1.1;
/// Parsers drop a few tokens of markup from most replies, which is not worth a note.
const MIN_HELD_TOKENS: f64 = 4.0;
pub(super) const MIN_HELD_TIME: Micros = Micros::from_millis(20);

/// Which of the counted tokens were seen to stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum TpotScope {
    #[default]
    Everything,
    /// The reasoning was hidden, or only a summary of it streamed.
    Answer,
}

/// The decoding windows of all choices, pooled. It outlives the stream, since a tokenizer's count
/// comes later.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TpotWindow {
    scope: TpotScope,
    window: Micros,
    events: u64,
    /// The events that are not a choice's first.
    later_events: u64,
    /// The tokens in those, where ids or running usage told.
    later_tokens: Option<u64>,
    /// Tokens in the output count that are no part of the reply.
    extra_tokens: u64,
    /// A parser holds a call until it knows the name, so many tokens may predate the window.
    began_with_tool_call: bool,
    is_one_choice: bool,
    needs_server_time: bool,
}

impl TpotWindow {
    pub(super) fn new(choices: &[Choice], scope: TpotScope, counts: &UsageTracker) -> Self {
        let mut window = Self {
            scope,
            later_tokens: counts.are_own(choices).then_some(0),
            extra_tokens: counts.extra_output(),
            began_with_tool_call: choices.iter().any(|choice| choice.began_with_tool_call),
            is_one_choice: choices.len() == 1,
            ..Self::default()
        };
        for choice in choices {
            let (first, events) = match scope {
                TpotScope::Everything => (choice.first, choice.events),
                TpotScope::Answer => (choice.first_answer, choice.answer_events),
            };
            if events == 0 {
                continue;
            }
            window.window = window.window + choice.last.at.since(first.at);
            window.events += u64::from(events);
            window.later_events += u64::from(events - 1);
            let told =
                choice.last.tokens.zip(first.tokens).map(|(to, from)| to.saturating_sub(from));
            window.later_tokens = window.later_tokens.zip(told).map(|(sum, n)| sum + u64::from(n));
        }
        window
    }

    /// The events did not arrive as they were made. A slow client holds up the server's clock too.
    pub(super) fn distrust_arrivals(&mut self, trusts_server: bool) {
        self.needs_server_time = true;
        self.is_one_choice &= trusts_server;
    }

    /// Whether the reasoning that streamed is all there was.
    pub fn covers_reasoning(&self) -> bool {
        self.scope == TpotScope::Everything
    }

    /// By the counts that `record` has now.
    pub fn tpot(&self, record: &Record) -> Option<Micros> {
        if self.needs_server_time {
            return self.server_tpot(record);
        }
        let is_timed = self.window > Micros::ZERO && self.later_events > 0;
        if let Some(exact) = self.later_tokens.filter(|&tokens| tokens > 0 && is_timed) {
            return Micros::from_millis_f64(self.window.as_millis_f64() / exact as f64);
        }
        let tokens = self.streamed_tokens(record).filter(|&tokens| tokens > 1);
        let per_event = tokens.map(|tokens| tokens as f64 / self.events as f64);
        if per_event.is_none_or(|tokens| tokens > NEAR_ONE_TO_ONE) {
            let by_server = self.server_tpot(record);
            if by_server.is_some() || self.began_with_tool_call {
                return by_server;
            }
        }
        let later_tokens = per_event.filter(|_| is_timed)? * self.later_events as f64;
        Micros::from_millis_f64(self.window.as_millis_f64() / later_tokens)
    }

    /// From the server's decode time, which begins with the first token.
    fn server_tpot(&self, record: &Record) -> Option<Micros> {
        let decode = record.server.decode_ms.filter(|&time| time > Micros::ZERO)?;
        let tokens = record.output_tokens.filter(|&tokens| tokens > 1)?;
        let is_own = self.is_one_choice && record.token_source == Some(TokenSource::Usage);
        Micros::from_millis_f64(decode.as_millis_f64() / (tokens - 1) as f64)
            .filter(|_| is_own && self.events > 0)
    }

    /// Whether the server shows that it had been generating for a while by the first event.
    /// `finished_at` is when the choice ended.
    pub(super) fn held_back(&self, choice: &Choice, finished_at: Micros, record: &Record) -> bool {
        if !self.is_one_choice || self.scope == TpotScope::Answer || choice.events == 0 {
            return false;
        }
        let by_count = choice.first.tokens.zip(self.later_tokens).is_some_and(|(first, later)| {
            let usual = later as f64 / self.later_events as f64;
            later > 0 && f64::from(first) >= MIN_HELD_TOKENS * usual.max(1.0)
        });
        let by_time = record.server.decode_ms.zip(self.server_tpot(record));
        by_count
            || by_time.is_some_and(|(decode, per_token)| {
                let lead = decode.since(finished_at.since(choice.first.at));
                lead >= MIN_HELD_TIME
                    && lead.as_millis_f64() >= MIN_HELD_TOKENS * per_token.as_millis_f64()
            })
    }

    fn streamed_tokens(&self, record: &Record) -> Option<u64> {
        let tokens = record.output_tokens?.saturating_sub(self.extra_tokens);
        match (record.token_source?, self.scope, record.reasoning_tokens) {
            (TokenSource::Events, ..) => Some(self.events),
            (_, TpotScope::Everything, _) => Some(tokens),
            (_, TpotScope::Answer, Some(reasoning)) => Some(tokens.saturating_sub(reasoning)),
            // An unknown part of the server's count never streamed.
            (TokenSource::Usage, TpotScope::Answer, None) => None,
            (_, TpotScope::Answer, None) => Some(tokens),
        }
    }
}
