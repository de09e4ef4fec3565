//! The Responses API over a WebSocket, through the running proxy.

use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};

use crate::support::websocket::{FrameWriter, frame};
use crate::support::{Launch, Peer, RawServer, Streamtap};

const OFFER: &str = "permessage-deflate; client_max_window_bits";

struct Socket {
    client: Peer,
    server: Peer,
    client_frames: FrameWriter,
    server_frames: FrameWriter,
}

impl Socket {
    fn open(proxy: &Streamtap, server: &RawServer, path: &str, compressed: bool) -> Self {
        let mut client = proxy.connect();
        client.send(format!(
            "GET {path} HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Extensions: {OFFER}\r\nUser-Agent: codex/1\r\nsession-id: s1\r\n\r\n"
        ));
        let mut server = server.accept();
        assert_eq!(server.head().header("sec-websocket-extensions"), Some(OFFER));
        let agreed =
            if compressed { "Sec-WebSocket-Extensions: permessage-deflate\r\n" } else { "" };
        server.send(format!(
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n{agreed}\r\n"
        ));
        assert_eq!(client.head().status(), 101);
        let frames = |masked| FrameWriter::new(masked, compressed, 4000);
        Self { client, server, client_frames: frames(true), server_frames: frames(false) }
    }

    fn create(&mut self, mut request: Value) {
        request["type"] = json!("response.create");
        let wire = self.client_frames.message(request.to_string().as_bytes());
        pass(&mut self.client, &wire, &mut self.server);
    }

    fn event(&mut self, kind: &str, lane: Option<&str>, mut event: Value) {
        (event["type"], event["stream_id"]) = (json!(kind), json!(lane));
        let wire = self.server_frames.message(event.to_string().as_bytes());
        pass(&mut self.server, &wire, &mut self.client);
    }

    fn created(&mut self, lane: Option<&str>, id: &str) {
        self.event("response.created", lane, json!({"response": {"id": id}}));
    }

    fn text(&mut self, lane: Option<&str>) {
        self.event("response.output_text.delta", lane, json!({"delta": "a"}));
    }

    fn completed(&mut self, lane: Option<&str>, tokens: u32) {
        let response =
            json!({"status": "completed", "usage": {"input_tokens": 5, "output_tokens": tokens}});
        self.event("response.completed", lane, json!({"response": response}));
    }
}

/// Sends `wire`, and checks that it arrives unchanged.
fn pass(from: &mut Peer, wire: &[u8], to: &mut Peer) {
    for part in wire.chunks(32 << 10) {
        from.send(part);
        assert!(to.exactly(part.len()) == part);
    }
}

fn start(compressed: bool) -> (Streamtap, Socket) {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let socket = Socket::open(&proxy, &server, "/v1/responses", compressed);
    (proxy, socket)
}

/// The values at `keys`, for each of `count` records in the order in which they began.
fn summary(proxy: &Streamtap, count: usize, keys: &[&str]) -> Value {
    let mut records = proxy.records(count);
    records.sort_by_key(|record| record["start"].to_string());
    let row =
        |record: &Value| keys.iter().map(|key| json!(record.pointer(&format!("/{key}")))).collect();
    records.iter().map(row).collect::<Vec<Value>>().into()
}

#[test]
fn each_response_has_a_record_and_a_warm_up_is_no_failure() {
    for compressed in [false, true] {
        let (proxy, mut socket) = start(compressed);
        socket.create(
            json!({"model": "m", "generate": false, "input": "a long prompt ".repeat(30_000)}),
        );
        socket.created(None, "r0");
        socket.completed(None, 0);
        socket.event("codex.rate_limits", None, json!({"plan": "p"}));
        socket.create(json!({"model": "m", "previous_response_id": "r0", "input": "a"}));
        socket.created(None, "r1");
        (0..3).for_each(|_| socket.text(None));
        socket.completed(None, 3);
        let keys = [
            "response_id",
            "outcome",
            "output_events",
            "transport",
            "request_model",
            "request_stream",
        ];
        assert_eq!(
            summary(&proxy, 2, &keys),
            json!([
                ["r0", "completed", 0, "websocket", "m", true],
                ["r1", "completed", 3, "websocket", "m", true]
            ]),
        );
        let keys = ["client", "status", "session/id", "session/turn"];
        assert_eq!(summary(&proxy, 2, &keys)[1], json!(["codex/1", 101, "s1", 2]));
    }
}

#[test]
fn a_system_prompt_among_the_stored_messages_has_not_been_removed() {
    let (proxy, mut socket) = start(false);
    let developer = |text: &str| json!([{"role": "developer", "content": text.repeat(2000)}]);
    for (turn, input) in [developer("rule "), developer("more "), json!("a")].iter().enumerate() {
        let previous = turn.checked_sub(1).map(|turn| format!("r{turn}"));
        socket.create(json!({"model": "m", "previous_response_id": previous, "input": input}));
        socket.created(None, &format!("r{turn}"));
        socket.text(None);
        let usage = json!({"input_tokens": 2500 * (turn + 1), "output_tokens": 1});
        socket.event("response.completed", None, json!({"response": {"usage": usage}}));
    }
    let records = proxy.records(3);
    assert!(records.iter().all(|it| it["prefix"]["verdict"] != "prompt_changed"), "{records:?}");
}

#[test]
fn lanes_interleave_and_each_runs_in_order() {
    let (proxy, mut socket) = start(true);
    let (a, b) = (Some("a"), Some("b"));
    for (lane, model) in [(a, "a1"), (b, "b1"), (a, "a2")] {
        socket.create(json!({"stream_id": lane, "model": model}));
    }
    socket.created(b, "r");
    socket.created(a, "r");
    [a, b, a].into_iter().for_each(|lane| socket.text(lane));
    socket.completed(a, 2);
    socket.event(
        "error",
        b,
        json!({"status": 429, "error": {"type": "rate_limit", "message": "secret"}}),
    );
    socket.event("response.failed", b, json!({}));
    socket.created(a, "r");
    socket.completed(a, 7);
    assert_eq!(
        summary(&proxy, 3, &["request_model", "outcome", "output_events", "error/type"]),
        json!([
            ["a1", "completed", 2, null],
            ["b1", "stream_error", 1, "rate_limit"],
            ["a2", "completed", 0, null]
        ]),
    );
    assert_eq!(summary(&proxy, 3, &["notes"])[2], json!([["empty_reply"]]));
}

#[test]
fn a_response_that_steering_began_has_a_record_too() {
    let (proxy, mut socket) = start(false);
    let steer = socket.client_frames.message(br#"{"type":"response.steer","input":"a"}"#);
    pass(&mut socket.client, &steer, &mut socket.server);
    socket.created(None, "r2");
    socket.text(None);
    socket.completed(None, 1);
    assert_eq!(summary(&proxy, 1, &["response_id", "outcome"]), json!([["r2", "completed"]]));
}

#[test]
fn whoever_closes_first_ends_the_open_responses() {
    type Close = fn(&mut Socket);
    let cases: [(Close, &str); 4] = [
        (
            |it| pass(&mut it.client, &frame(0x88, true, b"\x03\xE8secret"), &mut it.server),
            "cancelled",
        ),
        (|it| it.client.tcp().shutdown(std::net::Shutdown::Both).unwrap(), "cancelled"),
        (|it| pass(&mut it.server, &frame(0x88, false, b""), &mut it.client), "truncated"),
        (|it| it.server.tcp().shutdown(std::net::Shutdown::Both).unwrap(), "truncated"),
    ];
    for (close, outcome) in cases {
        let (proxy, mut socket) = start(true);
        socket.create(json!({}));
        socket.text(None);
        close(&mut socket);
        assert_eq!(summary(&proxy, 1, &["outcome", "output_events"]), json!([[outcome, 1]]));
    }
}

#[test]
fn a_drain_waits_for_open_responses_and_not_for_an_idle_socket() {
    for (drain, outcome) in [("5m", "completed"), ("100ms", "aborted")] {
        let server = RawServer::new();
        let mut proxy = Launch::new(server.addr).args(&["--drain", drain]).start();
        let [mut busy, mut idle] =
            [(); 2].map(|()| Socket::open(&proxy, &server, "/v1/responses", true));
        busy.create(json!({}));
        busy.text(None);
        proxy.signal(SIGTERM);
        assert_eq!(idle.client.until_closed().0, b"");
        if outcome == "completed" {
            busy.completed(None, 1);
        }
        proxy.wait();
        assert_eq!(proxy.record()["outcome"], outcome);
    }
}

#[test]
fn a_drain_closes_a_socket_in_the_gap_between_two_responses_however_short() {
    let server = RawServer::new();
    let mut proxy = Streamtap::in_front_of(server.addr);
    let [mut busy, mut idle] =
        [(); 2].map(|()| Socket::open(&proxy, &server, "/v1/responses", false));
    busy.create(json!({}));
    proxy.signal(SIGTERM);
    idle.client.until_closed();
    busy.completed(None, 1);
    busy.client.send(busy.client_frames.message(br#"{"type":"response.create"}"#));
    assert_eq!(busy.server.until_closed().0, b"");
    drop(busy);
    proxy.wait();
    assert_eq!(proxy.record()["outcome"], "completed");
}

#[test]
fn an_upstream_that_owes_a_response_and_falls_silent_times_out() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[timeouts]\nupstream_idle = '500ms'").start();
    let [mut idle, mut busy] =
        [(); 2].map(|()| Socket::open(&proxy, &server, "/v1/responses", false));
    busy.create(json!({}));
    busy.client.until_closed();
    let record = proxy.record();
    assert_eq!(
        (&record["outcome"], &record["error"]["code"]),
        (&json!("timeout"), &json!("upstream_idle"))
    );
    idle.create(json!({}));
    idle.completed(None, 1);
    assert_eq!(proxy.records(2)[1]["outcome"], "completed");
}

#[test]
fn a_client_that_does_not_read_is_named_in_the_error() {
    use std::io::Write;

    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[timeouts]\nsend = '200ms'").start();
    let mut socket = Socket::open(&proxy, &server, "/v1/responses", false);
    socket.create(json!({}));
    let event = json!({"type": "response.output_text.delta", "delta": "a".repeat(3000)});
    let wire = socket.server_frames.message(event.to_string().as_bytes());
    while socket.server.tcp().write_all(&wire).is_ok() {}
    assert_eq!(proxy.record()["error"]["code"], "send_timeout");
}

#[test]
fn what_cannot_be_read_still_passes_and_leaves_a_note() {
    let huge = [&[0x81, 127][..], &(8u64 << 30).to_be_bytes(), &[b' '; 100_000]].concat();
    let bomb = FrameWriter::new(false, true, usize::MAX).message(&vec![b' '; 16 << 20]);
    for (wire, note) in [
        (huge, "oversized_event"),
        (bomb, "oversized_event"),
        (frame(0xC1, false, &[0xFF; 99]), "unknown_encoding"),
    ] {
        let (proxy, mut socket) = start(true);
        socket.create(json!({"model": "m"}));
        pass(&mut socket.server, &wire, &mut socket.client);
        socket.completed(None, 1);
        drop(socket);
        assert_eq!(summary(&proxy, 1, &["request_model", "notes"]), json!([["m", [note]]]));
    }
}

#[test]
fn other_websockets_are_only_tunnelled() {
    let server = RawServer::new();
    let mut proxy = Streamtap::in_front_of(server.addr);
    let mut socket = Socket::open(&proxy, &server, "/v1/realtime", false);
    socket.create(json!({}));
    socket.completed(None, 1);
    drop(socket);
    proxy.stop();
    proxy.records(0);
}

#[test]
fn an_error_about_another_message_leaves_the_open_response_alone() {
    let error = |code| json!({"error": {"type": "invalid_request_error", "code": code}});
    let keys = ["outcome", "output_events"];
    let (proxy, mut socket) = start(false);
    socket.create(json!({"model": "m"}));
    socket.created(None, "r1");
    socket.event("error", None, error("content_buffer_expired"));
    socket.text(None);
    socket.event("response.inject.failed", None, error("response_not_found"));
    socket.create(json!({"model": "m"}));
    socket.event("error", None, error("refused"));
    socket.text(None);
    socket.completed(None, 2);
    assert_eq!(summary(&proxy, 2, &keys), json!([["completed", 2], ["stream_error", 0]]));

    // With another message under way, only what follows shows whose error it was.
    for goes_on in [true, false] {
        let (proxy, mut socket) = start(false);
        socket.create(json!({"model": "m"}));
        socket.created(None, "r1");
        let wire = socket.client_frames.message(br#"{"type":"response.inject"}"#);
        pass(&mut socket.client, &wire, &mut socket.server);
        socket.event("error", None, error("invalid_value"));
        if goes_on {
            socket.completed(None, 0);
        }
        drop(socket);
        assert_eq!(proxy.record()["outcome"], if goes_on { "completed" } else { "stream_error" });
    }
}
