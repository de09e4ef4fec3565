//! A stream's pauses, and the part that other requests had in them.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Interval, Micros, SpanId};

/// A pause exceeds both this multiple of the usual gap, and the usual gap plus the margin.
const PAUSE_FACTOR: u64 = 3;
const PAUSE_MARGIN: Micros = Micros::from_millis(20);

/// The longest gap that is no pause.
#[inline]
pub fn pause_threshold(usual: Micros) -> Micros {
    Micros::from_micros(usual.micros().saturating_mul(PAUSE_FACTOR)).max(usual + PAUSE_MARGIN)
}

/// The gaps that were far above the stream's usual one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pauses {
    pub count: u64,
    /// The time lost, which is the excess over the usual gap.
    pub total_ms: Micros,
    /// Longest first, each with its whole length.
    pub longest: SmallVec<[Interval; Pauses::MAX_LISTED]>,
}

impl Pauses {
    const MAX_LISTED: usize = 8;

    pub fn add(&mut self, pause: Interval, lost: Micros) {
        self.count += 1;
        self.total_ms = self.total_ms + lost;
        self.list(pause);
    }

    /// Adds pauses that are not counted here yet.
    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.total_ms = self.total_ms + other.total_ms;
        other.longest.iter().for_each(|&pause| self.list(pause));
    }

    /// Includes pauses that may be counted here already, so the sums are lower bounds.
    pub fn include(&mut self, other: &Self) {
        other.longest.iter().for_each(|&pause| self.list(pause));
        self.count = self.count.max(other.count).max(self.longest.len() as u64);
        self.total_ms = self.total_ms.max(other.total_ms);
    }

    fn list(&mut self, pause: Interval) {
        let rank = self.longest.partition_point(|listed| listed.length >= pause.length);
        if rank < Self::MAX_LISTED && !self.longest.contains(&pause) {
            self.longest.truncate(Self::MAX_LISTED - 1);
            self.longest.insert(rank, pause);
        }
    }
}

/// What prefills cost this request, and what its own prefill cost others. All are estimates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interference {
    pub suffered_ms: Micros,
    /// The request that cost this one the most.
    pub cause_span_id: Option<SpanId>,
    /// Summed over the victims.
    pub caused_ms: Micros,
    pub victims: u32,
    /// The paused time that all of the engine's streams shared, and that no request explains.
    pub engine_ms: Option<Micros>,
}
