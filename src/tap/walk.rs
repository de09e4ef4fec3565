//! Walks a JSON text of any size as it passes, and shows a visitor the values that it asks for.
//! Reducing a body, hashing a prompt and checking a tool call's arguments are such visitors.

use smallvec::SmallVec;

use super::canonical::{Canonicalizer, InvalidEscape};
use super::skip::{Skipper, is_scalar_byte, short_key, string_end};

/// A longer key is cut to this.
pub(super) const MAX_KEY: usize = 1024;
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
    /// Whether it is shown keys and strings in their [canonical](super::canonical) form, and not as
    /// they are written.
    const IS_CANONICAL: bool = false;

    /// A value begins. `key` is empty outside an object. Returns false to skip it.
    fn enter(&mut self, key: &[u8], kind: JsonKind) -> bool;
    /// Part of the string or scalar that was entered last.
    fn text(&mut self, bytes: &[u8]);
    /// The value that was entered last has ended.
    fn leave(&mut self);
    /// An object or array that was skipped has ended.
    fn skipped(&mut self, _skipper: &Skipper) {}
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

#[derive(Debug, Clone)]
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
    pub fn feed(&mut self, bytes: &[u8], visitor: &mut impl JsonVisitor) {
        if !self.feed_value(bytes, visitor).trim_ascii_start().is_empty() {
            self.state = WalkState::Broken;
        }
    }

    /// Reads up to the end of the first value, or to what breaks it, and returns the rest.
    pub fn feed_value<'a>(
        &mut self,
        mut bytes: &'a [u8],
        visitor: &mut impl JsonVisitor,
    ) -> &'a [u8] {
        while !bytes.is_empty() && !self.is_complete() && !self.is_broken() {
            bytes = &bytes[self.step(bytes, visitor).unwrap_or(bytes.len())..];
        }
        bytes
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.state, WalkState::Broken)
    }

    /// Whether the bytes so far were one whole value.
    pub fn is_complete(&self) -> bool {
        matches!(self.state, WalkState::AfterValue) && self.levels.is_empty()
    }

    /// Returns how many bytes it used, or `None` for all of them.
    #[inline]
    fn step<V: JsonVisitor>(&mut self, bytes: &[u8], visitor: &mut V) -> Option<usize> {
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
                match read_string::<V>(canonicalizer, &mut self.escaped, bytes, keep) {
                    Ok(end) => (end?, WalkState::Colon),
                    Err(_) => (0, WalkState::Broken),
                }
            }
            WalkState::String(canonicalizer) => {
                match read_string::<V>(canonicalizer, &mut self.escaped, bytes, |it| {
                    visitor.text(it)
                }) {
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
            WalkState::SkippedContainer(skipper) => {
                (skipper.feed(bytes).inspect(|_| visitor.skipped(skipper))?, WalkState::AfterValue)
            }
            WalkState::Broken => return None,
            _ if bytes[0].is_ascii_whitespace() => {
                return bytes.iter().position(|byte| !byte.is_ascii_whitespace());
            }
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

/// Returns how many of `bytes` belong to the string, with its closing quote, if it ends among them.
#[inline]
fn read_string<V: JsonVisitor>(
    canonicalizer: &mut Canonicalizer,
    escaped: &mut bool,
    bytes: &[u8],
    mut emit: impl FnMut(&[u8]),
) -> Result<Option<usize>, InvalidEscape> {
    if V::IS_CANONICAL {
        return canonicalizer.feed(bytes, emit);
    }
    let end = string_end(bytes, escaped);
    emit(&bytes[..end.unwrap_or(bytes.len())]);
    Ok(end.map(|end| end + 1))
}

#[inline]
fn begin_value(
    levels: &mut Levels,
    key: &[u8],
    first: u8,
    visitor: &mut impl JsonVisitor,
) -> (usize, WalkState) {
    let kind = match first {
        _ if levels.len() == MAX_DEPTH => return (1, WalkState::Broken),
        b'{' => JsonKind::Object,
        b'[' => JsonKind::Array,
        b'"' => JsonKind::String,
        b'n' => JsonKind::Null,
        _ if is_scalar_byte(first) => JsonKind::Scalar,
        _ => return (1, WalkState::Broken),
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
