//! Gives each record the state that its engine published meanwhile.

use std::sync::Arc;

use super::conversation::note_for;
use super::event::TrackedRequest;
use super::pipeline::Analyzer;
use crate::live::LiveRequests;
use crate::record::{MissReason, PrefixVerdict, Record};

pub struct JoinEngineState(pub Arc<LiveRequests>);

impl Analyzer for JoinEngineState {
    fn started(&mut self, _request: &mut TrackedRequest) {}

    fn finished(&mut self, request: &TrackedRequest, record: &mut Record) {
        let state = self.0.engine(request.engine.upstream).join(request.start, record);
        record.engine_state = state.map(Box::new);
        // A server that gives no cached count has now said that it cannot have reused anything.
        if state.is_some_and(|state| state.cache_enabled == Some(false))
            && let Some(prefix) = &mut record.prefix
            && matches!(prefix.verdict, PrefixVerdict::Unreported | PrefixVerdict::NotReused)
        {
            (prefix.verdict, prefix.reason) =
                (PrefixVerdict::NotReused, Some(MissReason::CacheOff));
            prefix.missed_tokens = prefix.reusable_tokens;
            record.notes.extend(note_for(prefix.verdict, prefix.missed_tokens.unwrap_or(0)));
        }
    }
}
