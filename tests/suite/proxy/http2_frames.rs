//! HTTP/2 peers that are driven frame by frame: flow control, stream limits and refusals.

use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::client::SendRequest;
use http::{Request, Response};
use nix::sys::signal::Signal::SIGTERM;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::support::*;

/// More than a stream's first window of 65,535 bytes, and less than the proxy will queue.
const LARGER_THAN_WINDOW: usize = 66_000;
pub const HTTP2_UPSTREAM: &str = "threads = 1\n[[proxy]]\nupstream_protocol = 'http2'";

pub fn connect(runtime: &Runtime, proxy: &Streamtap) -> SendRequest<Bytes> {
    runtime.block_on(async {
        let tcp = TcpStream::connect(proxy.addr).await.unwrap();
        let (sender, connection) = h2::client::handshake(tcp).await.unwrap();
        tokio::spawn(connection);
        sender.ready().await.unwrap()
    })
}

pub fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
}

pub fn chat() -> http::request::Builder {
    Request::post("http://h/v1/chat/completions")
}

#[test]
fn bytes_that_wait_for_a_window_outlast_a_drain_and_come_before_a_break() {
    for breaks in [false, true] {
        let (runtime, server) = (Runtime::new().unwrap(), RawServer::new());
        let proxy = Launch::new(server.addr).args(&["--drain", "5m"]).start();
        let mut sender = connect(&runtime, &proxy);
        let (response, _) = sender.send_request(chat().body(()).unwrap(), true).unwrap();
        let mut upstream = server.accept();
        upstream.request();
        let declared = LARGER_THAN_WINDOW + usize::from(breaks);
        upstream.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {declared}\r\n\r\n"));
        upstream.send(vec![b' '; LARGER_THAN_WINDOW]);
        drop(upstream);
        proxy.record();

        // A connection that begins to idle later is closed by the drain later.
        let mut idle = proxy.connect();
        server.begin_stream(&mut idle).finish_stream(&mut idle);
        proxy.signal(SIGTERM);
        idle.until_closed();
        let (received, ended_cleanly) = runtime.block_on(async {
            let (mut body, mut received) = (response.await.unwrap().into_body(), 0);
            while let Some(data) = body.data().await {
                let Ok(data) = data else { return (received, false) };
                received += data.len();
                let _ = body.flow_control().release_capacity(data.len());
            }
            (received, true)
        });
        assert_eq!((received, ended_cleanly), (LARGER_THAN_WINDOW, !breaks));
    }
}

#[test]
fn a_connection_that_opens_as_a_drain_begins_has_its_first_request_served() {
    // The drain closes an unused connection after a second, so a slower attempt shows nothing.
    let was_served = eventually("an attempt within the drain's grace", || {
        let (runtime, server) = (Runtime::new().unwrap(), RawServer::new());
        let proxy = Launch::new(server.addr).args(&["--drain", "5m"]).start();
        let mut busy = proxy.connect();
        let _upstream = server.begin_stream(&mut busy);
        let opened = Instant::now();
        runtime.block_on(async {
            let tcp = TcpStream::connect(proxy.addr).await.unwrap();
            let (mut sender, mut connection) = h2::client::handshake(tcp).await.unwrap();
            let mut pings = connection.ping_pong().unwrap();
            tokio::spawn(connection);
            pings.ping(h2::Ping::opaque()).await.ok()?;
            proxy.signal(SIGTERM);
            proxy.await_stderr("to finish");
            let _ = pings.ping(h2::Ping::opaque()).await;
            let sent = sender.send_request(chat().body(()).unwrap(), true);
            (opened.elapsed() < Duration::from_millis(500)).then_some(())?;
            let Ok((response, _)) = sent else { return Some(false) };
            let mut upstream = server.accept();
            upstream.request();
            upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            Some(response.await.is_ok())
        })
    });
    assert!(was_served);
}

#[test]
fn bytes_that_wait_in_the_kernel_outlast_a_drain_and_a_window_update() {
    let window_update = frame(8, 0, 0, &[0, 64, 0, 0]);
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).args(&["--drain", "5m"]).start();
    let mut client = proxy.connect();
    client.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    // Settings with a stream window of 4 MiB, as much for the connection, and `GET http://h/`.
    client.send(frame(4, 0, 0, &[0, 4, 0, 64, 0, 0]));
    client.send(&window_update);
    client.send(frame(1, 5, 1, b"\x82\x86\x84\x01\x01h"));
    let mut upstream = server.accept();
    upstream.request();
    upstream
        .send(format!("HTTP/1.0 200 OK\r\nContent-Length: {LARGER_THAN_RECEIVE_BUFFER}\r\n\r\n"));
    upstream.send(vec![b' '; LARGER_THAN_RECEIVE_BUFFER]);

    // A connection that begins to idle later is closed by the drain later.
    let mut idle = proxy.connect();
    server.begin_stream(&mut idle).finish_stream(&mut idle);
    proxy.signal(SIGTERM);
    idle.until_closed();
    client.send(&window_update);
    let (frames, reset) = client.until_closed();
    assert!(frames.len() > LARGER_THAN_RECEIVE_BUFFER && !reset, "{}", frames.len());
}

#[test]
fn a_request_whose_end_comes_in_a_frame_of_its_own_is_whole_at_its_length() {
    let (runtime, server) = (Runtime::new().unwrap(), RawServer::new());
    let proxy = Launch::new(server.addr).config("[timeouts]\npool_idle = '50s'").start();
    let (mut sender, mut upstream) = (connect(&runtime, &proxy), None);
    for text in ["{}", "", "{}"] {
        let request = chat().header("content-length", text.len()).body(()).unwrap();
        let (response, mut body) = sender.send_request(request, false).unwrap();
        if !text.is_empty() {
            body.send_data(text.into(), false).unwrap();
        }
        let upstream = upstream.get_or_insert_with(|| server.accept());
        upstream.request();
        body.send_data(Bytes::new(), true).unwrap();
        upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        runtime.block_on(response).unwrap();
    }
    assert!(proxy.records(3).iter().all(|record| record["upload_ms"].is_f64()));
}

#[test]
fn a_burst_keeps_to_the_servers_stream_limit_and_a_refused_stream_is_safe_to_retry() {
    const BURST: usize = 12;
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let proxy = Launch::new(listener.local_addr().unwrap()).config(HTTP2_UPSTREAM).start();
    let mut clients: Vec<_> = (0..BURST).map(|_| proxy.connect()).collect();
    clients.iter_mut().for_each(|client| client.send("GET / HTTP/1.1\r\nHost: h\r\n\r\n"));

    let (arrived, streams) = std::sync::mpsc::sync_channel(BURST);
    runtime.spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let handshake =
                h2::server::Builder::new().max_concurrent_streams(2).handshake::<_, Bytes>(tcp);
            let (mut connection, arrived) = (handshake.await.unwrap(), arrived.clone());
            tokio::spawn(async move {
                while let Some(Ok((_, stream))) = connection.accept().await {
                    arrived.send(stream).unwrap();
                }
            });
        }
    });
    let mut streams: Vec<_> =
        (0..BURST).map(|_| streams.recv_timeout(TEST_TIMEOUT).unwrap()).collect();
    streams.remove(0).send_reset(h2::Reason::REFUSED_STREAM);
    for stream in &mut streams {
        stream.send_response(Response::new(()), true).unwrap();
    }
    let refused: Vec<_> =
        clients.iter_mut().map(Peer::response).filter(|it| it.status() != 200).collect();
    let [refused] = &refused[..] else { panic!("{refused:?}") };
    assert_eq!(refused.header("x-streamtap-error"), Some("unreachable"));
}

#[test]
fn a_server_that_speaks_only_http_1_is_sent_no_request() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config(HTTP2_UPSTREAM).start();
    let mut client = proxy.connect();
    client.post("/v1/chat/completions", CHAT_REQUEST);
    let mut upstream = server.accept();
    assert_eq!(upstream.head().first_line, "PRI * HTTP/2.0");
    upstream.send("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(client.response().json()["error"]["code"], "protocol_refused");
}
