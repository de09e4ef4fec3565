//! Comparisons of two runs, and the gate.

use streamtap::unstable::record::{Prefix, PrefixVerdict};

use super::*;

#[test]
fn the_gate_fails_only_on_large_and_certain_changes() {
    let rare = |ttft| steady(30, ttft).map(|r| Record { request_model: Some("rare".into()), ..r });
    let logs = Logs::new(steady(200, 1000))
        .with("old", steady(200, 1000))
        .with("slower", steady(200, 1200))
        .with("a-little-slower", steady(200, 1050))
        .with("faster", steady(200, 500))
        .with("few", steady(5, 1000))
        .with("lossy", steady(200, 1000).chain((0..50).map(|_| abandoned(10))))
        .with("rare-old", rare(100))
        .with("rare-new", rare(200));
    for (run, status, verdict) in [
        ("log", 0, "pass"),
        ("slower", 1, "regression"),
        ("slower --gate tpot,error_rate", 0, "pass"),
        ("a-little-slower", 0, "pass"),
        ("faster", 0, "pass"),
        ("few", 1, "inconclusive"),
        ("log --gate ttft.p99", 1, "inconclusive"),
        ("log --gate reasoning", 1, "inconclusive"),
        ("lossy", 1, "regression"),
        ("log rare-new --baseline rare-old", 1, "regression"),
    ] {
        let output = logs.run(&format!("{run} --baseline old --max-regression 10%"));
        assert!(output.stdout.contains(&format!("Gate at 10%: {verdict}")), "{run}");
        assert_eq!(output.status, status, "{run}");
    }
    assert_eq!(logs.run("slower --baseline log").status, 0);
}

#[test]
fn a_different_workload_is_pointed_out() {
    type Change = fn(&mut Record);
    let changes: [(&[&str], Change); 8] = [
        (&[], |record| record.input_tokens = Some(310)),
        (&["prompts"], |record| record.input_tokens = Some(600)),
        (&["output_lengths"], |record| record.output_tokens = Some(30)),
        (&["cache_share"], |record| record.cached_input_tokens = Some(200)),
        (&["token_source"], |record| record.token_source = Some(TokenSource::Events)),
        // Slowness alone raises the number in flight.
        (&[], |record| (record.in_flight, record.duration_ms) = (8, Micros::from_millis(8000))),
        (&["load"], |record| {
            let early = (record.start.as_second() % 60) as u64 * 875;
            record.start = record.start.checked_sub(Duration::from_millis(early)).unwrap();
            record.in_flight = 8;
        }),
        (&["mix"], |record| record.request_model = Some("other".into())),
    ];
    for (kinds, change) in changes {
        let mut changed: Vec<_> = steady(50, 100).collect();
        changed.iter_mut().for_each(change);
        let report = Logs::new(changed).with("old", steady(50, 100)).json("log --baseline old");
        assert_eq!(each(&report["comparison"]["warnings"], "/kind"), json!(kinds));
    }
}

#[test]
fn a_run_that_lacks_a_small_model_does_not_pass() {
    let small = steady(20, 100).map(|r| Record { request_model: Some("small".into()), ..r });
    let logs = Logs::new(steady(500, 100)).with("old", steady(480, 100).chain(small));
    assert!(logs.run("log --baseline old").stdout.contains("model small went from 4.0% to 0"));
    for by in ["model", "api"] {
        let gated = logs.run(&format!("log --baseline old --max-regression 10% --by {by}"));
        assert!(
            gated.status == 1 && gated.stdout.contains("lacks model small"),
            "{}",
            gated.stdout
        );
    }
}

#[test]
fn records_are_never_compared_with_themselves() {
    let records: Vec<_> = steady(3000, 100).collect();
    let slower =
        records.iter().map(|r| Record { ttft_ms: Some(Micros::from_millis(200)), ..r.clone() });
    let logs =
        Logs::new(records.clone()).with("part", records[..100].to_vec()).with("edited", slower);
    for arguments in [
        "log --baseline log",
        "part --baseline log",
        "log --baseline log --baseline-where model=m",
        "log --where model=m --baseline-where model=m",
    ] {
        let output = logs.run(&format!("{arguments} --max-regression 10%"));
        assert!(output.status == 2 && output.stderr.contains("with themselves"), "{arguments}");
    }
    let output = logs.run("edited --baseline log --max-regression 10%");
    assert!(output.status == 1 && output.stdout.contains("not independent"));
}

#[test]
fn two_builds_in_one_log_are_compared_and_each_has_its_own_warm_up() {
    let build = |name: &'static str, ttft, hours: u64| {
        steady(60, ttft).map(move |record| Record {
            proxy: name.into(),
            start: record.start.checked_add(Duration::from_secs(3600 * hours)).unwrap(),
            ..record
        })
    };
    let logs = Logs::new(
        build("current", 100, 0).chain(build("slow", 150, 1)).chain(build("same", 100, 2)),
    );
    for (arguments, requests, verdict) in [
        ("--where proxy=slow", [60, 60], "regression"),
        ("--where proxy=same --skip-warmup 10", [50, 50], "pass"),
        // An hour of slow requests and an hour of usual ones are little more than two samples.
        ("--where model=m", [60, 120], "inconclusive"),
    ] {
        let report = logs
            .json(&format!("- --baseline-where proxy=current --max-regression 10% {arguments}"));
        assert_eq!([&report["baseline"], &report].map(|run| &run["overall"]["requests"]), requests);
        assert_eq!(report["comparison"]["verdict"], verdict, "{arguments}");
    }
    assert!(logs.run("log --baseline-where proxy=none").stderr.contains("after --baseline-where"));
}

#[test]
fn a_pass_must_rule_out_twice_the_limit_or_with_strict_the_limit() {
    let spread =
        |count: u64, scale: u64| (0..count).map(move |n| request(n, scale * (1 + n * 3 % 8)));
    let logs = Logs::new(spread(24, 100))
        .with("old", spread(24, 100))
        .with("slower", spread(24, 160))
        .with("many", spread(1000, 100))
        .with("many-old", spread(1000, 100));
    for (runs, verdict, text) in [
        ("log --baseline old", "inconclusive", "requests in each run would settle it"),
        ("log --baseline old --strict", "inconclusive", "cannot rule out a slowdown of up to 38"),
        ("slower --baseline old", "inconclusive", "probably worse, by +60.0%"),
        ("many --baseline many-old --strict", "pass", "10% is ruled out"),
    ] {
        let Output { status, stdout, .. } = logs.run(&format!("{runs} --max-regression 10%"));
        assert!(
            stdout.contains(&format!("Gate at 10%: {verdict}")) && stdout.contains(text),
            "{stdout}"
        );
        assert_eq!(status == 0, verdict == "pass");
    }
}

#[test]
fn the_chart_shows_every_regression_that_failed_the_gate() {
    let rare = |ttft| steady(30, ttft).map(|r| Record { request_model: Some("rare".into()), ..r });
    let broken = (0..30).map(|n| noted(Note::LeakedToolCall, request(n, 1000)));
    let logs = Logs::new(steady(900, 1000).chain(rare(200)).chain(broken))
        .with("old", steady(900, 1000).chain(rare(100)));
    let page = logs.run("log --baseline old --max-regression 10% --html -").stdout;
    for row in ["<span>TTFT p50 for rare</span>", "<span>Broken replies</span>"] {
        assert!(page.contains(row), "{row}");
    }
    assert!(page.contains("Gated figures: ttft, tpot, completed, errors, broken, hangs."));
}

#[test]
fn a_brief_row_names_the_figure_that_failed() {
    let slow = |record| Record { duration_ms: Micros::from_millis(2000), ..record };
    let logs = Logs::new(steady(30, 100).map(slow)).with("old", steady(30, 100));
    let text = logs.run("log --baseline old --max-regression 10% --gate duration --brief").stdout;
    let row = text.lines().find(|line| line.contains("(all)")).unwrap();
    assert!(row.ends_with("regression  Duration mean +100.0%"), "{text}");
}

#[test]
fn a_rise_from_zero_is_a_regression() {
    let queued = |millis| {
        steady(50, 100).map(move |mut record| {
            record.server.queue_ms = Some(Micros::from_millis(millis));
            record
        })
    };
    let logs = Logs::new(queued(40)).with("old", queued(0));
    let output = logs.run("log --baseline old --max-regression 10% --gate queue");
    assert!(output.stdout.contains("queue.mean is a regression: from 0"), "{}", output.stdout);
}

/// One trace's requests, whose TTFT follows their very different sizes.
fn replay(count: u64, ttft: impl Fn(u64, u64) -> u64) -> impl Iterator<Item = Record> {
    (0..count).map(move |n| {
        let tokens = 300 + fastrand::Rng::with_seed(n).u64(..20_000);
        let prefix = Prefix { reusable_tokens: Some(0), ..Prefix::new(PrefixVerdict::New) };
        Record { input_tokens: Some(tokens), prefix: Some(prefix), ..request(n, ttft(n, tokens)) }
    })
}

#[test]
fn replays_of_one_trace_are_paired_and_must_be_whole() {
    let usual = |n: u64, tokens: u64| 20 + tokens / 40 + n % 3;
    let logs = Logs::new(replay(100, usual))
        .with("same", replay(100, |n, tokens| usual(n + 1, tokens)))
        .with("cut", replay(40, usual))
        .with(
            "tail",
            replay(100, |n, tokens| usual(n, tokens) + if n % 16 == 7 { 900 } else { 0 }),
        );
    for (runs, status, objections) in [
        ("same --baseline log", 0, json!([])),
        ("cut --baseline log", 1, json!(["ended_early"])),
        ("log --baseline cut", 1, json!(["ended_early"])),
        ("cut --baseline log --allow-inconclusive", 0, json!(["ended_early"])),
        ("tail --baseline log", 1, json!(["worse_tail"])),
    ] {
        let output = logs.run(&format!("{runs} --max-regression 25% --json"));
        let comparison = &serde_json::from_str::<Value>(&output.stdout).unwrap()["comparison"];
        assert!(comparison["pairs"].is_u64(), "{runs}");
        assert_eq!((output.status, each(&comparison["objections"], "/kind")), (status, objections));
    }
}

#[test]
fn allowing_an_inconclusive_gate_allows_no_regression() {
    let logs =
        Logs::new(steady(200, 2000)).with("old", steady(200, 1000)).with("few", steady(5, 1000));
    let gate = "--baseline old --max-regression 10% --allow-inconclusive";
    assert_eq!(logs.run(&format!("log {gate}")).status, 1);
    let few = logs.run(&format!("few {gate}"));
    assert!(few.status == 0 && few.stdout.contains("About 20 requests"), "{}", few.stdout);
}

#[test]
fn a_warm_cache_is_pointed_out_without_a_cached_count() {
    let logs =
        Logs::new(replay(60, |_, _| 25)).with("cold", replay(60, |_, tokens| 20 + tokens / 40));
    for (runs, which) in
        [("log --baseline cold", "current run"), ("cold --baseline log", "baseline")]
    {
        let warning = &logs.json(runs)["comparison"]["warnings"][0];
        assert_eq!(warning["kind"], "warm_cache");
        assert!(warning["message"].as_str().unwrap().contains(which), "{warning}");
    }
}

#[test]
fn a_report_that_fails_replaces_an_earlier_page_and_nothing_else() {
    let logs = Logs::new(steady(30, 100)).with("empty", []);
    let read = |name| fs::read_to_string(logs.0.path().join(name)).unwrap();
    for (arguments, why) in [
        ("empty", "has no records"),
        ("absent", "cannot read absent"),
        ("log --where model=other", "no records of log match"),
        ("log --slo nonsense", "invalid value"),
    ] {
        assert_eq!(logs.run("log --slo ttft.max<1s --html page").status, 0);
        assert!(read("page").contains("Verdict: passed"));
        assert_ne!(logs.run(&format!("{arguments} --html page")).status, 0);
        assert!(read("page").contains("Verdict: failed") && read("page").contains(why), "{why}");
    }
    let log = read("log");
    logs.run("empty --html log --no-such-flag");
    assert_eq!(read("log"), log);
}
