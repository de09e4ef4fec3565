//! Appends attributes to an encoded span.
//!
//! A span has some fifty attributes, and building a message for each would be most of its cost. A
//! protobuf message may be extended by appending fields, so each is written where it will be sent.

use prost::encoding::{WireType, bool, double, encode_varint, int64, uint32};

use super::limits::SpanLimits;
use crate::record::{Micros, SpanId};

/// Field numbers in `trace.proto` and `common.proto`.
const SPAN_ATTRIBUTES: u32 = 9;
const SPAN_DROPPED_ATTRIBUTES: u32 = 10;
const ATTRIBUTE_KEY: u32 = 1;
const ATTRIBUTE_VALUE: u32 = 2;
const STRING_VALUE: u32 = 1;
const BOOL_VALUE: u32 = 2;
const INT_VALUE: u32 = 3;
const DOUBLE_VALUE: u32 = 4;
const ARRAY_VALUE: u32 = 5;
const ARRAY_VALUES: u32 = 1;

/// A value of `None` adds no attribute.
pub struct AttributeWriter<'a> {
    span: &'a mut Vec<u8>,
    limits: SpanLimits,
    offered: usize,
}

impl<'a> AttributeWriter<'a> {
    pub fn new(span: &'a mut Vec<u8>, limits: SpanLimits) -> Self {
        Self { span, limits, offered: 0 }
    }

    pub fn text(&mut self, key: &str, text: Option<&str>) {
        let text = text.map(|text| self.limits.shorten(text));
        self.add(key, text, |text, any| append_text(STRING_VALUE, text, any));
    }

    pub fn texts<'t>(&mut self, key: &str, texts: impl Iterator<Item = &'t str>) {
        let (limits, mut texts) = (self.limits, texts.peekable());
        self.add(key, texts.peek().is_some().then_some(texts), |texts, any| {
            append_field(ARRAY_VALUE, any, |array| {
                for text in texts.map(|text| limits.shorten(text)) {
                    append_field(ARRAY_VALUES, array, |any| append_text(STRING_VALUE, text, any));
                }
            });
        });
    }

    pub fn span_id(&mut self, key: &str, id: Option<SpanId>) {
        self.text(key, id.map(|id| id.to_string()).as_deref());
    }

    pub fn flag(&mut self, key: &str, flag: Option<bool>) {
        self.add(key, flag, |flag, any| bool::encode(BOOL_VALUE, &flag, any));
    }

    pub fn integer(&mut self, key: &str, number: Option<i64>) {
        self.add(key, number, |number, any| int64::encode(INT_VALUE, &number, any));
    }

    pub fn count(&mut self, key: &str, count: Option<u64>) {
        self.integer(key, count.map(|count| i64::try_from(count).unwrap_or(i64::MAX)));
    }

    pub fn real(&mut self, key: &str, number: Option<f64>) {
        self.add(key, number, |number, any| double::encode(DOUBLE_VALUE, &number, any));
    }

    pub fn time(&mut self, key: &str, time: Option<Micros>) {
        self.real(key, time.map(Micros::seconds));
    }

    /// Says how many attributes the limit left out.
    pub fn finish(self) {
        if let dropped @ 1.. = self.offered.saturating_sub(self.limits.attributes) as u32 {
            uint32::encode(SPAN_DROPPED_ATTRIBUTES, &dropped, self.span);
        }
    }

    #[inline]
    fn add<T>(&mut self, key: &str, value: Option<T>, write: impl FnOnce(T, &mut Vec<u8>)) {
        let Some(value) = value else { return };
        self.offered += 1;
        if self.offered <= self.limits.attributes {
            append_field(SPAN_ATTRIBUTES, self.span, |attribute| {
                append_text(ATTRIBUTE_KEY, key, attribute);
                append_field(ATTRIBUTE_VALUE, attribute, |any| write(value, any));
            });
        }
    }
}

#[inline]
fn append_text(number: u32, text: &str, message: &mut Vec<u8>) {
    append_field(number, message, |field| field.extend_from_slice(text.as_bytes()));
}

/// Appends a length-delimited field with a number below 16. Most lengths take one byte.
#[inline]
fn append_field(number: u32, message: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    message.extend_from_slice(&[(number << 3) as u8 | WireType::LengthDelimited as u8, 0]);
    let start = message.len();
    write(message);
    match message.len() - start {
        length @ ..0x80 => message[start - 1] = length as u8,
        _ => insert_long_length(message, start),
    }
}

#[cold]
fn insert_long_length(message: &mut Vec<u8>, start: usize) {
    let mut varint = Vec::new();
    encode_varint((message.len() - start) as u64, &mut varint);
    message.splice(start - 1..start, varint);
}

#[cfg(test)]
mod tests {
    use opentelemetry::{Array, KeyValue, Value};
    use opentelemetry_proto::tonic::trace::v1::Span;
    use prost::Message;

    use super::*;

    #[track_caller]
    fn check(value: impl Into<Value>, write: impl FnOnce(&mut AttributeWriter)) {
        let mut encoded = Vec::new();
        write(&mut AttributeWriter::new(&mut encoded, SpanLimits::new(|_| None)));
        let attributes = vec![(&KeyValue::new("key", value)).into()];
        assert_eq!(encoded, Span { attributes, ..Span::default() }.encode_to_vec());
    }

    #[test]
    fn attributes_are_encoded_as_the_library_encodes_them() {
        for text in (0..300).chain([20_000]).map(|length| "a".repeat(length)) {
            check(text.clone(), |list| list.text("key", Some(&text)));
            let array = Value::Array(Array::String(vec![text.clone().into(), "é".into()]));
            check(array, |list| list.texts("key", [&text, "é"].into_iter()));
        }
        for number in [0, -1, i64::MAX] {
            check(number, |list| list.integer("key", Some(number)));
            check(number as f64, |list| list.real("key", Some(number as f64)));
            check(number == 0, |list| list.flag("key", Some(number == 0)));
        }
    }
}
