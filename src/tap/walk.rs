//! Walks a JSON body of any size as it passes, and shows a visitor the values that it asks for.

use smallvec::SmallVec;

use super::canonical::Canonicalizer;
use super::skip::{Skipper, is_scalar_byte, short_key, string_end};

/// A longer key is cut to this.
const MAX_KEY: usize = 1024;
/// serde_json's own limit. Skipped values may lie deeper.
const MAX_DEPTH: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JsonKind {
    Object,
    Array,
    String,
    Null,
    /// A number or a boolean.
    Scalar,
}

pub trait JsonVisitor {
    /// A value begins. `key` is canonical, and empty outside an object. Returns false to skip it.
    fn enter(&mut self, key: &[u8], kind: JsonKind) -> bool;
    /// Part of the string or scalar that was entered last, in its [canonical](super::canonical) form.
    fn text(&mut self, bytes: &[u8]);
    /// The value that was entered last has ended.
    fn leave(&mut self);
}

#[derive(Debug, Clone, Copy)]
enum WalkState {
    Value { may_close: bool },
    BeforeKey { may_close: bool },
    Key(Canonicalizer),
    Colon,
    AfterValue,
    String(Canonicalizer),
    Scalar { entered: bool },
    SkippedString,
    SkippedContainer(Skipper),
    Broken,
}

/// For each open container, whether it is an object.
type Levels = SmallVec<[bool; 16]>;

pub struct JsonWalker {
    state: WalkState,
    escaped: bool,
    levels: Levels,
    key: SmallVec<[u8; 64]>,
}

impl Default for JsonWalker {
    fn default() -> Self {
        Self {
            state: WalkState::Value { may_close: false },
            escaped: false,
            levels: SmallVec::new(),
            key: SmallVec::new(),
        }
    }
}

impl JsonWalker {
    pub fn feed(&mut self, mut bytes: &[u8], visitor: &mut impl JsonVisitor) {
        while !bytes.is_empty()
            && let Some(used) = self.step(bytes, visitor)
        {
            bytes = &bytes[used..];
        }
    }

    /// Whether the bytes so far were one whole value.
    pub fn is_complete(&self) -> bool {
        matches!(self.state, WalkState::AfterValue) && self.levels.is_empty()
    }

    /// Returns how many bytes it used, or `None` for all of them.
    #[inline]
    fn step(&mut self, bytes: &[u8], visitor: &mut impl JsonVisitor) -> Option<usize> {
        let (used, next) = match &mut self.state {
            // Most keys are short and whole, and need neither a copy nor a step for each token.
            WalkState::BeforeKey { .. } if let Some((key, value)) = short_key(bytes) => {
                let (used, next) = begin_value(&mut self.levels, key, bytes[value], visitor);
                (value + used, next)
            }
            WalkState::Key(canonicalizer) => {
                let key = &mut self.key;
                let keep = |text: &[u8]| {
                    key.extend_from_slice(&text[..text.len().min(MAX_KEY - key.len())]);
                };
                match canonicalizer.feed(bytes, keep) {
                    Ok(end) => (end?, WalkState::Colon),
                    Err(_) => (0, WalkState::Broken),
                }
            }
            WalkState::String(canonicalizer) => {
                match canonicalizer.feed(bytes, |text| visitor.text(text)) {
                    Ok(end) => (end.inspect(|_| visitor.leave())?, WalkState::AfterValue),
                    Err(_) => (0, WalkState::Broken),
                }
            }
            WalkState::Scalar { entered } => {
                let end = bytes.iter().position(|&byte| !is_scalar_byte(byte));
                if *entered {
                    visitor.text(&bytes[..end.unwrap_or(bytes.len())]);
                    end.inspect(|_| visitor.leave());
                }
                (end?, WalkState::AfterValue)
            }
            WalkState::SkippedString => {
                (string_end(bytes, &mut self.escaped)? + 1, WalkState::AfterValue)
            }
            WalkState::SkippedContainer(skipper) => (skipper.feed(bytes)?, WalkState::AfterValue),
            WalkState::Broken => return None,
            _ if bytes[0].is_ascii_whitespace() => return Some(1),
            _ => self.punctuation(bytes[0], visitor),
        };
        self.state = next;
        Some(used)
    }

    #[inline]
    fn punctuation(&mut self, byte: u8, visitor: &mut impl JsonVisitor) -> (usize, WalkState) {
        use WalkState::*;
        let next = match (self.state, byte, self.levels.last()) {
            (AfterValue | BeforeKey { may_close: true }, b'}', Some(true))
            | (AfterValue | Value { may_close: true }, b']', Some(false)) => {
                self.levels.pop();
                visitor.leave();
                AfterValue
            }
            (AfterValue, b',', Some(true)) => BeforeKey { may_close: false },
            (AfterValue, b',', Some(false)) | (Colon, b':', _) => Value { may_close: false },
            (BeforeKey { .. }, b'"', _) => Key(Canonicalizer::default()),
            (Value { .. }, ..) => {
                let begun = begin_value(&mut self.levels, &self.key, byte, visitor);
                self.key.clear();
                return begun;
            }
            _ => Broken,
        };
        (1, next)
    }
}

#[inline]
fn begin_value(
    levels: &mut Levels,
    key: &[u8],
    first: u8,
    visitor: &mut impl JsonVisitor,
) -> (usize, WalkState) {
    let kind = match first {
        _ if levels.len() == MAX_DEPTH => return (0, WalkState::Broken),
        b'{' => JsonKind::Object,
        b'[' => JsonKind::Array,
        b'"' => JsonKind::String,
        b'n' => JsonKind::Null,
        _ if is_scalar_byte(first) => JsonKind::Scalar,
        _ => return (0, WalkState::Broken),
    };
    let entered = visitor.enter(key, kind);
    match (kind, entered) {
        (JsonKind::Null | JsonKind::Scalar, _) => (0, WalkState::Scalar { entered }),
        (JsonKind::String, true) => (1, WalkState::String(Canonicalizer::default())),
        (JsonKind::String, false) => (1, WalkState::SkippedString),
        (_, false) => (0, WalkState::SkippedContainer(Skipper::default())),
        (JsonKind::Object, true) => {
            levels.push(true);
            (1, WalkState::BeforeKey { may_close: true })
        }
        (JsonKind::Array, true) => {
            levels.push(false);
            (1, WalkState::Value { may_close: true })
        }
    }
}
