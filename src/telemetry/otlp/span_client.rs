//! Sends spans with `opentelemetry-otlp`, and finds out what the collector answered.
//!
//! The exporter reduces a failure to a sentence, and a partial success to a log event. Waiting for
//! as long as the collector asks and counting what it rejected need more. So over HTTP the client that the
//! exporter is given posts the body itself, and over gRPC the reply is read from the exporter's events.

use std::cell::{Cell, RefCell};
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
use super::env::variable;
use super::http::HttpTransport;
use super::response::{OtlpError, PartialSuccess, Reply};
use crate::config::{OtlpProtocol, OtlpTarget};

/// A span takes about 10 KiB on its way through the exporter. This many stay in the processor's
/// cache, which halves their cost. Protobuf messages that are joined make one message.
const SPANS_PER_PIECE: usize = 32;

tokio::task_local! {
    /// What the exporter has encoded for the HTTP request that this task is making, and whether with gzip.
    static BODY: RefCell<(Vec<u8>, bool)>;
    /// The answer to the export over gRPC that this task is making.
    static REPLY: Cell<Option<Reply>>;
}

pub struct SpanClient {
    exporter: SpanExporter,
    http: Option<HttpTransport>,
    piece_size: usize,
    events: Dispatch,
}

impl SpanClient {
    pub fn new(
        transport: &OtlpTransport,
        target: &OtlpTarget,
        resource: &Resource,
    ) -> Result<Self, ExporterBuildError> {
        let is_json = target.protocol == OtlpProtocol::HttpJson;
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
            OtlpTransport::Http(_) => {
                let builder = SpanExporter::builder()
                    .with_http()
                    .with_http_client(BodyCollector)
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
        let http = match transport {
            OtlpTransport::Http(http) => Some(http.clone()),
            OtlpTransport::Grpc(_) => None,
        };
        // The exporter reads these two itself.
        let may_compress = target.gzip
            || ["OTEL_EXPORTER_OTLP_COMPRESSION", "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION"]
                .into_iter()
                .any(|name| variable(name).is_some());
        let piece_size = if is_json || may_compress { usize::MAX } else { SPANS_PER_PIECE };
        Ok(Self { exporter, http, piece_size, events })
    }

    pub async fn send(&self, mut spans: impl Iterator<Item = SpanData>) -> Reply {
        let Some(http) = &self.http else { return self.send_over_grpc(spans.collect()).await };
        let body = BODY.scope(RefCell::default(), async {
            loop {
                match Vec::from_iter(spans.by_ref().take(self.piece_size)) {
                    piece if piece.is_empty() => return Ok(BODY.with(RefCell::take)),
                    piece => self.exporter.export(piece).await.map_err(OtlpError::permanent)?,
                }
            }
        });
        let (body, is_gzip) = body.await?;
        http.post(body.into(), is_gzip).await
    }

    async fn send_over_grpc(&self, spans: Vec<SpanData>) -> Reply {
        let export = async {
            let result = self.exporter.export(spans).with_subscriber(self.events.clone()).await;
            (result.map_err(|error| error.to_string()), REPLY.with(Cell::take))
        };
        match REPLY.scope(Cell::new(None), export).await {
            (Err(error), reply) => Err(match (connection_failure(&error), reply) {
                (Some(cause), _) => OtlpError::unreachable(cause),
                (None, Some(Err(reply))) => reply,
                (None, _) => OtlpError::permanent(error),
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

#[derive(Debug)]
struct BodyCollector;

#[async_trait::async_trait]
impl HttpClient for BodyCollector {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        BODY.try_with(|body| {
            let (bytes, is_gzip) = &mut *body.borrow_mut();
            bytes.extend_from_slice(request.body());
            *is_gzip = request.headers().contains_key(http::header::CONTENT_ENCODING);
        })?;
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
