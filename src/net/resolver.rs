//! Resolves the upstream's name in the background, so that only the first lookup is waited for.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

/// A new connection starts a refresh when the addresses are older than this. It is short, so that
/// a name that moves is followed, and long enough that a burst makes one lookup.
const MAX_FRESH_AGE: Duration = Duration::from_secs(1);

/// How often the name is looked up with no traffic, so that a request after a quiet period does
/// not go to an address that was given up long ago. Envoy's default is the same.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

pub struct Resolver {
    host: String,
    port: u16,
    is_literal: bool,
    cache: watch::Sender<AddressCache>,
    refresh_wanted: Notify,
}

#[derive(Default)]
struct AddressCache {
    /// The last good answer, in the order in which to try it.
    addresses: Vec<SocketAddr>,
    /// When the latest lookup ended, and its error.
    looked_up: Option<Instant>,
    error: Option<Arc<io::Error>>,
}

pub struct Resolution {
    pub addresses: Vec<SocketAddr>,
    /// Set when the addresses are old. It changes when their refresh has ended.
    pub refresh: Option<PendingRefresh>,
}

pub struct PendingRefresh(watch::Receiver<AddressCache>);

impl Resolver {
    pub fn new(host: &str, port: u16) -> Self {
        let literal = host.parse::<IpAddr>().ok().map(|ip| SocketAddr::new(ip, port));
        let cache = AddressCache { addresses: Vec::from_iter(literal), ..Default::default() };
        Self {
            host: host.to_owned(),
            port,
            is_literal: literal.is_some(),
            cache: watch::Sender::new(cache),
            refresh_wanted: Notify::new(),
        }
    }

    /// Does the lookups. It must run in a task for as long as `resolve` is used.
    pub async fn run(&self) {
        let lookup = || async {
            Ok(tokio::net::lookup_host((self.host.as_str(), self.port)).await?.collect())
        };
        if !self.is_literal {
            self.run_with(lookup).await;
        }
    }

    pub(super) async fn run_with<F>(&self, mut lookup: impl FnMut() -> F)
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>>,
    {
        loop {
            let result = lookup().await;
            // Those who asked during this lookup get its result, and need no other.
            std::pin::pin!(self.refresh_wanted.notified()).enable();
            self.cache.send_modify(|cache| cache.update(&self.host, result));
            let _ =
                pingora_timeout::timeout(REFRESH_INTERVAL, self.refresh_wanted.notified()).await;
        }
    }

    /// The last good addresses. It waits for a lookup only if none has ever succeeded.
    pub async fn resolve(&self) -> Result<Resolution, Arc<io::Error>> {
        let mut updates = self.cache.subscribe();
        let (addresses, fresh) = {
            let cache = updates.borrow_and_update();
            let recent = cache.looked_up.is_some_and(|then| then.elapsed() < MAX_FRESH_AGE);
            (cache.addresses.clone(), self.is_literal || recent)
        };
        if fresh && !addresses.is_empty() {
            return Ok(Resolution { addresses, refresh: None });
        }
        self.refresh_wanted.notify_one();
        let mut refresh = PendingRefresh(updates);
        if !addresses.is_empty() {
            return Ok(Resolution { addresses, refresh: Some(refresh) });
        }
        let addresses = refresh.addresses().await;
        if addresses.is_empty() {
            let error = self.cache.borrow().error.clone();
            return Err(error.unwrap_or_else(|| Arc::new(io::ErrorKind::NotFound.into())));
        }
        Ok(Resolution { addresses, refresh: None })
    }

    /// Moves an address that accepted a connection to the front.
    pub fn prefer(&self, working: SocketAddr) {
        self.cache.send_if_modified(|cache| {
            cache.addresses.sort_by_key(|&address| address != working);
            false
        });
    }

    #[cfg(test)]
    pub(super) fn expire(&self) {
        self.cache.send_if_modified(|cache| {
            cache.looked_up = None;
            false
        });
    }
}

impl PendingRefresh {
    /// Waits for the lookup to end. After a failed one, these are still the old addresses.
    pub async fn addresses(&mut self) -> Vec<SocketAddr> {
        let _ = self.0.changed().await;
        self.0.borrow().addresses.clone()
    }
}

impl AddressCache {
    fn update(&mut self, host: &str, result: io::Result<Vec<SocketAddr>>) {
        self.looked_up = Some(Instant::now());
        match result {
            Ok(addresses) if addresses.is_empty() => {}
            Ok(mut addresses) => {
                // Only the address family that worked is kept in front, so that a name with
                // several servers still spreads its load.
                let was_ipv4 = self.addresses.first().map(SocketAddr::is_ipv4);
                addresses.sort_by_key(|new| was_ipv4.is_some_and(|old| old != new.is_ipv4()));
                (self.addresses, self.error) = (addresses, None);
            }
            Err(error) => {
                if self.error.is_none() && !self.addresses.is_empty() {
                    tracing::warn!(
                        "cannot resolve {host}, so its last known addresses stay in use: {error}"
                    );
                }
                self.error = Some(Arc::new(error));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_family_that_worked_is_tried_first() {
        let [v6, v4] = ["[::1]:80", "127.0.0.1:80"].map(|text| text.parse().unwrap());
        let resolver = Resolver::new("name", 80);
        let answer = || resolver.cache.send_modify(|cache| cache.update("name", Ok(vec![v6, v4])));
        answer();
        resolver.prefer(v4);
        answer();
        assert_eq!(resolver.cache.borrow().addresses, [v4, v6]);
    }
}
