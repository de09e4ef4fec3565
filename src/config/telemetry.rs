//! The resolved settings of the sinks, and their defaults.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;

use super::Identity;
use crate::secrets::mask_url;

#[derive(Debug, Clone, Default)]
pub struct Telemetry {
    pub console: Console,
    pub log: Option<Log>,
    /// Resource attributes, beyond the default `service.name`, version and instance id, which
    /// they may replace.
    pub resource: BTreeMap<String, String>,
    pub traces: Traces,
    pub metrics: Metrics,
}

/// What goes to stderr.
#[derive(Debug, Clone, Copy)]
pub struct Console {
    pub level: Level,
    /// No line per request.
    pub quiet: bool,
    /// One JSON object per message instead of text.
    pub json: bool,
    pub color: bool,
}

impl Console {
    /// The line for each request has the level `info`.
    pub fn prints_requests(&self) -> bool {
        !self.quiet && self.level >= Level::INFO
    }
}

impl Default for Console {
    fn default() -> Self {
        Self { level: Level::INFO, quiet: false, json: false, color: false }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Log {
    Stdout,
    File { path: PathBuf, rotation: Option<Rotation> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rotation {
    pub max_bytes: u64,
    /// How many older files to keep, as `FILE.1` (the newest) and up.
    pub keep: usize,
}

/// Where one signal goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OtlpTarget {
    /// The whole URL: over HTTP it already ends in the signal's path.
    pub url: String,
    pub protocol: OtlpProtocol,
    pub headers: Vec<(String, Secret)>,
    pub gzip: bool,
    pub timeout: Duration,
    /// Trusted instead of the system's roots.
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
}

/// The URL without any key that its path may hold, and the protocol.
impl fmt::Display for OtlpTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", mask_url(&self.url), self.protocol.name())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OtlpProtocol {
    Grpc,
    HttpProtobuf,
    HttpJson,
}

impl OtlpProtocol {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::HttpProtobuf => "http/protobuf",
            Self::HttpJson => "http/json",
        }
    }
}

/// A value that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Debug, Clone, Default)]
pub struct Traces {
    pub otlp: Option<OtlpTarget>,
    /// Spans carry no GenAI attributes, so a backend does not take them for model calls.
    pub timing_only: bool,
    /// Adds child spans for waiting, reasoning and answering.
    pub phase_spans: bool,
    pub sampling: Sampling,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampling {
    /// The share of traces to keep, from 0 to 1.
    pub ratio: f64,
    /// Whether a caller's `traceparent` decides instead of the ratio.
    pub follow_parent: bool,
    /// These three are kept whatever the ratio or the caller says.
    pub keep_errors: bool,
    pub keep_stalls: bool,
    pub keep_slower_than: Option<Duration>,
    pub keep_ttft_over: Option<Duration>,
}

impl Default for Sampling {
    /// OpenTelemetry's default, `parentbased_always_on`.
    fn default() -> Self {
        Self {
            ratio: 1.0,
            follow_parent: true,
            keep_errors: false,
            keep_stalls: false,
            keep_slower_than: None,
            keep_ttft_over: None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Metrics {
    pub otlp: Option<OtlpTarget>,
    pub interval: Duration,
    pub temporality: Temporality,
    /// Exponential histograms over OTLP; `/metrics` keeps its buckets.
    pub exponential: bool,
    /// Fewer buckets and attributes, for at most 250 series for each model.
    pub lean: bool,
    pub buckets: Buckets,
    /// Model names that always have a slot.
    pub models: Vec<String>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            otlp: None,
            interval: Duration::from_secs(10),
            temporality: Temporality::default(),
            exponential: false,
            lean: false,
            buckets: Buckets::default(),
            models: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Temporality {
    #[default]
    Cumulative,
    Delta,
    LowMemory,
}

/// Rising bucket edges that replace the built-in ones: seconds, and tokens for `tokens`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Buckets {
    /// TTFT, first answer, abandoned waits, and the server's queue and prefill times.
    pub wait: Option<Vec<f64>>,
    /// ITL and TPOT.
    pub gap: Option<Vec<f64>>,
    /// A request's duration and its reasoning time.
    pub duration: Option<Vec<f64>>,
    pub tokens: Option<Vec<f64>>,
}
