//! The connection to a collector over HTTP, with protobuf or JSON bodies.

use std::io::{self, Write};
use std::net::IpAddr;

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::{BodyExt, Limited};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use prost::Message;

use super::response::{self, OtlpError, Reply};
use crate::config::{OtlpProtocol, OtlpTarget};

/// A collector's response is a few bytes, or an error page.
const MAX_RESPONSE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct HttpTransport {
    client: reqwest::Client,
    url: String,
    headers: HeaderMap,
    is_json: bool,
    gzip: bool,
}

impl HttpTransport {
    pub fn new(
        target: &OtlpTarget,
        host: &str,
        mut headers: HeaderMap,
        tls: rustls::ClientConfig,
    ) -> reqwest::Result<Self> {
        let mut client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            // The headers hold credentials, which are for this host alone.
            .redirect(reqwest::redirect::Policy::none());
        if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            client = client.no_proxy();
        }
        let is_json = target.protocol == OtlpProtocol::HttpJson;
        let media_type = if is_json { "application/json" } else { "application/x-protobuf" };
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media_type));
        let (url, gzip) = (target.url.clone(), target.gzip);
        Ok(Self { client: client.build()?, url, headers, is_json, gzip })
    }

    pub async fn send_metrics(&self, message: ExportMetricsServiceRequest) -> Reply {
        let body = self.encode(message).map_err(OtlpError::permanent)?;
        self.post(body.into(), self.gzip).await
    }

    fn encode(&self, message: ExportMetricsServiceRequest) -> io::Result<Vec<u8>> {
        let body =
            if self.is_json { serde_json::to_vec(&message)? } else { message.encode_to_vec() };
        if !self.gzip {
            return Ok(body);
        }
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&body)?;
        encoder.finish()
    }

    pub async fn post(&self, body: Bytes, is_gzip: bool) -> Reply {
        let mut request = self.client.post(&self.url).headers(self.headers.clone()).body(body);
        if is_gzip {
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        let sent = request.send().await.map_err(|error| OtlpError::network(&error.without_url()));
        let (head, body) = Response::from(sent?).into_parts();
        // The status decides what happened, even if the body cannot be read.
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.unwrap_or_default();
        response::from_http(head.status, &head.headers, &body.to_bytes())
    }
}
