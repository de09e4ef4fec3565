//! Finds the turn that a request continues, and so its session and thread.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::change::between_templates;
use super::outline::{PromptSummary, assistant_turns, conversation_hashes};
use super::turns::{Placement, Turn, TurnKey, TurnStore};
use crate::digest::{PromptItem, SessionClaim, chain, chain_of, hash_bytes};
use crate::record::{SessionSource, SpanId};

/// How far back an earlier request is looked for, in assistant turns.
const MAX_TURNS_BACK: usize = 8;
/// Unrelated conversations have short messages such as "continue" in common.
const MIN_COMMON_BYTES: u64 = 48;
/// A client has a reply's last byte, and may go on, a moment before that reply's end is timed.
const END_SLACK: Duration = Duration::from_millis(100);

/// A request that is to be placed.
pub struct Arrival<'a> {
    pub span_id: SpanId,
    pub start: Instant,
    pub model: u64,
    pub claim: Option<&'a SessionClaim>,
    pub previous_response: Option<u64>,
    pub has_stored_history: bool,
    /// As the body has it, without any stored history.
    pub prompt: Option<&'a PromptSummary>,
}

impl Arrival<'_> {
    pub fn place(&self, store: &TurnStore) -> Placement {
        let previous = self.previous_turn(store);
        let session = match (self.claim, previous) {
            (Some(claim), _) => Some((claim.id.clone(), claim.source)),
            (None, previous) => previous.map(|turn| (turn.session_id(), SessionSource::Inferred)),
        };
        Placement {
            session,
            thread: previous
                .map_or_else(|| self.new_thread(store), |it| it.placement.thread.clone()),
            number: previous.map_or(1, |turn| turn.placement.number.saturating_add(1)),
            previous: previous.map(|turn| turn.span_id),
        }
    }

    /// Whether an earlier request must have come before it.
    pub fn has_history(&self) -> bool {
        self.previous_response.is_some() || assistant_turns(self.messages()).next().is_some()
    }

    /// Lets later requests find this one.
    pub fn register(&self, placement: &Placement, store: &mut TurnStore) {
        let scope = self.scope();
        if self.claim.is_some() {
            let key = TurnKey::Threads { scope };
            let last = store.find(key).find(|turn| turn.placement.thread == placement.thread);
            store.add_key(key, self.span_id, last.map(|turn| turn.span_id));
        }
        let messages = self.messages();
        if let Some(last) = messages.last() {
            let key = TurnKey::Conversation { scope, messages: chain_of(messages) };
            store.add_key(key, self.span_id, None);
            if assistant_turns(messages).next().is_some() {
                store.add_key(
                    TurnKey::LastMessage { scope, message: last.hash },
                    self.span_id,
                    None,
                );
            }
        }
    }

    /// Empty unless the body holds the whole conversation.
    fn messages(&self) -> &[PromptItem] {
        self.prompt.filter(|_| !self.has_stored_history).map_or(&[], |it| it.digest.messages())
    }

    fn is_declared_side_call(&self) -> bool {
        let has_no_tools = self.prompt.is_some_and(|prompt| !prompt.digest.has_tools());
        has_no_tools && self.claim.is_some_and(|it| it.main_line_has_tools && it.thread.is_none())
    }

    fn scope(&self) -> u64 {
        self.claim.map_or(0, |claim| {
            let thread = claim.thread.as_deref().unwrap_or_default();
            let named = chain(hash_bytes(claim.id.as_bytes()), hash_bytes(thread.as_bytes()));
            chain(named, self.is_declared_side_call().into())
        })
    }

    fn new_thread(&self, store: &TurnStore) -> Option<Arc<str>> {
        let claim = self.claim?;
        let is_first = store.find(TurnKey::Threads { scope: self.scope() }).next().is_none();
        if is_first && !self.is_declared_side_call() {
            return claim.thread.clone();
        }
        let parent = claim.thread.as_deref().unwrap_or("side");
        Some(format!("{parent}-{:06x}", self.span_id.0 >> 40).into())
    }

    fn previous_turn<'s>(&self, store: &'s TurnStore) -> Option<&'s Turn> {
        let answered = self.previous_response.and_then(|id| {
            let mut turns = store.find(TurnKey::Response(id));
            turns.find(|turn| self.claim.is_none_or(|claim| claim.id == turn.session_id()))
        });
        answered.or_else(|| self.extended_turn(store)).or_else(|| self.thread_in_session(store))
    }

    /// The latest request whose messages this one extends by an assistant's turn.
    fn extended_turn<'s>(&self, store: &'s TurnStore) -> Option<&'s Turn> {
        let (scope, messages) = (self.scope(), self.messages());
        let ends: Vec<_> = assistant_turns(messages).take(MAX_TURNS_BACK).collect();
        let hashes = if ends.is_empty() { return None } else { conversation_hashes(messages) };
        let exact = ends.iter().enumerate().find_map(|(back, &end)| {
            let turns = store.find(TurnKey::Conversation { scope, messages: hashes[end] });
            Some((back, self.best_of_identical(turns)?))
        });
        let later_ends = &ends[..exact.map_or(ends.len(), |(back, _)| back)];
        let exact = exact.map(|(_, turn)| turn);
        let edited = later_ends.iter().find_map(|&end| {
            let key = TurnKey::LastMessage { scope, message: messages[end - 1].hash };
            store.find(key).find(|turn| {
                turn.next.is_none()
                    && exact.is_none_or(|exact| exact.session_id() == turn.session_id())
                    && overlaps(messages_of(turn), messages)
            })
        });
        edited.or_else(|| Some(latest_on_branch(store, exact?, messages, later_ends.len())))
    }

    /// Conversations can begin alike. Each of them is continued once, unless a reply is regenerated.
    fn best_of_identical<'s>(&self, turns: impl Iterator<Item = &'s Turn>) -> Option<&'s Turn> {
        let rank = |turn: &Turn| (turn.next.is_some(), !self.has_preamble_of(turn));
        let is_other_application =
            |turn: &Turn| rank(turn) == (true, true) && turn.placement.session.is_none();
        turns.filter(|turn| !is_other_application(turn)).min_by_key(|turn| rank(turn))
    }

    /// In a session that the client named, the thread that this request most probably belongs to.
    fn thread_in_session<'s>(&self, store: &'s TurnStore) -> Option<&'s Turn> {
        self.claim?;
        let latest = store.find(TurnKey::Threads { scope: self.scope() });
        let has_history = assistant_turns(self.messages()).next().is_some();
        let mut idle = latest.clone().filter(|turn| {
            turn.first_output <= self.start + END_SLACK
                && turn.end.is_none_or(|end| end <= self.start + END_SLACK)
        });
        latest
            .filter(|_| has_history)
            .find(|turn| overlaps(messages_of(turn), self.messages()))
            .or_else(|| idle.clone().find(|turn| self.has_preamble_of(turn)))
            .or_else(|| idle.find(|turn| self.has_stored_history || self.has_template_of(turn)))
    }

    fn has_preamble_of(&self, turn: &Turn) -> bool {
        match (&turn.prompt, self.prompt) {
            (Some(old), Some(new)) => old.preamble.hash == new.preamble.hash,
            _ => turn.model == self.model,
        }
    }

    fn has_template_of(&self, turn: &Turn) -> bool {
        let prompts = turn.prompt.as_ref().zip(self.prompt);
        prompts.is_some_and(|(old, new)| between_templates(old, new).is_some())
    }
}

fn messages_of(turn: &Turn) -> &[PromptItem] {
    turn.prompt.as_ref().map_or(&[], |prompt| prompt.digest.messages())
}

fn overlaps(old: &[PromptItem], new: &[PromptItem]) -> bool {
    let known: HashSet<_> = old.iter().map(|item| item.hash).collect();
    let common = new.iter().filter(|item| known.contains(&item.hash));
    old.first().zip(new.first()).is_some_and(|(a, b)| a.hash == b.hash)
        || common.map(|item| u64::from(item.text_bytes)).sum::<u64>() >= MIN_COMMON_BYTES
}

/// Follows a conversation from `turn` for as long as `messages` holds the same replies. This finds
/// the previous turn when its own last message was edited.
fn latest_on_branch<'s>(
    store: &'s TurnStore,
    mut turn: &'s Turn,
    messages: &[PromptItem],
    max_steps: usize,
) -> &'s Turn {
    for _ in 0..max_steps {
        let reply_at = messages_of(turn).len();
        let reply = |messages: &[PromptItem]| messages.get(reply_at).map(|item| item.hash);
        match turn.next.and_then(|next| store.get(next)) {
            Some(next) if reply(messages_of(next)) == reply(messages) => turn = next,
            _ => break,
        }
    }
    turn
}
