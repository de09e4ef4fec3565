//! Spreads the work on a long log's rows over the cores.

use rayon::prelude::*;

/// Above what the live ledger holds, so that a proxy starts no thread for this.
const MIN_ROWS: usize = 10_000;

/// Maps tasks, each of which goes through up to this many `rows`, and keeps their order.
pub fn map<T: Send, U: Send>(
    rows: usize,
    tasks: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> U + Send + Sync,
) -> Vec<U> {
    if rows < MIN_ROWS {
        return tasks.into_iter().map(work).collect();
    }
    Vec::from_iter(tasks).into_par_iter().with_max_len(1).map(work).collect()
}

pub fn join<A: Send, B: Send>(
    rows: usize,
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if rows < MIN_ROWS { (first(), second()) } else { rayon::join(first, second) }
}
