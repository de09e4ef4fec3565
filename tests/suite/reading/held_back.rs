//! Streams that a buffer or a parser held back, and those that only look so.

use super::*;

/// The events of a reply whose model makes a token every 35 ms, with the times at which they are made.
fn made(tokens: u64) -> Vec<(u64, String)> {
    let padded = |delta| sse(&json!({"p": "x".repeat(160), "choices": [delta]}));
    let texts = (1..=tokens).map(|n| (n * 35, padded(json!({"delta": {"content": "a"}}))));
    texts.chain([(tokens * 35, padded(json!({"delta": {}, "finish_reason": "stop"})))]).collect()
}

/// Releases `size` bytes at a time, in reads of 1,400 bytes that are `spacing` microseconds apart.
fn through_buffer(events: &[(u64, String)], size: usize, spacing: u64) -> (Record, FinishOutput) {
    let (mut run, mut held) = (Run::chat(), Vec::new());
    let mut release = |at: u64, bytes: &[u8]| {
        for (read, number) in bytes.chunks(1400).zip(0..) {
            run.meter.response_data(Micros::from_micros(at * 1000 + number * spacing), read);
            run.batched.extend(run.meter.take_full_gap_batch().unwrap_or_default());
        }
    };
    for (at, event) in events {
        held.extend(event.bytes());
        if held.len() >= size {
            release(*at, held.drain(..size).as_slice());
        }
    }
    let end = events.last().unwrap().0 + 30;
    release(end, &held);
    run.finish(end + 30, EndReason::Clean)
}

#[test]
fn a_buffer_is_found_however_its_reads_fall_and_gives_no_false_figure() {
    for (tokens, size, spacing) in [
        (400, 16 << 10, 0),
        (400, 16 << 10, 20),
        (400, 16 << 10, 2000),
        (100, 4096, 20),
        (100, 700, 0),
        (40, usize::MAX, 100),
        (6, usize::MAX, 4),
    ] {
        let (record, output) = through_buffer(&made(tokens), size, spacing);
        let nulls = json!({"tpot_ms": null, "itl_ms": null, "pauses": null, "worst_stall": null});
        check(&record, nulls);
        assert!(record.notes.contains(Note::Buffered), "{size} {spacing}: {:?}", record.notes);
        assert!(!record.notes.contains(Note::Stalled) && output.gaps.is_empty());
    }
}

#[test]
fn the_servers_own_time_still_gives_the_tpot_and_shows_a_short_reply_to_be_held() {
    let timings = json!({"choices": [], "timings": {"predicted_n": 3, "predicted_ms": 70}});
    let record = Run::chat().texts([90; 3]).finish_reason("stop").event(90, timings).end();
    check(&record, json!({"tpot_ms": 35, "notes": ["single_read", "buffered"]}));
    let record = Run::chat().texts([90; 3]).finish_reason("stop").end();
    check(&record, json!({"tpot_ms": null, "notes": ["single_read"]}));
}

#[test]
fn a_freeze_behind_a_buffer_is_still_a_stall() {
    let mut events = made(400);
    events[200..].iter_mut().for_each(|(at, _)| *at += 30_000);
    check(&through_buffer(&events, 16 << 10, 20).0, json!({"notes": ["stalled", "buffered"]}));
}

#[test]
fn speculative_decoding_a_fast_model_and_a_late_read_are_no_buffer() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut drafted = |accepted: std::ops::RangeInclusive<usize>| {
        let steps = (2..60).flat_map(|step| vec![step * 40; random.usize(accepted.clone())]);
        [40].into_iter().chain(steps).collect::<Vec<u64>>()
    };
    let late = (1..100).map(|n| (n * 20).max(300)).collect();
    let uniform = (0..200).map(|n| 40 + n / 5 * 40).collect();
    for times in [drafted(1..=8), drafted(65..=65), uniform, (1..300).collect(), late] {
        let record = Run::chat().texts(times).finish_reason("stop").end();
        assert!(!record.notes.contains(Note::Buffered) && record.tpot_ms.is_some(), "{record:?}");
    }
}

#[test]
fn a_silence_in_a_tool_call_is_a_stall_unless_its_tokens_were_made_meanwhile() {
    let arguments = |text: &str| json!({"tool_calls": [{"function": {"arguments": text}}]});
    for (bytes, note) in [(450, "tool_call_gap"), (40, "stalled"), (4, "stalled")] {
        let run = Run::chat().delta(35, json!({"tool_calls": [{"function": {"name": "f"}}]}));
        let rest = format!("{}\"}}", "a".repeat(bytes));
        let run = run.delta(70, arguments("{\"a\":\"")).delta(70 + 125 * 35, arguments(&rest));
        check(&run.finish_reason("tool_calls").end(), json!({"notes": [note]}));
    }
}
