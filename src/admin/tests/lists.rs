//! Which requests the page lists, and what it says about them.

use super::super::retention::MAX_RECORDS;
use super::*;
use crate::record::{ErrorInfo, Finish, Interval, Note};

fn listed_models(view: &Value) -> Vec<&str> {
    let rows = view["recent"]["rows"].as_array().unwrap();
    rows.iter().map(|row| row["record"]["request_model"].as_str().unwrap()).collect()
}

fn ended(model: &str, outcome: Outcome) -> Record {
    Record { outcome, request_stream: Some(true), ..record(model, None) }
}

#[test]
fn rare_requests_outlast_any_amount_of_common_ones() {
    let admin = admin();
    let now = at(&admin, 1);
    let noted = |model, note| {
        let mut record = record(model, Some(1));
        record.notes.insert(note);
        record
    };
    add(&admin, now, &record("quiet", Some(1)), &[]);
    for _ in 0..19 {
        add(&admin, now, &ended("busy", Outcome::Truncated), &[]);
    }
    add(&admin, now, &noted("busy", Note::Repetition), &[]);
    for _ in 0..2 * MAX_RECORDS {
        add(&admin, now, &record("busy", Some(1)), &[]);
        add(&admin, now, &noted("busy", Note::Coalesced), &[]);
        add(&admin, now, &ended("busy", Outcome::Cancelled), &[]);
    }
    let matching = |query| view(&admin, 2, query)["recent"]["matching"].as_u64().unwrap();
    assert_eq!(matching(""), MAX_RECORDS as u64);
    assert_eq!(matching("outcome=error"), 19);
    assert_eq!(matching("note=broken"), 1);
    assert_eq!(matching("model=quiet"), 1);
    let healthy = matching("outcome=completed") - matching("note=coalesced");
    assert!(matching("note=coalesced") > 3 * healthy);
}

#[test]
fn endless_kinds_of_failure_stay_within_the_bound() {
    let admin = admin();
    for n in 0..MAX_RECORDS + 100 {
        let failed = Record { status: Some(n as u16), ..record("a", None) };
        add(&admin, at(&admin, 1), &failed, &[]);
    }
    let recent = &view(&admin, 2, "limit=99999")["recent"];
    assert_eq!(recent["matching"], MAX_RECORDS);
    assert_eq!(recent["rows"][MAX_RECORDS - 1]["record"]["status"], 100);
}

#[test]
fn a_record_that_stays_is_copied_and_still_listed_once() {
    let (admin, original) = (admin(), Arc::new(record("a", Some(1))));
    admin.history.add(at(&admin, 1), original.clone(), &[]);
    assert_eq!(listed_models(&view(&admin, 6, "sort=ttft")), ["a"]);
    assert_eq!(Arc::strong_count(&original), 1);
}

#[test]
fn lists_keep_to_the_period() {
    let admin = admin();
    add(&admin, at(&admin, 6), &record("old", Some(6000)), &[]);
    add(&admin, at(&admin, 360), &record("new", Some(1)), &[]);
    for query in ["", "sort=duration", "window=60&sort=ttft"] {
        assert_eq!(listed_models(&view(&admin, 366, query)), ["new"], "{query}");
    }
    assert_eq!(listed_models(&view(&admin, 366, "window=900&sort=duration")), ["old", "new"]);
    // A paused page keeps the period and the requests that it had.
    assert_eq!(listed_models(&view(&admin, 366, "since=0&until=1")), ["old"]);

    let much_later = view(&admin, 9000, "window=3600");
    assert_eq!((&much_later["idle"], listed_models(&much_later).len()), (&json!(false), 0));
}

#[test]
fn each_filter_selects_its_requests() {
    let admin = admin();
    let mut wanted = record("wanted", Some(1));
    wanted.trace_id = TraceId(0xabc0_0000_0000_0000_0000_0000_0000_0001);
    wanted.finish = Some(Finish::Length);
    wanted.client = Some("curl/8".into());
    wanted.response_id = Some("chatcmpl-XyZ".into());
    wanted.labels.insert("team".into(), "a=b c".into());
    wanted.notes.insert(Note::NoAnswer);
    add(&admin, at(&admin, 1), &wanted, &[]);
    add(&admin, at(&admin, 1), &record("other", None), &[]);

    for query in [
        "outcome=completed",
        "note=no_answer",
        "note=broken",
        "finish=length",
        "client=curl%2F8",
        "label=team%3Da%3Db+c",
        "id=+CHATCMPL-xyz+&outcome=error&model=other",
        &format!("id={}", wanted.span_id),
        &format!("id=00-{}-00f067aa0ba902b7-01", wanted.trace_id),
    ] {
        assert_eq!(listed_models(&view(&admin, 2, query)), ["wanted"], "{query}");
    }
    assert!(listed_models(&view(&admin, 2, "outcome=x")).is_empty());
    let all = view(&admin, 2, "");
    assert_eq!(all["recent"]["labels"], json!(["team=a=b c"]));
    assert_eq!(all["recent"]["clients"], json!(["curl/8"]));
    assert_eq!(all["total"]["finishes"], json!({"length": 1}));
    assert_eq!(all["total"]["broken"], 1);
}

#[test]
fn a_wait_that_was_cut_short_is_a_lower_bound() {
    let admin = admin();
    let duration_ms = Micros::from_millis(12_000);
    let (at_ms, length) = (Micros::from_millis(100), Micros::from_millis(11_900));
    let waited = Record { duration_ms, ..ended("waited", Outcome::Cancelled) };
    let mut hung = Record {
        ttft_ms: Some(at_ms),
        first_answer_ms: Some(at_ms),
        worst_stall: Some(Interval { at: at_ms, length }),
        ..waited.clone()
    };
    hung.notes.insert(Note::Stalled);
    let error = ErrorInfo { kind: None, code: Some("connection_refused".into()) };
    let refused = Record { error: Some(error), ..ended("refused", Outcome::Unreachable) };
    for record in [refused.clone(), refused, waited, hung] {
        add(&admin, at(&admin, 1), &Record { span_id: SpanId::random(), ..record }, &[]);
    }

    let seen = view(&admin, 2, "");
    let bounds = [0, 1, 2].map(|row| seen["recent"]["rows"][row]["at_least"].clone());
    let never_began = json!({"ttft_ms": 12_000.0, "first_answer_ms": 12_000.0});
    assert_eq!(bounds, [json!({"worst_gap_ms": 11_900.0}), never_began, json!({})]);
    assert_eq!(seen["total"]["abandoned"], 1);
    assert_eq!(listed_models(&view(&admin, 2, "outcome=abandoned")), ["waited"]);
    let mut causes = seen["causes"].as_array().unwrap().iter();
    let cause = causes.find(|it| it[0]["outcome"] == "unreachable").unwrap();
    assert_eq!((&cause[0]["error"]["code"], &cause[1]), (&json!("connection_refused"), &json!(2)));
}

#[test]
fn findings_follow_the_model_and_period_and_open_their_requests() {
    let admin = admin();
    add(&admin, at(&admin, 1), &record("a", None), &[]);
    add(&admin, at(&admin, 7), &record("a", None), &[]);
    add(&admin, at(&admin, 7), &record("b", Some(100)), &[]);
    let all = view(&admin, 10, "finding=errors");
    assert_eq!([&all["findings"][0]["requests"], &all["recent"]["matching"]], [2, 2]);
    for (second, query) in [(10, "model=b"), (200, "window=60")] {
        assert_eq!(view(&admin, second, query)["findings"], json!([]), "{query}");
    }
}
