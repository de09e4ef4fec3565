//! The sinks, through the real binary.

mod breakdown;
mod collector;
mod docs;
mod exemplars;
mod health;
mod on_call;
mod origin;
mod otlp;
mod outages;
mod outputs;
mod overload;
mod secrets;
mod sessions;
mod tls;

use std::fmt::Display;

use serde_json::{Value, json};
use streamtap::unstable::simulate::{Chat, Script, Simulator};

use crate::support::{Launch, Peer, Streamtap, eventually};

const DROPPED: &str = "streamtap_dropped_total";
const TEAMS: &str = "[labels]\nteam = 'x-team'";

const FAST: [(&str, &str); 2] =
    [("OTEL_METRIC_EXPORT_INTERVAL", "50"), ("OTEL_BSP_SCHEDULE_DELAY", "20")];
const ONLY_AT_EXIT: [(&str, &str); 2] =
    [("OTEL_METRIC_EXPORT_INTERVAL", "3600000"), ("OTEL_BSP_SCHEDULE_DELAY", "3600000")];

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Refuses the model `missing`, never answers for `queued`, and gives any other three tokens.
fn model() -> Simulator {
    Simulator::start(|request| {
        let body: Value = serde_json::from_slice(request.body()).unwrap();
        match body["model"].as_str().unwrap() {
            "missing" => Script::json(404, &json!({"error": {"type": "NotFoundError"}})),
            "queued" => Script::silent(),
            model => {
                let chat = Chat::new(model);
                let tokens = [chat.reasoning("a"), chat.content("b"), chat.content("c")];
                let gap = std::time::Duration::from_millis(1);
                let script = Script::sse().paced(gap, gap, tokens);
                script.send(chat.finish("stop")).send(chat.usage(12, 3)).send(Chat::DONE)
            }
        }
    })
    .unwrap()
}

fn launch(server: &Simulator) -> Launch {
    Launch::new(server.url())
}

fn launch_with_otlp(server: &Simulator, collector: &str, protocol: &str) -> Launch {
    launch(server).args(&["--otlp-endpoint", collector, "--otlp-protocol", protocol])
}

impl Launch {
    fn envs<'a>(self, variables: impl IntoIterator<Item = (&'a str, impl Display)>) -> Self {
        variables.into_iter().fold(self, |launch, (name, value)| launch.env(name, value))
    }
}

fn post(tap: &Streamtap, target: &str, headers: &[(&str, &str)], body: &Value) -> Peer {
    let headers = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
    let (headers, body) = (String::from_iter(headers), body.to_string());
    let mut client = tap.connect();
    client.send(format!("POST {target} HTTP/1.1\r\nHost: test\r\n{headers}"));
    client.send(format!("Content-Length: {}\r\n\r\n{body}", body.len()));
    client
}

fn start_chat(tap: &Streamtap, model: &str, headers: &[(&str, &str)]) -> Peer {
    post(tap, "/v1/chat/completions", headers, &json!({"model": model, "stream": true}))
}

/// Asks for a chat stream, and reads all of it.
fn chat_request(tap: &Streamtap, model: &str, headers: &[(&str, &str)]) {
    let status = start_chat(tap, model, headers).response().status();
    assert_eq!(status, if model == "missing" { 404 } else { 200 });
}
