//! Sorts more items than fit in memory, through compressed temporary files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;

use crate::report::error::ReportError::{self, Temporary};

/// Fewer bytes than this are sorted with no file.
const BATCH_BYTES: usize = 32 << 20;
/// This many runs are merged into one, since each takes a descriptor and, when read, about 1 MiB.
const FAN_IN: usize = 32;

/// A time, and an id that breaks ties.
pub type Key = (i64, u64);

pub struct Sorter {
    batch_bytes: usize,
    batch: Batch,
    /// The oldest first, so their levels never rise.
    runs: Vec<SortedRun>,
}

/// Items with equal keys stay in the order in which they were added.
pub struct Sorted {
    batch: Batch,
    runs: Vec<SortedRun>,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    items: Vec<(Key, Range<usize>)>,
}

struct SortedRun {
    file: File,
    /// How many merges its items have been through.
    level: u32,
}

type Visitor<'a> = &'a mut dyn FnMut(Key, &[u8]) -> Result<(), ReportError>;

impl Default for Sorter {
    fn default() -> Self {
        Self { batch_bytes: BATCH_BYTES, batch: Batch::default(), runs: Vec::new() }
    }
}

impl Sorter {
    pub fn add(&mut self, key: Key, item: &[u8]) -> Result<(), ReportError> {
        if self.batch.bytes.len() + item.len() > self.batch_bytes {
            self.spill()?;
        }
        let Batch { bytes, items } = &mut self.batch;
        items.push((key, bytes.len()..bytes.len() + item.len()));
        bytes.extend_from_slice(item);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted, ReportError> {
        if !self.runs.is_empty() {
            self.spill()?;
            self.batch = Batch::default();
        }
        self.batch.sort();
        Ok(Sorted { batch: self.batch, runs: self.runs })
    }

    fn spill(&mut self) -> Result<(), ReportError> {
        self.batch.sort();
        self.runs.push(SortedRun::write(0, |each| self.batch.visit(each))?);
        self.batch.bytes.clear();
        self.batch.items.clear();
        while let Some(first) = self.runs.len().checked_sub(FAN_IN)
            && self.runs[first].level == self.runs[first + FAN_IN - 1].level
        {
            let runs = self.runs.split_off(first);
            self.runs.push(SortedRun::write(runs[0].level + 1, |each| merge(&runs, each))?);
        }
        Ok(())
    }
}

impl Sorted {
    pub fn visit(&self, each: Visitor) -> Result<(), ReportError> {
        if self.runs.is_empty() { self.batch.visit(each) } else { merge(&self.runs, each) }
    }
}

impl Batch {
    fn sort(&mut self) {
        self.items.sort_by_key(|item| item.0);
    }

    fn visit(&self, each: Visitor) -> Result<(), ReportError> {
        self.items.iter().try_for_each(|(key, place)| each(*key, &self.bytes[place.clone()]))
    }
}

impl SortedRun {
    fn write(
        level: u32,
        items: impl FnOnce(Visitor) -> Result<(), ReportError>,
    ) -> Result<Self, ReportError> {
        let encoder = tempfile::tempfile().and_then(|file| zstd::Encoder::new(file, 1));
        let mut out = BufWriter::with_capacity(128 << 10, encoder.map_err(Temporary)?);
        items(&mut |(time, id), item| {
            let head = [time.to_le_bytes(), id.to_le_bytes(), (item.len() as u64).to_le_bytes()];
            out.write_all(head.as_flattened()).and_then(|()| out.write_all(item)).map_err(Temporary)
        })?;
        let encoder = out.into_inner().map_err(|error| Temporary(error.into_error()))?;
        Ok(Self { file: encoder.finish().map_err(Temporary)?, level })
    }

    fn open(&self) -> io::Result<impl BufRead> {
        (&self.file).rewind()?;
        zstd::Decoder::new(&self.file).map(BufReader::new)
    }
}

/// Reads a run's next item into `item`, and returns its key.
fn read_item(run: &mut impl BufRead, item: &mut Vec<u8>) -> io::Result<Option<Key>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut head = [[0; 8]; 3];
    run.read_exact(head.as_flattened_mut())?;
    let [time, id, length] = head;
    item.clear();
    run.take(u64::from_le_bytes(length)).read_to_end(item)?;
    Ok(Some((i64::from_le_bytes(time), u64::from_le_bytes(id))))
}

fn merge(runs: &[SortedRun], each: Visitor) -> Result<(), ReportError> {
    let (mut readers, mut next) = (Vec::new(), BinaryHeap::new());
    for (index, run) in runs.iter().enumerate() {
        let (mut reader, mut item) = (run.open().map_err(Temporary)?, Vec::new());
        let key = read_item(&mut reader, &mut item).map_err(Temporary)?;
        next.extend(key.map(|key| Reverse((key, index))));
        readers.push((reader, item));
    }
    while let Some(Reverse((key, index))) = next.pop() {
        let (reader, item) = &mut readers[index];
        each(key, item)?;
        next.extend(read_item(reader, item).map_err(Temporary)?.map(|key| Reverse((key, index))));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_stable_and_the_files_are_few_whatever_the_batch() {
        let mut rng = fastrand::Rng::with_seed(1);
        let items: Vec<_> = (0..1100_u32)
            .map(|n| ((rng.i64(-20..20), rng.u64(..3)), n.to_le_bytes().to_vec()))
            .collect();
        let mut expected = items.clone();
        expected.sort_by_key(|item| item.0);
        // The smallest makes more runs than two levels of merging hold.
        for (batch_bytes, files) in [(BATCH_BYTES, 0), (400, 11), (4, 1 + 2 + 12)] {
            let mut sorter = Sorter { batch_bytes, ..Sorter::default() };
            items.iter().for_each(|(key, item)| sorter.add(*key, item).unwrap());
            let sorted = sorter.finish().unwrap();
            assert_eq!(sorted.runs.len(), files);
            for _ in 0..2 {
                let mut found = Vec::new();
                let mut keep = |key, item: &[u8]| {
                    found.push((key, item.to_vec()));
                    Ok(())
                };
                sorted.visit(&mut keep).unwrap();
                assert_eq!(found, expected);
            }
        }
    }
}
