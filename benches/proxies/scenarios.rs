//! The loads, and the table that each one prints.

use std::time::Duration;

use clap::Parser;

use crate::common;
use crate::contender::Contender::{
    self, Direct, HaProxy, LiteLlm, Nginx, OtherBuild, Smg, Streamtap, UserClock, VllmRouter,
};
use crate::profile::{Arrival, ClientProtocol, LoadProfile, Reply};
use crate::run::{Run, RunResult, TimingErrors, percentile};

const BASE: LoadProfile = LoadProfile {
    streams: 1000,
    events_per_second: 20_000,
    burst: 1,
    tokens: 64,
    prompt_bytes: 4000,
    protocol: ClientProtocol::Http1,
    reply: Reply::Stream,
    arrival: Arrival::Spread,
    is_throttled: false,
};
const PEERS: &[Contender] = &[Nginx, HaProxy, Streamtap];
const SCALE: LoadProfile = LoadProfile { streams: 500, prompt_bytes: 20_000, ..BASE };

const SCENARIOS: &[(&str, LoadProfile, &[Contender])] = &[
    ("base", BASE, &[Direct, Nginx, HaProxy, Streamtap]),
    ("routers", BASE, &[Nginx, VllmRouter, Smg, Streamtap]),
    // About what LiteLLM can carry on one core.
    (
        "gateway",
        LoadProfile { streams: 20, events_per_second: 400, ..BASE },
        &[Nginx, LiteLlm, Streamtap],
    ),
    ("bursts", LoadProfile { burst: 20, ..BASE }, PEERS),
    ("prompts", LoadProfile { prompt_bytes: 200_000, ..BASE }, PEERS),
    ("tls", LoadProfile { protocol: ClientProtocol::Http1OverTls, ..BASE }, PEERS),
    ("waiting", LoadProfile { reply: Reply::Never, prompt_bytes: 200_000, ..BASE }, PEERS),
    ("http2", LoadProfile { protocol: ClientProtocol::Http2, ..BASE }, PEERS),
    ("small", LoadProfile { streams: 32, prompt_bytes: 200, reply: Reply::Whole, ..BASE }, PEERS),
    ("turnover", LoadProfile { arrival: Arrival::InStep, ..BASE }, PEERS),
    ("connections", LoadProfile { streams: 5000, arrival: Arrival::AtOnce, ..BASE }, PEERS),
    // Half the load, so that the time between two stops is enough to catch up.
    (
        "throttled",
        LoadProfile { streams: 500, events_per_second: 10_000, is_throttled: true, ..BASE },
        &[Streamtap, UserClock],
    ),
    ("scale", SCALE, &[Streamtap]),
    ("scale-streams", LoadProfile { streams: 5000, ..SCALE }, &[Streamtap]),
    ("scale-prompts", LoadProfile { prompt_bytes: 200_000, ..SCALE }, &[Streamtap]),
    ("scale-replies", LoadProfile { tokens: 640, ..SCALE }, &[Streamtap]),
];

#[derive(Parser)]
struct Options {
    /// The scenarios to run; all by default
    #[arg(value_parser = SCENARIOS.iter().map(|it| it.0).collect::<Vec<_>>())]
    scenarios: Vec<String>,
    /// Runs of each contender
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The measured length of a run
    #[arg(long, default_value_t = 6)]
    seconds: u64,
    /// Starts the contenders together, and has them take turns of this many milliseconds. That evens
    /// out a noisy machine, but an open stream sees the others' turns as a pause
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..))]
    turns: Option<u64>,
    /// Adds another build of streamtap as a contender
    #[arg(long, value_name = "PATH")]
    with: Vec<String>,
    /// Leaves a contender out
    #[arg(long)]
    without: Vec<String>,
    /// Given by `cargo bench`, and not by `cargo test --benches`
    #[arg(long, hide = true)]
    bench: bool,
}

pub fn main() {
    let options: &Options = Box::leak(Options::parse().into());
    common::raise_file_limit();
    for &(name, profile, contenders) in SCENARIOS {
        if !options.bench
            || !(options.scenarios.is_empty() || options.scenarios.iter().any(|it| it == name))
        {
            continue;
        }
        let LoadProfile { streams, events_per_second, burst, tokens, prompt_bytes, .. } = profile;
        println!(
            "\n{name}: {streams} streams, {events_per_second} events/s in bursts of {burst}, \
            {tokens} tokens a reply, prompts of {prompt_bytes} bytes"
        );
        let mut results: Vec<(Contender, Vec<RunResult>)> = Vec::new();
        for contender in
            contenders.iter().copied().chain(options.with.iter().map(|it| OtherBuild(it)))
        {
            if !contender.is_installed() {
                println!("{} is not installed, and is skipped", contender.name());
            } else if !options.without.iter().any(|it| it == contender.name()) {
                results.push((contender, Vec::new()));
            }
        }
        let together = if options.turns.is_some() { results.len().max(1) } else { 1 };
        let length = options.seconds * 1000;
        let turn = options.turns.unwrap_or(length);
        for _ in 0..options.rounds {
            for group in results.chunks_mut(together) {
                let mut runs = Vec::from_iter(group.iter().map(|it| Run::start(it.0, profile)));
                for _ in 0..length.div_ceil(turn) {
                    runs.iter_mut().for_each(|run| run.measure(Duration::from_millis(turn)));
                }
                group.iter_mut().zip(Run::finish(runs)).for_each(|(it, run)| it.1.push(run));
            }
        }
        print_costs(&results);
        print_errors(&results);
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    percentile(&mut values.collect::<Vec<_>>(), 50)
}

fn cell(value: f64, decimals: usize) -> String {
    if value.is_finite() { format!("{value:>11.decimals$}") } else { format!("{:>11}", "-") }
}

fn print_costs(results: &[(Contender, Vec<RunResult>)]) {
    let nginx = results.iter().find(|(it, _)| *it == Nginx).map_or(&[][..], |(_, runs)| runs);
    let titles = [
        "events/s",
        "CPU µs",
        "nginx = 1",
        "p50 µs",
        "nginx = 1",
        "p99 µs",
        "start p50",
        "start p99",
        "KiB/stream",
        "nginx = 1",
    ];
    println!("{:21}{}", "", titles.map(|title| format!("{title:>11}")).concat());
    for (contender, runs) in results {
        let of = |figure: fn(&RunResult) -> f64| median(runs.iter().map(figure));
        // Each run is set against nginx's run of the same round.
        let ratio = |figure: fn(&RunResult) -> f64| {
            median(runs.iter().zip(nginx).map(|(own, peer)| figure(own) / figure(peer)))
        };
        let cells = [
            cell(of(|it| it.events_per_second), 0),
            cell(of(|it| it.cpu_per_event), 2),
            cell(ratio(|it| it.cpu_per_event), 2),
            cell(of(|it| it.latency_p50), 1),
            cell(ratio(|it| it.latency_p50), 2),
            cell(of(|it| it.latency_p99), 0),
            cell(of(|it| it.request_delay_p50), 0),
            cell(of(|it| it.request_delay_p99), 0),
            cell(of(|it| it.memory_per_stream), 1),
            cell(ratio(|it| it.memory_per_stream), 2),
        ];
        println!("{:21}{}", contender.name(), cells.concat());
    }
}

fn print_errors(results: &[(Contender, Vec<RunResult>)]) {
    for (contender, runs) in results {
        let print = |what: &str, kind: fn(&TimingErrors) -> &Vec<f64>| {
            let mut all: Vec<f64> =
                runs.iter().flat_map(|run| kind(&run.errors)).copied().collect();
            if !all.is_empty() {
                let [p50, p90, p99] = [50, 90, 99].map(|percent| percentile(&mut all, percent));
                let (name, count) = (contender.name(), all.len());
                println!(
                    "{name}: error of {what} in µs: p50 {p50:.0}, p90 {p90:.0}, p99 {p99:.0} ({count} requests)"
                );
            }
        };
        print("TTFT", |errors| &errors.ttft);
        print("a gap", |errors| &errors.gap);
        print("the worst gap", |errors| &errors.worst_gap);
    }
}
