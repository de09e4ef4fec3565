//! The time and memory that `report`, `export` and `what-if` take for large logs.

use std::io::{BufWriter, Write};
use std::time::Instant;

use streamtap::unstable::record::{
    KeyedHash, Prefix, PrefixHashes, PrefixVerdict, Session, SessionSource, SpanId,
};

use super::merging::sidecar;
use super::*;

const TURNS: u64 = 8;
/// The most that a report may take, whatever the size of its logs.
const REPORT_MIB: u64 = 256;
/// The same when it joins the logs of several processes.
const JOIN_MIB: u64 = 512;
/// What an export may take beyond that.
const EXPORT_BYTES_PER_RECORD: u64 = 300;
const WHAT_IF_BYTES_PER_RECORD: u64 = 1000;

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

fn create(logs: &Logs, name: &str) -> BufWriter<File> {
    BufWriter::new(File::create(logs.0.path().join(name)).unwrap())
}

fn append(file: &mut impl Write, record: &Record) {
    serde_json::to_writer(&mut *file, record).unwrap();
    file.write_all(b"\n").unwrap();
}

fn write_records(logs: &Logs, name: &str, records: impl Iterator<Item = Record>) {
    let mut file = create(logs, name);
    records.for_each(|record| append(&mut file, &record));
    file.flush().unwrap();
}

fn record_count(default: u64) -> u64 {
    std::env::var("STREAMTAP_RECORDS").map_or(default, |n| n.parse().unwrap())
}

/// Sessions of eight turns, on two models and two builds. With several `sidecars`, the turns go to
/// each in turn and have hashes, so that a report must join them.
fn write_log(files: &mut [BufWriter<File>], records: u64, sidecars: u64) {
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
            request_model: Some(format!("model-{}", session / 2 % 2).into()),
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
        append(&mut files[n as usize % files.len()], &record);
    }
    files.iter_mut().for_each(|file| file.flush().unwrap());
}

/// Runs a command to its end, and returns the highest resident memory that Linux reported for it.
fn peak_bytes(logs: &Logs, subcommand: &str, arguments: &str, status: i32) -> u64 {
    let (mut command, started) = (logs.command(subcommand, arguments), Instant::now());
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut peak_kib = 0;
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok());
        peak_kib = kib.unwrap_or(peak_kib);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(child.wait().unwrap().code(), Some(status), "{command:?}");
    println!("{:>7.1?} {:>5} MiB  {subcommand} {arguments}", started.elapsed(), peak_kib >> 10);
    assert!(peak_kib > 0);
    peak_kib << 10
}

#[test]
#[ignore = "writes 3 GB of logs; run it in a release build, with --nocapture"]
fn a_million_records_stay_within_the_stated_memory() {
    let records = record_count(1_000_000);
    let logs = Logs::new([]);
    for (name, sidecars) in [("log", 1), ("sidecars", 4)] {
        let path = logs.0.path().join(name);
        write_log(&mut [create(&logs, name)], records, sidecars);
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
        let bytes = peak_bytes(&logs, subcommand, arguments, 0);
        let growth = if subcommand == "export" { records * EXPORT_BYTES_PER_RECORD } else { 0 };
        let most = if arguments.starts_with("sidecars") { JOIN_MIB } else { REPORT_MIB };
        assert!(bytes <= (most << 20) + growth);
    }
    let bytes = peak_bytes(&logs, "what-if", "log --cache-tokens 1M --replicas 4", 0);
    assert!(bytes <= records.max(1_000_000) * WHAT_IF_BYTES_PER_RECORD);
}

#[test]
#[ignore = "writes 4 GB of logs; run it in a release build, with --nocapture"]
fn ten_long_logs_are_joined_within_the_stated_memory() {
    let logs = Logs::new([]);
    let names: Vec<_> = (0..10).map(|n| n.to_string()).collect();
    let mut files: Vec<_> = names.iter().map(|name| create(&logs, name)).collect();
    write_log(&mut files, record_count(2_000_000), 10);
    assert!(peak_bytes(&logs, "report", &names.join(" "), 0) < JOIN_MIB << 20);
}

#[test]
#[ignore = "writes 800 MB of logs; run it in a release build"]
fn the_end_of_long_logs_is_joined() {
    let logs = Logs::new([]);
    write_records(&logs, "a", sidecar(0, 260_000));
    write_records(&logs, "b", sidecar(1, 260_000));
    let report = logs.json(&format!("a b --since {}", request(4 * 255_000, 0).start));
    assert_eq!(report["overall"]["requests"], 10_000);
    assert_eq!(report["prefix_cache"]["missed_tokens"], 5000 * 8000);
    assert_eq!(report["findings"][0]["kind"], "other_replica");
}

#[test]
#[ignore = "writes 150 MB of logs; run it in a release build"]
fn json_says_that_sessions_are_left_out() {
    let logs = Logs::new([]);
    write_records(&logs, "log", sidecar(0, 100_007));
    let Output { stdout, stderr, .. } = logs.run("log --sessions --json");
    assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["unlisted_requests"]["sessions"], 7);
    assert!(stderr.contains("Only the first 100,000 sessions are listed"), "{stderr}");
}

#[test]
#[ignore = "writes 150 MB of logs; run it in a release build, with --nocapture"]
fn the_longest_lists_stay_within_the_stated_memory() {
    let (logs, mut rng) = (Logs::new([]), fastrand::Rng::with_seed(1));
    for name in ["log", "old"] {
        let records = (0..55_000).map(|n| Record {
            request_model: Some(format!("model-{}", n % 1100).into()),
            ..request(n, rng.u64(50..900))
        });
        write_records(&logs, name, records);
    }
    for (arguments, status) in [
        ("log --baseline old --json", 0),
        ("log --slowest 20000 --json", 0),
        ("log --slowest 20000", 0),
        ("log --slowest 100000 --json", 2),
    ] {
        assert!(peak_bytes(&logs, "report", arguments, status) <= REPORT_MIB << 20);
    }
}

#[test]
#[ignore = "writes 500 MB of logs; run it in a release build, with --nocapture"]
fn a_perfetto_trace_is_refused_before_it_outgrows_the_stated_memory() {
    const MOST: u64 = 400_000;
    let logs = Logs::new([]);
    write_records(&logs, "log", steady(MOST + 1, 100));
    let all_that_fit = format!("--until {}", request(MOST, 0).start);
    for (filter, status) in [("--output trace", 2), (&all_that_fit, 0)] {
        let bytes = peak_bytes(&logs, "export", &format!("log --format perfetto {filter}"), status);
        assert!(bytes <= (REPORT_MIB << 20) + MOST * EXPORT_BYTES_PER_RECORD);
    }
    assert!(!logs.0.path().join("trace").exists());
}
