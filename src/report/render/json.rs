//! The report for programs. Its keys are a promise, and `docs/reference.md` lists them.

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use serde_json::{Map, Value, json};

use super::json_stream::LazyList;
use super::unlisted::Unlisted;
use crate::report::Report;
use crate::report::capacity::LatencyBuckets;
use crate::report::compare::{Change, Comparison, RunEstimate, Trend, Verdict};
use crate::report::groups::{Group, Groups};
use crate::report::metric::Metric;
use crate::report::objective::Objectives;
use crate::report::run::Run;
use crate::stats::{Confidence, Figure, Ratio, Sketch, Statistic, Summary};

/// An object with a `groups` key. There can be so many groups that only one is made at a time.
#[derive(Serialize)]
struct WithGroups<G> {
    #[serde(flatten)]
    rest: Value,
    groups: G,
}

/// The keys that a run and its baseline both have.
struct RunKeys<'a>(&'a Run);

impl Serialize for RunKeys<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        describe(self.0, &mut map)?;
        map.end()
    }
}

impl Serialize for Report<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (run, comparison) = (&self.run, self.comparison.as_ref());
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("findings", &run.diagnosis.findings)?;
        map.serialize_entry("changes", &run.diagnosis.changes)?;
        describe(run, &mut map)?;
        map.serialize_entry("slowest", &LazyList(|| run.slowest()))?;
        map.serialize_entry("found", &run.found)?;
        map.serialize_entry("prefix_cache", &super::cache::to_json(&run.cache))?;
        map.serialize_entry("sessions", &run.sessions.as_ref().map(|table| table.summaries()))?;
        map.serialize_entry("turns", &run.turns)?;
        map.serialize_entry("unlisted_requests", &Unlisted::of(self))?;
        map.serialize_entry("objectives", &objectives(&run.objectives))?;
        map.serialize_entry("objectives_by", &run.group_objectives.as_ref().map(group_objectives))?;
        map.serialize_entry("headroom", &run.headroom.as_ref().map(super::headroom::json))?;
        map.serialize_entry("interference", &super::neighbors::json(&run.neighbors))?;
        map.serialize_entry("goodput", &goodput(run))?;
        map.serialize_entry("baseline", &comparison.map(|found| RunKeys(&found.baseline)))?;
        map.serialize_entry("comparison", &comparison.map(|found| compare(found, run)))?;
        map.serialize_entry("passed", &self.passes())?;
        map.end()
    }
}

fn describe<M: SerializeMap>(run: &Run, map: &mut M) -> Result<(), M::Error> {
    let groups = || {
        run.groups.sorted().into_iter().map(|(group, figures)| {
            let mut entry = summary(figures);
            name(&mut entry, &run.groups, group);
            entry
        })
    };
    let capacity = json!({
        "by_uncached_tokens": classes(&run.capacity.by_uncached_tokens, false),
        "by_request_bytes": classes(&run.capacity.by_request_bytes, false),
        "by_in_flight": classes(&run.capacity.by_in_flight, true),
    });
    map.serialize_entry("time", &super::time::json(&run.overall.counts))?;
    let mut overall = summary(&run.overall);
    overall["cache_share"] =
        json!(run.overall.counts.cached_share().or(run.cache.overall.overall_share()));
    map.serialize_entry("overall", &overall)?;
    map.serialize_entry("groups", &LazyList(groups))?;
    map.serialize_entry("by", &run.groups.key.name)?;
    map.serialize_entry("capacity", &capacity)?;
    map.serialize_entry("files", &json!(run.input.files))?;
    map.serialize_entry("skipped_lines", &run.input.skipped_lines())?;
    map.serialize_entry("repeated_records", &run.input.repeated)?;
    map.serialize_entry("warmup_requests", &run.input.warmup_skipped)
}

fn name<T: Clone>(entry: &mut Value, groups: &Groups<T>, group: &Group) {
    entry["name"] = json!(groups.title(group));
    entry["value"] = if let Group::Named(value) = group { json!(value) } else { Value::Null };
}

fn summary(summary: &Summary) -> Value {
    let counts = &summary.counts;
    let mut entry = json!({
        "requests": counts.requests,
        "start": summary.start().map(|start| format!("{start:.6}")),
        "seconds": summary.seconds(),
        "outcomes": Value::from_iter(counts.outcomes().map(|(end, count)| (end.name(), count))),
        "notes": Value::from_iter(counts.notes().map(|(note, count)| (note.name(), count))),
        "error_rate": counts.share(Ratio::Errors),
        "hang_rate": counts.share(Ratio::Hung),
        "broken_rate": counts.share(Ratio::Broken),
        "length_rate": counts.share(Ratio::Length),
        "cache_share": counts.share(Ratio::Cached),
        "finishes": Value::from_iter(counts.finishes().map(|(finish, count)| (finish.name(), count))),
        "abandoned_waits": counts.count(Ratio::Abandoned),
        "stalls": counts.count(Ratio::Stalled),
        "requests_per_second": summary.per_second(Some(counts.requests)),
        "output_tokens_per_second": summary.per_second(counts.output),
        "tokens": {
            "input": counts.input,
            "cached_input": counts.cached,
            "cache_write": counts.cache_write,
            "output": counts.output,
            "reasoning": counts.reasoning,
            "exact_share": counts.exact_share(),
            "output_by_source":
                Value::from_iter(counts.output_by_source().map(|(source, n)| (source.name(), n))),
        },
    });
    for figure in Figure::ALL {
        entry[figure.key()] = distribution(figure, summary.figure(figure));
    }
    entry
}

fn distribution(figure: Figure, sketch: &Sketch) -> Value {
    let mut entry = Map::from_iter(Statistic::USUAL.map(|statistic| {
        (statistic.to_string(), json!(statistic.of(sketch).map(|value| figure.published(value))))
    }));
    entry.insert("count".into(), sketch.count().into());
    entry.into()
}

fn classes(classes: &LatencyBuckets, with_tpot: bool) -> Value {
    let entries = classes.iter().map(|((from, to), class)| {
        let mut entry = json!({"from": from, "to": to});
        entry["ttft_ms"] = distribution(Figure::Ttft, &class.ttft);
        if with_tpot {
            entry["tpot_ms"] = distribution(Figure::Tpot, &class.tpot);
        }
        entry
    });
    entries.collect()
}

fn published(metric: Metric, value: f64) -> f64 {
    if let Metric::Figure(figure, _) = metric { figure.published(value) } else { value }
}

fn objectives(objectives: &Objectives) -> Value {
    let entries = objectives.results().map(|(objective, result)| {
        json!({
            "objective": objective.text,
            "limit": published(objective.metric, objective.limit),
            "observed": result.value.map(|value| published(objective.metric, value)),
            "samples": result.samples,
            "abandoned_waits": objective.abandoned,
            "empty_replies": objective.empty,
            "met": result.met,
        })
    });
    entries.collect()
}

fn group_objectives(groups: &Groups<Objectives>) -> impl Serialize {
    let entries = || {
        groups.iter().map(|(group, own)| {
            let mut entry = json!({
                "requests": own.counts.requests,
                "objectives": objectives(own),
                "goodput_share": own.goodput().map(|(_, share)| share),
                "met": *group != Group::Other && own.misses().next().is_none(),
            });
            name(&mut entry, groups, group);
            entry
        })
    };
    WithGroups { rest: json!({"by": groups.key.name}), groups: LazyList(entries) }
}

fn goodput(run: &Run) -> Option<Value> {
    let (good, share) = run.objectives.goodput().filter(|_| !run.objectives.is_empty())?;
    Some(json!({
        "requests": good,
        "share": share,
        "requests_per_second": run.overall.per_second(Some(good)),
        "not_judged": run.objectives.not_judged,
    }))
}

fn compare(comparison: &Comparison, current: &Run) -> impl Serialize {
    let gate = comparison.gate.as_ref();
    let groups = || {
        comparison.groups.iter().map(|(group, changes)| {
            let mut entry = json!({"changes": changes.iter().map(change).collect::<Value>()});
            name(&mut entry, &current.groups, group);
            entry
        })
    };
    let rest = json!({
        "confidence": Confidence::PERCENT / 100.0,
        "max_regression": gate.map(|gate| gate.limit),
        "gate": gate.map(|gate| gate.entries.iter().map(ToString::to_string).collect::<Value>()),
        "strict": gate.map(|gate| gate.strict),
        "not_ruled_out": comparison.largest_bound(false).map(|(_, bound)| bound),
        "requests_needed": comparison.requests_needed(),
        "verdict": comparison.verdict().map(|verdict| verdict.name()),
        "changes": comparison.overall.iter().map(change).collect::<Value>(),
        "time": super::time::difference_json(&comparison.baseline.overall.counts, &current.overall.counts),
        "pairs": comparison.pairs,
        "objections": comparison.objections,
        "warnings": comparison.differences,
    });
    WithGroups { rest, groups: LazyList(groups) }
}

fn change(change: &Change) -> Value {
    let side = |side: RunEstimate| {
        let in_unit =
            |value| change.compared.figure().map_or(value, |figure| figure.published(value));
        let value = side.estimate.map(|estimate| in_unit(estimate.value));
        json!({"samples": side.samples, "value": value})
    };
    json!({
        "figure": change.compared.to_string(),
        "baseline": side(change.baseline),
        "current": side(change.current),
        "change": change.change.map(|change| change.value),
        "interval": change.change.and_then(|change| change.interval),
        "trend": match change.trend() {
            Trend::Better => "better",
            Trend::Worse => "worse",
            Trend::WithinNoise => "within_noise",
            Trend::TooFewSamples => "too_few_samples",
        },
        "verdict": change.verdict.map(|verdict| verdict.name()),
        "inconclusive_because": match change.verdict {
            Some(Verdict::Suggestive) => Some("suggestive"),
            Some(Verdict::TooFewSamples) => Some("too_few_samples"),
            Some(Verdict::PromptsDiffer) => Some("prompts_differ"),
            Some(Verdict::NotRuledOut) => Some("not_ruled_out"),
            _ => None,
        },
        "not_ruled_out": change.bound,
        "requests_needed": change.requests_needed,
    })
}
