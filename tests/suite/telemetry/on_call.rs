//! The questions of someone on call, answered through `/metrics`, the span and the log.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use streamtap::unstable::record::{Micros, Note, Outcome, Phase, Record};

use super::collector::{Behavior, Collector, attributes};
use super::*;

const STALLED: &str = "streamtap_stalled_requests";
const OLDEST_WAIT: &str = "streamtap_oldest_wait_seconds";

fn records(tap: &Streamtap, count: usize) -> Vec<Record> {
    let typed = |record: Value| serde_json::from_str(&record.to_string()).unwrap();
    tap.records(count).into_iter().map(typed).collect()
}

#[test]
fn a_stream_that_freezes_shows_while_it_lasts_and_afterwards() {
    let chat = Chat::new("m");
    let script = Script::sse().send(chat.content("a")).send(chat.content("last")).hang();
    let (server, collector) =
        (Simulator::playing(script).unwrap(), Collector::start("grpc", Behavior::Accepts));
    let mut tap = launch_with_otlp(&server, &collector.url(), "grpc").start();
    let mut reply = start_chat(&tap, "m", &[]);
    reply.head();
    while !String::from_utf8_lossy(&reply.chunk()).contains("last") {}
    let leave_at = Instant::now() + Duration::from_secs(3);
    tap.await_metric(STALLED, &[], 1.0);
    assert_eq!(tap.metric("streamtap_active_requests", &["answering"]), 1.0);
    sleep(leave_at.saturating_duration_since(Instant::now()));
    drop(reply);

    let record = records(&tap, 1).remove(0);
    assert_eq!((record.outcome, record.ended_in), (Outcome::Cancelled, Phase::Answering));
    assert!(record.notes.contains(Note::Stalled));
    let silence = record.duration_ms.since(record.last_output_ms.unwrap());
    assert!(silence >= Micros::from_millis(3000));
    tap.await_metric(STALLED, &[], 0.0);
    assert_eq!(tap.metric("streamtap_notes_total", &["stalled"]), 1.0);
    tap.stop();

    let span = &collector.spans()[0];
    let found = attributes(&span.attributes);
    assert_eq!(found["streamtap.outcome"], "cancelled");
    assert_eq!(found["streamtap.ended_in"], "answering");
    assert_eq!(found["error.type"], json!(null));
    let stall = span.events.iter().find(|event| event.name == "stall").unwrap();
    assert_eq!(attributes(&stall.attributes)["streamtap.stall.duration"], silence.seconds());
}

#[test]
fn those_who_leave_an_overloaded_server_show_though_ttft_omits_them() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::Accepts));
    let mut tap = launch_with_otlp(&server, &collector.url(), "grpc").start();
    let waiting = [(); 4].map(|()| start_chat(&tap, "queued", &[]));
    tap.await_metric("streamtap_active_requests", &["waiting"], 4.0);
    for _ in 0..4 {
        chat_request(&tap, "m", &[]);
    }
    sleep(Duration::from_secs(1));
    assert!(tap.metric(OLDEST_WAIT, &[]) >= 1.0);
    drop(waiting);

    let records = records(&tap, 8);
    tap.await_metric(OLDEST_WAIT, &[], 0.0);
    assert_eq!(tap.metric("gen_ai_server_time_to_first_token_seconds_count", &[]), 4.0);
    assert_eq!(tap.metric("streamtap_abandoned_wait_seconds_count", &["cancelled"]), 4.0);
    assert_eq!(tap.metric("streamtap_abandoned_wait_seconds_bucket", &["le=\"1\""]), 0.0);
    let longest_ttft = records.iter().filter_map(|record| record.ttft_ms).max().unwrap();
    for record in &records[4..] {
        assert_eq!((record.outcome, record.ended_in), (Outcome::Cancelled, Phase::Waiting));
        assert!(record.ttft_ms.is_none() && record.duration_ms > longest_ttft);
    }
    tap.stop();
    let spans = collector.spans();
    let gave_up =
        spans.iter().filter(|span| attributes(&span.attributes)["streamtap.ended_in"] == "waiting");
    assert_eq!(gave_up.map(|span| span.events.len()).collect::<Vec<_>>(), [0; 4]);
}

#[test]
fn a_report_counts_the_same_abandoned_waits_as_the_metrics() {
    let server = model();
    let tap = launch(&server).start();
    let whole = post(&tap, "/v1/chat/completions", &[], &json!({"model": "queued"}));
    let streamed = start_chat(&tap, "queued", &[]);
    eventually("both uploads", || (server.requests().len() == 2).then_some(()));
    drop((whole, streamed));
    chat_request(&tap, "missing", &[]);
    tap.records(3);
    tap.await_metric("streamtap_requests_total", &[], 3.0);

    let mut report = Command::new(env!("CARGO_BIN_EXE_streamtap"));
    let output = report.args(["report", "--json"]).arg(tap.path("requests.jsonl")).output();
    let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    assert_eq!(report["overall"]["abandoned_waits"], 1);
    assert_eq!(tap.metric("streamtap_abandoned_wait_seconds_count", &[]), 1.0);
}

#[test]
fn each_teams_token_counters_equal_its_sums_in_the_log_and_the_spans() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::Accepts));
    let tap = launch_with_otlp(&server, &collector.url(), "grpc").config(TEAMS).start();
    for team in [Some("search"), Some("ads"), None, Some("search"), None, Some("search")] {
        chat_request(&tap, "m", &Vec::from_iter(team.map(|team| ("x-team", team))));
    }
    let spans = eventually("six spans", || Some(collector.spans()).filter(|all| all.len() == 6));

    for (team, requests) in [(Some("search"), 3), (Some("ads"), 1), (None, 2)] {
        let mut records = records(&tap, 6);
        records.retain(|record| record.labels.get("team").map(|it| it.as_str()) == team);
        let input: u64 = records.iter().filter_map(|record| record.input_tokens).sum();
        let output: u64 = records.iter().filter_map(|record| record.output_tokens).sum();
        assert_eq!((input, output), (12 * requests, 3 * requests));

        for (kind, logged) in [("input", input), ("output", output)] {
            let counted = |label: &str| tap.metric("streamtap_tokens_total", &[kind, label]);
            let counted = match team {
                Some(team) => counted(&format!("streamtap_label_team=\"{team}\"")),
                None => counted("") - counted("streamtap_label_team"),
            };
            assert_eq!(counted, logged as f64);
            let spans = spans.iter().map(|span| attributes(&span.attributes));
            let own = spans.filter(|found| found["streamtap.label.team"] == json!(team));
            let key = format!("gen_ai.usage.{kind}_tokens");
            assert_eq!(own.map(|found| found[&key].as_u64().unwrap()).sum::<u64>(), logged);
        }
    }
}

#[test]
fn a_blind_spot_and_missing_usage_are_each_said_once_and_the_advice_works() {
    let chat = Chat::new("m");
    let script = Script::sse().send(chat.delta(&json!({"musings": "a private thought"})));
    let script = script.send(chat.content("b")).send(chat.finish("stop")).send(Chat::DONE);
    let server = Simulator::playing(script).unwrap();
    let mut tap = launch(&server).start();
    for _ in 0..3 {
        chat_request(&tap, "m", &[]);
    }
    tap.await_metric("streamtap_notes_total", &["unknown_field"], 3.0);
    tap.stop();
    let stderr = tap.stderr();
    assert_eq!(stderr.matches("--enable-force-include-usage").count(), 1, "{stderr}");
    assert_eq!(stderr.matches("[measure]").count(), 1, "{stderr}");
    assert!(!stderr.contains("private thought"));

    let advice: Vec<_> =
        stderr.lines().skip_while(|line| line.trim() != "[measure]").take(2).collect();
    let tap = launch(&server).config(&advice.join("\n")).start();
    chat_request(&tap, "m", &[]);
    let record = records(&tap, 1).remove(0);
    assert_eq!(record.reasoning_events, Some(1));
    assert!(!record.notes.contains(Note::UnknownField));
}
