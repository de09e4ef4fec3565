//! Plays seeded traffic on the simulated engine, whose true queue times are known.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use crate::record::{
    Api, GapSummary, Interference, Interval, Micros, Outcome, Pauses, Record, SpanId, TokenSource,
    pause_threshold,
};
use crate::simulate::{BatchScheduler, SchedulerConfig};

pub const ROOMY: SchedulerConfig = SchedulerConfig {
    step_time: Duration::from_millis(15),
    time_per_sequence: Duration::from_micros(100),
    time_per_prefill_token: Duration::from_micros(60),
    max_prefill_tokens: 2048,
    max_sequences: 256,
    kv_tokens: u32::MAX,
};

/// Independent arrivals, between two seconds of the run.
#[derive(Clone)]
pub struct Load {
    pub client: &'static str,
    pub seconds: Range<f64>,
    pub per_second: f64,
    pub prompt: Range<u32>,
    pub output: Range<u32>,
}

pub fn steady(per_second: f64) -> Load {
    Load { client: "chat/1.0", seconds: 0.0..90.0, per_second, prompt: 100..450, output: 40..160 }
}

pub struct Run {
    /// In the order of their ends, as a default server leaves them.
    pub records: Vec<Record>,
    pub true_queue_ms: HashMap<SpanId, f64>,
}

struct Sequence {
    record: Record,
    arrived: Duration,
    outputs: Vec<Micros>,
    blame: Interference,
}

pub fn second(seconds: f64) -> Timestamp {
    Timestamp::from_microsecond(1_800_000_000_000_000 + (seconds * 1e6) as i64).unwrap()
}

/// `slowdown` gives the factor on the length of a step that begins at some second.
pub fn play(
    config: SchedulerConfig,
    loads: &[Load],
    seed: u64,
    slowdown: impl Fn(f64) -> f64,
) -> Run {
    let mut arrivals = arrivals(loads, seed);
    let mut scheduler = BatchScheduler::new(config);
    let mut open = HashMap::<u64, Sequence>::new();
    let mut run = Run { records: Vec::new(), true_queue_ms: HashMap::new() };
    let (mut now, mut noticed) = (Duration::ZERO, HashMap::new());
    while !open.is_empty() || !arrivals.is_empty() {
        if open.is_empty() {
            now = now.max(arrivals[arrivals.len() - 1].arrived);
        }
        while let Some(mut sequence) = arrivals.pop_if(|it| it.arrived <= now) {
            let id = sequence.record.span_id.0;
            sequence.record.in_flight = open.len() as u32 + 1;
            scheduler.add(id, sequence.record.input_tokens.unwrap() as u32);
            open.insert(id, sequence);
            noticed.insert(id, now);
        }
        let step = scheduler.step();
        for (id, _) in &step.prefills {
            run.true_queue_ms.entry(SpanId(*id)).or_insert((now - noticed[id]).as_secs_f64() * 1e3);
        }
        now += step.duration.mul_f64(slowdown(now.as_secs_f64()));
        let fresh = step.prefills.iter().filter(|(id, _)| open[id].outputs.is_empty());
        let cause = fresh.max_by_key(|(_, tokens)| tokens).map(|&(id, _)| id);
        let mut caused = Vec::new();
        for &id in &step.outputs {
            let sequence = open.get_mut(&id).unwrap();
            let usual = Micros::from(config.step_time);
            let at = Micros::from(now - sequence.arrived);
            let gap = sequence.outputs.last().map(|&last| at.since(last));
            let is_one_step =
                gap.is_some_and(|gap| gap.micros() <= step.duration.as_micros() as u64 + 1);
            if let Some((gap, cause)) =
                gap.filter(|&gap| gap > pause_threshold(usual) && is_one_step).zip(cause)
            {
                sequence.blame.suffered_ms = sequence.blame.suffered_ms + gap.since(usual);
                sequence.blame.cause_span_id = Some(SpanId(cause));
                caused.push(gap.since(usual));
            }
            sequence.outputs.push(at);
        }
        if let Some(sequence) = cause.and_then(|id| open.get_mut(&id)) {
            sequence.blame.victims = sequence.blame.victims.max(caused.len() as u32);
            sequence.blame.caused_ms =
                caused.into_iter().fold(sequence.blame.caused_ms, |a, b| a + b);
        }
        for id in step.outputs {
            if Some(open[&id].outputs.len() as u64) == open[&id].record.output_tokens {
                scheduler.remove(id);
                run.records.push(open.remove(&id).unwrap().finish());
            }
        }
    }
    run
}

/// The latest first.
fn arrivals(loads: &[Load], seed: u64) -> Vec<Sequence> {
    let (mut random, mut all) = (fastrand::Rng::with_seed(seed), Vec::new());
    for load in loads {
        let mut at = load.seconds.start;
        while at < load.seconds.end {
            let prompt = random.u32(load.prompt.clone());
            let record = Record {
                span_id: SpanId(random.u64(1..)),
                upstream: Some("gpu:8000".into()),
                client: Some(load.client.into()),
                request_model: Some("m".into()),
                request_bytes: u64::from(prompt) * 4,
                request_stream: Some(true),
                streamed: true,
                status: Some(200),
                outcome: Outcome::Completed,
                upload_ms: Some(Micros::ZERO),
                input_tokens: Some(prompt.into()),
                output_tokens: Some(random.u32(load.output.clone()).into()),
                token_source: Some(TokenSource::Usage),
                ..Record::new(Api::OpenAiChat, second(at), "i".into(), "p".into())
            };
            let arrived = Duration::from_secs_f64(at);
            all.push(Sequence {
                record,
                arrived,
                outputs: Vec::new(),
                blame: Interference::default(),
            });
            at -= (1.0 - random.f64()).ln() / load.per_second;
        }
    }
    all.sort_by_key(|sequence| std::cmp::Reverse(sequence.arrived));
    all
}

impl Sequence {
    fn finish(self) -> Record {
        let (first, last) = (self.outputs[0], self.outputs[self.outputs.len() - 1]);
        let gap = |pair: &[Micros]| Interval { at: pair[0], length: pair[1].since(pair[0]) };
        let mut gaps: Vec<_> = self.outputs.windows(2).map(gap).collect();
        gaps.sort_by_key(|gap| gap.length);
        let (p50, worst) = (gaps[gaps.len() / 2].length, gaps[gaps.len() - 1]);
        let mean = Micros::from_micros(last.since(first).micros() / gaps.len() as u64);
        let mut pauses = Pauses::default();
        for &gap in gaps.iter().filter(|gap| gap.length > pause_threshold(p50)) {
            pauses.add(gap, gap.length.since(p50));
        }
        let (count, max) = (gaps.len() as u64, worst.length);
        Record {
            ttft_ms: Some(first),
            last_output_ms: Some(last),
            duration_ms: last,
            tpot_ms: Some(mean),
            itl_ms: Some(GapSummary { count, mean, p50, p99: max, max, max_at: worst.at }),
            interference: Some(Interference {
                suffered_ms: self.blame.suffered_ms.min(pauses.total_ms),
                ..self.blame
            }),
            pauses: Some(pauses),
            ..self.record
        }
    }
}
