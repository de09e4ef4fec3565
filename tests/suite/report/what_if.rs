//! `streamtap what-if`, and the gains that findings take from it.

use streamtap::unstable::record::{EngineCounts, EngineState, Prefix, PrefixVerdict};

use super::*;

const SESSIONS: usize = 8;

/// Conversations that take turns, and add 1,024 tokens each time. `is_served` says, by turn and
/// conversation, whether the server reused the previous turn.
fn conversations(is_served: impl Fn(usize, usize) -> bool) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    for (turn, session) in (0..6).flat_map(|turn| (0..SESSIONS).map(move |it| (turn, it))) {
        let previous = records.len().checked_sub(SESSIONS).map(|index| records[index].span_id);
        let reusable = 1024 * turn as u64;
        let cached = if is_served(turn, session) { reusable } else { 0 };
        let verdict = match previous {
            None => PrefixVerdict::New,
            Some(_) if cached > 0 => PrefixVerdict::Reused,
            Some(_) => PrefixVerdict::NotReused,
        };
        records.push(Record {
            input_tokens: Some(reusable + 1024),
            cached_input_tokens: Some(cached),
            prefix: Some(Prefix {
                reusable_tokens: Some(reusable),
                missed_tokens: Some(reusable - cached),
                shared_with: previous,
                ..Prefix::new(verdict)
            }),
            ..request(2 * records.len() as u64, (reusable + 1024 - cached) / 8)
        });
    }
    records
}

fn what_if(logs: &Logs, arguments: &str) -> (i32, Value) {
    let output = logs.output("what-if", &format!("{arguments} --json"));
    (output.status, serde_json::from_str(&output.stdout).expect(&output.stderr))
}

#[test]
fn a_small_cache_is_recognised_and_a_larger_one_predicted() {
    let logs = Logs::new(conversations(|turn, _| turn <= 2));
    let (status, today) = what_if(&logs, "log");
    let size = today["today"]["cache_tokens"].as_u64().unwrap();
    assert!(status == 0 && (16_000..27_000).contains(&size), "{today}");

    let (_, larger) = what_if(&logs, "log --cache-tokens 0.1M");
    assert_eq!(larger["hit_share"], 15.0 / 21.0);
    // At 8 tokens a millisecond.
    let seconds = larger["prefill_seconds_saved"].as_f64().unwrap();
    assert!((seconds / (12.0 * 1024.0 * SESSIONS as f64 / 8000.0) - 1.0).abs() < 0.15, "{larger}");
    let (_, spread) = what_if(&logs, "- --cache-tokens 100k --replicas 7");
    assert_eq!(spread["hit_share"], 0.0);
    let (_, routed) = what_if(&logs, "log --replicas 4 --routing prefix");
    assert_eq!([&routed["hit_share"], &routed["busiest_share"]], [15.0 / 21.0, 0.25]);

    let finding = logs.json("log")["findings"][0]["text"].to_string();
    assert!(finding.contains("would raise the hit rate from 14% to about"), "{finding}");
    assert!(logs.output("what-if", "log").stdout.contains("Observed hit rate   14.3%"));
}

#[test]
fn the_engines_own_settings_describe_today() {
    let today = |cached, state: EngineState| {
        let counted = EngineCounts {
            input_tokens: Some(100),
            cached_input_tokens: Some(cached),
            preemptions: None,
        };
        let state = EngineState { cache_tokens: Some(500_000), counted, ..state };
        let records = conversations(|_, _| true).into_iter().map(|mut record| {
            record.prefix.as_mut().unwrap().reusable_tokens.iter_mut().for_each(|it| *it /= 2);
            Record { cached_input_tokens: None, engine_state: Some(state.into()), ..record }
        });
        let today = what_if(&Logs::new(records), "log").1["today"].take();
        (today["agrees"].clone(), today["predicted_hit_share"].as_f64().unwrap())
    };
    let off = EngineState { cache_enabled: Some(false), ..EngineState::default() };
    assert_eq!(today(0, off), (json!(true), 0.0));
    // Of 0.5 to 2.5 blocks, only whole ones are reused.
    let large_blocks = EngineState { block_size: Some(1024), ..EngineState::default() };
    assert_eq!(today(29, large_blocks), (json!(true), 6.0 / 21.0));
}

#[test]
fn a_miss_on_another_replica_says_what_routing_would_gain() {
    let mut records = conversations(|_, _| false);
    for (index, record) in records.iter_mut().enumerate() {
        record.replica = Some(format!("gpu-{}", index % 7).into());
        let prefix = record.prefix.as_mut().unwrap();
        if prefix.verdict == PrefixVerdict::NotReused {
            (prefix.verdict, prefix.reusable_tokens) = (PrefixVerdict::OtherReplica, Some(0));
            prefix.compared_with = prefix.shared_with.take();
        }
    }
    let finding = Logs::new(records).json("log")["findings"][0]["text"].to_string();
    assert!(
        finding.contains("by prefix would raise the hit rate from 0% to about 71%"),
        "{finding}"
    );
}

#[test]
fn misses_that_no_size_explains_get_no_prediction() {
    let logs = Logs::new(conversations(|turn, session| (turn + session) % 2 == 0));
    let (status, report) = what_if(&logs, "log --cache-tokens 1M");
    assert_eq!((status, &report["hit_share"], &report["curve"]), (1, &Value::Null, &json!([])));
    assert!(!logs.json("log")["findings"].to_string().contains("would raise"));
}

#[test]
fn an_exported_trace_gives_the_same_hit_rate() {
    let logs = Logs::new(conversations(|_, _| true));
    for block_size in [64, 512] {
        logs.output("export", &format!("log --format mooncake --block-size {block_size} -o trace"));
        assert_eq!(what_if(&logs, "trace").1["hit_share"], 15.0 / 21.0);
        assert_eq!(what_if(&logs, "trace --cache-tokens 5k").1["hit_share"], 0.0);
    }
}

#[test]
fn bad_input_is_named() {
    let logs = Logs::new(steady(3, 100));
    let line = r#"{"input_length":600,"hash_ids":[1,2]}"#;
    fs::write(logs.0.path().join("trace"), format!("{line}\r\n\n{{\"hash_ids\":1}}")).unwrap();
    for (arguments, status, why) in [
        ("trace", 1, "line 3"),
        ("log", 1, "none has both `prefix` and `input_tokens`"),
        ("log --cache-tokens lots", 2, "like 65536, 500k or 3M"),
        ("log --replicas 0", 2, "--replicas"),
    ] {
        let output = logs.output("what-if", arguments);
        assert!(output.status == status && output.stderr.contains(why), "{}", output.stderr);
    }
}

#[test]
#[ignore = "needs Mooncake's conversation trace in STREAMTAP_MOONCAKE"]
fn mooncakes_trace_has_the_hit_rates_of_a_direct_simulation() {
    let (logs, trace) = (Logs::new([]), std::env::var("STREAMTAP_MOONCAKE").unwrap());
    for (options, expected, error) in [
        ("--cache-tokens 512000", 0.0454, 1e-4),
        ("--cache-tokens 3M", 0.1387, 1e-4),
        ("", 0.3736, 1e-4),
        ("--cache-tokens 3M --replicas 4", 0.131, 1e-3),
        ("--cache-tokens 3M --replicas 4 --routing prefix", 0.306, 0.01),
    ] {
        let share = what_if(&logs, &format!("{trace} {options}")).1["hit_share"].as_f64().unwrap();
        assert!((share - expected).abs() < error, "{options}: {share}");
    }
}
