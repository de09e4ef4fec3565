//! Objectives and goodput.

use streamtap::unstable::record::{Finish, SpanId};

use super::*;

#[test]
fn objectives_are_exact_at_their_limit() {
    let failed = Record { outcome: Outcome::Truncated, ..request(0, 2001) };
    let logs = Logs::new((0..98).map(|_| request(0, 1999)).chain([failed, abandoned(50)]));
    for (objective, status) in [
        ("ttft.p95<2s", 0),
        ("ttft.p99<2s", 1),
        ("ttft.p95<1.999s", 1),
        ("ttft_ms.p95<=1999", 0),
        ("output_tokens.mean>59", 0),
        ("error_rate<1%", 1),
        ("error_rate<=1%", 0),
        ("completed>=98%", 0),
        ("reasoning.p50<1h", 1),
    ] {
        assert_eq!(logs.run(&format!("log --slo {objective}")).status, status, "{objective}");
    }
}

#[test]
fn a_wait_abandoned_past_the_limit_is_a_miss() {
    let whole = Record { streamed: false, ttft_ms: None, ..request(0, 0) };
    let logs = Logs::new(steady(8, 100).chain([abandoned(3000), abandoned(50), whole]));
    let report = logs.json("log --slo ttft.p95<2s --slo ttft.p95<4s");
    assert_eq!(each(&report["objectives"], "/met"), json!([false, true]));
    assert_eq!(each(&report["objectives"], "/samples"), json!([9, 8]));
    let goodput = json!({"requests": 8, "share": 0.8, "requests_per_second": 1.0, "not_judged": 1});
    assert_eq!((&report["goodput"], &report["passed"]), (&goodput, &json!(false)));
}

#[test]
fn so_is_an_answer_or_a_next_token_that_never_came() {
    let last_output_ms = Some(Micros::from_millis(200));
    let reasoned = Record { duration_ms: Micros::from_millis(60_000), ..request(0, 100) };
    let frozen = Record { ttft_ms: last_output_ms, last_output_ms, ..abandoned(8000) };
    let frozen = Record { notes: [Note::Stalled].into_iter().collect(), ..frozen };
    let logs = Logs::new([reasoned]).with("frozen", [frozen]);
    for (arguments, observed) in
        [("log --slo first_answer.max<2s", 60_000.0), ("frozen --slo worst_gap.max<1s", 7800.0)]
    {
        let objective = &logs.json(arguments)["objectives"][0];
        assert_eq!([&objective["met"], &objective["observed"]], [&json!(false), &json!(observed)]);
    }
    assert!(logs.run("frozen --slowest 1 --slowest-by worst_gap").stdout.contains("≥ 7.80 s"));
}

fn empty_reply() -> Record {
    Record {
        ttft_ms: None,
        tpot_ms: None,
        duration_ms: Micros::from_millis(50),
        output_events: Some(0),
        finish: Some(Finish::Stop),
        ..noted(Note::EmptyReply, request(0, 0))
    }
}

#[test]
fn an_empty_reply_misses_ttft_however_quickly_it_ends() {
    let uncounted = Record { notes: Default::default(), output_tokens: None, ..empty_reply() };
    for empty in [empty_reply(), uncounted] {
        let copies = (1..=33).map(|id| Record { span_id: SpanId(id), ..empty.clone() });
        let logs = Logs::new(steady(15, 100).chain(copies));
        let report = logs.json("log --slo ttft.p95<2s --slo ttft.mean<2s --slo ttft.p25<2s");
        assert_eq!(each(&report["objectives"], "/met"), json!([false, false, true]));
        assert_eq!(each(&report["objectives"], "/empty_replies"), json!([33, 33, 33]));
        for objective in ["ttft.p95<2s", "duration.p95<2s", "tpot.p95<1s", "error_rate<1%"] {
            let goodput = &logs.json(&format!("log --slo {objective}"))["goodput"];
            assert_eq!(goodput["share"], 15.0 / 48.0, "{objective}");
        }
    }
    let probe = Record { notes: Default::default(), output_tokens: Some(1), ..empty_reply() };
    assert_eq!(Logs::new([request(0, 100), probe]).run("log --slo ttft.max<1s").status, 0);
}

#[test]
fn broken_replies_finishes_and_the_cache_are_counted_and_judged() {
    let finished = |finish| Record { finish: Some(finish), ..request(0, 100) };
    let twice_broken = Record {
        notes: [Note::Repetition, Note::NoAnswer].into_iter().collect(),
        ..finished(Finish::Length)
    };
    let mut cached = Record {
        cached_input_tokens: Some(240),
        cache_write_tokens: Some(60),
        ..finished(Finish::Stop)
    };
    (cached.server.queue_ms, cached.server.prefill_ms) =
        (Some(Micros::from_millis(30)), Some(Micros::from_millis(70)));
    let logs =
        Logs::new([twice_broken, cached, finished(Finish::Length), finished(Finish::ToolCalls)]);
    let overall = &logs.json("log")["overall"];
    assert_eq!(
        ["broken_rate", "length_rate", "cache_share"].map(|key| &overall[key]),
        [0.25, 0.5, 0.8]
    );
    assert_eq!([&overall["finishes"]["length"], &overall["tokens"]["cache_write"]], [2, 60]);
    assert!(logs.run("log").stdout.contains("1 stop, 1 tool_calls, 2 length"));
    for (objective, status) in [
        ("broken_rate<25%", 1),
        ("broken_rate<=25%", 0),
        ("length_rate<50%", 1),
        ("cache_share>75%", 0),
        ("cache_share>85%", 1),
        ("queue.p95<31ms", 0),
        ("server.queue_ms.p95<30", 1),
        ("prefill.mean<70ms", 1),
    ] {
        assert_eq!(logs.run(&format!("log --slo {objective}")).status, status, "{objective}");
    }
}

#[test]
fn an_older_log_has_a_length_rate_but_no_broken_rate() {
    let logs = Logs::new(
        ["stop", "max_tokens"]
            .map(|reason| Record { finish_reasons: [reason.into()].into(), ..request(0, 100) }),
    );
    let overall = &logs.json("log")["overall"];
    assert_eq!([&overall["length_rate"], &overall["broken_rate"]], [&json!(0.5), &Value::Null]);
}

#[test]
fn a_redirect_is_no_error_and_no_abandoned_wait() {
    let redirect = Record { outcome: Outcome::Redirected, status: Some(307), ..abandoned(3000) };
    let report = Logs::new([request(0, 100), redirect]).json("log --slo ttft.max<1s");
    assert_eq!(report["overall"]["error_rate"], 0.0);
    assert_eq!(report["overall"]["abandoned_waits"], 0);
    assert_eq!([&report["goodput"]["share"], &report["passed"]], [&json!(1.0), &json!(true)]);
}

#[test]
fn receipts_for_background_jobs_meet_no_objective() {
    let receipt = || Record { outcome: Outcome::Completed, streamed: false, ..abandoned(5) };
    let receipts = (0..99).map(|_| noted(Note::Background, receipt()));
    let logs = Logs::new(receipts.chain([request(0, 100)]));
    let report = logs.json("log --slo duration.p95<500ms");
    assert_eq!(report["passed"], false);
    assert_eq!(report["objectives"][0]["samples"], 1);
    assert_eq!(report["overall"]["duration_ms"]["p50"], 1000.0);
    for objective in ["duration.p95<2s", "error_rate<1%"] {
        let report = logs.json(&format!("log --slo {objective}"));
        assert_eq!([&report["goodput"]["requests"], &report["goodput"]["not_judged"]], [1, 99]);
        assert!(report["headroom"]["levels"][0]["requests_per_second"].as_f64().unwrap() <= 1.0);
    }
}

#[test]
fn one_slow_or_dead_replica_cannot_hide() {
    let on = |name: &'static str| move |record| Record { instance: name.into(), ..record };
    let unreachable = Record { outcome: Outcome::Unreachable, ..abandoned(1) };
    let embedding = Record { streamed: false, ttft_ms: None, ..request(0, 0) };
    let records = steady(100, 100).map(on("a")).chain(steady(3, 5000).map(on("slow")));
    let logs = Logs::new(records.chain([on("dead")(unreachable), on("embeddings")(embedding)]));
    assert_eq!(logs.run("log --slo ttft.p95<2s").status, 0);
    let output = logs.run("log --slo ttft.p95<2s --slo-by instance --json");
    assert!(output.status == 1 && output.stderr.contains("not met for instance slow"));
    let groups = &serde_json::from_str::<Value>(&output.stdout).unwrap()["objectives_by"]["groups"];
    assert_eq!(each(groups, "/name"), json!(["a", "dead", "embeddings", "slow"]));
    assert_eq!(each(groups, "/met"), json!([true, false, true, false]));
}

#[test]
fn headroom_says_up_to_what_load_the_objectives_held() {
    let at_load =
        |in_flight, ttft| steady(30, ttft).map(move |record| Record { in_flight, ..record });
    let logs = Logs::new(
        at_load(1, 100)
            .chain(at_load(6, 300))
            .chain(at_load(16, 3000))
            .chain(at_load(40, 100).take(2)),
    );
    let headroom = &logs.json("log --slo ttft.p95<1s")["headroom"];
    assert_eq!(each(&headroom["levels"], "/met"), json!([true, true, false, null]));
    assert_eq!(each(&headroom["levels"], "/goodput_share"), json!([1.0, 1.0, 0.0, 1.0]));
    // Little's law would give 16, but no more than that ever finished in a second.
    assert!(headroom["levels"][2]["requests_per_second"].as_f64().unwrap() < 3.1);
    assert_eq!(
        ["held_up_to", "missed_from", "peak_in_flight"].map(|key| &headroom[key]),
        [6, 16, 40]
    );
    for (arguments, text) in [
        ("ttft.p95<1s", "held up to 6 in flight"),
        ("ttft.p95<1s", "ttft.p95<1s gave way"),
        ("ttft.p95<9s --where in_flight<20", "never reached the limit, so that is a lower bound"),
        ("cache_share>50%", "cache_share>50% has no samples"),
        ("ttft.p95<1ms", "No rate was sustained"),
    ] {
        assert!(logs.run(&format!("log --slo {arguments}")).stdout.contains(text), "{arguments}");
    }
}

#[test]
fn headroom_names_no_load_above_one_that_missed() {
    let levels = [(1, 3000), (2, 100), (4, 100), (8, 3000), (16, 100)];
    let logs = Logs::new(levels.into_iter().flat_map(|(in_flight, ttft)| {
        steady(30, ttft).map(move |record| Record { in_flight, ..record })
    }));
    let headroom = &logs.json("log --slo ttft.p50<1s")["headroom"];
    assert_eq!([&headroom["held_up_to"], &headroom["requests_per_second"]], [&Value::Null; 2]);
    assert!(headroom["text"].as_str().unwrap().contains("met again at 2"), "{headroom}");
}

/// A minute at each rate, on a server that finishes ten requests a second.
fn ramp(rates: &[u64]) -> Vec<Record> {
    let (mut records, mut free_at) = (Vec::new(), 0);
    for (minute, &rate) in (0..).zip(rates) {
        for start in (0..60 * rate).map(|n| minute * 60_000 + n * 1000 / rate) {
            free_at = free_at.max(start) + 100;
            let record = request(0, free_at - start);
            records.push(Record {
                start: record.start.checked_add(Duration::from_millis(start)).unwrap(),
                duration_ms: Micros::from_millis(free_at - start),
                in_flight: (free_at - start).div_ceil(100) as u32,
                ..record
            });
        }
    }
    records
}

#[test]
fn headroom_names_only_a_rate_that_was_sustained() {
    let logs = Logs::new(ramp(&[2, 5, 8, 13])).with("light", ramp(&[2, 5]));
    for (arguments, rate, gave_way, text) in [
        ("log --slo ttft.p95<2s", 8.0, json!(["ttft.p95<2s"]), "gave way"),
        ("log --slo ttft.p95<1h", 8.0, json!([]), "arrived faster than they ended"),
        ("light --slo ttft.p95<2s", 5.0, json!([]), "lower bound"),
    ] {
        let headroom = &logs.json(arguments)["headroom"];
        let named = headroom["requests_per_second"].as_f64().unwrap();
        assert!((named - rate).abs() < 0.3 && headroom["gave_way"] == gave_way, "{headroom}");
        assert!(headroom["text"].as_str().unwrap().contains(text), "{headroom}");
        assert_eq!(headroom["limit_reached"], text != "lower bound");
    }
}

#[test]
fn headroom_is_no_lower_bound_if_the_run_ended_with_misses() {
    let records = steady(21, 100).chain((21..30).map(|n| request(n, 1500)));
    let headroom = &Logs::new(records).json("log --slo ttft.p95<1s")["headroom"];
    assert_eq!(headroom["gave_way"], json!(["ttft.p95<1s"]), "{headroom}");
    assert!(!headroom["text"].to_string().contains("lower bound"), "{headroom}");
}

#[test]
fn neither_a_slow_client_nor_a_refusal_counts_as_the_servers_latency() {
    let slow = |n| Record { tpot_ms: Some(Micros::from_millis(900)), ..request(n, 100) };
    let slow = (0..5).map(|n| noted(Note::SlowClient, slow(n)));
    let refused = Record { status: Some(429), outcome: Outcome::HttpError, ..abandoned(5) };
    let report =
        Logs::new(steady(20, 100).chain(slow).chain([refused])).json("log --slo tpot.p99<50ms");
    assert_eq!(
        (&report["passed"], &report["overall"]["abandoned_waits"]),
        (&json!(true), &json!(0))
    );
}
