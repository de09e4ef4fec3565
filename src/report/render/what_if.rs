//! The text and the JSON of `what-if`.

use serde_json::{Value, json};

use super::units::{self, count, counted, percent};
use super::{Block, Cell, Section, Table, Tone};
use crate::diagnosis::{Placement, Prediction, Today};
use crate::report::scenario::Scenario;

const BAR_COLUMNS: f64 = 32.0;
const MAX_ROWS: usize = 12;
/// The curve is drawn up to the size that reaches this share of the ceiling.
const NEARLY_ALL: f64 = 0.995;

fn describe_size(size: Option<u64>) -> String {
    size.map_or("no limit".into(), count)
}

/// The doublings that lead up to the ceiling, and the size that was asked for.
fn shown_sizes(prediction: &Prediction, asked: Option<u64>) -> Vec<u64> {
    let enough = prediction.size_for(prediction.ceiling * NEARLY_ALL).unwrap_or(1 << 40);
    let doublings = (8..=enough.max(256).next_power_of_two().ilog2()).rev().map(|power| 1 << power);
    let mut sizes = Vec::from_iter(doublings.take(MAX_ROWS).chain(asked));
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

pub fn sections(scenario: &Scenario) -> Vec<Section> {
    let mut extent = format!(
        "{} with {} input tokens.",
        counted(scenario.requests, "request"),
        count(scenario.input_tokens)
    );
    if scenario.left_out > 0 {
        let left_out = counted(scenario.left_out, "request");
        extent += &format!(" Left out: {left_out} with no input count or no compared prompt.");
    }
    let mut blocks = vec![Block::Paragraph(Tone::Plain, extent)];
    blocks.extend(scenario.today.iter().flat_map(today));
    let title = if scenario.today.is_some() { "Today" } else { "The trace" };
    let predicted = scenario.prediction.as_ref().map(|prediction| predicted(scenario, prediction));
    [Section { title: title.into(), blocks }].into_iter().chain(predicted).collect()
}

fn today(today: &Today) -> Vec<Block> {
    let Some(observed) = today.observed else {
        let text = match today.size {
            Some(_) => "These requests have no cached counts, so the prediction cannot be checked.",
            None => {
                "The server reports no cached tokens, so the prediction cannot be checked, and \
                 today's cache size is unknown. --engine-metrics reads both from vLLM and SGLang."
            }
        };
        return vec![Block::Paragraph(Tone::Warning, text.into())];
    };
    let size = match today.size {
        _ if today.disagrees() => "unknown".into(),
        Some(0) => "none, since nothing is reused".into(),
        Some(size) => format!("about {} tokens", count(size)),
        None => "large enough for this traffic".into(),
    };
    let fields = [
        ("Observed hit rate", percent(observed)),
        ("Predicted hit rate", percent(today.predicted)),
        ("Replicas", count(today.prediction.replicas as u64)),
        ("Cache size", size),
    ];
    let mut blocks = vec![Block::Fields(fields.map(|(name, value)| (name.into(), value)).into())];
    if today.disagrees() {
        let text = "The model and the server disagree on which tokens were cached, so there is no \
                    prediction for other set-ups. This cache does not simply drop what was used \
                    longest ago. It may expire by time, reuse by slot, serve traffic that is not \
                    in the log, or be several caches behind one address, which \
                    measure.replica_header tells apart.";
        blocks.push(Block::Paragraph(Tone::Bad, text.into()));
    }
    blocks
}

fn predicted(scenario: &Scenario, prediction: &Prediction) -> Section {
    let saved = |share: f64| {
        let seconds = scenario.seconds_saved(share)?;
        Some(format!(
            "{}{}",
            if seconds < 0.0 { "-" } else { "" },
            units::time(seconds.abs() * 1e6)
        ))
    };
    let share = prediction.at(scenario.size);
    let mut fields = vec![
        ("Cache tokens for each replica".into(), describe_size(scenario.size)),
        ("Hit rate".into(), percent(share)),
    ];
    if prediction.replicas > 1 {
        fields.push(("Requests to the busiest".into(), percent(prediction.busiest_share)));
    }
    let than = if scenario.checked_today().is_some() { "today" } else { "with no cache" };
    let gain = scenario.seconds_saved(share).filter(|&seconds| seconds != 0.0);
    fields.extend(gain.map(|seconds| {
        let change = if seconds < 0.0 { "More" } else { "Less" };
        (format!("{change} prefill than {than}"), format!("~{}", units::time(seconds.abs() * 1e6)))
    }));

    let sizes = shown_sizes(prediction, scenario.size).into_iter().map(Some).chain([None]);
    let rows = sizes.map(|size| {
        let share = prediction.at(size);
        let bar = (share / prediction.ceiling.max(1e-9) * BAR_COLUMNS).round() as usize;
        let mark = if size == scenario.size { " ←" } else { "" };
        let texts = [describe_size(size), percent(share)].into_iter().chain(saved(share));
        let cells = texts.map(|text| Cell::number(Some(text)));
        cells.chain([Cell::text("█".repeat(bar) + mark)]).collect()
    });
    let header = ["cache tokens", "hit rate"].into_iter();
    let header = Vec::from_iter(header.chain(saved(share).map(|_| "prefill saved")).chain([""]));
    let method = "These are estimates for a cache that drops the least recently used blocks, as \
                  vLLM's and SGLang's do. The time is prefill alone, without the queueing that it \
                  causes.";
    let routing = match scenario.placement {
        _ if prediction.replicas == 1 => "",
        Placement::AsRecorded => ", routed as recorded",
        Placement::RoundRobin(_) => ", in round robin",
        Placement::ByPrefix(_) => ", routed by prefix",
    };
    Section {
        title: format!("With {}{routing}", counted(prediction.replicas as u64, "replica")),
        blocks: vec![
            Block::Fields(fields),
            Table::block(&header, rows),
            Block::Paragraph(Tone::Faint, method.into()),
        ],
    }
}

pub fn json(scenario: &Scenario) -> Value {
    let prediction = scenario.prediction.as_ref();
    let share = prediction.map(|prediction| prediction.at(scenario.size));
    let curve = prediction.map(|prediction| {
        let point = |size| json!({"tokens": size, "hit_share": prediction.at(Some(size))});
        Value::from_iter(shown_sizes(prediction, scenario.size).into_iter().map(point))
    });
    let today = scenario.today.as_ref().map(|today| {
        json!({
            "observed_hit_share": today.observed,
            "predicted_hit_share": today.observed.map(|_| today.predicted),
            "agrees": today.observed.map(|_| !today.disagrees()),
            "cache_tokens": today.size.filter(|_| !today.disagrees()),
            "replicas": today.prediction.replicas,
        })
    });
    json!({
        "requests": scenario.requests,
        "input_tokens": scenario.input_tokens,
        "today": today,
        "cache_tokens": prediction.and(scenario.size),
        "replicas": prediction.map(|prediction| prediction.replicas),
        "hit_share": share,
        "busiest_share": prediction.map(|prediction| prediction.busiest_share),
        "max_hit_share": prediction.map(|prediction| prediction.ceiling),
        "prefill_seconds_saved": share.and_then(|share| scenario.seconds_saved(share)),
        "curve": curve.unwrap_or_else(|| json!([])),
    })
}
