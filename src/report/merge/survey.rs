//! Tells whether logs can be read as they stand, which needs no temporary file.
//!
//! It looks for a few keys in each line's text, which takes far less time than parsing it. When in
//! doubt it asks for a merge, which is only slower.

use std::collections::VecDeque;

use jiff::Timestamp;
use memchr::memmem::Finder;

use crate::record::Micros;
use crate::report::log::LogSource;
use crate::report::progress::progress_bar;

/// A process writes records only roughly in the order of their ends. The replay that estimates the
/// queue makes up for this many places.
const TOLERATED_DISORDER: usize = 4096;

/// Whether the logs have several writers, are out of order, or may hold a record twice.
pub fn needs_merge(sources: &[LogSource]) -> bool {
    let bar = progress_bar("Scanning", sources.iter().map(|source| source.bytes).sum());
    let mut survey = Survey::new();
    sources.iter().any(|source| source.any_line(&bar, |line| !survey.accepts(line)))
}

struct Survey {
    keys: [Finder<'static>; 5],
    writer: Option<u64>,
    /// The end and the span id of the latest records.
    recent: VecDeque<(i64, u64)>,
    recent_spans: ahash::HashSet<u64>,
    /// The latest end among the records before those. A copy of one of them cannot end later.
    settled: i64,
    hasher: ahash::RandomState,
}

impl Survey {
    fn new() -> Self {
        let keys = [r#""span_id""#, r#""start""#, r#""duration_ms""#, r#""instance""#, r#""pid""#];
        Self {
            keys: keys.map(Finder::new),
            writer: None,
            recent: VecDeque::new(),
            recent_spans: Default::default(),
            settled: i64::MIN,
            hasher: Default::default(),
        }
    }

    fn accepts(&mut self, line: &[u8]) -> bool {
        // Records can share a line that has lost its end.
        if self.keys[0].find_iter(line).nth(1).is_some() {
            return false;
        }
        let [Some(span), Some(start), Some(duration), instance, pid] =
            self.keys.each_ref().map(|key| value_of(key, line))
        else {
            // It is no record, and will be skipped.
            return true;
        };
        let Some(end) = end_of(start, duration) else { return false };
        let (span, writer) = (self.hasher.hash_one(span), self.hasher.hash_one((instance, pid)));
        let is_full = self.recent.len() == TOLERATED_DISORDER;
        if let Some((end, span)) = self.recent.pop_front_if(|_| is_full) {
            self.settled = self.settled.max(end);
            self.recent_spans.remove(&span);
        }
        self.recent.push_back((end, span));
        *self.writer.get_or_insert(writer) == writer
            && end > self.settled
            && self.recent_spans.insert(span)
    }
}

/// The text of the value that follows the first `key`, without its quotes.
fn value_of<'a>(key: &Finder, line: &'a [u8]) -> Option<&'a [u8]> {
    let rest = &line[key.find(line)? + key.needle().len()..];
    let rest = rest.trim_ascii_start().strip_prefix(b":").unwrap_or(rest).trim_ascii_start();
    match rest.strip_prefix(b"\"") {
        Some(text) => Some(&text[..memchr::memchr(b'"', text)?]),
        None => Some(rest[..memchr::memchr2(b',', b'}', rest)?].trim_ascii_end()),
    }
}

fn end_of(start: &[u8], duration: &[u8]) -> Option<i64> {
    let start: Timestamp = str::from_utf8(start).ok()?.parse().ok()?;
    let duration = Micros::from_millis_f64(str::from_utf8(duration).ok()?.parse().ok()?)?;
    Some(start.as_microsecond().saturating_add_unsigned(duration.micros()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(id: usize, end_ms: usize, pid: u32) -> String {
        format!(
            r#"{{"start": "2026-01-01T00:00:00Z","span_id":"{id:016x}","instance":"a","pid":{pid},"duration_ms":{end_ms}}}"#
        )
    }

    #[test]
    fn only_one_writer_in_rough_order_with_no_repeat_is_read_as_it_stands() {
        let last = TOLERATED_DISORDER + 10;
        for (next, accepted) in [
            (line(0, last + 1, 1), true),
            (line(0, 100, 1), true),
            ("INFO not a record".into(), true),
            (line(0, 0, 1)[..50].into(), true),
            (line(0, last + 1, 2), false),
            (line(0, 5, 1), false),
            (line(5, 5, 1), false),
            (line(last, last, 1), false),
            (line(0, last + 1, 1).repeat(2), false),
        ] {
            let mut survey = Survey::new();
            assert!((1..=last).all(|n| survey.accepts(line(n, n, 1).as_bytes())));
            assert_eq!(survey.accepts(next.as_bytes()), accepted, "{next}");
        }
    }
}
