//! What the two body paths assume of hyper, and hyper does not promise.
//!
//! Each assumption has a test below, against hyper alone. If one of the first three fails after an
//! upgrade, `relay = false` avoids the code that depends on it.
//!
//! | | hyper's behaviour | What depends on it |
//! |---|---|---|
//! | 1 | It writes a response's head in the poll in which it gets it, unless the socket is full. | `serve_with_hyper` takes the socket back after that poll. |
//! | 2 | For a body that never yields a frame, it writes a chunked head and nothing more. | `PendingBody` stands in for a relayed body. |
//! | 3 | It drops a response's `Content-Length` when there is a `Transfer-Encoding`. | The relay forwards those headers, and always sends chunks. |
//! | 4 | Its read buffer grows only when a read fills it. | `MAX_READ_SIZE` keeps connections small. |
//! | 5 | It asks for a body's next frame in the same poll, unless the client has no room. | `poll_epoch` detects backpressure. |
//! | 6 | It keeps a buffer until it has written it. | `WriteTracker` orders a failure after the data, and applies the send timeout. |

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::io;
    use std::pin::Pin;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::{Arc, Mutex};
    use std::task::{Context, Poll, Waker, ready};

    use bytes::Bytes;
    use http::{Request, Response};
    use http_body_util::{BodyExt, Empty};
    use hyper::body::{Body, Frame, Incoming};
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};

    use crate::net::MAX_READ_SIZE;
    use crate::proxy::response::executor::StreamExecutor;
    use crate::proxy::response::handoff::PendingBody;
    use crate::proxy::response::poll_epoch;

    const CHUNKED_HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
    const FRAME_SIZE: usize = 4096;
    const FRAMES: usize = 64;

    /// An HTTP/1 server that is polled by hand, and a client that has sent it one request.
    struct ManualServer {
        connection: Pin<Box<dyn Future<Output = hyper::Result<()>>>>,
        client: DuplexStream,
    }

    impl ManualServer {
        fn new<B>(socket_size: usize, body: B) -> Self
        where
            B: Body<Error: std::error::Error + Send + Sync> + 'static,
        {
            let (mut client, server) = tokio::io::duplex(socket_size);
            let sent = Pin::new(&mut client).poll_write(&mut noop(), b"GET / HTTP/1.1\r\n\r\n");
            assert!(matches!(sent, Poll::Ready(Ok(18))));
            let connection = hyper::server::conn::http1::Builder::new()
                .auto_date_header(false)
                .header_read_timeout(None)
                .serve_connection(TokioIo::new(server), service_fn(respond_once(body)));
            Self { connection: Box::pin(connection), client }
        }

        fn poll(&mut self) {
            poll_epoch::advance();
            assert!(self.connection.as_mut().poll(&mut noop()).is_pending());
        }

        fn read(&mut self) -> Vec<u8> {
            let mut bytes = vec![0; 1 << 20];
            let mut buffer = ReadBuf::new(&mut bytes);
            let _ = Pin::new(&mut self.client).poll_read(&mut noop(), &mut buffer);
            buffer.filled().to_vec()
        }
    }

    fn noop() -> Context<'static> {
        Context::from_waker(Waker::noop())
    }

    type Ready<B> = std::future::Ready<Result<Response<B>, Infallible>>;

    fn respond_once<B>(body: B) -> impl Fn(Request<Incoming>) -> Ready<B> {
        let body = Mutex::new(Some(body));
        move |_| std::future::ready(Ok(Response::new(body.lock().unwrap().take().unwrap())))
    }

    /// What hyper has done with a [`TrackedBody`].
    #[derive(Default)]
    struct BodyUsage {
        /// The poll epoch in which each frame was taken.
        epochs: Mutex<Vec<u64>>,
        dropped: AtomicUsize,
    }

    impl BodyUsage {
        fn epochs(&self) -> Vec<u64> {
            self.epochs.lock().unwrap().clone()
        }
    }

    /// Has a number of frames ready at once, and then stays open.
    struct TrackedBody(Arc<BodyUsage>, usize);

    struct CountedBuffer(Arc<BodyUsage>);

    impl AsRef<[u8]> for CountedBuffer {
        fn as_ref(&self) -> &[u8] {
            &[b'#'; FRAME_SIZE]
        }
    }

    impl Drop for CountedBuffer {
        fn drop(&mut self) {
            self.0.dropped.fetch_add(1, Relaxed);
        }
    }

    impl Body for TrackedBody {
        type Data = Bytes;
        type Error = Infallible;

        fn poll_frame(
            self: Pin<&mut Self>,
            _: &mut Context,
        ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
            let mut epochs = self.0.epochs.lock().unwrap();
            if epochs.len() == self.1 {
                return Poll::Pending;
            }
            epochs.push(poll_epoch::current());
            Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(CountedBuffer(self.0.clone()))))))
        }
    }

    /// Serves `frames` over HTTP/2 to a client with this stream window.
    async fn serve_http2(window: usize, frames: usize) -> (Arc<BodyUsage>, h2::RecvStream) {
        let (usage, (client, server)) = (Arc::<BodyUsage>::default(), tokio::io::duplex(1 << 20));
        let service = service_fn(respond_once(TrackedBody(usage.clone(), frames)));
        let mut builder = hyper::server::conn::http2::Builder::new(StreamExecutor);
        tokio::spawn(
            builder.auto_date_header(false).serve_connection(TokioIo::new(server), service),
        );
        let handshake = h2::client::Builder::new()
            .initial_window_size(window as u32)
            .handshake::<_, Bytes>(client);
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let request = Request::get("http://h/").body(()).unwrap();
        let (response, _) = sender.ready().await.unwrap().send_request(request, true).unwrap();
        (usage, response.await.unwrap().into_body())
    }

    /// The response that hyper's client makes of `wire`, and the most room that it gave a read.
    async fn receive(wire: Vec<u8>, max_read: usize) -> (http::HeaderMap, usize) {
        struct LimitedReads(DuplexStream, usize, Arc<AtomicUsize>);

        impl AsyncRead for LimitedReads {
            fn poll_read(
                mut self: Pin<&mut Self>,
                cx: &mut Context,
                to: &mut ReadBuf,
            ) -> Poll<io::Result<()>> {
                self.2.fetch_max(to.remaining(), Relaxed);
                let mut bytes = vec![0; to.remaining().min(self.1)];
                let mut limited = ReadBuf::new(&mut bytes);
                ready!(Pin::new(&mut self.0).poll_read(cx, &mut limited))?;
                to.put_slice(limited.filled());
                Poll::Ready(Ok(()))
            }
        }

        let ((near, mut far), room) = (tokio::io::duplex(2 << 20), Arc::<AtomicUsize>::default());
        let io = tokio::io::join(LimitedReads(near, max_read, room.clone()), tokio::io::sink());
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(io)).await.unwrap();
        let mut connection = Box::pin(connection);
        assert!(connection.as_mut().poll(&mut noop()).is_pending());
        let response = sender.send_request(Request::new(Empty::<Bytes>::new()));
        assert!(connection.as_mut().poll(&mut noop()).is_pending());
        far.write_all(&wire).await.unwrap();
        tokio::spawn(connection);
        let (head, body) = response.await.unwrap().into_parts();
        body.collect().await.unwrap();
        (head.headers, room.load(Relaxed))
    }

    #[test]
    fn a_head_is_written_in_the_first_poll_in_which_the_socket_has_room() {
        let mut server = ManualServer::new(1024, PendingBody);
        server.poll();
        assert!(server.read().ends_with(b"\r\n\r\n"));

        let mut full = ManualServer::new(CHUNKED_HEAD.len() - 1, PendingBody);
        full.poll();
        full.read();
        full.poll();
        assert_eq!(full.read(), b"\n");
    }

    #[test]
    fn a_pending_body_gets_a_chunked_head_and_nothing_more() {
        let mut server = ManualServer::new(1024, PendingBody);
        (0..3).for_each(|_| server.poll());
        server.connection = Box::pin(std::future::pending());
        assert_eq!(String::from_utf8(server.read()).unwrap(), CHUNKED_HEAD);
    }

    #[tokio::test]
    async fn a_content_length_beside_a_transfer_encoding_is_dropped() {
        let head = CHUNKED_HEAD.replace("OK\r\n", "OK\r\ncontent-length: 3\r\n");
        let (headers, _) = receive(format!("{head}0\r\n\r\n").into(), usize::MAX).await;
        assert_eq!(Vec::from_iter(headers.keys()), ["transfer-encoding"]);
    }

    #[tokio::test]
    async fn the_read_buffer_grows_only_when_a_read_fills_it() {
        let size = 1 << 20;
        let wire = format!("HTTP/1.1 200 OK\r\ncontent-length: {size}\r\n\r\n{}", "#".repeat(size));
        let (_, limited) = receive(wire.clone().into(), MAX_READ_SIZE).await;
        let (_, unlimited) = receive(wire.into(), usize::MAX).await;
        assert!(limited <= 2 * (MAX_READ_SIZE + 1), "{limited}");
        assert!(unlimited > 8 * MAX_READ_SIZE, "{unlimited}");
    }

    #[test]
    fn the_next_http1_frame_is_taken_in_the_same_poll_unless_the_socket_is_full() {
        for (socket_size, expected_to_block) in [(1 << 20, false), (FRAME_SIZE, true)] {
            let usage = Arc::<BodyUsage>::default();
            let mut server = ManualServer::new(socket_size, TrackedBody(usage.clone(), FRAMES));
            server.poll();
            assert_eq!(usage.epochs().len() < FRAMES, expected_to_block);
        }
    }

    #[tokio::test]
    async fn the_next_http2_frame_is_taken_in_the_same_poll_unless_the_window_is_full() {
        for (window, expected_to_block) in [(8 * FRAME_SIZE, false), (FRAME_SIZE, true)] {
            let (usage, mut body) = serve_http2(window, 4).await;
            let mut received = 0;
            while received < 4 * FRAME_SIZE {
                let count = body.data().await.unwrap().unwrap().len();
                body.flow_control().release_capacity(count).unwrap();
                received += count;
            }
            let epochs = usage.epochs();
            assert_eq!(epochs[0] != epochs[3], expected_to_block, "{epochs:?}");
        }
    }

    #[test]
    fn an_http1_buffer_is_dropped_exactly_when_it_has_been_written() {
        let usage = Arc::<BodyUsage>::default();
        let (mut server, mut received) =
            (ManualServer::new(1000, TrackedBody(usage.clone(), 3)), 0);
        while received < 3 * FRAME_SIZE {
            assert!(usage.dropped.load(Relaxed) <= received / FRAME_SIZE);
            server.poll();
            received += server.read().iter().filter(|&&byte| byte == b'#').count();
        }
        server.poll();
        assert_eq!(usage.dropped.load(Relaxed), 3);
    }

    #[tokio::test]
    async fn an_http2_buffer_is_kept_while_flow_control_holds_any_of_it_back() {
        let (usage, mut body) = serve_http2(FRAME_SIZE - 1, 1).await;
        assert_eq!(body.data().await.unwrap().unwrap().len(), FRAME_SIZE - 1);
        assert_eq!(usage.dropped.load(Relaxed), 0);
        body.flow_control().release_capacity(FRAME_SIZE - 1).unwrap();
        assert_eq!(body.data().await.unwrap().unwrap().len(), 1);
        assert_eq!(usage.dropped.load(Relaxed), 1);
    }
}
