use crate::analysis::harness::Harness;
use crate::record::{Api, Outcome};

const SECOND: u64 = 1000;

/// The upstream's silence in whole seconds, and the verdict.
fn verdict(harness: &Harness) -> (u64, bool) {
    let upstream = &harness.live.health().of_proxy(0)[0];
    (upstream.silence.as_secs_f64().round() as u64, upstream.hung)
}

#[test]
fn silence_runs_only_while_there_is_work_and_any_output_ends_it() {
    let mut harness = Harness::new();
    harness.wait(500 * SECOND);
    assert_eq!(verdict(&harness), (0, false));
    harness.start(1, 100);
    harness.start(2, 100);
    harness.wait(119 * SECOND);
    assert_eq!(verdict(&harness), (119, false));
    harness.wait(2 * SECOND);
    assert_eq!(verdict(&harness), (121, true));
    harness.output(2);
    harness.wait(3 * SECOND);
    assert_eq!(verdict(&harness), (3, false));
    harness.finish_all();
    assert_eq!(verdict(&harness), (0, false));
    assert_eq!(harness.pipeline.pending(), 0);
}

#[test]
fn a_completed_reply_is_progress_and_an_error_is_not() {
    for (outcome, silence) in [(Outcome::Completed, 10), (Outcome::HttpError, 70)] {
        let mut harness = Harness::new();
        harness.start(1, 100);
        harness.start(2, 100);
        harness.wait(60 * SECOND);
        harness.finish(2, outcome);
        harness.wait(10 * SECOND);
        assert_eq!(verdict(&harness), (silence, false));
    }
}

#[test]
fn clients_that_give_up_and_retry_do_not_hide_a_hang_and_the_verdict_expires() {
    let mut harness = Harness::new();
    for attempt in 0..9 {
        harness.start(attempt, 100);
        harness.wait(10 * SECOND);
        harness.finish(attempt, Outcome::Cancelled);
        harness.wait(5 * SECOND);
    }
    assert_eq!(verdict(&harness), (130, true));
    harness.wait(110 * SECOND);
    assert_eq!(verdict(&harness), (130, true));
    harness.wait(10 * SECOND);
    assert_eq!(verdict(&harness), (0, false));
    assert_eq!(harness.pipeline.pending(), 0);
}

#[test]
fn idle_time_after_one_cancelled_request_is_no_silence() {
    let mut harness = Harness::new();
    harness.start(1, 100);
    harness.wait(SECOND);
    harness.finish(1, Outcome::Cancelled);
    harness.wait(118 * SECOND);
    assert_eq!(verdict(&harness), (0, false));
    harness.start(2, 100);
    harness.wait(5 * SECOND);
    assert_eq!(verdict(&harness), (8, false));
}

#[test]
fn a_request_that_stays_stuck_does_not_keep_its_engine_out_of_rotation() {
    let mut harness = Harness::new();
    harness.start(1, 100);
    harness.wait(599 * SECOND);
    assert_eq!(verdict(&harness), (599, true));
    harness.wait(300 * SECOND);
    assert_eq!(verdict(&harness), (0, false));
    harness.start(2, 100);
    harness.wait(121 * SECOND);
    assert_eq!(verdict(&harness), (121, true));
}

#[test]
fn a_client_that_does_not_read_gives_the_engine_no_work() {
    let mut harness = Harness::new();
    harness.start(1, 100);
    harness.output(1);
    harness.set_reading(1, false);
    harness.wait(300 * SECOND);
    harness.set_reading(1, true);
    harness.wait(SECOND);
    assert_eq!(verdict(&harness), (1, false));
}

#[test]
fn one_replica_can_hang_while_another_works() {
    let mut harness = Harness::new();
    for (id, replica) in [(1, "a"), (2, "b")] {
        harness.start(id, 100);
        harness.route(id, replica);
    }
    harness.steps(130, SECOND, &[2]);
    let engines = harness.live.health().of_proxy(0);
    let hung = engines.iter().filter(|engine| engine.hung);
    assert_eq!(hung.map(|engine| engine.replica.as_deref()).collect::<Vec<_>>(), [Some("a")]);
}

#[test]
fn a_report_of_prefill_or_loading_is_progress() {
    let mut harness = Harness::new();
    harness.start(1, 100);
    for _ in 0..9 {
        harness.wait(60 * SECOND);
        harness.prepare(1);
    }
    harness.wait(30 * SECOND);
    assert_eq!(verdict(&harness), (30, false));
    harness.wait(100 * SECOND);
    assert_eq!(verdict(&harness), (130, true));
}

#[test]
fn ollama_gets_time_to_load_a_model_that_it_has_not_just_run() {
    let mut harness = Harness::new();
    harness.api = Api::OllamaChat;
    harness.start(1, 100);
    harness.wait(470 * SECOND);
    assert_eq!(verdict(&harness), (0, false));
    harness.wait(140 * SECOND);
    assert_eq!(verdict(&harness), (130, true));
    harness.output(1);
    harness.finish(1, Outcome::Completed);
    harness.start(2, 100);
    harness.wait(130 * SECOND);
    assert_eq!(verdict(&harness), (130, true));
}

#[test]
fn replies_that_are_not_streamed_show_a_hang_only_when_several_are_given_up() {
    let mut harness = Harness::new();
    (10..14).for_each(|id| harness.send(id, 100, false));
    harness.wait(900 * SECOND);
    assert_eq!(verdict(&harness), (0, false));
    harness.finish_all();
    for attempt in 0..3 {
        harness.send(attempt, 100, false);
        harness.wait(200 * SECOND);
        assert_eq!(verdict(&harness), (0, false));
        harness.finish(attempt, Outcome::Cancelled);
        harness.wait(SECOND);
    }
    assert_eq!(verdict(&harness), (602, true));
    harness.send(3, 100, false);
    harness.finish(3, Outcome::Completed);
    harness.wait(SECOND);
    assert_eq!(verdict(&harness), (0, false));
}
