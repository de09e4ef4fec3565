//! A key, an address or prose that comes in a URL, a header or a body reaches no output.

use super::collector::{Behavior, Collector};
use super::*;

const KEY: &str = "sk-CANARY7f3a9c";
const ADDRESS: &str = "CANARY@example.org";
/// A key of no known form.
const TOKEN: &str = "CANARY-3f2c9a1e-77b0-4c1d";

/// All that the proxy writes or serves, after stopping it.
fn outputs(mut tap: Streamtap, collector: &Collector, records: usize) -> Vec<String> {
    tap.records(records);
    let routes = ["/metrics", "/page/view.json", "/healthz/upstream"];
    let mut outputs = Vec::from_iter(routes.map(|route| {
        let response = tap.admin_get(route);
        assert_eq!(response.status(), 200, "{route}");
        response.text()
    }));
    tap.stop();
    assert_eq!(collector.spans().len(), records);
    outputs.extend(collector.calls().iter().map(|it| String::from_utf8_lossy(&it.body).into()));
    outputs.extend([tap.stderr(), std::fs::read_to_string(tap.path("requests.jsonl")).unwrap()]);
    outputs
}

#[track_caller]
fn assert_clean(outputs: &[String]) {
    for line in outputs.iter().flat_map(|output| output.lines()) {
        assert!(!line.contains("CANARY"), "{line}");
    }
}

#[test]
fn what_a_client_sends_or_a_server_echoes_is_masked_in_every_output() {
    let server = Simulator::start(|request| {
        let body: Value = serde_json::from_slice(request.body()).unwrap();
        let canary = body["model"].as_str().unwrap();
        let mut reply = json!({"id": canary, "model": canary, "provider": canary, canary: "text"});
        if body["fail"] == true {
            return Script::json(400, &json!({"error": {"type": canary, "code": canary}}));
        }
        reply["choices"] = json!([{"message": {"content": "a"}, "finish_reason": canary}]);
        Script::json(200, &reply)
    })
    .unwrap();
    let collector = Collector::start("grpc", Behavior::Accepts);
    let launch = launch_with_otlp(&server, &collector.url(), "grpc");
    let tap = launch.config("[labels]\nteam = 'x-team'").args(&["--log-level", "debug"]).start();
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    for canary in [KEY, ADDRESS] {
        let (state, baggage) = (format!("a={canary}"), format!("session.id={canary}"));
        let mut headers = vec![("x-team", KEY), ("traceparent", parent)];
        headers.extend([("tracestate", &*state), ("baggage", &baggage)]);
        let names = ["user-agent", "authorization", "x-request-id", "session-id", "thread-id"];
        headers.extend(names.map(|name| (name, canary)));
        for (ending, fail) in [("chat/completions", false), ("responses", true), ("ask", false)] {
            let body = json!({"model": canary, "fail": fail, "conversation": "my CANARY results"});
            post(&tap, &format!("/{canary}/v1/{ending}?k={canary}"), &headers, &body).response();
        }
    }
    assert_clean(&outputs(tap, &collector, 4));
}

#[test]
fn check_prints_no_key_from_a_url() {
    for key in [KEY, TOKEN] {
        let url = format!("http://localhost:9/{key}");
        let mut check = std::process::Command::new(env!("CARGO_BIN_EXE_streamtap"));
        let output = check.args(["check", "--upstream", &url, "--otlp-endpoint", &url]).output();
        let output = output.unwrap();
        assert!(output.status.success());
        assert_clean(&[output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap()));
    }
}

#[test]
fn a_key_in_the_upstream_s_url_reaches_neither_clients_nor_any_output() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for key in [KEY, TOKEN] {
        let collector = Collector::start("http/protobuf", Behavior::Accepts);
        let launch = Launch::new(format!("http://{}/{key}/v1", socket.local_addr().unwrap()));
        let launch = launch.args(&["--otlp-endpoint", &format!("{}/{key}", collector.url())]);
        let tap = launch.args(&["--otlp-protocol", "http/protobuf"]).start();
        let replies = ["", &format!("/{key}")].map(|prefix| {
            let path = format!("{prefix}/v1/chat/completions");
            let reply = post(&tap, &path, &[], &json!({"model": "m"})).response();
            assert_eq!(reply.status(), 502);
            reply.text()
        });
        assert_clean(&replies);
        assert_clean(&outputs(tap, &collector, 2));
    }
}
