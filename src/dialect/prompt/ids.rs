//! The ids that a request's body gives for its conversation.

use std::sync::Arc;

use super::layout::IdField;
use crate::digest::{ConversationFacts, SessionClaim, hash_bytes};
use crate::record::SessionSource;
use crate::secrets::as_id;
use crate::tap::Json;
use crate::text::clip;

#[derive(Default)]
pub struct BodyIds {
    session: Option<Arc<str>>,
    thread: Option<Arc<str>>,
    previous_response: Option<u64>,
    pub has_stored_history: bool,
}

impl BodyIds {
    pub fn set(&mut self, field: IdField, value: &[u8], max_bytes: usize) {
        let value = String::from_utf8_lossy(value);
        let id = |id: &str| as_id(id).map(|id| Arc::from(clip(id, max_bytes)));
        match field {
            IdField::Session | IdField::Conversation | IdField::StoredConversation => {
                self.has_stored_history |= field == IdField::StoredConversation;
                self.session = id(&value).or(self.session.take());
            }
            IdField::UserId if self.session.is_none() => {
                self.session = session_in_user_id(&value).as_deref().and_then(id);
            }
            IdField::Thread => self.thread = id(&value),
            IdField::PreviousResponse => {
                self.has_stored_history = true;
                // Cut as the record cuts the response's own id.
                self.previous_response = Some(hash_bytes(clip(&value, max_bytes).as_bytes()));
            }
            IdField::UserId => {}
        }
    }

    pub fn into_facts(self) -> ConversationFacts {
        ConversationFacts {
            session: self.session.map(|id| SessionClaim {
                thread: self.thread.filter(|thread| *thread != id),
                id,
                source: SessionSource::Body,
                main_line_has_tools: false,
            }),
            previous_response: self.previous_response,
            has_stored_history: self.has_stored_history,
            ..ConversationFacts::default()
        }
    }
}

/// Claude Code writes a JSON object here, and older versions `user_…_account_…_session_<uuid>`.
fn session_in_user_id(user_id: &str) -> Option<String> {
    if user_id.starts_with('{') {
        let mut session = None;
        Json::new(user_id).member("session_id", |json| session = json.text());
        return session.map(|text| text.decode().into_owned());
    }
    let (_, id) = user_id.rsplit_once("_session_")?;
    id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-').then(|| id.to_owned())
}
