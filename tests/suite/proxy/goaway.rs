//! A request that crosses an HTTP/2 upstream's `GOAWAY` runs once, or is reported as not run.

use std::thread;

use super::http2_frames::{HTTP2_UPSTREAM, frame};
use crate::support::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// The server's end of an HTTP/2 connection that carries one request, as stream 1.
struct FrameServer(Peer);

impl FrameServer {
    fn accept(server: &RawServer) -> Self {
        let mut peer = server.accept();
        assert_eq!(peer.exactly(24), b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        // A hundred streams, and windows of 4 MiB.
        peer.send(frame(SETTINGS, 0, 0, &[0, 3, 0, 0, 0, 100, 0, 4, 0, 64, 0, 0]));
        peer.send(frame(WINDOW_UPDATE, 0, 0, &[0, 64, 0, 0]));
        Self(peer)
    }

    /// Reads the request's body to its end, or until it has `enough`.
    fn read_body(&mut self, enough: usize) -> String {
        let mut body = Vec::new();
        loop {
            let head = self.0.exactly(9);
            let payload =
                self.0.exactly(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize);
            if head[3] == DATA {
                body.extend(payload);
            }
            if body.len() >= enough || head[3] <= HEADERS && head[4] & END_STREAM != 0 {
                return String::from_utf8(body).unwrap();
            }
        }
    }

    fn go_away(&mut self, last_stream: u8, error_code: u8) {
        self.0.send(frame(GOAWAY, 0, 0, &[0, 0, 0, last_stream, 0, 0, 0, error_code]));
    }

    fn respond(&mut self) {
        // The eighth entry of HPACK's static table is `:status: 200`.
        self.0.send(frame(HEADERS, END_STREAM | END_HEADERS, 1, &[0x88]));
    }
}

fn start() -> (RawServer, Streamtap, Peer) {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config(HTTP2_UPSTREAM).start();
    let client = proxy.connect();
    (server, proxy, client)
}

#[track_caller]
fn assert_fails_as(outcome: &str, (server, proxy, mut client): (RawServer, Streamtap, Peer)) {
    let response = client.response();
    assert_eq!((response.status(), response.header("x-streamtap-error")), (502, Some(outcome)));
    assert_eq!(proxy.record()["outcome"], outcome);
    assert!(server.try_accept().is_none());
}

#[test]
fn an_unprocessed_request_is_sent_again_and_measured_once() {
    for body in ["", CHAT_REQUEST, &"x".repeat(64 << 10)] {
        let (server, proxy, mut client) = start();
        thread::scope(|scope| {
            scope.spawn(|| client.post("/v1/chat/completions", body));
            let mut first = FrameServer::accept(&server);
            assert!(first.read_body(usize::MAX) == body);
            first.go_away(0, 0);
            let mut second = FrameServer::accept(&server);
            assert!(second.read_body(usize::MAX) == body);
            second.respond();
            assert_eq!(proxy.record()["request_bytes"], body.len());
        });
        assert_eq!(client.response().status(), 200);
    }
}

#[test]
fn the_proxy_closes_an_idle_connection_without_waiting_for_another_request() {
    let (server, _proxy, mut client) = start();
    client.post("/v1/chat/completions", CHAT_REQUEST);
    let mut upstream = FrameServer::accept(&server);
    upstream.read_body(usize::MAX);
    upstream.respond();
    assert_eq!(client.response().status(), 200);
    let (last_frames, _) = upstream.0.until_closed();
    assert!(last_frames.ends_with(&frame(GOAWAY, 0, 0, &[0; 8])));
}

#[test]
fn an_upload_that_is_under_way_continues_on_the_new_connection() {
    let (server, _proxy, mut client) = start();
    client.send("POST /v1/completions HTTP/1.1\r\nHost: h\r\nContent-Length: 4\r\n\r\nab");
    let mut first = FrameServer::accept(&server);
    first.read_body(2);
    first.go_away(0, 0);
    let mut second = FrameServer::accept(&server);
    assert_eq!(second.read_body(2), "ab");
    client.send("cd");
    assert_eq!(second.read_body(usize::MAX), "cd");
    second.respond();
    assert_eq!(client.response().status(), 200);
}

#[test]
fn an_unprocessed_request_that_is_too_large_to_keep_is_unreachable() {
    let (server, proxy, mut client) = start();
    let _upstream = thread::scope(|scope| {
        scope.spawn(|| client.post("/v1/chat/completions", &"x".repeat((64 << 10) + 1)));
        let mut upstream = FrameServer::accept(&server);
        upstream.read_body(usize::MAX);
        upstream.go_away(0, 0);
        upstream
    });
    assert_fails_as("unreachable", (server, proxy, client));
}

#[test]
fn a_server_that_always_goes_away_is_tried_three_times() {
    let (server, proxy, mut client) = start();
    client.post("/v1/chat/completions", CHAT_REQUEST);
    let _upstreams = [(); 3].map(|()| {
        let mut upstream = FrameServer::accept(&server);
        upstream.read_body(usize::MAX);
        upstream.go_away(0, 0);
        upstream
    });
    assert_fails_as("unreachable", (server, proxy, client));
}

#[test]
fn a_request_that_the_goaway_covers_may_have_run_and_is_not_sent_again() {
    for error_code in [0, 2] {
        let (server, proxy, mut client) = start();
        client.post("/v1/chat/completions", CHAT_REQUEST);
        let mut upstream = FrameServer::accept(&server);
        upstream.read_body(usize::MAX);
        upstream.go_away(1, error_code);
        drop(upstream);
        assert_fails_as("truncated", (server, proxy, client));
    }
}
