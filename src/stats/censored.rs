//! The waits that a figure hides, because they ended before the token that it measures.

use super::Figure;
use super::request::{BLIND, PARTLY_BLIND, abandoned_wait, worst_stall};
use crate::record::{Micros, Note, Record};

/// How long a request waited for a token or an answer that never came, where `figure` hides that.
pub fn censored_latency(figure: Figure, record: &Record) -> Option<u64> {
    let waited = match figure {
        Figure::FirstAnswer if record.ttft_ms.is_some() => {
            let unread = BLIND.iter().chain(&PARTLY_BLIND).any(|&note| record.notes.contains(note));
            (record.first_answer_ms.is_none() && !unread).then_some(record.duration_ms)
        }
        Figure::Ttft | Figure::FirstAnswer => abandoned_wait(record),
        Figure::WorstGap => worst_stall(record).map(|(_, length)| length),
        _ => None,
    };
    waited.map(Micros::micros).filter(|&waited| Some(waited) > figure.of(record))
}

/// How slow a request was. Unlike the figure itself, this counts a wait that ended with no token,
/// and the duration of a request that its client held up.
pub fn slowness(figure: Figure, record: &Record) -> Option<u64> {
    let is_held = figure == Figure::Duration && record.notes.contains(Note::SlowClient);
    let with_client = is_held.then_some(record.duration_ms.micros());
    censored_latency(figure, record).or(figure.of(record)).or(with_client)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Outcome;
    use crate::stats::request::tests::left_after_5_s;

    #[test]
    fn silence_at_the_end_is_slow_though_it_is_no_gap() {
        let mut record =
            Record { last_output_ms: Some(Micros::from_millis(200)), ..left_after_5_s() };
        assert_eq!(slowness(Figure::WorstGap, &record), None);
        record.notes.insert(Note::Stalled);
        assert_eq!(slowness(Figure::WorstGap, &record), Some(4_800_000));
        (record.outcome, record.finish_reasons) = (Outcome::Completed, ["stop".into()].into());
        assert_eq!(slowness(Figure::WorstGap, &record), None);
    }

    #[test]
    fn an_answer_that_may_have_passed_unread_was_not_awaited_in_vain() {
        let mut record = Record { ttft_ms: Some(Micros::from_millis(200)), ..left_after_5_s() };
        assert_eq!(censored_latency(Figure::FirstAnswer, &record), Some(5_000_000));
        record.notes.insert(Note::UnknownField);
        assert_eq!(censored_latency(Figure::FirstAnswer, &record), None);
    }
}
