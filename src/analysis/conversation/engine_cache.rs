//! What one engine's cached counts have shown of its cache.

use std::time::Duration;

use super::bounded_lru::HeapSize;
use crate::record::MissReason;

/// Block sizes are multiples of this.
const SMALLEST_BLOCK: u64 = 16;
/// A prefix that was unused for longer may simply have expired.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(300);

/// How coarsely an engine caches.
#[derive(Debug, Clone, Copy, Default)]
pub struct CacheGranularity {
    /// The shortest prefix for which it has had a hit.
    shortest_served: Option<u64>,
    common_divisor: u64,
    /// The least that a hit has left unused. With a drafter, that is over a block.
    least_shortfall: Option<u64>,
}

impl CacheGranularity {
    pub fn observe(&mut self, cached: u64, reusable: u64) {
        if cached == 0 {
            return;
        }
        let lower = |least: Option<u64>, value: u64| Some(least.map_or(value, |it| it.min(value)));
        self.shortest_served = lower(self.shortest_served, reusable.max(cached));
        // A count above the estimate means that the estimate missed something.
        if let Some(shortfall) = reusable.checked_sub(cached) {
            self.least_shortfall = lower(self.least_shortfall, shortfall);
        }
        let (mut divisor, mut rest) = (cached, self.common_divisor);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        self.common_divisor = divisor;
    }

    pub fn shortest_served(self) -> Option<u64> {
        self.shortest_served
    }

    /// How many reusable tokens a healthy cache may leave unused in a hit.
    pub fn allowance(self) -> u64 {
        let block = Some(self.common_divisor).filter(|it| it.is_multiple_of(SMALLEST_BLOCK));
        block.map_or(0, |block| block + self.least_shortfall.unwrap_or(block).min(block))
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct EngineCache {
    pub granularity: CacheGranularity,
    pub caches_unasked: bool,
    /// The `num_ctx` of its latest request, if it has had a request.
    pub context_size: Option<Option<u64>>,
    /// One bit for each of the latest prefixes that it should have had, set for a hit.
    recent_hits: u8,
}

impl EngineCache {
    pub fn observe_hit(&mut self) {
        self.recent_hits = self.recent_hits << 1 | 1;
    }

    /// It had none of a prefix that it had used `idle` before. Returns what its history suggests.
    pub fn observe_total_miss(&mut self, idle: Duration) -> Option<MissReason> {
        if self.granularity.shortest_served.is_none() {
            return Some(MissReason::NeverHit);
        }
        if idle >= SHORTEST_LIFETIME {
            return None;
        }
        self.recent_hits <<= 1;
        let misses_after_hits = (self.recent_hits >> 1 & !self.recent_hits).count_ones();
        (misses_after_hits >= 2).then_some(MissReason::SeveralCaches)
    }
}

impl HeapSize for EngineCache {
    fn heap_bytes(&self) -> usize {
        0
    }
}
