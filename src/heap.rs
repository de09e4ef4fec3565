//! Returns freed memory to the system.
//!
//! mimalloc gives memory back only as it allocates, so an idle process would seem to need its peak
//! for ever. Each thread has a heap of its own, which only that thread can trim, even when another
//! one freed the memory. Trimming takes a moment, so a thread does it only while it has no work.

use std::time::Duration;

pub const TRIM_INTERVAL: Duration = Duration::from_secs(5);

/// Trims the calling thread's heap.
pub fn trim() {
    mimalloc::collect(true);
}

/// Trims the heap of the thread that runs it, whenever that thread `is_idle`.
pub async fn trim_when(is_idle: impl Fn() -> bool) {
    loop {
        pingora_timeout::sleep(TRIM_INTERVAL).await;
        if is_idle() {
            trim();
        }
    }
}
