//! The prefix cache's figures, and the view of one session.

use super::super::lists::MAX_SESSION_ROWS;
use super::*;
use crate::record::{ChangedIn, Prefix, PrefixVerdict, Session, SessionSource};

/// A request of 1,000 input tokens whose first token took 100 ms.
fn judged(model: &str, verdict: PrefixVerdict, cached: Option<u64>, missed: u64) -> Record {
    let mut record = record(model, Some(100));
    (record.input_tokens, record.cached_input_tokens) = (Some(1000), cached);
    record.prefix = Some(Prefix {
        reusable_tokens: Some(cached.unwrap_or(300)),
        missed_tokens: Some(missed),
        changed_in: (verdict == PrefixVerdict::PromptChanged).then_some(ChangedIn::System),
        ..Prefix::new(verdict)
    });
    record
}

fn turn(id: &str, turn: u32) -> Record {
    let mut record = record("a", Some(1));
    record.span_id = SpanId::random();
    record.start = jiff::Timestamp::from_second(turn.into()).unwrap();
    record.session = Some(Session {
        id: id.into(),
        source: SessionSource::Inferred,
        thread: None,
        turn,
        previous_span_id: None,
        think_ms: None,
    });
    record
}

#[test]
fn the_cache_shares_and_causes_add_up_across_buckets() {
    let admin = admin();
    for (second, record) in [
        (1, judged("a", PrefixVerdict::Reused, Some(1000), 0)),
        (1, judged("a", PrefixVerdict::NotReused, Some(0), 200)),
        (1, judged("a", PrefixVerdict::PromptChanged, Some(0), 500)),
        (70, judged("a", PrefixVerdict::PromptChanged, Some(0), 300)),
        (70, judged("no count", PrefixVerdict::Unreported, None, 0)),
    ] {
        add(&admin, at(&admin, second), &record, &[]);
    }
    let shares = |query| {
        let total = &view(&admin, 71, query)["total"];
        json!([total["cache_reached"], total["cache_possible"]])
    };
    assert_eq!(shares(""), json!([0.25, 0.5]));
    assert_eq!(shares("model=no+count"), json!([null, 0.3]));
    assert_eq!(shares("model=unused"), json!([null, null]));

    let misses = &view(&admin, 71, "")["cache_misses"];
    let row =
        |at: usize| ["title", "requests", "missed_tokens", "seconds"].map(|key| &misses[at][key]);
    assert_eq!(json!(row(0)), json!(["System prompt changed", 2, 800, 0.08]));
    assert_eq!(json!(row(1)), json!(["Not reused by the server", 1, 200, 0.02]));

    let listed = &view(&admin, 71, "verdict=prompt_changed")["recent"];
    assert_eq!(listed["matching"], 2);
    assert!(listed["rows"][0]["prefix_help"].as_str().unwrap().contains("300 cached tokens"));
}

#[test]
fn a_session_has_its_turns_in_order_whatever_the_filters() {
    let admin = admin();
    let first = Record { session: None, ..turn("", 1) };
    let id = first.span_id.to_string();
    for record in [first, turn(&id, 3), turn("Other", 2), turn(&id, 2)] {
        add(&admin, at(&admin, 1), &record, &[]);
    }
    let session = &view(&admin, 200, &format!("session={id}&model=b&window=60"))["session"];
    let turns =
        session["rows"].as_array().unwrap().iter().map(|row| &row["record"]["session"]["turn"]);
    assert_eq!(json!(turns.collect::<Vec<_>>()), json!([null, 2, 3]));
    assert_eq!(view(&admin, 200, "id=other")["recent"]["matching"], 1);
}

#[test]
fn a_long_session_shows_its_latest_turns() {
    let admin = admin();
    let turns = MAX_SESSION_ROWS as u32 + 10;
    (1..=turns).for_each(|number| add(&admin, at(&admin, 1), &turn("s", number), &[]));
    let session = &view(&admin, 2, "session=s")["session"];
    assert_eq!(
        [&session["matching"], &session["rows"][0]["record"]["session"]["turn"]],
        [turns, 11]
    );
}
