//! Counts the polls of the tasks that write responses on this thread.
//!
//! hyper asks a body for its next frame as soon as it has room. So when a body is asked only in a
//! later poll, the client had left no room, and that wait is backpressure. A clock alone could not
//! tell it from the proxy being descheduled.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

thread_local!(static EPOCH: Cell<u64> = const { Cell::new(0) });

pub fn current() -> u64 {
    EPOCH.get()
}

pub fn advance() {
    EPOCH.set(EPOCH.get().wrapping_add(1));
}

pin_project_lite::pin_project! {
    /// An `async` block would hold the future twice.
    struct Counted<F> {
        #[pin]
        future: F,
    }
}

/// Makes each poll of `future` a new epoch.
pub fn counted<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Counted { future }
}

impl<F: Future> Future for Counted<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<F::Output> {
        advance();
        self.project().future.poll(cx)
    }
}
