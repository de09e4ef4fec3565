//! The start-up banner: where the proxy listens, where it forwards and where telemetry goes.

use std::fmt::{Display, Write};
use std::net::{Ipv4Addr, SocketAddr};

use super::sockets::Sockets;
use crate::config::{Log, OtlpTarget, Settings, UpstreamProtocol};
use crate::net::KERNEL_TIMESTAMPS;
use crate::text::printable;

pub fn render(settings: &Settings, sockets: &Sockets, connection_limit: usize) -> String {
    let mut text = format!("streamtap {}", env!("CARGO_PKG_VERSION"));
    let mut line = |label: &str, value: &dyn Display| {
        let _ = write!(text, "\n  {label:<12}{}", printable(&value.to_string()));
    };
    for (proxy, socket) in settings.proxies.iter().zip(&sockets.proxies) {
        if settings.proxies.len() > 1 {
            line("proxy", &proxy.name);
        }
        let tls = proxy.tls.is_some();
        line("listening", &url(tls, socket.address()));
        let unverified = proxy.upstream.tls && !proxy.upstream_tls.verify;
        let caution = if unverified { " (its certificate is not verified)" } else { "" };
        line("forwarding", &format_args!("{}{caution}", proxy.upstream));
        if proxy.engine_metrics {
            line("engine", &"its own metrics are read while requests are open");
        }
        line(
            "base URL",
            &format_args!("{}/v1 (give this to clients)", local_url(tls, socket.address())),
        );
    }
    match &sockets.admin {
        Some(socket) => {
            let url = url(false, socket.address());
            line("admin", &format_args!("{url}/ (live page, /metrics, /healthz, /readyz)"));
        }
        None => line("admin", &"off"),
    }
    let telemetry = &settings.telemetry;
    match &telemetry.log {
        Some(Log::File { path, .. }) => line("log", &path.display()),
        Some(Log::Stdout) => line("log", &"stdout"),
        None => line("log", &"off (--log FILE turns it on)"),
    }
    match (&telemetry.traces.otlp, &telemetry.metrics.otlp) {
        (None, None) => line("OTLP", &"off (--otlp-endpoint URL turns it on)"),
        (traces, metrics) => {
            line("traces", &otlp(traces.as_ref()));
            line("metrics", &otlp(metrics.as_ref()));
        }
    }
    line("clock", &clock(settings));
    if connection_limit < settings.limits.connections {
        line("limit", &format_args!("{connection_limit} connections; raise `ulimit -n` for more"));
    }
    text
}

/// The URL that a client on this machine would use.
pub fn local_url(tls: bool, mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address = (Ipv4Addr::LOCALHOST, address.port()).into();
    }
    url(tls, address)
}

fn url(tls: bool, address: SocketAddr) -> String {
    format!("{}://{address}", if tls { "https" } else { "http" })
}

fn otlp(target: Option<&OtlpTarget>) -> String {
    target.map_or("off".into(), OtlpTarget::to_string)
}

fn clock(settings: &Settings) -> &'static str {
    let http2 =
        settings.proxies.iter().filter(|it| it.upstream_protocol == UpstreamProtocol::Http2);
    match http2.count() {
        _ if !(KERNEL_TIMESTAMPS && settings.measure.kernel_timestamps) => {
            "monotonic, at each read"
        }
        0 => "kernel arrival times",
        count if count == settings.proxies.len() => "monotonic, at each read",
        _ => "kernel arrival times; monotonic for HTTP/2 upstreams",
    }
}
