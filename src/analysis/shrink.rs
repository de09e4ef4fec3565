//! Keeps the tables of open requests from holding the memory of a peak for ever.

use std::hash::Hash;

use ahash::HashMap;

/// A table of this size is not worth shrinking.
const MIN_CAPACITY: usize = 256;

/// It waits until most of the table is empty, so that a steady load never resizes it.
pub fn shrink_after_peak<K: Eq + Hash, V>(table: &mut HashMap<K, V>) {
    let needed = (table.len() * 2).max(MIN_CAPACITY);
    if table.capacity() > needed * 4 {
        table.shrink_to(needed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_drains_gives_its_room_back() {
        let mut table: HashMap<_, _> = (0..20_000).map(|key| (key, ())).collect();
        for key in 10..20_000 {
            table.remove(&key);
            shrink_after_peak(&mut table);
        }
        assert_eq!(table.len(), 10);
        assert!(table.capacity() <= 4 * MIN_CAPACITY, "{}", table.capacity());
    }
}
