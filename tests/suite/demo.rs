//! `streamtap demo`, through the real binary.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use streamtap::unstable::simulate::client;

use crate::cli::run;

const DEMO: [&str; 4] = ["demo", "--listen=0", "--admin-listen=off", "--log=-"];

/// Ends with its test, whatever that comes to.
struct Demo(Child);

impl Demo {
    fn start() -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_streamtap"));
        // The duration is only the test's deadline.
        command.args(DEMO).args(["--quiet", "--duration=5m"]).env_clear();
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn kinds(record: &Value) -> Vec<String> {
    let text = |key: &str| record[key].as_str().unwrap_or_default();
    let mut kinds = vec![
        text("outcome").to_owned(),
        format!("{}_{}", text("outcome"), text("ended_in")),
        text("request_model").to_owned(),
        text("token_source").to_owned(),
        format!("streamed_{}", record["streamed"]),
    ];
    let lists = ["notes", "finish_reasons"].map(|key| record[key].as_array().unwrap());
    kinds.extend(lists.into_iter().flatten().map(|name| name.as_str().unwrap().to_owned()));
    for figure in
        ["/reasoning_ms", "/cached_input_tokens", "/server/queue_ms", "/server/prefill_ms"]
    {
        kinds.extend(
            record.pointer(figure).unwrap().as_f64().filter(|&n| n > 0.0).map(|_| figure.into()),
        );
    }
    for name in ["/labels/team", "/prefix/verdict", "/session/source"] {
        kinds.extend(record.pointer(name).and_then(Value::as_str).map(String::from));
    }
    kinds
}

#[test]
fn the_demo_shows_every_kind_of_request_and_sums_up_after_ctrl_c() {
    let wanted = "completed http_error stream_error cancelled_waiting cancelled_reasoning stalled \
        tool_calls demo-reasoner-32b demo-coder-14b demo-chat-8b usage events streamed_false \
        /reasoning_ms /cached_input_tokens /server/queue_ms /server/prefill_ms search support \
        queued reused prompt_changed header inferred";
    let mut missing: BTreeSet<_> = wanted.split(' ').map(String::from).collect();
    let mut demo = Demo::start();
    let mut records = BufReader::new(demo.0.stdout.take().unwrap()).lines();
    while !missing.is_empty() {
        let line = records.next().unwrap_or_else(|| panic!("never saw {missing:?}")).unwrap();
        for kind in kinds(&serde_json::from_str(&line).unwrap()) {
            assert!(!matches!(&*kind, "unknown_field" | "unparsed_event" | "malformed"), "{line}");
            missing.remove(&kind);
        }
    }

    kill(Pid::from_raw(demo.0.id() as i32), Signal::SIGINT).unwrap();
    records.for_each(|line| assert!(!line.unwrap().contains("aborted")));
    let mut stderr = String::new();
    demo.0.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
    assert!(demo.0.wait().unwrap().success());
    let (_, summary) = stderr.split_once("Summary of the simulated traffic").unwrap();
    assert!(summary.contains("demo-reasoner-32b"), "{summary}");
    let (_, findings) = summary.split_once("\nFindings\n  1. ").unwrap();
    assert!(findings.lines().count() < 23, "they must fit a small terminal: {summary}");
    assert!(!stderr.contains("hint:"), "{stderr}");
}

#[tokio::test]
async fn the_printed_request_works() {
    let mut demo = Demo::start();
    let mut lines = BufReader::new(demo.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let curl = lines.find(|line| line.contains("curl -N")).unwrap();
    let (_, url) = curl.split_once("http://").unwrap();
    let (address, _) = url.split_once("/v1/chat/completions ").unwrap();
    let body = serde_json::from_str(curl.rsplit('\'').nth(1).unwrap()).unwrap();

    let request = client::post("/v1/chat/completions", &body);
    let reply = client::send(address.parse().unwrap(), request).await.unwrap();
    let text = reply.text().await.unwrap();
    assert!(text.contains(r#""reasoning":"#) && text.ends_with("data: [DONE]\n\n"), "{text}");
}

#[test]
fn the_demo_ends_by_itself_and_keeps_stderr_json_when_asked() {
    let ran = run(&[&DEMO[..], &["--duration=300ms", "--diagnostics=json"]].concat(), &[]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    for line in ran.stderr.lines().chain(ran.stdout.lines()) {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|line| line.is_object()), "{line}");
    }
    assert!(ran.stderr.lines().last().unwrap().contains("Summary of the simulated traffic"));
}
