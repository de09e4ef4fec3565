//! The clients and the model server in one thread that never sleeps, so one clock times both
//! ends of every event.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use memchr::memmem;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;
use socket2::{Domain, Type};

use crate::http2::Http2Client;
use crate::profile::{
    Arrival, ClientProtocol, END_OF_CHUNKS, END_OF_WHOLE_REPLY, LoadProfile, MODEL, Payloads,
    Reply, TOKEN_MARKER, request_number,
};
use crate::socket::Socket;

const LISTENER: Token = Token(usize::MAX);
/// How much of a request's body is kept, to find its number in.
const END_OF_BODY: usize = 512;
const STREAMS_PER_HTTP2_CONNECTION: usize = 100;

/// The times at which one request and its tokens were really sent.
pub struct SendTimes {
    pub request: Instant,
    pub first: Option<Instant>,
    pub first_gap: Duration,
    pub worst_gap: Duration,
    pub tokens: usize,
    last: Instant,
    stream: usize,
}

/// One client, which sends its next request when the last has been answered.
struct Stream {
    client: usize,
    server: Option<usize>,
    request: usize,
    tokens_left: usize,
    in_transit: VecDeque<Instant>,
}

struct Connection {
    socket: Socket,
    role: Role,
}

enum Role {
    Client { stream: usize },
    Http2Client(Http2Client),
    Server { head: Vec<u8>, body_left: usize, end_of_body: Vec<u8> },
    Scraper,
}

pub struct Load {
    pub address: SocketAddr,
    /// By request number.
    pub send_times: Vec<SendTimes>,
    pub latencies: Vec<Duration>,
    /// From each request being sent until the server has all of it.
    pub request_delays: Vec<Duration>,
    profile: LoadProfile,
    poll: Poll,
    listener: TcpListener,
    connections: Slab<Connection>,
    streams: Vec<Stream>,
    ticks: usize,
    payloads: Payloads,
}

fn content_length(head: &str) -> Option<usize> {
    head.split_once("\r\ncontent-length: ")?.1.split('\r').next()?.parse().ok()
}

impl Load {
    pub fn new(profile: LoadProfile) -> Self {
        let socket = socket2::Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        socket.listen(8192).unwrap();
        let mut listener = TcpListener::from_std(socket.into());
        let poll = Poll::new().unwrap();
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE).unwrap();

        Self {
            address: listener.local_addr().unwrap(),
            send_times: Vec::new(),
            latencies: Vec::with_capacity(1 << 20),
            request_delays: Vec::new(),
            profile,
            poll,
            listener,
            connections: Slab::new(),
            streams: Vec::new(),
            ticks: 0,
            payloads: Payloads::new(profile),
        }
    }

    /// Sends events at the profile's rate for a while. `between_events` is called between them.
    pub fn run(
        &mut self,
        proxy: SocketAddr,
        length: Duration,
        mut between_events: impl FnMut(Instant),
    ) {
        let (start, mut events, mut buffer) =
            (Instant::now(), Events::with_capacity(64), vec![0; 1 << 16]);
        let pause = Duration::from_secs(1) * self.profile.burst / self.profile.events_per_second;
        let mut due = start;
        while start.elapsed() < length {
            let now = Instant::now();
            if now >= due {
                (0..self.profile.burst).for_each(|_| self.tick(proxy));
                // After a hiccup the load catches up, but without a flood.
                due = (due + pause).max(now - pause * 4);
            }
            between_events(now);
            self.serve_ready(&mut events, &mut buffer);
        }
    }

    /// Serves what has come, and sends no request.
    pub fn answer_probes(&mut self) {
        self.serve_ready(&mut Events::with_capacity(64), &mut [0; 4096]);
    }

    fn serve_ready(&mut self, events: &mut Events, buffer: &mut [u8]) {
        let _ = self.poll.poll(events, Some(Duration::ZERO));
        for event in &*events {
            match event.token() {
                LISTENER => self.accept(),
                Token(key) => self.serve(key, buffer),
            }
        }
    }

    pub fn all_streams_started(&self) -> bool {
        self.streams.len() == self.profile.streams
    }

    pub fn scrape(&mut self, admin: SocketAddr) {
        let key = self.add(TcpStream::connect(admin).unwrap(), Role::Scraper);
        self.send(key, b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
    }

    /// One stream's turn: it sends a token, or ends its reply.
    fn tick(&mut self, proxy: SocketAddr) {
        self.ticks += 1;
        let LoadProfile { streams, tokens, arrival, .. } = self.profile;
        let joining = match arrival {
            // They join over the length of one reply, so that they end at different times too.
            Arrival::Spread => usize::from(self.ticks.is_multiple_of(tokens.min(64))),
            Arrival::InStep => 1,
            Arrival::AtOnce => streams,
        };
        (0..joining.min(streams - self.streams.len())).for_each(|_| self.join(proxy));
        let Some(stream) = self.streams.get_mut(self.ticks % streams) else { return };
        let Some(server) = stream.server else { return };
        let socket = &mut self.connections[server].socket;
        let is_last_round = self.ticks / streams % (tokens + 1) == tokens;
        if stream.tokens_left == 0 || (arrival == Arrival::InStep && is_last_round) {
            stream.server = None;
            return socket.send(&self.payloads.ending);
        }
        stream.tokens_left -= 1;
        let sent_at = &mut self.send_times[stream.request];
        let answer = &self.payloads.answers[sent_at.tokens % self.payloads.answers.len()];
        let now = Instant::now();
        socket.send(if sent_at.tokens == 0 { &self.payloads.reasoning } else { answer });
        stream.in_transit.push_back(now);
        sent_at.token_sent(now);
    }

    fn join(&mut self, proxy: SocketAddr) {
        let stream = self.streams.len();
        let connect = || TcpStream::connect(proxy).unwrap();
        let client = if self.profile.protocol != ClientProtocol::Http2 {
            self.add(connect(), Role::Client { stream })
        } else if stream.is_multiple_of(STREAMS_PER_HTTP2_CONNECTION) {
            let key = self.add(connect(), Role::Http2Client(Http2Client::default()));
            self.send(key, &Http2Client::preface());
            key
        } else {
            self.streams[stream - 1].client
        };
        let in_transit = VecDeque::new();
        self.streams.push(Stream { client, server: None, request: 0, tokens_left: 0, in_transit });
        self.request(stream);
    }

    fn encode_request(&mut self, index: usize, number: usize) -> Vec<u8> {
        const PATH: &str = "/v1/chat/completions";
        let body = self.payloads.body(number);
        let [number, length] = [number, body.len()].map(|it| it.to_string());
        let headers = [
            ("user-agent", "bench"),
            ("accept", "*/*"),
            ("authorization", "Bearer sk-none"),
            ("content-type", "application/json"),
            ("x-request-id", &number),
            ("content-length", &length),
        ];
        if let Role::Http2Client(client) = &mut self.connections[self.streams[index].client].role {
            let target = [
                (":method", "POST"),
                (":scheme", "http"),
                (":authority", "localhost"),
                (":path", PATH),
            ];
            return client.request(index, &[&target[..], &headers].concat(), body);
        }
        let lines = headers.map(|(name, value)| format!("{name}: {value}\r\n")).concat();
        [format!("POST {PATH} HTTP/1.1\r\nhost: localhost\r\n{lines}\r\n").as_bytes(), body]
            .concat()
    }

    fn request(&mut self, index: usize) {
        let number = self.send_times.len();
        let request = self.encode_request(index, number);
        let stream = &mut self.streams[index];
        assert!(stream.in_transit.is_empty(), "a token was lost");
        // First replies differ in length when streams cannot join slowly enough to spread them.
        let first = stream.request == 0 && self.profile.tokens > 64;
        stream.tokens_left =
            if first { 1 + index * 7919 % self.profile.tokens } else { self.profile.tokens };
        stream.request = number;
        let now = Instant::now();
        self.connections[stream.client].socket.send(&request);
        let (first_gap, worst_gap) = Default::default();
        self.send_times.push(SendTimes {
            request: now,
            first: None,
            first_gap,
            worst_gap,
            tokens: 0,
            last: now,
            stream: index,
        });
    }

    fn accept(&mut self) {
        while let Ok((socket, _)) = self.listener.accept() {
            self.add(
                socket,
                Role::Server { head: Vec::new(), body_left: 0, end_of_body: Vec::new() },
            );
        }
    }

    fn add(&mut self, mut socket: TcpStream, role: Role) -> usize {
        socket.set_nodelay(true).unwrap();
        let token = Token(self.connections.vacant_key());
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut socket, token, interest).unwrap();
        let tls = self.profile.protocol == ClientProtocol::Http1OverTls
            && matches!(role, Role::Client { .. });
        self.connections.insert(Connection { socket: Socket::new(socket, tls), role })
    }

    fn send(&mut self, key: usize, bytes: &[u8]) {
        self.connections[key].socket.send(bytes);
    }

    fn serve(&mut self, key: usize, buffer: &mut [u8]) {
        while let Some(connection) = self.connections.get_mut(key) {
            connection.socket.flush();
            match connection.socket.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Ok((0, _)) | Err(_) => {
                    assert!(
                        matches!(connection.role, Role::Server { .. } | Role::Scraper),
                        "a client was cut off"
                    );
                    self.connections.remove(key);
                }
                Ok((count, more)) => {
                    self.received(key, &buffer[..count]);
                    if !more {
                        return;
                    }
                }
            }
        }
    }

    fn received(&mut self, key: usize, bytes: &[u8]) {
        match &mut self.connections[key].role {
            Role::Scraper => {}
            &mut Role::Client { stream } => {
                let is_whole = self.profile.reply == Reply::Whole;
                let end = if is_whole { END_OF_WHOLE_REPLY } else { END_OF_CHUNKS };
                self.response_data(stream, bytes, bytes.ends_with(end));
            }
            Role::Http2Client(client) => {
                let (data, reply) = client.receive(bytes);
                if !reply.is_empty() {
                    self.send(key, &reply);
                }
                data.iter().for_each(|it| self.response_data(it.stream, &it.bytes, it.is_last));
            }
            Role::Server { head, body_left, end_of_body } => {
                let mut body_bytes = bytes.len();
                if *body_left == 0 {
                    head.extend(bytes);
                    let Some(end) = memmem::find(head, b"\r\n\r\n") else { return };
                    body_bytes = head.len() - end - 4;
                    head.truncate(end);
                    head.make_ascii_lowercase();
                    *body_left = content_length(str::from_utf8(head).unwrap()).unwrap_or(0);
                }
                end_of_body.drain(..end_of_body.len().saturating_sub(END_OF_BODY));
                end_of_body.extend(&bytes[bytes.len().saturating_sub(END_OF_BODY)..]);
                *body_left -= body_bytes;
                if *body_left == 0 {
                    let is_export = head.starts_with(b"post");
                    let is_chat = std::mem::take(head).starts_with(b"post /v1/chat");
                    match is_chat.then(|| request_number(end_of_body).unwrap()) {
                        Some(number) => self.answer(key, number),
                        None => self.answer_other(key, is_export),
                    }
                }
            }
        }
    }

    fn response_data(&mut self, index: usize, bytes: &[u8], is_last: bool) {
        let (now, stream) = (Instant::now(), &mut self.streams[index]);
        let sent =
            memmem::find_iter(bytes, TOKEN_MARKER).flat_map(|_| stream.in_transit.pop_front());
        self.latencies.extend(sent.map(|sent| now - sent));
        if is_last && stream.server.is_none() {
            if self.profile.reply == Reply::Whole {
                self.latencies.push(now - self.send_times[stream.request].request);
            }
            self.request(index);
        }
    }

    /// An OTLP export, or a router's question about health or models.
    fn answer_other(&mut self, key: usize, is_export: bool) {
        let models =
            serde_json::json!({"object": "list", "data": [{"id": MODEL, "object": "model"}]});
        let body = if is_export { String::new() } else { models.to_string() };
        let length = body.len();
        self.send(
            key,
            format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}").as_bytes(),
        );
    }

    fn answer(&mut self, key: usize, number: usize) {
        let SendTimes { request, stream, .. } = self.send_times[number];
        self.request_delays.push(request.elapsed());
        let socket = &mut self.connections[key].socket;
        match self.profile.reply {
            Reply::Stream => {
                self.streams[stream].server = Some(key);
                socket.send(&self.payloads.stream_head);
            }
            Reply::Whole => socket.send(&self.payloads.whole_reply),
            Reply::Never => {}
        }
    }
}

impl SendTimes {
    fn token_sent(&mut self, now: Instant) {
        match self.tokens {
            0 => self.first = Some(now),
            1 => (self.first_gap, self.worst_gap) = (now - self.last, now - self.last),
            _ => self.worst_gap = self.worst_gap.max(now - self.last),
        }
        (self.last, self.tokens) = (now, self.tokens + 1);
    }
}
