//! Tells whether logs can be read as they stand, which needs no temporary file.

use std::collections::VecDeque;

use smol_str::SmolStr;

use crate::record::{Record, SpanId};

/// A process writes records only roughly in the order of their ends. The replay that estimates the
/// queue makes up for this many places.
const TOLERATED_DISORDER: usize = 4096;

#[derive(Default)]
pub struct Survey {
    writer: Option<(SmolStr, Option<u32>)>,
    /// The end and the span id of the latest records.
    recent: VecDeque<(i64, SpanId)>,
    recent_spans: ahash::HashSet<SpanId>,
    /// The latest end among the records before those. A copy of one of them cannot end later.
    settled: Option<i64>,
}

impl Survey {
    /// False once the logs have several writers, are out of order, or may hold a record twice.
    pub fn accepts(&mut self, record: &Record) -> bool {
        let end =
            record.start.as_microsecond().saturating_add_unsigned(record.duration_ms.micros());
        let is_full = self.recent.len() == TOLERATED_DISORDER;
        if let Some((end, span)) = self.recent.pop_front_if(|_| is_full) {
            self.settled = self.settled.max(Some(end));
            self.recent_spans.remove(&span);
        }
        self.recent.push_back((end, record.span_id));
        let (instance, pid) =
            self.writer.get_or_insert_with(|| (record.instance.clone(), record.pid));
        (*instance == record.instance && *pid == record.pid)
            && Some(end) > self.settled
            && self.recent_spans.insert(record.span_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Api, Micros};

    fn record(id: usize, end_ms: usize, pid: u32) -> Record {
        Record {
            span_id: SpanId(id as u64),
            duration_ms: Micros::from_millis(end_ms as u64),
            pid: Some(pid),
            ..Record::new(Api::OpenAiChat, Default::default(), "a".into(), "p".into())
        }
    }

    #[test]
    fn only_one_writer_in_rough_order_with_no_repeat_is_read_as_it_stands() {
        let last = TOLERATED_DISORDER + 10;
        for (next, accepted) in [
            (record(0, last + 1, 1), true),
            (record(0, 100, 1), true),
            (record(0, last + 1, 2), false),
            (record(0, 5, 1), false),
            (record(5, 5, 1), false),
            (record(last, last, 1), false),
        ] {
            let mut survey = Survey::default();
            assert!((1..=last).all(|n| survey.accepts(&record(n, n, 1))));
            assert_eq!(survey.accepts(&next), accepted, "{next:?}");
        }
    }
}
