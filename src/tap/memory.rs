//! Accounts for what the tap holds, per request and over all of them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// What a request may hold without drawing on the total. Ordinary events fit even when a read
/// cuts them, so they touch nothing shared and are still read while large ones use the total up.
const UNCOUNTED: usize = 4096;

/// The limits, and how much of the total is in use.
#[derive(Debug)]
pub struct MemoryBudget {
    per_stream: usize,
    total: usize,
    used: AtomicUsize,
}

impl MemoryBudget {
    pub fn new(per_stream: usize, total: usize) -> Arc<Self> {
        Arc::new(Self { per_stream, total, used: AtomicUsize::new(0) })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

/// One request's share of the budget, returned when it is dropped.
#[derive(Debug)]
pub struct MemoryReservation {
    budget: Arc<MemoryBudget>,
    held: usize,
}

impl MemoryReservation {
    pub fn new(budget: Arc<MemoryBudget>) -> Self {
        Self { budget, held: 0 }
    }

    #[inline]
    pub fn held(&self) -> usize {
        self.held
    }

    #[must_use]
    pub fn take(&mut self, bytes: usize) -> bool {
        let held = self.held.saturating_add(bytes);
        let shared = counted(held) - counted(self.held);
        let MemoryBudget { per_stream, total, used } = &*self.budget;
        let add = |used: usize| used.checked_add(shared).filter(|sum| sum <= total);
        let granted = held <= *per_stream
            && (shared == 0 || used.fetch_update(Relaxed, Relaxed, add).is_ok());
        if granted {
            self.held = held;
        }
        granted
    }

    pub fn give_back(&mut self, bytes: usize) {
        let held = self.held.saturating_sub(bytes);
        let shared = counted(self.held) - counted(held);
        if shared > 0 {
            self.budget.used.fetch_sub(shared, Relaxed);
        }
        self.held = held;
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.give_back(self.held);
    }
}

fn counted(held: usize) -> usize {
    held.saturating_sub(UNCOUNTED)
}

/// Bytes whose room is charged to a reservation. Past a limit it lets them all go.
#[derive(Debug, Default)]
pub struct BoundedBuf {
    bytes: Vec<u8>,
    overflowed: bool,
}

impl BoundedBuf {
    const FIRST_ROOM: usize = 256;

    #[inline]
    pub fn push(&mut self, more: &[u8], limit: usize, memory: &mut MemoryReservation) {
        let needed = self.bytes.len() + more.len();
        if needed <= limit.min(self.bytes.capacity()) || self.make_room(needed, limit, memory) {
            self.bytes.extend_from_slice(more);
        }
    }

    #[cold]
    fn make_room(&mut self, needed: usize, limit: usize, memory: &mut MemoryReservation) -> bool {
        if self.overflowed || needed > limit || !self.grow(needed, limit, memory) {
            self.release(memory);
            self.overflowed = true;
        }
        !self.overflowed
    }

    fn grow(&mut self, needed: usize, limit: usize, memory: &mut MemoryReservation) -> bool {
        let had = self.bytes.capacity();
        let doubled = (had * 2).max(Self::FIRST_ROOM).clamp(needed, limit);
        // Near the budget's end smaller steps still fit, and still grow geometrically.
        let modest = (had + had / 8).clamp(needed, limit);
        let room = [doubled, modest].into_iter().find(|room| memory.take(room - had));
        room.inspect(|room| self.bytes.reserve_exact(room - self.bytes.len())).is_some()
    }

    /// `None` once a limit was passed.
    pub fn bytes(&self) -> Option<&[u8]> {
        (!self.overflowed).then_some(&self.bytes)
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Nothing was pushed since the last release.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && !self.overflowed
    }

    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
    }

    pub fn release(&mut self, memory: &mut MemoryReservation) {
        memory.give_back(std::mem::take(self).bytes.capacity());
    }
}
