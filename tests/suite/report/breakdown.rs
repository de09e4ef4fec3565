//! The breakdown of stored logs: in a report, in a comparison and in an export.

use super::*;

/// A stream of 800 ms that waited for this long before its prefill of 50 ms.
fn after_waiting(second: u64, queue_ms: u64) -> Record {
    let at = |millis| Some(Micros::from_millis(queue_ms + millis));
    Record {
        upload_ms: Some(Micros::ZERO),
        ttft_ms: at(50),
        last_output_ms: at(800),
        duration_ms: at(800).unwrap(),
        ..request(second, 0)
    }
}

/// One request at a time for half a minute, and then three at once on a server with one slot.
fn calm_and_then_queued() -> impl Iterator<Item = Record> {
    let calm = (0..30).map(|second| after_waiting(second, 0));
    calm.chain((0..10).flat_map(|n| [0, 800, 1600].map(|queue| after_waiting(30 + 3 * n, queue))))
}

#[test]
fn a_report_says_where_the_time_went_and_since_when() {
    let logs = Logs::new(calm_and_then_queued());
    let report = logs.json("log");
    let time = ["queue", "prefill", "decode", "load"].map(|part| &report["time"][part]);
    assert_eq!(json!(time), json!([24.0, 3.0, 45.0, null]));
    let keys = ["kind", "requests", "seconds", "since", "limit", "slots"];
    assert_eq!(
        json!(keys.map(|key| &report["findings"][0][key])),
        json!(["queueing", 20, 24.0, "2026-01-01T00:00:30Z", "slots", 1])
    );
    assert_eq!(each(&report["changes"], "/at"), json!(["2026-01-01T00:00:30Z"]));
    for form in ["", "--html -"] {
        let text = logs.run(&format!("log {form}")).stdout;
        assert!(text.contains("Where the time went") && text.contains("TTFT rose 17 times"));
    }
}

#[test]
fn a_comparison_says_which_part_grew() {
    let logs = Logs::new(calm_and_then_queued());
    let arguments = "log --baseline-until 2026-01-01T00:00:30Z";
    let report = logs.json(arguments);
    let requests = [&report["baseline"]["overall"]["requests"], &report["overall"]["requests"]];
    assert_eq!(requests, [30, 30]);
    let changes = ["queue", "decode"].map(|part| &report["comparison"]["time"][part]["change_ms"]);
    assert_eq!(changes, [800.0, 0.0]);
    let text = logs.run(arguments).stdout;
    assert!(text.contains("The largest part of that is queue, with 800 ms."), "{text}");
}

#[test]
fn an_export_holds_the_selected_records_with_their_breakdown() {
    let logs = Logs::new(calm_and_then_queued());
    let exported = logs.output("export", "log --format jsonl --where finding=queueing").stdout;
    let records: Vec<Value> =
        exported.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(records.len(), 20);
    assert_eq!(each(&json!(records[..2]), "/breakdown/queue_ms"), json!([800.0, 1600.0]));
    assert_eq!(records[1]["breakdown"]["queued_behind"], records[0]["span_id"]);
    assert_eq!(records[1]["breakdown"]["queue_source"], "estimated");
    assert_eq!(records[1]["notes"], json!(["queued"]));
}
