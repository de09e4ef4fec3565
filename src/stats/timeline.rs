//! Requests on one clock, with each pause linked to its cause. The live page, the HTML report and
//! the Perfetto trace all draw these rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

use super::{uncached_tokens, worst_stall};
use crate::record::{Interference, Interval, Micros, Outcome, Phase, Record, SpanId, TraceId};

/// A pause is compared with this many of the prefills that ended after it.
const MAX_CANDIDATES: usize = 8;
/// How far apart the outputs of one engine step may arrive.
const STEP_JITTER: Micros = Micros::from_millis(10);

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
    pub cause: Option<SpanId>,
}

/// An engine, as one instance of streamtap saw it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EngineName {
    pub instance: Arc<str>,
    /// Older logs have only the proxy's name.
    pub upstream: Arc<str>,
    pub replica: Option<Arc<str>>,
}

/// A record's labels as `name=value`, joined by commas.
pub fn label_list(labels: &BTreeMap<Arc<str>, String>) -> String {
    let labels = labels.iter().map(|(name, value)| format!("{name}={value}"));
    labels.collect::<Vec<_>>().join(", ")
}

impl TimelineRow {
    pub fn new(record: &Record) -> Self {
        let mut pauses = record.pauses.as_ref().map_or(Vec::new(), |pauses| pauses.longest.clone());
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

/// A record names only its largest cause. Each of its pauses belongs to the first of the engine's
/// known causes that was waiting throughout that pause.
pub fn link_pauses(rows: &mut [TimelineRow]) {
    let mut causes: HashMap<EngineName, Vec<(i64, i64, SpanId)>> = HashMap::new();
    for row in rows.iter().filter(|row| row.caused() > Micros::ZERO) {
        let first_output = row.clock(row.ttft_ms.unwrap_or(row.duration_ms));
        causes.entry(row.engine.clone()).or_default().push((
            first_output,
            row.start_us,
            row.span_id,
        ));
    }
    causes.values_mut().for_each(|causes| causes.sort_unstable_by_key(|cause| cause.0));

    for row in rows {
        let Some(largest) = row.interference.and_then(|it| it.cause_span_id) else { continue };
        let causes = causes.get(&row.engine).map_or(&[][..], Vec::as_slice);
        for index in 0..row.pauses.len() {
            let Interval { at, length } = row.pauses[index].interval;
            let slack = row.median_gap + row.median_gap + STEP_JITTER;
            let slack = slack.min(Micros::from_micros(length.micros() / 2));
            let (began, ended) = (row.clock(at + slack), row.clock((at + length).since(slack)));
            let later = &causes[causes.partition_point(|cause| cause.0 < ended)..];
            let mut candidates = later.iter().take(MAX_CANDIDATES);
            let cause = candidates.find(|&&(_, start, id)| start <= began && id != row.span_id);
            row.pauses[index].cause = cause.map(|cause| cause.2);
        }
        // The cause may be open still, or have been filtered out.
        if row.pauses.iter().all(|pause| pause.cause.is_none())
            && let Some(longest) = row.pauses.iter_mut().max_by_key(|pause| pause.interval.length)
            && row
                .interference
                .is_some_and(|it| it.suffered_ms + it.suffered_ms >= longest.interval.length)
        {
            longest.cause = Some(largest);
        }
    }
}
