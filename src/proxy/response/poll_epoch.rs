//! Counts the polls of the tasks that write responses on this thread.
//!
//! hyper asks a body for its next frame as soon as it has room. So when a body is asked only in a
//! later poll, the client had left no room, and that wait is backpressure. A clock alone could not
//! tell it from the proxy being descheduled.

use std::cell::Cell;

thread_local!(static EPOCH: Cell<u64> = const { Cell::new(0) });

pub fn current() -> u64 {
    EPOCH.get()
}

pub fn advance() {
    EPOCH.set(EPOCH.get().wrapping_add(1));
}
