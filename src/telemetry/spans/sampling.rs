//! Tail sampling: the decision is made when the request has ended, so it can use the outcome.

use std::time::Duration;

use crate::config::Sampling;
use crate::record::{Micros, Note, Parent, Record, TraceId};

/// The part of the decision that is known at a request's start, and so can go in `traceparent`.
pub fn sampled(sampling: &Sampling, trace_id: TraceId, parent: Option<&Parent>) -> bool {
    match parent {
        Some(parent) if sampling.follow_parent => parent.sampled,
        // The SDK's `traceidratio`, so that replicas with one ratio keep the same traces.
        _ => (trace_id.0 as u64 >> 1) < (sampling.ratio * (1u64 << 63) as f64) as u64,
    }
}

pub fn should_export(sampling: &Sampling, record: &Record) -> bool {
    let over = |time: Option<Micros>, limit: Option<Duration>| {
        time.zip(limit).is_some_and(|(time, limit)| time > limit.into())
    };
    // A stream that ended with no output waited at least that long for its first token.
    let waited = record.ttft_ms.or(record.asked_for_stream().then_some(record.duration_ms));
    sampled(sampling, record.trace_id, record.context.parent.as_ref())
        || (sampling.keep_errors && record.outcome.is_error())
        || (sampling.keep_stalls && record.notes.contains(Note::Stalled))
        || over(Some(record.duration_ms), sampling.keep_slower_than)
        || over(waited, sampling.keep_ttft_over)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Outcome, SpanId};
    use crate::telemetry::fixtures::{completed, failed};

    #[test]
    fn the_ratio_keeps_its_share_of_the_ids() {
        for (ratio, expected) in [(0.0, 0), (0.25, 64), (1.0, 256)] {
            let sampling = Sampling { ratio, ..Sampling::default() };
            let ids = (0..256).map(|top| TraceId(top << 56 | 0xff_ffff_ffff_ffff));
            assert_eq!(ids.filter(|&id| sampled(&sampling, id, None)).count(), expected);
        }
    }

    #[test]
    fn the_caller_decides_only_when_followed() {
        for (follow_parent, ratio, asked, expected) in [
            (true, 1.0, false, false),
            (true, 0.0, true, true),
            (false, 1.0, false, true),
            (false, 0.0, true, false),
        ] {
            let parent =
                Parent { span_id: SpanId(1), sampled: asked, random: false, trace_state: None };
            let sampling = Sampling { ratio, follow_parent, ..Sampling::default() };
            assert_eq!(sampled(&sampling, TraceId(1), Some(&parent)), expected);
        }
    }

    #[test]
    fn each_rule_keeps_its_own_kind_and_no_other() {
        let mut stalled = completed("m");
        stalled.notes.insert(Note::Stalled);
        let long = Record { duration_ms: Micros::from_millis(9000), ..completed("m") };
        let late = Record { ttft_ms: Some(Micros::from_millis(600)), ..completed("m") };
        let gave_up = Record { outcome: Outcome::Cancelled, ttft_ms: None, ..completed("m") };
        let records = [completed("m"), failed("m"), stalled, long, late, gave_up];
        let kept =
            |sampling| Vec::from_iter((0..6).filter(|&at| should_export(&sampling, &records[at])));

        let none = Sampling { ratio: 0.0, ..Sampling::default() };
        assert!(kept(none).is_empty());
        assert_eq!(kept(Sampling { keep_errors: true, ..none }), [1]);
        assert_eq!(kept(Sampling { keep_stalls: true, ..none }), [2]);
        assert_eq!(kept(Sampling { keep_slower_than: Some(Duration::from_secs(5)), ..none }), [3]);
        assert_eq!(
            kept(Sampling { keep_ttft_over: Some(Duration::from_millis(500)), ..none }),
            [4, 5]
        );
    }
}
