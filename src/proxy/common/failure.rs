//! What went wrong with an exchange, whose fault it was, and how the client is told.

use std::error::Error;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use nix::errno::Errno;
use rustls::AlertDescription;

use crate::config::UpstreamUrl;
use crate::net::DialError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// There was no connection, so the upstream never saw the request.
    Unreachable,
    /// The upstream's connection broke, or what it sent was not HTTP.
    Truncated,
    Timeout,
    /// The proxy refused the request.
    Rejected,
    /// The client stopped sending its request, or reading its response.
    ClientTimeout,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// What the client gets, unless it already has the upstream's status.
    pub status: StatusCode,
    pub code: &'static str,
    /// Names the cause. It quotes nothing from the request or the response.
    pub message: String,
}

impl FailureKind {
    pub const COUNT: usize = Self::ClientTimeout as usize + 1;

    /// The value of `x-streamtap-error`, which is also the record's outcome.
    const fn name(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Truncated => "truncated",
            Self::Timeout => "timeout",
            Self::Rejected => "rejected",
            Self::ClientTimeout => "cancelled",
        }
    }

    pub const fn error_type(self) -> &'static str {
        match self {
            Self::Unreachable => "upstream_unreachable",
            Self::Truncated => "upstream_truncated",
            Self::Timeout => "upstream_timeout",
            Self::Rejected => "proxy_rejected",
            Self::ClientTimeout => "client_timeout",
        }
    }
}

impl Failure {
    pub(in crate::proxy) fn rejected(status: StatusCode, code: &'static str, why: &str) -> Self {
        let message = format!("streamtap refused the request: {why}");
        Self { kind: FailureKind::Rejected, status, code, message }
    }

    pub(in crate::proxy) fn connect_failed(upstream: &UpstreamUrl, error: &DialError) -> Self {
        let code = match error {
            _ if error.raw_os_error().map(Errno::from_raw).is_some_and(is_out_of_files) => {
                let why = "it has run out of file descriptors";
                return Self::rejected(StatusCode::SERVICE_UNAVAILABLE, "descriptor_limit", why);
            }
            DialError::Connect(_) if error.is_connection_refused() => "connection_refused",
            DialError::Connect(_) => "connection_failed",
            DialError::Lookup(_) => "name_not_resolved",
            DialError::Tls(_) => "tls_failed",
            DialError::TimedOut(_) => "connect_timeout",
        };
        Self::unreachable(upstream, code, &error.to_string())
    }

    pub(in crate::proxy) fn unreachable(
        upstream: &UpstreamUrl,
        code: &'static str,
        cause: &str,
    ) -> Self {
        let message = format!("streamtap could not connect to {}: {cause}", upstream.origin());
        Self { kind: FailureKind::Unreachable, status: StatusCode::BAD_GATEWAY, code, message }
    }

    pub(in crate::proxy) fn no_response(upstream: &UpstreamUrl, error: &hyper::Error) -> Self {
        let reason = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()?.reason());
        if reason == Some(h2::Reason::REFUSED_STREAM) {
            return Self::unreachable(upstream, "stream_refused", "it refused the request unread");
        }
        // Under TLS 1.3 the client has finished its handshake before the server judges it.
        if let Some(alert) = refused_certificate(error) {
            let cause = format!("it requires a client certificate that it trusts ({alert:?})");
            return Self::unreachable(upstream, "tls_failed", &cause);
        }
        Self::connection_broke(upstream, error)
    }

    pub(in crate::proxy) fn connection_broke(upstream: &UpstreamUrl, error: &hyper::Error) -> Self {
        let code = if error.is_parse() { "invalid_response" } else { "connection_lost" };
        Self::truncated(upstream, code, &root_cause(error).to_string())
    }

    /// A chunked body met this error, or else the end of its connection.
    pub(in crate::proxy) fn body_cut(upstream: &UpstreamUrl, error: Option<io::Error>) -> Self {
        let cause = error.map_or_else(|| "it closed the connection".into(), |it| it.to_string());
        Self::truncated(upstream, "connection_lost", &cause)
    }

    pub(in crate::proxy) fn malformed_chunks(upstream: &UpstreamUrl) -> Self {
        Self::truncated(upstream, "invalid_response", "its chunks are malformed")
    }

    pub(in crate::proxy) fn truncated(
        upstream: &UpstreamUrl,
        code: &'static str,
        cause: &str,
    ) -> Self {
        let message =
            format!("streamtap got no whole response from {}: {cause}", upstream.origin());
        Self { kind: FailureKind::Truncated, status: StatusCode::BAD_GATEWAY, code, message }
    }

    pub(in crate::proxy) fn upstream_idle(upstream: &UpstreamUrl, limit: Duration) -> Self {
        let limit = humantime::format_duration(limit);
        Self {
            kind: FailureKind::Timeout,
            status: StatusCode::GATEWAY_TIMEOUT,
            code: "upstream_idle",
            message: format!("streamtap heard nothing from {} for {limit}", upstream.origin()),
        }
    }

    pub(in crate::proxy) fn request_body_timeout(limit: Duration) -> Self {
        Self::client_timeout("request_body_timeout", "sent nothing of its request's body", limit)
    }

    pub(in crate::proxy) fn send_timeout(limit: Duration) -> Self {
        Self::client_timeout("send_timeout", "read nothing of its response", limit)
    }

    fn client_timeout(code: &'static str, what: &str, limit: Duration) -> Self {
        let limit = humantime::format_duration(limit);
        let message = format!("streamtap ended a request whose client {what} for {limit}");
        Self {
            kind: FailureKind::ClientTimeout,
            status: StatusCode::REQUEST_TIMEOUT,
            code,
            message,
        }
    }

    /// The error response, in the format of OpenAI's API.
    pub(in crate::proxy) fn response(&self) -> Response<Full<Bytes>> {
        let body = serde_json::json!({"error": {
            "message": self.message, "type": self.kind.error_type(), "param": null, "code": self.code,
        }});
        let mut response = Response::new(Full::from(body.to_string()));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("x-streamtap-error", HeaderValue::from_static(self.kind.name()));
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

fn refused_certificate(error: &hyper::Error) -> Option<AlertDescription> {
    use AlertDescription::*;

    match root_cause(error).downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()? {
        &rustls::Error::AlertReceived(
            alert @ (CertificateRequired
            | BadCertificate
            | UnsupportedCertificate
            | CertificateRevoked
            | CertificateExpired
            | CertificateUnknown
            | UnknownCA),
        ) => Some(alert),
        _ => None,
    }
}

fn is_out_of_files(errno: Errno) -> bool {
    matches!(errno, Errno::EMFILE | Errno::ENFILE)
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error)
}
