//! What the Responses API adds for WebSockets: which response each message belongs to.

use crate::tap::{Json, Shape, Text};

/// What [`Envelope::read`] needs of a message.
pub const ENVELOPE: Shape = Shape::Fields(&[("type", Shape::SCALAR), ("stream_id", Shape::SCALAR)]);

#[derive(Debug, Clone, Copy, Default)]
pub struct Envelope<'a> {
    pub role: MessageRole,
    /// The responses of one lane run in order, and those of different lanes interleave.
    pub lane: Option<Text<'a>>,
    /// It is an error whose code or details name something that a client sends beside a request.
    pub is_about_other_message: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum MessageRole {
    /// The client asks for a response.
    Create,
    /// The server begins one.
    Created,
    Event,
    /// The server ends one.
    Last,
    Error,
    /// It may follow an error, and then says nothing new.
    Failed,
    /// It concerns the connection, like Codex's rate limits.
    #[default]
    Other,
}

impl<'a> Envelope<'a> {
    /// Takes what it can, even from the mere start of a message.
    pub fn read(message: &'a str) -> Self {
        let mut envelope = Self::default();
        Json::new(message).object(|json, key| match key {
            "type" => envelope.role = role_of(json.text().map_or("", |text| text.0)),
            "stream_id" => envelope.lane = json.text(),
            "error" => drop(json.object(|json, key| envelope.read_error(json, key))),
            _ => {}
        });
        envelope
    }

    fn read_error(&mut self, json: &mut Json<'_>, key: &str) {
        const SUBJECTS: [&str; 5] = ["buffer", "inject", "steer", "active_response", "in_progress"];
        if matches!(key, "code" | "param" | "details") {
            let value = json.raw();
            self.is_about_other_message |= SUBJECTS.iter().any(|word| value.contains(word));
        }
    }
}

fn role_of(kind: &str) -> MessageRole {
    match kind.strip_prefix("response.") {
        Some("create") => MessageRole::Create,
        Some("created") => MessageRole::Created,
        Some("completed" | "done" | "incomplete" | "cancelled") => MessageRole::Last,
        Some("failed") => MessageRole::Failed,
        Some(name) if !name.starts_with("steer") && !name.starts_with("inject") => {
            MessageRole::Event
        }
        None if kind == "error" => MessageRole::Error,
        _ => MessageRole::Other,
    }
}
