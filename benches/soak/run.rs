//! Runs the load, and injects the outages.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use streamtap::unstable::simulate::Simulator;

use crate::check::{Disruptions, check};
use crate::clients::{Attempt, ClientConnection, client};
use crate::collector::ReceivedSpans;
use crate::common::{self, Process};
use crate::plan;
use crate::transport::{Protocol, Transport};

/// `RLIMIT_DATA` of each proxy. An allocation past it ends the process, and so fails the soak.
const MAX_MEMORY_MIB: usize = 768;
/// What may stay once the load is gone: the sinks' queues, the page's history, allocator slack.
const MAX_RETAINED_MIB: f64 = 24.0;
/// The collector's connections: two batches of spans and the metrics can be under way at once.
const MAX_RETAINED_DESCRIPTORS: usize = 3;
const DEADLINE: Duration = Duration::from_secs(900);
/// How many requests the collector's outage covers at most. The default span queue holds twice as
/// many, which leaves room for those that end while the exporter is backing off.
const MAX_OUTAGE_REQUESTS: usize = 10_000;
/// How long the proxy may avoid reusing upstream connections after a reload.
const REUSE_RECOVERY: Duration = Duration::from_secs(2);
const STREAMS_PER_HTTP2_CONNECTION: usize = 8;
const ANY_PORT: &str = "127.0.0.1:0";

#[derive(Parser)]
struct Options {
    /// The protocols to run, each on both sides of the proxy; all by default
    protocols: Vec<Protocol>,
    #[arg(long, default_value_t = 5200)]
    streams: usize,
    #[arg(long, default_value_t = 200_000)]
    requests: usize,
    /// Given by `cargo bench`. Without it, as under `cargo test --benches`, nothing runs
    #[arg(long, hide = true)]
    bench: bool,
}

fn start_model(address: SocketAddr, transport: &Transport) -> Simulator {
    let number = |id: &http::HeaderValue| id.to_str().unwrap().parse().unwrap();
    let respond = move |it: &http::Request<_>| plan::script(number(&it.headers()["x-request-id"]));
    Simulator::without_history_at(address, transport.acceptor(), respond).unwrap()
}

fn proxy(
    name: &str,
    dir: &Path,
    listen: SocketAddr,
    [upstream, collector]: [&str; 2],
) -> (Process, SocketAddr) {
    let mut command = Command::new("sh");
    let capped = format!("ulimit -d {} && exec \"$0\" \"$@\"", MAX_MEMORY_MIB << 10);
    command.args(["-c", &capped, &common::binary(), "serve", "--quiet", "--reuse-port"]);
    command.args(["--admin-listen", ANY_PORT, "--listen", &listen.to_string()]);
    command.args(["--upstream", upstream, "--otlp-endpoint", collector]);
    command.arg("--config").arg(dir.join("streamtap.toml"));
    let process = Process::spawn(command.arg("--log").arg(dir.join("log")), &dir.join(name));
    (process, common::addresses(&dir.join(name))[0])
}

/// Memory in MiB, and open descriptors.
fn resource_usage(process: &Process) -> (f64, usize) {
    (process.memory() / 1024.0, std::fs::read_dir(process.proc("fd")).unwrap().count())
}

fn clients(
    proxy: SocketAddr,
    transport: &Transport,
    next: &Arc<AtomicUsize>,
    options: &Options,
) -> Vec<Attempt> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut clients = tokio::task::JoinSet::new();
        let is_http2 = transport.protocol == Protocol::Http2Tls;
        let sharing = if is_http2 { STREAMS_PER_HTTP2_CONNECTION } else { 1 };
        let connections = std::iter::repeat_with(|| {
            let (transport, kept) = (transport.clone(), Default::default());
            Arc::new(ClientConnection { proxy, transport, kept })
        });
        let shared = connections.flat_map(|connection| std::iter::repeat_n(connection, sharing));
        for (started, connection) in shared.take(options.streams).enumerate() {
            clients.spawn(client(connection, next.clone(), options.requests));
            if started % 2 == 0 {
                tokio::time::sleep(Duration::from_micros(100)).await;
            }
        }
        let all = tokio::time::timeout(DEADLINE, clients.join_all()).await;
        all.expect("the soak took too long").into_iter().flatten().collect()
    })
}

pub fn main() {
    let options = Options::parse();
    if !options.bench {
        return;
    }
    common::raise_file_limit();
    let chosen = &options.protocols;
    for &protocol in if chosen.is_empty() { Protocol::value_variants() } else { chosen } {
        println!("{protocol:?}");
        soak(protocol, &options);
    }
}

fn soak(protocol: Protocol, options: &Options) {
    let (dir, any_port) = (tempfile::tempdir().unwrap(), ANY_PORT.parse().unwrap());
    let transport = Transport::new(protocol, dir.path());
    let (next, spans) = (Arc::new(AtomicUsize::new(0)), ReceivedSpans::default());
    let (model, collector) = (start_model(any_port, &transport), spans.start_collector(any_port));
    let (upstream, otlp) = (model.address(), collector.address());
    let urls = [&transport.url(upstream)[..], &collector.url()[..]];
    let (mut old, address) = proxy("old", dir.path(), any_port, urls);

    let start = Instant::now();
    thread::scope(|scope| {
        let load = scope.spawn(|| clients(address, &transport, &next, options));
        let percent = |percent: usize| options.requests * percent / 100;
        let reach = |requests: usize, what: &str| {
            while next.load(Relaxed) < requests && !load.is_finished() {
                sleep(Duration::from_millis(20));
            }
            println!("{:4.0} s  {what}", start.elapsed().as_secs_f64());
        };

        reach(percent(15), "a new proxy takes over the port");
        let (mut new, _) = proxy("new", dir.path(), address, urls);
        let idle = resource_usage(&new);
        assert!(old.stop(), "the old proxy did not exit with 0");

        reach(percent(35), "the collector goes down");
        drop(collector);
        reach(next.load(Relaxed) + percent(15).min(MAX_OUTAGE_REQUESTS), "the collector is back");
        let _collector = spans.start_collector(otlp);

        reach(percent(55), "the upstream reloads");
        let reload = Instant::now();
        model.reload();
        sleep(REUSE_RECOVERY);
        let sent = || next.load(Relaxed).min(options.requests);
        let recovered = (sent(), model.connections());

        reach(percent(80), "the upstream restarts");
        let (requests, connections) = (sent() - recovered.0, model.connections() - recovered.1);
        let busy = resource_usage(&new);
        let went_down = Instant::now();
        drop(model);
        sleep(Duration::from_secs(1));
        let _model = start_model(upstream, &transport);
        let disruptions = Disruptions { reload, restart: went_down..Instant::now() };

        let attempts = load.join().unwrap();
        println!("{:4.0} s  the load has ended", start.elapsed().as_secs_f64());
        let is_back = |now: &(f64, usize)| {
            now.0 <= idle.0 + MAX_RETAINED_MIB && now.1 <= idle.1 + MAX_RETAINED_DESCRIPTORS
        };
        sleep(Duration::from_secs(15));
        let after = resource_usage(&new);
        for (when, (memory, descriptors)) in
            [("before", idle), ("under", busy), ("15 s after", after)]
        {
            println!("{when} the load: {memory:.0} MiB, {descriptors} descriptors");
        }
        println!("after the reload: {connections} upstream connections for {requests} requests");
        assert!(new.stop(), "the new proxy did not exit with 0");
        check(&dir.path().join("log"), attempts, &spans, protocol, &disruptions);
        // Faults end 5% of the connections, and a pool that stopped reusing them would be at 100%.
        assert!(connections * 2 < requests, "connection reuse did not recover, or too short a run");
        assert!(is_back(&after), "memory or descriptors did not return to their level");
        println!("passed");
    });
}
