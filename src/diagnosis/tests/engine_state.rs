//! The engine's own figures as evidence.

use super::simulation::{Load, ROOMY, play, second, steady};
use super::*;
use crate::diagnosis::limit::Limit;
use crate::diagnosis::{Finding, FindingKind};
use crate::record::{EngineCounts, EngineState};
use crate::simulate::SchedulerConfig;

fn queued(config: SchedulerConfig) -> Vec<Record> {
    let mut records = play(config, &[steady(5.0)], 0, |_| 1.0).records;
    records.iter_mut().for_each(|it| it.response_id = Some("chatcmpl-0123456789abcdef".into()));
    records
}

fn with_state(records: &[Record], state: EngineState) -> Vec<Record> {
    records.iter().map(|it| Record { engine_state: Some(state.into()), ..it.clone() }).collect()
}

fn queueing(records: &[Record]) -> Finding {
    let findings = diagnose(records).findings;
    findings.into_iter().find(|finding| finding.kind == FindingKind::Queueing).unwrap()
}

#[test]
fn a_full_cache_confirms_kv_memory_and_an_empty_one_refutes_it() {
    let records = queued(SchedulerConfig { kv_tokens: 3000, ..ROOMY });
    assert!(queueing(&records).text.contains("With serve --engine-metrics"));

    let counted = EngineCounts { preemptions: Some(1), ..EngineCounts::default() };
    let state =
        EngineState { kv_usage: Some(0.97), waiting: Some(9), counted, ..Default::default() };
    let full = queueing(&with_state(&records, state));
    assert_eq!((full.limit, full.preemptions), (Some(Limit::KvMemory), Some(records.len() as u64)));
    assert!(full.text.contains("97% full") && !full.text.contains("--engine-metrics"));

    let empty = EngineState { kv_usage: Some(0.1), ..Default::default() };
    assert_eq!(queueing(&with_state(&records, empty)).limit, None);
}

#[test]
fn slots_that_other_traffic_holds_are_counted() {
    let records = queued(SchedulerConfig { max_sequences: 4, ..ROOMY });
    let state = EngineState {
        running: Some(7),
        waiting: Some(5),
        kv_usage: Some(0.2),
        unseen_requests: Some(3),
        ..Default::default()
    };
    let finding = queueing(&with_state(&records, state));
    assert_eq!(finding.slots, Some(7));
    assert!(finding.text.contains("3 requests more than streamtap"), "{}", finding.text);
}

#[test]
fn a_queue_behind_traffic_that_bypasses_the_proxy_is_no_slower_engine() {
    let loads = [("chat/1.0", 0.0, 0.4), ("direct/1.0", 45.0, 1.5)]
        .map(|(client, from, rate)| Load { client, seconds: from..90.0, ..steady(rate) });
    let time_per_sequence = std::time::Duration::from_millis(8);
    let config = SchedulerConfig { max_sequences: 4, time_per_sequence, ..ROOMY };
    let mut records = play(config, &loads, 0, |_| 1.0).records;
    records.retain(|it| it.client.as_deref() == Some("chat/1.0"));
    let (running, slots, waiting, unseen_requests) = (Some(4), Some(4), Some(3), Some(6));
    let state = EngineState { running, slots, waiting, unseen_requests, ..Default::default() };
    for record in &mut records {
        record.in_flight = 1;
        record.engine_state = (record.start >= second(47.0)).then(|| state.into());
    }
    let findings = diagnose(&records).findings;
    assert_eq!((findings[0].kind, findings[0].slots), (FindingKind::Queueing, Some(4)));
    assert!(findings.iter().all(|it| it.kind != FindingKind::SlowerEngine));
}

#[test]
fn a_model_that_is_partly_on_the_cpu_is_pointed_out_even_if_all_is_equally_slow() {
    let all_clear = |share| {
        let state = EngineState { cpu_share: Some(share), ..Default::default() };
        diagnose(&with_state(&queued(ROOMY), state)).all_clear
    };
    assert!(all_clear(0.4).contains("40% of the model on the CPU"));
    assert_eq!([0.0, 1.0].map(all_clear), ["Nothing stands out."; 2]);
}
