//! Stops hyper's reading at the end of a response's head, so that the relay can take the body.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::Stream;

const SCANNING: u8 = 0;
const REACHED: u8 = 1;
const RELEASED: u8 = 2;
const SKIPPING_REQUEST: u8 = 3;

/// Reads stop at the first empty line, unless no chunks can follow it. After `release`, the
/// connection must be polled again.
#[derive(Clone, Default)]
pub struct HeadBoundary(Arc<AtomicU8>);

impl HeadBoundary {
    pub fn is_reached(&self) -> bool {
        self.0.load(Relaxed) == REACHED
    }

    pub fn release(&self) {
        self.0.store(RELEASED, Relaxed);
    }

    pub fn expect_head(&self) {
        self.0.store(SCANNING, Relaxed);
    }

    /// Drops the next request that hyper writes, and lets it read nothing before that.
    pub fn skip_request(&self) {
        self.0.store(SKIPPING_REQUEST, Relaxed);
    }

    pub fn wrap(&self, stream: Stream) -> HeadLimitedStream {
        HeadLimitedStream { stream, boundary: self.clone(), scanner: HeadScanner::default() }
    }
}

pub struct HeadLimitedStream {
    pub stream: Stream,
    boundary: HeadBoundary,
    scanner: HeadScanner,
}

#[derive(Default)]
struct HeadScanner {
    /// The end of the head so far.
    last_two: [u8; 2],
    /// Whether a line so far may be `Transfer-Encoding`. Only its first letter is looked at.
    may_be_chunked: bool,
}

impl HeadScanner {
    /// How many of `bytes` it takes to end an empty line. Lines may end in a bare LF.
    fn head_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let earlier = std::mem::take(&mut self.last_two);
        let two_before = |at: usize| match bytes[..at] {
            [.., first, second] => [first, second],
            [second] => [earlier[1], second],
            [] => earlier,
        };
        for at in memchr::memchr_iter(b'\n', bytes) {
            if matches!(two_before(at), [_, b'\n'] | [b'\n', b'\r']) {
                return Some(at + 1);
            }
            self.may_be_chunked |= matches!(bytes.get(at + 1), None | Some(b't' | b'T'));
        }
        self.last_two = two_before(bytes.len());
        None
    }
}

impl AsyncRead for HeadLimitedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        to: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let (state, start) = (self.boundary.0.load(Relaxed), to.filled().len());
        if matches!(state, REACHED | SKIPPING_REQUEST) {
            return Poll::Pending;
        }
        ready!(Pin::new(&mut self.stream).poll_read(cx, to))?;
        if state == SCANNING
            && let Some(length) = self.scanner.head_end(&to.filled()[start..])
        {
            if !std::mem::take(&mut self.scanner.may_be_chunked) {
                self.boundary.release();
                return Poll::Ready(Ok(()));
            }
            self.stream.unread(&to.filled()[start + length..]);
            to.set_filled(start + length);
            self.boundary.0.store(REACHED, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for HeadLimitedStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.boundary.0.load(Relaxed) == SKIPPING_REQUEST {
            self.boundary.0.store(SCANNING, Relaxed);
            cx.waker().wake_by_ref();
            return Poll::Ready(Ok(data.iter().map(|slice| slice.len()).sum()));
        }
        Pin::new(&mut self.stream).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_head_ends_at_its_first_empty_line_however_it_is_cut() {
        let mut scanner = HeadScanner::default();
        for head in
            ["HTTP/1.1 200 OK\r\na: b\r\n\r\n", "HTTP/1.1 200 OK\na: \r\r\n\n", "\r\nH\n\r\n"]
        {
            let wire = format!("{head}\r\n\r\nbody");
            for size in 1..=wire.len() {
                let mut reads = wire.as_bytes().chunks(size).enumerate();
                let end =
                    reads.find_map(|(index, read)| Some(index * size + scanner.head_end(read)?));
                assert_eq!(end, Some(head.len()), "{head:?} in reads of {size}");
            }
        }
    }

    #[test]
    fn a_transfer_encoding_is_seen_however_the_head_is_cut() {
        let may_be_chunked = |line: &str, size| {
            let (head, mut scanner) = (format!("H\r\n{line}\r\n\r\nt"), HeadScanner::default());
            head.as_bytes().chunks(size).find_map(|read| scanner.head_end(read)).unwrap();
            scanner.may_be_chunked
        };
        for line in ["Transfer-Encoding: chunked", "a: b\ntransfer-encoding: chunked"] {
            assert!((1..50).all(|size| may_be_chunked(line, size)), "{line}");
        }
        assert!(!may_be_chunked("Content-Length: 1", 50));
    }
}
