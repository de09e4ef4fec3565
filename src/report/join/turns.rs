//! Finds a request's previous turn in any of the logs.

use std::collections::HashMap;

use super::request::JoinedRequest;
use crate::record::{Micros, Session, SessionSource, SpanId, key_of};

/// Each map gives the position of the latest request that an engine processed.
#[derive(Default)]
pub struct TurnJoin {
    by_span: HashMap<SpanId, usize>,
    by_thread: HashMap<u64, usize>,
    by_conversation: HashMap<u64, usize>,
}

/// The session, if the client named it.
fn named(request: &JoinedRequest) -> Option<&Session> {
    request.session.as_ref().filter(|session| session.source != SessionSource::Inferred)
}

fn thread_key(request: &JoinedRequest) -> Option<u64> {
    named(request).map(|session| key_of((&session.id, &session.thread)))
}

fn conversation_keys(request: &JoinedRequest) -> impl Iterator<Item = u64> {
    let session = named(request).map(|session| &session.id);
    let hashes = request.hashes().into_iter().flat_map(|hashes| &hashes.conversation);
    hashes.map(move |hash| key_of((session, hash)))
}

impl TurnJoin {
    pub fn previous<'a>(
        &self,
        request: &JoinedRequest,
        earlier: &'a [JoinedRequest],
    ) -> Option<&'a JoinedRequest> {
        let own = request.session.as_ref().and_then(|it| self.by_span.get(&it.previous_span_id?));
        let extended =
            conversation_keys(request).skip(1).find_map(|it| self.by_conversation.get(&it));
        let in_thread = || self.by_thread.get(&thread_key(request)?);
        // The request's own process knew more about the turns that it saw itself.
        let foreign = extended.or_else(in_thread).filter(|&&position| {
            let turn = &earlier[position];
            turn.process != request.process && turn.was_processed_by(request.start)
        });
        own.max(foreign).map(|&position| &earlier[position])
    }

    pub fn remember(&mut self, request: &JoinedRequest, position: usize) {
        self.by_span.insert(request.span_id, position);
        self.by_thread.extend(thread_key(request).map(|key| (key, position)));
        self.by_conversation.extend(conversation_keys(request).next().map(|key| (key, position)));
    }

    /// Forgets the first `count` positions, and moves the others down.
    pub fn forget(&mut self, count: usize) {
        let keep = |position: &mut usize| position.checked_sub(count).map(|it| *position = it);
        self.by_span.retain(|_, position| keep(position).is_some());
        self.by_thread.retain(|_, position| keep(position).is_some());
        self.by_conversation.retain(|_, position| keep(position).is_some());
    }
}

pub fn continue_session(request: &JoinedRequest, previous: &JoinedRequest) -> Session {
    let (id, source) = match (named(request), &previous.session) {
        (Some(session), _) => (session.id.clone(), session.source),
        (None, Some(session)) => (session.id.clone(), SessionSource::Inferred),
        (None, None) => (previous.span_id.to_string().into(), SessionSource::Inferred),
    };
    let own = request.session.as_ref().filter(|own| own.previous_span_id == Some(previous.span_id));
    let gap = u64::try_from(request.start.saturating_sub(previous.end)).unwrap_or(0);
    Session {
        id,
        source,
        thread: [request, previous].iter().find_map(|turn| turn.session.as_ref()?.thread.clone()),
        turn: previous.session.as_ref().map_or(1, |session| session.turn).saturating_add(1),
        previous_span_id: Some(previous.span_id),
        think_ms: own.map_or(Some(Micros::from_micros(gap)), |own| own.think_ms),
    }
}
