//! Where a run's paused time went, and which requests and labels caused it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ahash::HashMap;
use jiff::Timestamp;
use smol_str::SmolStr;

use crate::record::{Labels, Micros, Record, SpanId, TraceId};
use crate::stats::uncached_tokens;

const MAX_LISTED: usize = 10;
/// A cause and its victims end close together, so the join needs to remember only so many causes.
const MAX_JOINED_CAUSES: usize = 50_000;
const MAX_PAIRS: usize = 10_000;
const MAX_PENDING_VICTIMS: usize = 256;
const MAX_RECENT_SENDERS: usize = 16;

/// Labels' names and values. Records without labels are told apart by their client.
type Sender = Arc<[(SmolStr, SmolStr)]>;

#[derive(Default)]
pub struct NoisyNeighbors {
    /// The requests that have a `pauses` key, and those of them that paused.
    pub measured: u64,
    pub paused: u64,
    pub lost: PausedTime,
    /// A filter chooses the victims. A cause then counts for what it cost those alone.
    is_filtered: bool,
    worst: BTreeMap<(Reverse<Micros>, u64), Cause>,
    joins: HashMap<SpanId, CauseJoin>,
    join_order: VecDeque<SpanId>,
    pairs: HashMap<LabelPair, Delay>,
    recent_senders: VecDeque<Sender>,
}

/// A request whose prefill delayed others.
pub struct Cause {
    pub span_id: SpanId,
    pub trace_id: TraceId,
    pub start: Timestamp,
    pub delay: Delay,
    pub uncached_tokens: Option<u64>,
    pub is_estimated: bool,
    pub model: Option<SmolStr>,
    pub labels: Labels,
}

#[derive(Default)]
pub struct PausedTime {
    pub total: Micros,
    pub prefills: Micros,
    pub whole_engine: Micros,
    pub single_streams: Micros,
    pub unknown: Micros,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LabelPair {
    pub label: SmolStr,
    /// `None` for requests without this label.
    pub cause: Option<SmolStr>,
    pub victim: Option<SmolStr>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Delay {
    pub requests: u64,
    pub time: Micros,
}

/// Either side can come first in a log.
#[derive(Default)]
struct CauseJoin {
    sender: Option<Sender>,
    /// Those that came before the cause.
    victims: Vec<(Sender, Delay)>,
    /// Only under a filter. Its delay is yet to be filled in from `selected`.
    cause: Option<Box<Cause>>,
    selected: Delay,
}

impl NoisyNeighbors {
    pub fn new(is_filtered: bool) -> Self {
        Self { is_filtered, ..Self::default() }
    }

    /// A record that is not `selected` can still be the cause of one that is.
    pub fn add(&mut self, record: &Record, selected: bool) {
        if let Some(blame) = record.interference.filter(|it| it.caused_ms > Micros::ZERO) {
            let delay = Delay { requests: blame.victims.into(), time: blame.caused_ms };
            let (sender, is_filtered) = (self.sender(record), self.is_filtered);
            let join = self.join(record.span_id);
            join.sender = Some(sender.clone());
            join.cause = is_filtered.then(|| Cause::new(record, delay).into());
            for (victim, delay) in std::mem::take(&mut join.victims) {
                self.add_pairs(&sender, &victim, delay);
            }
            if selected && !is_filtered {
                self.rank(record.span_id, delay, || Cause::new(record, delay));
            }
        }
        if selected {
            self.add_paused_time(record);
            self.add_victim(record);
        }
    }

    pub fn finish(&mut self) {
        std::mem::take(&mut self.joins).into_values().for_each(|join| self.close(join));
    }

    pub fn worst_causes(&self) -> impl Iterator<Item = &Cause> {
        self.worst.values()
    }

    /// Costliest first. All of a victim's delay counts against its largest cause.
    pub fn label_pairs(&self) -> Vec<(&LabelPair, Delay)> {
        let mut pairs: Vec<_> = self.pairs.iter().map(|(pair, &delay)| (pair, delay)).collect();
        pairs.sort_unstable_by_key(|&(pair, delay)| (Reverse(delay.time), pair));
        pairs.truncate(MAX_LISTED);
        pairs
    }

    fn add_paused_time(&mut self, record: &Record) {
        let Some(pauses) = &record.pauses else { return };
        self.measured += 1;
        self.paused += u64::from(pauses.count > 0);
        let (lost, total) = (&mut self.lost, pauses.total_ms);
        let prefills = record.interference.map_or(Micros::ZERO, |it| it.suffered_ms.min(total));
        let rest = total.since(prefills);
        (lost.total, lost.prefills) = (lost.total + total, lost.prefills + prefills);
        match record.interference.and_then(|it| it.engine_ms) {
            Some(engine) => {
                lost.whole_engine = lost.whole_engine + engine.min(rest);
                lost.single_streams = lost.single_streams + rest.since(engine);
            }
            None => lost.unknown = lost.unknown + rest,
        }
    }

    fn add_victim(&mut self, record: &Record) {
        let Some(interference) = record.interference else { return };
        let Some(cause) = interference.cause_span_id else { return };
        let (victim, delay) =
            (self.sender(record), Delay { requests: 1, time: interference.suffered_ms });
        let CauseJoin { sender, victims, selected, .. } = self.join(cause);
        selected.add(delay);
        if let Some(cause) = sender.clone() {
            self.add_pairs(&cause, &victim, delay);
        } else if let Some((_, sum)) = victims.iter_mut().find(|(known, _)| *known == victim) {
            sum.add(delay);
        } else if victims.len() < MAX_PENDING_VICTIMS {
            victims.push((victim, delay));
        }
    }

    fn rank(&mut self, id: SpanId, delay: Delay, cause: impl FnOnce() -> Cause) {
        let key = (Reverse(delay.time), id.0);
        if self.worst.len() < MAX_LISTED || self.worst.keys().next_back() > Some(&key) {
            self.worst.insert(key, cause());
        }
        if self.worst.len() > MAX_LISTED {
            self.worst.pop_last();
        }
    }

    fn close(&mut self, CauseJoin { cause, selected: delay, .. }: CauseJoin) {
        if let Some(cause) = cause.filter(|_| delay.requests > 0) {
            self.rank(cause.span_id, delay, || Cause { delay, ..*cause });
        }
    }

    fn join(&mut self, cause: SpanId) -> &mut CauseJoin {
        if !self.joins.contains_key(&cause) {
            let full = self.join_order.len() == MAX_JOINED_CAUSES;
            let oldest = self.join_order.pop_front_if(|_| full);
            oldest.and_then(|id| self.joins.remove(&id)).into_iter().for_each(|it| self.close(it));
            self.join_order.push_back(cause);
        }
        self.joins.entry(cause).or_default()
    }

    fn sender(&mut self, record: &Record) -> Sender {
        let client = record.client.as_deref().filter(|_| record.labels.is_empty());
        let labels = record.labels.iter().map(|(name, value)| (&**name, &**value));
        let labels = labels.chain(client.map(|client| (CLIENT, client)));
        for known in &self.recent_senders {
            if known.iter().map(|(name, value)| (&**name, &**value)).eq(labels.clone()) {
                return known.clone();
            }
        }
        let sender: Sender = labels.map(|(name, value)| (name.into(), value.into())).collect();
        self.recent_senders.truncate(MAX_RECENT_SENDERS - 1);
        self.recent_senders.push_front(sender.clone());
        sender
    }

    fn add_pairs(&mut self, cause: &Sender, victim: &Sender, delay: Delay) {
        let value =
            |of: &Sender, label: &str| of.iter().find(|it| *it.0 == *label).map(|it| it.1.clone());
        let only_victims = victim.iter().filter(|(label, _)| cause.iter().all(|it| it.0 != *label));
        let labels = cause.iter().chain(only_victims).map(|it| &it.0);
        let has_labels = labels.clone().count() > 1;
        for label in labels.filter(|label| !has_labels || ***label != *CLIENT) {
            let (cause, victim) = (value(cause, label), value(victim, label));
            let pair = LabelPair { label: label.clone(), cause, victim };
            if self.pairs.len() < MAX_PAIRS || self.pairs.contains_key(&pair) {
                self.pairs.entry(pair).or_default().add(delay);
            }
        }
    }
}

impl Cause {
    fn new(record: &Record, delay: Delay) -> Self {
        Self {
            span_id: record.span_id,
            trace_id: record.trace_id,
            start: record.start,
            delay,
            uncached_tokens: uncached_tokens(record),
            is_estimated: record.cached_input_tokens.is_none(),
            model: record.model().map(SmolStr::from),
            labels: record.labels.clone(),
        }
    }
}

impl Delay {
    fn add(&mut self, other: Self) {
        (self.requests, self.time) = (self.requests + other.requests, self.time + other.time);
    }
}

/// No label can have this name.
const CLIENT: &str = "(client)";
