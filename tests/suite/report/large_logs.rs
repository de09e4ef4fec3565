//! The time and memory that `report` and `export` take for a million records.

use std::io::{BufWriter, Write};
use std::time::Instant;

use streamtap::unstable::record::{
    KeyedHash, Prefix, PrefixHashes, PrefixVerdict, Session, SessionSource, SpanId,
};

use super::*;

const TURNS: u64 = 8;
/// The most that a report may take, whatever the size of its logs.
const REPORT_MIB: u64 = 256;
/// What joining the logs of several processes may add to that.
const JOIN_MIB: u64 = 512;
/// What an export may take beyond that.
const EXPORT_BYTES_PER_RECORD: u64 = 300;

/// A long prompt's hashes. Most of its starts are new, which is what costs a join the most.
fn hashes(session: u64, turn: u64) -> PrefixHashes {
    let own = |number: u64| KeyedHash(session << 16 | 1 << 15 | number);
    let turns = || (turn.saturating_sub(3)..=turn).rev();
    let shared = (0..4).map(KeyedHash);
    let starts =
        turns().chain((0..12).map(|start| 1000 + 12 * turn + start)).map(own).chain(shared);
    PrefixHashes {
        tools: KeyedHash(1),
        system: KeyedHash(2),
        conversation: turns().map(|turn| own(200 + turn)).collect(),
        starts: starts.zip((0..=1000).rev().step_by(50)).collect(),
    }
}

/// Sessions of eight turns, on two models and two builds. With several `sidecars`, the turns go to
/// each in turn and have hashes, so that a report must join them.
fn write_log(path: &std::path::Path, records: u64, sidecars: u64) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut previous: Option<(SpanId, u64)> = None;
    for n in 0..records {
        let (session, turn) = (n / TURNS, n % TURNS);
        let (parent, shared) = previous.filter(|_| turn > 0).unzip();
        let input = shared.unwrap_or(1000) + rng.u64(100..2000);
        let verdict = if turn > 0 { PrefixVerdict::Reused } else { PrefixVerdict::New };
        let record = Record {
            proxy: ["current", "candidate"][session as usize % 2].into(),
            instance: format!("sidecar-{}", n % sidecars).into(),
            pid: Some(1),
            request_model: Some(format!("model-{}", session / 2 % 2)),
            input_tokens: Some(input),
            cached_input_tokens: shared.or(Some(0)),
            in_flight: rng.u32(1..64),
            session: Some(Session {
                id: format!("session-{session}").into(),
                source: SessionSource::Header,
                thread: None,
                turn: turn as u32 + 1,
                previous_span_id: parent,
                think_ms: parent.map(|_| Micros::from_millis(1000)),
            }),
            prefix: Some(Prefix {
                reusable_tokens: shared.or(Some(0)),
                shared_with: parent,
                hashes: (sidecars > 1).then(|| hashes(session, turn).into()),
                ..Prefix::new(verdict)
            }),
            ..request(2 * n, rng.u64(50..500))
        };
        previous = Some((record.span_id, input));
        serde_json::to_writer(&mut file, &record).unwrap();
        file.write_all(b"\n").unwrap();
    }
    file.flush().unwrap();
}

/// Runs a command to its end, and returns the highest resident memory that Linux reported for it.
fn peak_bytes(mut command: Command) -> u64 {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut peak_kib = 0;
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok());
        peak_kib = kib.unwrap_or(peak_kib);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success(), "{command:?}");
    peak_kib << 10
}

#[test]
#[ignore = "writes 3 GB of logs; run it in a release build, with --nocapture"]
fn a_million_records_stay_within_the_stated_memory() {
    let records = std::env::var("STREAMTAP_RECORDS").map_or(1_000_000, |n| n.parse().unwrap());
    let logs = Logs::new([]);
    for (name, sidecars) in [("log", 1), ("sidecars", 4)] {
        let path = logs.0.path().join(name);
        write_log(&path, records, sidecars);
        println!("{name}: {records} records, {} MB", path.metadata().unwrap().len() / 1_000_000);
    }
    for (subcommand, arguments) in [
        ("report", "log"),
        ("report", "log --slo ttft.p95<1s --slo-by model --html page"),
        ("report", "log --baseline-where proxy=current --max-regression 10%"),
        ("report", "log --sessions"),
        ("report", "sidecars"),
        ("report", "sidecars --sessions"),
        ("export", "log --format mooncake"),
        ("export", "log --format weka"),
        ("export", "sidecars --format weka"),
    ] {
        let started = Instant::now();
        let bytes = peak_bytes(logs.command(subcommand, arguments));
        println!("{:>7.1?} {:>5} MiB  {subcommand} {arguments}", started.elapsed(), bytes >> 20);
        let growth = if subcommand == "export" { records * EXPORT_BYTES_PER_RECORD } else { 0 };
        let join = if arguments.starts_with("sidecars") { JOIN_MIB } else { 0 };
        assert!(bytes > 0 && bytes <= ((REPORT_MIB + join) << 20) + growth);
    }
}
