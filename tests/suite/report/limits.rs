//! A report that reaches one of its limits says so.

use super::*;

fn of_model(model: u64, record: Record) -> Record {
    Record { request_model: Some(format!("m{model}").into()), ..record }
}

#[test]
fn a_late_group_among_many_still_misses_its_objective() {
    let ttft = |n| if n == 1399 { 900 } else { 100 };
    let refused = Record { outcome: Outcome::Unreachable, ttft_ms: None, ..request(1500, 0) };
    let healthy = || (0..1500).map(|n| of_model(n, request(n, 100)));
    let logs = Logs::new((0..1500).map(|n| of_model(n, request(n, ttft(n)))))
        .with("dead", healthy().chain([of_model(1500, refused)]))
        .with("healthy", healthy());
    for (log, miss) in [("log", Some("m1399")), ("dead", Some("m1500")), ("healthy", None)] {
        let output =
            logs.run(&format!("{log} --by api --slo ttft.p95<500ms --slo-by model --json"));
        assert_eq!(output.status, i32::from(miss.is_some()), "{log}");
        assert!(miss.is_none_or(|model| output.stderr.contains(model)), "{}", output.stderr);
    }
}

#[test]
fn objectives_do_not_pass_for_groups_that_found_no_room() {
    let logs = Logs::new((0..10_002).map(|n| of_model(n, request(n, 100))));
    let output = logs.run("log --by api --slo ttft.p95<500ms --slo-by model --brief");
    assert_eq!(output.status, 1);
    assert!(output.stdout.contains("not judged for 2 requests: model has more than 10,000 values"));
}

#[test]
fn a_comparison_says_that_some_groups_are_not_compared() {
    let failures = || (0..101).map(|n| of_model(n, abandoned(1)));
    let output = Logs::new(failures()).with("old", failures()).run("log --baseline old --json");
    assert!(output.stderr.contains("model has too many values"), "{}", output.stderr);
}

#[test]
fn json_says_what_its_lists_leave_out() {
    let same_id = |record| Record { request_id: Some("id".into()), ..record };
    let output = Logs::new(steady(1003, 100).map(same_id)).run("log --id id --json");
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(report["unlisted_requests"], json!({"sessions": 0, "turns": 0, "found": 3}));
    assert_eq!(output.stderr, "warning: 3 more have this id; narrow the search.\n");
}

#[test]
fn slowest_is_refused_only_when_the_list_would_be_too_long() {
    let logs = Logs::new(steady(20_001, 100)).with("short", steady(3, 100));
    assert_eq!(logs.json("short --slowest 100000")["slowest"].as_array().unwrap().len(), 3);
    let Output { status, stdout, stderr } = logs.run("log --slowest 100000");
    assert!(status == 2 && stdout.is_empty() && stderr.contains("at most 20000"), "{stderr}");
}
