//! Wires the parts together, and runs them from start-up to the last flush.

mod banner;
mod descriptors;
mod error;
mod lifecycle;
mod signals;
mod sockets;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use pingora_runtime::{BlockingPoolOpts, NoStealRuntime, RuntimeOpts};
use tokio::runtime::{self, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::admin::{Admin, AllowedHosts, History, ProxyInfo};
use crate::analysis::AnalysisHandle;
use crate::config::{self, Settings};
use crate::exchange::{MeasureContext, MeterConfig, MeterWorker, ObserverFactory};
use crate::heap;
use crate::lag::LagMonitor;
use crate::live::LiveRequests;
use crate::logging;
use crate::net::Listener;
use crate::polling::Pollers;
use crate::proxy::{self, Certificates, ConnectionLimiter, ProxyContext};
use crate::telemetry::{self, Export, ForwardingStats, HintSink, Sink};
use crate::tokenizer::TokenizerWorker;
pub use error::StartError;
use signals::Signals;
use sockets::Sockets;

/// How long a scrape waits for the records that are still being analyzed.
const ANALYSIS_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// What a command adds to a server.
pub struct Extras {
    pub sinks: Vec<Box<dyn Sink>>,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Service,
    Demo,
    /// Beside one program, which owns the terminal and the signals.
    Companion,
}

pub struct Server {
    /// Runs signals and the admin address, on the caller's thread.
    control: Runtime,
    signals: Signals,
    role: Role,
    forwarding: NoStealRuntime,
    limiter: Arc<ConnectionLimiter>,
    proxies: Vec<Arc<ProxyContext>>,
    proxy_addrs: Vec<SocketAddr>,
    acceptors: Vec<JoinHandle<()>>,
    admin: Arc<Admin>,
    admin_listener: Option<Listener>,
    context: Arc<MeasureContext>,
    export: Export,
}

impl Server {
    /// Binds, starts forwarding and says so. It must be called outside any async runtime.
    pub fn start(settings: Settings, mut extras: Extras) -> Result<Self, StartError> {
        logging::init(settings.telemetry.console);
        let is_alone = extras.role != Role::Companion;
        let connection_limit = descriptors::connection_limit(&settings);
        let control = runtime::Builder::new_current_thread().enable_all().build()?;
        let signals =
            if is_alone { control.block_on(async { Signals::listen() })? } else { Signals::none() };
        let certificates = settings.proxies.iter().map(Certificates::load);
        let certificates = certificates.collect::<Result<Vec<_>, _>>()?;

        // Nobody can give the simulated server a flag, and a program's summary is all that it needs.
        if extras.role == Role::Service {
            extras.sinks.push(Box::new(HintSink::new(&settings)));
        }
        let history = History::new();
        extras.sinks.extend(settings.admin_listen.map(|_| history.sink()));
        let live = Arc::new(LiveRequests::new(&settings));
        let export = Export::start(&settings, live.clone(), extras.sinks)?;
        let context = Arc::new(measure_context(settings, live.clone(), &export)?);
        let settings = &context.settings;

        Pollers::new(settings, &live)?.start()?;
        let forwarding = forwarding_runtime(settings.threads);
        let threads =
            Vec::from_iter((0..settings.threads).map(|it| forwarding.get_runtime_at(it).clone()));
        let lag = LagMonitor::start(threads.clone())?;
        let meters = context.config.clone();
        let tap_memory = Box::new(move || meters.memory_in_use());
        export.observe_forwarding(ForwardingStats { tap_memory, lag: lag.clone() });

        // Binding comes last: on a shared port, connections begin to arrive at once.
        let sockets = Sockets::open(settings)?;
        let proxy_addrs: Vec<_> = sockets.proxies.iter().map(Listener::address).collect();
        let (scraper, analysis) = (export.scraper(), context.analysis.clone());
        let admin = Arc::new(Admin {
            history,
            live,
            metrics: Arc::new(move |format, output| {
                analysis.flush(ANALYSIS_FLUSH_TIMEOUT);
                scraper.write(format, output)
            }),
            ready: Arc::new(AtomicBool::new(true)),
            lag,
            hosts: (sockets.admin.as_ref())
                .map(|admin| AllowedHosts::new(admin.address(), &settings.admin_hosts))
                .unwrap_or_default(),
            proxies: settings.proxies.iter().zip(&proxy_addrs).map(proxy_info).collect(),
            instance: settings.instance.clone(),
            simulated: extras.role == Role::Demo,
        });
        let banner = banner::render(settings, &sockets, connection_limit);

        export.connections().set_limit(connection_limit);
        let limiter = ConnectionLimiter::new(connection_limit);
        let proxies = settings.proxies.iter().zip(certificates).enumerate();
        let proxies: Vec<_> = proxies
            .map(|(index, (proxy, certificates))| {
                let observers = Box::new(ObserverFactory::new(context.clone(), index));
                let stats = export.connections().stats(index);
                Arc::new(ProxyContext::new(
                    settings,
                    proxy,
                    certificates,
                    limiter.clone(),
                    stats,
                    observers,
                ))
            })
            .collect();
        let acceptors = sockets.proxies.into_iter().zip(&proxies);
        let acceptors = acceptors.map(|(socket, proxy)| accept(&threads, socket, proxy));
        let acceptors = acceptors.collect::<Result<_, _>>()?;

        for thread in &threads {
            let limiter = limiter.clone();
            thread.spawn(heap::trim_when(move || limiter.open_requests() == 0));
        }

        if is_alone {
            logging::print(&banner);
        }
        Ok(Self {
            control,
            signals,
            role: extras.role,
            forwarding,
            limiter,
            proxies,
            proxy_addrs,
            acceptors,
            admin,
            admin_listener: sockets.admin,
            context,
            export,
        })
    }

    pub fn live(&self) -> Arc<LiveRequests> {
        self.context.live.clone()
    }

    pub fn proxy_addrs(&self) -> &[SocketAddr] {
        &self.proxy_addrs
    }
}

/// What start-up would refuse in the certificates and tokenizers that the settings name.
/// A file that is absent is passed over, since it may be there only where the proxy runs.
pub fn check_files(settings: &Settings) -> Vec<StartError> {
    let certificates = settings.proxies.iter().filter_map(|it| Certificates::load(it).err());
    let mut errors: Vec<StartError> = certificates.map(Into::into).collect();
    errors.extend(telemetry::check_certificates(settings).into_iter().map(Into::into));
    errors.retain(|error| !error.is_absent_file());
    let mut measure = settings.measure.clone();
    measure.tokenizer.take_if(|file| !file.exists());
    measure.tokenizers.retain(|_, file| file.exists());
    errors.extend(TokenizerWorker::start(&measure, Arc::new(|_, _| {})).err().map(Into::into));
    errors
}

fn measure_context(
    settings: Settings,
    live: Arc<LiveRequests>,
    export: &Export,
) -> Result<MeasureContext, StartError> {
    let analysis = AnalysisHandle::spawn(&settings, &live, export.exporter())?;
    let after_tokenizer = analysis.clone();
    let deliver = Arc::new(move |record, gaps| after_tokenizer.finished(Box::new(record), gaps));
    Ok(MeasureContext {
        config: Arc::new(MeterConfig::new(&settings)),
        meter_worker: MeterWorker::start()?,
        tokenizer: TokenizerWorker::start(&settings.measure, deliver)?,
        exporter: export.exporter(),
        analysis,
        live,
        settings,
    })
}

fn proxy_info((proxy, &address): (&config::Proxy, &SocketAddr)) -> ProxyInfo {
    ProxyInfo {
        name: proxy.name.clone(),
        base_url: banner::local_url(proxy.tls.is_some(), address),
        upstream: proxy.upstream.to_string(),
    }
}

/// Each thread has a runtime of its own, and no work is stolen.
fn forwarding_runtime(threads: usize) -> NoStealRuntime {
    NoStealRuntime::new(threads, "forward", BlockingPoolOpts::default(), RuntimeOpts::default())
}

/// Accepts on the first forwarding thread, so that with only one a connection never changes thread.
fn accept(
    threads: &[Handle],
    listener: Listener,
    proxy: &Arc<ProxyContext>,
) -> Result<JoinHandle<()>, StartError> {
    let first = &threads[0];
    let _inside = first.enter();
    Ok(first.spawn(proxy::accept(listener, proxy.clone(), threads.to_vec())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tokio_timer_works_on_a_forwarding_thread() {
        let forwarding = forwarding_runtime(2);
        for index in 0..2 {
            let thread = forwarding.get_runtime_at(index);
            let wait =
                || tokio::time::timeout(Duration::from_millis(1), std::future::pending::<()>());
            let timed_out = thread.spawn(async move { wait().await.is_err() });
            assert!(thread.block_on(timed_out).unwrap());
        }
    }
}
