//! The demo's simulated model server and clients. The proxy between them is the real one.

mod agents;
mod cache;
mod completion;
mod engine;
mod model;
mod scenario;
mod server;
#[cfg(test)]
mod tests;
mod traffic;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use crate::config::{Label, LabelSource, Settings};
use crate::simulate::Simulator;

pub use traffic::TrafficGenerator;

/// The simulated clients leave at once, so only the user's own request can be open by then.
const MAX_DRAIN: Duration = Duration::from_secs(1);

pub fn start_model_server() -> io::Result<Simulator> {
    let server = server::ModelServer::default();
    Simulator::without_history(move |request| server.respond(request))
}

pub fn adjust_settings(settings: &mut Settings) {
    settings.shutdown.drain = settings.shutdown.drain.min(MAX_DRAIN);
    if settings.labels.is_empty() {
        let values = traffic::TEAMS.map(String::from).into();
        settings.labels.push(Label {
            name: "team".into(),
            source: LabelSource::Request,
            metrics: true,
            header: agents::TEAM_HEADER,
            values,
        });
    }
}

/// What to tell the user once the proxy listens at `address`.
pub fn welcome_message(address: SocketAddr, duration: Option<Duration>) -> String {
    let until = duration.map_or("until Ctrl-C".into(), |duration| {
        format!("for {}", humantime::format_duration(duration))
    });
    let body = format!(
        r#"{{"model":"{}","messages":[{{"role":"user","content":"Hi"}}],"stream":true}}"#,
        model::REASONER.name
    );
    format!(
        "The models and the traffic are simulated; the proxy and its measuring are real.\n\
         The demo runs {until}, and then prints its findings. `streamtap top` shows them as\n\
         they come. Send a request of your own:\n\n  \
         curl -N http://{address}/v1/chat/completions -H 'content-type: application/json' \
         -d '{body}'\n\n"
    )
}

pub const NEXT_STEPS: &str = "\
To measure a program or a server of your own:
  streamtap run -- python agent.py
  streamtap serve --upstream localhost:8000 --log requests.jsonl";
