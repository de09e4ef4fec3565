//! Pauses in `report`, and the Perfetto trace.

use streamtap::unstable::record::{Interference, Interval, Pauses, SpanId};

use super::*;

fn ms(millis: u64) -> Micros {
    Micros::from_millis(millis)
}

fn of_team(id: u64, team: &str, record: Record) -> Record {
    Record { span_id: SpanId(id), labels: [("team".into(), team.into())].into(), ..record }
}

/// Each pause is a start and a length, and loses all of that length.
fn paused(pauses: &[(u64, u64)], interference: Option<Interference>) -> Record {
    let mut all = Pauses::default();
    pauses
        .iter()
        .for_each(|&(at, length)| all.add(Interval { at: ms(at), length: ms(length) }, ms(length)));
    Record { pauses: Some(all), interference, first_answer_ms: Some(ms(50)), ..request(0, 50) }
}

fn victim(pauses: &[(u64, u64)], suffered: u64, engine: u64, cause: u64) -> Record {
    let (suffered_ms, engine_ms, cause_span_id) =
        (ms(suffered), Some(ms(engine)), Some(SpanId(cause)));
    paused(
        pauses,
        Some(Interference { suffered_ms, engine_ms, cause_span_id, ..Default::default() }),
    )
}

fn cause(start_ms: u64, ttft_ms: u64, caused: u64, victims: u32) -> Record {
    let record = request(0, ttft_ms);
    Record {
        start: record.start.checked_add(Duration::from_millis(start_ms)).unwrap(),
        first_answer_ms: record.ttft_ms,
        input_tokens: Some(9000),
        cached_input_tokens: Some(1000),
        interference: Some(Interference { caused_ms: ms(caused), victims, ..Default::default() }),
        ..record
    }
}

/// Request 8 prefills from 100 to 400 ms, and request 9 from 600 to 700 ms.
fn noisy_run() -> Logs {
    Logs::new([
        of_team(1, "chat", victim(&[(100, 150), (250, 150), (600, 100), (800, 50)], 400, 50, 8)),
        of_team(8, "<search>", cause(100, 300, 600, 2)),
        of_team(9, "batch", cause(600, 100, 100, 1)),
        of_team(2, "chat", victim(&[(100, 300), (500, 70)], 300, 0, 8)),
        of_team(3, "chat", paused(&[(100, 30)], None)),
    ])
}

#[test]
fn paused_time_is_split_by_cause_and_joined_to_labels_in_either_order() {
    let logs = noisy_run();
    let found = &logs.json("log")["interference"];
    let parts = ["total_ms", "prefill_ms", "engine_ms", "single_stream_ms", "unknown_ms"];
    assert_eq!(parts.map(|key| found[key].as_f64().unwrap()), [850.0, 700.0, 50.0, 70.0, 30.0]);
    assert_eq!(each(&found["causes"], "/caused_ms"), json!([600.0, 100.0]));
    assert_eq!(found["causes"][0]["uncached_tokens"], 8000);
    let pair = json!({"label": "team", "cause": "<search>", "victim": "chat", "suffered_ms": 700.0, "requests": 2});
    assert_eq!(found["labels"], json!([pair]));
    assert_eq!(logs.json("log --where label.team=chat")["interference"]["labels"], json!([pair]));

    let text = logs.run("log").stdout;
    for wanted in ["Who delays whom", "0000000000000008", " 8,000"] {
        assert!(text.contains(wanted), "{text}");
    }
    assert_eq!(Logs::new([request(0, 50)]).json("log")["interference"], Value::Null);
}

#[test]
fn paused_is_a_figure_for_objectives_and_gates() {
    let logs = noisy_run();
    assert_eq!(logs.json("log")["overall"]["paused_ms"]["max"], 450.0);
    assert_eq!(logs.run("log --slo paused.max<500ms").status, 0);
    assert_eq!(logs.run("log --slo paused.max<400ms").status, 1);

    let run = |length: u64| {
        (0..200).map(move |n| {
            paused(&[(100, length + n)][..usize::from(length > 0 && n % 3 == 0)], None)
        })
    };
    let logs = Logs::new(run(100)).with("worse", run(700)).with("calm", run(0));
    let logs = logs.with("alike", run(100)).with("still", run(0));
    for (current, baseline, status) in
        [("alike", "log", 0), ("worse", "log", 1), ("log", "calm", 1), ("still", "calm", 0)]
    {
        // Most streams never pause, so 200 of them cannot rule out a smaller rise.
        let output = logs
            .run(&format!("{current} --baseline {baseline} --max-regression 25% --gate paused"));
        assert_eq!(
            output.status, status,
            "{current} against {baseline}: {}{}",
            output.stdout, output.stderr
        );
    }
}

#[test]
fn the_html_timeline_links_pauses_to_the_cause_that_their_record_names() {
    let logs = noisy_run();
    assert_eq!(logs.run("log --html page.html").status, 0);
    let page = fs::read_to_string(logs.0.path().join("page.html")).unwrap();
    let (_, lanes) = page.split_once("class=\"lanes\"").unwrap();
    let count = |class: &str| lanes.matches(&format!("class=\"{class}\" style")).count();
    assert_eq!(
        [count("part-prefill c0000000000000008"), count("part-paused c0000000000000008")],
        [1, 6]
    );
    assert_eq!(
        [count("part-prefill c0000000000000009"), count("part-paused c0000000000000009")],
        [1, 0]
    );
    assert_eq!(count("part-paused"), 1);
    assert!(!page.contains("<search>"));
}

#[test]
fn a_perfetto_trace_has_nested_slices_arrows_and_a_counter() {
    let output = noisy_run().output("export", "log --format perfetto");
    let trace: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    let events = trace["traceEvents"].as_array().unwrap();
    let of_kind = |kind: &'static str| events.iter().filter(move |event| event["ph"] == kind);
    let range = |slice: &Value| {
        let start = slice["ts"].as_u64().unwrap();
        (start, start + slice["dur"].as_u64().unwrap())
    };
    for (a, b) in of_kind("X").flat_map(|a| of_kind("X").map(move |b| (a, b))) {
        let ((a_start, a_end), (b_start, b_end)) = (range(a), range(b));
        let crosses = a_start < b_start && b_start < a_end && a_end < b_end;
        assert!(a["tid"] != b["tid"] || !crosses, "{a} {b}");
    }

    let enclosing = |end: &Value| -> Vec<&Value> {
        let at = end["ts"].as_u64().unwrap();
        of_kind("X")
            .filter(|it| it["tid"] == end["tid"] && (range(it).0..range(it).1).contains(&at))
            .collect()
    };
    assert_eq!(of_kind("s").count(), 4);
    for (from, to) in of_kind("s").zip(of_kind("f")) {
        let (at_from, at_to) = (enclosing(from), enclosing(to));
        let ([request, phase], [_, _, pause]) = (&at_from[..], &at_to[..]) else {
            panic!("{from} {to}")
        };
        assert!(from["id"] == to["id"] && from["ts"].as_u64() <= to["ts"].as_u64());
        assert_eq!(
            (&phase["name"], &pause["args"]["cause_span_id"]),
            (&json!("waiting"), &request["args"]["span_id"])
        );
    }
    let in_flight: Vec<_> =
        of_kind("C").map(|event| event["args"]["requests"].as_u64().unwrap()).collect();
    assert_eq!(in_flight, [1, 2, 3, 4, 5, 4, 3, 2, 1, 0]);
}

#[test]
fn without_a_cached_count_a_cause_s_uncached_tokens_are_a_marked_estimate() {
    use streamtap::unstable::record::{Prefix, PrefixVerdict};
    let prefix = Prefix { reusable_tokens: Some(2621), ..Prefix::new(PrefixVerdict::Unreported) };
    let caused =
        Interference { caused_ms: Micros::from_millis(600), victims: 2, ..Default::default() };
    let logs = Logs::new([Record {
        input_tokens: Some(3113),
        prefix: Some(prefix),
        interference: Some(caused),
        ..request(0, 100)
    }]);
    let cause = &logs.json("log")["interference"]["causes"][0];
    assert_eq!(
        json!([cause["uncached_tokens"], cause["uncached_tokens_estimated"]]),
        json!([492, true])
    );
    assert!(logs.run("log").stdout.contains(" ~492 "));
}
