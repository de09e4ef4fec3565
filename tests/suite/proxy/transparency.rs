//! The same exchanges, sent directly and through the proxy, look the same at both ends.

use std::io::Write;
use std::net::SocketAddr;
use std::thread;

use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const GET: &str = "GET / HTTP/1.1\r\nHost: h\r\n\r\n";

/// What the server and the client saw of one exchange, less what belongs to a single hop.
fn seen(via: SocketAddr, server: &RawServer, request: &[u8], response: &[u8]) -> [Message; 2] {
    let mut client = Peer::connect(via);
    let mut messages = thread::scope(|scope| {
        let serving = scope.spawn(|| {
            let mut peer = server.accept();
            let request = peer.request();
            // Closing afterwards also ends a body that has no length.
            let (status, rest) = response.split_at(memchr::memchr(b'\n', response).unwrap() + 1);
            peer.send([status, b"Connection: close\r\n", rest].concat());
            request
        });
        client.send(request);
        let response = if request.starts_with(b"HEAD") { client.head() } else { client.response() };
        [serving.join().unwrap(), response]
    });
    for message in &mut messages {
        message.headers.retain(|line| {
            let name = line.split(':').next().unwrap().to_lowercase();
            !["host", "connection", "transfer-encoding"].contains(&&*name)
        });
    }
    messages
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn with_length(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("{head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

#[test]
fn both_ends_see_what_they_would_without_the_proxy() {
    let chat = "POST /v1/chat/completions HTTP/1.1\r\nHost: h";
    let every_byte: Vec<u8> = (0..=255).cycle().take(70_000).collect();
    let image = format!(r#"{{"messages":[{{"content":"{}"}}],"model":"m"}}"#, "A".repeat(3 << 20));
    let many_headers: String =
        (0..300).map(|n| format!("X-{n}: {}\r\n", "v".repeat(210))).collect();
    let cases: Vec<(&str, Vec<u8>, Vec<u8>)> = vec![
        ("an odd method and target", b"PURGE //a/../%2e%2F;x?b=%20&b=&c HTTP/1.1\r\nHost: h\r\n\r\n".into(), OK.into()),
        ("the whole server", b"OPTIONS * HTTP/1.1\r\nHost: h\r\n\r\n".into(), OK.into()),
        (
            "letter case, order, repeats, empty and non-ASCII values",
            b"GET / HTTP/1.1\r\nConnection: keep-alive\r\nHost: h\r\nX-a: 1\r\nx-A: 2\r\nAUTHORIZATION: Bearer k\r\nX-Name: \xe9\r\nX-Forwarded-For: a\r\n\r\n".into(),
            b"HTTP/1.1 200 OK\r\nset-Cookie: a\r\nSET-COOKIE: b\r\nETag: \"x\"\r\nContent-Length: 2\r\nX-Last: 1\r\n\r\nok".into(),
        ),
        ("a head of 64 KiB", format!("GET / HTTP/1.1\r\nHost: h\r\n{many_headers}\r\n").into(), format!("HTTP/1.1 204 No Content\r\n{many_headers}\r\n").into()),
        ("a status and reason of its own", GET.into(), b"HTTP/1.1 499 Odd One\r\nContent-Length: 0\r\n\r\n".into()),
        ("a redirect", GET.into(), b"HTTP/1.1 307 Temporary Redirect\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n".into()),
        ("not modified", GET.into(), b"HTTP/1.1 304 Not Modified\r\nETag: \"x\"\r\n\r\n".into()),
        ("HEAD", b"HEAD / HTTP/1.1\r\nHost: h\r\n\r\n".into(), b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n".into()),
        ("an empty POST", with_length(chat, b""), OK.into()),
        ("a GET with a chunked body", b"GET / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n".into(), OK.into()),
        ("a body that ends with the connection", GET.into(), b"HTTP/1.1 200 OK\r\n\r\nuntil the end".into()),
        ("bytes that are not text", with_length(chat, &every_byte), with_length("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream", &every_byte)),
        ("a prompt of 3 MiB", with_length(chat, image.as_bytes()), OK.into()),
        ("a stream request, to which nothing is added", with_length(chat, CHAT_REQUEST.as_bytes()), OK.into()),
        (
            "compressed bodies",
            with_length(&format!("{chat}\r\nContent-Encoding: gzip\r\nAccept-Encoding: gzip"), &gzip(CHAT_REQUEST)),
            with_length("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Encoding: gzip", &gzip("{}")),
        ),
        (
            "trailers both ways",
            format!("{chat}\r\nTrailer: X-Sum\r\nTransfer-Encoding: chunked\r\nTE: trailers\r\n\r\n2\r\n{{}}\r\n0\r\nx-sum: 1\r\n\r\n").into(),
            b"HTTP/1.1 200 OK\r\nTrailer: X-Cost\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nx-cost: 2\r\n\r\n".into(),
        ),
    ];
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    for (case, request, response) in cases {
        let [direct, proxied] =
            [server.addr, proxy.addr].map(|via| seen(via, &server, &request, &response));
        for (direct, proxied) in direct.iter().zip(&proxied) {
            assert_eq!(
                (&direct.first_line, &direct.headers),
                (&proxied.first_line, &proxied.headers),
                "{case}"
            );
            assert!(direct == proxied, "{case}");
        }
    }
}

#[test]
fn any_body_cut_anywhere_arrives_unchanged_and_counts_the_same() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let piece = prop_oneof![
        4 => Just(TOKEN.replace("\"a\"", "\"€\"").into_bytes()),
        1 => Just(b": ping\r\n\r\n".to_vec()),
        1 => prop::collection::vec(any::<u8>(), 0..40).prop_map(|noise| [&noise[..], b"\n\n"].concat()),
    ];
    let bodies = (
        prop::collection::vec(piece, 1..12),
        prop::collection::vec(any::<prop::sample::Index>(), 1..12),
    );
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let sent = std::cell::Cell::new(0);
    let run = TestRunner::new(config).run(&bodies, |(pieces, cuts)| {
        let body = pieces.concat();
        let mut cuts: Vec<_> =
            cuts.iter().map(|cut| cut.index(body.len())).chain([0, body.len()]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        for cuts in [&[0, body.len()][..], &cuts] {
            let mut client = proxy.connect();
            let mut upstream = server.take_chat(&mut client);
            upstream.send(STREAM_HEAD.replace("OK\r\n", "OK\r\nConnection: close\r\n"));
            client.head();
            cuts.windows(2).for_each(|cut| upstream.pass(&body[cut[0]..cut[1]], &mut client));
            upstream.finish_stream(&mut client);
        }
        sent.set(sent.get() + 2);
        let records = proxy.records(sent.get());
        let [.., whole, cut] = &records[..] else { unreachable!() };
        for key in ["outcome", "output_events", "output_tokens", "finish_reasons"] {
            prop_assert_eq!(&whole[key], &cut[key], "{}", key);
        }
        let tokens = pieces.iter().filter(|piece| piece.starts_with(b"data: {")).count();
        prop_assert_eq!(&cut["output_events"], tokens);
        Ok(())
    });
    run.unwrap();
}

#[test]
fn each_piece_of_either_body_goes_on_before_the_next_exists() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    client.send(
        "POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n",
    );
    let mut upstream = server.accept();
    upstream.head();
    client.pass(r#"{"messages":[],"#, &mut upstream);
    upstream.send(STREAM_HEAD);
    client.head();
    upstream.pass(": comment\n\n", &mut client);
    client.pass(r#""model":"late"}"#, &mut upstream);
    client.send_chunk("");
    assert_eq!(upstream.exactly(5), b"0\r\n\r\n");
    TOKEN.as_bytes().chunks(7).for_each(|part| upstream.pass(part, &mut client));
    upstream.finish_stream(&mut client);

    let record = proxy.record();
    assert_eq!((&record["request_model"], &record["output_events"]), (&"late".into(), &1.into()));
    assert!(record["upload_ms"].as_f64() > record["headers_ms"].as_f64());
}

#[test]
fn compressed_events_go_on_one_by_one_and_are_measured() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    let mut upstream = server.take_chat(&mut client);
    upstream.send(STREAM_HEAD.replace("OK\r\n", "OK\r\nContent-Encoding: gzip\r\n"));
    assert_eq!(client.head().header("content-encoding"), Some("gzip"));
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    for event in [TOKEN, TOKEN, FINISH] {
        encoder.write_all(event.as_bytes()).and_then(|()| encoder.flush()).unwrap();
        upstream.pass(std::mem::take(encoder.get_mut()), &mut client);
    }
    upstream.pass(encoder.finish().unwrap(), &mut client);
    upstream.send_chunk("");
    let record = proxy.record();
    assert_eq!((&record["outcome"], &record["output_events"]), (&"completed".into(), &2.into()));
    assert!(record["itl_ms"]["max"].as_f64() > Some(0.0));
}

/// What the upstream sees of one request.
fn forwarded(launch: impl FnOnce(SocketAddr) -> Launch, request: &str) -> (Message, SocketAddr) {
    let server = RawServer::new();
    let proxy = launch(server.addr).start();
    let mut client = proxy.connect();
    client.send(request);
    (server.accept().request(), server.addr)
}

#[test]
fn hop_by_hop_headers_stop_here_and_host_names_the_upstream() {
    let request = "GET / HTTP/1.1\r\nHost: public\r\nConnection: Upgrade, X-Hop, HTTP2-Settings\r\nX-Hop: 1\r\n\
        Upgrade: h2c\r\nHTTP2-Settings: AA\r\nKeep-Alive: timeout=5\r\nProxy-Authorization: x\r\nTE: gzip\r\nX-End: 1\r\n\r\n";
    let (seen, upstream) = forwarded(Launch::new, request);
    assert_eq!(seen.headers, [format!("Host: {upstream}"), "X-End: 1".into()]);
    let (seen, _) = forwarded(|upstream| Launch::new(upstream).args(&["--preserve-host"]), request);
    assert_eq!(seen.headers, ["Host: public", "X-End: 1"]);
}

#[test]
fn te_trailers_is_named_in_connection() {
    for (headers, connection) in
        [("", "TE"), ("Connection: upgrade\r\nUpgrade: websocket\r\n", "Upgrade, TE")]
    {
        let request = format!("GET / HTTP/1.1\r\nHost: h\r\nTE: gzip, trailers\r\n{headers}\r\n");
        let (seen, _) = forwarded(Launch::new, &request);
        assert_eq!(
            (seen.header("te"), seen.header("connection")),
            (Some("trailers"), Some(connection))
        );
    }
}

#[test]
fn a_redirect_to_the_rewritten_host_leads_back_to_the_proxy() {
    let server = RawServer::new();
    let location = format!("http://{}/v1/models?a=b", server.addr);
    for (flags, expected) in
        [(&[][..], "http://public:8400/v1/models?a=b"), (&["--preserve-host"], &location)]
    {
        let proxy = Launch::new(server.addr).args(flags).start();
        let mut client = proxy.connect();
        client.send("GET /v1/models/?a=b HTTP/1.1\r\nHost: public:8400\r\n\r\n");
        let mut upstream = server.accept();
        upstream.request();
        upstream.send(with_length(&format!("HTTP/1.1 307 Moved\r\nlocation: {location}"), b""));
        assert_eq!(client.response().header("location"), Some(expected));
    }
}

#[test]
fn the_upstreams_path_is_prefixed() {
    let launch = |upstream| Launch::new(format!("http://{upstream}/api/v1"));
    let (seen, _) = forwarded(launch, "GET /v1/models?a=b HTTP/1.1\r\nHost: h\r\n\r\n");
    assert_eq!(seen.first_line, "GET /api/v1/models?a=b HTTP/1.1");
}

#[test]
fn traceparent_changes_only_when_asked() {
    let trace = "4bf92f3577b34da6a3ce929d0e0e4737";
    let theirs = format!("00-{trace}-00f067aa0ba902b8-01");
    for flags in [&[][..], &["--propagate-trace"]] {
        let server = RawServer::new();
        let proxy = Launch::new(server.addr).args(flags).start();
        let mut client = proxy.connect();
        client.send(format!("POST /v1/completions HTTP/1.1\r\nHost: h\r\ntraceparent: {theirs}\r\nContent-Length: 0\r\n\r\n"));
        let mut upstream = server.accept();
        let seen = upstream.request();
        upstream.send(OK);
        let record = proxy.record();
        assert_eq!(record["trace_id"], trace);
        let ours = format!("00-{trace}-{}-01", record["span_id"].as_str().unwrap());
        assert_eq!(
            seen.header("traceparent"),
            Some(&**if flags.is_empty() { &theirs } else { &ours })
        );
    }
}

#[test]
fn the_proxy_answers_expect_itself_and_drops_other_interim_replies() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    client.send("PUT / HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
    assert_eq!(client.head().status(), 100);
    client.send("hi");
    let mut upstream = server.accept();
    assert_eq!(upstream.request().text(), "hi");
    upstream.send(format!(
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n{OK}"
    ));
    assert_eq!(client.response().text(), "ok");
}

#[test]
fn an_http_1_0_client_gets_a_stream_without_chunks() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    client.send("POST /v1/chat/completions HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\n{}");
    let mut upstream = server.accept();
    assert_eq!(upstream.request().header("host"), Some(&*server.addr.to_string()));
    upstream.send(STREAM_HEAD);
    [TOKEN, FINISH, ""].into_iter().for_each(|chunk| upstream.send_chunk(chunk));
    let response = client.response();
    assert_eq!((response.header("transfer-encoding"), response.header("connection")), (None, None));
    assert_eq!(response.text(), [TOKEN, FINISH].concat());
    assert_eq!(proxy.record()["outcome"], "completed");
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    client.send("GET /1 HTTP/1.1\r\nHost: h\r\n\r\nGET /2 HTTP/1.1\r\nHost: h\r\n\r\n");
    let mut upstream = server.accept();
    for path in ["/1", "/2"] {
        assert_eq!(upstream.request().first_line, format!("GET {path} HTTP/1.1"));
        upstream.send(with_length("HTTP/1.1 200 OK", path.as_bytes()));
        assert_eq!(client.response().text(), path);
    }
}

/// Closing a socket with bytes unread resets it, which destroys what it has not yet sent.
#[test]
fn bytes_behind_the_last_request_do_not_cost_a_slow_reader_its_response() {
    let body = " ".repeat(256 << 10);
    let sized = format!("Content-Length: {}\r\n\r\n{body}end", body.len() + 3);
    let chunked =
        format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    let (sized_broken, chunked_broken) = (&sized[..sized.len() - 3], &chunked[..chunked.len() - 5]);
    for framed in [&*sized, sized_broken, &chunked, chunked_broken] {
        let server = RawServer::new();
        let proxy = Streamtap::in_front_of(server.addr);
        let mut client = proxy.connect();
        client.send("POST /v1/completions HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n");
        let mut upstream = server.accept();
        upstream.head();
        client.send("\r\n");
        upstream.send(format!("HTTP/1.1 200 OK\r\n{framed}"));
        drop(upstream);
        proxy.record();
        client.head();
        let (received, was_reset) = client.until_closed();
        let spaces = received.iter().filter(|&&byte| byte == b' ').count();
        assert_eq!((spaces, was_reset), (body.len(), false));
    }
}

#[test]
fn a_refusal_that_comes_before_the_upload_ends_reaches_a_client_that_sends_everything_first() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    for _ in 0..5 {
        let mut client = proxy.connect();
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut upstream = server.accept();
                upstream.head();
                upstream.send("HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig");
            });
            client.post("/v1/chat/completions", &" ".repeat(20 << 20));
        });
        let response = client.response();
        assert_eq!((response.status(), &*response.text()), (413, "big"));
    }
    assert!(proxy.records(5).iter().all(|record| record["outcome"] == "http_error"));
}

#[test]
fn an_upload_goes_on_after_its_response_has_ended() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    client.send("PUT / HTTP/1.1\r\nHost: h\r\nContent-Length: 4\r\n\r\nab");
    let mut upstream = server.accept();
    upstream.head();
    upstream.send(OK);
    assert_eq!(client.response().text(), "ok");
    client.send("cd");
    assert_eq!(upstream.exactly(4), b"abcd");
}

#[test]
fn a_websocket_is_tunnelled_both_ways_and_yields_no_record() {
    let server = RawServer::new();
    let mut proxy = Streamtap::in_front_of(server.addr);
    let mut client = proxy.connect();
    client.send("GET /v1/responses HTTP/1.1\r\nHost: h\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: k\r\n\r\n");
    let mut upstream = server.accept();
    let request = upstream.head();
    let offered = ["connection", "upgrade", "sec-websocket-key"].map(|name| request.header(name));
    assert_eq!(offered, [Some("Upgrade"), Some("websocket"), Some("k")]);
    upstream.send(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n\x81\x01a");
    let response = client.head();
    assert_eq!((response.status(), response.header("upgrade")), (101, Some("websocket")));
    assert_eq!(client.exactly(3), b"\x81\x01a");
    client.send(b"\x82\x00");
    assert_eq!(upstream.exactly(2), b"\x82\x00");
    drop(client);
    assert_eq!(upstream.until_closed().0, b"");
    drop(upstream);
    proxy.await_metric("streamtap_passthrough_requests_total", &["1xx"], 1.0);
    proxy.stop();
    proxy.records(0);
}

#[test]
fn ipv6_works_on_both_sides() {
    let Ok(server) = RawServer::on("[::1]:0") else { return eprintln!("skipped: no IPv6 here") };
    let proxy = Launch::new(server.addr).args(&["--listen", "[::1]:0"]).start();
    let mut client = proxy.connect();
    server.begin_stream(&mut client).finish_stream(&mut client);
    assert_eq!(proxy.record()["outcome"], "completed");
}
