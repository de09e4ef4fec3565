mod accounting;
mod engine_state;
mod evidence;
mod findings;
mod simulation;

use super::{Diagnosis, Ledger, LogReplay, Traffic};
use crate::record::Record;

/// The records with their breakdowns, as a report gives them.
fn settled(records: &[Record]) -> Vec<Record> {
    let (mut replay, mut settled) = (LogReplay::default(), Vec::new());
    records.iter().for_each(|record| replay.add(record.clone().into(), |it| settled.push(*it)));
    replay.finish(|record| settled.push(*record));
    settled
}

fn diagnose_where(
    records: &[Record],
    capacity: usize,
    selects: impl Fn(&Record) -> bool,
) -> Diagnosis {
    let mut ledger = Ledger::new(capacity);
    for record in settled(records) {
        ledger.add(&record, selects(&record));
        ledger.thin(|_| 1.0);
    }
    Traffic::from_iter(ledger.into_rows()).diagnose()
}

fn diagnose(records: &[Record]) -> Diagnosis {
    diagnose_where(records, 100_000, |_| true)
}
