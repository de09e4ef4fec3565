//! What is going wrong with the requests that are still open. Findings know only those that ended.

use serde::Serialize;

use crate::live::OpenRequest;
use crate::record::{Micros, Note, Phase};
use crate::stats::NoteHelp;
use crate::stats::units::{counted, time};

/// A wait this long is worth pointing out.
const LONG_WAIT: Micros = Micros::from_millis(10_000);
/// A whole reply can take long. This is the limit when none has come to go by.
const LONG_FIRST_REPLY: Micros = Micros::from_millis(30_000);
const CHECK_THE_SERVER: &str = "Check whether the server is overloaded, loading a model or hung.";

#[derive(Serialize)]
pub struct Alert {
    /// The filter of the list of open requests that shows them.
    phase: &'static str,
    summary: String,
    advice: &'static str,
}

/// `slowest_reply` is the longest time that a request of the period took to complete.
pub fn alerts(open: &[&OpenRequest], slowest_reply: Option<Micros>) -> Vec<Alert> {
    let reply_limit = slowest_reply.map_or(LONG_FIRST_REPLY, |it| (it + it).max(LONG_WAIT));
    let wait = |request: &OpenRequest, streaming, limit| {
        let progress = &request.progress;
        let is_waiting = !progress.finished && progress.phase == Phase::Waiting;
        Some(request.age)
            .filter(|&age| is_waiting && progress.streaming == streaming && age >= limit)
    };
    let silence = |request: &OpenRequest| {
        request.progress.last_output.filter(|_| request.stalled).map(|at| request.age.since(at))
    };
    let alert = |phase, state: &str, advice, length: &dyn Fn(&OpenRequest) -> Option<Micros>| {
        let lengths = Vec::from_iter(open.iter().filter_map(|request| length(request)));
        let longest = time(lengths.iter().max()?.micros() as f64);
        let requests = counted(lengths.len() as u64, "open request");
        let verb = if lengths.len() == 1 { "has" } else { "have" };
        Some(Alert {
            phase,
            summary: format!("{requests} {verb} {state} for up to {longest}."),
            advice,
        })
    };
    let alerts = [
        alert(
            "stalled",
            "been silent in mid-stream",
            NoteHelp::from(Note::Stalled).action,
            &silence,
        ),
        alert("waiting", "waited for a first token", CHECK_THE_SERVER, &|it| {
            wait(it, true, LONG_WAIT)
        }),
        alert("waiting", "waited for a reply that is not streamed", CHECK_THE_SERVER, &|it| {
            wait(it, false, reply_limit)
        }),
    ];
    alerts.into_iter().flatten().collect()
}
