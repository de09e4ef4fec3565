//! A response's body, together with the connection that it comes from.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use http::response;
use hyper::body::{Body, Frame, Incoming};
use tokio::task::JoinSet;

use super::http1::{Http1Connection, Http1Session};
use super::http2::StreamPermit;
use super::pool::{Http1Pool, ReuseHint};
use crate::net::{Stream, TimestampedSocket};
use crate::proxy::common::client::ClientConnection;
use crate::proxy::common::request_body::UploadState;

/// Dropping it before its end closes the connection, or resets the HTTP/2 stream.
pub struct UpstreamBody {
    body: Incoming,
    driver: BodyDriver,
}

enum BodyDriver {
    /// The usual case: the body's reader also runs its connection.
    Inline(Http1Session, Option<ReuseHint>),
    /// The connection has a task of its own, and is not used again.
    Spawned(JoinSet<hyper::Result<()>>, Arc<TimestampedSocket>),
    Multiplexed {
        _permit: StreamPermit,
    },
}

impl UpstreamBody {
    pub(super) fn http1(session: Http1Session, head: &response::Parts, body: Incoming) -> Self {
        let reuse = ReuseHint::after(head, body.size_hint().exact().is_some());
        Self { body, driver: BodyDriver::Inline(session, reuse) }
    }

    pub(super) fn http2(permit: StreamPermit, body: Incoming) -> Self {
        Self { body, driver: BodyDriver::Multiplexed { _permit: permit } }
    }

    pub fn body(&self) -> &Incoming {
        &self.body
    }

    /// When the latest frame, or else the head, arrived.
    pub fn arrival(&self) -> Instant {
        match &self.driver {
            BodyDriver::Inline(Http1Session { socket, .. }, _) | BodyDriver::Spawned(_, socket) => {
                socket.arrival()
            }
            BodyDriver::Multiplexed { .. } => Instant::now(),
        }
    }

    /// The bare connection, if it has a body to come of which hyper has read nothing.
    pub fn take_connection(&mut self) -> Option<(Http1Connection, Option<ReuseHint>)> {
        let BodyDriver::Inline(session, reuse) = &mut self.driver else { return None };
        let is_sent = !session.socket.write_blocked();
        let untouched = is_sent && session.boundary.is_reached() && !self.body.is_end_stream();
        Some((untouched.then(|| session.take_connection())??, *reuse))
    }

    /// The connection after a 101.
    pub fn take_tunnel(&mut self) -> Option<Stream> {
        let BodyDriver::Inline(session, _) = &mut self.driver else { return None };
        session.socket.report_write_errors(true);
        session.take_connection().map(|connection| connection.stream)
    }

    /// Must come before `poll_frame`. An upload that is still under way has to go on whether or
    /// not the client reads, and after the response's end, so its connection gets its own task.
    pub fn begin_reading(&mut self, uploaded: bool) {
        let BodyDriver::Inline(session, _) = &mut self.driver else { return };
        session.boundary.release();
        if !uploaded || session.socket.write_blocked() {
            self.driver = BodyDriver::Spawned(session.spawn(), session.socket.clone());
        }
    }

    pub fn poll_frame(&mut self, cx: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        // A frame that waits is taken before hyper reads on, so that the latest arrival is its own.
        match (Pin::new(&mut self.body).poll_frame(cx), &mut self.driver) {
            (Poll::Pending, BodyDriver::Inline(session, _)) => session.run(cx),
            (polled, _) => return polled,
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }

    /// Returns the connection of a complete response to the pool, if it can be reused.
    pub fn release(
        self,
        pool: &Arc<Http1Pool>,
        client: &ClientConnection,
        upload: &Arc<UploadState>,
    ) {
        drop(self.body);
        match self.driver {
            BodyDriver::Inline(session, Some(reuse)) => {
                session.into_reusable().into_iter().for_each(|it| pool.put(it, reuse));
            }
            BodyDriver::Spawned(mut task, _) => {
                let (client, upload) = (client.socket.clone(), upload.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = task.join_next() => {}
                        () = upload.abandoned(&client) => {}
                    }
                });
            }
            BodyDriver::Inline(_, None) | BodyDriver::Multiplexed { .. } => {}
        }
    }
}
