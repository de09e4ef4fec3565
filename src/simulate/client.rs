//! A plain HTTP/1 client with one connection per request. Dropping a reply, or the future that
//! waits for one, closes the connection.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

pub fn get(target: &'static str) -> Request<Bytes> {
    let mut request = Request::new(Bytes::new());
    *request.uri_mut() = Uri::from_static(target);
    request
}

pub fn post(target: &'static str, body: &Value) -> Request<Bytes> {
    let mut request = get(target).map(|_| body.to_string().into());
    *request.method_mut() = Method::POST;
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request
}

/// A small request for a streamed chat completion.
pub fn chat(model: &str) -> Request<Bytes> {
    let messages = json!([{"role": "user", "content": "Hello"}]);
    post("/v1/chat/completions", &json!({"model": model, "messages": messages, "stream": true}))
}

/// Returns once the response's headers have arrived.
pub async fn send(address: SocketAddr, request: Request<Bytes>) -> io::Result<ClientResponse> {
    send_on(TcpStream::connect(address).await?, request).await
}

pub async fn send_on(stream: TcpStream, mut request: Request<Bytes>) -> io::Result<ClientResponse> {
    let host = stream.peer_addr()?.to_string().parse().map_err(io::Error::other)?;
    request.headers_mut().entry(HOST).or_insert(host);
    stream.set_nodelay(true)?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, driver) = handshake.await.map_err(io::Error::other)?;
    let mut connection = JoinSet::new();
    connection.spawn(driver);
    let response = sender.send_request(request.map(Full::new)).await.map_err(io::Error::other)?;
    let (head, body) = response.into_parts();
    Ok(ClientResponse { status: head.status, headers: head.headers, body, _connection: connection })
}

pub struct ClientResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Incoming,
    /// Aborts the connection's task when dropped.
    _connection: JoinSet<hyper::Result<()>>,
}

impl ClientResponse {
    pub fn body(&mut self) -> &mut Incoming {
        &mut self.body
    }

    /// The next piece of the body, or `None` at its clean end.
    pub async fn chunk(&mut self) -> io::Result<Option<Bytes>> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame.map_err(io::Error::other)?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// The rest of the body.
    pub async fn bytes(mut self) -> io::Result<Bytes> {
        Ok((&mut self.body).collect().await.map_err(io::Error::other)?.to_bytes())
    }

    pub async fn text(self) -> io::Result<String> {
        String::from_utf8(self.bytes().await?.into()).map_err(io::Error::other)
    }
}
