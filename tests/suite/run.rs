//! `streamtap run`, around a shell. The test itself sends what the program would.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::cli::run;
use crate::support::{Peer, RawServer};

const STREAMTAP: &str = env!("CARGO_BIN_EXE_streamtap");
const PRINT_URL: &str = "echo $OPENAI_BASE_URL";

struct Measured {
    child: Child,
    /// The base URL that the program got.
    url: String,
}

impl Measured {
    fn start(options: &[&str], variables: &[(&str, &str)], script: &str) -> Self {
        let mut command = Command::new(STREAMTAP);
        command.arg("run").args(options).args(["--", "/bin/sh", "-c", script]);
        command.process_group(0).env_clear().envs(variables.iter().copied());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, mut url) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        Self { child, url: url.trim().into() }
    }

    fn connect(&self) -> Peer {
        let address: SocketAddr = self.url.split('/').nth(2).unwrap().parse().unwrap();
        Peer::connect(address)
    }

    /// Gives the program a line of input, and waits for the end.
    fn finish(mut self) -> (Option<i32>, String, String) {
        self.child.stdin.take().unwrap().write_all(b"typed\n").ok();
        let Output { status, stdout, stderr } = self.child.wait_with_output().unwrap();
        (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }
}

#[test]
fn the_program_keeps_its_streams_and_status_and_loses_no_record() {
    let (server, folder) = (RawServer::new(), tempfile::tempdir().unwrap());
    let (url, log) = (format!("http://{}/v1", server.addr), folder.path().join("log"));
    let script = format!("{PRINT_URL}; read line; echo $line; echo own >&2; exit 7");
    let options = ["--log", log.to_str().unwrap()];
    let program = Measured::start(&options, &[("OPENAI_BASE_URL", &url)], &script);
    assert!(program.url != url && program.url.ends_with("/v1"), "{}", program.url);
    assert!(server.try_accept().is_none(), "the upstream was contacted unasked");

    let mut client = program.connect();
    server.begin_stream(&mut client).finish_stream(&mut client);
    // A failure makes streamtap warn, which must wait until the program has ended.
    let mut failing = program.connect();
    server.take_chat(&mut failing).reset();
    assert_eq!(failing.response().status(), 502);
    let mut last = program.connect();
    let _open = server.begin_stream(&mut last);
    drop((client, failing, last));

    let (status, stdout, stderr) = program.finish();
    assert_eq!((status, stdout.as_str()), (Some(7), "typed\n"));
    assert!(stderr.starts_with("own\n") && stderr.contains("streamtap saw 3 requests"), "{stderr}");
    assert!(["stop", "cancelled", "Findings"].iter().all(|it| stderr.contains(it)), "{stderr}");
    assert_eq!(std::fs::read_to_string(log).unwrap().lines().count(), 3);
}

#[test]
fn a_reply_that_was_not_streamed_is_pointed_out() {
    let server = RawServer::new();
    let upstream = ["--upstream", &server.addr.to_string()];
    let program = Measured::start(&upstream, &[], &format!("{PRINT_URL}; read line"));
    let mut client = program.connect();
    client.post("/v1/chat/completions", r#"{"model":"m","messages":[]}"#);
    let mut reply = server.accept();
    reply.request();
    let body = r#"{"choices":[{"index":0,"message":{"content":"a"},"finish_reason":"stop"}]}"#;
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json";
    reply.send(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    assert_eq!(client.response().text(), body);
    let (_, _, stderr) = program.finish();
    assert!(stderr.contains("1 reply was not streamed"), "{stderr}");
}

#[test]
fn a_signal_to_streamtap_reaches_the_program() {
    let script =
        format!("trap 'echo trapped; exit 3' TERM; {PRINT_URL}; while :; do read line; done");
    let mut program = Measured::start(&[], &[], &script);
    kill(Pid::from_raw(program.child.id() as i32), Signal::SIGTERM).unwrap();
    let _open = program.child.stdin.take();
    let Output { status, stdout, stderr } = program.child.wait_with_output().unwrap();
    assert_eq!((status.code(), &stdout[..]), (Some(3), &b"trapped\n"[..]));
    assert!(String::from_utf8(stderr).unwrap().contains("streamtap saw no request"));
}

#[test]
fn a_signal_to_the_whole_group_reaches_the_program_once() {
    let traps = "trap 'echo term' TERM; trap 'exit 0' USR1";
    let script = format!("{traps}; {PRINT_URL}; while :; do read line; done");
    let mut program = Measured::start(&[], &[], &script);
    let (streamtap, _open) = (Pid::from_raw(program.child.id() as i32), program.child.stdin.take());
    let mut lines = BufReader::new(program.child.stdout.take().unwrap()).lines();
    killpg(streamtap, Signal::SIGTERM).unwrap();
    assert_eq!(lines.next().unwrap().unwrap(), "term");
    // It is passed on after any second SIGTERM would have been.
    kill(streamtap, Signal::SIGUSR1).unwrap();
    assert_eq!(lines.count(), 0);
    assert!(program.child.wait().unwrap().success());
}

#[test]
fn the_status_is_what_a_shell_would_report() {
    for (command, status, message) in [
        (&["/bin/sh", "-c", "kill -KILL $$"][..], 137, "saw no request"),
        (&["no-such-program"], 127, "there is no program named no-such-program"),
        (&["/dev/null"], 126, "cannot run /dev/null"),
        (&["--log=-", "/bin/sh"], 2, "stdout is the program's"),
        (&["--upstream=ftp://host", "/bin/sh"], 2, "--upstream: the scheme"),
    ] {
        let ran = run(&[&["run"], command].concat(), &[]);
        assert_eq!(ran.status, status, "{}", ran.stderr);
        assert!(ran.stderr.contains(message) && ran.stdout.is_empty(), "{}", ran.stderr);
    }
}

#[test]
fn the_program_inherits_ignored_signals_and_limits() {
    let inner = "kill -HUP $$; ulimit -Sn";
    let outer = format!("trap '' HUP; ulimit -Sn 200; exec \"$0\" run -- /bin/sh -c '{inner}'");
    let output = Command::new("sh").args(["-c", &outer, STREAMTAP]).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"200\n"[..]));
}
