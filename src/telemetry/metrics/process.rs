//! Metrics about the streamtap process itself.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use memory_stats::memory_stats;
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::sys::time::TimeValLike;
use opentelemetry::KeyValue;
use opentelemetry::metrics::Meter;

use super::observable::register_callback;
use crate::lag::LagMonitor;
use crate::telemetry::names::{MetricDefinition, attribute, metric};

/// What only exists once the proxy is forwarding, which is after the sinks have started.
pub struct ForwardingStats {
    pub tap_memory: Box<dyn Fn() -> usize + Send + Sync>,
    pub lag: Arc<LagMonitor>,
}

pub struct ProcessMetrics {
    started: SystemTime,
    forwarding: OnceLock<ForwardingStats>,
}

impl ProcessMetrics {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { started: SystemTime::now(), forwarding: OnceLock::new() })
    }

    pub fn observe_forwarding(&self, stats: ForwardingStats) {
        self.forwarding.get_or_init(|| stats);
    }

    pub fn register(self: &Arc<Self>, meter: &Meter) {
        // A value that cannot be read is left out.
        let add = |metric: MetricDefinition, read: fn(&Self) -> Option<f64>| {
            let this = self.clone();
            register_callback(meter, metric, move |observer| {
                if let Some(value) = read(&this) {
                    observer.observe(value, &[]);
                }
            });
        };
        add(metric::PROCESS_CPU, |_| cpu_time().map(|time| time.as_secs_f64()));
        add(metric::PROCESS_RESIDENT_MEMORY, |_| Some(memory_stats()?.physical_mem as f64));
        add(metric::PROCESS_VIRTUAL_MEMORY, |_| Some(memory_stats()?.virtual_mem as f64));
        add(metric::PROCESS_OPEN_FDS, |_| open_descriptors().map(|count| count as f64));
        add(metric::PROCESS_MAX_FDS, |_| Some(getrlimit(Resource::RLIMIT_NOFILE).ok()?.0 as f64));
        add(metric::PROCESS_START_TIME, |this| {
            Some(this.started.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64())
        });
        add(metric::TAP_MEMORY, |this| Some((this.forwarding.get()?.tap_memory)() as f64));

        let this = self.clone();
        register_callback(meter, metric::THREAD_LAG, move |observer| {
            let Some(stats) = this.forwarding.get() else { return };
            for (index, lag) in (0_i64..).zip(stats.lag.worst_lags(Instant::now())) {
                observer.observe(lag.as_secs_f64(), &[KeyValue::new(attribute::THREAD, index)]);
            }
        });
    }
}

fn cpu_time() -> Option<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF).ok()?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Some(Duration::from_micros(micros.try_into().ok()?))
}

fn open_descriptors() -> Option<usize> {
    // The listing includes the descriptor that it is read through.
    std::fs::read_dir("/dev/fd").ok()?.count().checked_sub(1)
}
