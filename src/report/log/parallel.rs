//! Parses lines on every core, and hands on the results in the lines' order.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};

use crate::report::error::ReportError;

/// A batch and what comes of it fit in a core's cache.
const BATCH_BYTES: usize = 128 << 10;
const BATCH_LINES: usize = 256;
/// Enough to keep the parsers busy while the thread that takes their results works through a window
/// of records.
const MAX_PENDING_BATCHES: usize = 64;

pub struct ParallelParser<T, F> {
    parse: fn(&[u8]) -> T,
    /// Takes each line's number and its result.
    each: F,
    batch: Batch,
    pending: VecDeque<Receiver<Vec<(u64, T)>>>,
}

#[derive(Default)]
struct Batch {
    text: Vec<u8>,
    /// Each line's number, and its length.
    lines: Vec<(u64, usize)>,
}

impl<T: Send + 'static, F: FnMut(u64, T) -> Result<(), ReportError>> ParallelParser<T, F> {
    pub fn new(parse: fn(&[u8]) -> T, each: F) -> Self {
        Self { parse, each, batch: Batch::default(), pending: VecDeque::new() }
    }

    pub fn push(&mut self, number: u64, line: &[u8]) -> Result<(), ReportError> {
        if self.batch.text.len() + line.len() > BATCH_BYTES || self.batch.lines.len() == BATCH_LINES
        {
            let next = Batch { text: Vec::with_capacity(BATCH_BYTES), lines: Vec::new() };
            let (batch, parse) = (std::mem::replace(&mut self.batch, next), self.parse);
            let (done, results) = sync_channel(1);
            rayon::spawn_fifo(move || drop(done.send(batch.parse(parse))));
            self.pending.push_back(results);
            self.deliver_all_but(MAX_PENDING_BATCHES)?;
        }
        self.batch.text.extend_from_slice(line);
        self.batch.lines.push((number, line.len()));
        Ok(())
    }

    /// The last batch is parsed here, so a short log starts no thread.
    pub fn finish(mut self) -> Result<(), ReportError> {
        let last = self.batch.parse(self.parse);
        self.deliver_all_but(0)?;
        last.into_iter().try_for_each(|(number, result)| (self.each)(number, result))
    }

    fn deliver_all_but(&mut self, count: usize) -> Result<(), ReportError> {
        let ready = self.pending.drain(..self.pending.len().saturating_sub(count));
        ready.flatten().flatten().try_for_each(|(number, result)| (self.each)(number, result))
    }
}

impl Batch {
    fn parse<T>(&self, parse: fn(&[u8]) -> T) -> Vec<(u64, T)> {
        let mut rest = &self.text[..];
        let mut next = |length| rest.split_off(..length).unwrap_or_default();
        self.lines.iter().map(|&(number, length)| (number, parse(next(length)))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_result_comes_once_and_in_order() {
        let lengths = || (0..20_000).map(|number| (number, (number * number % 700) as usize));
        let mut results = Vec::new();
        let mut parser = ParallelParser::new(<[u8]>::len, |number, length| {
            results.push((number, length));
            Ok(())
        });
        lengths().for_each(|(number, length)| parser.push(number, &vec![0; length]).unwrap());
        parser.finish().unwrap();
        assert!(lengths().eq(results));
    }
}
