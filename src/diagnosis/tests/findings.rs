use super::simulation::{Load, ROOMY, play, second, steady};
use super::*;
use crate::diagnosis::Finding;
use crate::diagnosis::FindingKind::{self, *};
use crate::record::{
    Api, ChangedIn, ErrorInfo, Feature, Finish, Interval, Micros, Note, Outcome, Prefix,
    PrefixVerdict, Session, SessionSource,
};
use crate::simulate::SchedulerConfig;

const INCIDENT: f64 = 45.0;

fn healthy() -> Vec<Record> {
    play(ROOMY, &[steady(3.0)], 1, |_| 1.0).records
}

fn joining(client: &'static str, per_second: f64) -> Load {
    Load { client, seconds: INCIDENT..90.0, ..steady(per_second) }
}

fn with(others: Load, config: SchedulerConfig) -> Vec<Record> {
    play(config, &[steady(3.0), others], 1, |_| 1.0).records
}

fn first(records: &[Record]) -> Finding {
    let diagnosis = diagnose(records);
    println!("{:#?}", diagnosis.findings);
    let lost: f64 =
        diagnosis.losses.iter().filter(|it| it.kind != BetweenTurns).map(|it| it.seconds).sum();
    assert!(
        lost <= records.iter().map(|record| record.duration_ms.seconds()).sum::<f64>() * 1.0001
    );
    diagnosis.findings.into_iter().next().expect("a finding")
}

fn assert_incident(finding: &Finding, kind: FindingKind, culprit: Option<&str>) {
    assert_eq!(finding.kind, kind);
    assert_eq!(finding.culprit.as_ref().map(|it| it.value.as_str()), culprit);
    let since = finding.since.expect("a start").as_second();
    assert!((since - second(INCIDENT).as_second()).abs() <= 5, "{}", finding.text);
}

fn edit_client(records: &mut [Record], client: &str, edit: impl FnMut(&mut Record)) {
    records.iter_mut().filter(|record| record.client.as_deref() == Some(client)).for_each(edit);
}

fn long_prompts() -> Vec<Record> {
    with(Load { prompt: 6000..9000, ..joining("search/1.0", 0.7) }, ROOMY)
}

#[test]
fn more_load_than_slots_names_the_sender_the_limit_and_the_servers_flag() {
    let mut records =
        with(joining("batch/1.0", 6.0), SchedulerConfig { max_sequences: 12, ..ROOMY });
    assert_incident(&first(&records), Queueing, Some("batch/1.0"));
    for (id, flag) in [
        ("chatcmpl-0123456789abcdef", "--max-num-seqs"),
        ("chatcmpl-no4TxpMis62IAdeeq1tS5h6YKyP1Qrwo", "--parallel"),
        ("chatcmpl-417", "OLLAMA_NUM_PARALLEL"),
        ("0123456789abcdef0123456789abcdef", "--max-running-requests"),
        ("other", "the server's limit on concurrent requests"),
    ] {
        records.iter_mut().for_each(|record| record.response_id = Some(id.into()));
        let text = diagnose(&records).findings.remove(0).text;
        assert!(text.contains("12 slots") && text.contains(flag), "{text}");
    }
}

#[test]
fn long_prompts_name_their_sender_whatever_the_filter() {
    let records = long_prompts();
    assert_incident(&first(&records), Interference, Some("search/1.0"));
    let victims = diagnose_where(&records, 100_000, |it| it.client.as_deref() == Some("chat/1.0"));
    assert_incident(&victims.findings[0], Interference, Some("search/1.0"));
    assert!(victims.changes[0].text.contains("search/1.0 began to send"), "{:?}", victims.changes);
}

#[test]
fn a_cache_miss_is_charged_with_what_it_costs_others() {
    let mut records = long_prompts();
    let without = first(&records).seconds.unwrap();
    edit_client(&mut records, "search/1.0", |record| {
        let (missed_tokens, changed_in) = (record.input_tokens, Some(ChangedIn::System));
        record.prefix =
            Some(Prefix { missed_tokens, changed_in, ..Prefix::new(PrefixVerdict::PromptChanged) });
    });
    let finding = first(&records);
    assert_incident(&finding, PromptChanged, Some("search/1.0"));
    assert!(
        finding.seconds.unwrap() > without && finding.text.contains("Keep the system prompt fixed")
    );
    assert!(diagnose(&records).findings.iter().all(|it| it.kind != Interference));
}

fn end_at(record: &mut Record, millis: u64, outcome: Outcome) {
    record.duration_ms = Micros::from_millis(millis);
    record.last_output_ms = record.last_output_ms.min(Some(record.duration_ms));
    record.outcome = outcome;
}

#[test]
fn abandoned_work_is_a_timeout_and_if_it_is_repeated_a_retry() {
    let mut records = with(joining("batch/1.0", 1.0), ROOMY);
    edit_client(&mut records, "batch/1.0", |record| end_at(record, 500, Outcome::Cancelled));
    let finding = first(&records);
    assert_incident(&finding, Timeouts, Some("batch/1.0"));
    assert!(finding.text.contains("500 ms"));

    edit_client(&mut records, "batch/1.0", |record| record.notes.insert(Note::RepeatedRequest));
    let finding = first(&records);
    assert_incident(&finding, Retries, Some("batch/1.0"));
    assert!(finding.text.contains("a timeout of 500 ms"));
}

#[test]
fn users_who_stop_replies_at_random_are_no_finding() {
    let (mut records, random) = (healthy(), &mut fastrand::Rng::with_seed(1));
    for record in records.iter_mut().step_by(6) {
        end_at(record, random.u64(200..2000), Outcome::Cancelled);
    }
    assert!(diagnose(&records).findings.is_empty());
}

/// Logs of llama-server on one core, where each further stream slows all of them.
#[test]
fn streams_that_share_a_full_engine_show_no_slower_engine() {
    let kinds = |log: &str| {
        let records = Vec::from_iter(log.lines().map(|line| serde_json::from_str(line).unwrap()));
        Vec::from_iter(diagnose(&records).findings.iter().map(|finding| finding.kind))
    };
    assert_eq!(kinds(include_str!("streams-share-a-core.jsonl")), []);
    // Wherever the log ends, some requests' neighbours are still open and have no record.
    let crowd = include_str!("a-crowd-fills-four-slots.jsonl");
    for (end, _) in crowd.match_indices('\n').skip(24) {
        assert_eq!(kinds(&crowd[..end]), [Queueing, BusyEngine]);
    }
    let kinds = kinds(include_str!("long-prompts-fill-a-core.jsonl"));
    assert!(kinds[0] == Interference && !kinds.contains(&SlowerEngine), "{kinds:?}");
}

#[test]
fn a_slower_engine_is_told_from_a_busier_one() {
    let slowed = |config| {
        play(config, &[steady(3.0)], 1, |at| if at >= INCIDENT { 3.0 } else { 1.0 }).records
    };
    assert_incident(&first(&slowed(ROOMY)), SlowerEngine, None);
    let costly_batches =
        SchedulerConfig { time_per_sequence: std::time::Duration::from_micros(700), ..ROOMY };
    assert_incident(
        &first(&with(joining("batch/1.0", 7.0), costly_batches)),
        BusyEngine,
        Some("batch/1.0"),
    );
}

#[test]
fn a_slow_replica_and_a_slow_feature_are_named() {
    type Mark = fn(&mut Record);
    let marks: [(Mark, _); 2] = [
        (|record| record.replica = Some("b".into()), "b"),
        (|record| record.features = Some([Feature::Schema].into_iter().collect()), "schema"),
    ];
    for (mark, name) in marks {
        let mut records = play(ROOMY, &[steady(0.5)], 2, |_| 5.0).records;
        records.iter_mut().for_each(mark);
        records.extend(healthy());
        let finding = first(&records);
        assert_eq!((finding.kind, finding.culprit.unwrap().value.as_str()), (SlowGroup, name));
    }
}

#[test]
fn a_slow_model_is_judged_on_each_engine_by_itself() {
    let traffic = |upstream: &str, model: &str, seed, slowdown| {
        let mut records = play(ROOMY, &[steady(0.3)], seed, |_| slowdown).records;
        for record in &mut records {
            (record.upstream, record.request_model) = (Some(upstream.into()), Some(model.into()));
        }
        records
    };
    let together = [traffic("a:1", "small", 1, 1.0), traffic("a:1", "big", 2, 5.0)].concat();
    let finding = first(&together);
    assert_eq!((finding.kind, finding.culprit.unwrap().value.as_str()), (SlowGroup, "big"));
    let with_elsewhere = first(&[together, traffic("b:1", "big", 3, 5.0)].concat());
    assert_eq!((with_elsewhere.kind, with_elsewhere.requests), (SlowGroup, finding.requests));
}

#[test]
fn an_engine_that_stands_still_is_no_prompts_fault() {
    let next_freeze = std::cell::Cell::new(INCIDENT);
    let freezes = |at: f64| {
        if at >= next_freeze.get() {
            next_freeze.set(at + 6.0);
            130.0
        } else {
            1.0
        }
    };
    assert_incident(&first(&play(ROOMY, &[steady(3.0)], 1, freezes).records), EnginePauses, None);
}

#[test]
fn preemption_needs_evidence_and_a_stall_does_not() {
    let long_replies = Load { prompt: 20..40, output: 300..700, ..steady(1.2) };
    let records =
        play(SchedulerConfig { kv_tokens: 2500, ..ROOMY }, &[long_replies], 1, |_| 1.0).records;
    let kinds: Vec<_> = diagnose(&records).findings.iter().map(|it| it.kind).collect();
    assert!(kinds.contains(&Preemption) && !kinds.contains(&Stalls), "{kinds:?}");

    let mut records = healthy();
    for record in records.iter_mut().step_by(8) {
        let (at, length) = (record.ttft_ms.unwrap(), Micros::from_millis(8000));
        record.duration_ms = record.duration_ms + length;
        (record.last_output_ms, record.worst_stall) =
            (Some(record.duration_ms), Some(Interval { at, length }));
        record.itl_ms.iter_mut().for_each(|gaps| (gaps.max_at, gaps.max) = (at, length));
        record.notes.insert(Note::Stalled);
    }
    fail(&mut records[1], 500, "server_error");
    let kinds: Vec<_> = diagnose(&records).findings.iter().map(|it| it.kind).collect();
    assert_eq!(kinds, [Stalls, Errors]);
}

fn fail(record: &mut Record, status: u16, kind: &str) {
    *record = Record {
        status: Some(status),
        outcome: Outcome::HttpError,
        error: Some(ErrorInfo { kind: Some(kind.into()), code: None }),
        duration_ms: Micros::from_millis(2),
        client: record.client.clone(),
        ..Record::new(Api::OpenAiChat, record.start, "i".into(), "p".into())
    };
}

#[test]
fn errors_rank_high_however_quick_and_come_commonest_first() {
    let mut records = long_prompts();
    records.iter_mut().step_by(9).for_each(|record| fail(record, 400, "bad_request"));
    records.iter_mut().step_by(5).for_each(|record| fail(record, 503, "overloaded"));
    let Finding { kind, text, .. } = first(&records);
    assert!(kind == Errors && text.find("503 overloaded") < text.find("400 bad_request"), "{text}");

    let mut records = with(joining("batch/1.0", 4.0), ROOMY);
    edit_client(&mut records, "batch/1.0", |record| fail(record, 429, "rate_limit_error"));
    assert_incident(&first(&records), RateLimited, Some("batch/1.0"));
}

#[test]
fn trouble_that_has_ended_says_when_and_trouble_that_goes_on_does_not() {
    let outage = |until: f64| {
        let mut records = healthy();
        let is_hit = |it: &&mut Record| (second(INCIDENT)..second(until)).contains(&it.start);
        for record in records.iter_mut().filter(is_hit) {
            fail(record, 502, "upstream_unreachable");
            record.outcome = Outcome::Unreachable;
        }
        first(&records)
    };
    let over = outage(60.0);
    assert!((over.until.unwrap().as_second() - second(60.0).as_second()).abs() <= 2);
    assert!(over.text.contains("not happened since") && over.text.contains("restart"));
    assert_eq!(outage(1000.0).until, None);
    assert_eq!(first(&long_prompts()).until, None);
}

#[test]
fn a_quick_load_is_cold_only_beside_the_same_model_s_warm_ones() {
    let is_cold = |loads: [u64; 3]| {
        let mut records = healthy()[..3].to_vec();
        records
            .iter_mut()
            .zip(loads)
            .for_each(|(it, load)| it.server.load_ms = Some(Micros::from_millis(load)));
        settled(&records).iter().any(|record| record.notes.contains(Note::ColdStart))
    };
    assert_eq!([[25, 25, 370], [25, 25, 190], [300, 250, 450]].map(is_cold), [true, false, false]);
}

#[test]
fn a_hang_outranks_a_few_errors() {
    let mut records = healthy();
    records.iter_mut().step_by(70).for_each(|record| fail(record, 500, "server_error"));
    for record in records.iter_mut().filter(|record| record.start >= second(INCIDENT)) {
        (record.ttft_ms, record.last_output_ms, record.itl_ms, record.pauses) = Default::default();
        end_at(record, 60_000, Outcome::Cancelled);
    }
    assert_incident(&first(&records), Hangs, None);
}

#[test]
fn users_who_wait_for_a_hung_engine_are_no_change_of_load() {
    let (mut records, waiting): (Vec<_>, Vec<_>) =
        healthy().into_iter().partition(|record| record.start < second(INCIDENT));
    for mut record in waiting.into_iter().step_by(8) {
        (record.ttft_ms, record.last_output_ms, record.itl_ms, record.pauses) = Default::default();
        end_at(&mut record, 60_000, Outcome::Cancelled);
        records.push(record);
    }
    assert_incident(&first(&records), Hangs, None);
    let changes = diagnose(&records).changes;
    assert!(changes.iter().all(|it| !it.text.contains("load went")), "{changes:?}");
}

#[test]
fn the_advice_for_loading_fits_the_reason() {
    let loads = |models: [&str; 2], rest: f64| {
        let sparse = play(ROOMY, &[Load { seconds: 0.0..0.1, ..steady(1.0) }], 1, |_| 1.0).records;
        let load = |n: usize| {
            let mut record = Record {
                api: Api::OllamaChat,
                start: second(n as f64 * rest),
                ..sparse[0].clone()
            };
            (record.span_id.0, record.request_model) = (n as u64 + 1, Some(models[n % 2].into()));
            record.duration_ms = record.duration_ms + Micros::from_millis(2000);
            (record.ttft_ms, record.last_output_ms) =
                (Some(Micros::from_millis(2040)), Some(record.duration_ms));
            record.server.load_ms = Some(Micros::from_millis(2000));
            record.notes.insert(Note::ColdStart);
            record
        };
        (0..6).map(load).collect::<Vec<_>>()
    };
    assert!(first(&loads(["a", "b"], 6.0)).text.contains("OLLAMA_MAX_LOADED_MODELS"));
    let mut never_warm = loads(["a", "b"], 6.0);
    never_warm.iter_mut().skip(1).step_by(2).for_each(|it| it.notes.set(Note::ColdStart, false));
    assert!(first(&never_warm).text.contains("OLLAMA_MAX_LOADED_MODELS"));
    assert!(first(&loads(["a", "a"], 6.0)).text.contains("num_ctx"));
    assert!(first(&loads(["a", "a"], 600.0)).text.contains("Raise OLLAMA_KEEP_ALIVE"));
    assert!(diagnose(&loads(["a", "a"], 6.0)[..1]).findings.is_empty());
}

#[test]
fn only_time_after_a_tool_call_is_an_agents() {
    let mut records = healthy();
    for index in 1..records.len() {
        let (previous_span_id, think_ms) =
            (Some(records[index - 1].span_id), Some(Micros::from_millis(3000)));
        let (id, source) = ("s".into(), SessionSource::Header);
        records[index].session =
            Some(Session { id, source, thread: None, turn: 2, previous_span_id, think_ms });
    }
    assert!(diagnose(&records).findings.is_empty());
    records.iter_mut().for_each(|record| record.finish = Some(Finish::ToolCalls));
    let finding = first(&records);
    assert_eq!(
        (finding.kind, finding.seconds),
        (BetweenTurns, Some(3.0 * (records.len() - 1) as f64))
    );
}

#[test]
fn a_sample_gives_about_the_same_finding_and_keeps_what_is_rare() {
    let mut records =
        with(joining("batch/1.0", 25.0), SchedulerConfig { max_sequences: 40, ..ROOMY });
    records.iter_mut().step_by(200).for_each(|record| fail(record, 500, "server_error"));
    let (whole, sample) =
        (diagnose(&records).findings, diagnose_where(&records, 400, |_| true).findings);
    assert_incident(&sample[0], Queueing, Some("batch/1.0"));
    assert!((sample[0].seconds.unwrap() / whole[0].seconds.unwrap() - 1.0).abs() < 0.15);
    let errors =
        |findings: &[Finding]| findings.iter().find(|it| it.kind == Errors).unwrap().requests;
    assert_eq!(errors(&sample), errors(&whole));
}

#[test]
fn time_that_cannot_be_divided_is_said_aloud() {
    let mut records = play(ROOMY, &[Load { output: 3..4, ..steady(1.0) }], 1, |_| 1.0).records;
    records.iter_mut().for_each(|record| record.upstream = Some("api.anthropic.com:443".into()));
    let diagnosis = diagnose(&records);
    assert!(
        diagnosis.findings.is_empty() && diagnosis.all_clear.contains("a hosted API"),
        "{diagnosis:?}"
    );
}
