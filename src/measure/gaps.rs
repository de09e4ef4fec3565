//! The gaps between output events, in memory that does not grow with their number.

use crate::record::{GapSummary, Micros};
use crate::stats::Sketch;

/// Gaps leave for the histograms in batches of this many. Up to it, percentiles are exact.
pub const GAP_BATCH: usize = 128;
/// More than one read of the socket can hold; only a compressed flood comes here.
const MAX_PENDING: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Gaps {
    count: u64,
    sum: Micros,
    max: Micros,
    max_at: Micros,
    /// In microseconds, bound for the histograms.
    pending: Vec<u32>,
    /// All that are not pending.
    sketch: Option<Box<Sketch>>,
}

impl Gaps {
    #[inline]
    pub fn add(&mut self, from: Micros, to: Micros) {
        let gap = to.since(from);
        if gap > self.max || self.count == 0 {
            (self.max, self.max_at) = (gap, from);
        }
        self.count += 1;
        self.sum = self.sum + gap;
        let micros = u32::try_from(gap.micros()).unwrap_or(u32::MAX);
        if self.pending.len() == MAX_PENDING {
            return self.sketch.get_or_insert_default().add(micros.into());
        }
        if self.pending.capacity() == 0 {
            self.pending.reserve_exact(GAP_BATCH);
        }
        self.pending.push(micros);
    }

    /// Gaps that are all zero wait: if they stay so, none was observed.
    #[inline]
    pub fn has_full_batch(&self) -> bool {
        self.pending.len() >= GAP_BATCH && self.max > Micros::ZERO
    }

    pub fn take_batch(&mut self) -> Vec<u32> {
        let sketch = self.sketch.get_or_insert_default();
        self.pending.iter().for_each(|&micros| sketch.add(micros.into()));
        std::mem::take(&mut self.pending)
    }

    /// The summary, and the gaps that no batch has taken.
    pub fn finish(mut self) -> (Option<GapSummary>, Vec<u32>) {
        if self.max == Micros::ZERO {
            return (None, Vec::new());
        }
        let ranks = [50.0, 99.0].map(|percent| Sketch::rank(percent, self.count));
        let micros = if let Some(sketch) = &mut self.sketch {
            self.pending.iter().for_each(|&micros| sketch.add(micros.into()));
            ranks.map(|rank| sketch.at_rank(rank).unwrap_or_default() as u64)
        } else {
            let mut sorted = self.pending.clone();
            ranks.map(|rank| u64::from(*sorted.select_nth_unstable(rank as usize - 1).1))
        };
        let [p50, p99] = micros.map(|micros| Micros::from_micros(micros).min(self.max));
        let mean =
            Micros::from_micros(self.sum.micros().saturating_add(self.count / 2) / self.count);
        let Self { count, max, max_at, .. } = self;
        (Some(GapSummary { count, mean, p50, p99, max, max_at }), self.pending)
    }
}
