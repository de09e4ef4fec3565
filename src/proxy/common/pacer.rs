//! Lets only a few requests begin between two polls of a thread's sockets.
//!
//! Beginning a request costs several times as much as forwarding a token. Without pacing, a burst
//! of new requests would hold up the tokens of every open stream until the last of them had begun.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::task::yield_now;

/// They delay a token by about a millisecond. With fewer, each costs more, because its code has
/// left the processor's caches before the next one runs.
const REQUESTS_PER_POLL: usize = 8;

/// Permits are spent and never returned, so a request that stalls cannot hold up the others.
pub struct RequestPacer {
    permits: Semaphore,
    exhausted: Notify,
}

impl RequestPacer {
    pub fn start(thread: &Handle) -> Arc<Self> {
        let permits = Semaphore::new(REQUESTS_PER_POLL);
        let pacer = Arc::new(Self { permits, exhausted: Notify::new() });
        thread.spawn(pacer.clone().refill());
        pacer
    }

    /// Waits until a request may begin. Requests begin in the order in which they ask.
    pub async fn pace(&self) {
        let mut permit = pin!(self.permits.acquire());
        let permit = poll_fn(|cx| {
            let polled = permit.as_mut().poll(cx);
            if polled.is_pending() {
                self.exhausted.notify_one();
            }
            polled
        });
        if let Ok(permit) = permit.await {
            permit.forget();
        }
    }

    async fn refill(self: Arc<Self>) {
        loop {
            self.exhausted.notified().await;
            while self.permits.available_permits() == 0 {
                // Tokio polls the sockets before it resumes a task that has yielded.
                yield_now().await;
                self.permits.add_permits(REQUESTS_PER_POLL);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Mutex;
    use std::task::{Context, Waker};

    use tokio::net::TcpListener;
    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    async fn data_that_arrives_during_a_burst_is_served_before_most_of_it() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        let (pacer, server) = (RequestPacer::start(&Handle::current()), Arc::new(server));
        let (begun, mut requests) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
        for number in 0..1000 {
            let (pacer, begun, server) = (pacer.clone(), begun.clone(), server.clone());
            requests.spawn(async move {
                pacer.pace().await;
                begun.lock().unwrap().push(number);
                if number == 500 {
                    (&*server).write_all(b"token").unwrap();
                }
            });
        }
        let seen = begun.clone();
        let reader = tokio::spawn(async move {
            stream.readable().await.unwrap();
            seen.lock().unwrap().len()
        });
        let begun_before_the_read = reader.await.unwrap();
        requests.join_all().await;
        assert!(begun_before_the_read <= 501 + 2 * REQUESTS_PER_POLL, "{begun_before_the_read}");
        assert_eq!(*begun.lock().unwrap(), Vec::from_iter(0..1000));
    }

    #[tokio::test]
    async fn requests_that_are_never_polled_again_hold_up_no_other() {
        let pacer = RequestPacer::start(&Handle::current());
        let mut stalled: Vec<_> = (0..50).map(|_| Box::pin(pacer.pace())).collect();
        let cx = &mut Context::from_waker(Waker::noop());
        stalled.retain_mut(|request| request.as_mut().poll(cx).is_pending());
        assert_eq!(stalled.len(), 50 - REQUESTS_PER_POLL);
        pacer.pace().await;
    }
}
