//! A request's place in a conversation, and what became of its prompt's prefix.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    ChangeKind, ChangedIn, KeyedHash, Micros, MissReason, Note, PrefixVerdict, Record,
    SessionSource, SpanId,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// An inferred session's id is the span id of its first request, whose own `session` is null.
    pub id: Arc<str>,
    pub source: SessionSource,
    /// `None` on the main line.
    pub thread: Option<Arc<str>>,
    pub turn: u32,
    pub previous_span_id: Option<SpanId>,
    pub think_ms: Option<Micros>,
}

/// The token counts are estimates, and `None` when the server gave no input count to go by.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix {
    pub verdict: PrefixVerdict,
    pub reason: Option<MissReason>,
    /// How much of the prompt this engine has processed before.
    pub reusable_tokens: Option<u64>,
    pub missed_tokens: Option<u64>,
    /// The request in which it did so.
    pub shared_with: Option<SpanId>,
    /// How long this engine had not used that prefix.
    pub idle_ms: Option<Micros>,
    /// The request on the other engine, or the one from before the change.
    pub compared_with: Option<SpanId>,
    pub changed_in: Option<ChangedIn>,
    pub changed_index: Option<u32>,
    pub changed_at: Option<u64>,
    pub change: Option<ChangeKind>,
    /// Only with `measure.hash_key`.
    pub hashes: Option<Box<PrefixHashes>>,
}

/// What `report` needs to compare prompts that different processes saw.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrefixHashes {
    pub tools: KeyedHash,
    pub system: KeyedHash,
    /// The messages without the system prompt: all of them, and then those that came before each
    /// of the last few assistant turns.
    pub conversation: Vec<KeyedHash>,
    /// A few starts of the prompt, longest first, each with its thousandths of the whole.
    pub starts: Vec<(KeyedHash, u16)>,
}

impl Prefix {
    /// A miss of this many tokens gets a note. It is about 50 ms of prefill on a large model.
    pub const SUBSTANTIAL_TOKENS: u64 = 256;

    pub fn new(verdict: PrefixVerdict) -> Self {
        Self {
            verdict,
            reason: None,
            reusable_tokens: None,
            missed_tokens: None,
            shared_with: None,
            idle_ms: None,
            compared_with: None,
            changed_in: None,
            changed_index: None,
            changed_at: None,
            change: None,
            hashes: None,
        }
    }

    /// The earlier request, on any engine, whose prompt began most like this one, and the number
    /// of tokens that the two have in common.
    pub fn longest_shared(&self) -> Option<(SpanId, u64)> {
        let reusable = self.reusable_tokens?;
        match self.verdict {
            PrefixVerdict::OtherReplica => {
                Some((self.compared_with?, reusable.saturating_add(self.missed_tokens?)))
            }
            _ => Some((self.shared_with?, reusable)),
        }
    }
}

impl PrefixVerdict {
    /// Whether someone could have avoided the miss.
    pub fn is_miss(self) -> bool {
        matches!(
            self,
            Self::PromptChanged | Self::OtherReplica | Self::NotReused | Self::NotRequested
        )
    }
}

impl Record {
    /// The first request of an inferred session is known by its span id.
    pub fn is_in_session(&self, id: &str) -> bool {
        match &self.session {
            Some(session) => *session.id == *id,
            None => SpanId::from_hex(id) == Some(self.span_id),
        }
    }

    /// An estimate of the time that the missed tokens cost: their share of this request's prefill.
    pub fn missed_time(&self) -> Option<Micros> {
        let missed = self.prefix.as_ref()?.missed_tokens?;
        let cached = self.cached_input_tokens.or(self.prefix.as_ref()?.reusable_tokens);
        let computed = self.input_tokens?.saturating_sub(cached.unwrap_or(0));
        let parts = self.breakdown?;
        // A wait that cannot be divided is taken for prefill, unless it held more than that.
        let is_timed = self.ttft_ms.is_some()
            && !Note::LATE_FIRST_OUTPUT.iter().any(|&note| self.notes.contains(note));
        let prefill = parts.prefill_ms.or(is_timed.then_some(parts.unknown_ms))?;
        let share = missed.min(computed) as f64 / computed.max(1) as f64;
        Micros::from_millis_f64(prefill.as_millis_f64() * share)
    }
}
