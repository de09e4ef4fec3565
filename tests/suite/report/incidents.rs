//! Logs of real servers with known causes, in the folder that `STREAMTAP_INCIDENTS` names.

use std::path::PathBuf;

use super::*;

fn records(name: &str) -> Vec<Record> {
    let folder = std::env::var_os("STREAMTAP_INCIDENTS").expect("STREAMTAP_INCIDENTS is set");
    let file = File::open(PathBuf::from(folder).join(format!("{name}.jsonl.gz"))).unwrap();
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
#[ignore = "needs the logs in STREAMTAP_INCIDENTS"]
fn each_incident_gets_its_cause_first() {
    for (name, kind, words, since) in [
        ("llama-more-users-than-slots", "queueing", "--parallel", "11:14:25"),
        ("ollama-four-at-once-num-parallel-1", "queueing", "OLLAMA_NUM_PARALLEL", ""),
        ("vllm-kv-memory", "queueing", "KV memory", "11:46:28"),
        ("gpu-kv-memory", "queueing", "KV memory", ""),
        ("gpu-128-slots", "queueing", "128 slots", ""),
        ("dynamo-team-10x-prompts", "interference", "come from the client search/1.0", "11:19:39"),
        ("dynamo-timestamp-in-system-prompt", "prompt_changed", "waited for them", "11:20:18"),
        ("dynamo-short-timeout-retries", "retries", "batch/1.0 gives up after a time", "11:20:56"),
        ("llama-cpu-starved", "slower_engine", "", "11:18:12"),
        ("ollama-history-overflows-ctx512", "context_truncated", "num_ctx", ""),
        ("ollama-model-thrash", "cold_start", "OLLAMA_MAX_LOADED_MODELS", ""),
        ("agent-slow-tool", "between_turns", "", ""),
    ] {
        let first = &Logs::new(records(name)).json("log")["findings"][0];
        assert_eq!(first["kind"], kind, "{name}");
        assert!(first["text"].as_str().unwrap().contains(words), "{name}: {first}");
        if !since.is_empty() {
            let second = |time: &str| time.parse::<Timestamp>().unwrap().as_second();
            let truth = second(&format!("2027-01-02T{since}Z"));
            assert!(second(first["since"].as_str().unwrap()).abs_diff(truth) <= 5, "{first}");
        }
    }
    for name in ["llama-healthy", "dynamo-healthy"] {
        assert_eq!(Logs::new(records(name)).json("log")["findings"], json!([]), "{name}");
    }
}

#[test]
#[ignore = "needs the logs in STREAMTAP_INCIDENTS"]
fn the_queue_is_found_without_the_engines_own_times() {
    for (name, limit) in [
        ("vllm-kv-memory", "kv_memory"),
        ("gpu-kv-memory", "kv_memory"),
        ("gpu-128-slots", "slots"),
    ] {
        let records = records(name);
        let blind = |record: &Record| Record { server: Default::default(), ..record.clone() };
        let logs = Logs::new(records.iter().map(blind));
        assert_eq!(logs.json("log")["findings"][0]["limit"], limit, "{name}");

        let exported = logs.output("export", "log --format jsonl").stdout;
        let estimate = |line| serde_json::from_str::<Record>(line).unwrap().breakdown?.queue_ms;
        let millis = |time: Option<Micros>| time.unwrap_or_default().as_millis_f64();
        let truths = records.iter().map(|record| millis(record.server.queue_ms));
        let pairs: Vec<_> = truths.zip(exported.lines().map(estimate).map(millis)).collect();
        let share_flagged = |has_queued: bool| {
            let own = pairs.iter().filter(|(truth, _)| (*truth >= 250.0) == has_queued);
            own.clone().filter(|it| it.1 >= 250.0).count() as f64 / own.count() as f64
        };
        assert!(share_flagged(true) >= 0.95 && share_flagged(false) <= 0.03, "{name}");
        let (truth, estimate) = pairs.iter().fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
        assert!((estimate / truth - 1.0).abs() <= 0.1, "{name}: {estimate} for {truth}");
    }
}

#[test]
#[ignore = "needs the logs in STREAMTAP_INCIDENTS"]
fn equal_replays_pass_and_a_cut_or_queued_one_does_not() {
    let logs = Logs::new(records("replay-default-a"))
        .with("equal", records("replay-default-b"))
        .with("cut", records("replay-default-b").into_iter().take(40))
        .with("queued", records("replay-4-slots"));
    let status = |run| logs.run(&format!("{run} --baseline log --max-regression 15%")).status;
    assert_eq!(["equal", "cut", "queued"].map(status), [0, 1, 1]);
}

#[test]
#[ignore = "needs the logs in STREAMTAP_INCIDENTS"]
fn a_growing_backlog_shows_no_headroom() {
    let report = Logs::new(records("dynamo-growing-backlog")).json("log --slo ttft.p95<2s");
    assert_eq!(report["headroom"]["requests_per_second"], Value::Null);
    assert!(report["headroom"]["text"].as_str().unwrap().contains("faster than they ended"));
    let rates = each(&report["headroom"]["levels"], "/requests_per_second");
    assert!(rates.as_array().unwrap().iter().all(|rate| rate.as_f64() < Some(44.0)), "{rates}");
}
