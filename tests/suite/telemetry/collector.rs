//! A small OTLP receiver for all three protocols, decoding with the official protobufs.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

pub const PROTOCOLS: [&str; 3] = ["grpc", "http/protobuf", "http/json"];

/// A gRPC message starts with a flag for compression and its length.
const GRPC_PREFIX: usize = 5;
/// The default limit of gRPC servers.
const MAX_GRPC_MESSAGE: usize = 4 << 20;
pub const THROTTLE_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Behavior {
    Accepts,
    AcceptsOnlyTraces,
    RejectsOneSpan,
    AcceptsWithWarning,
    /// Status 400, with a long message that quotes the request's `authorization`.
    BadRequest,
    Unavailable,
    /// Asks for a delay of `THROTTLE_DELAY`.
    Throttles,
    Hangs,
    /// Never answers a message that names the model `poison`.
    HangsOnPoison,
    /// Answers such a message with status 503.
    FailsOnPoison,
    /// Never answers a message of more than 16 spans.
    HangsOnLargeBatches,
}

/// One export request, with its body unframed and inflated.
#[derive(Clone)]
pub struct ExportCall {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub at: Instant,
    accepted: bool,
}

struct CollectorState {
    behavior: Behavior,
    calls: Vec<ExportCall>,
}

pub struct Collector {
    pub address: SocketAddr,
    state: Arc<Mutex<CollectorState>>,
    runtime: Option<Runtime>,
}

impl Collector {
    pub fn start(protocol: &str, behavior: Behavior) -> Self {
        Self::start_with_tls(protocol, behavior, None)
    }

    pub fn start_with_tls(protocol: &str, behavior: Behavior, tls: Option<TlsAcceptor>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(CollectorState { behavior, calls: Vec::new() }));
        let (shared, grpc) = (state.clone(), protocol == "grpc");
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        runtime.spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                let (state, tls) = (shared.clone(), tls.clone());
                tokio::spawn(async move {
                    let Some(tls) = tls else { return serve(stream, grpc, state).await };
                    if let Ok(stream) = tls.accept(stream).await {
                        serve(stream, grpc, state).await;
                    }
                });
            }
        });
        Self { address, state, runtime: Some(runtime) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set_behavior(&self, behavior: Behavior) {
        self.state.lock().unwrap().behavior = behavior;
    }

    pub fn calls(&self) -> Vec<ExportCall> {
        self.state.lock().unwrap().calls.clone()
    }

    pub fn traces(&self) -> Vec<ExportTraceServiceRequest> {
        self.calls()
            .iter()
            .filter(|call| call.accepted && !call.is_metrics())
            .map(ExportCall::decode)
            .collect()
    }

    pub fn spans(&self) -> Vec<Span> {
        let calls = self.calls().into_iter().filter(|call| call.accepted && !call.is_metrics());
        calls.flat_map(|call| call.spans()).collect()
    }

    /// The metrics of each accepted message.
    pub fn metric_messages(&self) -> Vec<Vec<Metric>> {
        let calls = self.calls().into_iter().filter(|call| call.accepted && call.is_metrics());
        let metrics = |call: ExportCall| {
            let resources = call.decode::<ExportMetricsServiceRequest>().resource_metrics;
            let scopes = resources.into_iter().flat_map(|resource| resource.scope_metrics);
            scopes.flat_map(|scope| scope.metrics).collect()
        };
        calls.map(metrics).collect()
    }

    /// The metrics of the latest message.
    pub fn metrics(&self) -> Vec<Metric> {
        self.metric_messages().pop().unwrap_or_default()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

impl ExportCall {
    pub fn is_metrics(&self) -> bool {
        self.path.contains("metrics")
    }

    pub fn spans(&self) -> Vec<Span> {
        let resources = self.decode::<ExportTraceServiceRequest>().resource_spans.into_iter();
        resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans).collect()
    }

    fn is_json(&self) -> bool {
        self.headers["content-type"] == "application/json"
    }

    fn decode<M: Message + Default + serde::de::DeserializeOwned>(&self) -> M {
        if self.is_json() {
            serde_json::from_slice(&self.body).unwrap()
        } else {
            M::decode(&*self.body).unwrap()
        }
    }
}

/// Attributes as a JSON object, in which a missing one reads as null.
pub fn attributes(pairs: &[KeyValue]) -> Value {
    fn plain(value: &any_value::Value) -> Value {
        match value {
            any_value::Value::StringValue(text) => json!(text),
            any_value::Value::BoolValue(flag) => json!(flag),
            any_value::Value::IntValue(number) => json!(number),
            any_value::Value::DoubleValue(number) => json!(number),
            any_value::Value::ArrayValue(list) => {
                list.values.iter().map(|item| plain(item.value.as_ref().unwrap())).collect()
            }
            other => panic!("an attribute of an unexpected type: {other:?}"),
        }
    }
    let value = |pair: &KeyValue| plain(pair.value.as_ref().unwrap().value.as_ref().unwrap());
    Value::Object(pairs.iter().map(|pair| (pair.key.clone(), value(pair))).collect())
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    grpc: bool,
    state: Arc<Mutex<CollectorState>>,
) {
    let service = service_fn(move |request| handle_export(request, grpc, state.clone()));
    let stream = TokioIo::new(stream);
    // A proxy that exits breaks its connections.
    if grpc {
        http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await.ok();
    } else {
        http1::Builder::new().serve_connection(stream, service).await.ok();
    }
}

async fn handle_export(
    request: Request<Incoming>,
    grpc: bool,
    state: Arc<Mutex<CollectorState>>,
) -> hyper::Result<Response<BoxBody<Bytes, Infallible>>> {
    let (head, body) = request.into_parts();
    let mut body = body.collect().await?.to_bytes()[if grpc { GRPC_PREFIX } else { 0 }..].to_vec();
    if ["content-encoding", "grpc-encoding"].iter().any(|name| head.headers.contains_key(*name)) {
        let packed = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(&*packed).read_to_end(&mut body).unwrap();
    }
    let mut call = ExportCall {
        path: head.uri.path().into(),
        headers: head.headers,
        body,
        at: Instant::now(),
        accepted: false,
    };

    let behavior = state.lock().unwrap().behavior;
    let has_poison = call.body.windows(6).any(|word| word == b"poison");
    let behavior = match behavior {
        Behavior::HangsOnPoison if has_poison => Behavior::Hangs,
        Behavior::FailsOnPoison if has_poison => Behavior::Unavailable,
        Behavior::HangsOnLargeBatches if !call.is_metrics() && call.spans().len() > 16 => {
            Behavior::Hangs
        }
        other => other,
    };
    let answers_in_gzip = call.headers.contains_key("grpc-encoding");
    let (status, code) = match behavior {
        _ if grpc && call.body.len() > MAX_GRPC_MESSAGE => (413, Code::ResourceExhausted),
        Behavior::AcceptsOnlyTraces if call.is_metrics() => (404, Code::Unimplemented),
        Behavior::BadRequest => (400, Code::InvalidArgument),
        Behavior::Throttles => (429, Code::ResourceExhausted),
        Behavior::Unavailable | Behavior::Hangs => (503, Code::Unavailable),
        _ => (200, Code::Ok),
    };
    let message = match behavior {
        Behavior::BadRequest => {
            format!("no tenant for {:?} {}", call.headers["authorization"], "x".repeat(2000))
        }
        Behavior::RejectsOneSpan if !call.is_metrics() => "span too old".into(),
        Behavior::AcceptsWithWarning => "deprecated attribute".into(),
        _ => String::new(),
    };
    let rejected_spans = i64::from(behavior == Behavior::RejectsOneSpan && !call.is_metrics());
    let reply = match (status, call.is_json()) {
        (200, true) => {
            let partial =
                json!({"rejectedSpans": rejected_spans.to_string(), "errorMessage": message});
            json!({"partialSuccess": partial}).to_string().into()
        }
        (200, false) => {
            let partial =
                ExportTracePartialSuccess { rejected_spans, error_message: message.clone() };
            ExportTraceServiceResponse { partial_success: Some(partial) }.encode_to_vec()
        }
        (_, true) => json!({"code": code as i32, "message": message}).to_string().into(),
        (_, false) => {
            tonic_types::Status { code: code as i32, message: message.clone(), details: vec![] }
                .encode_to_vec()
        }
    };
    call.accepted = status == 200;
    state.lock().unwrap().calls.push(call);
    if behavior == Behavior::Hangs {
        std::future::pending::<()>().await;
    }

    if !grpc {
        let mut response = Response::builder().status(status);
        if behavior == Behavior::Throttles {
            response = response.header("retry-after", THROTTLE_DELAY.as_secs());
        }
        return Ok(response.body(Full::from(reply).boxed()).unwrap());
    }
    let mut details = ErrorDetails::new();
    if behavior == Behavior::Throttles {
        details.set_retry_info(Some(THROTTLE_DELAY));
    }
    let mut trailers = HeaderMap::new();
    Status::with_error_details(code, message, details).add_header(&mut trailers).unwrap();
    // grpc-go answers in the encoding of the request.
    let (mut reply, mut response) = (reply, Response::builder());
    if answers_in_gzip {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&reply).unwrap();
        (reply, response) = (encoder.finish().unwrap(), response.header("grpc-encoding", "gzip"));
    }
    let framed =
        [&[u8::from(answers_in_gzip)][..], &(reply.len() as u32).to_be_bytes(), &reply].concat();
    let body = Full::from(if code == Code::Ok { framed } else { Vec::new() });
    let body = body.with_trailers(async { Some(Ok(trailers)) });
    Ok(response.header("content-type", "application/grpc").body(body.boxed()).unwrap())
}
