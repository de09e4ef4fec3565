//! `streamtap report`, run as users run it.

mod breakdown;
mod export;
mod gate;
mod incidents;
#[cfg(target_os = "linux")]
mod large_logs;
mod limits;
mod merging;
mod objectives;
mod pauses;
mod views;
mod what_if;

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use streamtap::unstable::record::{Api, Micros, Note, Outcome, Record, TokenSource};
use tempfile::TempDir;

/// A completed request that began `second` seconds after 2026-01-01 and took one second.
fn request(second: u64, ttft_ms: u64) -> Record {
    let start = "2026-01-01T00:00:00Z".parse::<Timestamp>().unwrap();
    let start = start.checked_add(Duration::from_secs(second)).unwrap();
    Record {
        request_model: Some("m".into()),
        status: Some(200),
        streamed: true,
        outcome: Outcome::Completed,
        ttft_ms: Some(Micros::from_millis(ttft_ms)),
        tpot_ms: Some(Micros::from_millis(10)),
        duration_ms: Micros::from_millis(1000),
        input_tokens: Some(300),
        output_tokens: Some(60),
        token_source: Some(TokenSource::Usage),
        ..Record::new(Api::OpenAiChat, start, "pod".into(), "default".into())
    }
}

fn abandoned(waited_ms: u64) -> Record {
    Record {
        outcome: Outcome::Cancelled,
        ttft_ms: None,
        tpot_ms: None,
        output_tokens: None,
        duration_ms: Micros::from_millis(waited_ms),
        ..request(0, 0)
    }
}

fn noted(note: Note, record: Record) -> Record {
    Record { notes: [note].into_iter().collect(), ..record }
}

/// Requests whose TTFT is spread evenly over a tenth of `ttft_ms`.
fn steady(count: u64, ttft_ms: u64) -> impl Iterator<Item = Record> {
    (0..count).map(move |n| request(n, ttft_ms + n * ttft_ms / 10 / count))
}

struct Logs(TempDir);

struct Output {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Logs {
    /// Begins with a file named `log`, which is also every command's stdin.
    fn new(records: impl IntoIterator<Item = Record>) -> Self {
        Self(TempDir::new().unwrap()).with("log", records)
    }

    fn with(self, name: &str, records: impl IntoIterator<Item = Record>) -> Self {
        let lines = records.into_iter().map(|r| serde_json::to_string(&r).unwrap() + "\n");
        fs::write(self.0.path().join(name), lines.collect::<String>()).unwrap();
        self
    }

    fn command(&self, subcommand: &str, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_streamtap"));
        command.arg(subcommand).args(arguments.split_whitespace()).current_dir(self.0.path());
        command.stdin(File::open(self.0.path().join("log")).unwrap());
        command
    }

    fn run(&self, arguments: &str) -> Output {
        self.output("report", arguments)
    }

    fn output(&self, subcommand: &str, arguments: &str) -> Output {
        let output = self.command(subcommand, arguments).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Output { status: output.status.code().unwrap(), stdout, stderr }
    }

    fn json(&self, arguments: &str) -> Value {
        let output = self.run(&format!("--json {arguments}"));
        serde_json::from_str(&output.stdout).expect(&output.stderr)
    }
}

fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned()).collect()
}

#[test]
fn nulls_are_left_out_and_totals_add_up() {
    let guessed = Record { token_source: Some(TokenSource::Events), ..request(2, 600) };
    let records = [request(0, 100), request(3, 200), guessed, abandoned(2500)];
    let logs = Logs::new(records.clone());
    let overall = &logs.json("log")["overall"];
    let ttft = json!({"count": 3, "mean": 300.0, "p50": 200.0, "p90": 600.0, "p95": 600.0,
        "p99": 600.0, "max": 600.0});
    assert_eq!(overall["ttft_ms"], ttft);
    assert_eq!(overall["reasoning_ms"]["mean"], Value::Null);
    assert_eq!([&overall["requests"], &overall["abandoned_waits"]], [4, 1]);
    assert_eq!(overall["output_tokens_per_second"], 45.0);
    assert_eq!(overall["tokens"]["exact_share"], 2.0 / 3.0);

    let text = logs.run("-").stdout;
    assert!(text.contains("1,200 in, 180 out, 66.7% counted exactly"), "{text}");
}

#[test]
fn groups_and_filters_pick_the_right_requests() {
    let teams = [Some("a"), Some("b"), Some("b"), None];
    let logs = Logs::new(teams.into_iter().zip(0..).map(|(team, second)| Record {
        labels: team.map(|team| ("team".into(), team.into())).into_iter().collect(),
        ..request(second, 100)
    }));
    for key in ["label.team", "label:team", "team"] {
        let groups = &logs.json(&format!("log --by {key}"))["groups"];
        assert_eq!(each(groups, "/name"), json!(["b", "a", "(unlabelled)"]));
        assert_eq!(each(groups, "/requests"), json!([2, 1, 1]));
    }
    for (arguments, requests) in [
        ("log", 4),
        ("--where team=a --where team=b", 3),
        ("--where label.team!=b --where status=200", 2),
        ("--where team= --where api=openai.chat", 1),
        ("--since 2026-01-01T00:00:01Z --until 2026-01-01T01:00:03+01:00", 2),
    ] {
        let report = logs.json(&format!("log {arguments}"));
        assert_eq!(report["overall"]["requests"], requests, "{arguments}");
    }
}

#[test]
fn groups_are_capped_and_still_add_up() {
    let named = |n, record| Record { request_model: Some(format!("m{n}").into()), ..record };
    let failures = (0..2000).map(|n| named(n, abandoned(1)));
    let report = Logs::new(failures.chain([request(0, 100)])).json("log");
    let names = each(&report["groups"], "/name");
    assert_eq!((&names[0], &names[101]), (&json!("m"), &json!("(other)")));
    assert_eq!([&report["groups"][101]["requests"], &report["overall"]["requests"]], [1900, 2001]);
}

#[test]
fn warm_up_is_cut_by_start_time_even_from_stdin() {
    let records = || [5, 2, 9, 0, 2].map(|second| request(second, 100 + second));
    let logs = Logs::new(records()).with("old", records());
    let amounts =
        [("5s", 2, 105.0), ("2", 3, 105.0), ("0", 5, 102.0), ("50%", 2, 105.0), ("", 4, 102.0)];
    for (warmup, left, median) in amounts {
        let report = logs.json(&format!("- --skip-warmup {warmup} --baseline old"));
        for run in [&report["overall"], &report["baseline"]["overall"]] {
            assert_eq!((&run["requests"], &run["ttft_ms"]["p50"]), (&json!(left), &json!(median)));
        }
    }
}

#[test]
fn single_requests_are_listed_and_found() {
    let wanted = Record {
        request_id: Some("req-1".into()),
        response_id: Some("resp-1".into()),
        ..request(0, 700)
    };
    let trace = wanted.trace_id.to_string();
    let logs = Logs::new([request(0, 100), wanted, abandoned(5000), request(0, 300)]);
    let slowest = &logs.json("log --slowest 2 --slowest-by ttft")["slowest"];
    assert_eq!(each(slowest, "/ttft_ms"), json!([null, 700.0]));
    for id in ["req-1", "resp-1", &trace.to_uppercase()] {
        assert_eq!(
            each(&logs.json(&format!("log --id {id}"))["found"], "/trace_id"),
            json!([trace])
        );
    }
    assert!(logs.run("log --id req-1").stdout.contains("resp-1"));
}

#[test]
fn capacity_uses_uncached_tokens_or_else_bytes() {
    let cached = Record { cached_input_tokens: Some(290), in_flight: 4, ..request(0, 20) };
    let uncounted = Record { input_tokens: None, request_bytes: 3000, ..request(0, 70) };
    let capacity = &Logs::new([cached, request(0, 100), uncounted]).json("log")["capacity"];
    assert_eq!(each(&capacity["by_uncached_tokens"], "/to"), json!([128, 512]));
    assert_eq!(each(&capacity["by_uncached_tokens"], "/ttft_ms/p50"), json!([20.0, 100.0]));
    assert_eq!(each(&capacity["by_request_bytes"], "/from"), json!([2049]));
    assert_eq!(each(&capacity["by_in_flight"], "/tpot_ms/count"), json!([2, 1]));
}

#[test]
fn names_from_clients_stay_text() {
    let name = "<script>alert(1)</script>\x1b[2J\u{9b}\u{202E}\n\"";
    let named = |record| Record {
        request_model: Some(name.into()),
        request_id: Some(name.into()),
        labels: [("team".into(), name.into())].into(),
        ..record
    };
    let logs = Logs::new(steady(30, 100).map(named)).with("old", steady(30, 100));
    for view in ["--slowest 1", "--by team", "--baseline old", "--json --slowest 1"] {
        let text = logs.run(&format!("log --html page {view}")).stdout;
        let page = fs::read_to_string(logs.0.path().join("page")).unwrap();
        assert!(
            text.contains("<script>") && page.contains("&lt;script&gt;") && page.contains("<svg")
        );
        assert!(!page.contains("<script") && !page.contains("://") && !page.contains("NaN"));
        assert!(!(text + &page).contains(['\x1b', '\u{9b}', '\u{202E}']), "{view}");
    }
    assert_eq!(logs.json("log")["groups"][0]["value"], name);
}

#[test]
fn each_mistake_has_its_message_and_status() {
    let newer = Record { v: 2, ..request(0, 1) };
    let logs = Logs::new([request(0, 100)]).with("empty", []).with("newer", [newer]);
    for (arguments, status, message) in [
        ("missing", 1, "cannot read missing"),
        (".", 1, "cannot read ."),
        ("log empty", 1, "empty has no records"),
        ("newer", 1, "upgrade streamtap"),
        ("log --where model=x", 1, "no records of log match: none of 1 is left after --where\n"),
        ("log --where status", 2, "write it like outcome=completed"),
        ("log --where ttft>2", 2, "with its unit"),
        ("log --where model>2", 2, "model is not a number"),
        ("log --where status>ok", 2, "with a number"),
        ("log --where start>2026-01-01", 2, "--since"),
        ("log --slo-by model", 2, "--slo"),
        ("log --where label.taem!=x", 0, "warning: no record has a label named taem"),
        ("log --id x", 1, "no request has the id x"),
        ("log --html no/page", 1, "cannot write no/page"),
        ("log --html log", 2, "would overwrite a request log"),
        ("- --baseline -", 2, "only once"),
        ("log --by modle", 2, "named modle"),
        ("log --where outcome=done", 2, "outcome is one of completed"),
        ("log --slo ttft.p95<2", 2, "with its unit"),
        ("log --slo ttft<2s", 2, "like ttft.p95"),
        ("log --max-regression 10%", 2, "--baseline"),
        ("log --baseline log --max-regression 10", 2, "like 10%"),
    ] {
        let Output { status: found, stderr, .. } = logs.run(arguments);
        assert!(found == status && stderr.contains(message), "{arguments}: {found} {stderr}");
    }
}

#[test]
fn a_closed_pipe_leaves_the_verdict_alone() {
    let logs = Logs::new([request(0, 100)]);
    for (objective, status) in [("ttft.p50<1s", 0), ("ttft.p50<1ms", 1)] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = logs.command("report", &format!("log --slo {objective}"));
        let output = command.stdout(closed).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(status), vec![]));
    }
}
