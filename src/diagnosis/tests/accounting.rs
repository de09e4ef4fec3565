use std::time::Duration;

use super::simulation::{Load, ROOMY, Run, play, steady};
use super::*;
use crate::diagnosis::limit::Limit;
use crate::diagnosis::{Accountant, Arrival, FindingKind, moment, settle_alone};
use crate::record::{Breakdown, Micros, Note, Outcome, Part, Pauses, QueueSource, ServerTimings};
use crate::simulate::SchedulerConfig;

const SEEDS: std::ops::Range<u64> = 0..3;
const FOUR_SLOTS: SchedulerConfig = SchedulerConfig { max_sequences: 4, ..ROOMY };

fn ms(millis: u64) -> Option<Micros> {
    Some(Micros::from_millis(millis))
}

fn parts(record: &Record) -> Breakdown {
    record.breakdown.unwrap()
}

fn total(records: &[Record], part: Part) -> f64 {
    records.iter().filter_map(|record| parts(record).part(part)).map(Micros::as_millis_f64).sum()
}

fn assert_adds_up(record: &Record) {
    let sum = parts(record).parts().fold(Micros::ZERO, |sum, (_, time)| sum + time);
    assert_eq!(sum, record.duration_ms, "{record:?}");
}

/// As the proxy sees them: each knows only the past, and the sizes of open requests in bytes.
fn settled_live(records: &[Record]) -> Vec<Record> {
    let times = |record: &Record| [Some(Micros::ZERO), record.ttft_ms, Some(record.duration_ms)];
    let mut events: Vec<_> = (records.iter())
        .flat_map(|it| {
            times(it)
                .into_iter()
                .zip(0..)
                .filter_map(move |(at, step)| Some((moment(it.start, at?), step, it)))
        })
        .collect();
    events.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut accountant, mut settled) = (Accountant::default(), Vec::new());
    for (at, step, record) in events {
        let &Record { span_id: id, request_bytes, streamed: streaming, .. } = record;
        match step {
            0 => accountant.arrived(
                0,
                &Arrival {
                    id,
                    sent: at,
                    model: record.model(),
                    streaming,
                    request_bytes,
                    uncached_share: 1.0,
                },
            ),
            1 => accountant.first_output(0, id, at),
            _ => {
                settled.push(record.clone());
                accountant.ended(0, record);
                accountant.settle(0, settled.last_mut().unwrap());
            }
        }
    }
    settled
}

fn assert_accurate(run: &Run, settled: &[Record]) {
    let estimate = |record: &Record| parts(record).queue_ms.unwrap_or_default().as_millis_f64();
    let pairs: Vec<_> =
        settled.iter().map(|it| (run.true_queue_ms[&it.span_id], estimate(it))).collect();
    let flagged = |truths: std::ops::Range<f64>| {
        let estimates: Vec<_> = pairs.iter().filter(|it| truths.contains(&it.0)).collect();
        estimates.iter().filter(|it| it.1 >= 250.0).count() as f64 / estimates.len().max(1) as f64
    };
    let truth: f64 = pairs.iter().map(|it| it.0).sum();
    let figures =
        (flagged(250.0..f64::MAX), flagged(0.0..125.0), total(settled, Part::Queue) / truth);
    assert!(
        figures.0 >= 0.95 && figures.1 <= 0.03 && (0.9..1.1).contains(&figures.2),
        "{figures:?}"
    );
    settled.iter().for_each(assert_adds_up);
}

#[test]
fn each_limit_is_found_with_no_help_from_the_server() {
    let long_prompts = Load { prompt: 2000..9000, output: 20..60, ..steady(3.0) };
    let cases = [
        (FOUR_SLOTS, steady(2.2), Limit::Slots, Some(4)),
        (SchedulerConfig { max_sequences: 48, ..ROOMY }, steady(20.0), Limit::Slots, Some(48)),
        (SchedulerConfig { kv_tokens: 3000, ..ROOMY }, steady(5.0), Limit::KvMemory, None),
        (ROOMY, long_prompts, Limit::Prefills, None),
    ];
    for (seed, (config, load, limit, slots)) in
        SEEDS.flat_map(|seed| cases.clone().map(|it| (seed, it)))
    {
        println!("{limit:?} {slots:?} with the seed {seed}");
        let run = play(config, &[load], seed, |_| 1.0);
        assert_accurate(&run, &settled(&run.records));
        assert_accurate(&run, &settled_live(&run.records));
        let findings = diagnose(&run.records).findings;
        let queue = findings.iter().find(|finding| finding.kind == FindingKind::Queueing).unwrap();
        assert_eq!((queue.limit, queue.slots), (Some(limit), slots));
    }
}

#[test]
fn healthy_traffic_has_no_queue_and_no_finding() {
    for (seed, rate) in SEEDS.flat_map(|seed| [0.3, 3.0, 15.0].map(|rate| (seed, rate))) {
        let records = play(ROOMY, &[steady(rate)], seed, |_| 1.0).records;
        for record in settled(&records).iter().chain(&settled_live(&records)) {
            assert!(!record.notes.contains(Note::Queued), "{record:?}");
            assert_eq!(parts(record).unknown_ms, Micros::ZERO);
        }
        let diagnosis = diagnose(&records);
        assert!(diagnosis.findings.is_empty(), "{:?}", diagnosis.findings);
        assert_eq!(diagnosis.all_clear, "Nothing stands out.");
    }
}

fn burst(count: usize) -> Load {
    Load { seconds: 0.0..count as f64 / 1000.0, ..steady(1000.0) }
}

#[test]
fn a_serial_engine_is_understood_from_its_first_requests() {
    let run = play(SchedulerConfig { max_sequences: 1, ..ROOMY }, &[burst(5)], 1, |_| 1.0);
    let live = settled_live(&run.records);
    assert!(live.len() >= 4);
    assert_accurate(&run, &live);
    for pair in live.windows(2) {
        assert_eq!(parts(&pair[1]).queued_behind, Some(pair[0].span_id));
        assert_eq!(parts(&pair[1]).queue_source, Some(QueueSource::Estimated));
    }
}

fn unstreamed(record: &Record) -> Record {
    Record {
        streamed: false,
        request_stream: Some(false),
        ttft_ms: None,
        last_output_ms: None,
        tpot_ms: None,
        itl_ms: None,
        pauses: None,
        interference: None,
        ..record.clone()
    }
}

#[test]
fn whole_replies_show_their_queue_by_their_token_counts() {
    for (slots, rate) in [(1, 0.55), (4, 2.2)] {
        let run =
            play(SchedulerConfig { max_sequences: slots, ..ROOMY }, &[steady(rate)], 1, |_| 1.0);
        let records: Vec<_> = run.records.iter().map(unstreamed).collect();
        let ratio =
            total(&settled(&records), Part::Queue) / run.true_queue_ms.values().sum::<f64>();
        assert!((0.85..1.15).contains(&ratio), "{ratio}");
        assert_eq!(diagnose(&records).findings[0].slots, Some(slots as u32));
    }
    let records: Vec<_> =
        play(ROOMY, &[steady(4.0)], 1, |_| 1.0).records.iter().map(unstreamed).collect();
    assert_eq!(total(&settled(&records), Part::Queue), 0.0);
    assert!(
        total(&settled(&records), Part::Unknown) < total(&settled(&records), Part::Decode) / 10.0
    );
}

#[test]
fn a_wait_that_cannot_be_told_is_unknown() {
    let overloaded = play(FOUR_SLOTS, &[steady(3.0)], 1, |_| 1.0).records;
    let edited = |edit: fn(&mut Record)| {
        let mut records = overloaded.clone();
        records.iter_mut().for_each(edit);
        settled(&records)
    };
    let hosted = edited(|record| record.upstream = Some("api.openai.com:443".into()));
    let hidden = edited(|record| record.notes.insert(Note::HiddenReasoning));
    for record in hosted.iter().chain(&hidden) {
        assert_eq!((parts(record).queue_ms, parts(record).prefill_ms), (None, None));
        assert_eq!(Some(parts(record).unknown_ms), record.ttft_ms);
    }

    let bypassing = Load { client: "unseen", seconds: 30.0..60.0, ..steady(4.0) };
    let mut seen = play(FOUR_SLOTS, &[steady(0.15), bypassing], 2, |_| 1.0).records;
    seen.retain(|record| record.client.as_deref() != Some("unseen"));
    seen.iter_mut().for_each(|record| record.in_flight = 1);
    let unknown = total(&settled(&seen), Part::Unknown);
    assert!(unknown > 10_000.0 && total(&settled(&seen), Part::Queue) < unknown / 5.0);
    assert_eq!(diagnose(&seen).findings[0].kind, FindingKind::Unexplained);
}

#[test]
fn engines_behind_one_address_are_told_apart_only_by_their_replica() {
    let mut both = play(FOUR_SLOTS, &[steady(3.0)], 1, |_| 1.0).records;
    both.iter_mut().for_each(|record| record.response_id = Some("full".into()));
    both.extend(play(ROOMY, &[steady(3.0)], 2, |_| 1.0).records);
    let mixed = settled(&both);
    assert!(total(&mixed, Part::Queue) < total(&mixed, Part::Unknown) / 10.0);

    both.iter_mut()
        .for_each(|it| it.replica = Some(it.response_id.as_deref().unwrap_or("idle").into()));
    let first = diagnose(&both).findings.remove(0);
    assert_eq!((first.slots, first.culprit.unwrap().value.as_str()), (Some(4), "full"));
}

#[test]
fn the_servers_times_come_first_and_then_their_remainder() {
    let run = play(FOUR_SLOTS, &[burst(10)], 1, |_| 1.0);
    let last_with = |server| {
        let records: Vec<_> =
            run.records.iter().map(|it| Record { server, ..it.clone() }).collect();
        settled(&records).into_iter().max_by_key(|record| record.ttft_ms).unwrap()
    };
    let reported =
        last_with(ServerTimings { queue_ms: ms(7), prefill_ms: ms(9), ..Default::default() });
    assert_eq!(
        (parts(&reported).queue_ms, parts(&reported).queue_source),
        (ms(7), Some(QueueSource::Server))
    );
    let derived =
        last_with(ServerTimings { load_ms: ms(5), prefill_ms: ms(9), ..Default::default() });
    assert_eq!(
        parts(&derived).queue_ms,
        derived.ttft_ms.map(|ttft| ttft.since(Micros::from_millis(14)))
    );
    assert_eq!(parts(&derived).queue_source, Some(QueueSource::Derived));
}

#[test]
fn the_proxys_own_delay_is_never_the_servers() {
    let mut records = play(ROOMY, &[steady(0.2)], 1, |_| 1.0).records;
    let held = &mut records[5];
    let delay = Micros::from_millis(900);
    (held.context.held, held.upload_ms) = (Some(delay), ms(901));
    held.ttft_ms = held.ttft_ms.map(|time| time + delay);
    held.duration_ms = held.duration_ms + delay;
    held.last_output_ms = Some(held.duration_ms);
    let once = settled(&records);
    let mut stored = once.clone();
    stored.iter_mut().for_each(|record| record.context = Default::default());
    for parts in [parts(&once[5]), parts(&settled(&stored)[5])] {
        assert_eq!((parts.proxy_ms, parts.upload_ms, parts.queue_ms), (ms(900), ms(1), ms(0)));
    }
}

#[test]
fn any_times_whatever_add_up() {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut records = play(FOUR_SLOTS, &[steady(8.0)], 1, |_| 1.0).records;
    for record in &mut records {
        let mut spoil = |time: &mut Option<Micros>| match random.u8(..12) {
            0 => *time = None,
            1 => *time = ms(0),
            2 => *time = ms(random.u64(..20_000)),
            3 => *time = Some(Micros::from_micros(u64::MAX)),
            _ => {}
        };
        let ServerTimings { load_ms, queue_ms, prefill_ms, decode_ms } = &mut record.server;
        let own = [
            &mut record.upload_ms,
            &mut record.ttft_ms,
            &mut record.last_output_ms,
            &mut record.tpot_ms,
        ];
        own.into_iter().chain([load_ms, queue_ms, prefill_ms, decode_ms]).for_each(&mut spoil);
        let mut duration = Some(record.duration_ms);
        spoil(&mut duration);
        record.duration_ms = duration.unwrap_or_default();
        record.client_blocked_ms = Micros::from_millis(random.u64(..3) * 700);
        record.outcome = *random
            .choice(&[
                Outcome::Completed,
                Outcome::Completed,
                Outcome::Cancelled,
                Outcome::Truncated,
            ])
            .unwrap();
        record.notes.extend(random.choice(Note::ALL).copied());
        record.input_tokens =
            random.choice([None, Some(0), Some(u64::MAX), record.input_tokens]).unwrap();
        record.output_tokens =
            random.choice([None, Some(0), Some(u64::MAX), record.output_tokens]).unwrap();
    }
    settled(&records).iter().for_each(assert_adds_up);
    assert!(diagnose(&records).findings.iter().all(|it| it.seconds.is_none_or(f64::is_finite)));
    records.iter_mut().for_each(settle_alone);
    records.iter().for_each(assert_adds_up);
}

#[test]
fn a_pace_that_changed_for_good_is_decoding_and_no_pause() {
    let mut record = play(ROOMY, &[steady(0.1)], 0, |_| 1.0).records.remove(0);
    let first = record.ttft_ms.unwrap();
    // The stream began when a step took 20 ms. Then 99 took 240 ms, and one 3,240 ms.
    record.output_events = Some(101);
    record.duration_ms = first + Micros::from_millis(27_000);
    record.last_output_ms = Some(record.duration_ms);
    record.itl_ms.as_mut().unwrap().p50 = Micros::from_millis(240);
    record.pauses =
        Some(Pauses { count: 100, total_ms: Micros::from_millis(25_000), ..Pauses::default() });
    settle_alone(&mut record);
    assert_eq!([parts(&record).paused_ms, parts(&record).decode_ms], [ms(3000), ms(24_000)]);
}

#[test]
fn a_crowded_engine_is_judged_as_well_as_a_quiet_one() {
    let config = SchedulerConfig { time_per_sequence: Duration::from_micros(20), ..ROOMY };
    let load = |seconds, per_second| Load { seconds, prompt: 20..60, ..steady(per_second) };
    let run = play(config, &[load(0.0..20.0, 80.0), load(10.0..13.0, 90.0)], 0, |_| 1.0);
    let records = settled_live(&run.records);
    records.iter().for_each(assert_adds_up);
    assert!(records.iter().any(|it| it.context.engine.streams > 200.0));
    let truth: f64 = run.true_queue_ms.values().sum();
    assert!(truth > 1e5 && (total(&records, Part::Queue) / truth - 1.0).abs() < 0.1, "{truth}");
}
