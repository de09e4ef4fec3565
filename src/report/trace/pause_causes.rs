//! Finds the cause of each single pause, for a trace's arrows.

use std::collections::HashMap;

use crate::record::{Interval, Micros, SpanId};
use crate::stats::{EngineName, TimelineRow};

/// A pause is compared with this many of the prefills that ended after it.
const MAX_CANDIDATES: usize = 8;
/// How far apart the outputs of one engine step may arrive.
const STEP_JITTER: Micros = Micros::from_millis(10);

/// A record names only its largest cause. Each of its pauses belongs to the first of the engine's
/// known causes that was waiting throughout that pause.
pub fn link_pauses(rows: &mut [TimelineRow]) {
    let mut causes: HashMap<EngineName, Vec<(i64, i64, SpanId)>> = HashMap::new();
    for row in rows.iter().filter(|row| row.caused() > Micros::ZERO) {
        let first_output = row.clock(row.ttft_ms.unwrap_or(row.duration_ms));
        causes.entry(row.engine.clone()).or_default().push((
            first_output,
            row.start_us,
            row.span_id,
        ));
    }
    causes.values_mut().for_each(|causes| causes.sort_unstable_by_key(|cause| cause.0));

    for row in rows {
        let Some(largest) = row.interference.and_then(|it| it.cause_span_id) else { continue };
        let causes = causes.get(&row.engine).map_or(&[][..], Vec::as_slice);
        for index in 0..row.pauses.len() {
            let Interval { at, length } = row.pauses[index].interval;
            let slack = row.median_gap + row.median_gap + STEP_JITTER;
            let slack = slack.min(Micros::from_micros(length.micros() / 2));
            let (began, ended) = (row.clock(at + slack), row.clock((at + length).since(slack)));
            let later = &causes[causes.partition_point(|cause| cause.0 < ended)..];
            let mut candidates = later.iter().take(MAX_CANDIDATES);
            let cause = candidates.find(|&&(_, start, id)| start <= began && id != row.span_id);
            row.pauses[index].cause = cause.map(|cause| cause.2);
        }
        // The cause may be open still, or have been filtered out.
        if row.pauses.iter().all(|pause| pause.cause.is_none())
            && let Some(longest) = row.pauses.iter_mut().max_by_key(|pause| pause.interval.length)
            && row
                .interference
                .is_some_and(|it| it.suffered_ms + it.suffered_ms >= longest.interval.length)
        {
            longest.cause = Some(largest);
        }
    }
}
