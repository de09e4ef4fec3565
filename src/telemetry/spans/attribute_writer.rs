//! Gathers a span's attributes, within the limits on their number and length.

use opentelemetry::{Array, Key, KeyValue, StringValue, Value};
use opentelemetry_sdk::trace::SpanData;

use super::limits::SpanLimits;
use crate::record::{Micros, SpanId};

/// A span has about this many.
const USUAL_COUNT: usize = 72;

/// A value of `None` adds no attribute.
pub struct AttributeWriter<'a> {
    span: &'a mut SpanData,
    limits: SpanLimits,
}

impl<'a> AttributeWriter<'a> {
    pub fn new(span: &'a mut SpanData, limits: SpanLimits) -> Self {
        span.attributes.reserve(USUAL_COUNT);
        Self { span, limits }
    }

    pub fn text(&mut self, key: impl Into<Key>, text: Option<&str>) {
        self.add(key, text.map(|text| self.shorten(text)));
    }

    /// Like `text`, without a copy.
    pub fn name(&mut self, key: &'static str, name: Option<&'static str>) {
        self.add(key, name.map(|name| self.limits.shorten(name)));
    }

    pub fn texts<'t>(&mut self, key: &'static str, texts: impl Iterator<Item = &'t str>) {
        let texts = Vec::from_iter(texts.map(|text| self.shorten(text)));
        self.add(key, (!texts.is_empty()).then_some(Value::Array(Array::String(texts))));
    }

    pub fn span_id(&mut self, key: &'static str, id: Option<SpanId>) {
        self.text(key, id.map(|id| id.to_string()).as_deref());
    }

    pub fn flag(&mut self, key: &'static str, flag: Option<bool>) {
        self.add(key, flag);
    }

    pub fn integer(&mut self, key: &'static str, number: Option<i64>) {
        self.add(key, number);
    }

    pub fn count(&mut self, key: &'static str, count: Option<u64>) {
        self.add(key, count.map(|count| i64::try_from(count).unwrap_or(i64::MAX)));
    }

    pub fn real(&mut self, key: &'static str, number: Option<f64>) {
        self.add(key, number);
    }

    pub fn time(&mut self, key: &'static str, time: Option<Micros>) {
        self.add(key, time.map(Micros::seconds));
    }

    fn shorten(&self, text: &str) -> StringValue {
        self.limits.shorten(text).to_owned().into()
    }

    fn add(&mut self, key: impl Into<Key>, value: Option<impl Into<Value>>) {
        let Some(value) = value else { return };
        if self.span.attributes.len() < self.limits.attributes {
            self.span.attributes.push(KeyValue::new(key, value));
        } else {
            self.span.dropped_attributes_count += 1;
        }
    }
}
