//! Sockets, TLS and arrival times. Nothing here knows HTTP.

mod clock;
mod dial;
mod listen;
mod resolver;
mod send_timeout;
mod socket;
mod stream;
mod timer;
mod timestamps;
mod tls;

pub use clock::AtomicInstant;
pub use dial::{DialError, Dialer};
pub use listen::{InheritedSockets, Listener, reaches};
pub use send_timeout::SendTimeout;
pub use socket::{MAX_READ_SIZE, SocketOptions, TimestampedSocket};
pub use stream::Stream;
pub use timer::sleep_until;
pub use tls::{Alpn, TlsAcceptor, TlsConnector, TlsError, pem, provider as crypto_provider};

/// Whether this system can say when a socket's data arrived.
pub const KERNEL_TIMESTAMPS: bool = cfg!(target_os = "linux");
pub use tls::pem::has_system_roots;
