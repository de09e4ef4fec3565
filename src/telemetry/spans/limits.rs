//! OpenTelemetry's span limits. The SDK applies them in its tracer, which is not used here.

use opentelemetry_sdk::trace::SpanData;

/// The specification's default for each count.
const DEFAULT_COUNT: usize = 128;

#[derive(Debug, Clone, Copy)]
pub struct SpanLimits {
    pub(super) attributes: usize,
    events: usize,
    links: usize,
    event_attributes: usize,
    /// In characters.
    value_length: Option<usize>,
}

impl SpanLimits {
    pub fn new(variable: impl Fn(&str) -> Option<usize>) -> Self {
        let general = variable("OTEL_ATTRIBUTE_COUNT_LIMIT").unwrap_or(DEFAULT_COUNT);
        Self {
            attributes: variable("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT").unwrap_or(general),
            events: variable("OTEL_SPAN_EVENT_COUNT_LIMIT").unwrap_or(DEFAULT_COUNT),
            links: variable("OTEL_SPAN_LINK_COUNT_LIMIT").unwrap_or(DEFAULT_COUNT),
            event_attributes: variable("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT").unwrap_or(general),
            value_length: variable("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT")
                .or_else(|| variable("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")),
        }
    }

    pub fn limit_events_and_links(&self, span: &mut SpanData) {
        span.events.dropped_count = keep_first(&mut span.events.events, self.events);
        span.links.dropped_count = keep_first(&mut span.links.links, self.links);
        for event in &mut span.events.events {
            event.dropped_attributes_count =
                keep_first(&mut event.attributes, self.event_attributes);
        }
    }

    /// As much of an attribute's value as may be sent.
    pub fn shorten<'a>(&self, text: &'a str) -> &'a str {
        let cut = self.value_length.and_then(|length| text.char_indices().nth(length));
        cut.map_or(text, |(at, _)| &text[..at])
    }
}

/// Returns how many were left out.
fn keep_first<T>(items: &mut Vec<T>, limit: usize) -> u32 {
    let excess = items.len().saturating_sub(limit);
    items.truncate(limit);
    excess as u32
}
