//! One contender under one load.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use nix::unistd::Pid;
use streamtap::unstable::record::{Micros, Outcome};
use tempfile::TempDir;

use crate::common::{self, Process};
use crate::contender::{Contender, RunningProxy};
use crate::load::Load;
use crate::profile::{Arrival, LoadProfile};

/// What a CPU limit does to a container: stopped for 20 ms in every 45.
const THROTTLE_PERIOD: u128 = 45;
const THROTTLE_PAUSE: u128 = 20;

/// Times are in µs and memory in KiB. What does not apply is not finite.
pub struct RunResult {
    pub events_per_second: f64,
    pub cpu_per_event: f64,
    pub latency_p50: f64,
    pub latency_p99: f64,
    pub request_delay_p50: f64,
    pub request_delay_p99: f64,
    pub memory_per_stream: f64,
    pub errors: TimingErrors,
}

/// How far streamtap's records are from the times really sent, one sample a request.
#[derive(Default)]
pub struct TimingErrors {
    pub ttft: Vec<f64>,
    pub gap: Vec<f64>,
    pub worst_gap: Vec<f64>,
}

/// A contender that has been started and warmed up.
pub struct Run {
    dir: TempDir,
    profile: LoadProfile,
    load: Load,
    proxy: RunningProxy,
    idle_memory: f64,
    first_request: usize,
    cpu_before: f64,
    length: Duration,
}

impl Run {
    pub fn start(contender: Contender, profile: LoadProfile) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut load = Load::new(profile);
        pin_to(0);
        let proxy = contender.start(load.address, profile, dir.path());
        pin_to(1);
        // A router asks its upstream questions before it serves.
        common::wait_for(contender.name(), || {
            load.answer_probes();
            contender.is_ready(proxy.address).then_some(())
        });
        let idle_memory = proxy.figure(Process::memory);
        while !load.all_streams_started() {
            load.run(proxy.address, Duration::from_millis(100), |_| {});
        }
        load.run(proxy.address, Duration::from_secs(1), |_| {});
        load.latencies.clear();
        load.request_delays.clear();
        let (first_request, cpu_before) = (load.send_times.len(), proxy.figure(cpu_time));
        proxy.admin.into_iter().for_each(|admin| load.scrape(admin));
        let length = Duration::ZERO;
        Self { dir, profile, load, proxy, idle_memory, first_request, cpu_before, length }
    }

    pub fn measure(&mut self, length: Duration) {
        let throttled = self.proxy.process.as_ref().filter(|_| self.profile.is_throttled);
        let (start, mut stopped) = (Instant::now(), false);
        self.load.run(self.proxy.address, length, |now| {
            let stop = (now - start).as_millis() % THROTTLE_PERIOD < THROTTLE_PAUSE;
            if let Some(process) = throttled.filter(|_| stop != stopped) {
                process.signal(if stop { SIGSTOP } else { SIGCONT });
                stopped = stop;
            }
        });
        throttled.into_iter().for_each(|process| process.signal(SIGCONT));
        self.length += length;
    }

    /// What the runs cost. All are read before any is stopped.
    pub fn finish(runs: Vec<Self>) -> Vec<RunResult> {
        let costs = Vec::from_iter(runs.iter().map(Self::costs));
        runs.into_iter()
            .zip(costs)
            .map(|(run, it)| RunResult { errors: run.stop(), ..it })
            .collect()
    }

    fn costs(&self) -> RunResult {
        let cpu = self.proxy.figure(cpu_time) - self.cpu_before;
        let memory = match self.profile.arrival {
            Arrival::AtOnce => self.proxy.figure(Process::peak_memory),
            Arrival::Spread | Arrival::InStep => self.proxy.figure(Process::memory),
        };
        let micros =
            |times: &[Duration]| times.iter().map(|it| it.as_secs_f64() * 1e6).collect::<Vec<_>>();
        let (mut latencies, mut request_delays) =
            (micros(&self.load.latencies), micros(&self.load.request_delays));
        RunResult {
            events_per_second: latencies.len() as f64 / self.length.as_secs_f64(),
            cpu_per_event: cpu / latencies.len() as f64,
            latency_p50: percentile(&mut latencies, 50),
            latency_p99: percentile(&mut latencies, 99),
            request_delay_p50: percentile(&mut request_delays, 50),
            request_delay_p99: percentile(&mut request_delays, 99),
            memory_per_stream: (memory - self.idle_memory) / self.profile.streams as f64,
            errors: TimingErrors::default(),
        }
    }

    fn stop(mut self) -> TimingErrors {
        // Dropping the load closes the collector too, so streamtap does not wait for it.
        let send_times = std::mem::take(&mut self.load.send_times);
        drop(self.load);
        let Some(process) = self.proxy.process.as_mut().filter(|_| self.proxy.admin.is_some())
        else {
            return TimingErrors::default();
        };
        assert!(process.stop());
        let log = self.dir.path().join("requests.jsonl");
        timing_errors(&log, &send_times, self.first_request, self.profile.streams)
    }
}

fn timing_errors(
    log: &Path,
    send_times: &[crate::load::SendTimes],
    first_request: usize,
    streams: usize,
) -> TimingErrors {
    let mut errors = TimingErrors::default();
    let off = |measured: Option<Micros>, real: Duration| {
        (measured.unwrap().micros() as f64 - real.as_secs_f64() * 1e6).abs()
    };
    let mut records = 0;
    for (number, record) in common::numbered_records(log) {
        records += 1;
        let sent_at = &send_times[number];
        if number >= first_request && record.outcome == Outcome::Completed && sent_at.tokens > 1 {
            assert_eq!(record.output_events, Some(sent_at.tokens as u64), "a token went uncounted");
            errors.ttft.push(off(record.ttft_ms, sent_at.first.unwrap() - sent_at.request));
            errors.gap.push(off(record.reasoning_ms, sent_at.first_gap));
            errors.worst_gap.push(off(record.itl_ms.map(|gaps| gaps.max), sent_at.worst_gap));
        }
    }
    // Dropping records would save CPU. Only the requests that were open at the end may be missing.
    assert!(records + streams >= send_times.len(), "{records} records of {}", send_times.len());
    errors
}

pub fn percentile(samples: &mut [f64], percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

/// Time on a core, user and kernel, over all threads, in µs.
fn cpu_time(process: &Process) -> f64 {
    let threads = fs::read_dir(process.proc("task")).unwrap().flatten();
    let stats = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
    stats.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e3).sum()
}

/// Moves this thread, and the processes that it starts, to one of the cores it may use.
fn pin_to(nth: usize) {
    static CORES: LazyLock<Vec<usize>> = LazyLock::new(|| {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
        (0..CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap()).collect()
    });
    let mut only = CpuSet::new();
    only.set(*CORES.get(nth).expect("this benchmark needs two cores")).unwrap();
    sched_setaffinity(Pid::from_raw(0), &only).unwrap();
}
