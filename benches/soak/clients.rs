//! Clients that keep their connections, never retry, and check every byte.

use std::error::Error;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::plan::{self, Fault};
use crate::transport::{BoxError, ChatRequest, Protocol, Sender, Transport};

const CANCEL_AFTER: Duration = Duration::from_millis(500);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Long enough for the kernel's buffers to fill even while TLS handshakes saturate the machine.
const READ_PAUSE: Duration = Duration::from_secs(12);

/// What a client saw of one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientOutcome {
    /// Every byte that the server sent, and the ending that the plan gives it.
    AsPlanned,
    /// The proxy's 502.
    BadGateway,
    /// A true start of the body, and then a break.
    Broken,
    /// Other bytes, a clean ending too early, or no response.
    Wrong,
}

pub struct Attempt {
    pub number: usize,
    pub time: Range<Instant>,
    pub seen: ClientOutcome,
}

/// The way to the proxy of one HTTP/1 client, or of several that share an HTTP/2 connection.
pub struct ClientConnection {
    pub proxy: SocketAddr,
    pub transport: Transport,
    pub kept: Mutex<Option<Sender>>,
}

impl ClientConnection {
    /// `None` if the client gave up as planned. Dropping the sender closes an HTTP/1 connection.
    async fn send(&self, number: usize) -> Result<Option<(Response<Incoming>, Sender)>, BoxError> {
        let fault = Fault::of(number);
        loop {
            let (mut sender, reused) = match fault {
                Fault::ClientResets => (self.transport.connect(self.proxy, true).await?, false),
                _ => self.sender().await?,
            };
            let limit = if fault == Fault::LeavesWaiting { CANCEL_AFTER } else { READ_TIMEOUT };
            let sent = match timeout(limit, sender.send(self.request(number)?)).await {
                Err(_) if fault == Fault::LeavesWaiting => return Ok(None),
                sent => sent?,
            };
            match sent {
                Ok(response) => return Ok(Some((response, sender))),
                // This is no retry, and a request that did run would then have two records.
                Err(error) if reused && was_not_processed(&error) => {}
                Err(error) => return Err(error.into_error().into()),
            }
        }
    }

    /// A connection, and whether it was already open.
    async fn sender(&self) -> Result<(Sender, bool), BoxError> {
        let (mut kept, mut open) = (self.kept.lock().await, None);
        if let Some(mut sender) = kept.take()
            && sender.is_open().await
        {
            open = Some((sender, true));
        }
        let (sender, reused) = match open {
            Some(open) => open,
            None => (self.transport.connect(self.proxy, false).await?, false),
        };
        *kept = sender.share();
        Ok((sender, reused))
    }

    fn request(&self, number: usize) -> Result<ChatRequest, BoxError> {
        let prompt = "p".repeat(number % 9000);
        let body = format!(r#"{{"model":"m","stream":true,"prompt":"{prompt}"}}"#);
        let request = match self.transport.protocol {
            Protocol::Http2Tls => Request::post("https://soak/v1/chat/completions"),
            _ => Request::post("/v1/chat/completions").header("host", "soak"),
        };
        Ok(request.header("x-request-id", number).body(body.into())?)
    }
}

/// Whether the connection closed before any of the request was written, or a `GOAWAY` excluded it.
fn was_not_processed(error: &TrySendError<ChatRequest>) -> bool {
    let cause = error.error().source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    error.message().is_some() || cause.is_some_and(|it| it.is_go_away() && it.is_remote())
}

/// Takes numbers from `next` until they reach `total`.
pub async fn client(
    connection: Arc<ClientConnection>,
    next: Arc<AtomicUsize>,
    total: usize,
) -> Vec<Attempt> {
    let mut attempts = Vec::new();
    loop {
        let number = next.fetch_add(1, Relaxed);
        if number >= total {
            return attempts;
        }
        let start = Instant::now();
        let seen = attempt(&connection, number).await.unwrap_or_else(|error| {
            eprintln!("request {number}: {error:?}");
            ClientOutcome::Wrong
        });
        attempts.push(Attempt { number, time: start..Instant::now(), seen });
        if matches!(seen, ClientOutcome::BadGateway | ClientOutcome::Broken) {
            // Without this, an outage would use up the numbers in a moment.
            sleep(Duration::from_millis(1000 + number as u64 % 2000)).await;
        }
    }
}

async fn attempt(connection: &ClientConnection, number: usize) -> Result<ClientOutcome, BoxError> {
    let fault = Fault::of(number);
    let Some((response, sender)) = connection.send(number).await? else {
        return Ok(ClientOutcome::AsPlanned);
    };
    if response.status() == 502 {
        return Ok(ClientOutcome::BadGateway);
    }
    if fault == Fault::ReadsSlowly {
        sleep(READ_PAUSE).await;
    }

    let expected = plan::body_chunks(number).concat();
    let (mut body, mut rest) = (response.into_body(), &expected[..]);
    while let Some(frame) = timeout(READ_TIMEOUT, body.frame()).await? {
        let Ok(frame) = frame else {
            let planned = fault == Fault::ServerBreaks && rest.is_empty();
            return Ok(if planned { ClientOutcome::AsPlanned } else { ClientOutcome::Broken });
        };
        let data = frame.into_data().unwrap_or_default();
        rest = rest.strip_prefix(&data[..]).ok_or("other bytes than were sent")?;
        if rest.is_empty() && matches!(fault, Fault::LeavesMidStream | Fault::ClientResets) {
            return Ok(ClientOutcome::AsPlanned);
        }
    }
    if !rest.is_empty() || fault == Fault::ServerBreaks {
        return Err("a clean ending that the server did not send".into());
    }
    connection.kept.lock().await.get_or_insert(sender);
    Ok(ClientOutcome::AsPlanned)
}
