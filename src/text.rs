//! Makes text from clients and servers safe to keep and to show, and formats durations.

use std::borrow::Cow;

use unicode_truncate::{Alignment, UnicodeTruncateStr};
use unicode_width::UnicodeWidthStr;

/// The longest start of `text` that fits in `max_bytes` and ends on a whole character.
pub fn clip(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// Replaces whatever could move a cursor, start a line or reorder text with U+FFFD.
pub fn printable(text: &str) -> Cow<'_, str> {
    // Unlike `all`, this has no early exit, and so is vectorised.
    let is_plain = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if !is_plain && text.contains(steers_display) {
        Cow::Owned(text.replace(steers_display, "\u{FFFD}"))
    } else {
        Cow::Borrowed(text)
    }
}

/// Pads or shortens `text` to exactly this many columns.
pub fn fit(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.unicode_pad(columns, Alignment::Left, false).into();
    }
    format!("{}…", text.unicode_pad(columns.saturating_sub(1), Alignment::Left, true))
}

/// Shortens `text` from its start to at most this many columns.
pub fn keep_end(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    format!("…{}", text.unicode_truncate_start(columns.saturating_sub(1)).0)
}

/// Breaks `text` at spaces alone, so that a flag or a path can still be copied.
pub fn wrap(text: &str, columns: usize, first_indent: &str, indent: &str) -> Vec<String> {
    let options = textwrap::Options::new(columns)
        .initial_indent(first_indent)
        .subsequent_indent(indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}

/// About three digits and a unit. Each boundary is where rounding would add a digit.
pub fn format_duration(micros: f64) -> String {
    let (millis, seconds) = (micros / 1e3, micros / 1e6);
    match millis {
        ..9.995 => format!("{millis:.2} ms"),
        ..99.95 => format!("{millis:.1} ms"),
        ..999.5 => format!("{millis:.0} ms"),
        ..9995.0 => format!("{seconds:.2} s"),
        ..99_950.0 => format!("{seconds:.1} s"),
        ..6e5 => format!("{seconds:.0} s"),
        ..6e6 => format!("{:.1} min", seconds / 60.0),
        ..3.6e8 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} d", seconds / 86_400.0),
    }
}

fn steers_display(c: char) -> bool {
    // After the controls: direction marks, line separators and overrides, and isolates.
    c.is_control()
        || matches!(c, '\u{061C}' | '\u{200E}' | '\u{200F}')
        || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clip_never_splits_a_character() {
        assert_eq!(clip("a€b", 3), "a");
        assert_eq!(clip("a€b", 4), "a€");
        assert_eq!(clip("a€b", 99), "a€b");
    }

    #[test]
    fn printable_disarms_escapes_and_overrides() {
        assert_eq!(printable("m\x1b[2J\n\u{202E}é"), "m\u{FFFD}[2J\u{FFFD}\u{FFFD}é");
        assert!(matches!(printable("Qwen/Qwen3-8B"), Cow::Borrowed(_)));
    }
}
