//! Newline-delimited JSON.

use memchr::memchr;

use super::frame::flush;
use super::{BoundedBuf, Frame, MemoryReservation};

#[derive(Debug)]
pub struct JsonLines {
    partial: BoundedBuf,
    limit: usize,
}

impl JsonLines {
    pub fn new(limit: usize) -> Self {
        Self { partial: BoundedBuf::default(), limit }
    }

    #[inline]
    pub fn is_within_line(&self) -> bool {
        !self.partial.is_empty()
    }

    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        memory: &mut MemoryReservation,
        emit: &mut impl FnMut(Frame<'_>, &mut MemoryReservation),
    ) {
        while let Some(end) = memchr(b'\n', bytes) {
            if !self.partial.is_empty() {
                self.partial.push(&bytes[..end], self.limit, memory);
                flush(&mut self.partial, |line| Frame::Event(line), memory, emit);
            } else if end > 0 {
                emit(Frame::whole(&bytes[..end], self.limit), memory);
            }
            bytes = &bytes[end + 1..];
        }
        if !bytes.is_empty() {
            self.partial.push(bytes, self.limit, memory);
        }
    }
}
