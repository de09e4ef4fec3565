//! Where a [`ResponseBody`](super::ResponseBody) gets its frames.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use hyper::body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, ReadBuf};

use super::exchange::Exchange;
use super::relay::chunked::{ChunkedDecoder, DecodeStatus};
use crate::net::MAX_READ_SIZE;
use crate::proxy::common::failure::Failure;
use crate::proxy::common::request_body::UploadState;
use crate::proxy::upstream::{Http1Connection, ReuseHint, UpstreamBody};

/// hyper has the same limit.
const MAX_TRAILER_BYTES: usize = 16 << 10;

type PolledFrame = Poll<Option<Result<Frame<Bytes>, Failure>>>;

pub enum BodySource {
    Hyper(UpstreamBody),
    /// The relay's reading half, for a client that speaks HTTP/2. It holds no buffer.
    Chunked(ChunkedReader),
}

pub struct ChunkedReader {
    connection: Http1Connection,
    reuse: Option<ReuseHint>,
    decoder: ChunkedDecoder,
    status: DecodeStatus,
    /// Servers seldom send trailers that they did not declare, but HTTP/2 can carry them.
    trailers: Vec<u8>,
}

impl BodySource {
    pub fn chunked((connection, reuse): (Http1Connection, Option<ReuseHint>)) -> Self {
        let (decoder, status) = (ChunkedDecoder::default(), DecodeStatus::More);
        Self::Chunked(ChunkedReader { connection, reuse, decoder, status, trailers: Vec::new() })
    }

    pub fn poll_frame(&mut self, cx: &mut Context, exchange: &Exchange) -> PolledFrame {
        match self {
            Self::Hyper(body) => body
                .poll_frame(cx)
                .map_err(|error| Failure::connection_broke(exchange.upstream_url(), &error)),
            Self::Chunked(reader) => reader.poll_frame(cx, exchange),
        }
    }

    /// When the latest frame arrived.
    pub fn arrival(&self) -> Instant {
        match self {
            Self::Hyper(body) => body.arrival(),
            Self::Chunked(reader) => reader.connection.stream.socket().arrival(),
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
            Self::Chunked(ChunkedReader {
                connection,
                reuse: Some(reuse),
                status: DecodeStatus::Ended { cleanly: true },
                ..
            }) => exchange.pool.put(connection, reuse),
            Self::Chunked(_) => {}
        }
    }
}

impl ChunkedReader {
    fn take_trailers(&mut self) -> Option<Frame<Bytes>> {
        let lines = std::mem::take(&mut self.trailers);
        let fields = lines.split(|&byte| byte == b'\r').filter_map(|line| {
            let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
            let value = HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?;
            Some((HeaderName::from_bytes(name).ok()?, value))
        });
        (!lines.is_empty()).then(|| Frame::trailers(HeaderMap::from_iter(fields)))
    }

    /// The chunks of one read make one frame.
    fn poll_frame(&mut self, cx: &mut Context, exchange: &Exchange) -> PolledFrame {
        thread_local!(static INPUT: RefCell<[u8; MAX_READ_SIZE]> = const { RefCell::new([0; _]) });
        let mut data = Vec::new();
        while data.is_empty() {
            match self.status {
                DecodeStatus::More => {}
                DecodeStatus::Ended { .. } => return Poll::Ready(self.take_trailers().map(Ok)),
                DecodeStatus::Malformed => {
                    return Poll::Ready(Some(Err(Failure::malformed_chunks(
                        exchange.upstream_url(),
                    ))));
                }
            }
            ready!(INPUT.with_borrow_mut(|input| {
                let mut input = ReadBuf::new(input);
                let read = ready!(Pin::new(&mut self.connection.stream).poll_read(cx, &mut input));
                let input = input.filled();
                if input.is_empty() {
                    return Poll::Ready(Err(Failure::body_cut(
                        exchange.upstream_url(),
                        read.err(),
                    )));
                }
                let on_data = |run| data.extend_from_slice(&input[run]);
                self.status = self
                    .decoder
                    .read_with_trailers(input, on_data, |byte| self.trailers.push(byte));
                if self.trailers.len() > MAX_TRAILER_BYTES {
                    self.status = DecodeStatus::Malformed;
                }
                Poll::Ready(Ok(()))
            }))?;
        }
        Poll::Ready(Some(Ok(Frame::data(data.into()))))
    }
}
