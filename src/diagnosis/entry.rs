//! What the diagnosis keeps of one request. Times are in milliseconds.

use std::sync::{Arc, OnceLock};

use smol_str::SmolStr;

use super::accounting::{PromptSize, first_token, moment};
use super::cache::PromptUse;
use super::kind::FindingKind;
use crate::record::ServerKind;
use crate::record::{
    ChangedIn, EngineFacts, EngineState, ErrorInfo, Features, Finish, Labels, Micros, MissReason,
    Note, Notes, Outcome, Part, PrefixVerdict, QueueSource, RateLimit, Record, SpanId, key_of,
};
use crate::stats::{finish, hang};

/// Who sent a request, and who served it. Many requests share one.
#[derive(Debug, PartialEq)]
pub struct Origin {
    pub client: Option<SmolStr>,
    pub labels: Labels,
    pub model: Option<SmolStr>,
    pub replica: Option<SmolStr>,
    pub upstream: Option<SmolStr>,
    pub instance: SmolStr,
    pub proxy: SmolStr,
    pub features: Features,
    pub server: ServerKind,
    /// Whether its engine is told apart by the instance.
    pub is_local: bool,
    /// These tell one engine from another, and one model from another.
    pub engine: u64,
    pub model_key: u64,
}

impl Origin {
    pub fn of(record: &Record) -> Self {
        Self {
            client: record.client.clone(),
            labels: record.labels.clone(),
            model: record.model().map(SmolStr::from),
            replica: record.replica.clone(),
            upstream: record.upstream.clone(),
            instance: record.instance.clone(),
            proxy: record.proxy.clone(),
            features: record.features.unwrap_or_default(),
            server: ServerKind::of(record),
            is_local: record.engine()[0].is_some(),
            engine: record.engine_key(),
            model_key: key_of(record.model()),
        }
    }

    /// The same for records that have the same origin.
    pub fn key_of(record: &Record) -> u64 {
        let sender = (&record.client, &record.labels, record.features);
        let place = (&record.instance, &record.proxy, &record.upstream, &record.replica);
        key_of((sender, place, record.model(), ServerKind::of_reply(record)))
    }
}

/// What a request's victims need to know of it.
#[derive(Debug, Clone)]
pub struct Profile {
    pub id: SpanId,
    pub origin: Arc<Origin>,
    pub start: f64,
    pub duration: f32,
    pub input_tokens: f32,
    pub uncached_tokens: f32,
    pub miss: Option<Miss>,
    /// Its client left before the reply was complete.
    pub was_abandoned: bool,
    pub by_gateway_timeout: bool,
    pub called_tool: bool,
    /// The time that it kept the engine busy.
    pub served: f32,
    pub cold_load: f32,
    /// What its prompt costs alone, and for how long it paused each other stream.
    pub solo_prefill: Option<f32>,
    pub pause_caused: f32,
}

#[derive(Debug, Clone, Copy)]
pub struct Miss {
    pub kind: FindingKind,
    pub verdict: PrefixVerdict,
    pub changed_in: Option<ChangedIn>,
    pub reason: Option<MissReason>,
    pub tokens: f32,
    /// The part of the prefill that went to those tokens, as a share and as a time.
    pub share: f32,
    pub time: Option<f32>,
}

/// Another request, whose record can come before this one's or after it.
pub type Link = Arc<OnceLock<Profile>>;

#[derive(Debug, Clone)]
pub struct Entry {
    pub profile: Profile,
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub error: Option<Box<ErrorInfo>>,
    pub notes: Notes,
    pub streamed: bool,
    pub ttft: Option<f32>,
    pub output_tokens: f32,
    pub cut_tokens: f32,
    /// The length of its prefix, if the server reported a hit on it.
    pub served_prefix: Option<f32>,
    pub prompt: Option<PromptUse>,
    /// Its `num_ctx` differed from the last request's.
    pub was_resized: bool,
    /// How much later than its engine's first token a buffered stream began.
    pub held_back: f32,
    /// The usual time for one token, without pauses.
    pub step: Option<f32>,
    parts: [Option<f32>; Part::ALL.len()],
    pub queue_source: Option<QueueSource>,
    pub engine: EngineFacts,
    pub engine_state: Option<Box<EngineState>>,
    pub rate_limit: Option<Box<RateLimit>>,
    /// The paused time that prefills explain, and that which the engine's streams shared.
    pub suffered: f32,
    pub shared_pauses: f32,
    pub longest_gap: f32,
    pub longest_gap_at: f32,
    /// The silence in which its client left.
    pub hang: Option<f32>,
    pub think: f32,
    /// Whether it repeats a request that failed or was abandoned.
    pub is_repeat: bool,
    pub paused_by: Option<Link>,
    pub released_by: Option<Link>,
    pub prefilled_with: Option<Link>,
    pub previous_turn: Option<Link>,
}

fn ms(time: Micros) -> f32 {
    time.as_millis_f64() as f32
}

impl Entry {
    pub fn new(record: &Record, origin: Arc<Origin>, mut link: impl FnMut(SpanId) -> Link) -> Self {
        let breakdown = record.breakdown.unwrap_or_default();
        let parts: [_; Part::ALL.len()] =
            std::array::from_fn(|i| breakdown.part(Part::ALL[i]).map(ms));
        let part = |part: Part| parts[part as usize].unwrap_or(0.0);
        let (engine, blame) = (record.context.engine, record.interference.unwrap_or_default());
        let size = PromptSize::of(record);
        let uncached_tokens = if engine.uncached_tokens > 0.0 {
            engine.uncached_tokens
        } else {
            size.uncached() as f32
        };
        let waited = [Part::Proxy, Part::Upload, Part::Queue].map(part).iter().sum::<f32>();
        let profile = Profile {
            id: record.span_id,
            origin,
            start: moment(record.start, Micros::ZERO),
            duration: ms(record.duration_ms),
            input_tokens: size.input as f32,
            uncached_tokens,
            miss: Miss::of(record, uncached_tokens),
            was_abandoned: record.outcome == Outcome::Cancelled,
            by_gateway_timeout: record.is_gateway_timeout(),
            called_tool: finish(record) == Some(Finish::ToolCalls),
            served: ms(record.duration_ms) - waited,
            cold_load: if record.notes.contains(Note::ColdStart) { part(Part::Load) } else { 0.0 },
            solo_prefill: engine.solo_prefill.map(ms),
            pause_caused: ms(blame.caused_ms) / blame.victims.max(1) as f32,
        };
        let (session, prefix) = (record.session.as_ref(), record.prefix.as_ref());
        Self {
            outcome: record.outcome,
            status: record.status,
            error: record.error.clone().map(Box::new),
            notes: record.notes,
            streamed: record.streamed || record.asked_for_stream(),
            ttft: record.ttft_ms.map(ms),
            output_tokens: record.output_tokens.unwrap_or(0) as f32,
            cut_tokens: record.cut_input_tokens.unwrap_or(0) as f32,
            served_prefix: record.cached_input_tokens.filter(|&it| it > 0).map(|cached| {
                cached.max(prefix.and_then(|it| it.reusable_tokens).unwrap_or(0)) as f32
            }),
            prompt: PromptUse::of(record),
            was_resized: prefix.is_some_and(|it| it.reason == Some(MissReason::NumCtx)),
            held_back: first_token(record)
                .zip(record.ttft_ms)
                .map_or(0.0, |(at, seen)| ms(seen.since(at))),
            step: step(record, profile.served - part(Part::Load)),
            parts,
            queue_source: breakdown.queue_source,
            engine,
            engine_state: record.engine_state.clone(),
            rate_limit: record.rate_limit.clone(),
            suffered: ms(blame.suffered_ms),
            shared_pauses: blame.engine_ms.map_or(0.0, ms),
            longest_gap: record.itl_ms.map_or(0.0, |gaps| ms(gaps.max)),
            longest_gap_at: record.itl_ms.map_or(0.0, |gaps| ms(gaps.max_at)),
            hang: hang(record).map(ms),
            think: session.and_then(|it| it.think_ms).map_or(0.0, ms),
            is_repeat: record.notes.contains(Note::RepeatedRequest) || record.retry_count > Some(0),
            paused_by: blame.cause_span_id.map(&mut link),
            released_by: engine.release.map(|release| link(release.by)),
            prefilled_with: engine.shared_prefill_with.map(&mut link),
            previous_turn: session.and_then(|it| it.previous_span_id).map(&mut link),
            profile,
        }
    }

    /// A part that could not be told counts as nothing.
    pub fn part(&self, part: Part) -> f64 {
        self.parts[part as usize].unwrap_or(0.0).into()
    }

    pub fn knows(&self, part: Part) -> bool {
        self.parts[part as usize].is_some()
    }

    pub fn origin(&self) -> &Origin {
        &self.profile.origin
    }

    pub fn start(&self) -> f64 {
        self.profile.start
    }

    pub fn duration(&self) -> f64 {
        self.profile.duration.into()
    }

    pub fn has_note(&self, note: Note) -> bool {
        self.notes.contains(note)
    }

    pub fn broken_note(&self) -> Option<Note> {
        // With the event that would have ended it unreadable, a client cannot tell that it is whole.
        let is_garbled = self.has_note(Note::UnparsedEvent) && self.has_note(Note::NoFinishReason);
        let garbled = is_garbled.then_some(Note::UnparsedEvent);
        Note::BROKEN.into_iter().find(|&note| self.has_note(note)).or(garbled)
    }

    /// Whether something rare happened to it, which a sample of the traffic must not lose.
    pub fn is_unusual(&self) -> bool {
        let notes = [Note::Stalled, Note::ColdStart, Note::ContextTruncated];
        self.outcome != Outcome::Completed
            || self.broken_note().is_some()
            || notes.into_iter().any(|note| self.has_note(note))
    }
}

/// Too few tokens say nothing of the pace.
const MIN_PACE_TOKENS: u64 = 5;

fn step(record: &Record, served: f32) -> Option<f32> {
    let tokens = record.output_tokens.filter(|&tokens| tokens >= MIN_PACE_TOKENS)?;
    if record.notes.contains(Note::SlowClient) {
        return None;
    }
    let gaps = record.itl_ms.filter(|gaps| gaps.p50 >= Micros::from_millis(1));
    let by_gaps = gaps.zip(record.tpot_ms).map(|(it, tpot)| ms(tpot) * ms(it.p50) / ms(it.mean));
    let by_server = record.server.decode_ms.map(|time| ms(time) / tokens as f32);
    let by_duration = (!record.streamed).then_some(served / tokens as f32);
    let step = by_gaps.or(record.tpot_ms.map(ms)).or(by_server).or(by_duration);
    step.filter(|&step| step > 0.0 && step.is_finite())
}

impl Miss {
    fn of(record: &Record, uncached_tokens: f32) -> Option<Self> {
        let prefix = record.prefix.as_ref()?;
        let kind = match prefix.verdict {
            PrefixVerdict::PromptChanged => FindingKind::PromptChanged,
            PrefixVerdict::OtherReplica => FindingKind::OtherReplica,
            PrefixVerdict::NotReused => FindingKind::NotReused,
            PrefixVerdict::NotRequested => FindingKind::NotRequested,
            PrefixVerdict::New | PrefixVerdict::Reused | PrefixVerdict::Unreported => return None,
        };
        let tokens = prefix.missed_tokens.unwrap_or(0) as f32;
        Some(Self {
            kind,
            verdict: prefix.verdict,
            changed_in: prefix.changed_in,
            reason: prefix.reason,
            tokens,
            share: (tokens / uncached_tokens.max(1.0)).min(1.0),
            time: record.missed_time().map(ms),
        })
    }
}
