//! A least-recently-used map that is bounded in bytes.

use std::time::Instant;

use ahash::RandomState;
use lru::LruCache;

pub trait HeapSize {
    /// The bytes that the value owns outside itself.
    fn heap_bytes(&self) -> usize;

    /// When the value was last used, if a later request would miss it.
    fn last_used(&self) -> Option<Instant> {
        None
    }
}

pub struct BoundedLru<V> {
    entries: LruCache<u64, V, RandomState>,
    bytes: usize,
    max_bytes: usize,
    /// The latest use of anything that had to make room.
    pub forgotten_until: Option<Instant>,
}

impl<V: HeapSize> BoundedLru<V> {
    /// The key, two links and the allocator's header, and 17-byte slots in a table that can be a
    /// quarter full once many entries have come and gone.
    const ENTRY_BYTES: usize = size_of::<V>() + 40 + 80;

    pub fn new(max_bytes: usize) -> Self {
        Self {
            entries: LruCache::unbounded_with_hasher(RandomState::new()),
            bytes: 0,
            max_bytes,
            forgotten_until: None,
        }
    }

    pub fn peek(&self, key: u64) -> Option<&V> {
        self.entries.peek(&key)
    }

    pub fn insert(&mut self, key: u64, value: V) {
        self.bytes += Self::bytes_of(&value);
        self.bytes -= self.entries.put(key, value).as_ref().map_or(0, Self::bytes_of);
        self.evict();
    }

    /// Changes the value if it is there, and does not mark it as used.
    pub fn modify(&mut self, key: u64, change: impl FnOnce(&mut V)) {
        if let Some(value) = self.entries.peek_mut(&key) {
            Self::apply(value, change, &mut self.bytes);
            self.evict();
        }
    }

    /// Changes the value, or a default one, and marks it as used.
    pub fn upsert(&mut self, key: u64, change: impl FnOnce(&mut V))
    where
        V: Default,
    {
        let value = self.entries.get_or_insert_mut(key, || {
            self.bytes += Self::ENTRY_BYTES;
            V::default()
        });
        Self::apply(value, change, &mut self.bytes);
        self.evict();
    }

    pub fn remove(&mut self, key: u64) {
        self.bytes -= self.entries.pop(&key).as_ref().map_or(0, Self::bytes_of);
    }

    /// Makes the entry the first to go.
    pub fn demote(&mut self, key: u64) {
        self.entries.demote(&key);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn apply(value: &mut V, change: impl FnOnce(&mut V), bytes: &mut usize) {
        *bytes -= value.heap_bytes();
        change(value);
        *bytes += value.heap_bytes();
    }

    fn bytes_of(value: &V) -> usize {
        Self::ENTRY_BYTES + value.heap_bytes()
    }

    fn evict(&mut self) {
        while self.bytes > self.max_bytes
            && let Some((_, value)) = self.entries.pop_lru()
        {
            self.bytes -= Self::bytes_of(&value);
            self.forgotten_until = self.forgotten_until.max(value.last_used());
        }
    }
}
