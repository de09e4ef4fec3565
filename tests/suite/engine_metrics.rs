//! `--engine-metrics` against a scripted engine, and the rate-limit headers of hosted APIs.

use serde_json::{Value, json};

use crate::cli::run;
use crate::support::{
    CHAT_REQUEST, Launch, Message, Peer, RawServer, STREAM_HEAD, Streamtap, TOKEN,
};

/// A proxy that polls, with one stream open through it.
struct Polled {
    engine: RawServer,
    proxy: Streamtap,
    client: Peer,
    stream: Peer,
}

impl Polled {
    fn start() -> Self {
        let engine = RawServer::new();
        let proxy = Launch::new(engine.addr).args(&["--engine-metrics"]).start();
        assert!(engine.try_accept().is_none(), "it polled with no request open");
        let mut client = proxy.connect();
        let head = "POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer secret";
        client.send(format!(
            "{head}\r\nContent-Length: {}\r\n\r\n{CHAT_REQUEST}",
            CHAT_REQUEST.len()
        ));
        // The first poll may overtake the request.
        let mut peers = [engine.accept(), engine.accept()].map(|mut peer| (peer.request(), peer));
        peers.sort_by_key(|(request, _)| request.header("authorization").is_none());
        let [(_, mut stream), (props, mut poll)] = peers;
        assert!(asks_for(&props, "/props"));
        poll.send("HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n");
        stream.send(STREAM_HEAD);
        client.head();
        stream.pass(TOKEN, &mut client);
        Self { engine, proxy, client, stream }
    }

    fn next_scrape(&self) -> Peer {
        let mut poll = self.engine.accept();
        let request = poll.request();
        assert!(asks_for(&request, "/metrics") && request.header("authorization").is_none());
        poll
    }

    fn answer(&self, body: &str) {
        let length = body.len();
        self.next_scrape()
            .send(format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}"));
    }

    fn finish(mut self) -> (Value, Streamtap) {
        self.stream.finish_stream(&mut self.client);
        let record = self.proxy.record();
        assert_eq!(record["outcome"], "completed");
        (record, self.proxy)
    }
}

fn asks_for(request: &Message, path: &str) -> bool {
    request.first_line.starts_with(&format!("GET {path} "))
}

fn vllm(running: u32, preemptions: u32, tokens: u32) -> String {
    format!(
        "vllm:num_requests_running {running}\nvllm:num_requests_waiting 0\n\
         vllm:kv_cache_usage_perc 0.{running}\nvllm:num_preemptions_total {preemptions}\n\
         vllm:prompt_tokens_total {tokens}\nvllm:prefix_cache_hits_total {}\n",
        tokens / 4
    )
}

#[test]
fn a_record_gets_the_highest_values_and_the_counters_growth() {
    let polled = Polled::start();
    polled.answer(&vllm(3, 70, 8000));
    polled.answer(&vllm(5, 72, 8400));
    // The engine has restarted, and its counters with it.
    polled.answer(&vllm(3, 1, 40));
    let _proof_that_it_was_read = polled.next_scrape();
    let (record, proxy) = polled.finish();
    let state = &record["engine_state"];
    let figures = ["running", "waiting", "kv_usage", "preemptions", "unseen_requests"];
    assert_eq!(Value::from_iter(figures.map(|key| state[key].clone())), json!([5, 0, 0.5, 2, 2]));
    let report = run(&["report", proxy.path("requests.jsonl").to_str().unwrap(), "--json"], &[]);
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    assert_eq!(report["overall"]["cache_share"], 0.25);
}

#[test]
fn answers_from_several_replicas_end_the_polling() {
    let polled = Polled::start();
    for tokens in [9000, 40, 9100, 50] {
        polled.answer(&vllm(1, 0, tokens));
    }
    polled.proxy.await_stderr("several replicas answer");
    assert_eq!(polled.finish().0["engine_state"], Value::Null);
}

#[test]
fn a_scrape_that_hangs_or_never_ends_harms_no_request() {
    for is_endless in [false, true] {
        let mut polled = Polled::start();
        let mut scrape = polled.next_scrape();
        if is_endless {
            scrape.send("HTTP/1.1 200 OK\r\n\r\n");
            let mut socket = scrape.tcp();
            while std::io::Write::write_all(&mut socket, &[0xFF; 1 << 16]).is_ok() {}
        }
        polled.stream.pass(TOKEN, &mut polled.client);
        polled.proxy.await_stderr("cannot read the state");
        assert_eq!(polled.finish().0["engine_state"], Value::Null);
    }
}

#[test]
fn a_rate_limit_is_named_from_the_headers() {
    let engine = RawServer::new();
    let proxy = Streamtap::in_front_of(engine.addr);
    let mut client = proxy.connect();
    engine.take_chat(&mut client).send(
        "HTTP/1.1 429 No\r\nx-ratelimit-limit-tokens: 30000\r\nx-ratelimit-remaining-tokens: 3\r\n\
         x-ratelimit-remaining-requests: 99\r\nRetry-After: 7\r\nContent-Length: 0\r\n\r\n",
    );
    assert_eq!(client.response().status(), 429);
    let expected = json!({"exhausted": "tokens", "limit": 30_000, "retry_after_ms": 7000.0});
    assert_eq!(proxy.record()["rate_limit"], expected);
    let report = run(&["report", proxy.path("requests.jsonl").to_str().unwrap()], &[]).stdout;
    assert!(report.contains("the limit on tokens ran out, which is 30,000"), "{report}");
}
