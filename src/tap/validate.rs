//! Checks that characters add up to one JSON text by RFC 8259, and keeps none of them.

use serde::de::IgnoredAny;
use smallvec::SmallVec;

use super::canonical::Canonicalizer;
use super::walk::MAX_KEY;
use super::{JsonKind, JsonVisitor, JsonWalker};

/// A text that nests deeper, or has a longer number, is not judged.
const MAX_DEPTH: usize = 64;
const MAX_SCALAR: usize = 256;
const FORM_FEED: u8 = 0x0C;

#[derive(Debug, Clone, Default)]
pub struct JsonValidator {
    walker: JsonWalker,
    tokens: TokenChecker,
}

/// Checks what the walker takes on trust: the spelling of strings, numbers and words.
#[derive(Debug, Clone, Default)]
struct TokenChecker {
    has_begun: bool,
    depth: usize,
    open: Option<Token>,
    has_fault: bool,
    is_past_limits: bool,
}

#[derive(Debug, Clone)]
enum Token {
    String(Canonicalizer),
    Scalar(SmallVec<[u8; 16]>),
}

impl JsonValidator {
    pub fn feed(&mut self, text: impl Iterator<Item = char>) {
        if self.walker.is_broken() {
            return;
        }
        // Only ASCII matters to the grammar.
        let bytes = SmallVec::<[u8; 128]>::from_iter(text.map(|c| c.try_into().unwrap_or(u8::MAX)));
        self.tokens.has_fault |= bytes.contains(&FORM_FEED);
        self.walker.feed(&bytes, &mut self.tokens);
    }

    /// Whether the text so far is wrong or unfinished. An empty text is neither.
    pub fn is_invalid(&self) -> bool {
        let TokenChecker { has_begun, depth, open, has_fault, is_past_limits } = &self.tokens;
        // Nothing marks the end of a number that stands alone.
        let is_lone_scalar =
            *depth == 1 && matches!(open, Some(Token::Scalar(text)) if is_scalar(text));
        let is_unfinished = *has_begun && !self.walker.is_complete() && !is_lone_scalar;
        !is_past_limits && (*has_fault || self.walker.is_broken() || is_unfinished)
    }
}

impl JsonVisitor for TokenChecker {
    fn enter(&mut self, key: &[u8], kind: JsonKind) -> bool {
        let escapes = &mut Canonicalizer::default();
        self.has_fault |= !continues_string(escapes, key) || key.len() < MAX_KEY && !ends(escapes);
        self.is_past_limits |= self.depth > MAX_DEPTH && !self.has_fault;
        (self.has_begun, self.depth) = (true, self.depth + 1);
        self.open = match kind {
            JsonKind::String => Some(Token::String(Canonicalizer::default())),
            JsonKind::Null | JsonKind::Scalar => Some(Token::Scalar(SmallVec::new())),
            JsonKind::Object | JsonKind::Array => None,
        };
        true
    }

    fn text(&mut self, bytes: &[u8]) {
        match &mut self.open {
            Some(Token::String(escapes)) => self.has_fault |= !continues_string(escapes, bytes),
            Some(Token::Scalar(text)) if text.len() + bytes.len() <= MAX_SCALAR => {
                text.extend_from_slice(bytes);
            }
            _ => self.is_past_limits |= !self.has_fault,
        }
    }

    fn leave(&mut self) {
        self.depth -= 1;
        self.has_fault |= match self.open.take() {
            Some(Token::String(mut escapes)) => !ends(&mut escapes),
            Some(Token::Scalar(text)) => !is_scalar(&text),
            None => false,
        };
    }
}

fn continues_string(escapes: &mut Canonicalizer, bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte >= b' ') && escapes.feed(bytes, |_| {}).is_ok()
}

/// Whether the string's last escape was whole.
fn ends(escapes: &mut Canonicalizer) -> bool {
    matches!(escapes.feed(b"\"", |_| {}), Ok(Some(_)))
}

fn is_scalar(text: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    const TOKENS: &[&str] = &[
        "{", "}", "[", "]", ",", ":", " ", "\n", "\"", "\"a\"", "\"a\":", "{\"é\":", "\\", "\\n",
        "\\u00e9", "\\u12", "0", "12", "-", ".", "e", "+", "true", "false", "null", "nul", "x",
    ];

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(20_000))]

        #[test]
        fn it_agrees_with_a_parser(tokens in prop::collection::vec(select(TOKENS), 1..7)) {
            let text = tokens.concat();
            let mut validator = JsonValidator::default();
            tokens.iter().for_each(|token| validator.feed(token.chars()));
            let valid = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(validator.is_invalid(), !valid && !text.trim().is_empty(), "{}", text);
        }
    }
}
