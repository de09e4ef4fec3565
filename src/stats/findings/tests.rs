use super::*;
use crate::record::{Api, ChangedIn, Interference, Prefix, PrefixVerdict};

fn healthy() -> Record {
    Record {
        request_model: Some("m".into()),
        streamed: true,
        outcome: Outcome::Completed,
        ttft_ms: Some(Micros::from_millis(200)),
        duration_ms: Micros::from_millis(2000),
        input_tokens: Some(1000),
        ..Record::new(Api::OpenAiChat, Default::default(), "".into(), "".into())
    }
}

type Edit = fn(&mut Record);

/// Records of each kind, as many times as its number says.
fn findings(parts: &[(usize, Edit)]) -> Findings {
    let mut all = Findings::default();
    for &(count, edit) in parts {
        let (mut record, mut part) = (healthy(), Findings::default());
        edit(&mut record);
        (0..count).for_each(|_| part.add(&record));
        all.merge(&part);
    }
    all
}

fn miss(record: &mut Record, verdict: PrefixVerdict, tokens: u64) {
    record.prefix = Some(Prefix { missed_tokens: Some(tokens), ..Prefix::new(verdict) });
}

#[test]
fn findings_are_ranked_by_the_time_that_they_cost() {
    let ranked = findings(&[
        (60, |_| {}),
        (10, |r| {
            miss(r, PrefixVerdict::PromptChanged, 900);
            r.prefix.as_mut().unwrap().changed_in = Some(ChangedIn::System);
            r.ttft_ms = Some(Micros::from_millis(1500));
            r.labels.insert("team".into(), "agents".into());
        }),
        (10, |r| miss(r, PrefixVerdict::OtherReplica, 500)),
        (5, |r| (r.outcome, r.duration_ms) = (Outcome::Unreachable, Micros::from_millis(1))),
        (3, |r| r.notes.insert(Note::LeakedToolCall)),
        (5, |r| r.server.queue_ms = Some(Micros::from_millis(1000))),
        (5, |r| {
            r.interference =
                Some(Interference { suffered_ms: Micros::from_millis(800), ..Default::default() })
        }),
        (1, |r| {
            r.interference =
                Some(Interference { caused_ms: Micros::from_millis(4000), ..Default::default() })
        }),
        (1, |r| {
            r.notes.insert(Note::ColdStart);
            r.server.load_ms = Some(Micros::from_millis(1900));
        }),
    ])
    .ranked();
    let sizes: Vec<_> = ranked.iter().map(|f| (f.kind, f.requests, f.seconds.unwrap())).collect();
    let expected = [
        ("prompt_changed", 10, 13.5),
        ("errors", 5, 10.0),
        ("broken", 3, 6.0),
        ("queueing", 5, 5.0),
        ("interference", 5, 4.0),
        ("cold_start", 1, 1.9),
        ("other_replica", 10, 1.0),
    ];
    assert_eq!(sizes, expected);
    assert_eq!(
        ranked[0].text,
        "10 requests (10.0%), with model m and team agents, missed about 9,000 cached tokens \
         because the client changed the prompt, in the system prompt, which cost about 13.5 s in \
         all. Keep the system prompt fixed, and move what varies, such as a clock, to the last \
         message."
    );
    assert!(ranked[4].text.ends_with("with 1,000 uncached tokens."), "{}", ranked[4].text);
}

#[test]
fn healthy_traffic_has_no_findings_despite_its_small_flaws() {
    let found = findings(&[
        (900, |r| r.server.queue_ms = Some(Micros::from_millis(20))),
        (1, |r| r.outcome = Outcome::HttpError),
        (30, |r| r.outcome = Outcome::Cancelled),
        (30, |r| r.outcome = Outcome::Redirected),
        (100, |r| miss(r, PrefixVerdict::NotReused, 40)),
        (100, |r| miss(r, PrefixVerdict::Unreported, 900)),
        (2, |r| r.server.queue_ms = Some(Micros::from_millis(400))),
    ]);
    assert!(found.ranked().is_empty(), "{:?}", found.ranked());
    assert_eq!(found.nothing_found(), "Nothing stands out.");
}

#[test]
fn stalls_with_no_known_cause_are_not_called_healthy() {
    let found = findings(&[(9, |_| {}), (3, |r| r.notes.insert(Note::Stalled))]);
    assert!(found.ranked().is_empty() && found.nothing_found().contains("3 requests stalled"));
}

#[test]
fn hangs_outrank_a_few_errors() {
    let ranked = findings(&[
        (300, |_| {}),
        (4, |r| r.outcome = Outcome::HttpError),
        (80, |r| {
            (r.outcome, r.ttft_ms) = (Outcome::Cancelled, None);
            r.duration_ms = Micros::from_millis(60_000);
        }),
    ])
    .ranked();
    let sizes: Vec<_> = ranked.iter().map(|f| (f.kind, f.seconds.unwrap())).collect();
    assert_eq!(sizes, [("hangs", 4800.0), ("errors", 8.0)]);
}

#[test]
fn the_one_bad_instance_is_named() {
    let fails: Edit = |r| (r.outcome, r.instance) = (Outcome::HttpError, "r3".into());
    let text = |parts: &[(usize, Edit)]| findings(parts).ranked().remove(0).text;
    assert!(text(&[(90, |_| {}), (10, fails)]).contains("with instance r3 and model m,"));
    assert!(!text(&[(10, fails)]).contains("instance"));
    assert!(!text(&[(6, fails), (4, |r| r.outcome = Outcome::HttpError)]).contains("instance"));
}

#[test]
fn a_miss_with_no_time_has_no_seconds() {
    let ranked = findings(&[(3, |r| {
        miss(r, PrefixVerdict::NotReused, 900);
        r.ttft_ms = None;
    })])
    .ranked();
    assert!(ranked[0].seconds.is_none() && !ranked[0].text.contains("cost"));
}

#[test]
fn the_main_client_is_found_among_endless_others_in_bounded_memory() {
    let mut found = Findings::default();
    for n in 0..3000 {
        let client = if n < 1000 { format!("{n:0999}") } else { "agent/1".into() };
        let labels = [("run".into(), n.to_string())].into();
        found.add(&Record { client: Some(client), labels, outcome: Outcome::Timeout, ..healthy() });
    }
    assert!(
        found.ranked()[0].text.contains("mostly with model m and client agent/1"),
        "{:?}",
        found.ranked()
    );
    assert!(found.heap_bytes() < 4096);
}
