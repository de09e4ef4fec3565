mod lists;
mod scrapes;
mod sessions;

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::buckets::MAX_RING_BYTES;
use super::query::ViewQuery;
use super::server::MAX_CONNECTIONS;
use super::view::PageView;
use super::*;
use crate::config::{Proxy, Settings};
use crate::live::EngineSilence;
use crate::record::{Api, Micros, Outcome, Record, SpanId, TokenSource, TraceId};
use crate::telemetry::GapBatch;

fn admin() -> Admin {
    let proxies = vec![Proxy::new("localhost:1".parse().unwrap()); 2];
    let settings = Settings { proxies, ..Settings::default() };
    let info =
        |name: &str| ProxyInfo { name: name.into(), base_url: "".into(), upstream: "".into() };
    Admin {
        history: History::new(),
        live: Arc::new(LiveRequests::new(&settings)),
        metrics: Arc::new(|_, output| output.write_all(b"up 1\n")),
        ready: Arc::default(),
        lag: Arc::default(),
        hosts: AllowedHosts::default(),
        proxies: vec![info("first"), info("second")],
        instance: "here".into(),
        simulated: false,
    }
}

fn record(model: &str, ttft_ms: Option<u64>) -> Record {
    let mut record = Record::new(Api::OpenAiChat, Default::default(), "".into(), "".into());
    record.request_model = Some(model.into());
    record.status = Some(200);
    record.outcome = if ttft_ms.is_some() { Outcome::Completed } else { Outcome::HttpError };
    record.ttft_ms = ttft_ms.map(Micros::from_millis);
    record.duration_ms = Micros::from_millis(ttft_ms.unwrap_or(1));
    record
}

fn add(admin: &Admin, now: Instant, record: &Record, gaps: &[u32]) {
    let mut record = record.clone();
    crate::diagnosis::settle_alone(&mut record);
    admin.live.ledger.add(now, &record);
    admin.history.add(now, record.into(), gaps);
}

fn at(admin: &Admin, seconds: u64) -> Instant {
    admin.history.started + Duration::from_secs(seconds)
}

fn view(admin: &Admin, seconds: u64, query: &str) -> Value {
    json!(PageView::new(admin, &ViewQuery::parse(query), at(admin, seconds)))
}

#[test]
fn figures_follow_the_filters() {
    let admin = admin();
    assert_eq!(view(&admin, 0, "")["idle"], true);
    let mut other = record("org/b c", Some(300));
    other.context.proxy_index = 1;
    (other.output_tokens, other.token_source) = (Some(40), Some(TokenSource::Events));
    add(&admin, at(&admin, 1), &record("a", Some(100)), &[10_000, 30_000]);
    add(&admin, at(&admin, 1), &record("a", None), &[]);
    add(&admin, at(&admin, 7), &other, &[]);

    let all = view(&admin, 10, "");
    assert_eq!(all["total"]["ttft"], json!({"count": 2, "p50": 100.0, "p95": 300.0, "p99": 300.0}));
    assert_eq!(all["total"]["tpot"]["p50"], Value::Null);
    assert_eq!(all["total"]["outcomes"], json!({"completed": 2, "http_error": 1}));
    assert_eq!(all["points"][0]["itl"]["p99"], 30.0);
    for query in ["model=org%2Fb+c", "proxy=second"] {
        let one = view(&admin, 10, query);
        assert_eq!(one["total"]["requests"], 1);
        assert_eq!(one["total"]["output_rate"], 4.0);
        assert_eq!(
            [&one["total"]["estimated"], &one["recent"]["rows"][0]["estimated"]],
            [true, true]
        );
        assert_eq!(one["models"], json!(["a", "org/b c"]));
    }
}

#[test]
fn each_period_counts_its_requests_once() {
    let admin = admin();
    for second in 0..7200 {
        add(&admin, at(&admin, second), &record("a", Some(1)), &[]);
        if second % 997 == 0 && second < 3600 {
            assert_eq!(view(&admin, second, "window=3600")["total"]["requests"], second + 1);
        }
    }
    for period in [60, 300, 3600] {
        assert_eq!(view(&admin, 7199, &format!("window={period}"))["total"]["requests"], period);
    }
    assert_eq!(view(&admin, 99_999, "window=3600")["total"]["requests"], 0);
}

#[test]
fn open_streams_show_before_they_end() {
    let admin = admin();
    let handle = admin.live.open(1, Api::Gemini, TraceId(7), SpanId::random(), at(&admin, 0));
    handle.set_model("a");
    admin.history.sample(at(&admin, 1), &admin.live.snapshot(at(&admin, 1)));
    admin.history.sample(at(&admin, 2), &[]);
    admin.history.sink().gaps(&GapBatch {
        proxy_index: 1,
        api: Api::Gemini,
        request_model: Some("a".into()),
        response_model: None,
        micros: vec![5000; 3],
    });
    let seen = view(&admin, 3, "model=a&window=3600");
    assert_eq!(seen["open"]["requests"][0]["phase"], "waiting");
    assert_eq!(seen["total"]["in_flight"], 0.5);
    assert_eq!(seen["total"]["itl"]["count"], 3);
    assert_eq!(view(&admin, 3, "proxy=first")["open"]["count"], 0);
}

#[test]
fn made_up_models_hide_neither_a_real_one_nor_the_slowest_request() {
    let admin = admin();
    let now = at(&admin, 1);
    add(&admin, now, &record("slow", Some(9000)), &[]);
    (0..10_000).for_each(|n| add(&admin, now, &record(&format!("no-{n}"), None), &[]));
    add(&admin, now, &record("real", Some(5)), &[]);

    let seen = view(&admin, 2, "sort=duration");
    assert_eq!(seen["total"]["requests"], 10_002);
    assert_eq!(seen["models"].as_array().unwrap().len(), 10);
    let models = [0, 1].map(|row| &seen["recent"]["rows"][row]["record"]["request_model"]);
    assert_eq!(models, ["slow", "real"]);
    assert_eq!(view(&admin, 2, "model=real")["total"]["ttft"]["count"], 1);
}

#[test]
fn wide_traffic_shortens_the_history_instead_of_growing_it() {
    let admin = admin();
    let gaps: Vec<u32> = (0..1000).map(|n| 1.01f64.powi(n + 500) as u32).collect();
    for second in (0..300).step_by(5) {
        for model in 0..16 {
            add(&admin, at(&admin, second), &record(&model.to_string(), Some(1)), &gaps);
        }
    }
    let total = &view(&admin, 299, "")["total"];
    let buckets = total["requests"].as_u64().unwrap() / 16;
    assert!(buckets > 2 && (buckets - 1) * 16 * 8000 <= MAX_RING_BYTES as u64, "{buckets}");
    assert_eq!(total["seconds"], (buckets * 5 - 1) as f64);
}

async fn start(admin: Admin) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(serve(listener, Arc::new(admin)));
    address
}

async fn ask(address: SocketAddr, request: &str) -> String {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    reply
}

#[tokio::test]
async fn each_route_answers() {
    let admin = admin();
    let ready = admin.ready.clone();
    let address = start(admin).await;
    for (request, status, content) in [
        ("GET /", "200", "<title>streamtap</title>"),
        ("GET /page/main.js", "200", "text/javascript"),
        ("GET /page/view.json?window=x&sort=%ff", "200", r#""instance":"here""#),
        ("GET /metrics?a=b", "200", "\r\n\r\nup 1\n"),
        ("HEAD /healthz", "200", "content-length: 3"),
        ("GET /readyz", "503", "not ready"),
        ("GET /v1/models", "404", "admin address"),
        ("POST /", "405", "allow: GET, HEAD"),
    ] {
        let reply = ask(address, request).await;
        assert!(&reply[9..12] == status && reply.contains(content), "{request}: {reply}");
    }
    ready.store(true, Relaxed);
    assert!(ask(address, "GET /readyz").await.starts_with("HTTP/1.0 200"));
}

#[tokio::test]
async fn the_upstreams_health_follows_the_chosen_proxys_engines() {
    let proxies = ["localhost:1", "localhost:2"].map(|url| Proxy::new(url.parse().unwrap()));
    let settings = Settings { proxies: proxies.into(), ..Settings::default() };
    let admin = Admin { live: Arc::new(LiveRequests::new(&settings)), ..admin() };
    let silent = |upstream, replica: Option<&str>, seconds| EngineSilence {
        upstream,
        replica: replica.map(Into::into),
        silence: Duration::from_secs(seconds),
        hung: seconds >= 120,
    };
    admin.live.health().publish(vec![silent(0, None, 119), silent(1, Some("b\u{1b}"), 120)]);
    let address = start(admin).await;
    for (query, status, content) in [
        ("", "503", "second: replica b\u{FFFD} has shown no progress"),
        ("?proxy=second", "503", "second: replica"),
        ("?proxy=first", "200", "ok\n"),
        ("?proxy=third", "404", "no proxy"),
    ] {
        let reply = ask(address, &format!("GET /healthz/upstream{query}")).await;
        assert!(&reply[9..12] == status && reply.contains(content), "{query}: {reply}");
    }
}

#[tokio::test]
async fn a_slow_scrape_holds_up_no_probe() {
    let (started, mut scraping) = tokio::sync::mpsc::channel(1);
    let (release, released) = crossbeam_channel::bounded(1);
    let metrics: super::scrape::MetricsWriter = Arc::new(move |_, output| {
        started.blocking_send(()).unwrap();
        output.write_all(released.recv().unwrap())
    });
    let address = start(Admin { metrics, ..admin() }).await;
    let scrape = tokio::spawn(ask(address, "GET /metrics"));
    scraping.recv().await;
    assert!(ask(address, "GET /healthz").await.ends_with("ok\n"));
    assert!(ask(address, "GET /page/view.json").await.ends_with('}'));
    release.send(b"late 1\n").unwrap();
    assert!(scrape.await.unwrap().ends_with("late 1\n"));
}

#[tokio::test]
async fn idle_connections_make_way_for_a_probe() {
    let address = start(admin()).await;
    let mut idle = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert!(ask(address, "GET /healthz").await.ends_with("ok\n"));
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
}

#[test]
fn liveness_fails_while_a_forwarding_thread_is_stuck() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (forwarding, control) = (runtime(), runtime());
    let lag = Arc::new(LagMonitor::new([forwarding.handle().clone()]));
    let address = control.block_on(start(Admin { lag: lag.clone(), ..admin() }));
    lag.probe(Instant::now() - crate::lag::STUCK_AFTER);
    let stuck = control.block_on(ask(address, "GET /healthz"));
    assert!(stuck.starts_with("HTTP/1.0 503") && stuck.contains("thread 0"), "{stuck}");
    forwarding.block_on(forwarding.spawn(async {})).unwrap();
    assert!(control.block_on(ask(address, "GET /healthz")).ends_with("ok\n"));
}
