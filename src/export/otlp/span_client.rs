//! Sends spans with `opentelemetry-otlp`, and finds out what the collector answered.
//!
//! The exporter reduces a failure to a sentence, and a partial success to a log event. Waiting for
//! as long as the collector asks and counting what it rejected need more. So over HTTP the reply is
//! taken from the client that the exporter is given, and over gRPC from the exporter's events.

use std::cell::Cell;
use std::fmt::Debug;

use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{
    Compression, ExporterBuildError, Protocol, RetryPolicy, SpanExporter, WithExportConfig,
    WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use tonic::{Code, Status};
use tracing::field::{Field, Visit};
use tracing::instrument::WithSubscriber;
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::client::OtlpTransport;
use super::http::HttpTransport;
use super::response::{OtlpError, OtlpErrorKind, PartialSuccess, Reply};
use crate::config::{OtlpProtocol, OtlpTarget};

tokio::task_local! {
    /// The answer to the export that this task is making.
    static REPLY: Cell<Option<Reply>>;
}

pub struct SpanClient {
    exporter: SpanExporter,
    events: Dispatch,
}

impl SpanClient {
    pub fn new(
        transport: &OtlpTransport,
        target: &OtlpTarget,
        resource: &Resource,
    ) -> Result<Self, ExporterBuildError> {
        let mut exporter = match transport {
            OtlpTransport::Grpc(grpc) => {
                let metadata = grpc.metadata.clone();
                let builder = SpanExporter::builder()
                    .with_tonic()
                    .with_channel(grpc.channel.clone())
                    // The exporter would let the environment override the configured headers.
                    .with_interceptor(move |mut request: tonic::Request<()>| {
                        *request.metadata_mut() = metadata.clone();
                        Ok(request)
                    })
                    .with_retry_policy(RetryPolicy::disabled());
                if target.gzip { builder.with_compression(Compression::Gzip) } else { builder }
                    .build()
            }
            OtlpTransport::Http(http) => {
                let is_json = target.protocol == OtlpProtocol::HttpJson;
                let builder = SpanExporter::builder()
                    .with_http()
                    .with_http_client(http.clone())
                    .with_endpoint(&target.url)
                    .with_protocol(if is_json { Protocol::HttpJson } else { Protocol::HttpBinary })
                    .with_retry_policy(RetryPolicy::disabled());
                if target.gzip { builder.with_compression(Compression::Gzip) } else { builder }
                    .build()
            }
        }?;
        exporter.set_resource(resource);
        let filter = Targets::new().with_target("opentelemetry-otlp", Level::DEBUG);
        let events = Dispatch::new(tracing_subscriber::registry().with(GrpcEvents).with(filter));
        Ok(Self { exporter, events })
    }

    pub async fn send(&self, spans: Vec<SpanData>) -> Reply {
        let export = async {
            let result = self.exporter.export(spans).with_subscriber(self.events.clone()).await;
            (result.map_err(|error| error.to_string()), REPLY.with(Cell::take))
        };
        match REPLY.scope(Cell::new(None), export).await {
            (Err(error), reply) => Err(match (connection_failure(&error), reply) {
                (Some(cause), _) => OtlpError::unreachable(cause),
                (None, Some(Err(reply))) => reply,
                (None, _) => OtlpError { kind: OtlpErrorKind::Permanent, message: error },
            }),
            (Ok(()), reply) => reply.unwrap_or_else(|| Ok(PartialSuccess::default())),
        }
    }
}

/// Only a status that was made on this side has causes after its code.
fn connection_failure(error: &str) -> Option<&str> {
    Some(error.split_once("gRPC code: ")?.1.rsplit_once(": ")?.1)
}

fn note(reply: Reply) {
    REPLY.try_with(|slot| slot.set(Some(reply))).ok();
}

#[async_trait::async_trait]
impl HttpClient for HttpTransport {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let is_gzip = request.headers().contains_key(http::header::CONTENT_ENCODING);
        note(self.post(request.into_body(), is_gzip).await);
        Ok(http::Response::default())
    }
}

struct GrpcEvents;

impl<S: Subscriber> Layer<S> for GrpcEvents {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = GrpcFields::default();
        event.record(&mut fields);
        let GrpcFields { code, message, details, rejected } = fields;
        match event.metadata().name() {
            "TonicTracesClient.PartialSuccess" => note(Ok(PartialSuccess::new(rejected, message))),
            "TonicTracesClient.ExportFailed" => {
                let status = Status::with_details(code.unwrap_or(Code::Unknown), message, details);
                note(Err(OtlpError::from_grpc(&status)));
            }
            _ => {}
        }
    }
}

#[derive(Default)]
struct GrpcFields {
    code: Option<Code>,
    message: String,
    details: Bytes,
    rejected: i64,
}

impl Visit for GrpcFields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "grpc_code" => {
                self.code = (0..=16).map(Code::from).find(|code| format!("{code:?}") == value);
            }
            "grpc_message" | "error_message" => self.message = value.into(),
            // A list of bytes, which prints as JSON does.
            "grpc_details" => {
                self.details = serde_json::from_str::<Vec<u8>>(value).unwrap_or_default().into();
            }
            _ => {}
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        if field.name() == "rejected_spans" {
            self.rejected = value;
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}
