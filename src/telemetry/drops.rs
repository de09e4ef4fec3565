//! Counts what did not reach a sink, and warns about it at a limited rate.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::names::{reason, sink};
use crate::batch_queue::PushError;
use crate::logging;
use crate::throttle::Throttle;

pub const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// A sink's name and a reason.
pub type DropKey = (&'static str, &'static str);

#[derive(Default)]
pub struct DropCounters(Mutex<BTreeMap<DropKey, DropCount>>);

struct DropCount {
    count: u64,
    warnings: Throttle,
}

impl DropCounters {
    /// Starts these counters at 0, because Prometheus sees no increase in a series' first sample.
    pub fn register(&self, sink: &'static str, reasons: &[&'static str]) {
        for reason in reasons {
            self.add((sink, reason), 0);
        }
    }

    /// Counts without a warning.
    pub fn add(&self, cause: DropKey, count: u64) {
        let fresh = || DropCount { count: 0, warnings: Throttle::new(WARNING_INTERVAL) };
        self.lock().entry(cause).or_insert_with(fresh).count += count;
    }

    pub fn add_and_warn(&self, cause: DropKey, count: u64, message: impl Display) {
        self.add(cause, count);
        let due =
            self.lock().get(&cause).filter(|entry| entry.warnings.allow()).map(|entry| entry.count);
        if let Some(total) = due {
            tracing::warn!("{message} ({total} dropped so far; requests are not affected)");
        }
    }

    pub fn add_push_error(&self, sink: &'static str, error: PushError, consumer: &str) {
        match error {
            PushError::Full => {
                let message = format_args!("{consumer} is not keeping up");
                self.add_and_warn((sink, reason::QUEUE_FULL), 1, message);
            }
            PushError::Closed => self.add((sink, reason::SHUTDOWN), 1),
        }
    }

    pub fn totals(&self) -> Vec<(DropKey, u64)> {
        let mut totals: Vec<_> =
            self.lock().iter().map(|(&cause, entry)| (cause, entry.count)).collect();
        let (refused, failed) = logging::dropped_lines();
        totals.push(((sink::DIAGNOSTICS, reason::QUEUE_FULL), refused));
        totals.push(((sink::CONSOLE, reason::WRITE_FAILED), failed));
        totals
    }

    /// Logs the totals at shutdown, because the counters cannot be scraped after the process exits.
    pub fn log_totals(&self) {
        // A hint has already explained any signal that the backend does not support.
        let lost: Vec<_> = (self.totals().into_iter())
            .filter(|&((_, why), count)| count > 0 && why != reason::UNSUPPORTED)
            .map(|((sink, why), count)| format!("{count} for {sink} ({why})"))
            .collect();
        if !lost.is_empty() {
            tracing::warn!("telemetry dropped in this run: {}", lost.join(", "));
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<DropKey, DropCount>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
