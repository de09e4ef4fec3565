//! Finds where a JSON string or container ends, across reads and without keeping any of it.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32, u8x64};
use memchr::memchr;

/// How far ahead a key and the start of its value are looked for at once.
const SHORT_MEMBER: usize = 32;
const SHORT_STRING: usize = 32;
const LANES: usize = 64;
const ODD_LANES: u64 = 0xAAAA_AAAA_AAAA_AAAA;

/// The position of the quote that closes the string which `bytes` is inside of. `escaped` carries
/// a trailing backslash over to the next call.
#[inline]
pub fn string_end(bytes: &[u8], escaped: &mut bool) -> Option<usize> {
    // Most strings are keys and names, which end before a search would have got going.
    if !*escaped && let Some(start) = bytes.first_chunk::<SHORT_STRING>() {
        let first = dispatch!(Level::baseline(), simd => first_quote_or_backslash(simd, start));
        if start.get(first) == Some(&b'"') {
            return Some(first);
        }
    }
    long_string_end(bytes, escaped)
}

#[inline(always)]
fn first_quote_or_backslash<S: Simd>(simd: S, bytes: &[u8; SHORT_STRING]) -> usize {
    let lanes = u8x32::from_slice(simd, bytes);
    (lanes.simd_eq(b'"') | lanes.simd_eq(b'\\')).to_bitmask().trailing_zeros() as usize
}

#[inline(never)]
fn long_string_end(bytes: &[u8], escaped: &mut bool) -> Option<usize> {
    if bytes.is_empty() {
        return None;
    }
    let mut from = usize::from(std::mem::take(escaped));
    // Only quotes are searched for: prompts are full of `\n`, and stopping at each would cost.
    loop {
        let quote = memchr(b'"', &bytes[from..]).map(|offset| from + offset);
        let before = &bytes[from..quote.unwrap_or(bytes.len())];
        let after_backslash = before.iter().rev().take_while(|&&b| b == b'\\').count() % 2 == 1;
        match quote {
            Some(quote) if after_backslash => {
                from = quote + 1;
                from += dispatch!(Level::new(), simd => skip_escaped_quotes(simd, &bytes[from..]));
            }
            Some(quote) => return Some(quote),
            None => {
                *escaped = after_backslash;
                return None;
            }
        }
    }
}

/// How many bytes hold no closing quote. Code and JSON have so many escaped ones that stopping at
/// each would be slow. It never stops within an escape.
#[inline(always)]
fn skip_escaped_quotes<S: Simd>(simd: S, bytes: &[u8]) -> usize {
    // `carry` is 1 when the last byte so far began an escape.
    let (mut at, mut carry) = (0, 0);
    for lanes in bytes.as_chunks::<LANES>().0 {
        let lanes = u8x64::from_slice(simd, lanes);
        let backslashes = lanes.simd_eq(b'\\').to_bitmask() & !carry;
        // In a run of backslashes, every other one begins an escape. Adding a run's first bit
        // clears the run, which picks out those that begin in an odd lane.
        let odd_starts = backslashes & !(backslashes << 1) & ODD_LANES;
        let odd_runs = backslashes & !backslashes.wrapping_add(odd_starts);
        let escapes = backslashes & (odd_runs ^ !ODD_LANES);
        let quotes = lanes.simd_eq(b'"').to_bitmask() & !(escapes << 1 | carry);
        if quotes != 0 {
            return at + quotes.trailing_zeros() as usize;
        }
        (at, carry) = (at + LANES, escapes >> (LANES - 1));
    }
    at - carry as usize
}

/// The key that `bytes` begins with, and where its value begins, if both are near and plain.
#[inline]
pub fn short_key(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let near = &bytes[..bytes.len().min(SHORT_MEMBER)];
    let rest = near.strip_prefix(b"\"")?;
    let (key, after) = rest.split_at(rest.iter().position(|&byte| byte == b'"' || byte == b'\\')?);
    let value = after.strip_prefix(b"\":")?.trim_ascii_start();
    (!value.is_empty()).then_some((key, near.len() - value.len()))
}

/// The bytes of numbers and of words such as `null`.
pub fn is_scalar_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

/// The length of the number that `bytes` begins with.
#[inline]
pub fn number_end(bytes: &[u8]) -> Option<usize> {
    matches!(bytes, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..])
        .then(|| bytes.iter().take_while(|&&byte| is_scalar_byte(byte)).count())
}

/// Passes over one object or array, from its opening bracket. It follows only strings and
/// brackets, so any depth costs the same.
#[derive(Debug, Clone, Copy, Default)]
pub struct Skipper {
    depth: u64,
    commas: u32,
    filled: bool,
    has_numbers: bool,
    /// A string began where no key can stand.
    has_text: bool,
    before_value: bool,
    in_string: bool,
    escaped: bool,
}

impl Skipper {
    /// How many of `bytes` belong to the container, if it ends among them.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.in_string {
                at += string_end(&bytes[at..], &mut self.escaped)? + 1;
                self.in_string = false;
            }
            if self.depth > 1 {
                at += bytes[at..].iter().position(|b| b"\"[]{}:".contains(b))?;
            }
            let byte = *bytes.get(at)?;
            at += 1;
            match byte {
                b']' | b'}' if self.depth <= 1 => return Some(at),
                b']' | b'}' => self.depth -= 1,
                b',' => self.commas = self.commas.saturating_add(1),
                b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => {
                    self.filled = self.depth > 0;
                    self.has_numbers |= byte.is_ascii_digit();
                    self.in_string = byte == b'"';
                    self.has_text |= self.in_string && self.before_value;
                    self.before_value = matches!(byte, b':' | b'[');
                    self.depth += u64::from(matches!(byte, b'[' | b'{'));
                }
            }
        }
    }

    /// Whether a string that is no key has passed. One that follows a number can count as such.
    pub fn has_text(&self) -> bool {
        self.has_text
    }

    /// The number of elements passed so far.
    pub fn elements(&self) -> u32 {
        self.commas.saturating_add(self.filled.into())
    }

    /// The same, except that a list with numbers in it is one input: a prompt's token ids.
    pub fn inputs(&self) -> u32 {
        if self.has_numbers { 1 } else { self.elements() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn finds_the_closing_quote_wherever_the_string_is_cut(
            parts in prop::collection::vec(r#"[a-z]{0,70}|(\\\\){1,40}|\\"|\\n"#, 0..40),
            cut in any::<prop::sample::Index>(),
        ) {
            let text = parts.concat();
            let raw = format!("{text}\"{}", r#"\" ""#.repeat(40));
            let (first, rest) = raw.as_bytes().split_at(cut.index(text.len() + 1));
            let escaped = &mut false;
            prop_assert_eq!(string_end(first, escaped), None);
            prop_assert_eq!(string_end(rest, escaped), Some(text.len() - first.len()));
        }
    }
}
