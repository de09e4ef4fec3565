//! Sessions and prefix verdicts, from a request's bytes to every output.

use std::fs;
use std::process::Command;

use super::collector::{Behavior, Collector, attributes};
use super::*;

const PATH: &str = "/v1/chat/completions";
const KEY: &str = "[measure]\nhash_key = 'a secret that replicas share'";

/// Counts four bytes as a token, and never has any of them cached.
fn uncached_model() -> Simulator {
    Simulator::start(|request| {
        let usage = json!({
            "prompt_tokens": request.body().len() / 4,
            "completion_tokens": 1,
            "prompt_tokens_details": {"cached_tokens": 0},
        });
        let choice = json!({"index": 0, "message": {"content": "ok"}, "finish_reason": "stop"});
        Script::json(200, &json!({"choices": [choice], "usage": usage}))
    })
    .unwrap()
}

/// Every part of it holds the word MARKER.
fn turn(number: usize, clock: bool) -> Value {
    let clock = if clock { number } else { 0 };
    let system = format!("MARKER at {clock}. {}", "Be kind. ".repeat(900));
    let mut messages = vec![json!({"role": "system", "content": system})];
    for earlier in 1..=number {
        let call = json!({"id": "MARKER", "function": {"name": "MARKER", "arguments": "MARKER"}});
        let image = json!({"type": "image_url", "image_url": {"url": "MARKER"}});
        messages.extend([
            json!({"role": "user", "name": "MARKER", "content": [{"text": format!("MARKER {earlier}")}, image]}),
            json!({"role": "assistant", "reasoning_content": "MARKER", "tool_calls": [call]}),
        ]);
    }
    messages.pop();
    json!({
        "model": "m",
        "messages": messages,
        "tools": [{"type": "function", "function": {"name": "MARKER", "description": "MARKER"}}],
        "user": "MARKER",
        "cache_salt": "MARKER",
        "metadata": {"user_id": json!({"device_id": "MARKER"}).to_string()},
    })
}

fn report(arguments: &[&str], taps: &[&Streamtap]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_streamtap"));
    command.arg("report").args(taps.iter().map(|tap| tap.path("requests.jsonl"))).args(arguments);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_clock_is_explained_in_every_output_and_no_output_holds_the_prompt() {
    let (server, collector) =
        (uncached_model(), Collector::start("http/protobuf", Behavior::Accepts));
    let mut tap = launch_with_otlp(&server, &collector.url(), "http/protobuf").config(KEY).start();
    for number in 1..=3 {
        post(&tap, PATH, &[("baggage", "user.id=MARKER")], &turn(number, true)).response();
        tap.records(number);
    }
    let records = tap.records(3);
    let first = records[0]["span_id"].as_str().unwrap();
    let missed =
        records[0]["input_tokens"].as_f64().unwrap() + records[1]["input_tokens"].as_f64().unwrap();
    tap.await_metric("streamtap_requests_total", &[], 3.0);
    let metrics = tap.admin_get("/metrics").text();
    let page = tap.admin_get(&format!("/page/view.json?session={first}")).text();
    tap.stop();

    assert_eq!(records[0]["session"], Value::Null);
    assert_eq!(
        [&records[2]["session"]["id"], &records[2]["prefix"]["changed_in"]],
        [first, "system"]
    );
    assert_eq!(tap.stderr().matches("changed within its first 1 KiB").count(), 1);
    let span =
        collector.spans().into_iter().find(|span| records[1]["span_id"] == hex(&span.span_id));
    let (span, found) = span.map(|span| (span.clone(), attributes(&span.attributes))).unwrap();
    assert_eq!(
        [&found["session.id"], &found["streamtap.prefix.verdict"]],
        [first, "prompt_changed"]
    );
    assert_eq!(found["gen_ai.conversation.id"], Value::Null);
    assert_eq!(hex(&span.links[0].span_id), first);

    let summary: Value = serde_json::from_str(&report(&["--json", "--sessions"], &[&tap])).unwrap();
    assert_eq!(summary["prefix_cache"]["reached_share"], 0.0);
    assert_eq!(summary["prefix_cache"]["causes"][0]["missed_tokens"].as_f64(), Some(missed));
    assert_eq!([&summary["sessions"][0]["turns"], &summary["sessions"][0]["retries"]], [3, 0]);
    let turns = report(&["--session", first], &[&tap]);
    assert_eq!(turns.matches("completed").count(), 3, "{turns}");
    let overview = report(&[], &[&tap]);
    assert!(overview.contains("System prompt changed"), "{overview}");

    let otlp = collector.calls().into_iter().flat_map(|call| call.body).collect::<Vec<_>>();
    let otlp = String::from_utf8_lossy(&otlp).into_owned();
    let log = fs::read_to_string(tap.path("requests.jsonl")).unwrap();
    for output in [metrics, page, otlp, log, tap.stderr(), turns, summary.to_string()] {
        assert!(output.contains("prompt_changed") && !output.contains("MARKER"), "{output}");
    }
}

#[test]
fn an_id_is_cut_markup_is_no_id_and_an_unreadable_prompt_has_no_prefix() {
    let server = model();
    let tap = launch(&server).config("[limits]\nlabel_length = 12").start();
    for id in ["x".repeat(5000), "<b>\u{1b}[2J".into()] {
        let body = json!({"model": "m", "conversation": id, "messages": vec![""; 9000]});
        assert_eq!(post(&tap, PATH, &[], &body).response().status(), 200);
    }
    let [cut, markup] = &tap.records(2)[..] else { panic!() };
    assert_eq!((&cut["session"]["id"], &cut["prefix"]), (&json!("x".repeat(12)), &Value::Null));
    assert!(cut["notes"].as_array().unwrap().contains(&json!("not_analysed")));
    assert_eq!(markup["session"], Value::Null);

    // An older log can hold any text as an id.
    let log = tap.path("requests.jsonl");
    let lines = std::fs::read_to_string(&log).unwrap();
    std::fs::write(&log, lines.replace("xxxxxxxxxxxx", "<b>\\u001b[2Jxxxxx")).unwrap();
    assert!(report(&["--sessions"], &[&tap]).contains("<b>\u{FFFD}[2Jxxxxx"));
    assert!(!report(&["--sessions", "--html", "-"], &[&tap]).contains("<b>"));
}

#[test]
fn without_prefix_analysis_a_named_session_is_still_followed() {
    let server = uncached_model();
    let tap =
        launch(&server).config("[measure]\nprefix = false\nsession_headers = ['x-run']").start();
    for number in 1..=2 {
        post(&tap, PATH, &[("x-run", "r")], &turn(number, false)).response();
        let record = &tap.records(number)[number - 1];
        assert_eq!((&record["session"]["turn"], &record["prefix"]), (&json!(number), &Value::Null));
    }
}

/// Each turn has a new connection, and connections go to the threads in turn.
#[test]
fn concurrent_sessions_are_linked_and_judged_alike_on_one_thread_and_on_two() {
    const SESSIONS: usize = 16;
    const TURNS: usize = 12;
    let server = uncached_model();
    for threads in ["1", "2"] {
        let tap = launch(&server).args(&["--threads", threads]).start();
        let converse = |session: usize| {
            for number in 1..=TURNS {
                let (mut body, id) =
                    (turn(number, session % 2 == 1), format!("{session}-{number}"));
                body["tools"][0]["function"]["name"] = json!(format!("tool{session}"));
                body["messages"][1]["content"] = json!(format!("Topic {session}."));
                post(&tap, PATH, &[("x-request-id", &id)], &body).response();
            }
        };
        std::thread::scope(|scope| {
            (0..SESSIONS).for_each(|session| drop(scope.spawn(move || converse(session))));
        });
        let records = tap.records(SESSIONS * TURNS);
        for (session, number) in (0..SESSIONS).flat_map(|it| (2..=TURNS).map(move |n| (it, n))) {
            let [previous, record] = [number - 1, number].map(|number| {
                records.iter().find(|it| it["request_id"] == format!("{session}-{number}")).unwrap()
            });
            let verdict = if session % 2 == 1 { "prompt_changed" } else { "not_reused" };
            assert_eq!(record["session"]["turn"], number, "{threads}: {record}");
            assert_eq!(record["session"]["previous_span_id"], previous["span_id"]);
            assert_eq!(record["prefix"]["verdict"], verdict, "{threads}: {record}");
        }
    }
}

/// Sends two turns to two sidecars, and returns the second as the joined logs show it.
fn second_turn_joined(configs: [&str; 2], headers: &[(&str, &str)], clock: bool) -> Value {
    let servers = [uncached_model(), uncached_model()];
    let taps = [0, 1].map(|at| launch(&servers[at]).config(configs[at]).start());
    let own = [0, 1].map(|at| {
        post(&taps[at], PATH, headers, &turn(at + 1, clock)).response();
        taps[at].record()
    });
    assert_eq!(own[1]["prefix"]["verdict"], "new");
    let id = own[1]["span_id"].as_str().unwrap();
    let found: Value =
        serde_json::from_str(&report(&["--json", "--id", id], &[&taps[1], &taps[0]])).unwrap();
    let record = found["found"][0].clone();
    if !record["session"].is_null() {
        assert_eq!(record["session"]["previous_span_id"], own[0]["span_id"]);
        // With a clock, the few tokens of the tools before it are the router's miss.
        let missed = record["prefix"]["missed_tokens"].as_u64().unwrap();
        let rest = own[0]["input_tokens"].as_u64().unwrap() - missed;
        assert!(if clock { rest < 30 } else { rest == 0 }, "{record}");
    }
    json!([record["session"]["turn"], record["prefix"]["verdict"]])
}

#[test]
fn the_logs_of_sidecars_are_joined_by_session_or_by_key() {
    let session = [("x-session-id", "s")];
    assert_eq!(second_turn_joined(["", ""], &session, false), json!([2, "other_replica"]));
    assert_eq!(second_turn_joined([KEY, KEY], &[], false), json!([2, "other_replica"]));
    assert_eq!(second_turn_joined([KEY, KEY], &session, true), json!([2, "prompt_changed"]));
    let other_key = KEY.replace("share", "do not share");
    assert_eq!(second_turn_joined([KEY, &other_key], &[], false), json!([null, "new"]));
}

#[test]
fn a_data_parallel_rank_or_a_router_s_provider_is_a_replica() {
    let routed = Simulator::start(|request| {
        let provider = if request.body().len() % 2 == 0 { "Even" } else { "Odd" };
        let chat = Chat::new("m");
        let usage = chat.usage(request.body().len() as u64 / 4, 1);
        let first = json!({"provider": provider, "choices": [{"delta": {"content": "a"}}]});
        Script::sse().send(format!("data: {first}\n\n")).send(chat.finish("stop")).send(usage)
    });
    for (server, header) in
        [(uncached_model(), "x-data-parallel-rank"), (routed.unwrap(), "x-other")]
    {
        let tap = launch(&server).start();
        for number in [1, 2] {
            let mut body = turn(number, false);
            body["pad"] = "".into();
            body["pad"] = "x".repeat((body.to_string().len() + number) % 2).into();
            post(&tap, PATH, &[(header, &number.to_string())], &body).response();
            tap.records(number);
        }
        let second = &tap.records(2)[1];
        assert_eq!(second["prefix"]["verdict"], "other_replica", "{second}");
        assert!(["rank 2", "Even"].contains(&second["replica"].as_str().unwrap()));
    }
}
