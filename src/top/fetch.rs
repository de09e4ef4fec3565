//! Fetches the live page's data from an admin address.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use tokio::runtime::{Builder, Runtime};

use super::view::View;
use crate::config::{UpstreamUrl, UrlError};
use crate::simulate::client;
use crate::text::printable;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A view with a hundred models takes about a megabyte.
const MAX_VIEW_BYTES: usize = 32 << 20;

#[derive(Debug, Clone)]
pub struct AdminAddress(UpstreamUrl);

impl std::str::FromStr for AdminAddress {
    type Err = String;

    /// Takes what `--admin-listen` takes, and the page's URL.
    fn from_str(text: &str) -> Result<Self, String> {
        let url: Result<UpstreamUrl, UrlError> =
            match text.trim().trim_start_matches(':').parse::<u16>() {
                Ok(port) => format!("127.0.0.1:{port}").parse(),
                Err(_) => text.parse(),
            };
        let url = url.ok().filter(|url| !url.tls);
        url.map(Self).ok_or("write it like 127.0.0.1:8401".into())
    }
}

pub struct ViewClient {
    address: UpstreamUrl,
    runtime: Runtime,
}

impl ViewClient {
    pub fn new(address: &AdminAddress) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { address: address.0.clone(), runtime })
    }

    /// An error says what to do about it.
    pub fn fetch(&self) -> io::Result<View> {
        let body = self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, self.get()).await });
        let why = match body.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(body) => match serde_json::from_slice(&body) {
                Ok(view) => return Ok(view),
                Err(_) => "it is not the admin address of this version of streamtap".into(),
            },
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                "nothing listens there; give the admin address of `streamtap serve`".into()
            }
            Err(error) => error.to_string(),
        };
        Err(io::Error::other(format!("{}: {}", self.address.host_and_port(), printable(&why))))
    }

    async fn get(&self) -> io::Result<bytes::Bytes> {
        let target = (self.address.host(), self.address.port);
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(target).await?.collect();
        let socket = tokio::net::TcpStream::connect(&addresses[..]).await?;
        let mut reply = client::send_on(socket, client::get("/page/view.json?by=model")).await?;
        let body = Limited::new(reply.body(), MAX_VIEW_BYTES).collect().await;
        Ok(body.map_err(io::Error::other)?.to_bytes())
    }
}
