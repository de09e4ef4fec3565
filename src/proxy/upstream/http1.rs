//! One HTTP/1 connection to the upstream, and hyper's use of it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Instant;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use super::error::AttemptError;
use super::head_boundary::{HeadBoundary, HeadLimitedStream};
use crate::net::{Alpn, Stream, TimestampedSocket};
use crate::proxy::common::constants::MAX_HEADERS;
use crate::proxy::common::context::ProxyContext;
use crate::proxy::common::failure::Failure;
use crate::proxy::common::request_body::RequestBody;

/// Dropping it closes the connection, which is what tells the server to stop generating.
pub struct Http1Connection {
    pub stream: Stream,
    pub opened: Instant,
}

/// A connection while hyper uses it for one request. It runs in the task that wants its output.
pub struct Http1Session {
    pub socket: Arc<TimestampedSocket>,
    pub boundary: HeadBoundary,
    opened: Instant,
    sender: http1::SendRequest<RequestBody>,
    running: Option<Box<http1::Connection<TokioIo<HeadLimitedStream>, RequestBody>>>,
    /// What hyper has left when it has ended.
    stream: Option<Stream>,
}

impl Http1Connection {
    pub async fn open(proxy: &ProxyContext) -> Result<Self, Failure> {
        let dialled = proxy.dialer.dial(Alpn::Http1).await;
        let stream =
            dialled.map_err(|error| Failure::connect_failed(&proxy.settings.upstream, &error))?;
        stream.socket().report_write_errors(false);
        Ok(Self { stream, opened: Instant::now() })
    }

    pub(super) async fn send(
        self,
        request: Box<Request<RequestBody>>,
        proxy: &ProxyContext,
    ) -> Result<(Http1Session, Response<Incoming>), AttemptError> {
        let (socket, boundary) = (self.stream.socket().clone(), HeadBoundary::default());
        let handshake = http1::Builder::new()
            .preserve_header_case(true)
            // A proxy must repair these two rather than pass them on (RFC 9112, section 5).
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_headers(MAX_HEADERS)
            .max_header_size(proxy.limits.head_size)
            .max_buf_size(proxy.limits.head_size)
            .handshake(TokioIo::new(boundary.wrap(self.stream)));
        let Ok((mut sender, connection)) = handshake.await else {
            return Err(AttemptError::Unsent(request));
        };
        let mut response = pin!(sender.try_send_request(*request));
        let (running, opened) = (Some(connection.into()), self.opened);
        let mut session = Http1Session { socket, boundary, opened, sender, running, stream: None };
        let response = poll_fn(|cx| {
            loop {
                session.run(cx);
                let polled = response.as_mut().poll(cx);
                if polled.is_ready() || !session.boundary.is_reached() {
                    return polled;
                }
                // That empty line ended an interim reply, so hyper keeps this response to its end.
                session.boundary.release();
            }
        });
        let response = response.await?;
        Ok((session, response))
    }
}

impl Http1Session {
    /// Lets hyper read and write. Its errors reach the request or the body that they concern.
    pub fn run(&mut self, cx: &mut Context) {
        if self.running.as_mut().is_some_and(|it| it.poll_without_shutdown(cx).is_ready()) {
            self.stop();
        }
    }

    /// Runs hyper in a task of its own from now on, until the set is dropped.
    pub fn spawn(&mut self) -> JoinSet<hyper::Result<()>> {
        self.running.take().into_iter().collect()
    }

    /// Takes the connection back from hyper, in whatever state it is.
    pub fn take_connection(&mut self) -> Option<Http1Connection> {
        self.stop();
        Some(Http1Connection { stream: self.stream.take()?, opened: self.opened })
    }

    /// The connection after a whole response, if hyper would send another request on it.
    pub fn into_reusable(mut self) -> Option<Http1Connection> {
        self.run(&mut Context::from_waker(Waker::noop()));
        (self.sender.is_ready() && self.running.is_some()).then(|| self.take_connection())?
    }

    fn stop(&mut self) {
        if let Some(parts) = self.running.take().map(|connection| connection.into_parts()) {
            self.stream.insert(parts.io.into_inner().stream).unread(&parts.read_buf);
        }
    }
}
