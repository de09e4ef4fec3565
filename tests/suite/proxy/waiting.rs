//! A request that has been sent whole, and waits for its response.

use serde_json::{Value, json};

use crate::support::*;

const WHOLE: &str = "HTTP/1.1 200 Fine\r\nX-Mixed-Case: 1\r\nContent-Length: 2\r\n\r\n{}";

fn start(server: &RawServer, relay: &str) -> Streamtap {
    let flags = ["--relay", relay, "--threads", "1"];
    Launch::new(server.addr).args(&flags).config("timeouts.pool_idle = '50s'").start()
}

fn request(headers: &str) -> String {
    format!("POST /v1/chat/completions HTTP/1.1\r\n{headers}Content-Length: 2\r\n\r\n{{}}")
}

#[test]
fn every_kind_of_response_gives_the_same_bytes_and_the_same_record_with_the_relay_off() {
    let chunks = format!("{:x}\r\n{TOKEN}\r\n{:x}\r\n{FINISH}\r\n0\r\n", TOKEN.len(), FINISH.len());
    let with_trailer = STREAM_HEAD.replace("OK\r\n", "OK\r\nTrailer: X-Sum\r\n");
    let cases = [
        ("", WHOLE.to_owned()),
        ("", format!("{STREAM_HEAD}{chunks}\r\n")),
        ("", format!("HTTP/1.1 103 Early Hints\r\n\r\n{STREAM_HEAD}{chunks}\r\n")),
        ("", format!("{with_trailer}{chunks}X-Sum: 7\r\n\r\n")),
        ("TE: trailers\r\n", format!("{with_trailer}{chunks}X-Sum: 7\r\n\r\n")),
        ("", "HTTP/1.1 204 No Content\r\n\r\n".into()),
        ("", "HTTP/1.0 200 OK\r\n\r\nuntil the close".into()),
        ("", "HTTP/1.1 200 OK\r\nX-Cut".into()),
        ("", "not HTTP\r\n\r\n".into()),
        ("", String::new()),
    ];
    let server = RawServer::new();
    let (relaying, plain) = (start(&server, "on"), start(&server, "off"));
    for (count, (headers, response)) in (1..).zip(cases) {
        let [relayed, unrelayed] = [&relaying, &plain].map(|proxy| {
            let mut client = proxy.connect();
            client.send(request(&format!("{headers}Connection: close\r\n")));
            let mut upstream = server.accept();
            upstream.request();
            upstream.send(&response);
            upstream.tcp().shutdown(std::net::Shutdown::Write).unwrap();
            assert_eq!(upstream.until_closed().0, b"", "something was sent twice");
            let received = String::from_utf8(client.until_closed().0).unwrap();
            // The two body paths spell a chunk's size differently.
            let received = received.replace("4E\r\n", "4e\r\n");
            let record = proxy.records(count).remove(count - 1);
            let facts = ["outcome", "status", "error", "output_events"].map(|key| &record[key]);
            (received, json!(facts))
        });
        assert_eq!(relayed, unrelayed, "{response}");
        assert!(relayed.0.starts_with("HTTP/1.1 "), "{response}");
    }
}

#[test]
fn both_connections_go_on_and_requests_that_came_early_are_served_in_order() {
    let server = RawServer::new();
    let proxy = start(&server, "on");
    let mut client = proxy.connect();
    client.send(request("X-Turn: 1\r\n") + &request("X-Turn: 2\r\n"));
    let mut upstream = server.accept();
    for turn in 1..=3 {
        assert_eq!(upstream.request().header("x-turn"), Some(&*turn.to_string()));
        if turn == 1 {
            client.send(request("X-Turn: 3\r\n"));
        }
        WHOLE.bytes().for_each(|byte| upstream.send([byte]));
        assert_eq!(client.response().text(), "{}");
    }
    let records = proxy.records(3);
    let has_connected = |record: &Value| record["connect_ms"].is_number();
    assert_eq!(records.iter().map(has_connected).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_client_that_leaves_closes_the_upstream() {
    let server = RawServer::new();
    let proxy = start(&server, "on");
    let mut client = proxy.connect();
    let mut upstream = server.take_chat(&mut client);
    drop(client);
    upstream.until_closed();
    assert_eq!(proxy.record()["outcome"], "cancelled");
}

#[test]
fn an_upload_that_the_server_has_not_read_yet_arrives_whole() {
    let server = RawServer::new();
    let proxy = start(&server, "on");
    let (mut client, body) = (proxy.connect(), "x".repeat(LARGER_THAN_RECEIVE_BUFFER));
    client.post("/v1/embeddings", &body);
    let mut upstream = server.accept();
    assert!(upstream.request().text() == body);
    upstream.send(WHOLE);
    assert_eq!(client.response().text(), "{}");
}
