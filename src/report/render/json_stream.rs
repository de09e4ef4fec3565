//! Writes JSON as it is made, so that a long report is never in memory as a whole.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::text::printable;

pub fn write(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(TerminalSafe(&mut *out), value)?;
    out.write_all(b"\n")
}

/// A list whose items are made one at a time, as they are written.
pub struct LazyList<F>(pub F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for LazyList<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// JSON allows some characters that steer a terminal. Escaped, they mean the same.
struct TerminalSafe<'a>(&'a mut dyn Write);

impl Write for TerminalSafe<'_> {
    /// serde_json writes whole characters.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n')) {
            return self.0.write_all(bytes).map(|()| bytes.len());
        }
        for c in str::from_utf8(bytes).map_err(io::Error::other)?.chars() {
            match printable(c.encode_utf8(&mut [0; 4])).starts_with(c) {
                true => write!(self.0, "{c}")?,
                false => write!(self.0, "\\u{:04x}", u32::from(c))?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
