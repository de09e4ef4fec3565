//! Turns finished records into spans.
//!
//! The SDK's tracer picks ids and samples when a span starts. Here the ids come with the record and
//! sampling looks at how it ended, so the spans are built directly.

mod attribute_writer;
mod attributes;
mod conversation;
mod limits;
mod sampling;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Event, Link, SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use self::attribute_writer::AttributeWriter;
pub use self::limits::SpanLimits;
pub use self::sampling::{sampled, should_export};
use super::conventions::{self, ProxyAttributes, operation};
use super::names::{attribute, event};
use crate::config::Settings;
use crate::record::{Interval, LinkKind, Micros, Note, Part, Phase, Record, SpanId, SpanLink};
use crate::secrets::mask;

pub struct SpanBuilder {
    proxies: Vec<ProxyAttributes>,
    scope: InstrumentationScope,
    timing_only: bool,
    phase_spans: bool,
    limits: SpanLimits,
}

impl SpanBuilder {
    pub fn new(settings: &Settings, limits: SpanLimits) -> Self {
        Self {
            proxies: ProxyAttributes::all(settings),
            scope: conventions::scope(),
            timing_only: settings.telemetry.traces.timing_only,
            phase_spans: settings.telemetry.traces.phase_spans,
            limits,
        }
    }

    /// The record's own span, and then those of its phases if they are turned on.
    pub fn spans(&self, record: &Record) -> impl Iterator<Item = SpanData> {
        [self.request_span(record)].into_iter().chain(self.phase_spans(record))
    }

    fn request_span(&self, record: &Record) -> SpanData {
        let name = match record.model() {
            Some(model) => [operation(record.api), " ", model].concat(),
            None => operation(record.api).into(),
        };
        let mut span = SpanData {
            name: name.into(),
            span_kind: SpanKind::Client,
            ..self.empty_span(record, record.span_id, Micros::ZERO, record.duration_ms)
        };
        if let Some(parent) = &record.context.parent {
            span.parent_span_id = parent.span_id.0.into();
            span.parent_span_is_remote = true;
        }
        if record.outcome.is_error() {
            span.status = Status::error(record.outcome.name());
        }
        span.events.events = events(record);
        span.links.links = record.context.links.iter().map(link).collect();
        self.limits.limit_events_and_links(&mut span);
        let proxy = &self.proxies[record.context.proxy_index];
        AttributeWriter::new(&mut span, self.limits).record(record, proxy, self.timing_only);
        span
    }

    fn phase_spans(&self, record: &Record) -> impl Iterator<Item = SpanData> {
        let phases = phases(record).map(|(phase, from, to)| (phase.name(), from, to));
        let wait = wait_parts(record).map(|(part, from, to)| (part.name(), from, to));
        // The ids follow from the record's, so that a batch that is sent again has the same spans.
        let mut ids = fastrand::Rng::with_seed(record.span_id.0);
        let parts = self.phase_spans.then(|| phases.chain(wait)).into_iter().flatten();
        parts.map(move |(name, from, to)| SpanData {
            name: name.into(),
            parent_span_id: record.span_id.0.into(),
            ..self.empty_span(record, SpanId(ids.u64(1..)), from, to)
        })
    }

    fn empty_span(&self, record: &Record, id: SpanId, from: Micros, to: Micros) -> SpanData {
        let state = record.context.parent.as_ref().and_then(|parent| parent.trace_state.as_deref());
        let state = state.filter(|&state| mask(state) == state);
        let state = state.and_then(|state| state.parse().ok()).unwrap_or(TraceState::NONE);
        let trace_id = record.trace_id.0.into();
        SpanData {
            span_context: SpanContext::new(
                trace_id,
                id.0.into(),
                TraceFlags::new(record.context.trace_flags(true)),
                false,
                state,
            ),
            parent_span_id: opentelemetry::SpanId::INVALID,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: "".into(),
            start_time: wall_time(record, from),
            end_time: wall_time(record, to),
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: SpanLinks::default(),
            status: Status::Unset,
            instrumentation_scope: self.scope.clone(),
        }
    }
}

fn wall_time(record: &Record, at: Micros) -> SystemTime {
    SystemTime::try_from(record.start).unwrap_or(SystemTime::UNIX_EPOCH) + Duration::from(at)
}

fn link(link: &SpanLink) -> Link {
    let kind = match link.kind {
        LinkKind::PreviousTurn => "previous_turn",
        LinkKind::Cause => "cause",
    };
    let (trace_id, span_id) = (link.trace_id.0.into(), link.span_id.0.into());
    let context = SpanContext::new(trace_id, span_id, TraceFlags::SAMPLED, false, TraceState::NONE);
    Link::new(context, vec![KeyValue::new(attribute::LINK_KIND, kind)], 0)
}

fn events(record: &Record) -> Vec<Event> {
    let event = |name, at, attributes| Event::new(name, wall_time(record, at), attributes, 0);
    let mut events = Vec::new();
    let queue =
        wait_parts(record).find(|it| it.0 == Part::Queue && record.notes.contains(Note::Queued));
    events.extend(queue.map(|(_, _, end)| event(event::QUEUE_END, end, Vec::new())));
    events.extend(record.ttft_ms.map(|at| event(event::FIRST_TOKEN, at, Vec::new())));
    events.extend(record.first_answer_ms.map(|at| event(event::FIRST_ANSWER, at, Vec::new())));
    events.extend(record.worst_stall.map(|Interval { at, length }| {
        event(event::STALL, at, vec![KeyValue::new(attribute::STALL_DURATION, length.seconds())])
    }));
    let pauses = record.pauses.iter().flat_map(|pauses| &pauses.longest);
    events.extend(pauses.map(|&Interval { at, length }| {
        event(event::PAUSE, at, vec![KeyValue::new(attribute::PAUSE_DURATION, length.seconds())])
    }));
    events.sort_by_key(|event| event.timestamp);
    events
}

/// The engine's part of the wait for the first token, in the order in which it passed.
fn wait_parts(record: &Record) -> impl Iterator<Item = (Part, Micros, Micros)> {
    let parts = record.breakdown.iter().flat_map(|breakdown| breakdown.parts());
    let laid_out = parts.scan(Micros::ZERO, |end, (part, time)| {
        let from = std::mem::replace(end, *end + time);
        Some((part, from, *end))
    });
    laid_out.filter(|&(part, from, to)| {
        matches!(part, Part::Load | Part::Queue | Part::Prefill) && from < to
    })
}

/// The phases that were seen, from start to end with no hole. A reply that comes whole shows none.
fn phases(record: &Record) -> impl Iterator<Item = (Phase, Micros, Micros)> {
    let end = record.duration_ms;
    let watched = record.streamed || record.asked_for_stream();
    let reasoning = record.ttft_ms.filter(|_| record.reasoning_ms.is_some());
    [
        watched.then_some((Phase::Waiting, Micros::ZERO, record.ttft_ms.unwrap_or(end))),
        reasoning.map(|from| (Phase::Reasoning, from, record.first_answer_ms.unwrap_or(end))),
        record.first_answer_ms.map(|from| (Phase::Answering, from, end)),
    ]
    .into_iter()
    .flatten()
}
