//! One GET of streamtap's own, on a connection of its own. It carries nothing of any client's.

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::{CONNECTION, HOST, USER_AGENT};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;

use crate::config::UpstreamUrl;
use crate::net::{Alpn, Dialer};

const TIMEOUT: Duration = Duration::from_secs(2);
/// vLLM's metrics take about 50 KB for each data-parallel rank.
const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// A redirect too, which is never followed.
    #[error("the status was {0}")]
    Refused(u16),
    #[error("no whole answer came within {TIMEOUT:?}")]
    TimedOut,
    #[error("{0}")]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

pub async fn fetch(
    dialer: &Dialer,
    upstream: &UpstreamUrl,
    path: &str,
) -> Result<Bytes, FetchError> {
    let exchange = async {
        let request = Request::get(&*upstream.target(path))
            .header(HOST, upstream.authority.as_str())
            .header(USER_AGENT, concat!("streamtap/", env!("CARGO_PKG_VERSION")))
            .header(CONNECTION, "close")
            .body(Empty::<Bytes>::new())?;
        let stream = TokioIo::new(dialer.dial(Alpn::Http1).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        let reply = async {
            let reply = sender.send_request(request).await?;
            if !reply.status().is_success() {
                return Ok(Err(FetchError::Refused(reply.status().as_u16())));
            }
            Ok(Ok(Limited::new(reply.into_body(), MAX_BODY_BYTES).collect().await?.to_bytes()))
        };
        tokio::pin!(reply);
        tokio::select! {
            biased;
            reply = &mut reply => reply,
            _ = connection => reply.await,
        }
    };
    let result = tokio::time::timeout(TIMEOUT, exchange).await;
    result.map_err(|_| FetchError::TimedOut)?.map_err(FetchError::Failed)?
}
