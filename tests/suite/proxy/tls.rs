//! TLS on either side. One proxy that ends TLS is the upstream of another that begins it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use nix::sys::signal::Signal::{SIGHUP, SIGTERM};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use streamtap::unstable::net::{crypto_provider, pem};

use crate::support::tls::{TLS_SERVER, TestCa};
use crate::support::*;

const TLS_CLIENT: &str = "[[proxy]]\n[proxy.upstream_tls]\n";

fn url(back: &Streamtap) -> String {
    format!("https://localhost:{}", back.addr.port())
}

fn assert_streams(server: &RawServer, front: &Streamtap) {
    let mut client = front.connect();
    let mut upstream = server.begin_stream(&mut client);
    upstream.pass(TOKEN.repeat(400), &mut client);
    upstream.finish_stream(&mut client);
    assert_eq!(front.record()["output_events"], 401);
}

type TlsClient = rustls::StreamOwned<rustls::ClientConnection, TcpStream>;

fn tls_client(proxy: &Streamtap) -> TlsClient {
    tls_client_with(crypto_provider(), proxy)
}

fn tls_client_with(provider: Arc<CryptoProvider>, proxy: &Streamtap) -> TlsClient {
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(pem::roots(&proxy.path("ca.pem")).unwrap())
        .with_no_client_auth();
    let session = rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap());
    rustls::StreamOwned::new(session.unwrap(), proxy.connect().tcp().try_clone().unwrap())
}

#[track_caller]
fn assert_refused(front: &Streamtap, cause: &str) {
    let response = front.connect().get("/");
    assert_eq!(response.status(), 502);
    assert!(response.text().contains(cause), "{}", response.text());
}

#[test]
fn a_private_ca_works_with_http_1_and_with_alpn() {
    let (server, authority) = (RawServer::new(), TestCa::new("ours"));
    for protocol in ["http1", "http2"] {
        let back = authority.launch(server.addr, TLS_SERVER).start();
        let config = format!(
            "[[proxy]]\nupstream_protocol = '{protocol}'\n[proxy.upstream_tls]\nca = 'ca.pem'"
        );
        assert_streams(&server, &authority.launch(url(&back), &config).start());
    }
}

#[test]
fn the_upstream_is_verified_against_the_systems_roots_unless_that_is_turned_off() {
    let (server, ours, theirs) = (RawServer::new(), TestCa::new("ours"), TestCa::new("theirs"));
    let back = ours.launch(server.addr, TLS_SERVER).start();
    let stranger = theirs.launch(server.addr, "").start();
    let with_roots = |holder: &Streamtap, url| {
        Launch::new(url).env("SSL_CERT_FILE", holder.path("ca.pem").display()).start()
    };
    assert_streams(&server, &with_roots(&back, url(&back)));
    assert_refused(&with_roots(&stranger, url(&back)), "UnknownIssuer");
    let by_address = format!("https://{}", back.addr);
    assert_refused(&with_roots(&back, by_address.clone()), "not valid for name");

    for settings in ["verify = false", "ca = 'ca.pem'\nserver_name = 'localhost'"] {
        let back = ours.launch(server.addr, TLS_SERVER).start();
        let front =
            ours.launch(format!("https://{}", back.addr), &format!("{TLS_CLIENT}{settings}"));
        assert_streams(&server, &front.start());
    }
}

#[test]
fn client_certificates_are_sent_and_required() {
    let (server, authority) = (RawServer::new(), TestCa::new("ours"));
    let back = authority.launch(server.addr, &format!("{TLS_SERVER}client_ca = 'ca.pem'")).start();
    let anonymous = format!("{TLS_CLIENT}ca = 'ca.pem'\n");
    let refusal = authority.launch(url(&back), &anonymous).start().connect().get("/");
    assert_eq!((refusal.status(), refusal.header("x-streamtap-error")), (502, Some("unreachable")));
    assert!(server.try_accept().is_none());
    let known = format!("{anonymous}cert = 'cert.pem'\nkey = 'key.pem'");
    assert_streams(&server, &authority.launch(url(&back), &known).start());
}

#[test]
fn sighup_reloads_certificates_and_keeps_them_when_the_new_ones_are_bad() {
    let (server, old, new) = (RawServer::new(), TestCa::new("old"), TestCa::new("new"));
    let back = old.launch(server.addr, TLS_SERVER).start();
    let front = || new.launch(url(&back), &format!("{TLS_CLIENT}ca = 'ca.pem'")).start();
    assert_refused(&front(), "UnknownIssuer");

    for (name, pem) in new.files() {
        let as_windows_saves_it = format!("\u{FEFF}{}", pem.replace('\n', " \r\n"));
        std::fs::write(back.path(name), as_windows_saves_it).unwrap();
    }
    back.signal(SIGHUP);
    back.await_stderr("reloading certificates");
    std::fs::write(back.path("key.pem"), "half-written").unwrap();
    back.signal(SIGHUP);
    back.await_stderr("keeping the certificates in use");
    assert_streams(&server, &front());
}

#[test]
fn a_key_that_does_not_fit_stops_start_up() {
    let [.., (_, other_key)] = TestCa::new("other").files();
    let launch = TestCa::new("ours").launch(RawServer::new().addr, TLS_SERVER);
    let (status, stderr) = launch.file("key.pem", other_key).start_failing();
    assert_eq!(status, Some(2));
    assert!(stderr.contains("key.pem does not fit"), "{stderr}");
}

/// This is also how a client's close is seen on systems other than Linux.
#[test]
fn a_client_that_only_sends_close_notify_has_left() {
    let (server, authority) = (RawServer::new(), TestCa::new("ours"));
    let proxy = authority.launch(server.addr, TLS_SERVER).start();
    let mut client = tls_client(&proxy);
    client.write_all(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 0\r\n\r\n").unwrap();
    let mut upstream = server.accept();
    upstream.request();
    upstream.send(STREAM_HEAD);
    client.read_exact(&mut [0; 12]).unwrap();

    client.conn.send_close_notify();
    client.flush().unwrap();
    upstream.until_closed();
    assert_eq!(proxy.record()["outcome"], "cancelled");
}

#[test]
fn a_connection_that_was_never_used_does_not_hold_up_the_drain() {
    let config = format!("timeouts.request_head = '5m'\nshutdown.drain = '5m'\n{TLS_SERVER}");
    let proxy = TestCa::new("ours").launch(RawServer::new().addr, &config).start();
    let mut client = tls_client(&proxy);
    client.conn.complete_io(&mut client.sock).unwrap();
    // The session tickets show that the proxy has finished its side of the handshake.
    client.conn.complete_io(&mut client.sock).unwrap();
    proxy.signal(SIGTERM);
    assert_eq!(client.sock.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_close_without_close_notify_ends_only_a_body_that_has_no_length() {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())
        .unwrap();
    for (header, outcome) in [("", "completed"), ("Content-Length: 9\r\n", "truncated")] {
        let server = RawServer::new();
        let launch = Launch::new(format!("https://{}", server.addr));
        let proxy = launch.config(&format!("{TLS_CLIENT}verify = false")).start();
        let mut client = proxy.connect();
        client.post("/v1/embeddings", "{}");
        let session = rustls::ServerConnection::new(config.clone().into()).unwrap();
        let mut tls = rustls::StreamOwned::new(session, server.accept().tcp().try_clone().unwrap());
        BufReader::new(&mut tls).skip_until(b'}').unwrap();
        write!(tls, "HTTP/1.0 200 OK\r\n{header}\r\n[[0.5]]").unwrap();
        drop(tls);
        assert_eq!(proxy.record()["outcome"], outcome);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn arrival_times_are_taken_beneath_tls() {
    let (server, authority) = (RawServer::new(), TestCa::new("ours"));
    let back = authority.launch(server.addr, TLS_SERVER).start();
    let front = authority.launch(url(&back), &format!("{TLS_CLIENT}ca = 'ca.pem'")).start();
    let (mut client, start) = (front.connect(), std::time::Instant::now());
    let mut upstream = server.begin_stream(&mut client);
    front.freeze();
    [TOKEN, FINISH].into_iter().for_each(|event| upstream.send_chunk(event));
    upstream.send_chunk("");
    back.record();
    // The back proxy's last write may follow its record.
    let delay = std::time::Duration::from_millis(600);
    let latest = (start.elapsed() + delay / 2).as_secs_f64() * 1e3;
    std::thread::sleep(delay);
    front.signal(nix::sys::signal::Signal::SIGCONT);
    assert!(front.record()["last_output_ms"].as_f64().unwrap() < latest);
}

#[test]
fn a_clients_first_key_exchange_group_is_used_with_no_second_round_trip() {
    let proxy = TestCa::new("ours").launch(RawServer::new().addr, TLS_SERVER).start();
    for kx_groups in [
        vec![X25519, SECP256R1, SECP384R1],
        vec![SECP256R1, SECP384R1],
        vec![SECP384R1, X25519],
        vec![SECP384R1],
    ] {
        let first = kx_groups[0].name();
        let provider = CryptoProvider { kx_groups, ..Arc::unwrap_or_clone(crypto_provider()) };
        let mut client = tls_client_with(provider.into(), &proxy);
        client.conn.complete_io(&mut client.sock).unwrap();
        assert_eq!(client.conn.negotiated_key_exchange_group().unwrap().name(), first);
        assert_eq!(client.conn.handshake_kind(), Some(rustls::HandshakeKind::Full));
    }
}

#[test]
fn the_upstream_is_offered_x25519_first() {
    let server = RawServer::new();
    let launch = Launch::new(format!("https://{}", server.addr));
    let proxy = launch.config(&format!("{TLS_CLIENT}verify = false")).start();
    let mut client = proxy.connect();
    client.post("/v1/embeddings", "{}");
    let (upstream, mut acceptor) = (server.accept(), rustls::server::Acceptor::default());
    let accepted = eventually("a ClientHello", || {
        acceptor.read_tls(&mut upstream.tcp()).unwrap();
        acceptor.accept().ok()?
    });
    assert_eq!(accepted.client_hello().named_groups().unwrap()[0], X25519.name());
}

#[test]
fn a_failed_handshake_is_counted_and_explained_but_a_bare_connection_is_not() {
    let launch = TestCa::new("ours").launch(RawServer::new().addr, TLS_SERVER);
    let proxy = launch.args(&["--log-level", "debug"]).start();
    drop(proxy.connect());
    proxy.await_stderr("the client closed it");
    proxy.connect().send("GET / HTTP/1.1\r\n\r\n");
    proxy.await_stderr("the TLS handshake failed: received corrupt message");
    assert_eq!(proxy.metric("streamtap_refused_requests_total", &["tls_handshake"]), 1.0);
}
