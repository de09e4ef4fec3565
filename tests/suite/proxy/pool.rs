//! Connections are reused, but never in a way that loses a request.

use std::io::Read;
use std::thread;

use crate::support::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: h\r\n\r\n";

fn answer(upstream: &mut Peer, client: &mut Peer, headers: &str) {
    upstream.request();
    upstream.send(format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: 2\r\n\r\nok"));
    assert_eq!(client.response().text(), "ok");
}

#[test]
fn a_connection_is_reused_after_a_whole_response() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[timeouts]\npool_idle = '50s'").start();
    let mut client = proxy.connect();
    client.send(GET);
    let mut upstream = server.accept();
    for _ in 0..20 {
        answer(&mut upstream, &mut client, "");
        client.send(GET);
    }
    assert!(server.try_accept().is_none());
}

#[test]
fn a_connection_that_the_server_has_closed_is_not_used() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    for _ in 0..20 {
        client.send(GET);
        answer(&mut server.accept(), &mut client, "");
    }
}

#[test]
fn an_idle_connection_is_closed_before_the_server_would_close_it() {
    for (config, headers) in
        [("", ""), ("[timeouts]\npool_idle = '9m'", "Keep-Alive: timeout=1, max=5\r\n")]
    {
        let server = RawServer::new();
        let proxy = Launch::new(server.addr).config(config).start();
        let mut client = proxy.connect();
        client.send(GET);
        let mut upstream = server.accept();
        answer(&mut upstream, &mut client, headers);
        assert_eq!(upstream.until_closed(), (Vec::new(), false));
    }
    let default = streamtap::unstable::config::Timeouts::default().pool_idle;
    assert!(default.as_secs() < 5, "vLLM and SGLang close after 5 s");
}

#[test]
fn back_to_back_streams_survive_a_server_that_closes_after_each_without_saying() {
    let stream = format!("{STREAM_HEAD}{:x}\r\n{FINISH}\r\n0\r\n\r\n", FINISH.len());
    survive_silent_closes(&stream, FINISH);
}

fn survive_silent_closes(response: &str, body: &str) {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..300 {
                let mut upstream = server.accept();
                upstream.request();
                upstream.send(response);
                // The close comes just late enough for an eager pool to send into it.
                upstream.tcp().set_read_timeout(Some(std::time::Duration::from_millis(1))).unwrap();
                assert_eq!(upstream.tcp().read(&mut [0]).unwrap_or(0), 0, "reused too early");
            }
        });
        for _ in 0..300 {
            client.post("/v1/chat/completions", CHAT_REQUEST);
            assert_eq!(client.response().text(), body);
        }
    });
}

#[test]
fn connections_are_reused_after_streams_once_one_has_stayed_open() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[timeouts]\npool_idle = '1s'").start();
    let mut client = proxy.connect();
    let mut first = server.begin_stream(&mut client);
    first.finish_stream(&mut client);
    first.until_closed();

    let mut second = server.begin_stream(&mut client);
    second.finish_stream(&mut client);
    client.send(GET);
    answer(&mut second, &mut client, "");
}

#[test]
fn a_request_that_dies_on_a_reused_connection_is_not_sent_again() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[timeouts]\npool_idle = '50s'").start();
    let mut client = proxy.connect();
    client.send(GET);
    let mut upstream = server.accept();
    answer(&mut upstream, &mut client, "");
    client.send(GET);
    upstream.request();
    drop(upstream);
    assert_eq!(client.response().status(), 502);
    assert!(server.try_accept().is_none());
}

#[test]
fn reuse_returns_after_the_upstream_closes_an_idle_connection_as_a_reload_does() {
    let server = RawServer::new();
    let launch = Launch::new(server.addr).config("[timeouts]\npool_idle = '1s'");
    let proxy = launch.args(&["--log-level", "debug"]).start();
    let mut client = proxy.connect();
    client.send(GET);
    answer(&mut server.accept(), &mut client, "");
    proxy.await_stderr("the upstream closed an idle connection");

    // This connection shows, by staying open, that the server does not always close.
    client.send(GET);
    let mut second = server.accept();
    answer(&mut second, &mut client, "");
    second.until_closed();

    client.send(GET);
    let mut third = server.accept();
    for _ in 0..20 {
        answer(&mut third, &mut client, "");
        client.send(GET);
    }
    assert!(server.try_accept().is_none());
}

#[test]
fn a_run_of_server_errors_reuses_its_connection() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[timeouts]\npool_idle = '50s'").start();
    let mut client = proxy.connect();
    client.send(GET);
    let mut upstream = server.accept();
    for status in [503, 503, 502, 504, 529, 503] {
        upstream.request();
        upstream.send(format!("HTTP/1.1 {status} Busy\r\nContent-Length: 0\r\n\r\n"));
        assert_eq!(client.response().status(), status);
        client.send(GET);
    }
    upstream.request();
}

#[test]
fn back_to_back_requests_survive_a_server_that_closes_after_each_500_without_saying() {
    survive_silent_closes("HTTP/1.1 500 Error\r\nContent-Length: 2\r\n\r\nno", "no");
}

#[test]
fn bytes_that_follow_a_response_never_answer_the_next_request() {
    const STRAY: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray";
    let server = RawServer::new();
    for (length, body) in [(0, ""), (2, "ok")] {
        let proxy = Launch::new(server.addr).config("[timeouts]\npool_idle = '50s'").start();
        let mut client = proxy.connect();
        client.send([GET, GET].concat());
        let mut first = server.accept();
        first.request();
        first.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}{STRAY}"));
        assert_eq!(client.response().text(), body);
        answer(&mut server.accept(), &mut client, "");
        assert_eq!(first.until_closed().0, b"");
    }
}

/// The requests are pipelined, so each takes the connection as soon as it is idle.
#[test]
fn a_stream_that_directly_follows_whole_responses_is_relayed() {
    let server = RawServer::new();
    let launch = Launch::new(server.addr).config("[timeouts]\npool_idle = '50s'");
    let proxy = launch.args(&["--log-level", "debug", "--relay", "on"]).start();
    let mut client = proxy.connect();
    client.send([GET; 4].concat());
    let mut upstream = server.accept();
    (0..3).for_each(|_| answer(&mut upstream, &mut client, ""));
    upstream.request();
    upstream.send(format!("{STREAM_HEAD}2\r\nhi\r\n0\r\n\r\n"));
    assert_eq!(client.response().text(), "hi");
    proxy.await_stderr("body_path=\"relay\"");
}

#[test]
fn a_chunked_request_that_directly_follows_an_http10_response_keeps_its_body() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[timeouts]\npool_idle = '50s'").start();
    let mut client = proxy.connect();
    let chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    client.send([GET, chunked].concat());
    let mut upstream = server.accept();
    upstream.request();
    upstream.send("HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok");
    let request = upstream.request();
    assert_eq!([&request.first_line, &request.text()], ["POST / HTTP/1.1", "hi"]);
}
