//! The recent requests, and the ways to find one again.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::bounded_lru::{BoundedLru, HeapSize};
use super::outline::PromptSummary;
use crate::digest::{PromptDigest, chain};
use crate::record::{SessionSource, SpanId, TraceId};

/// How many requests one key finds: the threads of a session, or conversations that began alike.
const MAX_PER_KEY: usize = 16;

/// A request's place in its session.
#[derive(Clone)]
pub struct Placement {
    /// `None` for a request that nothing links to another, so far.
    pub session: Option<(Arc<str>, SessionSource)>,
    pub thread: Option<Arc<str>>,
    pub number: u32,
    pub previous: Option<SpanId>,
}

/// A request that an engine has processed.
#[derive(Clone)]
pub struct Turn {
    pub span_id: SpanId,
    pub trace_id: TraceId,
    pub placement: Placement,
    /// The first request that continued this one.
    pub next: Option<SpanId>,
    pub model: u64,
    pub credential: u32,
    pub prompt: Option<PromptSummary>,
    pub input_tokens: Option<u64>,
    pub first_output: Instant,
    pub end: Option<Instant>,
}

impl Turn {
    /// The id of its session, or of the one that it would begin.
    pub fn session_id(&self) -> Arc<str> {
        match &self.placement.session {
            Some((id, _)) => id.clone(),
            None => self.span_id.to_string().into(),
        }
    }
}

impl HeapSize for Turn {
    fn last_used(&self) -> Option<Instant> {
        self.next.is_none().then_some(self.first_output)
    }

    fn heap_bytes(&self) -> usize {
        /// The counts of an `Arc`, and the allocator's header and rounding.
        const OVERHEAD: usize = 48;
        let Placement { session, thread, .. } = &self.placement;
        let names = session.iter().map(|(id, _)| id).chain(thread);
        let digest = self.prompt.as_ref().map(|prompt| prompt.digest.heap_bytes());
        names.map(|name| name.len() + OVERHEAD).sum::<usize>()
            + digest.map_or(0, |bytes| bytes + size_of::<PromptDigest>() + 2 * OVERHEAD)
    }
}

/// What a turn can be found by. A scope is the session and thread that the client named, or zero.
#[derive(Clone, Copy)]
pub enum TurnKey {
    /// The latest turn of each thread.
    Threads {
        scope: u64,
    },
    Conversation {
        scope: u64,
        messages: u64,
    },
    LastMessage {
        scope: u64,
        message: u64,
    },
    Response(u64),
    Template(u64),
}

impl TurnKey {
    fn hash(self) -> u64 {
        match self {
            Self::Threads { scope } => chain(0, scope),
            Self::Conversation { scope, messages } => chain(chain(1, scope), messages),
            Self::LastMessage { scope, message } => chain(chain(2, scope), message),
            Self::Response(id) => chain(3, id),
            Self::Template(hash) => chain(4, hash),
        }
    }
}

/// Oldest first.
#[derive(Default)]
struct TurnList(SmallVec<[SpanId; 2]>);

impl HeapSize for TurnList {
    fn heap_bytes(&self) -> usize {
        if self.0.spilled() { self.0.capacity() * size_of::<SpanId>() + 16 } else { 0 }
    }
}

pub struct TurnStore {
    turns: BoundedLru<Turn>,
    keys: BoundedLru<TurnList>,
}

impl TurnStore {
    pub fn new(max_bytes: usize) -> Self {
        Self { turns: BoundedLru::new(max_bytes / 5 * 3), keys: BoundedLru::new(max_bytes / 5 * 2) }
    }

    pub fn bytes(&self) -> usize {
        self.turns.bytes() + self.keys.bytes()
    }

    pub fn forgotten_until(&self) -> Option<Instant> {
        self.turns.forgotten_until
    }

    pub fn get(&self, id: SpanId) -> Option<&Turn> {
        self.turns.peek(id.0)
    }

    /// Newest first.
    pub fn find(&self, key: TurnKey) -> impl Iterator<Item = &Turn> + Clone {
        let ids = self.keys.peek(key.hash()).map_or(&[][..], |list| &list.0);
        ids.iter().rev().filter_map(|&id| self.get(id))
    }

    pub fn insert(&mut self, turn: Turn) {
        if let Some(previous) = turn.placement.previous {
            let mut older = None;
            self.modify(previous, |previous| {
                previous.next.get_or_insert(turn.span_id);
                older = previous.placement.previous;
            });
            // An agent's every turn holds its whole history, and only the last two are continued.
            older.inspect(|older| self.turns.demote(older.0));
        }
        self.turns.insert(turn.span_id.0, turn);
    }

    pub fn modify(&mut self, id: SpanId, change: impl FnOnce(&mut Turn)) {
        self.turns.modify(id.0, change);
    }

    /// Lets `key` find the turn `id`, in place of `replaced` if that is given.
    pub fn add_key(&mut self, key: TurnKey, id: SpanId, replaced: Option<SpanId>) {
        let room = if matches!(key, TurnKey::Template(_)) { 1 } else { MAX_PER_KEY };
        self.keys.upsert(key.hash(), |TurnList(ids)| {
            ids.retain(|&mut other| Some(other) != replaced);
            if ids.len() == room {
                ids.remove(0);
            }
            ids.push(id);
        });
    }
}
