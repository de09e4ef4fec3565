//! Requests on one clock. The live page, the HTML report and the Perfetto trace all draw these rows.

use serde::Serialize;
use smol_str::SmolStr;

use super::{uncached_tokens, worst_stall};
use crate::record::{
    Breakdown, Interference, Interval, Labels, Micros, Outcome, Part, Phase, Record, SpanId,
    TraceId,
};

#[derive(Debug, Clone, Serialize)]
pub struct TimelineRow {
    pub span_id: SpanId,
    pub trace_id: TraceId,
    /// Since 1970. The other times count from here.
    pub start_us: i64,
    pub duration_ms: Micros,
    pub model: Option<String>,
    /// As `name=value`, joined by commas.
    pub labels: String,
    /// `None` while the request is open.
    pub outcome: Option<Outcome>,
    pub ttft_ms: Option<Micros>,
    pub first_answer_ms: Option<Micros>,
    pub uncached_tokens: Option<u64>,
    pub uncached_tokens_estimated: bool,
    pub interference: Option<Interference>,
    pub queued_behind: Option<SpanId>,
    pub segments: Vec<Segment>,
    /// In the order of their starts.
    pub pauses: Vec<TimelinePause>,
    #[serde(skip)]
    pub engine: EngineName,
    #[serde(skip)]
    pub median_gap: Micros,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct TimelinePause {
    #[serde(flatten)]
    pub interval: Interval,
    /// Only a trace looks for it. The record names one cause for all of its pauses.
    #[serde(skip)]
    pub cause: Option<SpanId>,
}

/// One part of a breakdown, at its place in the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Segment {
    pub part: Part,
    #[serde(flatten)]
    pub interval: Interval,
    pub is_estimate: bool,
}

/// The parts that took time, end to end. Pauses and a slow client come in among the decoding, and
/// are put after it.
pub fn segments(record: &Record) -> Vec<Segment> {
    use Part::*;
    let whole = Breakdown { unknown_ms: record.duration_ms, ..Breakdown::default() };
    let breakdown = record.breakdown.unwrap_or(whole);
    let time = |part| (part, breakdown.part(part).unwrap_or_default());
    let before = [Proxy, Upload, Load, Queue, Prefill].map(time);
    let known = before.iter().fold(Micros::ZERO, |sum, &(_, length)| sum + length);
    let first_output = record.ttft_ms.unwrap_or(record.duration_ms);
    let early = first_output.since(known).min(breakdown.unknown_ms);
    let late = breakdown.unknown_ms.since(early);
    let after = [(Unknown, early), time(Decode), time(Paused), time(Client), (Unknown, late)];
    let mut at = Micros::ZERO;
    let parts = before.into_iter().chain(after).filter(|&(_, length)| length > Micros::ZERO);
    let place = |(part, length)| {
        let is_estimate = match part {
            Queue => record.server.queue_ms.is_none(),
            Prefill => record.server.prefill_ms.is_none(),
            _ => false,
        };
        let interval = Interval { at, length };
        at = at + length;
        Segment { part, interval, is_estimate }
    };
    parts.map(place).collect()
}

/// An engine, as one instance of streamtap saw it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EngineName {
    pub instance: SmolStr,
    /// Older logs have only the proxy's name.
    pub upstream: SmolStr,
    pub replica: Option<SmolStr>,
}

/// A record's labels as `name=value`, joined by commas.
pub fn label_list(labels: &Labels) -> String {
    let labels = labels.iter().map(|(name, value)| format!("{name}={value}"));
    labels.collect::<Vec<_>>().join(", ")
}

impl TimelineRow {
    pub fn new(record: &Record) -> Self {
        let mut pauses =
            record.pauses.as_ref().map_or(Vec::new(), |pauses| pauses.longest.to_vec());
        // A stall at the end is no gap, and older logs have stalls but no pauses.
        let stall = worst_stall(record).map(|(at, length)| Interval { at, length });
        pauses.extend(stall.filter(|stall| pauses.iter().all(|pause| pause.at != stall.at)));
        pauses.sort_unstable_by_key(|pause| pause.at);
        Self {
            span_id: record.span_id,
            trace_id: record.trace_id,
            start_us: record.start.as_microsecond(),
            duration_ms: record.duration_ms,
            model: record.model().map(String::from),
            labels: label_list(&record.labels),
            outcome: Some(record.outcome),
            ttft_ms: record.ttft_ms,
            first_answer_ms: record.first_answer_ms,
            uncached_tokens: uncached_tokens(record),
            uncached_tokens_estimated: record.cached_input_tokens.is_none(),
            interference: record.interference,
            queued_behind: record.breakdown.and_then(|it| it.queued_behind),
            segments: segments(record),
            pauses: pauses
                .into_iter()
                .map(|interval| TimelinePause { interval, cause: None })
                .collect(),
            engine: EngineName {
                instance: record.instance.clone(),
                upstream: record.upstream.clone().unwrap_or_else(|| record.proxy.clone()),
                replica: record.replica.clone(),
            },
            median_gap: record.itl_ms.map_or(Micros::ZERO, |gaps| gaps.p50),
        }
    }

    /// A time within the request, in microseconds since 1970.
    pub fn clock(&self, at: Micros) -> i64 {
        self.start_us.saturating_add_unsigned(at.micros())
    }

    pub fn end_us(&self) -> i64 {
        self.clock(self.duration_ms)
    }

    pub fn caused(&self) -> Micros {
        self.interference.map_or(Micros::ZERO, |interference| interference.caused_ms)
    }

    /// The request whose prefill cost this one's pauses the most.
    pub fn paused_by(&self) -> Option<SpanId> {
        self.interference?.cause_span_id
    }

    /// The phases that took time, from the request's start to its end with no hole.
    pub fn phases(&self) -> impl Iterator<Item = (Phase, Interval)> + use<> {
        let end = self.duration_ms;
        let first = self.ttft_ms.unwrap_or(end).min(end);
        let answer = self.first_answer_ms.unwrap_or(end).clamp(first, end);
        [
            (Phase::Waiting, Micros::ZERO, first),
            (Phase::Reasoning, first, answer),
            (Phase::Answering, answer, end),
        ]
        .into_iter()
        .filter(|(_, from, to)| from < to)
        .map(|(phase, at, to)| (phase, Interval { at, length: to.since(at) }))
    }
}
