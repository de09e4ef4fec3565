//! One HTTP/1 connection to the upstream, and hyper's use of it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use http::{Method, Request, Response};
use http_body_util::{Either, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;
use tokio::task::coop::has_budget_remaining;

use super::error::{AttemptError, Http1Body};
use super::head_boundary::{HeadBoundary, HeadLimitedStream};
use super::inline_poll::InlinePoller;
use crate::net::{Alpn, Stream, TimestampedSocket};
use crate::proxy::common::constants::MAX_HEADERS;
use crate::proxy::common::context::ProxyContext;
use crate::proxy::common::failure::Failure;
use crate::proxy::common::request_body::{RequestBody, UploadState};

/// Dropping it closes the connection, which is what tells the server to stop generating.
pub struct Http1Connection {
    pub stream: Stream,
    pub opened: Instant,
}

/// A connection while hyper uses it. It holds hyper's buffers, so it ends whenever the connection
/// waits for long, or its response is relayed.
pub struct Http1Session {
    pub socket: Arc<TimestampedSocket>,
    opened: Instant,
    sender: http1::SendRequest<Http1Body>,
    driver: ConnectionDriver,
    inline: InlinePoller,
    boundary: HeadBoundary,
}

/// A connection that can take a request.
pub enum ReadyConnection {
    Bare(Http1Connection),
    /// It has just carried a response, and hyper is not set up again for the next.
    InSession(Box<Http1Session>),
}

/// How waiting for a response's head ended.
enum ResponseWait {
    Answered(Http1Session, Response<Incoming>),
    Parked(Http1Connection),
}

/// hyper's connection while it runs, and then the stream that it leaves.
struct ConnectionDriver {
    running: Option<Box<http1::Connection<TokioIo<HeadLimitedStream>, Http1Body>>>,
    stream: Option<Stream>,
}

impl ReadyConnection {
    pub(super) fn socket(&self) -> &Arc<TimestampedSocket> {
        match self {
            Self::Bare(connection) => connection.stream.socket(),
            Self::InSession(session) => &session.socket,
        }
    }

    pub(super) fn opened(&self) -> Instant {
        match self {
            Self::Bare(connection) => connection.opened,
            Self::InSession(session) => session.opened,
        }
    }

    /// Whether the server sent bytes that belong to no response. hyper ends its session on them.
    pub(super) fn has_unread(&self) -> bool {
        matches!(self, Self::Bare(connection) if connection.stream.has_unread())
    }

    pub(super) fn end_session(&mut self) {
        if let Self::InSession(session) = self
            && let Some(connection) = session.take_connection()
        {
            *self = Self::Bare(connection);
        }
    }

    pub(super) async fn send(
        self,
        request: Box<Request<RequestBody>>,
        proxy: &ProxyContext,
    ) -> Result<(Http1Session, Response<Incoming>), AttemptError> {
        // Each stage is boxed, so that a parked request does not keep room for it.
        let session = match self {
            Self::InSession(session) => session.restart(),
            Self::Bare(connection) => {
                match Box::pin(connection.handshake(proxy, HeadBoundary::default())).await {
                    Ok(session) => session,
                    Err(_) => return Err(AttemptError::Unsent(request)),
                }
            }
        };
        let upload = request.body().state();
        let mut wait = Box::pin(session.send(request.map(Either::Left), &upload)).await?;
        loop {
            wait = match wait {
                ResponseWait::Answered(session, response) => return Ok((session, response)),
                ResponseWait::Parked(connection) => {
                    poll_fn(|cx| connection.stream.socket().poll_read_ready(cx)).await;
                    Box::pin(connection.resume(proxy, &upload)).await?
                }
            };
        }
    }
}

impl Http1Connection {
    pub async fn open(proxy: &ProxyContext) -> Result<Self, Failure> {
        let dialled = proxy.dialer.dial(Alpn::Http1).await;
        let stream =
            dialled.map_err(|error| Failure::connect_failed(&proxy.settings.upstream, &error))?;
        stream.socket().report_write_errors(false);
        Ok(Self { stream, opened: Instant::now() })
    }

    /// hyper reads a response only after a request, so it is given one that goes nowhere.
    async fn resume(
        self,
        proxy: &ProxyContext,
        upload: &UploadState,
    ) -> Result<ResponseWait, AttemptError> {
        let boundary = HeadBoundary::default();
        boundary.skip_request();
        let session = self.handshake(proxy, boundary).await.map_err(AttemptError::Failed)?;
        let mut placeholder = Request::new(Either::Right(Empty::new()));
        *placeholder.method_mut() = Method::POST;
        session.send(placeholder, upload).await
    }

    /// It fails if the server has closed, or sent bytes before any request.
    async fn handshake(
        self,
        proxy: &ProxyContext,
        boundary: HeadBoundary,
    ) -> hyper::Result<Http1Session> {
        let socket = self.stream.socket().clone();
        let handshake = http1::Builder::new()
            .preserve_header_case(true)
            // A proxy must repair these two rather than pass them on (RFC 9112, section 5).
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_headers(MAX_HEADERS)
            .max_header_size(proxy.limits.head_size)
            .max_buf_size(proxy.limits.head_size)
            .handshake(TokioIo::new(boundary.wrap(self.stream)));
        let (mut sender, connection) = handshake.await?;
        let mut driver = ConnectionDriver { running: Some(Box::new(connection)), stream: None };
        let inline = InlinePoller::new();
        poll_fn(|cx| inline.poll(cx, |cx| driver.run(cx), |cx| sender.poll_ready(cx))).await?;
        Ok(Http1Session { socket, opened: self.opened, sender, driver, inline, boundary })
    }
}

impl Http1Session {
    fn restart(self) -> Self {
        self.boundary.expect_head();
        self.inline.force_poll();
        self
    }

    /// Not an `async fn`, which would hold its arguments twice.
    fn send(
        mut self,
        request: Request<Http1Body>,
        upload: &UploadState,
    ) -> impl Future<Output = Result<ResponseWait, AttemptError>> {
        let response = self.sender.try_send_request(request);
        async move {
            let mut response = pin!(response);
            let ended = poll_fn(|cx| {
                if upload.is_parked() {
                    self.inline.force_poll();
                }
                if let Poll::Ready(response) = self.poll_response(cx, response.as_mut()) {
                    return Poll::Ready(Either::Left(response));
                }
                // Unless Tokio's budget or a full socket stopped it, hyper waits only for the server.
                let is_sent = has_budget_remaining() && !self.socket.write_blocked();
                let parked = (upload.is_parked() && is_sent).then(|| self.take_connection());
                parked.flatten().map_or(Poll::Pending, |it| Poll::Ready(Either::Right(it)))
            });
            Ok(match ended.await {
                Either::Left(response) => ResponseWait::Answered(self, response?),
                Either::Right(connection) => ResponseWait::Parked(connection),
            })
        }
    }

    fn poll_response<F: Future>(
        &mut self,
        cx: &mut Context,
        mut response: Pin<&mut F>,
    ) -> Poll<F::Output> {
        loop {
            let polled = self.poll(cx, |cx| response.as_mut().poll(cx));
            if polled.is_ready() || !self.boundary.is_reached() {
                return polled;
            }
            // That empty line ended an interim reply, so hyper keeps this response to its end.
            self.boundary.release();
            self.inline.force_poll();
        }
    }

    pub fn poll<T>(
        &mut self,
        cx: &mut Context,
        output: impl FnMut(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        self.inline.poll(cx, |cx| self.driver.run(cx), output)
    }

    /// Whether hyper has written all that it was given, and read nothing past the response's head.
    pub fn is_at_body_start(&self) -> bool {
        self.boundary.is_reached() && !self.socket.write_blocked()
    }

    pub fn resume_reading(&self) {
        self.boundary.release();
    }

    /// Runs hyper in a task of its own from now on, until the set is dropped.
    pub fn spawn(&mut self) -> JoinSet<hyper::Result<()>> {
        self.driver.running.take().into_iter().collect()
    }

    /// Takes the connection back from hyper, in whatever state it is.
    pub fn take_connection(&mut self) -> Option<Http1Connection> {
        self.driver.stop();
        Some(Http1Connection { stream: self.driver.stream.take()?, opened: self.opened })
    }

    /// Whether, after a whole response, hyper would take another request.
    pub fn is_reusable(&mut self) -> bool {
        self.inline.force_poll();
        let _ = self.poll(&mut Context::from_waker(Waker::noop()), |_| Poll::<()>::Pending);
        self.sender.is_ready() && self.driver.running.is_some()
    }
}

impl ConnectionDriver {
    /// Its errors also reach the request or the body that they concern.
    fn run(&mut self, cx: &mut Context) {
        if self.running.as_mut().is_some_and(|it| it.poll_without_shutdown(cx).is_ready()) {
            self.stop();
        }
    }

    fn stop(&mut self) {
        if let Some(parts) = self.running.take().map(|connection| connection.into_parts()) {
            self.stream.insert(parts.io.into_inner().stream).unread(&parts.read_buf);
        }
    }
}
