//! Passes a relay to the connection task, which takes the client's socket from hyper for it.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use hyper::body::{Body, Frame};

use super::relay::Relay;
use super::write_tracker::TrackedBuf;
use crate::proxy::common::failure::Failure;

#[derive(Clone, Default)]
pub struct Handoff(Arc<Mutex<Option<Relay>>>);

impl Handoff {
    /// Returns the body to give hyper meanwhile.
    pub fn relay(&self, relay: Relay) -> PendingBody {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(relay);
        PendingBody
    }

    pub fn take(&self) -> Option<Relay> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// A body of unknown length that never yields a frame, so that hyper writes the head of a chunked one.
pub struct PendingBody;

impl Body for PendingBody {
    type Data = TrackedBuf;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<TrackedBuf>, Failure>>> {
        Poll::Pending
    }
}
