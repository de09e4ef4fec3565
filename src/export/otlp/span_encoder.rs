//! Encodes spans into export requests, one span at a time.
//!
//! Encoding a whole request at once would allocate for every attribute, and measure it again at
//! each of the five levels above it. A protobuf message may be extended by appending fields, so
//! each part is encoded once here, and appended to the message that holds it.

use std::io;
use std::mem::take;

use opentelemetry::trace::SpanKind;
use opentelemetry::{KeyValue, Value};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::AnyValue;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_sdk::trace::SpanData;
use prost::Message;
use prost::encoding::{WireType, bytes, double, encode_key, encode_varint, int64};

use super::message::{EncodedMessage, MAX_MESSAGE_BYTES, compress, encode};
use crate::config::{OtlpProtocol, OtlpTarget, Settings};
use crate::export::conventions;

/// Field numbers in `trace_service.proto`, `trace.proto` and `common.proto`.
const REQUEST_RESOURCE_SPANS: u32 = 1;
const RESOURCE_SCOPE_SPANS: u32 = 2;
const SCOPE_SPANS: u32 = 2;
const SPAN_ATTRIBUTES: u32 = 9;
const ATTRIBUTE_KEY: u32 = 1;
const ATTRIBUTE_VALUE: u32 = 2;
const STRING_VALUE: u32 = 1;
const INT_VALUE: u32 = 3;
const DOUBLE_VALUE: u32 = 4;

const TYPICAL_SPAN_BYTES: usize = 2560;

/// streamtap has one resource and one scope. Each is kept as an encoded message with no spans.
pub struct SpanEncoder {
    resource_spans: Vec<u8>,
    scope_spans: Vec<u8>,
}

impl SpanEncoder {
    pub fn new(settings: &Settings) -> Self {
        let resource = ResourceAttributesWithSchema::from(&conventions::resource(settings));
        let resource_spans = ResourceSpans {
            resource: Some(Resource { attributes: resource.attributes.0, ..Resource::default() }),
            schema_url: resource.schema_url.unwrap_or_default(),
            scope_spans: Vec::new(),
        };
        let scope = conventions::scope();
        let scope_spans = ScopeSpans {
            schema_url: scope.schema_url().unwrap_or_default().into(),
            scope: Some((scope, None).into()),
            spans: Vec::new(),
        };
        Self {
            resource_spans: resource_spans.encode_to_vec(),
            scope_spans: scope_spans.encode_to_vec(),
        }
    }

    /// Makes as many messages as a collector's limit on their size requires.
    pub fn encode(
        &self,
        spans: impl Iterator<Item = SpanData>,
        requests: usize,
        target: &OtlpTarget,
    ) -> io::Result<Vec<EncodedMessage>> {
        let (mut messages, mut items) = (Vec::new(), 0);
        let mut scope_spans = Vec::with_capacity(requests * TYPICAL_SPAN_BYTES);
        scope_spans.extend_from_slice(&self.scope_spans);
        let mut encoded = Vec::new();
        for mut span in spans {
            let (is_request, attributes) =
                (span.span_kind == SpanKind::Client, take(&mut span.attributes));
            encoded.clear();
            Span::from(span).encode(&mut encoded)?;
            attributes.iter().for_each(|attribute| encode_attribute(attribute, &mut encoded));
            if items > 0 && scope_spans.len() + encoded.len() > MAX_MESSAGE_BYTES {
                messages.push(self.message(&scope_spans, take(&mut items), target)?);
                scope_spans.truncate(self.scope_spans.len());
            }
            bytes::encode(SCOPE_SPANS, &encoded, &mut scope_spans);
            // Drops count requests, and not their phase spans.
            items += u64::from(is_request);
        }
        messages.push(self.message(&scope_spans, items, target)?);
        Ok(messages)
    }

    fn message(
        &self,
        scope_spans: &Vec<u8>,
        items: u64,
        target: &OtlpTarget,
    ) -> io::Result<EncodedMessage> {
        let mut request = Vec::new();
        let length =
            self.resource_spans.len() + bytes::encoded_len(RESOURCE_SCOPE_SPANS, scope_spans);
        encode_key(REQUEST_RESOURCE_SPANS, WireType::LengthDelimited, &mut request);
        encode_varint(length as u64, &mut request);
        request.reserve_exact(length);
        request.extend_from_slice(&self.resource_spans);
        bytes::encode(RESOURCE_SCOPE_SPANS, scope_spans, &mut request);
        let body = match target.protocol {
            OtlpProtocol::HttpJson => {
                encode(&ExportTraceServiceRequest::decode(&*request)?, target)?
            }
            OtlpProtocol::HttpProtobuf | OtlpProtocol::Grpc => compress(request, target)?,
        };
        Ok(EncodedMessage { body, items })
    }
}

/// A span has some fifty attributes, and building a message for each would be most of its cost.
fn encode_attribute(KeyValue { key, value, .. }: &KeyValue, span: &mut Vec<u8>) {
    append_field(SPAN_ATTRIBUTES, span, |attribute| {
        append_field(ATTRIBUTE_KEY, attribute, |it| it.extend_from_slice(key.as_str().as_bytes()));
        append_field(ATTRIBUTE_VALUE, attribute, |any| match value {
            Value::String(text) => {
                append_field(STRING_VALUE, any, |it| {
                    it.extend_from_slice(text.as_str().as_bytes())
                });
            }
            Value::I64(number) => int64::encode(INT_VALUE, number, any),
            Value::F64(number) => double::encode(DOUBLE_VALUE, number, any),
            other => AnyValue::from(other.clone()).encode_raw(any),
        });
    });
}

/// Appends a length-delimited field with a number below 16. Most lengths take one byte.
#[inline]
fn append_field(number: u32, message: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    message.extend_from_slice(&[(number << 3) as u8 | WireType::LengthDelimited as u8, 0]);
    let start = message.len();
    write(message);
    match message.len() - start {
        length @ ..0x80 => message[start - 1] = length as u8,
        length => {
            let mut varint = Vec::new();
            encode_varint(length as u64, &mut varint);
            message.splice(start - 1..start, varint);
        }
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::Array;

    use super::*;

    #[test]
    fn attributes_are_encoded_as_the_library_encodes_them() {
        let texts = (0..300).chain([20_000]).map(|length| Value::from("é".repeat(length) + "a"));
        let list = Value::Array(Array::String(vec!["a".repeat(200).into()]));
        let others =
            [0.into(), (-1).into(), 0.0.into(), 0.25.into(), false.into(), "".into(), list];
        for value in texts.chain(others) {
            let (attribute, mut encoded) = (KeyValue::new("key", value), Vec::new());
            encode_attribute(&attribute, &mut encoded);
            let span = Span { attributes: vec![(&attribute).into()], ..Span::default() };
            assert_eq!(encoded, span.encode_to_vec());
        }
    }
}
