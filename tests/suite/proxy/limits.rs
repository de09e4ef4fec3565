//! Each limit at and past its value, and clients that are slow.

use std::io::{ErrorKind, Write};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::relay::heads_for_both_paths;
use crate::support::*;

fn head_of(size: usize) -> String {
    let frame = "GET / HTTP/1.1\r\nHost: h\r\nX: \r\n\r\n";
    frame.replace("X: ", &format!("X: {}", "a".repeat(size - frame.len())))
}

/// The most memory that the process has had, in KiB.
#[cfg(target_os = "linux")]
fn peak_memory(proxy: &Streamtap) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn a_head_passes_up_to_its_limit_and_gets_a_431_past_it() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[limits]\nhead_size = '64KiB'").start();
    let mut client = proxy.connect();
    client.send(head_of(64 << 10));
    assert!(server.accept().request().header("x").unwrap().len() > 65_000);
    for size in [(64 << 10) + 1, 4 << 20] {
        let mut client = proxy.connect();
        client.send(head_of(size));
        assert_eq!(client.response().status(), 431);
    }
}

#[test]
fn a_connection_past_the_limit_gets_a_503_and_a_record() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[limits]\nconnections = 2").start();
    let (mut first, mut second) = (proxy.connect(), proxy.connect());
    let _upstreams = [server.begin_stream(&mut first), server.begin_stream(&mut second)];
    let mut third = proxy.connect();
    third.post("/v1/chat/completions", CHAT_REQUEST);
    let refusal = third.response();
    assert_eq!(
        (refusal.status(), &refusal.json()["error"]["code"]),
        (503, &json!("connection_limit"))
    );
    third.until_closed();
    let record = proxy.record();
    assert_eq!((&record["outcome"], &record["status"]), (&json!("rejected"), &json!(503)));

    drop(first);
    proxy.records(2);
    server.begin_stream(&mut proxy.connect());
}

#[test]
fn a_head_that_never_ends_and_an_idle_connection_are_closed() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[timeouts]\nrequest_head = '1s'").start();
    let (mut fresh, mut used) = (proxy.connect(), proxy.connect());
    server.begin_stream(&mut used).finish_stream(&mut used);
    for client in [&mut fresh, &mut used] {
        client.send("GET / HTTP/1.1\r\nX-Slow");
    }
    assert_eq!((fresh.until_closed().0, used.until_closed().0), (vec![], vec![]));

    let proxy = Launch::new(server.addr).config("[timeouts]\nclient_idle = '1s'").start();
    let mut idle = proxy.connect();
    server.begin_stream(&mut idle).finish_stream(&mut idle);
    assert_eq!(idle.until_closed(), (vec![], false));
}

#[test]
fn running_out_of_descriptors_is_survived() {
    let server = RawServer::new();
    let proxy = Launch::after_shell("ulimit -n 64", server.addr).args(&["--threads", "1"]).start();
    let mut established = proxy.connect();
    let mut upstream = server.begin_stream(&mut established);
    let crowd: Vec<_> = (0..100).map(|_| proxy.connect()).collect();
    proxy.await_stderr("cannot accept connections");
    upstream.pass(TOKEN, &mut established);
    drop(crowd);
    let _open = eventually("room for a new request", || {
        let mut client = proxy.connect();
        client.send("GET / HTTP/1.1\r\nHost: h\r\n\r\n");
        client.tcp().set_nonblocking(true).unwrap();
        let refused = || client.tcp().peek(&mut [0]).is_ok();
        eventually("an answer", || server.try_accept().map(Some).or(refused().then_some(None)))
    });
    assert_eq!(proxy.stderr().matches("cannot accept").count(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn the_soft_file_limit_is_raised() {
    let proxy = Launch::after_shell("ulimit -S -n 100", RawServer::new().addr).start();
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", proxy.pid())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let limits: Vec<_> = line.split_whitespace().collect();
    assert_eq!(limits[0], limits[1]);
}

#[test]
fn a_client_that_does_not_read_holds_the_upstream_back_and_is_noted() {
    thread::scope(|scope| {
        heads_for_both_paths().map(|head| scope.spawn(move || stop_reading(&head))).map(drop)
    });
}

fn stop_reading(head: &str) {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[measure]\nstall = '1s'").start();
    let mut client = proxy.connect();
    let mut upstream = server.begin_stream_with(head, &mut client);
    let event = TOKEN.replace("\"a\"", &format!("\"{}\"", "a".repeat(4000)));
    let chunk = format!("{:x}\r\n{event}\r\n", event.len()).into_bytes();

    // The upstream writes until it has been refused for longer than a stall.
    upstream.tcp().set_write_timeout(Some(Duration::from_millis(1500))).unwrap();
    let mut sent = 0;
    let refusal = loop {
        match upstream.tcp().write(&chunk[sent % chunk.len()..]) {
            Ok(count) => sent += count,
            Err(error) => break error.kind(),
        }
        assert!(sent < 128 << 20, "the proxy buffers without limit");
    };
    assert_eq!(refusal, ErrorKind::WouldBlock);
    assert_eq!(proxy.metric("streamtap_stalled_requests", &[]), 0.0);

    upstream.tcp().set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
    let events = sent / chunk.len() + 1;
    thread::scope(|scope| {
        scope.spawn(|| {
            upstream.send(&chunk[sent % chunk.len()..]);
            [FINISH, ""].into_iter().for_each(|last| upstream.send_chunk(last));
        });
        let chunks = std::iter::repeat_with(|| client.chunk()).take_while(|it| !it.is_empty());
        assert!(chunks.flatten().eq(event.repeat(events).bytes().chain(FINISH.bytes())));
    });
    let record = proxy.record();
    let notes = record["notes"].as_array().unwrap();
    assert!(
        notes.contains(&json!("slow_client")) && !notes.contains(&json!("stalled")),
        "{record}"
    );
    assert!(record["client_blocked_ms"].as_f64() > Some(1000.0), "{record}");
    assert_eq!(record["output_events"], events + 1);
    proxy.await_metric("streamtap_requests_total", &[], 1.0);
    let gaps = "streamtap_inter_token_latency_seconds_bucket";
    assert_eq!(proxy.metric(gaps, &["le=\"1\""]), proxy.metric(gaps, &["le=\"+Inf\""]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_hundred_megabytes_without_a_newline_pass_in_bounded_memory() {
    let server = RawServer::new();
    let proxy = Launch::new(server.addr).config("[limits]\nevent_size = '4MiB'").start();
    let mut client = proxy.connect();
    let mut upstream = server.begin_stream(&mut client);
    let before = peak_memory(&proxy);
    upstream.pass("data: ", &mut client);
    let piece = vec![b'x'; 50_000];
    for _ in 0..50 {
        (0..40).for_each(|_| upstream.pass(&piece, &mut client));
        // A large event is read on another thread. Were that behind, its queue would count too.
        let held = || proxy.metric("streamtap_tap_memory_bytes", &[]);
        eventually("the meter", || (held() <= f64::from(4 << 20)).then_some(()));
    }
    upstream.pass(format!("\n\n{TOKEN}"), &mut client);
    upstream.finish_stream(&mut client);
    let record = proxy.record();
    assert_eq!((&record["output_events"], &record["outcome"]), (&json!(2), &json!("completed")));
    assert!(record["notes"].as_array().unwrap().contains(&json!("oversized_event")));
    assert!(peak_memory(&proxy) - before < 28 << 10, "one event, room to grow it, and its queue");
}
