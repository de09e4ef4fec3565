//! What can be read off one record and summarised over many.

use std::fmt;

use super::{Sketch, abandoned_wait, is_receipt};
use crate::record::{Micros, Note, Record};

/// A number that a request has, or lacks. Times are in microseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    Ttft,
    FirstAnswer,
    Reasoning,
    Tpot,
    WorstGap,
    Paused,
    Duration,
    Queue,
    Prefill,
    AbandonedWait,
    InputTokens,
    CachedInputTokens,
    OutputTokens,
    ReasoningTokens,
    RequestBytes,
    InFlight,
}

impl Figure {
    /// Every figure, in the order of `as usize`.
    pub const ALL: [Self; 16] = [
        Self::Ttft,
        Self::FirstAnswer,
        Self::Reasoning,
        Self::Tpot,
        Self::WorstGap,
        Self::Paused,
        Self::Duration,
        Self::Queue,
        Self::Prefill,
        Self::AbandonedWait,
        Self::InputTokens,
        Self::CachedInputTokens,
        Self::OutputTokens,
        Self::ReasoningTokens,
        Self::RequestBytes,
        Self::InFlight,
    ];

    /// The key in JSON, and the name for people.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Ttft => ("ttft_ms", "TTFT"),
            Self::FirstAnswer => ("first_answer_ms", "First answer"),
            Self::Reasoning => ("reasoning_ms", "Reasoning time"),
            Self::Tpot => ("tpot_ms", "TPOT"),
            Self::WorstGap => ("worst_gap_ms", "Worst gap"),
            Self::Paused => ("paused_ms", "Paused"),
            Self::Duration => ("duration_ms", "Duration"),
            Self::Queue => ("queue_ms", "Server queue"),
            Self::Prefill => ("prefill_ms", "Server prefill"),
            Self::AbandonedWait => ("abandoned_wait_ms", "Abandoned wait"),
            Self::InputTokens => ("input_tokens", "Input tokens"),
            Self::CachedInputTokens => ("cached_input_tokens", "Cached tokens"),
            Self::OutputTokens => ("output_tokens", "Output tokens"),
            Self::ReasoningTokens => ("reasoning_tokens", "Reasoning tokens"),
            Self::RequestBytes => ("request_bytes", "Request bytes"),
            Self::InFlight => ("in_flight", "In flight"),
        }
    }

    pub fn key(self) -> &'static str {
        self.names().0
    }

    pub fn title(self) -> &'static str {
        self.names().1
    }

    /// The name on the command line, where a limit brings its own unit.
    pub fn name(self) -> &'static str {
        self.key().trim_end_matches("_ms")
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|figure| figure.name() == name || figure.key() == name)
    }

    pub fn is_time(self) -> bool {
        self.key().ends_with("_ms")
    }

    pub fn of(self, record: &Record) -> Option<u64> {
        // A slow client holds back all that follows the first output, and that time is its own.
        let is_held = record.notes.contains(Note::SlowClient);
        let time = match self {
            Self::Ttft => record.ttft_ms,
            Self::FirstAnswer => {
                record.first_answer_ms.filter(|&at| !is_held || Some(at) == record.ttft_ms)
            }
            Self::Reasoning => record.reasoning_ms.filter(|_| !is_held),
            Self::Tpot => record.tpot_ms.filter(|_| !is_held),
            Self::WorstGap => record.itl_ms.map(|gaps| gaps.max),
            Self::Paused => record.pauses.as_ref().map(|pauses| pauses.total_ms),
            Self::Duration => (!is_receipt(record) && !is_held).then_some(record.duration_ms),
            Self::Queue => record.server.queue_ms,
            Self::Prefill => record.server.prefill_ms,
            Self::AbandonedWait => abandoned_wait(record),
            Self::InputTokens => return record.input_tokens,
            Self::CachedInputTokens => return record.cached_input_tokens,
            Self::OutputTokens => return record.output_tokens,
            Self::ReasoningTokens => return record.reasoning_tokens,
            Self::RequestBytes => return Some(record.request_bytes),
            Self::InFlight => return Some(record.in_flight.into()),
        };
        time.map(Micros::micros)
    }

    pub fn time_of(self, record: &Record) -> Option<Micros> {
        self.of(record).map(Micros::from_micros)
    }

    /// A value in the unit that its key names: times in milliseconds, to the microsecond.
    pub fn published(self, value: f64) -> f64 {
        if self.is_time() { value.round() / 1e3 } else { value }
    }
}

/// One number that stands for a distribution.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Statistic {
    Mean,
    Percentile(f64),
}

impl Statistic {
    pub const MEDIAN: Self = Self::Percentile(50.0);
    pub const P95: Self = Self::Percentile(95.0);
    pub const P99: Self = Self::Percentile(99.0);
    pub const MAX: Self = Self::Percentile(100.0);
    /// The columns of a summary.
    pub const USUAL: [Self; 6] =
        [Self::Mean, Self::MEDIAN, Self::Percentile(90.0), Self::P95, Self::P99, Self::MAX];

    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "mean" | "avg" => Some(Self::Mean),
            "median" => Some(Self::MEDIAN),
            "max" => Some(Self::MAX),
            _ => {
                let percent: f64 = name.strip_prefix('p')?.parse().ok()?;
                (percent > 0.0 && percent <= 100.0).then_some(Self::Percentile(percent))
            }
        }
    }

    pub fn of(self, sketch: &Sketch) -> Option<f64> {
        match self {
            Self::Mean => sketch.mean(),
            Self::Percentile(percent) => sketch.percentile(percent),
        }
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mean => f.write_str("mean"),
            _ if *self == Self::MAX => f.write_str("max"),
            Self::Percentile(percent) => write!(f, "p{percent}"),
        }
    }
}

/// A kind of request as a share of all requests, or the cached share of the input tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ratio {
    Completed,
    Errors,
    Stalled,
    Abandoned,
    Hung,
    Broken,
    Length,
    Cached,
}

impl Ratio {
    pub const ALL: [Self; 8] = [
        Self::Completed,
        Self::Errors,
        Self::Stalled,
        Self::Abandoned,
        Self::Hung,
        Self::Broken,
        Self::Length,
        Self::Cached,
    ];

    /// The name on the command line, and the name for people.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Completed => ("completed", "Completed"),
            Self::Errors => ("error_rate", "Errors"),
            Self::Stalled => ("stall_rate", "Stalled"),
            Self::Abandoned => ("abandon_rate", "Abandoned waits"),
            Self::Hung => ("hang_rate", "Hangs"),
            Self::Broken => ("broken_rate", "Broken replies"),
            Self::Length => ("length_rate", "Cut off by length"),
            Self::Cached => ("cache_share", "Input cached"),
        }
    }

    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn title(self) -> &'static str {
        self.names().1
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let name = if name == "cached_share" { "cache_share" } else { name };
        Self::ALL.into_iter().find(|ratio| ratio.name() == name)
    }

    pub fn higher_is_better(self) -> bool {
        matches!(self, Self::Completed | Self::Cached)
    }
}
