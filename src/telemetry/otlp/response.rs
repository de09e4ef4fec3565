//! What a collector's response means, by the rules of the OTLP specification.

use std::error::Error;
use std::time::{Duration, SystemTime};

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use serde_json::Value;
use tonic::Code;
use tonic_types::StatusExt;

pub type Reply = Result<PartialSuccess, OtlpError>;

/// The collector accepted the request, apart from `rejected` items. A message may be only a warning.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PartialSuccess {
    pub rejected: u64,
    pub message: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct OtlpError {
    pub kind: OtlpErrorKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OtlpErrorKind {
    /// With the delay that the collector asked for, if any.
    Retryable(Option<Duration>),
    Timeout,
    /// The backend has no such route or service.
    NotFound,
    TooLarge,
    Permanent,
}

impl PartialSuccess {
    pub fn new(rejected: i64, message: String) -> Self {
        Self { rejected: rejected.try_into().unwrap_or(0), message }
    }

    /// The responses for spans and for metrics have the same field numbers.
    fn from_protobuf(body: &[u8]) -> Self {
        let response = ExportTraceServiceResponse::decode(body).unwrap_or_default();
        let partial = response.partial_success.unwrap_or_default();
        Self::new(partial.rejected_spans, partial.error_message)
    }

    fn from_json(response: &Value) -> Self {
        let partial = &response["partialSuccess"];
        // Protobuf's JSON mapping allows a 64-bit number with or without quotes.
        let count = |key| partial[key].as_u64().or_else(|| partial[key].as_str()?.parse().ok());
        Self {
            rejected: count("rejectedSpans").or(count("rejectedDataPoints")).unwrap_or(0),
            message: partial["errorMessage"].as_str().unwrap_or_default().into(),
        }
    }
}

impl OtlpError {
    pub fn permanent(error: impl ToString) -> Self {
        Self { kind: OtlpErrorKind::Permanent, message: error.to_string() }
    }

    pub fn network(error: &dyn Error) -> Self {
        Self::unreachable(&root_cause(error))
    }

    pub fn unreachable(cause: &str) -> Self {
        Self { kind: OtlpErrorKind::Retryable(None), message: cause.into() }
    }

    pub fn from_grpc(status: &tonic::Status) -> Self {
        // Only a status that was made on this side, for a failed connection, has a source.
        if status.source().is_some() {
            return Self::network(status);
        }
        let delay = status.get_details_retry_info().and_then(|info| info.retry_delay);
        let kind = match status.code() {
            Code::Unimplemented => OtlpErrorKind::NotFound,
            Code::ResourceExhausted if delay.is_none() => OtlpErrorKind::TooLarge,
            // tonic's servers use this code for their size limit.
            Code::OutOfRange if status.message().contains("too large") => OtlpErrorKind::TooLarge,
            Code::Cancelled
            | Code::DeadlineExceeded
            | Code::ResourceExhausted
            | Code::Aborted
            | Code::OutOfRange
            | Code::Unavailable
            | Code::DataLoss => OtlpErrorKind::Retryable(delay),
            _ => OtlpErrorKind::Permanent,
        };
        Self::with_detail(kind, format!("gRPC status {:?}", status.code()), status.message())
    }

    fn with_detail(kind: OtlpErrorKind, status: String, detail: &str) -> Self {
        let message = if detail.is_empty() { status } else { format!("{status}: {detail}") };
        Self { kind, message }
    }
}

pub fn from_http(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Reply {
    let json = serde_json::from_slice::<Value>(body).ok();
    if status.is_success() {
        let from_protobuf = || PartialSuccess::from_protobuf(body);
        return Ok(json.as_ref().map_or_else(from_protobuf, PartialSuccess::from_json));
    }
    let kind = match status.as_u16() {
        429 | 502 | 503 | 504 => OtlpErrorKind::Retryable(retry_after(headers)),
        404 | 405 | 501 => OtlpErrorKind::NotFound,
        413 => OtlpErrorKind::TooLarge,
        _ => OtlpErrorKind::Permanent,
    };
    // A collector sends a `google.rpc.Status`. A gateway in front of it may send any text.
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let is_text = media_type.is_some_and(|media_type| media_type.starts_with("text/"));
    let message = match json {
        Some(json) => json["message"].as_str().map(String::from),
        None if is_text => None,
        None => tonic_types::Status::decode(body).ok().map(|status| status.message),
    };
    let detail = message.unwrap_or_else(|| String::from_utf8_lossy(body).into());
    Err(OtlpError::with_detail(kind, format!("HTTP status {}", status.as_u16()), &detail))
}

/// `Retry-After` holds either seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until_date)
}

pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(status: u16, header: (http::HeaderName, &str), body: &[u8]) -> OtlpError {
        let headers = HeaderMap::from_iter([(header.0, header.1.parse().unwrap())]);
        from_http(status.try_into().unwrap(), &headers, body).unwrap_err()
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_anything_else_is_ignored() {
        let delay = |value: &str| match error(429, (RETRY_AFTER, value), b"").kind {
            OtlpErrorKind::Retryable(delay) => delay.map(|delay| delay.as_secs()),
            other => panic!("{other:?}"),
        };
        assert_eq!(delay("30"), Some(30));
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
        assert!((3000..=3600).contains(&delay(&in_an_hour).unwrap()));
        for unusable in ["", "-1", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"] {
            assert_eq!(delay(unusable), None, "{unusable}");
        }
    }

    #[test]
    fn the_message_is_read_from_protobuf_json_or_plain_text() {
        let status = tonic_types::Status { code: 3, message: "too old".into(), details: vec![] };
        for (media_type, body) in [
            ("application/x-protobuf", &*status.encode_to_vec()),
            ("application/json", br#"{"code":3,"message":"too old"}"#),
            ("text/plain", b"too old"),
        ] {
            let error = error(400, (CONTENT_TYPE, media_type), body);
            assert_eq!(error.message, "HTTP status 400: too old");
            assert_eq!(error.kind, OtlpErrorKind::Permanent);
        }
    }
}
