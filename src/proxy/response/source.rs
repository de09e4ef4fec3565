//! Where a [`ResponseBody`](super::ResponseBody) gets its frames.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::exchange::Exchange;
use super::relay::ChunkedReader;
use super::relay::chunked::DecodeStatus;
use crate::proxy::common::failure::Failure;
use crate::proxy::common::request_body::UploadState;
use crate::proxy::upstream::UpstreamBody;

type PolledFrame = Poll<Option<Result<Frame<Bytes>, Failure>>>;

pub enum BodySource {
    Hyper(UpstreamBody),
    /// The relay's reading half, for a client that speaks HTTP/2.
    Chunked(ChunkedReader),
}

impl BodySource {
    pub fn poll_frame(&mut self, cx: &mut Context, exchange: &Exchange) -> PolledFrame {
        match self {
            Self::Hyper(body) => body
                .poll_frame(cx)
                .map_err(|error| Failure::connection_broke(exchange.upstream_url(), &error)),
            Self::Chunked(reader) => poll_chunks(reader, cx, exchange),
        }
    }

    /// When the latest frame arrived.
    pub fn arrival(&self) -> Instant {
        match self {
            Self::Hyper(body) => body.arrival(),
            Self::Chunked(reader) => reader.arrival(),
        }
    }

    pub fn is_end_stream(&self) -> bool {
        match self {
            Self::Hyper(body) => body.body().is_end_stream(),
            Self::Chunked(reader) => {
                matches!(reader.status, DecodeStatus::Ended { .. }) && reader.trailers.is_empty()
            }
        }
    }

    pub fn size_hint(&self) -> SizeHint {
        match self {
            Self::Hyper(body) => body.body().size_hint(),
            Self::Chunked(_) => SizeHint::default(),
        }
    }

    /// Returns the connection of a complete response to the pool, if it can be reused.
    pub fn release(self, exchange: &Exchange, upload: &Arc<UploadState>) {
        match self {
            Self::Hyper(body) => body.release(&exchange.pool, &exchange.guard.client, upload),
            Self::Chunked(reader) => reader.release(exchange),
        }
    }
}

/// The chunks of one read make one frame.
fn poll_chunks(reader: &mut ChunkedReader, cx: &mut Context, exchange: &Exchange) -> PolledFrame {
    let mut data = Vec::new();
    while data.is_empty() && reader.status == DecodeStatus::More {
        let read = reader.poll_read(cx, |_, _, input, runs| {
            runs.iter().for_each(|run| data.extend_from_slice(&input[run.clone()]));
        });
        ready!(read).map_err(|error| Failure::body_cut(exchange.upstream_url(), error))?;
    }
    Poll::Ready(match reader.status {
        _ if !data.is_empty() => Some(Ok(Frame::data(data.into()))),
        DecodeStatus::Malformed => Some(Err(Failure::malformed_chunks(exchange.upstream_url()))),
        _ => reader.take_trailers().map(Frame::trailers).map(Ok),
    })
}
