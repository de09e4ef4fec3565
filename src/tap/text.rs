//! A JSON string as it stands on the wire. Most are never decoded.

use std::borrow::Cow;
use std::str::Chars;

use smallvec::SmallVec;

/// What stood between the quotes, escapes and all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Text<'a>(pub &'a str);

impl<'a> Text<'a> {
    /// The decoded characters. A broken escape reads as U+FFFD.
    pub fn chars(self) -> impl Iterator<Item = char> + 'a {
        let mut rest = self.0.chars();
        std::iter::from_fn(move || match rest.next()? {
            '\\' => Some(unescape(&mut rest).unwrap_or(char::REPLACEMENT_CHARACTER)),
            plain => Some(plain),
        })
    }

    pub fn decode(self) -> Cow<'a, str> {
        if self.0.contains('\\') { self.chars().collect() } else { Cow::Borrowed(self.0) }
    }

    /// The decoded start, up to `max_bytes` long.
    pub fn clipped(self, max_bytes: usize) -> String {
        if self.0.len() <= max_bytes {
            return self.decode().into_owned();
        }
        let mut kept = String::with_capacity(self.0.len().min(max_bytes));
        for c in self.chars() {
            if kept.len() + c.len_utf8() > max_bytes {
                break;
            }
            kept.push(c);
        }
        kept
    }
}

fn unescape(rest: &mut Chars<'_>) -> Option<char> {
    Some(match rest.next()? {
        'b' => '\u{8}',
        'f' => '\u{C}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => {
            let first = code_unit(rest)?;
            if let Some(whole) = char::from_u32(first.into()) {
                return Some(whole);
            }
            let mut ahead = rest.as_str().strip_prefix("\\u")?.chars();
            let pair = char::decode_utf16([first, code_unit(&mut ahead)?]).next()?.ok()?;
            *rest = ahead;
            pair
        }
        itself => itself,
    })
}

fn code_unit(rest: &mut Chars<'_>) -> Option<u16> {
    let (digits, after) = rest.as_str().split_at_checked(4)?;
    let unit = u16::from_str_radix(digits, 16).ok()?;
    *rest = after.chars();
    Some(unit)
}

/// The length of the longest start of a cut-off string that ends on a whole character or escape.
pub fn whole_start(raw: &[u8]) -> usize {
    // No character or escape is so long that it could reach past these.
    let is_plain = |tail: &[u8; 8]| tail.is_ascii() && !tail.contains(&b'\\');
    let mut at = if raw.last_chunk().is_some_and(is_plain) { raw.len() } else { 0 };
    loop {
        let unit = match raw[at..] {
            [] => return at,
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            [lead, ..] => (lead.leading_ones() as usize).max(1),
        };
        if at + unit > raw.len() {
            return at;
        }
        at += unit;
    }
}

/// Turns the bytes of one string, however they are cut, into texts that end on whole characters.
#[derive(Debug, Default)]
pub struct TextAssembler {
    /// The start of a character or an escape.
    partial: SmallVec<[u8; 8]>,
}

impl TextAssembler {
    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(Text<'_>)) {
        let mut emit = |whole: &[u8]| {
            let valid = whole.utf8_chunks().map(|chunk| chunk.valid());
            valid.filter(|text| !text.is_empty()).map(Text).for_each(&mut emit);
        };
        while !self.partial.is_empty() {
            let Some(&byte) = bytes.split_off_first() else { return };
            self.partial.push(byte);
            if whole_start(&self.partial) > 0 {
                emit(&std::mem::take(&mut self.partial));
            }
        }
        let (whole, rest) = bytes.split_at(whole_start(bytes));
        emit(whole);
        self.partial.extend_from_slice(rest);
    }
}
