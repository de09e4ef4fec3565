//! Plays a stored log to the accountant, as the proxy would have seen it.

use std::collections::VecDeque;

use super::accountant::{Accountant, UpstreamKey};
use super::cached_counts::CachedCounts;
use super::visit::{Visit, moment};
use crate::record::{Record, key_of};

/// A log is in the order of the requests' ends, so the requests that were open beside one come
/// after it. Each record waits for at least this many more.
const LOOKAHEAD: usize = 4096;

/// Gives records their breakdown, in bounded memory and in the order in which they came.
#[derive(Default)]
pub struct LogReplay {
    accountant: Accountant,
    cached_counts: CachedCounts,
    held: VecDeque<HeldRecord>,
    has_rehearsed: bool,
}

struct HeldRecord {
    record: Box<Record>,
    upstream: UpstreamKey,
    visit: Option<Visit>,
    is_open: bool,
}

impl LogReplay {
    pub fn add(&mut self, record: Box<Record>, each: impl FnMut(Box<Record>)) {
        let [host, name, _] = record.engine();
        let upstream = key_of((host, name));
        self.cached_counts.learn(upstream, &record);
        let visit = Visit::of(&record);
        self.held.push_back(HeldRecord { record, upstream, visit, is_open: false });
        if self.held.len() == 2 * LOOKAHEAD {
            self.release(LOOKAHEAD, each);
        }
    }

    pub fn finish(mut self, each: impl FnMut(Box<Record>)) {
        self.release(self.held.len(), each);
    }

    fn release(&mut self, count: usize, mut each: impl FnMut(Box<Record>)) {
        // Unlike the proxy, a report can learn from later requests before it judges the first.
        for HeldRecord { upstream, record, .. } in self.held.iter_mut().take(count) {
            self.cached_counts.correct(*upstream, record);
        }
        if !std::mem::replace(&mut self.has_rehearsed, true) {
            self.settle(count);
            self.accountant.rewind();
            self.held.iter_mut().for_each(|held| held.is_open = false);
        }
        self.settle(count);
        self.held.drain(..count).for_each(|held| each(held.record));
    }

    /// Settles the first `count` records by their ends, each with all that had been sent by then.
    fn settle(&mut self, count: usize) {
        let Self { accountant, held, .. } = self;
        let sorted = |mut times: Vec<(f64, usize)>| {
            times.sort_by(|a, b| a.0.total_cmp(&b.0));
            times.into_iter()
        };
        let unopened = held.iter().enumerate().filter(|(_, it)| !it.is_open);
        let arrivals = unopened.filter_map(|(index, it)| Some((it.visit?.sent, index)));
        let mut arrivals = sorted(arrivals.collect()).peekable();
        let end = |it: &HeldRecord| moment(it.record.start, it.record.duration_ms);
        for (end, index) in sorted(held.iter().take(count).map(end).zip(0..).collect()) {
            held.get(index + 2).inspect(|it| it.record.prefetch());
            // It must not be opened once it is settled, whatever its times say.
            held[index].is_open = true;
            while let Some((_, other)) = arrivals.next_if(|&(sent, _)| sent <= end) {
                let HeldRecord { upstream, visit, is_open, .. } = &mut held[other];
                if let Some(visit) = visit.filter(|_| !std::mem::replace(is_open, true)) {
                    accountant.open(*upstream, visit);
                }
            }
            let HeldRecord { upstream, record, .. } = &mut held[index];
            accountant.settle(*upstream, record);
        }
    }
}
