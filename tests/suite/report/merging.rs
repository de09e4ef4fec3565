//! The same records give the same report, however they are cut up and handed over.

use std::io::Write;

use streamtap::unstable::record::{Prefix, PrefixVerdict, Session, SessionSource};

use super::*;

/// What one of two sidecars logs, when each session has its first turn on 0 and its second on 1.
pub fn sidecar(number: u64, sessions: u64) -> impl Iterator<Item = Record> {
    (0..sessions).map(move |session| Record {
        instance: format!("sidecar-{number}").into(),
        pid: Some(1),
        input_tokens: Some(8000 + 100 * number),
        cached_input_tokens: Some(0),
        session: Some(Session {
            id: format!("session-{session}").into(),
            source: SessionSource::Header,
            thread: None,
            turn: 1,
            previous_span_id: None,
            think_ms: None,
        }),
        prefix: Some(Prefix::new(PrefixVerdict::New)),
        ..request(4 * session + 2 * number, 800)
    })
}

fn joined(logs: &Logs, names: [&str; 2]) -> Vec<u8> {
    names.map(|name| fs::read(logs.0.path().join(name)).unwrap()).concat()
}

fn through_a_pipe(mut command: Command, bytes: &[u8]) -> std::process::Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that fails stops reading.
    child.stdin.take().unwrap().write_all(bytes).ok();
    child.wait_with_output().unwrap()
}

fn figures(mut report: Value) -> Value {
    let keys = report.as_object_mut().unwrap();
    keys.retain(|key, _| !["files", "repeated_records"].contains(&&**key));
    report
}

#[test]
fn a_pipe_one_file_and_several_files_give_the_same_report() {
    // The larger is too long for the pipe to be held in memory.
    for sessions in [30, 500] {
        let logs = Logs::new(sidecar(0, sessions)).with("other", sidecar(1, sessions));
        let expected = figures(logs.json("log other --sessions"));
        assert_eq!(expected["findings"][0]["kind"], "other_replica");
        assert_eq!(expected["sessions"][0]["turns"], 2);

        let bytes = joined(&logs, ["other", "log"]);
        fs::write(logs.0.path().join("both"), &bytes).unwrap();
        assert_eq!(figures(logs.json("both --sessions")), expected);
        for pipe in ["-", "/dev/stdin"] {
            let command = logs.command("report", &format!("{pipe} --sessions --json"));
            let report = serde_json::from_slice(&through_a_pipe(command, &bytes).stdout);
            assert_eq!(figures(report.unwrap()), expected, "{pipe}");
        }
    }
}

#[test]
fn logs_longer_than_the_replay_holds_are_merged_by_time() {
    let logs = Logs::new(sidecar(1, 4200).chain(sidecar(0, 4200)));
    let output = logs.output("export", "log --format jsonl --since 2026-01-01T04:30:00Z");
    let records = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap());
    let records: Vec<Record> = records.collect();
    assert_eq!(records.len(), 300);
    assert!(records.is_sorted_by_key(|record| record.start));
    for pair in records.chunks(2) {
        assert_eq!(pair[1].session.as_ref().unwrap().previous_span_id, Some(pair[0].span_id));
    }
}

#[test]
fn a_record_that_is_given_twice_counts_once() {
    let records: Vec<_> = steady(50, 100).collect();
    let logs = Logs::new(records.clone()).with("tail", records[40..].to_vec());
    fs::write(logs.0.path().join("twice"), joined(&logs, ["log", "log"])).unwrap();
    let once = figures(logs.json("log --skip-warmup 5"));
    for (files, repeated) in [("log log", 50), ("twice", 50), ("log -", 50), ("tail log", 10)] {
        let report = logs.json(&format!("{files} --skip-warmup 5"));
        assert_eq!(report["repeated_records"], repeated, "{files}");
        assert_eq!(figures(report), once, "{files}");
        assert!(logs.run(files).stderr.contains(&format!("repeat others, {repeated} in all")));
    }
}

#[test]
fn only_a_long_pipe_needs_a_temporary_directory() {
    let logs = Logs::new(steady(1500, 100)).with("short", steady(10, 100));
    let run = |arguments, names| {
        let mut command = logs.command("report", arguments);
        command.env("TMPDIR", logs.0.path().join("missing"));
        through_a_pipe(command, &joined(&logs, names))
    };
    assert!(run("log", ["short", "short"]).status.success());
    assert!(run("-", ["short", "short"]).status.success());
    let refused = run("-", ["log", "short"]);
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("set TMPDIR"));
}
