//! `streamtap export`, for the formats that load generators replay.

use streamtap::unstable::record::{Finish, Prefix, PrefixVerdict, Session, SessionSource};

use super::*;

fn prompt(second: u64, tokens: u64) -> Record {
    let prefix = Prefix { reusable_tokens: Some(0), ..Prefix::new(PrefixVerdict::New) };
    Record { input_tokens: Some(tokens), prefix: Some(prefix), ..request(second, 100) }
}

fn sharing(earlier: &Record, shared: u64, record: Record) -> Record {
    let prefix = Prefix {
        reusable_tokens: Some(shared),
        shared_with: Some(earlier.span_id),
        ..Prefix::new(PrefixVerdict::Reused)
    };
    Record { prefix: Some(prefix), ..record }
}

/// Two turns of an inferred session, and between them a request with the same system prompt.
fn conversation() -> [Record; 3] {
    let first = Record { finish: Some(Finish::ToolCalls), ..prompt(0, 250) };
    let other = sharing(&first, 130, prompt(1, 200));
    let session = Session {
        id: first.span_id.to_string().into(),
        source: SessionSource::Inferred,
        thread: None,
        turn: 2,
        previous_span_id: Some(first.span_id),
        think_ms: Some(Micros::from_millis(2000)),
    };
    let second = Record { session: Some(session), ..sharing(&first, 250, prompt(3, 420)) };
    [second, other, first]
}

impl Logs {
    /// The lines of the trace, and stderr.
    fn export(&self, arguments: &str) -> (Value, String) {
        let output = self.output("export", &format!("--block-size 100 {arguments}"));
        assert_eq!(output.status, 0, "{}", output.stderr);
        let lines = output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        (lines.collect(), output.stderr)
    }
}

#[test]
fn mooncake_keeps_arrivals_lengths_and_whole_shared_blocks() {
    let (trace, summary) = Logs::new(conversation()).export("- --format mooncake");
    let line = |timestamp, input, ids: &[u64]| json!({"timestamp": timestamp, "input_length": input, "output_length": 60, "hash_ids": ids});
    let expected =
        [line(0, 250, &[0, 1, 2]), line(1000, 200, &[0, 3]), line(3000, 420, &[0, 1, 4, 5, 6])];
    assert_eq!(trace, json!(expected));
    assert!(
        summary.contains("aiperf profile --model m ") && summary.contains("--isl-block-size 100")
    );
    assert!(summary.contains("use a smaller --block-size") && !summary.contains("no prefix"));
}

#[test]
fn prefixes_are_shared_through_requests_that_are_not_exported() {
    let logs = Logs::new(conversation());
    let (trace, _) = logs.export("log --format mooncake --since 2026-01-01T00:00:01Z");
    assert_eq!(each(&trace, "/hash_ids"), json!([[0, 2], [0, 1, 3, 4, 5]]));
}

#[test]
fn weka_keeps_sessions_and_think_times() {
    let logs = Logs::new(conversation());
    let (traces, summary) = logs.export("log --format weka");
    let expected = json!({
        "id": "session-0000001", "models": ["m"], "block_size": 100, "hash_id_scope": "local",
        "requests": [
            {"t": 0.0, "type": "s", "model": "m", "in": 250, "out": 60, "hash_ids": [0, 1],
                "api_time": 1.0, "ttft": 0.1, "stop": "tool_use"},
            {"t": 3.0, "type": "s", "model": "m", "in": 420, "out": 60, "hash_ids": [0, 1, 2, 3],
                "api_time": 1.0, "ttft": 0.1, "think_time": 2.0},
        ],
    });
    assert_eq!((&traces[0], traces.as_array().unwrap().len()), (&expected, 2));
    assert!(summary.contains("one session from each file") && summary.contains("blocks of 64"));
    assert!(logs.output("export", "log --format weka").stdout.contains(r#""block_size":64"#));

    for _ in 0..2 {
        assert!(logs.export("log --format weka -o out").1.contains("--input-file out "));
    }
    let file = fs::read(logs.0.path().join("out/session-0000001.json")).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&file).unwrap(), expected);
    let fewer = logs.output("export", "log --format weka -o out --where input_tokens=200");
    assert!(fewer.status == 2 && fewer.stderr.contains("already holds session-0000002.json"));
}

#[test]
fn an_older_log_keeps_its_cached_share_and_gets_a_warning() {
    let old = |second, input, cached| Record {
        input_tokens: Some(input),
        cached_input_tokens: Some(cached),
        ..request(second, 100)
    };
    let logs = Logs::new([old(0, 200, 0), old(1, 400, 0), old(2, 300, 200), old(3, 500, 430)]);
    let (trace, summary) = logs.export("log --format mooncake");
    assert_eq!(
        each(&trace, "/hash_ids"),
        json!([[0, 1], [2, 3, 4, 5], [0, 1, 6], [2, 3, 4, 5, 7]])
    );
    assert!(summary.contains("warning: no prefix was recorded for 4 requests"), "{summary}");
}

#[test]
fn what_is_left_out_or_estimated_is_counted() {
    let logs = Logs::new([
        Record { request_bytes: 900, ..prompt(0, 300) },
        Record { input_tokens: None, request_bytes: 1500, ..abandoned(5) },
        Record { output_tokens: None, ..prompt(2, 100) },
        Record { api: Api::Embeddings, ..prompt(3, 10) },
        Record { outcome: Outcome::HttpError, ..prompt(3, 10) },
        prompt(3, u64::MAX),
    ]);
    let (trace, summary) = logs.export("log --format mooncake");
    assert_eq!(each(&trace, "/input_length"), json!([300, 500, 100]));
    assert_eq!(each(&trace, "/output_length"), json!([60, 1, 60]));
    for text in [
        "3 requests and left out 3",
        "embeddings",
        "refused",
        "implausibly",
        "body's size",
        "model's mean",
    ] {
        assert!(summary.contains(text), "{text}: {summary}");
    }
}

#[test]
fn bad_input_gets_the_same_messages_as_from_report() {
    let logs = Logs::new([request(0, 100)])
        .with("empty", [])
        .with("newer", [Record { v: 2, ..request(0, 1) }]);
    for input in
        ["missing", ".", "empty", "newer", "- -", "log --where model=x", "log --where modle=x"]
    {
        let [report, export] =
            [logs.run(input), logs.output("export", &format!("{input} --format weka"))];
        assert_ne!(export.status, 0, "{input}");
        assert_eq!((export.status, export.stderr), (report.status, report.stderr));
    }
    for arguments in ["--output log", "--block-size 0"] {
        assert_eq!(logs.output("export", &format!("log --format mooncake {arguments}")).status, 2);
    }
}

#[test]
fn speed_divides_the_gaps_between_arrivals() {
    let logs = Logs::new(steady(3, 100));
    let trace = logs.output("export", "log --format mooncake --speed 2.5").stdout;
    let lines: Value = trace.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()).collect();
    assert_eq!(each(&lines, "/timestamp"), json!([0, 400, 800]));
    for arguments in ["mooncake --speed 0", "mooncake --speed nan", "jsonl --speed 2"] {
        assert_eq!(logs.output("export", &format!("log --format {arguments}")).status, 2);
    }
}
