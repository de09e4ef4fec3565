//! The span attributes of a record's `session` and `prefix`.

use super::attribute_writer::AttributeWriter;
use crate::record::{Prefix, Session, SessionSource};
use crate::telemetry::names::attribute::*;

impl AttributeWriter<'_> {
    pub(super) fn session(&mut self, session: &Session, timing_only: bool) {
        self.text(SESSION_ID, Some(&session.id));
        // The conventions forbid an id that the client did not give.
        let is_given = session.source != SessionSource::Inferred && !timing_only;
        self.text(CONVERSATION_ID, is_given.then_some(&session.id));
        self.name(SESSION_SOURCE, Some(session.source.name()));
        self.text(SESSION_THREAD, session.thread.as_deref());
        self.count(SESSION_TURN, Some(session.turn.into()));
        self.span_id(SESSION_PREVIOUS, session.previous_span_id);
        self.time(SESSION_THINK_TIME, session.think_ms);
    }

    pub(super) fn prefix(&mut self, prefix: &Prefix) {
        self.name(PREFIX_VERDICT, Some(prefix.verdict.name()));
        self.name(PREFIX_REASON, prefix.reason.map(|reason| reason.name()));
        self.count(PREFIX_REUSABLE, prefix.reusable_tokens);
        self.count(PREFIX_MISSED, prefix.missed_tokens);
        self.span_id(PREFIX_SHARED_WITH, prefix.shared_with);
        self.time(PREFIX_IDLE_TIME, prefix.idle_ms);
        self.span_id(PREFIX_COMPARED_WITH, prefix.compared_with);
        self.name(PREFIX_CHANGED_IN, prefix.changed_in.map(|place| place.name()));
        self.count(PREFIX_CHANGED_INDEX, prefix.changed_index.map(u64::from));
        self.count(PREFIX_CHANGED_AT, prefix.changed_at);
        self.name(PREFIX_CHANGE, prefix.change.map(|kind| kind.name()));
    }
}
