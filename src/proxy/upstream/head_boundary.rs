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

/// Reads stop at the first empty line. After `release`, the connection must be polled again.
#[derive(Clone, Default)]
pub struct HeadBoundary(Arc<AtomicU8>);

impl HeadBoundary {
    pub fn is_reached(&self) -> bool {
        self.0.load(Relaxed) == REACHED
    }

    pub fn release(&self) {
        self.0.store(RELEASED, Relaxed);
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

/// The last two bytes of the head so far.
#[derive(Default)]
struct HeadScanner([u8; 2]);

impl HeadScanner {
    /// How many of `bytes` it takes to end an empty line. Lines may end in a bare LF.
    fn head_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let earlier = self.0;
        let two_before = |at: usize| match bytes[..at] {
            [.., first, second] => [first, second],
            [second] => [earlier[1], second],
            [] => earlier,
        };
        let ends_empty_line = |&at: &usize| matches!(two_before(at), [_, b'\n'] | [b'\n', b'\r']);
        self.0 = two_before(bytes.len());
        memchr::memchr_iter(b'\n', bytes).find(ends_empty_line).map(|at| at + 1)
    }
}

impl AsyncRead for HeadLimitedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        to: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let (state, start) = (self.boundary.0.load(Relaxed), to.filled().len());
        if state == REACHED {
            return Poll::Pending;
        }
        ready!(Pin::new(&mut self.stream).poll_read(cx, to))?;
        if state == SCANNING
            && let Some(length) = self.scanner.head_end(&to.filled()[start..])
        {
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
        for head in
            ["HTTP/1.1 200 OK\r\na: b\r\n\r\n", "HTTP/1.1 200 OK\na: \r\r\n\n", "\r\nH\n\r\n"]
        {
            let wire = format!("{head}\r\n\r\nbody");
            for size in 1..=wire.len() {
                let mut scanner = HeadScanner::default();
                let mut reads = wire.as_bytes().chunks(size).enumerate();
                let end =
                    reads.find_map(|(index, read)| Some(index * size + scanner.head_end(read)?));
                assert_eq!(end, Some(head.len()), "{head:?} in reads of {size}");
            }
        }
    }
}
