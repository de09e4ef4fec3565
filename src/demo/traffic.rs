//! The simulated clients.

use std::f64::consts::TAU;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request};
use serde_json::json;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::agents::{DemoAgent, TEAM_HEADER};
use super::model::{CHAT, CODER, DemoModel, REASONER};
use super::scenario::Scenario;
use crate::simulate::client;

pub const TEAMS: [&str; 3] = ["search", "support", "agents"];

/// The rate of requests rises and falls, so that the charts are not flat.
const MEAN_PER_SECOND: f64 = 3.0;
const RATE_PERIOD: Duration = Duration::from_secs(75);
const OPENING_INTERVAL: Duration = Duration::from_millis(60);
/// About as long as the slowest request takes.
const WIND_DOWN: Duration = Duration::from_secs(3);
/// A batch job sends more requests at once than the engine has slots.
const BATCH_REQUESTS: usize = 24;
const BATCH_INTERVAL: Duration = Duration::from_secs(25);
const FIRST_BATCH: Duration = Duration::from_secs(4);
const MAX_OPEN: usize = 64;

pub struct TrafficGenerator {
    pub proxy: SocketAddr,
    /// The silence that the proxy counts as a stall.
    pub stall: Duration,
    pub duration: Option<Duration>,
}

impl TrafficGenerator {
    /// The address at which a client on this machine reaches a listener.
    pub fn client_address(mut listener: SocketAddr) -> SocketAddr {
        match listener {
            _ if !listener.ip().is_unspecified() => {}
            SocketAddr::V4(_) => listener.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => listener.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        listener
    }

    /// Sends requests from a thread of its own. When `stop` is set, every client leaves at once.
    pub fn start(self, stop: Arc<SetOnce<()>>) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.spawn(self.run());
        let thread = std::thread::Builder::new().name("demo-clients".into());
        thread.spawn(move || *runtime.block_on(stop.wait())).map(drop)
    }

    async fn run(self) {
        let start = Instant::now();
        let mut open = JoinSet::new();
        let last_start = self.duration.map(|duration| start + duration.saturating_sub(WIND_DOWN));
        let mut agents = JoinSet::new();
        for agent in DemoAgent::ALL {
            agents.spawn(agent.run(self.proxy, last_start));
        }
        for call in self.opening_requests() {
            open.spawn(call.send(self.proxy));
            sleep(OPENING_INTERVAL).await;
        }
        let mut next_batch = start + FIRST_BATCH;
        // New requests stop early, so that the end does not cut the last ones short.
        while last_start.is_none_or(|last| Instant::now() < last) {
            while open.try_join_next().is_some() {}
            if open.len() < MAX_OPEN {
                open.spawn(self.random_request().send(self.proxy));
            }
            if Instant::now() >= next_batch && open.len() + BATCH_REQUESTS <= MAX_OPEN {
                next_batch = Instant::now() + BATCH_INTERVAL;
                for _ in 0..BATCH_REQUESTS {
                    open.spawn(DemoRequest::of_batch().send(self.proxy));
                }
            }
            let wave = (TAU * start.elapsed().div_duration_f64(RATE_PERIOD)).sin();
            let rate = MEAN_PER_SECOND * (1.0 + 0.6 * wave);
            // Exponential intervals, as between independent users.
            sleep(Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / rate)).await;
        }
        open.join_all().await;
        agents.join_all().await;
    }

    /// One of each kind, the slowest first, so that a few seconds show them all.
    fn opening_requests(&self) -> [DemoRequest; 11] {
        let [search, support, agents] = TEAMS.map(Some);
        let call = |scenario, model, prompt_bytes, team| DemoRequest {
            scenario,
            model,
            prompt_bytes,
            team,
            mode: ResponseMode::Streamed,
        };
        [
            call(Scenario::stall(self.stall), &CHAT, 400, support),
            call(Scenario::Answer, &REASONER, 6_000, search),
            call(Scenario::ToolCall, &CODER, 24_000, agents),
            call(Scenario::RateLimited, &CHAT, 300, None),
            call(Scenario::CancelledInQueue, &REASONER, 9_000, search),
            call(Scenario::CancelledMidStream, &REASONER, 700, support),
            call(Scenario::StreamError, &CODER, 3_000, agents),
            call(Scenario::Answer, &CHAT, 150_000, search),
            call(Scenario::Answer, &CODER, 70_000, agents),
            DemoRequest { mode: ResponseMode::Whole, ..call(Scenario::Answer, &CHAT, 1_500, None) },
            DemoRequest {
                mode: ResponseMode::StreamedWithoutUsage,
                ..call(Scenario::Answer, &CHAT, 200, None)
            },
        ]
    }

    fn random_request(&self) -> DemoRequest {
        let scenario = match fastrand::u8(..100) {
            0..2 => Scenario::stall(self.stall),
            2..5 => Scenario::CancelledMidStream,
            5..7 => Scenario::CancelledInQueue,
            7 => Scenario::RateLimited,
            8 => Scenario::StreamError,
            9..24 => Scenario::ToolCall,
            _ => Scenario::Answer,
        };
        let mode = match (scenario, fastrand::u8(..20)) {
            (Scenario::Answer, 0 | 1) => ResponseMode::Whole,
            (Scenario::Answer, 2) => ResponseMode::StreamedWithoutUsage,
            _ => ResponseMode::Streamed,
        };
        // From 200 bytes to 300 KB, and mostly short. The search team sends the longest prompts.
        let prompt_bytes = (200.0 * 1500_f64.powf(fastrand::f64().powf(1.4))) as usize;
        let team = if prompt_bytes > 60_000 { 0 } else { fastrand::usize(..=TEAMS.len()) };
        DemoRequest {
            scenario,
            model: [&REASONER, &REASONER, &CODER, &CHAT, &CHAT][fastrand::usize(..5)],
            prompt_bytes,
            team: TEAMS.get(team).copied(),
            mode,
        }
    }
}

#[derive(PartialEq)]
enum ResponseMode {
    Streamed,
    StreamedWithoutUsage,
    Whole,
}

struct DemoRequest {
    scenario: Scenario,
    model: &'static DemoModel,
    prompt_bytes: usize,
    team: Option<&'static str>,
    mode: ResponseMode,
}

impl DemoRequest {
    fn of_batch() -> Self {
        Self {
            scenario: Scenario::Answer,
            model: &CHAT,
            prompt_bytes: fastrand::usize(500..2000),
            team: Some(TEAMS[0]),
            mode: ResponseMode::Streamed,
        }
    }

    fn request(&self) -> Request<Bytes> {
        const SENTENCE: &str = "Tell me more. ";
        // The number keeps these prompts from sharing a prefix.
        let filler = SENTENCE.repeat(self.prompt_bytes / SENTENCE.len());
        let prompt = format!("Question {}. {filler}", fastrand::u32(..));
        let mut body = json!({
            "model": self.model.name,
            "messages": [{"role": "user", "content": prompt}],
            "stream": self.mode != ResponseMode::Whole,
            "temperature": 0.7,
            "max_tokens": 128,
        });
        if self.mode == ResponseMode::Streamed {
            body["stream_options"] = json!({"include_usage": true});
        }
        let mut request = client::post("/v1/chat/completions", &body);
        let headers = request.headers_mut();
        self.scenario.write(headers);
        headers.extend(self.team.map(|team| (TEAM_HEADER, HeaderValue::from_static(team))));
        let id = format!("demo-{:08x}", fastrand::u32(..)).parse().ok();
        headers.extend(id.map(|id| (HeaderName::from_static("x-request-id"), id)));
        request
    }

    /// A failure needs no handling here, since the proxy's record tells of it.
    async fn send(self, proxy: SocketAddr) -> io::Result<()> {
        let mut reply = client::send(proxy, self.request()).await?;
        match self.scenario {
            Scenario::CancelledInQueue => {
                let limit = Duration::from_millis(fastrand::u64(1200..2500));
                timeout(limit, reply.bytes()).await.ok();
            }
            Scenario::CancelledMidStream => {
                for _ in 0..fastrand::u8(8..18) {
                    reply.chunk().await?;
                }
            }
            _ => drop(reply.bytes().await?),
        }
        Ok(())
    }
}
