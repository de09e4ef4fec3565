//! The client for one signal's collector, over either transport.

use std::error::Error;
use std::fmt;

use http::uri::Scheme;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;

use super::grpc::GrpcTransport;
use super::http::HttpTransport;
use super::response::{Reply, root_cause};
use super::tls;
use crate::config::{OtlpProtocol, OtlpTarget};
use crate::secrets::mask_message;
use crate::telemetry::error::ExportError;
use crate::text::clip;

const MAX_COLLECTOR_MESSAGE_BYTES: usize = 400;
/// Shorter header values, such as a tenant `1`, would match ordinary words in a message.
const MIN_SECRET_BYTES: usize = 6;

/// It must be created and used inside a tokio runtime.
pub struct OtlpClient {
    pub transport: OtlpTransport,
    name: String,
    /// What must not be printed if the collector quotes it.
    secrets: Vec<String>,
}

pub enum OtlpTransport {
    Grpc(GrpcTransport),
    Http(HttpTransport),
}

impl OtlpClient {
    pub fn new(target: &OtlpTarget) -> Result<Self, ExportError> {
        let (uri, headers) = (parse_uri(target)?, parse_headers(target)?);
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let setup_error = |error: &dyn Error| ExportError::Otlp(root_cause(error));
        let transport = if target.protocol == OtlpProtocol::Grpc {
            let tls = is_tls(&uri).then(|| tls::for_grpc(target)).transpose()?;
            let tls = tls.map(|config| config.domain_name(host));
            let transport = GrpcTransport::new(target, uri.clone(), headers, tls);
            OtlpTransport::Grpc(transport.map_err(|error| setup_error(&error))?)
        } else {
            let tls = tls::for_http(target, is_tls(&uri))?;
            let transport = HttpTransport::new(target, host, headers, tls);
            OtlpTransport::Http(transport.map_err(|error| setup_error(&error))?)
        };
        // A credential is the last word of a value like `Bearer TOKEN`.
        let tokens = target.headers.iter().filter_map(|(_, value)| value.0.rsplit(' ').next());
        let secrets = tokens.chain(uri.query()).filter(|secret| secret.len() >= MIN_SECRET_BYTES);
        let secrets = secrets.map(String::from).collect();
        Ok(Self { transport, name: target.to_string(), secrets })
    }

    /// Finds the errors that [`Self::new`] would, without needing a runtime.
    pub fn check(target: &OtlpTarget) -> Result<(), ExportError> {
        let is_tls = is_tls(&parse_uri(target)?);
        parse_headers(target)?;
        if is_tls || target.protocol != OtlpProtocol::Grpc {
            tls::for_http(target, is_tls)?;
        }
        Ok(())
    }

    /// `opentelemetry-otlp` takes only the SDK's own metrics, which cannot hold an exemplar or be
    /// split to fit a size limit. So these go as the messages of `opentelemetry-proto`.
    pub async fn send_metrics(&self, message: ExportMetricsServiceRequest) -> Reply {
        match &self.transport {
            OtlpTransport::Grpc(transport) => transport.send_metrics(message).await,
            OtlpTransport::Http(transport) => transport.send_metrics(message).await,
        }
    }

    /// Makes a collector's message one short line with no credential.
    pub fn sanitize(&self, message: &str) -> String {
        let mut message = Vec::from_iter(message.split_whitespace()).join(" ");
        for secret in &self.secrets {
            message = message.replace(secret, "<hidden>");
        }
        message = mask_message(&message).into();
        if message.len() > MAX_COLLECTOR_MESSAGE_BYTES {
            message = format!("{}…", clip(&message, MAX_COLLECTOR_MESSAGE_BYTES));
        }
        message
    }
}

impl fmt::Display for OtlpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn is_tls(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

fn parse_uri(target: &OtlpTarget) -> Result<Uri, ExportError> {
    target.url.parse().map_err(|_| {
        ExportError::Otlp("the endpoint is not a URL; write it like http://localhost:4318".into())
    })
}

fn parse_headers(target: &OtlpTarget) -> Result<HeaderMap, ExportError> {
    let mut headers = HeaderMap::new();
    for (name, value) in &target.headers {
        let invalid = || ExportError::Otlp(format!("{name:?} or its value is not a valid header"));
        let mut value = HeaderValue::try_from(&value.0).map_err(|_| invalid())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
    }
    Ok(headers)
}
