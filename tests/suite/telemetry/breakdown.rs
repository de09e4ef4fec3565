//! A queue that the server does not report, from the wire to every output.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;

use super::collector::{Behavior, Collector, attributes};
use super::*;

const PATH: &str = "/v1/chat/completions";

/// Runs one request at a time, each for 400 ms.
fn serial_model() -> Simulator {
    let slot = Arc::new(Semaphore::new(1));
    Simulator::start(move |_| {
        let (chat, slot, permit) = (Chat::new("m"), slot.clone(), Arc::new(Mutex::new(None)));
        let held = permit.clone();
        let mut script = Script::sse().wait_for(move || {
            let (slot, held) = (slot.clone(), held.clone());
            async move { *held.lock().unwrap() = slot.acquire_owned().await.ok() }
        });
        for _ in 0..10 {
            let step = || tokio::time::sleep(Duration::from_millis(40));
            script = script.wait_for(step).send(chat.content("a"));
        }
        let script = script.send(chat.finish("stop")).send(chat.usage(12, 10)).send(Chat::DONE);
        script.wait_for(move || {
            permit.lock().unwrap().take();
            async {}
        })
    })
    .unwrap()
}

#[test]
fn a_queue_shows_in_every_output() {
    let (server, collector) = (serial_model(), Collector::start("grpc", Behavior::Accepts));
    let launch = launch_with_otlp(&server, &collector.url(), "grpc");
    let mut tap = launch.config("[traces]\nphase_spans = true").start();
    chat_request(&tap, "m", &[]);
    for mut reply in [(); 4].map(|()| start_chat(&tap, "m", &[])) {
        reply.response();
    }

    let records = tap.records(5);
    let queued = records.iter().filter(|it| it["notes"].to_string().contains("queued"));
    assert_eq!(queued.count(), 3, "{records:?}");
    let (before, last) = (&records[3], &records[4]);
    assert_eq!(last["breakdown"]["queued_behind"], before["span_id"]);
    assert_eq!(last["breakdown"]["queue_source"], "estimated");
    for record in &records {
        let parts = record["breakdown"].as_object().unwrap().values().filter_map(Value::as_f64);
        assert!((parts.sum::<f64>() - record["duration_ms"].as_f64().unwrap()).abs() < 0.01);
        assert!(record["breakdown"]["proxy_ms"].is_number());
    }

    let queue = |record: &Value| record["breakdown"]["queue_ms"].as_f64().unwrap() / 1e3;
    let total: f64 = records.iter().map(queue).sum();
    tap.await_metric("streamtap_queue_time_seconds_count", &[], 5.0);
    let counted = tap.metric("streamtap_request_time_seconds_total", &["\"queue\""]);
    assert!((counted - total).abs() < 0.001, "{counted} {total}");
    eventually("the lost time", || {
        let lost = tap.try_metric("streamtap_lost_time_seconds_total", &["queueing"]);
        lost.filter(|lost| (lost - total).abs() < 0.1)
    });

    let page: Value = serde_json::from_slice(&tap.admin_get("/page/view.json").body).unwrap();
    let mut report = Command::new(env!("CARGO_BIN_EXE_streamtap"));
    let output = report.args(["report", "--json"]).arg(tap.path("requests.jsonl")).output();
    let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let first = ["kind", "requests", "limit", "slots"].map(|key| &report["findings"][0][key]);
    assert_eq!(json!(first), json!(["queueing", 3, "slots", 1]));
    let first = &page["findings"][0];
    assert_eq!(json!([first["kind"], first["requests"]]), json!(["queueing", 3]));
    assert!(first["text"].as_str().unwrap().contains("slot"), "{first}");

    tap.stop();
    assert_eq!(tap.stderr().matches("queue ~").count(), 3);
    let spans = collector.spans();
    let span = spans.iter().find(|span| hex(&span.span_id) == last["span_id"]).unwrap();
    let seconds = attributes(&span.attributes)["streamtap.breakdown.queue"].as_f64().unwrap();
    assert!((seconds - queue(last)).abs() < 0.001);
    let phases = spans.iter().filter(|child| child.parent_span_id == span.span_id);
    let phases: Vec<_> = phases.map(|child| child.name.as_str()).collect();
    assert!(phases.contains(&"queue") && phases.contains(&"prefill"), "{phases:?}");
}

#[test]
fn a_record_says_which_features_its_request_used() {
    let server = model();
    let tap = launch(&server).start();
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]);
    let cases = [
        (json!({"tools": [], "logprobs": false, "n": 1}), json!([])),
        (json!({"tools": [{}], "n": 2}), json!(["tools", "several_choices"])),
        (json!({"response_format": {"type": "json_schema"}}), json!(["schema"])),
        (json!({"response_format": {"type": "text"}, "logprobs": true}), json!(["logprobs"])),
        (json!({"messages": image}), json!(["images"])),
    ];
    for (count, (mut body, features)) in (1..).zip(cases) {
        body["model"] = "m".into();
        post(&tap, PATH, &[], &body).response();
        assert_eq!(tap.records(count)[count - 1]["features"], features, "{body}");
    }
}

#[test]
fn only_a_prompt_whose_last_attempt_failed_is_a_repeated_request() {
    let server = model();
    let tap = launch(&server).start();
    for (count, model, is_repeat) in
        [(1, "m", false), (2, "m", false), (3, "missing", false), (4, "missing", true)]
    {
        let body = json!({"model": model, "messages": [{"role": "user", "content": "Hello"}]});
        post(&tap, PATH, &[], &body).response();
        let notes = tap.records(count)[count - 1]["notes"].to_string();
        assert_eq!(notes.contains("repeated_request"), is_repeat, "{count}");
    }
}
