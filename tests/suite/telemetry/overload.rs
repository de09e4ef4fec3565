//! Past a limit, what was left unanalysed shows, and no record is lost.

use super::*;

fn conversation(topic: usize, messages: usize) -> Value {
    let role = |turn: usize| if turn.is_multiple_of(2) { "user" } else { "assistant" };
    let message = |turn| json!({"role": role(turn), "content": format!("{topic} {turn}")});
    json!({"model": "m", "stream": true, "messages": Vec::from_iter((0..messages).map(message))})
}

fn ask(tap: &Streamtap, body: &Value) {
    assert_eq!(post(tap, "/v1/chat/completions", &[], body).response().status(), 200);
}

fn is_unanalysed(record: &Value) -> bool {
    record["notes"].as_array().unwrap().contains(&json!("not_analysed"))
}

#[test]
fn a_prompt_that_does_not_fit_the_tap_s_memory_is_noted_and_counted() {
    let server = model();
    let limits = "[limits]\nevent_size = '64KiB'\ntap_memory_per_stream = '128KiB'";
    let tap = launch(&server).config(limits).start();
    ask(&tap, &conversation(0, 1));
    ask(&tap, &conversation(1, 7001));
    let records = tap.records(2);
    assert_eq!(Vec::from_iter(records.iter().map(is_unanalysed)), [false, true]);
    assert_eq!(records[1]["prefix"], Value::Null);
    tap.await_metric(DROPPED, &["analysis", "memory_limit"], 1.0);
    tap.await_stderr("limits.tap_memory_total");
}

#[test]
fn a_turn_whose_session_was_forgotten_says_so() {
    let server = model();
    let tap = launch(&server).config("[limits]\nprefix_memory = '1MiB'").start();
    (0..20).for_each(|topic| ask(&tap, &conversation(topic, 1001)));
    ask(&tap, &conversation(0, 1003));
    ask(&tap, &conversation(99, 1));
    let records = tap.records(22);
    assert_eq!([0, 20, 21].map(|index| is_unanalysed(&records[index])), [false, true, false]);
    tap.await_stderr("limits.prefix_memory");
}

#[test]
fn every_answered_request_of_a_flood_of_long_prompts_is_logged_after_sigterm() {
    let server = Simulator::start(|_| Script::json(200, &json!({"choices": []}))).unwrap();
    let mut tap = launch(&server).args(&["--quiet"]).start();
    std::thread::scope(|scope| {
        for client in 0..4 {
            let tap = &tap;
            scope.spawn(move || {
                (0..10).for_each(|n| ask(tap, &conversation(client * 10 + n, 8000)))
            });
        }
    });
    tap.stop();
    assert_eq!(tap.records(40).len(), 40);
}
