//! Brings a JSON string of any length into one spelling as it passes, however it was escaped.
//!
//! The canonical form is the decoded text, except that a line feed, a carriage return, a tab and a
//! quote keep their two-byte escapes. Those are nearly all the escapes in a prompt, so most of it
//! is passed on without being copied. Every backslash in the result begins such an escape.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

/// Each escape that is kept, and the byte that it stands for.
const KEPT_ESCAPES: [(u8, u8); 4] = [(b'n', b'\n'), (b'"', b'"'), (b't', b'\t'), (b'r', b'\r')];
/// Stands for a backslash in the text. No UTF-8 holds it.
const LITERAL_BACKSLASH: u8 = 0xFE;
/// Shorter runs between rewritten escapes are gathered, so that they are handed on in large pieces.
const MIN_DIRECT_RUN: usize = 64;
const GATHERED_BYTES: usize = 256;
const LANES: usize = 64;

/// The letters of the kept escapes, each at its low four bits within every 16 lanes.
const KEPT_LETTERS: [u8; LANES] =
    *b"nnrntnnnnnnnnnnnnnrntnnnnnnnnnnnnnrntnnnnnnnnnnnnnrntnnnnnnnnnnn";

/// Any other byte is -1, which makes a whole code unit invalid.
const HEX_DIGITS: [i8; 256] = {
    let (mut table, mut byte) = ([-1; 256], 0);
    while byte < 256 {
        if let Some(digit) = (byte as u8 as char).to_digit(16) {
            table[byte] = digit as i8;
        }
        byte += 1;
    }
    table
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InvalidEscape;

#[derive(Debug, Clone, Copy, Default)]
pub struct Canonicalizer {
    /// The start of an escape that a read has cut.
    partial: [u8; 6],
    partial_len: u8,
    high_surrogate: Option<u16>,
}

impl Canonicalizer {
    /// Passes the canonical bytes to `emit`. Returns how many of `raw` belong to the string, its
    /// closing quote included, if it ends among them.
    #[inline]
    pub fn feed(
        &mut self,
        raw: &[u8],
        mut emit: impl FnMut(&[u8]),
    ) -> Result<Option<usize>, InvalidEscape> {
        let mut at = 0;
        if self.partial_len > 0 {
            let Some(used) = self.resume(raw, &mut emit)? else { return Ok(None) };
            at = used;
        }
        loop {
            let run = dispatch!(Level::new(), simd => canonical_run(simd, &raw[at..]));
            emit(&raw[at..at + run]);
            at += run;
            match raw.get(at) {
                None => return Ok(None),
                Some(b'"') => return Ok(Some(at + 1)),
                Some(_) => at += self.rewrite(&raw[at..], &mut emit)?,
            }
        }
    }

    /// Completes the escape that the last read cut, and returns how many bytes that took.
    #[cold]
    fn resume(
        &mut self,
        raw: &[u8],
        emit: &mut impl FnMut(&[u8]),
    ) -> Result<Option<usize>, InvalidEscape> {
        let (had, mut out) = (usize::from(self.partial_len), [0; 4]);
        let added = raw.len().min(self.partial.len() - had);
        self.partial[had..had + added].copy_from_slice(&raw[..added]);
        let partial = self.partial;
        let Some((used, len)) = self.escape(&partial[..had + added], &mut out)? else {
            self.partial_len += added as u8;
            return Ok(None);
        };
        self.partial_len = 0;
        emit(&out[..len]);
        Ok(Some(used - had))
    }

    /// Goes on from an escape for as long as others follow closely, as in a script that the client
    /// has escaped throughout. Returns how many bytes it used.
    fn rewrite(
        &mut self,
        raw: &[u8],
        emit: &mut impl FnMut(&[u8]),
    ) -> Result<usize, InvalidEscape> {
        let (mut out, mut at, mut len) = ([0; GATHERED_BYTES + MIN_DIRECT_RUN], 0, 0);
        while len < GATHERED_BYTES - 4 && raw.get(at) == Some(&b'\\') {
            let Some((used, written)) = self.escape(&raw[at..], &mut out[len..])? else {
                self.partial_len = (raw.len() - at) as u8;
                self.partial[..raw.len() - at].copy_from_slice(&raw[at..]);
                at = raw.len();
                break;
            };
            (at, len) = (at + used, len + written);
            if let Some(next) = raw[at..].first_chunk::<MIN_DIRECT_RUN>()
                && next[0] != b'\\'
                && let Some(plain) = memchr::memchr2(b'"', b'\\', next)
            {
                out[len..len + MIN_DIRECT_RUN].copy_from_slice(next);
                (at, len) = (at + plain, len + plain);
            }
        }
        emit(&out[..len]);
        Ok(at)
    }

    /// Writes the escape that `raw` begins with. Returns the bytes read and written, unless it is cut.
    #[inline]
    fn escape(
        &mut self,
        raw: &[u8],
        out: &mut [u8],
    ) -> Result<Option<(usize, usize)>, InvalidEscape> {
        let (used, meant) = match *raw {
            [_, b'u', a, b, c, d, ..] => {
                let [a, b, c, d] = [a, b, c, d].map(|it| i32::from(HEX_DIGITS[usize::from(it)]));
                let unit = u16::try_from(a << 12 | b << 8 | c << 4 | d);
                (6, self.code_unit(unit.map_err(|_| InvalidEscape)?))
            }
            [_, b'u', ..] | [_] | [] => return Ok(None),
            [_, written, ..] => {
                let others = [(b'\\', b'\\'), (b'/', b'/'), (b'b', 0x08), (b'f', 0x0C)];
                let found = KEPT_ESCAPES.iter().chain(&others).find(|it| it.0 == written);
                (2, Some(char::from(found.ok_or(InvalidEscape)?.1)))
            }
        };
        Ok(Some((used, meant.map_or(0, |meant| write_char(meant, out)))))
    }

    #[inline]
    fn code_unit(&mut self, unit: u16) -> Option<char> {
        match (self.high_surrogate.take(), unit) {
            (_, 0xD800..0xDC00) => {
                self.high_surrogate = Some(unit);
                None
            }
            (Some(high), 0xDC00..0xE000) => char::decode_utf16([high, unit]).next()?.ok(),
            _ => Some(char::from_u32(unit.into()).unwrap_or(char::REPLACEMENT_CHARACTER)),
        }
    }
}

#[inline]
fn write_char(meant: char, out: &mut [u8]) -> usize {
    if meant == '\\' {
        out[0] = LITERAL_BACKSLASH;
        return 1;
    }
    match KEPT_ESCAPES.iter().find(|it| char::from(it.1) == meant) {
        Some(&(written, _)) => {
            (out[0], out[1]) = (b'\\', written);
            2
        }
        None => meant.encode_utf8(out).len(),
    }
}

fn is_kept(written: u8) -> bool {
    KEPT_ESCAPES.iter().any(|it| it.0 == written)
}

/// The length up to the closing quote, or to an escape that is not kept or is cut.
#[inline(always)]
fn canonical_run<S: Simd>(simd: S, raw: &[u8]) -> usize {
    if raw.first() == Some(&b'"') {
        return 0;
    }
    let letters = u8x64::from_slice(simd, &KEPT_LETTERS);
    // Each byte is judged with the one after it. `\\` ends the run, so no backslash in it is escaped.
    let mut at = 0;
    while let Some(window) = raw.get(at..at + LANES + 1) {
        let before = u8x64::from_slice(simd, &window[..LANES]);
        let bytes = u8x64::from_slice(simd, &window[1..]);
        let is_letter = letters.swizzle_dyn_within_blocks(bytes & 0x0F).simd_eq(bytes);
        // An escaped quote is in both sets, and any other stop in just one.
        let stops = (before.simd_eq(b'\\') & !is_letter ^ bytes.simd_eq(b'"')).to_bitmask();
        if stops != 0 {
            let stop = at + stops.trailing_zeros() as usize;
            return stop + usize::from(raw[stop] != b'\\');
        }
        at += LANES;
    }
    loop {
        match raw[at..] {
            [b'\\', written, ..] if is_kept(written) => {}
            [b'\\', ..] | [] => return at,
            [_, b'"', ..] => return at + 1,
            _ => {}
        }
        at += 1;
    }
}

/// How many bytes longer a canonical text is than the text itself.
pub fn count_escapes(canonical: &[u8]) -> usize {
    dispatch!(Level::new(), simd => {
        let (whole, rest) = canonical.as_chunks::<LANES>();
        let mut count = rest.iter().map(|&byte| u8::from(byte == b'\\')).sum::<u8>() as usize;
        for lanes in whole {
            count += u8x64::from_slice(simd, lanes).simd_eq(b'\\').to_bitmask().count_ones() as usize;
        }
        count
    })
}

/// The text that a canonical one stands for.
pub fn decode_canonical(canonical: &[u8]) -> Vec<u8> {
    let mut bytes = canonical.iter().copied();
    let decoded = std::iter::from_fn(|| match bytes.next()? {
        LITERAL_BACKSLASH => Some(b'\\'),
        b'\\' => {
            bytes.next().and_then(|it| KEPT_ESCAPES.iter().find(|kept| kept.0 == it)).map(|it| it.1)
        }
        plain => Some(plain),
    });
    decoded.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The canonical text, and how many bytes were used if the string ended.
    fn read(raw: &[u8], read_size: usize) -> Result<(Vec<u8>, Option<usize>), InvalidEscape> {
        let (mut canonicalizer, mut text) = (Canonicalizer::default(), Vec::new());
        for (number, piece) in raw.chunks(read_size).enumerate() {
            if let Some(end) = canonicalizer.feed(piece, |bytes| text.extend_from_slice(bytes))? {
                return Ok((text, Some(number * read_size + end)));
            }
        }
        Ok((text, None))
    }

    proptest! {
        #[test]
        fn every_spelling_of_a_text_is_the_same_wherever_it_is_cut(
            parts in prop::collection::vec(
                r#"[a-z é-]{0,90}|\\[ntrbf"\\/]|\\u00(e9|00|0a|22|5C|6e)|\\ud83d\\uDE00"#,
                0..120,
            ),
            read_size in prop_oneof![1..8_usize, 1..5000_usize],
        ) {
            let raw = parts.concat() + "\"";
            let text: String = serde_json::from_str(&format!("\"{raw}")).unwrap();
            let padded = raw.clone() + &r#"n"\"#.repeat(70);
            let (canonical, end) = read(padded.as_bytes(), read_size).unwrap();
            prop_assert_eq!(end, Some(raw.len()));
            prop_assert_eq!(decode_canonical(&canonical), text.as_bytes());
            prop_assert_eq!(canonical.len() - count_escapes(&canonical), text.len());

            let escaped: String = text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
            prop_assert_eq!(read(escaped.as_bytes(), read_size), Ok((canonical, None)));
        }
    }

    #[test]
    fn only_the_escapes_of_json_are_accepted() {
        for (written, read_size) in (0..=u8::MAX).flat_map(|byte| [(byte, 1), (byte, 1000)]) {
            let raw = [&[b'a', b'\\', written][..], &[b'g'; 100]].concat();
            assert_eq!(read(&raw, read_size).is_ok(), br#""\/bfnrt"#.contains(&written));
        }
    }
}
