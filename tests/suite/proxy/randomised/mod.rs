//! Seeded random traffic, with disconnects at every stage, pipelining, early responses, TLS and
//! restarts. No byte may change, no request may run twice, and none may lack its record.

mod plan;
mod server;
mod wire;

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use nix::sys::signal::Signal::SIGTERM;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use self::plan::{Fault, Plan};
use self::server::Server;
use self::wire::{Transport, Wire};
use crate::support::tls::{TLS_SERVER, TestCa};
use crate::support::*;

const CLIENTS: u64 = 6;
const REQUESTS_PER_CLIENT: u64 = 200;
/// The proxy and the server take turns to restart, each time after this many answers.
const ANSWERS_PER_RESTART: usize = 100;
const RESTARTS: usize = 4;

struct Clients {
    proxy: Mutex<SocketAddr>,
    tls: Option<Arc<ClientConfig>>,
    /// It is odd during a restart.
    epoch: AtomicUsize,
    /// Whether each request that got a response's head also got the server's whole body.
    answered: Mutex<HashMap<u64, bool>>,
}

impl Clients {
    fn run(&self, numbers: Range<u64>) {
        let mut plans = numbers.map(Plan::new).peekable();
        while let Some(first) = plans.peek() {
            let epoch = self.epoch.load(SeqCst);
            let Ok(mut wire) = self.connect(first.number) else { continue };
            let mut resets = false;
            'connection: while let Some(first) = plans.next() {
                let mut batch = vec![first];
                while let Some(next) = plans
                    .next_if(|next| next.is_pipelined && batch.iter().all(|it| !it.client_leaves()))
                {
                    batch.push(next);
                }
                // What a failed write means shows in the response.
                let _ = batch.iter().try_for_each(|plan| send(&mut wire, plan));
                for plan in &batch {
                    resets = plan.resets;
                    let received = self.receive(&mut wire, plan);
                    let is_excused = epoch % 2 == 1
                        || self.epoch.load(SeqCst) != epoch
                        || plan.fault == Some(Fault::ServerClosesInBody);
                    assert!(received.is_ok() || is_excused, "{received:?} for {plan:?}");
                    if !received.unwrap_or(false) {
                        break 'connection;
                    }
                }
            }
            wire.leave(resets);
        }
    }

    fn connect(&self, seed: u64) -> io::Result<Wire> {
        let tcp = TcpStream::connect(*self.proxy.lock().unwrap())?;
        let stream: Box<dyn Transport> = match self.tls.clone() {
            Some(config) => {
                let session = ClientConnection::new(config, "localhost".try_into().unwrap());
                Box::new(StreamOwned::new(session.unwrap(), tcp.try_clone()?))
            }
            None => Box::new(tcp.try_clone()?),
        };
        Ok(Wire::new(tcp, stream, seed))
    }

    /// Returns whether the connection goes on.
    fn receive(&self, wire: &mut Wire, plan: &Plan) -> io::Result<bool> {
        let enough = match plan.fault {
            Some(Fault::ClientLeavesInResponse) => plan.response_cut(),
            _ if plan.client_leaves() => return Ok(false),
            _ => usize::MAX,
        };
        let mut response = wire.head()?;
        let (read, sent) = (wire.body(&mut response, enough), plan.response_body());
        let is_whole = response.body == sent;
        self.answered.lock().unwrap().insert(plan.number, is_whole && read.is_ok());
        if response.status() == 200 {
            assert_eq!(response.header("x-answers"), Some(&*plan.number.to_string()));
            assert!(sent.starts_with(&response.body), "its body was changed: {plan:?}");
            read?;
            // A restart ends a body that has no framing just as its server would.
            if !is_whole && !plan.client_leaves() {
                assert_eq!(plan.response_framing, plan::Framing::UntilClose, "{plan:?}");
                return Err(io::Error::other("a short body"));
            }
        } else if response.status() != 502 || plan.fault != Some(Fault::ServerClosesBeforeHead) {
            return Err(io::Error::other(response.text()));
        }
        Ok(!plan.client_leaves() && response.header("connection") != Some("close"))
    }
}

fn send(wire: &mut Wire, plan: &Plan) -> io::Result<()> {
    let body = plan.request_body();
    let cut = (plan.fault == Some(Fault::ClientLeavesInUpload)).then_some(body.len() / 2);
    let (framing, body) = wire.frame(plan.request_framing, &body, cut);
    let number = plan.number;
    let head = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nX-Request-Id: {number}\r\n{framing}\r\n"
    );
    match plan.fault {
        Some(Fault::ClientLeavesInHead) => wire.send(&head.as_bytes()[..head.len() - 1]),
        _ => wire.send(&[head.as_bytes(), &body].concat()),
    }
}

struct StopOnDrop<'a>(&'a Server);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn play(seed: u64, uses_tls: bool) {
    let authority = TestCa::new("ours");
    let server = Server::new(uses_tls.then(|| authority.server_config()));
    let start = || {
        let upstream = format!("https://localhost:{}", server.address.port());
        let config = format!("{TLS_SERVER}[proxy.upstream_tls]\nca = 'ca.pem'");
        let launch = if uses_tls {
            authority.launch(upstream, &config)
        } else {
            Launch::new(server.address)
        };
        launch.args(&["--threads", "2"]).start()
    };
    let mut proxies = vec![start()];
    let clients = Clients {
        proxy: proxies[0].addr.into(),
        tls: uses_tls.then(|| authority.client_config()),
        epoch: 0.into(),
        answered: Mutex::default(),
    };
    let (server, clients) = (&server, &clients);
    let proxies = thread::scope(|scope| {
        let _stop = StopOnDrop(server);
        scope.spawn(|| server.accept(scope));
        let firsts = (0..CLIENTS).map(|client| (seed * CLIENTS + client) * REQUESTS_PER_CLIENT);
        let running = Vec::from_iter(
            firsts
                .map(|first| scope.spawn(move || clients.run(first..first + REQUESTS_PER_CLIENT))),
        );
        for restart in 1..=RESTARTS {
            let next = (restart % 2 == 0).then(start);
            let is_due = || clients.answered.lock().unwrap().len() >= restart * ANSWERS_PER_RESTART;
            eventually("answers", || is_due().then_some(()));
            clients.epoch.fetch_add(1, SeqCst);
            if let Some(next) = next {
                *clients.proxy.lock().unwrap() = next.addr;
                proxies.last().unwrap().signal(SIGTERM);
                proxies.push(next);
            } else {
                server.restart();
            }
            clients.epoch.fetch_add(1, SeqCst);
        }
        running.into_iter().for_each(|client| client.join().unwrap());
        proxies.last().unwrap().signal(SIGTERM);
        proxies.iter_mut().for_each(|proxy| assert!(proxy.wait().success()));
        proxies
    });
    check_records(&proxies, server, &clients.answered.lock().unwrap());
}

fn check_records(proxies: &[Streamtap], server: &Server, answered: &HashMap<u64, bool>) {
    let mut outcomes = HashMap::new();
    for proxy in proxies {
        for line in fs::read_to_string(proxy.path("requests.jsonl")).unwrap().lines() {
            let record: Value = serde_json::from_str(line).unwrap();
            let plan = Plan::new(record["request_id"].as_str().unwrap().parse().unwrap());
            let is_completed = record["outcome"] == "completed";
            assert!(!is_completed || plan.fault.is_none(), "{record} for {plan:?}");
            assert!(outcomes.insert(plan.number, is_completed).is_none(), "two records: {plan:?}");
        }
    }
    for &number in server.seen.lock().unwrap().iter().chain(answered.keys()) {
        let (plan, is_whole) = (Plan::new(number), answered.get(&number) == Some(&true));
        let is_completed = *outcomes.get(&number).unwrap_or_else(|| panic!("no record: {plan:?}"));
        assert!(is_completed || !is_whole, "it arrived whole: {plan:?}");
    }
    let whole = answered.values().filter(|&&is_whole| is_whole).count() as u64;
    assert!(whole > CLIENTS * REQUESTS_PER_CLIENT / 2, "{whole}");
}

#[test]
fn random_traffic_in_cleartext() {
    play(seed(), false);
}

#[test]
fn random_traffic_with_tls_on_both_sides() {
    play(seed() + 1, true);
}

/// `FORWARDING_SEED` gives other traffic.
fn seed() -> u64 {
    std::env::var("FORWARDING_SEED").map_or(0, |seed| 2 * seed.parse::<u64>().unwrap())
}
