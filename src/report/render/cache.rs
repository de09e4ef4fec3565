//! The report's account of the prefix cache.

use serde_json::{Value, json};

use super::units::{self, count, percent};
use super::{Block, Cell, Section, Table, Tone};
use crate::record::Micros;
use crate::report::cache::{CacheReport, IDLE_CLASSES};
use crate::stats::CacheTotals;

/// The JSON has them all.
const MAX_ROWS: usize = 10;

pub(super) fn estimated_tokens(tokens: Option<u64>) -> Cell {
    Cell::number(
        tokens.map(|tokens| if tokens == 0 { "0".into() } else { format!("~{}", count(tokens)) }),
    )
}

fn estimated_time(seconds: Option<f64>) -> Cell {
    Cell::number(seconds.map(|seconds| format!("~{}", units::time(seconds * 1e6))))
}

pub(super) fn section(cache: &CacheReport) -> Option<Section> {
    let (overall, misses) = (&cache.overall, cache.overall.misses());
    let shares = match (overall.reached_share(), overall.possible_share()) {
        (Some(reached), Some(possible)) => format!(
            "{} of the input tokens came from the cache, and about {} could have.",
            percent(reached),
            percent(possible)
        ),
        (None, Some(possible)) if let Some(counted) = overall.overall_share() => format!(
            "By the engine's own counters, {} of its input tokens came from the cache. About {} \
             could have.",
            percent(counted),
            percent(possible)
        ),
        (None, Some(possible)) => format!(
            "About {} of the input tokens could have come from the cache. The replies do not say \
             how many did; for vLLM and SGLang, --engine-metrics reads that from the engine.",
            percent(possible)
        ),
        _ if misses.is_empty() => return None,
        _ => "The server reports no input tokens, so the cost of these misses is unknown.".into(),
    };
    let mut blocks = vec![Block::Paragraph(Tone::Plain, shares)];
    blocks.extend(cache.cache_tokens.map(|tokens| {
        Block::Paragraph(Tone::Plain, format!("The engine's cache holds {} tokens.", count(tokens)))
    }));
    if !misses.is_empty() {
        let rows = misses.iter().map(|miss| {
            vec![
                Cell::text(miss.title),
                Cell::text(miss.cause.verdict.name()).toned(Tone::Faint),
                Cell::samples(miss.requests),
                estimated_tokens(miss.missed_tokens),
                estimated_time(miss.seconds),
            ]
        });
        blocks.push(Table::block(
            &["cause", "verdict", "Requests", "Missed tokens", "Time lost"],
            rows,
        ));
        blocks.extend(cache.breakdowns().filter_map(|(key, rows)| breakdown(key, &rows)));
    }
    let classes = IDLE_CLASSES.iter().zip(&cache.by_idle_time).filter(|(_, it)| it.requests > 0);
    let rows: Vec<_> = classes
        .map(|(&(_, name), class)| {
            let rate = percent(class.hits as f64 / class.requests as f64);
            vec![Cell::text(name), Cell::samples(class.requests), Cell::number(Some(rate))]
        })
        .collect();
    if !rows.is_empty() {
        blocks.push(Table::block(&["time since last use", "Requests", "Hit rate"], rows));
    }
    Some(Section { title: "Prefix cache".into(), blocks })
}

fn breakdown(key: &str, values: &[(&str, &CacheTotals)]) -> Option<Block> {
    let rows = values.iter().take(MAX_ROWS).filter_map(|&(name, totals)| {
        let (main_cause, all) = (totals.misses().first()?.title, totals.all_misses());
        Some(vec![
            Cell::text(name),
            Cell::number(totals.reached_share().map(percent)),
            Cell::number(totals.possible_share().map(|share| format!("~{}", percent(share)))),
            estimated_tokens(all.tokens),
            estimated_time(all.time.map(Micros::seconds)),
            Cell::text(main_cause),
        ])
    });
    let rows: Vec<_> = rows.collect();
    let header = [key, "Cached", "Possible", "Missed tokens", "Time lost", "main cause"];
    (!rows.is_empty()).then(|| Table::block(&header, rows))
}

pub(super) fn to_json(cache: &CacheReport) -> Value {
    if cache.overall.requests == 0 {
        return Value::Null;
    }
    let totals = |totals: &CacheTotals| {
        let all = totals.all_misses();
        json!({
            "requests": totals.requests,
            "reached_share": totals.reached_share(),
            "possible_share": totals.possible_share(),
            "missed_tokens": all.tokens,
            "seconds": all.time.map(Micros::seconds),
            "causes": totals.misses(),
        })
    };
    let breakdowns = cache.breakdowns().map(|(key, values)| {
        let entries = values.into_iter().map(|(name, own)| {
            let mut entry = totals(own);
            entry["name"] = json!(name);
            entry
        });
        (key, Value::from_iter(entries))
    });
    let by_idle_time = IDLE_CLASSES.iter().zip(&cache.by_idle_time).map(|(&(from, _), class)| {
        json!({"from_seconds": from, "requests": class.requests, "hits": class.hits})
    });
    let mut entry = totals(&cache.overall);
    entry["reached_share"] = json!(cache.overall.overall_share());
    entry["cache_tokens"] = json!(cache.cache_tokens);
    entry["by"] = Value::from_iter(breakdowns);
    entry["by_idle_time"] = by_idle_time.collect();
    entry
}
