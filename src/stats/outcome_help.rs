//! Each outcome in plain words.

use serde::Serialize;

use crate::record::Outcome;

#[derive(Debug, Clone, Copy, Serialize)]
pub struct OutcomeHelp {
    meaning: &'static str,
    pub action: &'static str,
    error: bool,
}

impl From<Outcome> for OutcomeHelp {
    fn from(outcome: Outcome) -> Self {
        let (meaning, action) = match outcome {
            Outcome::Completed => ("The whole reply arrived.", ""),
            Outcome::Unreachable => (
                "streamtap could not connect to the upstream, which never saw the request.",
                "Check that the server is running, and that the upstream's host, port and scheme \
                 are right.",
            ),
            Outcome::Truncated => (
                "The upstream stopped before the reply was complete.",
                "Look in the server's log for a crash or restart, and check the timeouts of any \
                 proxy in between.",
            ),
            Outcome::StreamError => (
                "The upstream sent a success status and then reported an error.",
                "Look for the error in the server's log, and note that vLLM aborts open requests \
                 at shutdown unless --shutdown-timeout is above 0.",
            ),
            Outcome::HttpError => (
                "The upstream answered with an error status.",
                "The finding lists the statuses, and says what to check for the commonest.",
            ),
            Outcome::Malformed => (
                "The upstream sent a success status, but the body was not a model's reply.",
                "Check that the upstream is the model server, and not a login page or a gateway's \
                 default route.",
            ),
            Outcome::Timeout => (
                "One of streamtap's timeouts expired.",
                "See in the cause which side was silent, and raise that setting under [timeouts] \
                 if such waits are normal.",
            ),
            Outcome::Rejected => (
                "streamtap itself rejected the request.",
                "If the cause is a limit, raise it or add replicas, and otherwise check the \
                 client's HTTP.",
            ),
            Outcome::Aborted => (
                "The request was still open when streamtap finished shutting down.",
                "Lengthen the drain period if streams should have time to finish.",
            ),
            Outcome::Cancelled => (
                "The client disconnected before the reply was complete. This is not an error.",
                "If clients leave during a wait or a stall, compare their timeouts with the \
                 server's latency.",
            ),
            Outcome::Redirected => (
                "The upstream answered with a redirect, which was passed on. This is not an error.",
                "A client that follows it may bypass streamtap. Configure the redirect's target \
                 as the upstream.",
            ),
        };
        Self { meaning, action, error: outcome.is_error() }
    }
}
