//! Encodes spans into export requests, one record at a time.
//!
//! Encoding a whole request at once would measure each span again at each of the levels above it. A
//! protobuf message may be extended by appending fields, so each part is encoded once here, and
//! appended to the message that holds it.

use std::io;
use std::mem::take;
use std::sync::Arc;

use bytes::BytesMut;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use prost::Message;
use prost::encoding::{self, WireType, encode_key, encode_varint};

use super::message::{EncodedMessage, MAX_MESSAGE_BYTES, compress, encode};
use crate::config::{OtlpProtocol, OtlpTarget, Settings};
use crate::export::conventions;
use crate::export::spans::SpanBuilder;
use crate::record::Record;

/// Field numbers in `trace_service.proto` and `trace.proto`.
const REQUEST_RESOURCE_SPANS: u32 = 1;
const RESOURCE_SCOPE_SPANS: u32 = 2;
const SCOPE_SPANS: u32 = 2;

/// Buffers of a usual batch's size are kept, since new ones cost more in page faults than the
/// encoding does.
const RETAINED_BYTES: usize = 512 << 10;

/// streamtap has one resource and one scope. Each is kept as an encoded message with no spans.
pub struct SpanEncoder {
    builder: SpanBuilder,
    empty_resource: Vec<u8>,
    empty_scope: Vec<u8>,
    scope_spans: Vec<u8>,
    /// Its memory is used again once the last request has been sent.
    request: BytesMut,
}

impl SpanEncoder {
    pub fn new(settings: &Settings, builder: SpanBuilder) -> Self {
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
            builder,
            empty_resource: resource_spans.encode_to_vec(),
            empty_scope: scope_spans.encode_to_vec(),
            scope_spans: Vec::new(),
            request: BytesMut::new(),
        }
    }

    /// Makes as many messages as a collector's limit on their size requires.
    pub fn encode(
        &mut self,
        records: Vec<Arc<Record>>,
        target: &OtlpTarget,
    ) -> io::Result<Vec<EncodedMessage>> {
        let (mut messages, mut items, mut span) = (Vec::new(), 0, Vec::new());
        self.scope_spans.clone_from(&self.empty_scope);
        for record in records {
            span.clear();
            self.builder.encode(&record, &mut span);
            if items > 0 && self.scope_spans.len() + span.len() > MAX_MESSAGE_BYTES {
                messages.push(self.message(take(&mut items), target)?);
            }
            encoding::bytes::encode(SCOPE_SPANS, &span, &mut self.scope_spans);
            for phase in self.builder.phase_spans(&record) {
                encoding::message::encode(SCOPE_SPANS, &phase, &mut self.scope_spans);
            }
            // Drops count requests, and not their phase spans.
            items += 1;
        }
        messages.push(self.message(items, target)?);
        Ok(messages)
    }

    /// Takes the spans that have been gathered.
    fn message(&mut self, items: u64, target: &OtlpTarget) -> io::Result<EncodedMessage> {
        let Self { empty_resource, scope_spans, request, .. } = self;
        let length =
            empty_resource.len() + encoding::bytes::encoded_len(RESOURCE_SCOPE_SPANS, scope_spans);
        let size = encoding::key_len(REQUEST_RESOURCE_SPANS) + prost::length_delimiter_len(length);
        if !request.try_reclaim(size + length) {
            *request = BytesMut::with_capacity(RETAINED_BYTES.max(size + length));
        }
        encode_key(REQUEST_RESOURCE_SPANS, WireType::LengthDelimited, request);
        encode_varint(length as u64, request);
        request.extend_from_slice(empty_resource);
        encoding::bytes::encode(RESOURCE_SCOPE_SPANS, scope_spans, request);
        let request = if request.len() > RETAINED_BYTES { take(request) } else { request.split() };
        scope_spans.clone_from(&self.empty_scope);
        scope_spans.shrink_to(RETAINED_BYTES);

        let body = match target.protocol {
            OtlpProtocol::HttpJson => {
                encode(&ExportTraceServiceRequest::decode(&*request)?, target)?
            }
            OtlpProtocol::HttpProtobuf | OtlpProtocol::Grpc => compress(request.freeze(), target)?,
        };
        Ok(EncodedMessage { body, items })
    }
}
