//! Follows the requests of every upstream, and gives each record its breakdown.

use std::num::NonZeroUsize;

use lru::LruCache;

use super::breakdown::{Estimate, divide};
use super::engine_model::EngineModel;
use super::estimator::{Estimator, uneventful};
use super::occupancy::Occupancy;
use super::queue::Wait;
use super::truncation::Truncations;
use super::visit::{Arrival, Visit, name_hash};
use crate::record::{Breakdown, EngineFacts, Micros, Note, Record, SpanId, WaitedFor};
use crate::record::{ServerKind, is_hosted};

const MAX_UPSTREAMS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Of one upstream, by replica and model.
const MAX_ENGINES: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// A small model loads in less than the time that is a cold start on any engine.
const MIN_COLD_LOAD: Micros = Micros::from_millis(250);
const MIN_COLD_TO_WARM: f64 = 8.0;

/// Comparing a request with its neighbors costs more the more streams there are. So an engine
/// compares one uneventful request in as many as it has groups of this many streams.
const STREAMS_PER_SKIP: f32 = 64.0;

/// Tells the caller's upstreams apart.
pub type UpstreamKey = u64;

pub struct Accountant {
    upstreams: LruCache<UpstreamKey, Upstream>,
    neighbors: Vec<Visit>,
}

struct Upstream {
    occupancy: Occupancy,
    engines: LruCache<(u32, u32), Engine>,
    truncations: Truncations,
    /// `None` until a record has named the address.
    is_hosted: Option<bool>,
    /// Whether its models have been seen to run apart from each other.
    has_separate_models: bool,
}

#[derive(Default)]
struct Engine {
    model: EngineModel,
    slots: Option<u32>,
    /// The shortest load time that it has reported, which is that of a model in memory.
    warm_load: Option<Micros>,
    /// Of the latest request that was compared with its neighbors.
    latest: EngineFacts,
    skipped: u32,
}

impl Default for Accountant {
    fn default() -> Self {
        Self { upstreams: LruCache::sparse(MAX_UPSTREAMS), neighbors: Vec::new() }
    }
}

impl Accountant {
    fn upstream(
        upstreams: &mut LruCache<UpstreamKey, Upstream>,
        key: UpstreamKey,
    ) -> &mut Upstream {
        upstreams.get_or_insert_mut(key, || Upstream {
            occupancy: Occupancy::default(),
            engines: LruCache::sparse(MAX_ENGINES),
            truncations: Truncations::default(),
            is_hosted: None,
            has_separate_models: false,
        })
    }

    /// Every request that arrives must be settled.
    pub fn arrived(&mut self, key: UpstreamKey, arrival: &Arrival) {
        self.open(key, Visit::arriving(arrival));
    }

    pub(super) fn open(&mut self, key: UpstreamKey, visit: Visit) {
        Self::upstream(&mut self.upstreams, key).occupancy.open(visit);
    }

    pub fn routed(&mut self, key: UpstreamKey, id: SpanId, replica: &str) {
        if let Some(visit) = Self::upstream(&mut self.upstreams, key).occupancy.get_mut(id) {
            visit.replica = name_hash(Some(replica));
        }
    }

    pub fn first_output(&mut self, key: UpstreamKey, id: SpanId, at: f64) {
        if let Some(visit) = Self::upstream(&mut self.upstreams, key).occupancy.get_mut(id) {
            (visit.first, visit.is_visible) = (at, true);
        }
    }

    pub fn paused(&mut self, key: UpstreamKey, id: SpanId, from: f64, to: f64) {
        let visit = Self::upstream(&mut self.upstreams, key).occupancy.get_mut(id);
        if let Some(visit) = visit.filter(|it| to - from > it.gap.1 - it.gap.0) {
            visit.gap = (from, to);
        }
    }

    /// The request has ended. Others can be settled before it is.
    pub fn ended(&mut self, key: UpstreamKey, record: &Record) {
        let occupancy = &mut Self::upstream(&mut self.upstreams, key).occupancy;
        match Visit::of(record) {
            Some(visit) => occupancy.open(visit),
            None => occupancy.close(record.span_id),
        }
    }

    /// Fills in the record's breakdown, and learns from it.
    pub fn settle(&mut self, key: UpstreamKey, record: &mut Record) {
        let Self { upstreams, neighbors } = self;
        let upstream = Self::upstream(upstreams, key);
        upstream.occupancy.close(record.span_id);
        let by_address = || record.upstream.as_deref().is_some_and(is_hosted);
        let is_hosted = *upstream.is_hosted.get_or_insert_with(by_address)
            || ServerKind::of_api(record.api) == Some(ServerKind::Hosted);
        upstream.truncations.check(record);
        let mut estimate = Estimate::default();
        // A hosted API serves others too, so the requests that pass here explain nothing.
        if let Some(visit) = Visit::of(record).filter(|_| !is_hosted) {
            let engine = upstream.engine(&visit);
            engine.note_cold_start(record);
            if let Some(known) = engine.without_neighbors(record, &visit) {
                (estimate, record.context.engine) = known;
            } else if upstream.occupancy.neighbors(&visit, neighbors) {
                estimate = upstream.estimate(record, &visit, neighbors);
            }
            upstream.occupancy.remember(visit);
        }
        apply(record, estimate);
    }

    /// Forgets the requests, and keeps what they have taught.
    pub(super) fn rewind(&mut self) {
        self.upstreams.iter_mut().for_each(|(_, it)| it.occupancy = Occupancy::default());
    }
}

impl Engine {
    fn without_neighbors(
        &mut self,
        record: &Record,
        visit: &Visit,
    ) -> Option<(Estimate, EngineFacts)> {
        if self.skipped >= (self.latest.streams / STREAMS_PER_SKIP) as u32 {
            return None;
        }
        uneventful(record, visit, &self.model, &self.latest).inspect(|_| self.skipped += 1)
    }

    fn note_cold_start(&mut self, record: &mut Record) {
        let Some(load) = record.server.load_ms.filter(|&load| load > Micros::ZERO) else { return };
        let warm = *self.warm_load.insert(self.warm_load.map_or(load, |warm| warm.min(load)));
        if load >= MIN_COLD_LOAD && load.seconds() >= MIN_COLD_TO_WARM * warm.seconds() {
            record.notes.insert(Note::ColdStart);
        }
    }
}

impl Upstream {
    fn engine(&mut self, visit: &Visit) -> &mut Engine {
        self.engines.get_or_insert_mut((visit.replica, visit.model), Engine::default)
    }

    fn estimate(
        &mut self,
        record: &mut Record,
        visit: &Visit,
        neighbors: &mut Vec<Visit>,
    ) -> Estimate {
        let engine = self.engines.get_or_insert_mut((visit.replica, visit.model), Engine::default);
        let open_at_start = neighbors.iter().filter(|other| other.sent <= visit.sent).count();
        let sees_all =
            record.replica.is_some() || record.in_flight as usize <= 2 * open_at_start + 4;

        // Names can be aliases or adapters of one model, until one passes another's queue.
        if neighbors.iter().any(|other| other.model != visit.model) {
            let was_passed = || {
                let tick = engine.model.tick(record);
                let prefill = engine.model.prefill_of(visit.uncached.into()).unwrap_or(0.0);
                let start = visit.first - 3.0 * prefill - tick;
                let wait = Wait::new(visit, neighbors, &engine.model, tick);
                let passed =
                    |it: &Visit| it.model != visit.model && wait.was_overtaken_by(it, start);
                start.is_finite() && neighbors.iter().any(passed)
            };
            self.has_separate_models = self.has_separate_models
                || ServerKind::of_reply(record) == ServerKind::Ollama
                || was_passed();
            neighbors.retain(|other| other.model == visit.model || !self.has_separate_models);
        }
        let (model, slots) = (&mut engine.model, engine.slots);
        let (estimate, facts) =
            Estimator { record, visit, neighbors, model, slots, sees_all }.run();
        if let Some(WaitedFor::Slot(streams)) = facts.release.map(|it| it.waited_for) {
            engine.slots = Some(streams);
        }
        (record.context.engine, engine.latest, engine.skipped) = (facts, facts, 0);
        estimate
    }
}

/// Gives a breakdown to a record that cannot be compared with others.
pub fn settle_alone(record: &mut Record) {
    apply(record, Estimate::default());
}

fn apply(record: &mut Record, estimate: Estimate) {
    let breakdown = divide(record, estimate);
    record.notes.set(Note::Queued, breakdown.queue_ms >= Some(Breakdown::SUBSTANTIAL_QUEUE));
    record.breakdown = Some(breakdown);
}
