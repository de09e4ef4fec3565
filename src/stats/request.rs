//! What follows from one record, beyond its own keys.

use crate::dialect::classify_finish;
use crate::record::{Finish, Micros, Note, Outcome, Record, TokenSource};

/// With these notes all of the output may have passed unseen, and with the next a part of it.
pub(super) const BLIND: [Note; 2] = [Note::TapFailed, Note::UnknownEncoding];
pub(super) const PARTLY_BLIND: [Note; 3] =
    [Note::OversizedEvent, Note::UnparsedEvent, Note::UnknownField];

/// A client that leaves sooner than this may simply have changed its mind.
const MIN_HANG: Micros = Micros::from_millis(5000);

/// How long a streaming request waited, if it ended before any output and without completing. One
/// that was turned away never waited.
pub fn abandoned_wait(record: &Record) -> Option<Micros> {
    let streaming = record.streamed || record.asked_for_stream();
    let blind = BLIND.iter().any(|&note| record.notes.contains(note));
    let answered = match record.outcome {
        Outcome::Completed | Outcome::Redirected | Outcome::Unreachable | Outcome::Rejected => true,
        Outcome::HttpError => !record.is_gateway_timeout(),
        _ => false,
    };
    let waited = record.ttft_ms.is_none() && !answered && !blind;
    (streaming && waited).then_some(record.duration_ms)
}

/// How long a stream had been silent when its client gave up, if that was long. Such a request is
/// no error and adds nothing to TTFT or TPOT, so a server that hangs would otherwise look healthy.
pub fn hang(record: &Record) -> Option<Micros> {
    let final_stall = || {
        let silence = record.duration_ms.since(record.last_output_ms?);
        let is_unfinished = record.finish_reasons.is_empty();
        (is_unfinished && record.notes.contains(Note::Stalled)).then_some(silence)
    };
    let silence = abandoned_wait(record).or_else(final_stall)?;
    (record.outcome == Outcome::Cancelled && silence >= MIN_HANG).then_some(silence)
}

/// Whether a reply completed and gave its client nothing. The note `empty_reply` needs the server's
/// token count, so this also covers streams that came without one, and logs from before the note.
pub fn is_empty_reply(record: &Record) -> bool {
    let has_any = |notes: &[Note]| notes.iter().any(|&note| record.notes.contains(note));
    if has_any(&[Note::EmptyReply]) {
        return true;
    }
    let unread = has_any(&BLIND)
        || has_any(&PARTLY_BLIND)
        || has_any(&[Note::UnknownFormat, Note::Background]);
    let may_be_probe = match record.output_tokens {
        Some(tokens) if record.token_source.is_some_and(is_exact) => tokens <= 1,
        _ => finish(record) == Some(Finish::Length),
    };
    let is_withheld = finish(record) == Some(Finish::ContentFilter)
        || record.token_source == Some(TokenSource::TokenIds);
    let no_output = record.streamed && record.ttft_ms.is_none() && record.output_events == Some(0);
    record.outcome == Outcome::Completed && no_output && !unread && !may_be_probe && !is_withheld
}

/// Whether the reply only acknowledged a job that runs later, and so says nothing about the model.
pub fn is_receipt(record: &Record) -> bool {
    record.outcome == Outcome::Completed && record.notes.contains(Note::Background)
}

/// Why the model stopped. Older logs have only the server's own words for it.
pub fn finish(record: &Record) -> Option<Finish> {
    record.finish.or_else(|| record.finish_reasons.iter().map(|it| classify_finish(it)).max())
}

/// The input tokens that the server had to process. With no cached count, it is an estimate.
pub fn uncached_tokens(record: &Record) -> Option<u64> {
    let cached = record.cached_input_tokens.or_else(|| record.prefix.as_ref()?.reusable_tokens);
    Some(record.input_tokens?.saturating_sub(cached.unwrap_or(0)))
}

/// When the worst stall began, and its length.
pub fn worst_stall(record: &Record) -> Option<(Micros, Micros)> {
    if !record.notes.contains(Note::Stalled) {
        return None;
    }
    // Older logs lack the key, but a stall is a gap or the silence at the end.
    record.worst_stall.map(|stall| (stall.at, stall.length)).or_else(|| {
        let gap = record.itl_ms.map(|gaps| (gaps.max_at, gaps.max));
        let end = record.last_output_ms.map(|last| (last, record.duration_ms.since(last)));
        // It does not say when the finish came, and silence after that is no stall.
        let end = end
            .filter(|_| record.finish_reasons.is_empty() || record.outcome != Outcome::Completed);
        gap.into_iter().chain(end).max_by_key(|&(_, length)| length)
    })
}

/// Whether the server took the request on, which shows that its model exists.
pub fn served(record: &Record) -> bool {
    record.outcome == Outcome::Completed || record.ttft_ms.is_some()
}

/// Whether a count is the server's own. Tokenizing the text again can split it otherwise.
pub fn is_exact(source: TokenSource) -> bool {
    matches!(source, TokenSource::Usage | TokenSource::TokenIds)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::record::Api;

    pub fn left_after_5_s() -> Record {
        let blank = Record::new(Api::OpenAiChat, Default::default(), "".into(), "".into());
        Record {
            request_stream: Some(true),
            outcome: Outcome::Cancelled,
            duration_ms: Micros::from_millis(5000),
            ..blank
        }
    }

    #[test]
    fn a_hang_is_a_long_silence_that_the_client_ended() {
        assert_eq!(hang(&left_after_5_s()), Some(Micros::from_millis(5000)));
        assert_eq!(hang(&Record { outcome: Outcome::Timeout, ..left_after_5_s() }), None);
        let first = Some(Micros::from_millis(200));
        let mut record = Record { ttft_ms: first, last_output_ms: first, ..left_after_5_s() };
        record.notes.insert(Note::Stalled);
        assert_eq!(hang(&record), None);
        record.duration_ms = Micros::from_millis(12_000);
        assert_eq!(hang(&record), Some(Micros::from_millis(11_800)));
    }

    #[test]
    fn only_a_wait_for_output_is_abandoned() {
        type Change = fn(&mut Record);
        let cases: [(bool, Change); 8] = [
            (true, |_| {}),
            (true, |r| (r.request_stream, r.streamed) = (Some(false), true)),
            (true, |r| (r.status, r.outcome) = (Some(504), Outcome::Timeout)),
            (false, |r| r.outcome = Outcome::Completed),
            (false, |r| r.outcome = Outcome::Redirected),
            (false, |r| r.ttft_ms = Some(Micros::from_millis(1))),
            (false, |r| r.request_stream = Some(false)),
            (false, |r| r.notes.insert(Note::UnknownEncoding)),
        ];
        for (abandoned, change) in cases {
            let mut record = left_after_5_s();
            change(&mut record);
            assert_eq!(abandoned_wait(&record).is_some(), abandoned, "{record:?}");
        }
    }
}
