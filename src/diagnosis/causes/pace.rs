//! Why tokens came slowly: a slower engine, a slow group, more streams or longer contexts.

use std::collections::BTreeMap;
use std::ops::Range;

use super::culprit::{Group, sum_alike};
use super::segments::{MIN_SEGMENT, segments};
use crate::diagnosis::curve::CostCurve;
use crate::diagnosis::entry::{Entry, Origin};
use crate::diagnosis::kind::FindingKind;
use crate::diagnosis::ledger::Row;
use crate::diagnosis::samples::{median, quantile};
use crate::record::Part;
use crate::record::ServerKind;

/// Sharing an engine may slow a stream by this much before it counts as a loss.
const TOLERATED_SLOWDOWN: f64 = 2.5;
/// At equal load, a smaller difference is the machine's noise or the contexts' doing.
const MIN_SLOWDOWN: f64 = 1.5;
/// Models differ in size, so only a wider gap between two of them is worth a word.
const MIN_MODEL_SLOWDOWN: f64 = 3.0;
const MAX_COMPARED_GROUPS: usize = 64;

/// One model on one engine.
type EngineKey = (u64, u64);
type Rows<'a> = Vec<&'a Row<bool>>;

fn engine_key(origin: &Origin) -> EngineKey {
    (origin.engine, origin.model_key)
}

/// The medians of a set of requests.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub step: f64,
    pub streams: f64,
    /// For each stream.
    pub context: f64,
}

impl Pace {
    fn of_entry(entry: &Entry) -> Option<Self> {
        let streams = f64::from(entry.engine.streams).max(1.0);
        let own = f64::from(entry.profile.input_tokens + entry.output_tokens / 2.0);
        let shared = f64::from(entry.engine.context_tokens) / streams;
        let context = if shared > 0.0 { shared } else { own };
        // Short contexts all cost the same.
        Some(Self { step: entry.step?.into(), streams, context: context.max(1000.0) })
    }

    fn of(rows: &[&Row<bool>]) -> Option<Self> {
        let paces = Vec::from_iter(rows.iter().filter_map(|row| Self::of_entry(&row.entry)));
        let of = |pick: fn(Self) -> f64| median(paces.iter().copied().map(pick));
        Some(Self {
            step: of(|it| it.step)?,
            streams: of(|it| it.streams)?,
            context: of(|it| it.context)?,
        })
    }

    /// A step grows with the streams, and with their contexts together.
    fn load_over(self, usual: Self) -> f64 {
        let streams = self.streams / usual.streams;
        streams.max(streams * self.context / usual.context).max(1.0)
    }
}

/// Requests that took longer than others for the same work.
#[derive(Debug, Clone, Copy)]
pub struct Slowdown {
    pub factor: f64,
    pub step: f64,
    pub usual_step: f64,
}

#[derive(Default)]
struct EnginePace {
    /// The pace under the lightest load.
    unloaded: Option<Pace>,
    slow_periods: Vec<(Range<f64>, Slowdown)>,
}

#[derive(Default)]
pub struct PaceAnalysis<'a> {
    engines: BTreeMap<EngineKey, EnginePace>,
    slow_groups: Vec<SlowGroup<'a>>,
}

pub struct SlowGroup<'a> {
    pub group: Group<'a>,
    model: Option<&'a str>,
    /// A model is compared with the others on one engine, which says nothing of another engine.
    engine: Option<u64>,
    pub slowdown: Slowdown,
}

impl<'a> PaceAnalysis<'a> {
    /// The rows are in the order of their starts.
    pub fn new(rows: &'a [Row<bool>]) -> Self {
        let timed = || rows.iter().filter(|row| row.entry.step.is_some());
        let mut analysis = Self::default();
        let by_model = partition(timed(), |origin| origin.model.as_deref());
        for (&model, rows) in &by_model {
            analysis.find_slow_groups(model, rows);
        }
        if by_model.len() > 1 {
            analysis.find_slow_models(timed());
        }
        for (key, mut rows) in partition(timed(), engine_key) {
            // A feature's requests may come and go, which is no change in the engine.
            rows.retain(|row| {
                analysis
                    .slow_group(&row.entry)
                    .is_none_or(|it| !matches!(it.group, Group::Feature(_)))
            });
            analysis.engines.insert(key, EnginePace::new(&rows));
        }
        analysis
    }

    fn find_slow_groups(&mut self, model: Option<&'a str>, rows: &Rows<'a>) {
        let mut counts = BTreeMap::new();
        for (request, count) in sum_alike(rows.iter().map(|row| (&row.entry.profile, 1.0))) {
            let add = |group| *counts.entry(group).or_insert(0) += count as usize;
            Group::serving(&request.origin).for_each(add);
        }
        counts.retain(|_, count| {
            (MIN_SEGMENT..=rows.len().saturating_sub(MIN_SEGMENT)).contains(count)
        });
        for group in counts.into_keys().take(MAX_COMPARED_GROUPS) {
            let (own, others): (Rows, Rows) =
                rows.iter().partition(|row| group.holds(&row.entry.profile));
            // Behind one address, each replica gets its share of the requests.
            let peers = partition(others.iter().copied(), |origin| origin.engine).len();
            let is_new = |row: &&Row<bool>| self.slow_group(&row.entry).is_none();
            if own.iter().filter(|row| is_new(row)).count() * 2 > own.len() {
                let found = slowdown_meanwhile(&own, &others, peers as f64);
                let slow = |slowdown| SlowGroup { group, model, engine: None, slowdown };
                self.slow_groups.extend(found.map(slow));
            }
        }
    }

    fn find_slow_models(&mut self, rows: impl Iterator<Item = &'a Row<bool>>) {
        let local = rows.filter(|row| row.entry.origin().server != ServerKind::Hosted);
        for (&engine, rows) in &partition(local, |origin| origin.engine) {
            let models = partition(rows.iter().copied(), |origin| origin.model.as_deref());
            for (&model, own) in models.iter().take(MAX_COMPARED_GROUPS) {
                let is_other = |row: &&Row<bool>| row.entry.origin().model.as_deref() != model;
                let others: Rows = rows.iter().copied().filter(is_other).collect();
                let found = slowdown_meanwhile(own, &others, (models.len() - 1) as f64);
                if let Some((slowdown, name)) =
                    found.filter(|it| it.factor >= MIN_MODEL_SLOWDOWN).zip(model)
                {
                    let (group, engine) = (Group::Model(name), Some(engine));
                    self.slow_groups.push(SlowGroup { group, model, engine, slowdown });
                }
            }
        }
    }

    pub fn slow_group(&self, entry: &Entry) -> Option<&SlowGroup<'a>> {
        let origin = entry.origin();
        self.slow_groups.iter().find(|it| {
            it.model == origin.model.as_deref()
                && it.engine.is_none_or(|engine| engine == origin.engine)
                && it.group.holds(&entry.profile)
        })
    }

    /// What made all of this request's work slower, if anything did.
    pub fn slowdown(&self, entry: &Entry) -> Option<(FindingKind, Slowdown)> {
        let in_period = || {
            let periods = &self.engine(entry)?.slow_periods;
            let found = periods.iter().find(|(period, _)| period.contains(&entry.start()))?;
            Some((FindingKind::SlowerEngine, found.1))
        };
        self.slow_group(entry).map(|it| (FindingKind::SlowGroup, it.slowdown)).or_else(in_period)
    }

    fn engine(&self, entry: &Entry) -> Option<&EnginePace> {
        self.engines.get(&engine_key(entry.origin()))
    }

    /// The request's pace, and its engine's under the lightest load.
    pub fn paces(&self, entry: &Entry) -> Option<(Pace, Pace)> {
        Pace::of_entry(entry).zip(self.engine(entry)?.unloaded)
    }

    /// The share of its decoding that the request lost to its engine's load, and to which part of it.
    pub fn load_loss(&self, entry: &Entry) -> Option<(FindingKind, f64)> {
        let (own, unloaded) = self.paces(entry)?;
        let slowdown = own.step / unloaded.step;
        let (streams, context) = (own.streams / unloaded.streams, own.context / unloaded.context);
        let kind = match slowdown {
            ..TOLERATED_SLOWDOWN => return None,
            _ if context >= streams.max(2.0) => FindingKind::LongContext,
            _ if own.streams >= unloaded.streams + 2.0 => FindingKind::BusyEngine,
            _ if slowdown >= 3.0 * own.load_over(unloaded) && entry.streamed => {
                FindingKind::Unexplained
            }
            _ => return None,
        };
        Some((kind, 1.0 - 1.0 / slowdown))
    }
}

impl EnginePace {
    fn new(rows: &[&Row<bool>]) -> Self {
        let steps: Vec<_> = rows.iter().map(|row| row.entry.step.map_or(0.0, f64::from)).collect();
        let parts = segments(&steps, 1.3);
        let level =
            |part: &&Range<usize>| median(steps[(*part).clone()].iter().copied()).unwrap_or(0.0);
        let Some(fastest) = parts.iter().min_by(|a, b| level(a).total_cmp(&level(b))) else {
            return Self::default();
        };
        let (mut pace, mut usual) = (Self::default(), Vec::new());
        let judge = |part: &Range<usize>| {
            (part != fastest).then(|| slowdown(&rows[part.clone()], &rows[fastest.clone()], 1.0))?
        };
        let verdicts = Vec::from_iter(parts.iter().map(|part| (part, judge(part))));
        let normal = verdicts.iter().filter(|it| it.1.is_none()).flat_map(|it| &rows[it.0.clone()]);
        let normal = Vec::from_iter(normal.filter_map(|row| Pace::of_entry(&row.entry)));
        for (part, found) in verdicts {
            let own = &rows[part.clone()];
            match found.filter(|_| !is_usual_at_its_load(own, &normal)) {
                Some(found) => {
                    let end = rows.get(part.end).map_or(f64::INFINITY, |row| row.entry.start());
                    pace.slow_periods.push((own[0].entry.start()..end, found));
                }
                None => usual.extend(own),
            }
        }
        let load =
            |row: &Row<bool>| Pace::of_entry(&row.entry).map_or(0.0, |it| it.streams * it.context);
        let enough = (MIN_SEGMENT as f64 / usual.len().max(1) as f64).clamp(0.05, 1.0);
        let light = quantile(usual.iter().copied().map(load), enough).unwrap_or(0.0);
        usual.retain(|row| load(row) <= light);
        pace.unloaded = Pace::of(&usual);
        pace
    }
}

/// Whether tokens were about as slow at other times at which as many streams ran.
fn is_usual_at_its_load(rows: &[&Row<bool>], others: &[Pace]) -> bool {
    Pace::of(rows).is_some_and(|own| {
        let alike = others.iter().filter(|it| (0.8..1.25).contains(&(it.streams / own.streams)));
        let steps = alike.map(|it| it.step);
        steps.clone().count() >= MIN_SEGMENT
            && median(steps).is_some_and(|step| own.step < MIN_SLOWDOWN * step)
    })
}

fn partition<'a, K: Ord>(
    rows: impl Iterator<Item = &'a Row<bool>>,
    key: impl Fn(&'a Origin) -> K,
) -> BTreeMap<K, Rows<'a>> {
    let mut parts = BTreeMap::<K, Rows>::new();
    rows.for_each(|row| parts.entry(key(row.entry.origin())).or_default().push(row));
    parts
}

/// Compares only the time in which both sets had requests.
fn slowdown_meanwhile(own: &Rows, others: &Rows, peers: f64) -> Option<Slowdown> {
    let during = |rows: &[&Row<bool>], span: &[&Row<bool>]| -> Option<Range<usize>> {
        let (first, last) = (&span.first()?.entry, &span.last()?.entry);
        let from =
            rows.partition_point(|row| row.entry.start() + row.entry.duration() < first.start());
        Some(
            from..rows
                .partition_point(|row| row.entry.start() <= last.start() + last.duration())
                .max(from),
        )
    };
    slowdown(&own[during(own, others)?], &others[during(others, own)?], peers)
}

/// Whether `rows` were slower than `usual`, beyond what their load and their contexts explain.
/// `peers` is the number of engines that shared the usual rows.
fn slowdown(rows: &[&Row<bool>], usual: &[&Row<bool>], peers: f64) -> Option<Slowdown> {
    let samples = rows.len().min(usual.len());
    let (pace, usual_pace) =
        Pace::of(rows).zip(Pace::of(usual)).filter(|_| samples >= MIN_SEGMENT)?;
    // A few requests on a shared machine can differ this much by chance.
    let threshold = 1.3 + 2.0 / (samples as f64).sqrt();
    let factor = pace.step / usual_pace.step;
    // Near its capacity, an engine can slow down by more than its load grows.
    let at_equal_load = factor / pace.load_over(usual_pace).powf(1.5);
    if factor < threshold || pace.context >= 2.0 * usual_pace.context && at_equal_load < threshold {
        return None;
    }
    // A slower engine holds more streams, too, but then it is asked for no more, and prefills slower.
    let grew = |amount: fn(&Entry) -> f32| {
        rate(rows, amount) > 1.25 * rate(usual, amount) / peers.max(1.0)
    };
    let is_bypassed =
        |row: &&&Row<bool>| row.entry.engine_state.as_ref().is_some_and(|it| it.was_bypassed());
    let is_asked_more = grew(|_| 1.0)
        || grew(|entry| entry.output_tokens)
        || grew(|entry| entry.profile.uncached_tokens)
        || rows.iter().filter(is_bypassed).count() * 2 > rows.len();
    let prefills_slower = || prefill_ratio(rows, usual).is_some_and(|ratio| ratio >= factor.sqrt());
    let factor = match is_asked_more {
        false if at_equal_load >= threshold => factor,
        false if factor >= 1.4 * threshold && prefills_slower() => factor,
        true if at_equal_load >= threshold && pace.load_over(usual_pace) < 2.0 => at_equal_load,
        _ => return None,
    };
    Some(Slowdown { factor, step: pace.step, usual_step: usual_pace.step })
}

fn rate(rows: &[&Row<bool>], amount: fn(&Entry) -> f32) -> f64 {
    let sum: f64 = rows.iter().map(|row| f64::from(row.weight * amount(&row.entry))).sum();
    let span = rows
        .first()
        .zip(rows.last())
        .map(|(a, b)| b.entry.start() + b.entry.duration() - a.entry.start());
    sum / span.unwrap_or(0.0).max(1.0)
}

/// How much longer the rows' prompts took than prompts of the same size took in the usual rows.
fn prefill_ratio(rows: &[&Row<bool>], usual: &[&Row<bool>]) -> Option<f64> {
    let sample = |row: &&Row<bool>| {
        let entry = &row.entry;
        // The steps that a prefill shares grow with the load.
        let steps = 2.0 * f64::from(entry.step?) * f64::from(entry.engine.streams >= 3.0);
        let time = (entry.part(Part::Prefill) + entry.part(Part::Unknown) - steps).max(1.0);
        let is_alone = entry.knows(Part::Prefill) && entry.prefilled_with.is_none();
        is_alone.then_some((f64::from(entry.profile.uncached_tokens), time))
    };
    let mut curve = CostCurve::default();
    usual.iter().filter_map(sample).for_each(|(tokens, time)| curve.add(tokens, time));
    let ratios = rows.iter().filter_map(sample);
    let ratios = ratios.filter_map(|(tokens, time)| Some(time / curve.cost(tokens)?));
    // In a crowd few prompts seem to be alone, and their company may only be missing from the log.
    let enough = (rows.len() / 10).clamp(3, 20);
    median(ratios.clone()).filter(|_| ratios.count() >= enough)
}
