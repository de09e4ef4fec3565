//! Measures how promptly each forwarding thread starts new work.
//!
//! The probes come from a thread of their own, so that a forwarding thread that is stuck still
//! shows.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// Prometheus's default scrape interval, so that no scraper misses a peak.
const WINDOW: Duration = Duration::from_secs(60);
/// Far above any delay from load or a CPU limit, which a restart would only make worse.
pub const STUCK_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct LagMonitor {
    threads: Vec<(Handle, Mutex<ThreadLag>)>,
}

#[derive(Default)]
struct ThreadLag {
    /// A thread has one probe at a time, so they do not pile up behind one that is stuck.
    probe: Option<Probe>,
    /// When each probe of the last `WINDOW` was collected, and its lag.
    samples: VecDeque<(Instant, Duration)>,
}

struct Probe {
    /// When it should have been sent. Counting from here includes a pause of the whole process.
    due: Instant,
    ran_at: Arc<OnceLock<Instant>>,
    task: JoinHandle<()>,
}

impl Probe {
    fn send(thread: &Handle, due: Instant) -> Self {
        let ran_at = Arc::new(OnceLock::new());
        let slot = ran_at.clone();
        let task = thread.spawn(async move {
            slot.get_or_init(Instant::now);
        });
        Self { due, ran_at, task }
    }

    fn lag(&self, now: Instant) -> Duration {
        // A task that ended without running was dropped by a runtime that has shut down.
        let fallback = if self.task.is_finished() { self.due } else { now };
        self.ran_at.get().unwrap_or(&fallback).saturating_duration_since(self.due)
    }
}

impl LagMonitor {
    /// Probes the threads until the monitor is dropped.
    pub fn start(threads: impl IntoIterator<Item = Handle>) -> io::Result<Arc<Self>> {
        let monitor = Arc::new(Self::new(threads));
        let weak = Arc::downgrade(&monitor);
        std::thread::Builder::new().name("lag-monitor".into()).spawn(move || {
            loop {
                let due = Instant::now() + PROBE_INTERVAL;
                std::thread::sleep(PROBE_INTERVAL);
                let Some(monitor) = weak.upgrade() else { return };
                monitor.probe(due);
            }
        })?;
        Ok(monitor)
    }

    pub fn new(threads: impl IntoIterator<Item = Handle>) -> Self {
        Self { threads: threads.into_iter().map(|thread| (thread, Mutex::default())).collect() }
    }

    /// Collects the probes that have run, and sends new ones in their place.
    pub fn probe(&self, due: Instant) {
        for (thread, state) in &self.threads {
            let mut state = lock(state);
            if let Some(probe) = state.probe.take_if(|probe| probe.task.is_finished()) {
                state.samples.push_back((due, probe.lag(due)));
            }
            while state.samples.pop_front_if(|(at, _)| *at + WINDOW < due).is_some() {}
            state.probe.get_or_insert_with(|| Probe::send(thread, due));
        }
    }

    /// Each thread's worst lag in the last minute, including a probe that is still waiting.
    pub fn worst_lags(&self, now: Instant) -> impl Iterator<Item = Duration> {
        self.threads.iter().map(move |(_, state)| {
            let state = lock(state);
            let latest = state.probe.as_ref().map(|probe| probe.lag(now));
            state.samples.iter().map(|&(_, lag)| lag).chain(latest).max().unwrap_or_default()
        })
    }

    /// The index of a thread that has left a probe waiting for `STUCK_AFTER`.
    pub fn stuck_thread(&self, now: Instant) -> Option<usize> {
        let is_stuck = |probe: &Probe| !probe.task.is_finished() && probe.lag(now) >= STUCK_AFTER;
        self.threads.iter().position(|(_, state)| lock(state).probe.as_ref().is_some_and(is_stuck))
    }
}

fn lock(state: &Mutex<ThreadLag>) -> MutexGuard<'_, ThreadLag> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use tokio::runtime::{Builder, Runtime};

    use super::*;

    /// It runs its tasks only inside `run_tasks`.
    fn paused_thread() -> Runtime {
        Builder::new_current_thread().build().unwrap()
    }

    fn run_tasks(thread: &Runtime) {
        thread.block_on(thread.spawn(async {})).unwrap();
    }

    #[test]
    fn a_thread_that_runs_no_task_is_stuck_until_it_does() {
        let threads = [paused_thread(), paused_thread()];
        let monitor = LagMonitor::new(threads.iter().map(|thread| thread.handle().clone()));
        let start = Instant::now();
        monitor.probe(start);
        run_tasks(&threads[0]);

        assert_eq!(monitor.stuck_thread(start + STUCK_AFTER / 2), None);
        let later = start + Duration::from_hours(1);
        monitor.probe(later);
        assert_eq!(monitor.stuck_thread(later), Some(1));
        assert_eq!(monitor.worst_lags(later).last(), Some(Duration::from_hours(1)));
        run_tasks(&threads[1]);
        assert_eq!(monitor.stuck_thread(later), None);
    }

    #[test]
    fn a_peak_shows_for_a_minute() {
        let thread = paused_thread();
        let monitor = LagMonitor::new([thread.handle().clone()]);
        let worst_after_probe = |due| {
            monitor.probe(due);
            run_tasks(&thread);
            monitor.worst_lags(due).next().unwrap()
        };
        let peak = worst_after_probe(Instant::now() - Duration::from_secs(2));
        assert!(peak >= Duration::from_secs(2));
        // Probes that are due in the future have no lag.
        let later = Instant::now() + Duration::from_hours(1);
        assert_eq!(worst_after_probe(later), peak);
        assert_eq!(worst_after_probe(later + WINDOW), peak);
        assert_eq!(worst_after_probe(later + WINDOW + PROBE_INTERVAL), Duration::ZERO);
    }

    #[test]
    fn a_thread_that_was_shut_down_has_no_lag() {
        let thread = paused_thread();
        let monitor = LagMonitor::new([thread.handle().clone()]);
        let start = Instant::now();
        monitor.probe(start);
        drop(thread);
        assert_eq!(monitor.worst_lags(start + WINDOW).next(), Some(Duration::ZERO));
        assert_eq!(monitor.stuck_thread(start + WINDOW), None);
    }
}
