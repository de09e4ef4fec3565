//! `--engine-metrics`: reads each engine's own state, on a thread of its own.

mod engines;
mod fetch;
mod poller;

use std::io;
use std::sync::Arc;

use crate::config::Settings;
use crate::live::LiveRequests;
use crate::net::{Dialer, SocketOptions, TlsConnector, TlsError};
use crate::record::hosted_provider;
use poller::Poller;

pub struct Pollers(Vec<Poller>);

impl Pollers {
    /// One for each upstream that some proxy asks for.
    pub fn new(settings: &Settings, live: &Arc<LiveRequests>) -> Result<Self, TlsError> {
        let (mut pollers, mut polled) = (Vec::new(), Vec::new());
        for (index, proxy) in settings.proxies.iter().enumerate().filter(|it| it.1.engine_metrics) {
            let (upstream, index) = (&proxy.upstream, settings.upstream_index(index));
            if hosted_provider(upstream.host()).is_some() || polled.contains(&index) {
                continue;
            }
            let tls =
                upstream.tls.then(|| TlsConnector::load(&proxy.upstream_tls, upstream.host()));
            let timeouts = settings.timeouts;
            let options =
                SocketOptions { keepalive: timeouts.tcp_keepalive, kernel_timestamps: false };
            let dialer = Dialer::new(
                upstream.host(),
                upstream.port,
                tls.transpose()?,
                timeouts.connect,
                options,
            );
            pollers.push(Poller::new(upstream.clone(), index, dialer, live.clone()));
            polled.push(index);
        }
        Ok(Self(pollers))
    }

    /// They run until the process ends, or until each has given up.
    pub fn start(self) -> io::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let all = async {
            tokio::task::JoinSet::from_iter(self.0.into_iter().map(Poller::run)).join_all().await
        };
        std::thread::Builder::new()
            .name("engine-metrics".into())
            .spawn(move || runtime.block_on(all))?;
        Ok(())
    }
}
