//! Exact cases. Requests 1 to 3 decode at 10 ms a token.

mod accuracy;

use std::time::Duration;

use crate::analysis::harness::Harness;
use crate::record::{Interference, LinkKind, Note, Outcome, SpanId};

const DECODING: &[u64] = &[1, 2, 3];
const SHORT: u64 = 200;
const LONG: u64 = 40_000;

fn decoding(ids: &[u64]) -> Harness {
    let mut harness = Harness::new();
    ids.iter().for_each(|&id| harness.start(id, SHORT));
    harness.steps(20, 10, ids);
    harness
}

fn interference(harness: &Harness, id: u64) -> Interference {
    harness.records[&id].0.interference.unwrap()
}

/// The milliseconds that a request suffered, and its largest cause.
fn suffered(harness: &Harness, id: u64) -> (u64, Option<u64>) {
    let Interference { suffered_ms, cause_span_id, .. } = interference(harness, id);
    (suffered_ms.as_millis_f64().round() as u64, cause_span_id.map(|id| id.0))
}

fn caused(harness: &Harness, id: u64) -> (u64, u32) {
    let Interference { caused_ms, victims, .. } = interference(harness, id);
    (caused_ms.as_millis_f64().round() as u64, victims)
}

fn assert_nobody_is_blamed(mut harness: Harness) {
    harness.finish_all();
    for (id, (record, _)) in &harness.records {
        let blame = Interference { engine_ms: None, ..record.interference.unwrap_or_default() };
        assert_eq!(blame, Interference::default(), "{id}");
    }
}

#[test]
fn a_chunked_prefill_is_named_on_both_sides() {
    for chunk in [50, 1500] {
        let mut harness = decoding(DECODING);
        harness.start(9, LONG);
        harness.steps(4, chunk, DECODING);
        harness.steps(1, chunk, &[1, 9, 2, 3]);
        harness.steps(60, 10, &[1, 2, 3, 9]);
        harness.finish_all();

        let lost = 5 * (chunk - 10);
        assert_eq!((suffered(&harness, 2), caused(&harness, 2)), ((lost, Some(9)), (0, 0)));
        assert_eq!((suffered(&harness, 9), caused(&harness, 9)), ((0, None), (3 * lost, 3)));
        let (victim, cause) = (&harness.records[&2].0, &harness.records[&9].0);
        assert!(
            victim.notes.contains(Note::DelayedByPrefill)
                && cause.notes.contains(Note::DelayedOthers)
        );
        let [link] = victim.context.links[..] else { panic!("{:?}", victim.context.links) };
        assert_eq!(
            (link.trace_id, link.span_id, link.kind),
            (cause.trace_id, SpanId(9), LinkKind::Cause)
        );
    }
}

#[test]
fn a_cause_that_ends_with_its_first_token_is_named_even_before_its_victims_report() {
    let mut harness = decoding(&[1]);
    harness.start(9, LONG);
    harness.steps(1, 500, &[9]);
    harness.finish(9, Outcome::Completed);
    harness.steps(50, 10, &[1]);
    harness.finish_all();
    assert_eq!((suffered(&harness, 1), caused(&harness, 9)), ((500, Some(9)), (500, 1)));
}

#[test]
fn a_last_chunk_that_is_too_small_to_be_a_pause_still_ends_the_episode() {
    let mut harness = Harness::new();
    DECODING.iter().for_each(|&id| harness.start(id, SHORT));
    harness.steps(9, 150, DECODING);
    harness.start(9, LONG);
    harness.steps(3, 1500, DECODING);
    harness.steps(1, 400, &[1, 2, 3, 9]);
    harness.finish_all();
    assert_eq!(suffered(&harness, 1), (4050, Some(9)));
}

#[test]
fn long_prompts_in_a_row_each_get_their_own_steps() {
    let mut harness = decoding(DECODING);
    harness.start(8, LONG / 2);
    harness.steps(1, 110, DECODING);
    harness.start(9, LONG);
    harness.steps(1, 110, DECODING);
    harness.steps(1, 110, &[1, 2, 3, 8]);
    harness.steps(5, 110, &[1, 2, 3, 8]);
    harness.steps(1, 110, &[1, 2, 3, 8, 9]);
    harness.finish_all();
    assert_eq!((caused(&harness, 8), caused(&harness, 9)), ((900, 3), (2400, 4)));
    assert_eq!((suffered(&harness, 1), suffered(&harness, 8)), ((900, Some(9)), (600, Some(9))));
}

#[test]
fn prompts_that_run_alone_in_one_gap_share_it_by_size() {
    let mut harness = decoding(DECODING);
    harness.start(8, LONG);
    harness.wait(100);
    harness.start(9, LONG / 2);
    harness.steps(1, 300, &[8]);
    harness.steps(1, 200, &[9]);
    harness.steps(9, 10, DECODING);
    harness.finish_all();
    assert_eq!((caused(&harness, 8), caused(&harness, 9)), ((1200, 3), (600, 3)));
}

#[test]
fn a_short_request_that_starts_in_the_same_step_is_not_blamed() {
    for short_starts_after in 0..4 {
        let mut harness = decoding(DECODING);
        harness.start(8, SHORT);
        harness.wait(1);
        harness.start(9, LONG);
        harness.steps(short_starts_after, 300, DECODING);
        harness.steps(3 - short_starts_after, 300, &[8, 1, 2, 3]);
        harness.steps(1, 300, &[8, 1, 2, 3, 9]);
        harness.finish_all();
        assert_eq!((caused(&harness, 8), suffered(&harness, 1)), ((0, 0), (1161, Some(9))));
    }
}

#[test]
fn nobody_is_blamed_when_one_of_several_streams_is_silent() {
    let mut harness = decoding(DECODING);
    harness.start(9, LONG);
    harness.steps(50, 10, &[1, 2]);
    harness.steps(9, 10, &[1, 2, 3, 9]);
    assert_nobody_is_blamed(harness);
}

#[test]
fn a_silent_stream_does_not_keep_the_others_from_being_judged() {
    let mut harness = decoding(DECODING);
    harness.steps(30, 10, &[1, 2]);
    harness.start(9, LONG);
    harness.steps(1, 510, &[1, 2, 9]);
    harness.steps(40, 10, &[1, 2, 9]);
    harness.finish_all();
    assert_eq!(caused(&harness, 9), (1000, 2));
}

#[test]
fn nobody_is_blamed_when_no_first_token_follows() {
    let mut harness = decoding(DECODING);
    harness.start(9, LONG);
    harness.steps(1, 500, DECODING);
    harness.steps(30, 10, DECODING);
    harness.steps(9, 10, &[1, 2, 3, 9]);
    assert_nobody_is_blamed(harness);
}

#[test]
fn a_pause_of_the_whole_engine_is_told_from_a_pause_of_one_stream() {
    let mut harness = decoding(DECODING);
    harness.steps(1, 510, DECODING);
    harness.steps(9, 10, DECODING);
    harness.steps(20, 10, &[2, 3]);
    harness.steps(9, 10, DECODING);
    harness.finish_all();
    let paused = harness.records[&1].0.pauses.as_ref().unwrap().total_ms;
    assert_eq!(
        (paused.micros(), interference(&harness, 1).engine_ms.unwrap().micros()),
        (700_000, 500_000)
    );
}

#[test]
fn a_request_that_only_waited_through_a_pause_of_the_engine_is_not_blamed() {
    for (arrives_after, size) in [(200, LONG), (0, SHORT)] {
        let mut harness = decoding(DECODING);
        harness.wait(arrives_after);
        harness.start(9, size);
        harness.steps(1, 500, &[1, 2, 3, 9]);
        assert_nobody_is_blamed(harness);
    }
}

#[test]
fn a_request_that_queued_behind_one_that_is_not_streamed_gets_only_its_own_share() {
    let mut harness = decoding(DECODING);
    harness.send(7, 9 * LONG, false);
    harness.steps(30, 10, DECODING);
    harness.send(8, 4 * LONG, false);
    harness.wait(1);
    harness.start(9, LONG);
    harness.steps(1, 109, DECODING);
    harness.steps(3, 110, DECODING);
    harness.steps(1, 110, &[1, 2, 3, 9]);
    harness.finish_all();
    assert_eq!(suffered(&harness, 1), (100, Some(9)));
    assert_eq!(interference(&harness, 1).engine_ms.unwrap().micros(), 400_000);
}

#[test]
fn streams_that_do_not_move_together_cannot_be_judged() {
    let mut harness = decoding(&[1, 2, 3, 4]);
    for id in 10..14 {
        harness.start(id, LONG);
        harness.steps(30, 10, &[3, 4]);
        harness.steps(1, 10, &[1, 2, 3, 4, id]);
        harness.finish(id, Outcome::Completed);
        harness.steps(30, 10, &[1, 2, 3, 4]);
    }
    harness.finish_all();
    assert_eq!(harness.records[&1].0.interference, None);
    assert_nobody_is_blamed(harness);
}

#[test]
fn replicas_are_judged_apart() {
    let mut harness = Harness::new();
    for (id, replica) in [(1, "a"), (2, "a"), (3, "b"), (4, "b")] {
        harness.start(id, SHORT);
        harness.route(id, replica);
    }
    harness.steps(20, 10, &[1, 2, 3, 4]);
    for (id, replica) in [(8, "b"), (9, "a")] {
        harness.start(id, LONG);
        harness.route(id, replica);
    }
    harness.steps(30, 10, &[3, 4]);
    harness.steps(1, 10, &[1, 2, 3, 4, 8, 9]);
    harness.finish_all();
    assert_eq!((caused(&harness, 8), caused(&harness, 9)), ((0, 0), (600, 2)));
}

#[test]
fn nobody_is_blamed_for_a_late_read_or_a_stopped_process() {
    let mut harness = decoding(DECODING);
    harness.start(9, LONG);
    harness.steps(1, 200, &[1, 2, 3, 9]);
    harness.steps(19, 0, DECODING);
    assert_nobody_is_blamed(harness);

    let mut harness = decoding(DECODING);
    harness.start(9, LONG);
    let stopped = harness.origin + harness.now;
    harness.pipeline.suspended(stopped, stopped + Duration::from_millis(200));
    harness.steps(1, 200, &[1, 2, 3, 9]);
    assert_nobody_is_blamed(harness);
}

#[test]
fn a_victim_that_ends_during_a_long_prefill_is_not_held_for_the_verdict() {
    let mut harness = decoding(DECODING);
    harness.start(9, LONG);
    harness.steps(20, 110, DECODING);
    harness.finish(1, Outcome::Completed);
    harness.steps(19, 110, &[2, 3]);
    harness.steps(1, 110, &[2, 3, 9]);
    harness.finish_all();
    let (record, held) = &harness.records[&1];
    assert!(*held <= Duration::from_millis(450), "{held:?}");
    assert_eq!((record.interference, record.pauses.as_ref().unwrap().count), (None, 20));
    assert_eq!((suffered(&harness, 2), caused(&harness, 9)), ((4000, Some(9)), (10_000, 3)));
}

#[test]
fn an_episode_of_five_thousand_streams_loses_no_record() {
    let ids: Vec<u64> = (1..=5000).collect();
    let mut harness = decoding(&ids);
    harness.start(9000, LONG);
    harness.steps(3, 110, &ids);
    harness.output(9000);
    harness.finish_all();
    assert_eq!(caused(&harness, 9000), (1_500_000, 5000));
    assert!(ids.iter().all(|&id| suffered(&harness, id) == (300, Some(9000))));
}

#[test]
fn a_tiny_prompt_is_not_blamed_for_freezes_however_usual_they_are() {
    let mut harness = decoding(DECODING);
    for id in 10..20 {
        harness.start(id, SHORT);
        harness.steps(1, 2500, &[1, 2, 3, id]);
        harness.finish(id, Outcome::Completed);
        harness.steps(10, 10, DECODING);
    }
    assert_nobody_is_blamed(harness);
}

#[test]
fn streams_that_resume_together_once_the_others_end_were_no_pause_of_the_engine() {
    for recomputing in [10, 100, 700] {
        let mut harness = decoding(&[1, 2, 3, 4]);
        harness.steps(400, 10, &[3, 4]);
        [3, 4].into_iter().for_each(|id| harness.finish(id, Outcome::Completed));
        harness.steps(1, recomputing, &[1, 2]);
        harness.steps(50, 10, &[1, 2]);
        harness.finish_all();
        let shared = harness.records[&1].0.interference.and_then(|it| it.engine_ms);
        assert_eq!(shared.unwrap_or_default(), Default::default(), "{recomputing}");
    }
}

#[test]
fn a_prompt_is_not_charged_with_the_cancelled_one_before_it() {
    let mut harness = decoding(DECODING);
    harness.start(8, LONG);
    harness.start(9, LONG);
    harness.steps(4, 200, DECODING);
    harness.finish(8, Outcome::Cancelled);
    harness.steps(3, 200, DECODING);
    harness.steps(1, 200, &[1, 2, 3, 9]);
    harness.steps(60, 10, &[1, 2, 3, 9]);
    harness.finish_all();
    assert_eq!(caused(&harness, 9), (3 * 4 * 190, 3));
}
