//! The sections on pauses and their causes.

use serde_json::{Value, json};

use super::cache::estimated_tokens;
use super::units::{self, count, counted, or_dash, percent};
use super::{Block, Cell, Section, Table, Tone};
use crate::record::Micros;
use crate::report::neighbors::{NoisyNeighbors, PausedTime};
use crate::stats::label_list;

fn time(time: Micros) -> Cell {
    Cell::number(Some(units::time(time.micros() as f64)))
}

pub(super) fn sections(neighbors: &NoisyNeighbors) -> Vec<Section> {
    if neighbors.paused == 0 && neighbors.worst_causes().next().is_none() {
        return Vec::new();
    }
    [paused_time(neighbors)].into_iter().chain(causes(neighbors)).collect()
}

pub(super) fn causes(neighbors: &NoisyNeighbors) -> impl Iterator<Item = Section> {
    [worst_causes(neighbors), label_pairs(neighbors)].into_iter().flatten()
}

fn paused_time(neighbors: &NoisyNeighbors) -> Section {
    let PausedTime { total, prefills, whole_engine, single_streams, unknown } = neighbors.lost;
    let extent = format!(
        "{} of {} paused, and lost {} in all. The split is an estimate.",
        count(neighbors.paused),
        counted(neighbors.measured, "stream"),
        units::time(total.micros() as f64),
    );
    let parts = [
        ("Other requests' prefills", prefills),
        ("Pauses of the whole engine", whole_engine),
        ("Pauses of single streams", single_streams),
        ("Could not be judged", unknown),
    ];
    let share = |part: Micros| (total > Micros::ZERO).then(|| part.seconds() / total.seconds());
    let rows = parts.map(|(name, part)| {
        vec![Cell::text(name), time(part), Cell::number(share(part).map(percent))]
    });
    let blocks = vec![
        Block::Paragraph(Tone::Plain, extent),
        Table::block(&["", "time lost", "share"], rows),
    ];
    Section { title: "Pauses and interference".into(), blocks }
}

fn worst_causes(neighbors: &NoisyNeighbors) -> Option<Section> {
    neighbors.worst_causes().next()?;
    let rows = neighbors.worst_causes().map(|cause| {
        vec![
            Cell::text(cause.span_id.to_string()),
            Cell::text(cause.start.strftime("%Y-%m-%d %H:%M:%S").to_string()),
            time(cause.delay.time),
            Cell::number(Some(count(cause.delay.requests))),
            match cause.is_estimated {
                true => estimated_tokens(cause.uncached_tokens),
                false => Cell::number(cause.uncached_tokens.map(count)),
            },
            Cell::text(or_dash(cause.model.as_deref().map(String::from))),
            Cell::text(label_list(&cause.labels)),
        ]
    });
    let header =
        ["span id", "start (UTC)", "caused", "victims", "uncached tokens", "model", "labels"];
    Some(Section {
        title: "Prefills that delayed others most (estimated)".into(),
        blocks: vec![Table::block(&header, rows)],
    })
}

fn label_pairs(neighbors: &NoisyNeighbors) -> Option<Section> {
    let pairs = neighbors.label_pairs();
    pairs.first()?;
    let rows = pairs.into_iter().map(|(pair, delay)| {
        let names = [Some(&*pair.label), pair.cause.as_deref(), pair.victim.as_deref()];
        let mut row = Vec::from(names.map(|name| Cell::text(or_dash(name.map(String::from)))));
        row.extend([time(delay.time), Cell::samples(delay.requests)]);
        row
    });
    let header = ["label", "cause", "victim", "time lost", "requests"];
    Some(Section {
        title: "Who delays whom (estimated)".into(),
        blocks: vec![Table::block(&header, rows)],
    })
}

/// Null for a log from before pauses were measured.
pub(super) fn json(neighbors: &NoisyNeighbors) -> Value {
    if neighbors.measured == 0 && neighbors.worst_causes().next().is_none() {
        return Value::Null;
    }
    let causes = neighbors.worst_causes().map(|cause| {
        json!({
            "span_id": cause.span_id,
            "trace_id": cause.trace_id,
            "caused_ms": cause.delay.time,
            "victims": cause.delay.requests,
            "uncached_tokens": cause.uncached_tokens,
            "uncached_tokens_estimated": cause.is_estimated,
            "labels": cause.labels,
        })
    });
    let pairs = neighbors.label_pairs().into_iter().map(|(pair, delay)| {
        json!({
            "label": pair.label,
            "cause": pair.cause,
            "victim": pair.victim,
            "suffered_ms": delay.time,
            "requests": delay.requests,
        })
    });
    let lost = &neighbors.lost;
    json!({
        "paused_requests": neighbors.paused,
        "total_ms": lost.total,
        "prefill_ms": lost.prefills,
        "engine_ms": lost.whole_engine,
        "single_stream_ms": lost.single_streams,
        "unknown_ms": lost.unknown,
        "causes": causes.collect::<Value>(),
        "labels": pairs.collect::<Value>(),
    })
}
