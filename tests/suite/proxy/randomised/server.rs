//! The upstream, which follows each request's plan and checks the bytes that reach it.

use std::collections::HashSet;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::Scope;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::plan::{Fault, Framing, Plan};
use super::wire::{Transport, Wire};

pub struct Server {
    pub address: SocketAddr,
    /// The requests whose heads came.
    pub seen: Mutex<HashSet<u64>>,
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    connections: Mutex<Vec<Arc<TcpStream>>>,
    is_stopped: AtomicBool,
}

impl Server {
    pub fn new(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (seen, connections, is_stopped) = Default::default();
        Self {
            address: listener.local_addr().unwrap(),
            seen,
            listener,
            tls,
            connections,
            is_stopped,
        }
    }

    pub fn accept<'a>(&'a self, scope: &'a Scope<'a, '_>) {
        let incoming = self.listener.incoming().take_while(|_| !self.is_stopped.load(SeqCst));
        for (seed, tcp) in (0..).zip(incoming.flatten()) {
            let copy = || tcp.try_clone().unwrap();
            let stream: Box<dyn Transport> = match self.tls.clone().map(ServerConnection::new) {
                Some(session) => Box::new(StreamOwned::new(session.unwrap(), copy())),
                None => Box::new(copy()),
            };
            let (mut wire, tcp) = (Wire::new(copy(), stream, seed), Arc::new(tcp));
            self.connections.lock().unwrap().push(tcp.clone());
            scope.spawn(move || {
                let resets =
                    std::iter::repeat_with(|| self.serve(&mut wire).unwrap_or(Some(false)));
                let resets = resets.flatten().next().unwrap();
                self.connections.lock().unwrap().retain(|other| !Arc::ptr_eq(other, &tcp));
                wire.leave(resets);
            });
        }
    }

    /// Ends every connection, as a server that is killed and started again does.
    pub fn restart(&self) {
        for tcp in &*self.connections.lock().unwrap() {
            tcp.shutdown(Shutdown::Both).ok();
        }
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        TcpStream::connect(self.address).unwrap();
    }

    /// Serves one request. If the connection is to end, it returns whether with a reset.
    fn serve(&self, wire: &mut Wire) -> io::Result<Option<bool>> {
        let mut request = wire.head()?;
        let plan = Plan::new(request.header("x-request-id").unwrap().parse().unwrap());
        assert!(self.seen.lock().unwrap().insert(plan.number), "it ran twice: {plan:?}");
        assert_ne!(plan.fault, Some(Fault::ClientLeavesInHead));
        if plan.answers_early {
            respond(wire, &plan)?;
        }
        let (read, sent) = (wire.body(&mut request, usize::MAX), plan.request_body());
        assert!(sent.starts_with(&request.body), "its body was changed: {plan:?}");
        read?;
        assert_eq!(request.body.len(), sent.len(), "a part passed for the whole: {plan:?}");
        let is_answered = !plan.answers_early
            && !matches!(
                plan.fault,
                Some(Fault::ClientLeavesWaiting | Fault::ServerClosesBeforeHead)
            );
        if is_answered {
            respond(wire, &plan)?;
        }
        if plan.client_leaves() {
            wire.until_closed();
        }
        let closes = plan.announces_close || plan.response_framing == Framing::UntilClose;
        Ok(plan.fault.map(|_| plan.resets).or(closes.then_some(false)))
    }
}

fn respond(wire: &mut Wire, plan: &Plan) -> io::Result<()> {
    let cut = plan.fault.map(|_| plan.response_cut());
    let (framing, body) = wire.frame(plan.response_framing, &plan.response_body(), cut);
    let interim = if plan.has_interim_response { "HTTP/1.1 103 Early Hints\r\n\r\n" } else { "" };
    let close = if plan.announces_close { "Connection: close\r\n" } else { "" };
    let head = format!(
        "{interim}HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nX-Answers: {}\r\n\
        {close}{framing}\r\n",
        plan.number
    );
    wire.send(&[head.as_bytes(), &body].concat())
}
