//! Signals, the drain, and one process taking over from another.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};
use serde_json::json;

use crate::support::*;

fn await_not_ready(proxy: &Streamtap) {
    eventually("/readyz to fail", || (proxy.admin_get("/readyz").status() == 503).then_some(()));
}

#[test]
fn a_stream_finishes_during_the_drain_and_new_connections_are_refused() {
    let server = RawServer::new();
    let mut proxy = Streamtap::in_front_of(server.addr);
    assert_eq!(proxy.admin_get("/readyz").status(), 200);
    assert!(server.try_accept().is_none(), "/readyz must not call the upstream");
    let (mut client, mut idle) = (proxy.connect(), proxy.connect());
    let mut upstream = server.begin_stream(&mut client);

    proxy.signal(SIGTERM);
    await_not_ready(&proxy);
    assert_eq!(proxy.admin_get("/healthz").status(), 200);
    idle.until_closed();
    assert!(TcpStream::connect(proxy.addr).is_err());
    upstream.finish_stream(&mut client);
    assert_eq!(proxy.wait().code(), Some(0));
    assert_eq!(proxy.record()["outcome"], "completed");
}

#[test]
fn during_the_delay_readiness_fails_but_requests_are_served() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).args(&["--shutdown-delay", "5m"]).start();
    proxy.signal(SIGTERM);
    await_not_ready(&proxy);
    let mut client = proxy.connect();
    server.begin_stream(&mut client).finish_stream(&mut client);
}

#[test]
fn a_reply_during_the_drain_tells_the_client_to_close() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    let mut upstream = server.take_chat(&mut client);
    proxy.signal(SIGTERM);
    proxy.await_stderr("to finish");
    await_not_ready(&proxy);
    upstream.send(STREAM_HEAD);
    assert_eq!(client.head().header("connection"), Some("close"));
}

#[test]
fn what_outlasts_the_drain_or_a_second_signal_is_aborted_with_a_record() {
    for (drain, second_signal) in [("100ms", None), ("5m", Some(SIGINT))] {
        let server = RawServer::new();
        let mut proxy = Launch::new(server.addr).args(&["--drain", drain]).start();
        let (mut streaming, mut waiting) = (proxy.connect(), proxy.connect());
        let _upstreams = [server.begin_stream(&mut streaming), server.take_chat(&mut waiting)];
        proxy.signal(SIGTERM);
        if let Some(signal) = second_signal {
            await_not_ready(&proxy);
            proxy.signal(signal);
        }
        assert_eq!(proxy.wait().code(), Some(0));
        assert_eq!(streaming.until_closed().0, b"", "an aborted stream gets no clean ending");
        let mut endings: Vec<_> =
            proxy.records(2).iter().map(|it| json!([it["outcome"], it["status"]])).collect();
        endings.sort_by_key(ToString::to_string);
        assert_eq!(endings, [json!(["aborted", 200]), json!(["aborted", null])]);
    }
}

#[test]
fn by_default_a_drain_waits_ten_minutes_logs_as_it_goes_and_says_what_is_left() {
    let server = RawServer::new();
    let mut proxy = Streamtap::in_front_of(server.addr);
    let (mut short, mut long) = (proxy.connect(), proxy.connect());
    let mut upstreams = [server.begin_stream(&mut short), server.begin_stream(&mut long)];
    proxy.signal(SIGTERM);
    proxy.await_stderr("(2) get 10m to finish");
    upstreams[0].finish_stream(&mut short);
    assert_eq!(proxy.record()["outcome"], "completed");
    proxy.await_stderr("still waiting for open requests (1); the oldest, to ");
    upstreams[1].finish_stream(&mut long);
    assert!(proxy.wait().success());
}

#[test]
fn a_stray_line_break_does_not_hold_the_drain() {
    let server = RawServer::new();
    let launch = Launch::new(server.addr).config("[timeouts]\nrequest_head = '1h'");
    let mut proxy = launch.start();
    let mut client = proxy.connect();
    server.begin_stream(&mut client).finish_stream(&mut client);
    proxy.record();
    client.send("\r\n");
    proxy.signal(SIGTERM);
    assert!(proxy.wait().success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_request_pipelined_into_a_drain_destroys_nothing_of_the_last_reply() {
    for replies_before_the_drain in [true, false] {
        let server = RawServer::new();
        let proxy = Streamtap::in_front_of(server.addr);
        let (mut client, mut witness) = (proxy.connect(), proxy.connect());
        socket2::SockRef::from(client.tcp()).set_recv_buffer_size(64 << 10).unwrap();
        let mut upstream = server.take_chat(&mut client);
        let body = "x".repeat(500_000);
        let mut reply = || {
            upstream.send(format!("HTTP/1.1 200 OK\r\nContent-Length: 500000\r\n\r\n{body}"));
            proxy.record();
        };
        if replies_before_the_drain {
            reply();
        }
        proxy.signal(SIGTERM);
        // By now the drain has closed what it takes for idle.
        witness.until_closed();
        if !replies_before_the_drain {
            reply();
        }
        client.post("/v1/chat/completions", CHAT_REQUEST);
        assert_eq!(client.response().text().len(), body.len());
    }
}

#[test]
fn sighup_reopens_the_log() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    let mut upstream = server.begin_stream(&mut client);
    std::fs::rename(proxy.path("requests.jsonl"), proxy.path("old.jsonl")).unwrap();
    proxy.signal(SIGHUP);
    eventually("a new log", || proxy.path("requests.jsonl").exists().then_some(()));
    upstream.finish_stream(&mut client);
    assert_eq!(proxy.record()["outcome"], "completed");
}

/// Passes `socket` as a service manager does: as descriptor 3.
fn activated(socket: &TcpListener, server: &RawServer) -> Streamtap {
    let line = "exec 3<&0 </dev/null; export LISTEN_FDS=1 LISTEN_PID=$$";
    let mut launch = Launch::after_shell(line, server.addr);
    launch.command.stdin(OwnedFd::from(socket.try_clone().unwrap()));
    launch.start()
}

#[test]
fn with_socket_activation_a_request_between_two_processes_waits_for_the_second() {
    let server = RawServer::new();
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut old = activated(&socket, &server);
    assert_eq!(old.addr, socket.local_addr().unwrap());
    old.stop();
    let mut client = old.connect();
    client.post("/v1/chat/completions", CHAT_REQUEST);
    let _new = activated(&socket, &server);
    assert_eq!(server.accept().request().text(), CHAT_REQUEST);
}

#[cfg(target_os = "linux")]
#[test]
fn with_port_reuse_new_versions_take_over_under_load_without_a_failed_request() {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

    /// Ends the load also when the test fails.
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    // Another proxy's admin address makes a quick upstream.
    let upstream = Streamtap::in_front_of(RawServer::new().addr);
    let start = |listen: &str| {
        Launch::new(upstream.admin).args(&["--reuse-port", "--listen", listen]).start()
    };
    let mut current = start("127.0.0.1:0");
    let address = current.addr;
    let (done, answered) = (AtomicBool::new(false), AtomicUsize::new(0));
    let await_traffic = || {
        let before = answered.load(SeqCst);
        eventually("traffic", || (answered.load(SeqCst) > before + 20).then_some(()));
    };
    std::thread::scope(|scope| {
        let _end_of_load = SetOnDrop(&done);
        for keep_alive in [false, false, true, true] {
            let (done, answered) = (&done, &answered);
            scope.spawn(move || {
                let mut client = Peer::connect(address);
                for _ in (0..20_000).take_while(|_| !done.load(SeqCst)) {
                    let response = client.get("/healthz");
                    assert_eq!(response.status(), 200);
                    answered.fetch_add(1, SeqCst);
                    if !keep_alive || response.header("connection") == Some("close") {
                        client = Peer::connect(address);
                    }
                }
            });
        }
        for _ in 0..3 {
            await_traffic();
            let next = start(&address.to_string());
            std::mem::replace(&mut current, next).stop();
        }
        // The last one is rolled back instead.
        start(&address.to_string()).stop();
    });
}
