//! The sections on objectives and goodput.

use std::cmp::Ordering;

use super::units::{self, count, counted, number, or_dash, percent};
use super::{Block, Cell, Section, Table, Tone};
use crate::report::groups::{Group, Groups, MAX_JUDGED_GROUPS};
use crate::report::objective::{Objective, ObjectiveResult, Objectives};
use crate::report::run::Run;

pub(super) fn sections(run: &Run) -> Vec<Section> {
    overall(run).into_iter().chain(run.group_objectives.as_ref().map(by_group)).collect()
}

fn observed(objective: &Objective, result: ObjectiveResult) -> String {
    match result.value {
        Some(value) => {
            let [shown, limit] =
                [value, objective.limit].map(|it| units::metric(objective.metric, it));
            // Rounded to the limit, it would seem to contradict its verdict.
            match (value as f32).total_cmp(&(objective.limit as f32)) {
                Ordering::Less if shown == limit => format!("just under {shown}"),
                Ordering::Greater if shown == limit => format!("just over {shown}"),
                _ => shown,
            }
        }
        None if result.samples > 0 => "no output".into(),
        None => "no samples".into(),
    }
}

fn overall(run: &Run) -> Option<Section> {
    let objectives = Some(&run.objectives).filter(|objectives| !objectives.is_empty())?;
    let rows = objectives.results().map(|(objective, result)| {
        let verdict = match result.samples {
            _ if result.met => Cell::text("met").toned(Tone::Good),
            0 => Cell::text("not met").toned(Tone::Bad),
            _ => Cell::text("missed").toned(Tone::Bad),
        };
        vec![
            Cell::text(&objective.text),
            Cell::samples(result.samples),
            Cell::number(Some(observed(objective, result))),
            verdict,
        ]
    });
    let goodput = objectives.goodput().map(|(good, share)| {
        format!(
            "{} requests/s; {} of {} ({}) completed within every limit",
            or_dash(run.overall.per_second(Some(good)).map(number)),
            count(good),
            count(objectives.judged()),
            percent(share)
        )
    });
    let mut fields = vec![("Goodput".into(), or_dash(goodput))];
    if objectives.not_judged > 0 {
        let requests = counted(objectives.not_judged, "request");
        fields.push(("Not judged".into(), format!("{requests} with none of these figures")));
    }
    let mut blocks =
        vec![Table::block(&["", "samples", "observed", ""], rows), Block::Fields(fields)];
    blocks.extend(objectives.results().filter_map(|(objective, _)| extra_samples(objective)));
    Some(Section { title: "Objectives".into(), blocks })
}

/// Says why an objective's value differs from the same percentile in the other tables.
fn extra_samples(objective: &Objective) -> Option<Block> {
    let waits =
        format!("{} that passed the limit and got no token", counted(objective.abandoned, "wait"));
    let empty = format!("{} with no output", counted(objective.empty, "completed stream"));
    let extra = match (objective.abandoned, objective.empty) {
        (0, 0) => return None,
        (_, 0) => waits,
        (0, _) => empty,
        _ => format!("{waits} and {empty}"),
    };
    let text = format!(
        "{} also counts {extra}. Other figures in this report use only the times that were \
         observed, so they can be lower.",
        objective.text
    );
    Some(Block::Paragraph(Tone::Faint, text))
}

fn by_group(groups: &Groups<Objectives>) -> Section {
    let mut header = vec![&*groups.key.name, "requests"];
    let first = groups.iter().take(1).flat_map(|(_, objectives)| objectives.results());
    header.extend(first.map(|(objective, _)| &*objective.text).chain(["goodput", ""]));
    let rows = groups.iter().map(|(group, objectives)| {
        let mut row =
            vec![Cell::text(groups.title(group)), Cell::samples(objectives.counts.requests)];
        let missed: Vec<_> = objectives.misses().map(|(objective, _)| &objective.text).collect();
        row.extend(objectives.results().map(|(objective, result)| {
            let tone = if missed.contains(&&objective.text) { Tone::Bad } else { Tone::Plain };
            Cell::number(Some(observed(objective, result))).toned(tone)
        }));
        row.push(Cell::number(objectives.goodput().map(|(_, share)| percent(share))));
        row.push(if !missed.is_empty() {
            Cell::text("missed").toned(Tone::Bad)
        } else if *group == Group::Other {
            Cell::text("not judged").toned(Tone::Bad)
        } else if objectives.results().any(|(_, result)| result.met) {
            Cell::text("met").toned(Tone::Good)
        } else {
            Cell::text("not judged").toned(Tone::Faint)
        });
        row
    });
    let mut blocks = vec![Table::block(&header, rows)];
    blocks.extend(overflow(groups).map(|text| Block::Paragraph(Tone::Bad, text)));
    Section { title: format!("Objectives by {}", groups.key.name), blocks }
}

fn overflow(groups: &Groups<Objectives>) -> Option<String> {
    let others = groups.get(&Group::Other)?;
    Some(format!(
        "Objectives not judged for {}: {} has more than {} values; narrow the run with --where",
        counted(others.counts.requests, "request"),
        groups.key.name,
        count(MAX_JUDGED_GROUPS as u64),
    ))
}

pub(super) fn misses(run: &Run) -> Vec<String> {
    let describe = |place: &str, (objective, result): (&Objective, ObjectiveResult)| {
        format!("Objective not met{place}: {} ({})", objective.text, observed(objective, result))
    };
    let overall = run.objectives.results().filter(|(_, result)| !result.met);
    let mut lines: Vec<_> = overall.map(|miss| describe("", miss)).collect();
    if let Some(groups) = &run.group_objectives {
        for (group, objectives) in groups.iter() {
            let place = format!(" for {} {}", groups.key.name, groups.title(group));
            lines.extend(objectives.misses().map(|miss| describe(&place, miss)));
        }
        lines.extend(overflow(groups));
    }
    lines
}
