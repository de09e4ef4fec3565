//! Fits the connection limit to the file descriptors that the process may have.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::config::Settings;

/// For the log, the collector, name lookups and the admin address.
const RESERVED: usize = 32;
/// A runtime's poller and its wakers.
const PER_THREAD: usize = 4;

/// macOS reports no hard limit, but refuses a soft one above its own maximum.
const FALLBACKS: [u64; 2] = [61_440, 10_240];

/// Raises the soft limit, and returns how many clients can be served: each needs two descriptors.
/// Past that a client is better refused at once than left waiting to be accepted.
pub fn connection_limit(settings: &Settings) -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else {
        return settings.limits.connections;
    };
    let raise =
        |&wanted: &u64| wanted > soft && setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).is_ok();
    let allowed = [hard].into_iter().chain(FALLBACKS).find(raise).unwrap_or(soft);
    let spare = usize::try_from(allowed).unwrap_or(usize::MAX);
    let spare = spare.saturating_sub(RESERVED + PER_THREAD * settings.threads);
    settings.limits.connections.min(spare / 2).max(1)
}
