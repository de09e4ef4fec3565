//! The fast path for a token stream: a chunked body from HTTP/1.1 to HTTP/1.1.
//!
//! hyper reads and writes both heads. For the body, both connections are taken out of it, and one
//! small task moves each read from one to the other. With many streams the cost of an event is the
//! memory that it touches, and hyper's two state machines and four buffers would be most of that.
//! Every other response is a [`ResponseBody`](super::ResponseBody).

pub mod chunked;
mod reader;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::io::{AsyncWrite, AsyncWriteExt};

use self::chunked::{DecodeStatus, LAST_CHUNK};
pub use self::reader::ChunkedReader;
use super::exchange::Exchange;
use crate::config::UpstreamUrl;
use crate::net::Stream;
use crate::proxy::common::failure::Failure;
use crate::proxy::common::idle_timeout::IdleTimeout;
use crate::proxy::common::observer::ExchangeEnd;

pub struct Relay {
    exchange: Exchange,
    /// Gone once the body has ended or failed.
    upstream: Option<ChunkedReader>,
    /// When the latest read arrived. It never goes back.
    arrival: Instant,
    idle_timeout: Option<IdleTimeout>,
    reading_since: Instant,
    /// Whether only reading the client's connection will show it leave.
    must_read_client: bool,
    failed: bool,
    keep_alive: bool,
}

thread_local! {
    /// Shared by a thread's relays, so that a stream holds no buffer between events.
    static OUTPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Why copying stopped: an error if the client is gone, or else bytes to write and flush.
type PendingWrite = io::Result<Vec<u8>>;

pub enum RelayEnd {
    /// The connection can carry another request.
    KeepAlive(Stream),
    Closed,
    /// The upstream failed, so the connection must end without the last chunk.
    Broke,
}

impl Relay {
    pub fn new(
        exchange: Exchange,
        upstream: ChunkedReader,
        head_arrival: Instant,
        idle_timeout: Option<IdleTimeout>,
        keep_alive: bool,
    ) -> Self {
        Self {
            exchange,
            upstream: Some(upstream),
            arrival: head_arrival,
            idle_timeout,
            reading_since: head_arrival,
            must_read_client: false,
            failed: false,
            keep_alive,
        }
    }

    /// Sends the body to a client that has its head. An error means that the client is gone.
    #[expect(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
    pub fn run(mut self, mut client: Stream) -> impl Future<Output = io::Result<RelayEnd>> {
        async move {
            self.must_read_client = !client.close_is_visible_on_socket();
            while self.upstream.is_some() {
                let copy =
                    poll_fn(|cx| OUTPUT.with_borrow_mut(|it| self.poll_copy(cx, &mut client, it)));
                let unsent = copy.await?;
                self.exchange.pause_for_client();
                client.write_all(&unsent).await?;
                client.flush().await?;
                self.reading_since = self.exchange.resume(true).unwrap_or(self.reading_since);
            }
            match (self.failed, self.keep_alive) {
                (true, _) => Ok(RelayEnd::Broke),
                (false, true) => Ok(RelayEnd::KeepAlive(client)),
                (false, false) => client.shutdown().await.map(|()| RelayEnd::Closed),
            }
        }
    }

    fn poll_copy(
        &mut self,
        cx: &mut Context,
        client: &mut Stream,
        output: &mut Vec<u8>,
    ) -> Poll<PendingWrite> {
        while let Some(upstream) = &mut self.upstream {
            let read = upstream.poll_read(cx, |upstream, cx, input, runs| {
                self.arrival = self.arrival.max(upstream.arrival());
                let runs = || runs.iter().map(|run| &input[run.clone()]);
                output.clear();
                runs().for_each(|data| chunked::write(data, output));
                // The client is served first, and the observer while the bytes travel. The last
                // bytes wait, so that the request is closed before the client can begin its next.
                let is_last = upstream.status != DecodeStatus::More;
                let unsent = (!is_last).then(|| write_now(cx, client, output));
                let observer = &self.exchange.observer;
                observer.notify(|it| runs().for_each(|data| it.response_data(self.arrival, data)));
                unsent
            });
            match read {
                Poll::Pending => return self.poll_idle(cx, client),
                Poll::Ready(Err(error)) => self.fail(|url| Failure::body_cut(url, error)),
                Poll::Ready(Ok(None)) => return Poll::Ready(Ok(self.finish(output.clone()))),
                Poll::Ready(Ok(Some(unsent))) => {
                    if let Some(unsent) = unsent? {
                        return Poll::Ready(Ok(unsent));
                    }
                }
            }
        }
        Poll::Ready(Ok(Vec::new()))
    }

    /// Watches the idle timeout and the client while the upstream sends nothing.
    fn poll_idle(&mut self, cx: &mut Context, client: &mut Stream) -> Poll<PendingWrite> {
        if let Some(idle_timeout) = &mut self.idle_timeout
            && idle_timeout.poll(cx, self.reading_since.max(self.arrival)).is_ready()
        {
            let limit = idle_timeout.limit;
            self.fail(|url| Failure::upstream_idle(url, limit));
            return Poll::Ready(Ok(Vec::new()));
        }
        if self.must_read_client {
            ready!(client.poll_more(cx))?;
            // Its next request has come early, and waits for this response.
            self.must_read_client = false;
        }
        Poll::Pending
    }

    /// Ends the exchange, and completes the last bytes for the client.
    fn finish(&mut self, mut output: Vec<u8>) -> Vec<u8> {
        match self.upstream.take().filter(|it| it.status != DecodeStatus::Malformed) {
            Some(upstream) => {
                output.extend_from_slice(LAST_CHUNK);
                upstream.release(&self.exchange);
                self.exchange.end(self.arrival, ExchangeEnd::Clean);
            }
            None => self.fail(Failure::malformed_chunks),
        }
        output
    }

    fn fail(&mut self, failure: impl FnOnce(&UpstreamUrl) -> Failure) {
        (self.upstream, self.failed) = (None, true);
        let failure = failure(self.exchange.upstream_url());
        self.exchange.end(Instant::now(), ExchangeEnd::Failed(&failure));
    }
}

/// Writes without waiting. Returns what is left, unless all has been flushed.
fn write_now(cx: &mut Context, client: &mut Stream, bytes: &[u8]) -> io::Result<Option<Vec<u8>>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let mut client = Pin::new(client);
    let written = match client.as_mut().poll_write_vectored(cx, &[IoSlice::new(bytes)])? {
        Poll::Ready(count) => count,
        Poll::Pending => 0,
    };
    let flushed = written == bytes.len() && client.poll_flush(cx)?.is_ready();
    Ok((!flushed).then(|| bytes[written..].to_vec()))
}
