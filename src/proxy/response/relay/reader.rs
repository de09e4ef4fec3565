//! Reads a chunked body from the upstream's socket, and holds no buffer between reads.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::io::{AsyncRead, ReadBuf};

use super::chunked::{ChunkedDecoder, DecodeStatus};
use crate::net::MAX_READ_SIZE;
use crate::proxy::response::exchange::Exchange;
use crate::proxy::upstream::{Http1Connection, ReuseHint};

/// hyper has the same limit.
const MAX_TRAILER_BYTES: usize = 16 << 10;

thread_local! {
    /// The latest read, and where the body's bytes are in it.
    static READ: RefCell<([u8; MAX_READ_SIZE], Vec<Range<usize>>)> =
        const { RefCell::new(([0; _], Vec::new())) };
}

pub struct ChunkedReader {
    connection: Http1Connection,
    reuse: Option<ReuseHint>,
    decoder: ChunkedDecoder,
    pub status: DecodeStatus,
    /// Servers seldom send trailers that they did not declare, but HTTP/2 can carry them.
    pub trailers: Vec<u8>,
}

impl ChunkedReader {
    pub fn new((connection, reuse): (Http1Connection, Option<ReuseHint>)) -> Self {
        let (decoder, status) = (ChunkedDecoder::default(), DecodeStatus::More);
        Self { connection, reuse, decoder, status, trailers: Vec::new() }
    }

    /// When the latest read arrived.
    pub fn arrival(&self) -> Instant {
        self.connection.stream.socket().arrival()
    }

    /// Reads once, and calls `take` with the bytes and the position of each run of data in them.
    /// It fails when the connection has ended, with the error if there was one.
    pub fn poll_read<T>(
        &mut self,
        cx: &mut Context,
        take: impl FnOnce(&Self, &mut Context, &[u8], &[Range<usize>]) -> T,
    ) -> Poll<Result<T, Option<io::Error>>> {
        READ.with_borrow_mut(|(input, runs)| {
            let mut input = ReadBuf::new(input);
            let read = ready!(Pin::new(&mut self.connection.stream).poll_read(cx, &mut input));
            let input = input.filled();
            if input.is_empty() {
                return Poll::Ready(Err(read.err()));
            }
            runs.clear();
            self.status =
                self.decoder.read(input, |run| runs.push(run), |it| self.trailers.push(it));
            if self.trailers.len() > MAX_TRAILER_BYTES {
                self.status = DecodeStatus::Malformed;
            }
            Poll::Ready(Ok(take(self, cx, input, runs)))
        })
    }

    pub fn take_trailers(&mut self) -> Option<HeaderMap> {
        let lines = std::mem::take(&mut self.trailers);
        let fields = lines.split(|&byte| byte == b'\r').filter_map(|line| {
            let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
            let value = HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?;
            Some((HeaderName::from_bytes(name).ok()?, value))
        });
        (!lines.is_empty()).then(|| fields.collect())
    }

    /// Returns the connection to the pool, if its body has ended and nothing followed.
    pub fn release(self, exchange: &Exchange) {
        if let (Some(reuse), DecodeStatus::Ended { cleanly: true }) = (self.reuse, self.status) {
            exchange.pool.put(self.connection, reuse);
        }
    }
}
