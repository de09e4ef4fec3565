//! Finds reasoning between tags in the answer's field.
//!
//! A prompt can open the tag, so that only the closing one is streamed. Text therefore counts as
//! answer until a tag shows that it was not, and then the verdict on all of it is revised.

use crate::dialect::REASONING_TAGS;
use crate::tap::Text;

/// A tag is known by a number of one byte.
const MAX_TAGS: usize = 254;

/// The pairs of tags that open and close reasoning.
#[derive(Debug, Clone)]
pub struct ReasoningTags {
    pairs: Vec<(String, String)>,
    /// Whether a closing tag can begin with this byte. Most text has none of them.
    may_close: [bool; 256],
    may_open: [bool; 256],
    /// Of each tag, so that a search reads only the few that can match.
    first_bytes: Vec<u8>,
}

impl ReasoningTags {
    /// The `configured` pairs, and those of the known model families.
    pub fn new(configured: &[(String, String)]) -> Self {
        let known = REASONING_TAGS.iter().map(|&(open, close)| (open.into(), close.into()));
        let pairs: Vec<_> = configured.iter().cloned().chain(known).collect();
        let mut may_close = [false; 256];
        // A backslash could begin any character: Go's encoder writes `<` as `\u003c`.
        for first in pairs.iter().filter_map(|(_, close)| close.bytes().next()).chain([b'\\']) {
            may_close[usize::from(first)] = true;
        }
        let mut may_open = [false; 256];
        for first in pairs.iter().filter_map(|(open, _)| open.bytes().next()) {
            may_open[usize::from(first)] = true;
        }
        let tags = pairs.iter().flat_map(|(open, close)| [open, close]);
        // No character begins with the byte that stands in for an empty tag.
        let first_bytes = tags.map(|tag| tag.bytes().next().unwrap_or(u8::MAX));
        let first_bytes = first_bytes.take(MAX_TAGS).collect();
        Self { pairs, may_close, may_open, first_bytes }
    }

    #[inline]
    fn may_close(&self, text: &str) -> bool {
        text.bytes().any(|byte| self.may_close[usize::from(byte)])
    }

    fn spelling(&self, tag: u8) -> &str {
        let pair = self.pairs.get(usize::from(tag / 2));
        pair.map_or("", |(open, close)| if tag.is_multiple_of(2) { open } else { close })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum TagState {
    /// Only whitespace so far.
    #[default]
    Start,
    /// Text with no opening tag, which a closing tag would still turn into reasoning.
    Untagged,
    /// After this opening tag.
    Inside(u8),
    /// After the closing tag, where whitespace is not yet the answer.
    Closed,
    Answer,
}

/// The first `length` bytes of a tag. Tag `2n` opens pair `n`, and tag `2n + 1` closes it.
#[derive(Debug, Clone, Copy, Default)]
struct PartialTag {
    tag: u8,
    length: u16,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct TagScanner {
    state: TagState,
    partial: PartialTag,
    /// The server sends reasoning in a field of its own, so an answer may quote a closing tag.
    separated: bool,
    /// A closing tag came with no opening one, and so may only have been quoted.
    closed_unopened: bool,
}

/// What one part of the text was.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Classification {
    pub reasoning: bool,
    pub answer: bool,
    /// The text before it, taken for answer until now, was reasoning.
    pub revises: bool,
    /// In a text that has both, the number of characters before the answer.
    pub reasoning_chars: usize,
}

impl Classification {
    /// Adds the text that came next.
    #[inline]
    pub fn merge(&mut self, next: Self) {
        self.answer = next.answer || (self.answer && !next.revises);
        self.reasoning |= next.reasoning;
        self.revises |= next.revises;
    }
}

impl TagScanner {
    pub fn saw_reasoning_field(&mut self) {
        self.separated = true;
    }

    /// A tool call or a refusal has come, and no tag can undo that answer.
    pub fn settle(&mut self) {
        self.state = TagState::Answer;
    }

    /// Whether there may be an answer with more than whitespace in it.
    pub fn has_answer(&self) -> bool {
        match self.state {
            TagState::Start => self.partial.length > 0,
            TagState::Untagged | TagState::Answer => true,
            TagState::Inside(_) => false,
            TagState::Closed => self.closed_unopened,
        }
    }

    #[inline]
    pub fn scan(&mut self, text: Text<'_>, known: &ReasoningTags) -> Classification {
        let inside = matches!(self.state, TagState::Inside(_));
        let unchanged = match self.state {
            TagState::Answer => true,
            TagState::Untagged | TagState::Inside(_) => {
                self.partial.length == 0 && !known.may_close(text.0)
            }
            TagState::Start | TagState::Closed => false,
        };
        if unchanged {
            return Classification {
                reasoning: inside,
                answer: !inside,
                ..Classification::default()
            };
        }
        let mut class = Classification::default();
        for (position, c) in text.chars().enumerate() {
            let was_undecided = matches!(self.state, TagState::Start | TagState::Untagged);
            if self.step(c, known) {
                class.revises |= was_undecided;
                (class.reasoning, class.answer) = (true, false);
                class.reasoning_chars = position + 1;
            } else {
                class.answer = true;
            }
        }
        class
    }

    /// Returns whether all the text up to and including `c` is now known to be reasoning.
    #[inline]
    fn step(&mut self, c: char, known: &ReasoningTags) -> bool {
        let cannot_close = self.partial.length == 0 && !known.may_close[first_byte(c)];
        match self.state {
            TagState::Answer => false,
            TagState::Untagged if cannot_close => false,
            TagState::Inside(_) if cannot_close => true,
            _ => self.match_tags(c, known),
        }
    }

    #[inline(never)]
    fn match_tags(&mut self, c: char, known: &ReasoningTags) -> bool {
        let closing = |tag: u8| tag % 2 == 1;
        let state = self.state;
        self.state = match state {
            TagState::Start => match self.extend(c, self.matched(known), |_| true, known) {
                Some(tag) if self.partial.length == 0 && closing(tag) => TagState::Closed,
                Some(tag) if self.partial.length == 0 => TagState::Inside(tag),
                Some(_) => TagState::Start,
                None if self.partial.length == 0 && c.is_whitespace() => TagState::Start,
                None if self.separated => TagState::Answer,
                None if self.finds(c, closing, known) => TagState::Closed,
                None => TagState::Untagged,
            },
            TagState::Untagged if self.finds(c, closing, known) => TagState::Closed,
            TagState::Inside(open) => {
                let own = |tag| closing(tag) && known.spelling(tag - 1) == known.spelling(open);
                if self.finds(c, own, known) { TagState::Closed } else { state }
            }
            TagState::Closed if !c.is_whitespace() => TagState::Answer,
            _ => state,
        };
        self.closed_unopened |= state == TagState::Untagged && self.state == TagState::Closed;
        matches!(self.state, TagState::Inside(_) | TagState::Closed)
    }

    /// Whether `c` completes one of `tags`, wherever that began.
    fn finds(&mut self, c: char, tags: impl Fn(u8) -> bool, known: &ReasoningTags) -> bool {
        if self.partial.length == 0 && !known.may_close[first_byte(c)] {
            return false;
        }
        let matched = self.matched(known);
        let mut tails = matched.char_indices().map(|(at, _)| &matched[at..]).chain([""]);
        if tails.any(|tail| self.extend(c, tail, &tags, known).is_some()) {
            return self.partial.length == 0;
        }
        self.partial = PartialTag::default();
        false
    }

    /// The first of `tags` that begins with `start` and then `c`. If that is all of it, the
    /// partial match is left empty.
    fn extend(
        &mut self,
        c: char,
        start: &str,
        tags: impl Fn(u8) -> bool,
        known: &ReasoningTags,
    ) -> Option<u8> {
        let first = first_byte(c);
        if start.is_empty() && !known.may_open[first] && !known.may_close[first] {
            return None;
        }
        let first = start.bytes().next().unwrap_or(first as u8);
        let candidates = memchr::memchr_iter(first, &known.first_bytes).map(|tag| tag as u8);
        candidates.filter(|&tag| tags(tag)).find_map(|tag| {
            let (before, rest) = known.spelling(tag).split_at_checked(start.len())?;
            let rest = rest.strip_prefix(c).filter(|_| before == start)?;
            let length = if rest.is_empty() { 0 } else { start.len() + c.len_utf8() };
            self.partial = PartialTag { tag, length: length.try_into().ok()? };
            Some(tag)
        })
    }

    fn matched<'a>(&self, known: &'a ReasoningTags) -> &'a str {
        &known.spelling(self.partial.tag)[..self.partial.length.into()]
    }
}

#[inline]
fn first_byte(c: char) -> usize {
    c.encode_utf8(&mut [0; 4]).as_bytes()[0].into()
}

/// How many bytes at the start of a choice's whole, decoded text are reasoning.
pub fn reasoning_length(text: &str, separated: bool, known: &ReasoningTags) -> usize {
    let mut scanner = TagScanner { separated, ..TagScanner::default() };
    let reasoning = text.char_indices().filter(|&(_, c)| scanner.step(c, known));
    reasoning.last().map_or(0, |(at, c)| at + c.len_utf8())
}
