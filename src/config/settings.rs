//! The resolved settings and their defaults. Nothing here knows where a value came from.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;

use super::{Secret, Telemetry, UpstreamUrl};
use crate::record::Api;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct Settings {
    /// The record's `instance` and the resource's `service.instance.id`.
    pub instance: Arc<str>,
    pub threads: usize,
    pub admin_listen: Option<SocketAddr>,
    /// Further `Host` names under which a loopback admin address serves the page's data.
    pub admin_hosts: Vec<String>,
    /// Lets a new process bind the same addresses while this one drains.
    pub reuse_port: bool,
    pub proxies: Vec<Proxy>,
    pub timeouts: Timeouts,
    pub limits: Limits,
    pub shutdown: Shutdown,
    pub measure: Measure,
    pub labels: Vec<Label>,
    pub telemetry: Telemetry,
}

impl Settings {
    /// The position of the first proxy that has the same upstream as this one.
    pub fn upstream_index(&self, proxy_index: usize) -> usize {
        let upstream = &self.proxies[proxy_index].upstream;
        self.proxies.iter().position(|proxy| proxy.upstream == *upstream).unwrap_or(proxy_index)
    }
}

impl Default for Settings {
    fn default() -> Self {
        let host = nix::unistd::gethostname().unwrap_or_else(|_| "unknown".into());
        Self {
            instance: host.to_string_lossy().into(),
            // One thread forwards far more tokens than a GPU server makes.
            threads: std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)),
            admin_listen: Some((Ipv4Addr::LOCALHOST, 8401).into()),
            admin_hosts: Vec::new(),
            reuse_port: false,
            proxies: Vec::new(),
            timeouts: Timeouts::default(),
            limits: Limits::default(),
            shutdown: Shutdown::default(),
            measure: Measure::default(),
            labels: Vec::new(),
            telemetry: Telemetry::default(),
        }
    }
}

/// One listening address and the server behind it.
#[derive(Debug, Clone)]
pub struct Proxy {
    pub name: Arc<str>,
    pub listen: SocketAddr,
    pub upstream: UpstreamUrl,
    /// `gen_ai.provider.name`; without one, the upstream's host or the API decides.
    pub provider: Option<String>,
    pub preserve_host: bool,
    pub propagate_trace: bool,
    /// Whether the upstream is asked for its own state.
    pub engine_metrics: bool,
    /// Whether chunked HTTP/1.1 bodies take the fast path.
    pub relay: bool,
    pub upstream_protocol: UpstreamProtocol,
    pub tls: Option<ListenTls>,
    pub upstream_tls: UpstreamTls,
}

impl Proxy {
    pub const DEFAULT_NAME: &str = "default";
    pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8400);

    pub fn new(upstream: UpstreamUrl) -> Self {
        Self {
            name: Self::DEFAULT_NAME.into(),
            listen: Self::DEFAULT_LISTEN,
            upstream,
            provider: None,
            preserve_host: false,
            propagate_trace: false,
            engine_metrics: false,
            relay: true,
            upstream_protocol: UpstreamProtocol::default(),
            tls: None,
            upstream_tls: UpstreamTls::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum UpstreamProtocol {
    /// The default, since kernel arrival times need a connection per request.
    #[default]
    Http1,
    /// By ALPN over TLS, and by prior knowledge without it.
    Http2,
}

/// A certificate chain and its private key, as PEM files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, Clone)]
pub struct ListenTls {
    pub identity: Identity,
    /// When set, clients must show a certificate that this CA signed.
    pub client_ca: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct UpstreamTls {
    /// Trusted instead of the system's roots.
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
    /// The name to ask for and verify, when it is not the URL's host.
    pub server_name: Option<String>,
    pub verify: bool,
}

impl Default for UpstreamTls {
    fn default() -> Self {
        Self { ca: None, identity: None, server_name: None, verify: true }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// Name lookup, TCP and TLS to the upstream.
    pub connect: Duration,
    /// From a request's first byte, or a TLS handshake's, to the end of its head.
    pub request_head: Duration,
    /// How long a client may send nothing of its upload.
    pub request_body: Option<Duration>,
    /// How long a client may read nothing of its response.
    pub send: Option<Duration>,
    /// A client connection with no request on it.
    pub client_idle: Duration,
    /// An upstream connection with no request on it.
    pub pool_idle: Duration,
    /// Silence from the upstream during a request.
    pub upstream_idle: Option<Duration>,
    /// Quiet time before TCP keep-alive probes begin, on both legs.
    pub tcp_keepalive: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(10),
            request_head: Duration::from_secs(60),
            // Long enough for a client that is paused in a debugger, or asleep for a while.
            request_body: Some(Duration::from_mins(10)),
            send: Some(Duration::from_mins(10)),
            // Longer than clients and load balancers keep theirs (Google Cloud's, 600 s, is the
            // longest), so that they close first and never send into a closing connection.
            client_idle: Duration::from_secs(620),
            // Below the 5 s for which vLLM and SGLang keep theirs.
            pool_idle: Duration::from_secs(4),
            // A prefill can be silent for minutes.
            upstream_idle: None,
            tcp_keepalive: Duration::from_secs(30),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Client connections, over all proxies.
    pub connections: usize,
    /// A request's or a response's head.
    pub head_size: usize,
    /// The largest event that the tap reads.
    pub event_size: usize,
    /// All that the tap holds for one request: an event, a decompressor's window, text to count.
    pub tap_memory_per_stream: usize,
    pub tap_memory_total: usize,
    /// All that is remembered of prompts and sessions.
    pub prefix_memory: usize,
    /// Distinct values of each metric attribute that clients choose.
    pub label_values: usize,
    /// Bytes kept of a model name, an id or a label's value.
    pub label_length: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 20_000,
            head_size: 128 * KIB,
            event_size: 16 * MIB,
            tap_memory_per_stream: 48 * MIB,
            tap_memory_total: 512 * MIB,
            prefix_memory: 64 * MIB,
            label_values: 100,
            label_length: 256,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Shutdown {
    /// How long to keep accepting after the signal, with `/readyz` failing.
    pub delay: Duration,
    /// How long open requests then get to finish.
    pub drain: Duration,
}

impl Default for Shutdown {
    fn default() -> Self {
        // The OpenAI and Anthropic SDKs wait for this long, and reasoning models can use it.
        Self { delay: Duration::ZERO, drain: Duration::from_mins(10) }
    }
}

#[derive(Debug, Clone)]
pub struct Measure {
    /// The silence that counts as a stall.
    pub stall: Duration,
    /// How long an engine with work to do may show no progress.
    pub hung_after: Duration,
    pub kernel_timestamps: bool,
    /// A stream that stops with no sign of its end is truncated.
    pub require_finish: bool,
    pub request_id_header: HeaderName,
    /// The response header that names the server behind a load balancer.
    pub replica_header: Option<HeaderName>,
    /// Request headers that name a session or a thread. They come before the well-known ones.
    pub session_headers: Vec<HeaderName>,
    pub thread_headers: Vec<HeaderName>,
    /// Whether prompts are hashed and compared.
    pub prefix: bool,
    /// Without it, no hash is written out.
    pub hash_key: Option<Secret>,
    /// Further path endings that are inference requests.
    pub paths: Vec<(String, Api)>,
    /// Further fields of a delta whose text is reasoning, answer, or no output at all.
    pub reasoning_fields: Vec<String>,
    pub answer_fields: Vec<String>,
    pub ignored_fields: Vec<String>,
    /// Pairs of tags that open and close reasoning inside the answer's field.
    pub think_tags: Vec<(String, String)>,
    /// The tokenizer for models that have none in `tokenizers`.
    pub tokenizer: Option<PathBuf>,
    pub tokenizers: BTreeMap<String, PathBuf>,
}

impl Default for Measure {
    fn default() -> Self {
        Self {
            stall: Duration::from_secs(2),
            hung_after: Duration::from_mins(2),
            kernel_timestamps: true,
            require_finish: true,
            request_id_header: HeaderName::from_static("x-request-id"),
            replica_header: None,
            session_headers: Vec::new(),
            thread_headers: Vec::new(),
            prefix: true,
            hash_key: None,
            paths: Vec::new(),
            reasoning_fields: Vec::new(),
            answer_fields: Vec::new(),
            ignored_fields: Vec::new(),
            think_tags: vec![("<think>".into(), "</think>".into())],
            tokenizer: None,
            tokenizers: BTreeMap::new(),
        }
    }
}

/// The message that a label's header is read from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LabelSource {
    Request,
    Response,
}

/// A header whose value goes on the record, the span and the counters.
#[derive(Debug, Clone)]
pub struct Label {
    pub name: Arc<str>,
    pub header: HeaderName,
    pub source: LabelSource,
    /// Whether it is a metric attribute. It is always in the record and on the span.
    pub metrics: bool,
    /// Values that always have a slot in the metrics.
    pub values: Vec<String>,
}
