use jiff::Timestamp;

use super::*;
use crate::record::{Api, KeyedHash, Micros, Outcome, PrefixHashes, PrefixVerdict};

/// A turn that begins at `second` on a sidecar of its own, and extends the session's earlier ones.
fn turn(session: u64, turn: u64, second: i64) -> Record {
    let hashes = || (0..=turn).rev().map(|turn| KeyedHash(session << 8 | turn));
    let hashes = PrefixHashes {
        tools: KeyedHash(0),
        system: KeyedHash(0),
        conversation: hashes().collect(),
        starts: hashes().zip([1000, 500]).collect(),
    };
    let start = Timestamp::from_second(second).unwrap();
    Record {
        outcome: Outcome::Completed,
        duration_ms: Micros::from_millis(100),
        input_tokens: Some(4000 << turn),
        cached_input_tokens: Some(0),
        prefix: Some(Prefix { hashes: Some(hashes.into()), ..Prefix::new(PrefixVerdict::New) }),
        ..Record::new(Api::OpenAiChat, start, format!("sidecar-{turn}").into(), "".into())
    }
}

#[test]
fn a_full_join_forgets_only_the_oldest_requests_and_says_so() {
    let mut hindsight = Hindsight::default();
    hindsight.learn(&turn(0, 0, 0));
    hindsight.learn(&turn(0, 1, 0));
    let mut join = Join { max_bytes: 50_000, ..Join::new(hindsight).unwrap() };
    for session in 0..1000 {
        let second = 2 * session as i64;
        let (mut first, mut next) = (turn(session, 0, second), turn(session, 1, second + 1));
        join.correct(&mut first);
        join.correct(&mut next);
        let prefix = next.prefix.unwrap();
        assert_eq!(next.session.unwrap().previous_span_id, Some(first.span_id));
        assert_eq!(prefix.verdict, PrefixVerdict::OtherReplica);
        assert_eq!(prefix.compared_with, Some(first.span_id));
        assert!(join.earlier.len() < 200);
        assert!(session > 10 || join.warnings().next().is_none());
    }
    let mut late = turn(0, 2, 5000);
    join.correct(&mut late);
    assert_eq!((late.session, late.prefix.unwrap().verdict), (None, PrefixVerdict::New));
    assert!(join.warnings().next().unwrap().contains("may not be linked"));
}
