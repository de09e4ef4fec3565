//! The fields of a delta that no dialect knows: those that the configuration names, and the rest.

use std::borrow::Cow;

use super::{Delta, Event, FieldRoles, OutputKind};
use crate::secrets::mask_name;
use crate::tap::{Json, Text};
use crate::text::clip;

/// Text that lies deeper, or under a longer key, goes by the name of the field around it.
const MAX_DEPTH: u8 = 4;
const MAX_KEY: usize = 64;
const MAX_UNKNOWN_PER_EVENT: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum FieldRole {
    Output(OutputKind),
    Nothing,
    Unknown,
}

impl FieldRoles {
    fn role(&self, path: &FieldPath<'_>) -> Option<FieldRole> {
        Some(self.find(|name| path.is(name))?.map_or(FieldRole::Nothing, FieldRole::Output))
    }
}

/// The keys from the delta down to a value. Arrays leave no trace in it.
pub(super) struct FieldPath<'p> {
    parent: Option<&'p FieldPath<'p>>,
    key: Cow<'p, str>,
    depth: u8,
}

impl<'p> FieldPath<'p> {
    /// Takes the key as it stands on the wire, and keeps it as a person would write it.
    pub fn new(key: &'p str) -> Self {
        let key = match Text(key).decode() {
            Cow::Borrowed(plain) => clip(plain, MAX_KEY).trim().into(),
            Cow::Owned(decoded) => clip(&decoded, MAX_KEY).trim().to_owned().into(),
        };
        Self { parent: None, key, depth: 1 }
    }

    /// `None` for a key that could itself be text, as in a map from tokens to numbers.
    pub fn child(&'p self, key: &'p str) -> Option<Self> {
        (is_name(key) && self.depth < MAX_DEPTH).then_some(Self {
            parent: Some(self),
            key: key.into(),
            depth: self.depth + 1,
        })
    }

    fn is(&self, dotted: &str) -> bool {
        match (dotted.strip_suffix(&*self.key), self.parent) {
            (Some(before), Some(parent)) => before.strip_suffix('.').is_some_and(|b| parent.is(b)),
            (before, _) => before == Some(""),
        }
    }

    fn dotted(&self) -> String {
        match self.parent {
            Some(parent) => parent.dotted() + "." + &mask_name(&self.key),
            None => mask_name(&self.key).into(),
        }
    }
}

/// Whether a key is one that a programmer chose, and so safe to show.
pub(super) fn is_name(key: &str) -> bool {
    (1..=MAX_KEY).contains(&key.len())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// Keys whose strings describe output, or point elsewhere, wherever they stand.
pub(super) fn is_metadata(key: &str) -> bool {
    let endings = [
        "_id",
        "_ids",
        "Id",
        "signature",
        "signatures",
        "Signature",
        "_reason",
        "_at",
        "_type",
        "_name",
        "url",
        "_metadata",
        "search_results",
    ];
    matches!(
        key,
        "role"
            | "type"
            | "id"
            | "name"
            | "index"
            | "format"
            | "status"
            | "channel"
            | "phase"
            | "annotations"
            | "citation"
            | "citations"
            | "logprobs"
            | "obfuscation"
            | "model"
            | "encrypted_content"
            | "reasoning_opaque"
            | "padding"
            // LiteLLM repeats `reasoning_content` here, at the end all in one piece.
            | "thinking_blocks"
    ) || endings.iter().any(|ending| key.ends_with(ending))
}

impl<'a> Event<'a> {
    /// Reads a field that the dialect has no use for. Its text is output if the configuration
    /// says so, and is reported if nobody says what it is.
    pub(super) fn read_other(
        &mut self,
        json: &mut Json<'a>,
        path: &FieldPath<'_>,
        to: &mut Delta<'a>,
    ) {
        self.read_field(json, path, FieldRole::Unknown, to);
    }

    /// Reads a field that is known not to be output, unless the configuration says otherwise.
    pub(super) fn read_ignored(&mut self, json: &mut Json<'a>, key: &str, to: &mut Delta<'a>) {
        self.read_field(json, &FieldPath::new(key), FieldRole::Nothing, to);
    }

    fn read_field(
        &mut self,
        json: &mut Json<'a>,
        path: &FieldPath<'_>,
        around: FieldRole,
        delta: &mut Delta<'a>,
    ) {
        let unless_named = if is_metadata(&path.key) { FieldRole::Nothing } else { around };
        let role = self.fields.role(path).unwrap_or(unless_named);
        if role == FieldRole::Nothing && self.fields.is_empty() {
            return json.skip();
        }
        self.read_value(json, path, role, delta);
    }

    fn read_value(
        &mut self,
        json: &mut Json<'a>,
        path: &FieldPath<'_>,
        role: FieldRole,
        delta: &mut Delta<'a>,
    ) {
        match (json.peek(), role) {
            (Some(b'['), _) => json.each(|json| self.read_value(json, path, role, delta)),
            (Some(b'{'), _) => {
                json.object(|json, key| match path.child(key) {
                    Some(child) => self.read_field(json, &child, role, delta),
                    None if is_metadata(key) => {}
                    None => self.read_value(json, path, role, delta),
                });
            }
            (_, FieldRole::Output(kind)) => delta.push(kind, json.text()),
            (_, FieldRole::Unknown) if self.unknown.len() < MAX_UNKNOWN_PER_EVENT => {
                self.unknown.extend(json.text().map(|text| (path.dotted(), text)));
            }
            _ => json.skip(),
        }
    }
}
