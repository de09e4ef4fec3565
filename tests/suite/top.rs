//! `streamtap top --once`, and the summary that `serve` prints when it stops.

use crate::cli::run;
use crate::support::{Launch, RawServer, Streamtap, eventually};

/// Leaves one failed request of a model whose name would clear the screen.
fn fail_a_request(proxy: &Streamtap, server: &RawServer) {
    let mut client = proxy.connect();
    let model = format!(r"{}evil\u001b[2J\u009b", "模".repeat(60));
    client.post("/v1/chat/completions", &format!(r#"{{"model":"{model}","messages":[]}}"#));
    let mut reply = server.accept();
    reply.request();
    reply.send("HTTP/1.1 500 No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    assert_eq!(client.response().status(), 500);
}

fn is_inert(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() && c != '\n')
}

#[test]
fn once_shows_findings_models_and_open_requests_in_80_columns() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    fail_a_request(&proxy, &server);
    let mut client = proxy.connect();
    let _open = server.begin_stream(&mut client);

    let text = eventually("the view to hold both requests", || {
        let text = run(&["top", &proxy.admin.to_string(), "--once"], &[]).stdout;
        ["\n1. ", "模evil", "answering"].iter().all(|it| text.contains(it)).then_some(text)
    });
    assert!(is_inert(&text) && text.contains("Open requests (1)"), "{text:?}");
    assert!(text.lines().all(|it| unicode_width::UnicodeWidthStr::width(it) <= 80), "{text}");
}

#[test]
fn a_wrong_address_is_named() {
    let server = RawServer::new();
    let proxy = Streamtap::in_front_of(server.addr);
    drop(server);
    let ran = run(&["top", &proxy.addr.to_string(), "--once"], &[]);
    assert_eq!(ran.status, 1);
    assert!(ran.stderr.contains("not the admin address"), "{}", ran.stderr);
    assert_eq!(run(&["top", "a b"], &[]).status, 2);
}

#[test]
fn serve_sums_up_with_its_findings_when_it_stops() {
    let server = RawServer::new();
    let mut proxy = Launch::new(server.addr).args(&["--quiet"]).start();
    fail_a_request(&proxy, &server);
    proxy.stop();
    let stderr = proxy.stderr();
    let (_, summary) = stderr.split_once("\nSummary\n").unwrap();
    assert!(
        summary.contains("\n  1. ") && summary.contains("500") && is_inert(summary),
        "{summary}"
    );
}
