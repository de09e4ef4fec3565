//! A TCP connection that knows when its data arrived.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::unconstrained;

use super::clock::{self, AtomicInstant};
use super::timestamps;

/// hyper doubles its 8 KiB read buffer whenever a read fills it, and never gives it back. One
/// byte less keeps a connection that once carried a large prompt as small as any other. This is
/// assumption 4 in `proxy/response/hyper_assumptions.rs`.
pub const MAX_READ_SIZE: usize = 8 * 1024 - 1;

/// Up to this size, joining a head and a body costs less than the kernel's handling of a vector.
const MAX_JOINED_WRITE: usize = 2048;

/// With the default idle time of 30 s, a dead peer is found in a minute.
const KEEPALIVE_PROBES: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub struct SocketOptions {
    pub keepalive: Duration,
    pub kernel_timestamps: bool,
}

/// Shared between the protocol that reads and writes it and those who only watch.
#[derive(Debug)]
pub struct TimestampedSocket {
    tcp: TcpStream,
    has_timestamps: bool,
    arrival: AtomicInstant,
    write_blocked: AtomicBool,
    reset_on_close: AtomicBool,
    report_write_errors: AtomicBool,
    reset_by_peer: AtomicBool,
    send_timed_out: AtomicBool,
}

impl TimestampedSocket {
    pub fn new(tcp: TcpStream, options: SocketOptions) -> Arc<Self> {
        // These fail only on a connection that is already gone, which the first read will show.
        let _ = tcp.set_nodelay(true);
        let idle = options.keepalive.max(Duration::from_secs(1));
        let probes = TcpKeepalive::new()
            .with_time(idle)
            .with_interval((idle / KEEPALIVE_PROBES).max(Duration::from_secs(1)))
            .with_retries(KEEPALIVE_PROBES);
        let _ = SockRef::from(&tcp).set_tcp_keepalive(&probes);
        Arc::new(Self {
            has_timestamps: options.kernel_timestamps && timestamps::enable(&tcp),
            tcp,
            arrival: AtomicInstant::new(Instant::now()),
            write_blocked: AtomicBool::new(false),
            reset_on_close: AtomicBool::new(false),
            report_write_errors: AtomicBool::new(true),
            reset_by_peer: AtomicBool::new(false),
            send_timed_out: AtomicBool::new(false),
        })
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.peer_addr()
    }

    /// When the last byte of the latest read arrived.
    pub fn arrival(&self) -> Instant {
        self.arrival.get()
    }

    /// Whether the latest write found the socket full.
    pub fn write_blocked(&self) -> bool {
        self.write_blocked.load(Relaxed)
    }

    /// Whether a write failed because the peer accepted nothing for too long.
    pub fn send_timed_out(&self) -> bool {
        self.send_timed_out.load(Relaxed)
    }

    /// A plain close would leave the kernel holding the unsent bytes, so this makes it a reset.
    pub(super) fn fail_with_send_timeout(&self) -> io::Error {
        self.send_timed_out.store(true, Relaxed);
        self.reset_on_close(true);
        ErrorKind::TimedOut.into()
    }

    /// Ends the connection with a reset, for when a plain close would look like success.
    pub fn reset_on_close(&self, reset: bool) {
        self.reset_on_close.store(reset, Relaxed);
    }

    /// When false, a failed write is dropped and the next reads tell what happened. A peer that
    /// answers and closes before it has read everything would otherwise lose its answer.
    pub fn report_write_errors(&self, report: bool) {
        self.report_write_errors.store(report, Relaxed);
    }

    /// Asks the kernel whether the peer has neither closed nor sent anything.
    pub fn is_open_and_idle(&self) -> bool {
        matches!(self.peek_one(), Err(error) if error.kind() == ErrorKind::WouldBlock)
    }

    /// Whether a close that should be plain would be a reset, because bytes were left unread.
    pub fn close_would_reset(&self) -> bool {
        !self.reset_on_close.load(Relaxed) && matches!(self.peek_one(), Ok(1..))
    }

    /// Whether the peer has closed or sent something. If not, `waker` is woken when it does.
    pub fn is_readable(&self, waker: &Waker) -> bool {
        let (cx, mut byte) = (&mut Context::from_waker(waker), [0]);
        let mut peek =
            unconstrained(poll_fn(|cx| self.tcp.poll_peek(cx, &mut ReadBuf::new(&mut byte))));
        Pin::new(&mut peek).poll(cx).is_ready()
    }

    /// Ready when a read may find something. It asks only the runtime, so it can be wrong, but it
    /// costs no system call and leaves an error on the socket for that read.
    pub fn poll_read_ready(&self, cx: &mut Context) -> Poll<()> {
        self.tcp.poll_read_ready(cx).map(drop)
    }

    /// Waits until the peer closes, even behind data that has not been read.
    pub async fn closed_by_peer(&self) {
        // The socket is not registered for priority data, so only a close satisfies this.
        #[cfg(target_os = "linux")]
        let _ = self.tcp.ready(Interest::PRIORITY).await;
        #[cfg(not(target_os = "linux"))]
        std::future::pending::<()>().await;
    }

    /// Whether the peer's first bytes are `prefix`. They stay unread.
    pub async fn starts_with<const N: usize>(&self, prefix: &[u8; N]) -> io::Result<bool> {
        let mut first = [0; N];
        loop {
            let count = self.tcp.peek(&mut first).await?;
            if count == 0 || count == N || first[..count] != prefix[..count] {
                return Ok(first[..count] == *prefix);
            }
            // Peeked bytes keep the socket readable, so there is no event to wait for.
            pingora_timeout::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Reads and drops what the peer still sends, until it closes or has been `idle`. Data for a
    /// closed socket causes a reset, which destroys what the peer has not yet been sent.
    pub async fn linger(&self, idle: Duration) {
        let _ = self.shutdown();
        let mut discarded = vec![0; MAX_READ_SIZE];
        let mut read = || (&*SockRef::from(&self.tcp)).read(&mut discarded);
        while let Ok(Ok(1..)) =
            pingora_timeout::timeout(idle, self.tcp.async_io(Interest::READABLE, &mut read)).await
        {
        }
    }

    /// Whether closing now would be a reset that destroys bytes which were written.
    pub fn reset_would_discard(&self) -> bool {
        self.reset_on_close.load(Relaxed) && has_unsent(&self.tcp)
    }

    /// Waits until the kernel has sent all that was written. Were the socket closed before, any
    /// byte from the peer would cause a reset that destroys the rest. Call it before a shutdown.
    pub async fn all_sent(&self) {
        while has_unsent(&self.tcp) {
            pingora_timeout::sleep(Duration::from_millis(20)).await;
        }
    }

    fn peek_one(&self) -> io::Result<usize> {
        SockRef::from(&self.tcp).peek(&mut [MaybeUninit::uninit()])
    }

    pub(super) fn poll_read(&self, cx: &mut Context, into: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            ready!(self.tcp.poll_read_ready(cx))?;
            let room = into.remaining().min(MAX_READ_SIZE);
            let mut received = 0;
            let result = self.tcp.try_io(Interest::READABLE, || {
                received = self.receive(into, room)?;
                // A short read has emptied the socket. Saying so spares the read that would
                // only find that out.
                if (1..room).contains(&received) {
                    Err(ErrorKind::WouldBlock.into())
                } else {
                    Ok(())
                }
            });
            return Poll::Ready(match result {
                _ if received > 0 => Ok(()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Ok(()) if self.reset_by_peer.load(Relaxed) => {
                    Err(ErrorKind::ConnectionReset.into())
                }
                result => result,
            });
        }
    }

    fn receive(&self, into: &mut ReadBuf, room: usize) -> io::Result<usize> {
        if into.initialized().len() - into.filled().len() >= room {
            let count = self.receive_into(into.initialize_unfilled_to(room))?;
            into.advance(count);
            return Ok(count);
        }
        // Safe system calls need initialised memory. A copy from here costs less than zeroing.
        thread_local!(static READ_BUFFER: RefCell<[u8; MAX_READ_SIZE]> = const { RefCell::new([0; _]) });
        READ_BUFFER.with_borrow_mut(|buffer| {
            self.receive_into(&mut buffer[..room])
                .inspect(|&count| into.put_slice(&buffer[..count]))
        })
    }

    fn receive_into(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let (count, timestamp) = if self.has_timestamps {
            timestamps::receive(&self.tcp, buffer)?
        } else {
            ((&*SockRef::from(&self.tcp)).read(buffer)?, None)
        };
        self.arrival.set(clock::arrival(timestamp));
        Ok(count)
    }

    pub(super) fn poll_write(&self, cx: &mut Context, data: &[IoSlice]) -> Poll<io::Result<usize>> {
        let socket = SockRef::from(&self.tcp);
        let send = || match data {
            [one] => socket.send(one),
            [head, body] if head.len() + body.len() <= MAX_JOINED_WRITE => {
                let mut joined = SmallVec::<[u8; MAX_JOINED_WRITE]>::new();
                joined.extend_from_slice(head);
                joined.extend_from_slice(body);
                socket.send(&joined)
            }
            several => socket.send_vectored(several),
        };
        loop {
            // A socket that had room usually still has, so the runtime is not asked first.
            let result = if self.write_blocked() {
                self.tcp.try_io(Interest::WRITABLE, send)
            } else {
                send()
            };
            let blocked = matches!(&result, Err(error) if error.kind() == ErrorKind::WouldBlock);
            self.write_blocked.store(blocked, Relaxed);
            match result {
                Err(_) if blocked => ready!(self.tcp.poll_write_ready(cx))?,
                Err(error) if !self.report_write_errors.load(Relaxed) => {
                    // The kernel reports a reset once. The reader must still learn of it.
                    self.reset_by_peer.fetch_or(error.kind() != ErrorKind::BrokenPipe, Relaxed);
                    return Poll::Ready(Ok(data.iter().map(|slice| slice.len()).sum()));
                }
                result => return Poll::Ready(result),
            }
        }
    }

    /// Tries a write even though the runtime has not reported the socket writable.
    pub(super) fn poll_write_unprompted(
        &self,
        cx: &mut Context,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.write_blocked.store(false, Relaxed);
        self.poll_write(cx, data)
    }

    pub(super) fn shutdown(&self) -> io::Result<()> {
        match SockRef::from(&self.tcp).shutdown(Shutdown::Write) {
            // The peer has reset the connection. hyper would report this in place of its own reason.
            Err(error) if error.kind() == ErrorKind::NotConnected => Ok(()),
            result => result,
        }
    }
}

impl Drop for TimestampedSocket {
    fn drop(&mut self) {
        if *self.reset_on_close.get_mut() {
            let _ = SockRef::from(&self.tcp).set_linger(Some(Duration::ZERO));
        }
    }
}

/// From then on the socket counts as writable only when the kernel has sent everything.
#[cfg(target_os = "linux")]
fn has_unsent(tcp: &TcpStream) -> bool {
    use std::os::fd::AsFd;

    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

    let mut writable = [PollFd::new(tcp.as_fd(), PollFlags::POLLOUT)];
    SockRef::from(tcp).set_tcp_notsent_lowat(1).is_ok()
        && poll(&mut writable, PollTimeout::ZERO) == Ok(0)
}

#[cfg(not(target_os = "linux"))]
fn has_unsent(_tcp: &TcpStream) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sockets of both sides are made here. Nagle's algorithm would hold a token back for tens of ms.
    #[tokio::test]
    async fn every_socket_has_nodelay_and_keepalive() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tcp = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let keepalive = Duration::from_secs(42);
        let socket =
            TimestampedSocket::new(tcp, SocketOptions { keepalive, kernel_timestamps: true });
        let socket = SockRef::from(&socket.tcp);
        assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
        assert_eq!(socket.tcp_keepalive_time().unwrap(), keepalive);
    }

    #[tokio::test]
    async fn shutting_down_after_a_reset_is_no_error() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tcp = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let options = SocketOptions { keepalive: Duration::ZERO, kernel_timestamps: false };
        let socket = TimestampedSocket::new(tcp, options);
        TimestampedSocket::new(listener.accept().await.unwrap().0, options).reset_on_close(true);
        poll_fn(|cx| socket.poll_read_ready(cx)).await;
        socket.shutdown().unwrap();
    }
}
