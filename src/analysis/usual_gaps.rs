//! The usual gap between tokens on each engine, which judges a stream that has none of its own yet.
//!
//! Forwarding threads use it at most twice per request, with no lock. Two keys that share a slot
//! evict each other, and a lost update only leaves an older value in place.

use std::hash::Hash;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ahash::RandomState;

use crate::record::Micros;

const SLOTS: usize = 1024;

/// Each slot holds the upper half of a key's hash, and the gap in microseconds.
pub struct UsualGaps {
    slots: [AtomicU64; SLOTS],
    hasher: RandomState,
}

impl Default for UsualGaps {
    fn default() -> Self {
        Self { slots: [const { AtomicU64::new(0) }; SLOTS], hasher: RandomState::new() }
    }
}

impl UsualGaps {
    pub fn get(&self, key: impl Hash) -> Option<Micros> {
        let (slot, tag) = self.slot(key);
        read(slot, tag).map(Micros::from_micros)
    }

    /// Moves toward `gap` in small steps, so that one odd stream does not mislead the next.
    pub fn update(&self, key: impl Hash, gap: Micros) {
        let (slot, tag) = self.slot(key);
        let gap = read(slot, tag)
            .map_or(gap.micros(), |old| gap.micros().clamp(old * 2 / 3, old * 5 / 4));
        slot.store(tag << 32 | gap.min(u32::MAX.into()), Relaxed);
    }

    fn slot(&self, key: impl Hash) -> (&AtomicU64, u64) {
        let hash = self.hasher.hash_one(key);
        (&self.slots[hash as usize % SLOTS], hash >> 32)
    }
}

fn read(slot: &AtomicU64, tag: u64) -> Option<u64> {
    let value = slot.load(Relaxed);
    Some(value & u64::from(u32::MAX)).filter(|&gap| gap > 0 && value >> 32 == tag)
}
