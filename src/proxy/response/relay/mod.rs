//! The fast path for a token stream: a chunked body from HTTP/1.1 to HTTP/1.1.
//!
//! hyper reads and writes both heads. For the body, both connections are taken out of it, and one
//! small task moves each read from one to the other. With many streams the cost of an event is the
//! memory that it touches, and hyper's two state machines and four buffers would be most of that.
//! Every other response is a [`ResponseBody`](super::ResponseBody).

pub mod chunked;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use self::chunked::{ChunkedDecoder, DecodeStatus, LAST_CHUNK};
use super::exchange::Exchange;
use crate::config::UpstreamUrl;
use crate::net::{MAX_READ_SIZE, Stream};
use crate::proxy::common::failure::Failure;
use crate::proxy::common::idle_timeout::IdleTimeout;
use crate::proxy::common::observer::ExchangeEnd;
use crate::proxy::common::prefetch::prefetch;
use crate::proxy::upstream::{Http1Connection, ReuseHint};

pub struct Relay {
    exchange: Exchange,
    /// Gone once the body has ended or failed.
    upstream: Option<Http1Connection>,
    reuse: Option<ReuseHint>,
    decoder: ChunkedDecoder,
    /// When the latest read arrived. It never goes back.
    arrival: Instant,
    idle_timeout: Option<IdleTimeout>,
    reading_since: Instant,
    /// Whether only reading the client's connection will show it leave.
    must_read_client: bool,
    failed: bool,
    keep_alive: bool,
}

/// Shared by a thread's relays, so that a stream holds no buffer between events.
struct RelayBuffers {
    input: [u8; MAX_READ_SIZE],
    runs: Vec<Range<usize>>,
    output: Vec<u8>,
}

thread_local! {
    static BUFFERS: RefCell<RelayBuffers> =
        const { RefCell::new(RelayBuffers { input: [0; _], runs: Vec::new(), output: Vec::new() }) };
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
        (upstream, reuse): (Http1Connection, Option<ReuseHint>),
        head_arrival: Instant,
        idle_timeout: Option<IdleTimeout>,
        keep_alive: bool,
    ) -> Self {
        Self {
            exchange,
            upstream: Some(upstream),
            reuse,
            decoder: ChunkedDecoder::default(),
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
                    poll_fn(|cx| BUFFERS.with_borrow_mut(|it| self.poll_copy(cx, &mut client, it)));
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
        buffers: &mut RelayBuffers,
    ) -> Poll<PendingWrite> {
        let RelayBuffers { input, runs, output } = buffers;
        self.exchange.observer.prefetch();
        prefetch(&**client.socket());
        while let Some(Http1Connection { stream: upstream, .. }) = &mut self.upstream {
            let mut input = ReadBuf::new(input);
            let Poll::Ready(result) = Pin::new(&mut *upstream).poll_read(cx, &mut input) else {
                return self.poll_idle(cx, client);
            };
            let input = input.filled();
            if result.is_err() || input.is_empty() {
                self.fail(|url| Failure::body_cut(url, result.err()));
                break;
            }
            self.arrival = self.arrival.max(upstream.socket().arrival());

            runs.clear();
            output.clear();
            let progress = self.decoder.read(input, |run| {
                chunked::write(&input[run.clone()], output);
                runs.push(run);
            });
            if progress != DecodeStatus::More {
                // The request is closed before the client can begin its next.
                self.observe(input, runs);
                self.finish(progress, output);
                return Poll::Ready(Ok(output.clone()));
            }
            // The client is served first, and the observer while the bytes travel.
            let unsent = write_now(cx, client, output);
            self.observe(input, runs);
            if let Some(unsent) = unsent.transpose() {
                return Poll::Ready(unsent);
            }
        }
        Poll::Ready(Ok(Vec::new()))
    }

    fn observe(&mut self, input: &[u8], runs: &[Range<usize>]) {
        self.exchange.observer.notify(|observer| {
            runs.iter().for_each(|run| observer.response_data(self.arrival, &input[run.clone()]));
        });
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

    fn finish(&mut self, progress: DecodeStatus, output: &mut Vec<u8>) {
        let DecodeStatus::Ended { cleanly } = progress else {
            return self.fail(Failure::malformed_chunks);
        };
        output.extend_from_slice(LAST_CHUNK);
        if let Some((connection, reuse)) = self.upstream.take().zip(self.reuse.filter(|_| cleanly))
        {
            self.exchange.pool.put(connection, reuse);
        }
        self.exchange.end(self.arrival, ExchangeEnd::Clean);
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
