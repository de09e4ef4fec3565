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

    pub fn expect_head(&self) {
        self.0.store(SCANNING, Relaxed);
    }

    /// Drops the next request that hyper writes, and lets it read nothing before that.
    pub fn skip_request(&self) {
        self.0.store(SKIPPING_REQUEST, Relaxed);
    }

    pub fn wrap(&self, stream: Stream) -> HeadLimitedStream {
        HeadLimitedStream { stream, boundary: self.clone(), last_two: [0; 2] }
    }
}

pub struct HeadLimitedStream {
    pub stream: Stream,
    boundary: HeadBoundary,
    last_two: [u8; 2],
}

impl HeadLimitedStream {
    /// How many of `bytes` it takes to end an empty line. Lines may end in a bare LF.
    fn head_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let earlier = std::mem::take(&mut self.last_two);
        let two_before = |at: usize| match bytes[..at] {
            [.., first, second] => [first, second],
            [second] => [earlier[1], second],
            [] => earlier,
        };
        let ends_head = |&at: &usize| matches!(two_before(at), [_, b'\n'] | [b'\n', b'\r']);
        let last = memchr::memchr_iter(b'\n', bytes).find(ends_head);
        if last.is_none() {
            self.last_two = two_before(bytes.len());
        }
        last.map(|last| last + 1)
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
            && let Some(length) = self.head_end(&to.filled()[start..])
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
