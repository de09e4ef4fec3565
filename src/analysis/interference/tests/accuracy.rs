//! Seeded loads on a simulated engine, which knows whose prefill each step carried.
//!
//! `cargo test --lib accuracy -- --nocapture` prints the rates that the manual gives.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;

use crate::analysis::harness::Harness;
use crate::record::Outcome;
use crate::simulate::{BatchScheduler, EngineStep, SchedulerConfig};

const SEEDS: u64 = 5;
const RUN_TIME: Duration = Duration::from_secs(120);
const ENGINE: SchedulerConfig = SchedulerConfig {
    step_time: Duration::from_millis(12),
    time_per_sequence: Duration::from_micros(100),
    time_per_prefill_token: Duration::from_micros(40),
    max_prefill_tokens: 2048,
    max_sequences: 64,
    kv_tokens: u32::MAX,
};

#[derive(Clone, Copy, Default)]
struct Load {
    /// One request in twelve has 1,000 to 16,000 tokens. The others have 20 to 200.
    long_prompts: bool,
    preemption: bool,
    engine_pauses: bool,
    speculation: bool,
    two_engines: bool,
}

struct SimulatedEngine {
    scheduler: BatchScheduler,
    step: EngineStep,
    step_end: Duration,
    /// The time that the present step spends on prefills, by request.
    prefill_time: Vec<(u64, f64)>,
    preempted: Vec<(Duration, u64)>,
}

#[derive(Default)]
struct Sequence {
    prompt: u32,
    generated: u32,
    wanted: u32,
    /// `None` before the first output and after a preemption, when its gap is not one step.
    last_output: Option<Duration>,
}

/// Sums over all runs of one load, in seconds.
#[derive(Default)]
struct Score {
    paused: f64,
    blamed: f64,
    lost_to_prefills: f64,
    /// Blame up to what each cause truly cost, and up to what each victim truly suffered.
    right_by_cause: f64,
    right_by_victim: f64,
}

struct Simulation {
    load: Load,
    rng: Rng,
    harness: Harness,
    sequences: HashMap<u64, Sequence>,
    truly_caused: HashMap<u64, f64>,
    truly_suffered: HashMap<u64, f64>,
}

impl Simulation {
    fn run(load: Load, seed: u64, score: &mut Score) {
        let mut this = Self {
            load,
            rng: Rng::with_seed(seed),
            harness: Harness::new(),
            sequences: HashMap::new(),
            truly_caused: HashMap::new(),
            truly_suffered: HashMap::new(),
        };
        let new_engine = |_| SimulatedEngine {
            scheduler: BatchScheduler::new(ENGINE),
            step: EngineStep::default(),
            step_end: Duration::ZERO,
            prefill_time: Vec::new(),
            preempted: Vec::new(),
        };
        let mut engines: Vec<_> = (0..=usize::from(load.two_engines)).map(new_engine).collect();
        let (mut next_arrival, mut id) = (Duration::ZERO, 0);
        while next_arrival < RUN_TIME || !this.sequences.is_empty() {
            let engine = engines.iter_mut().min_by_key(|engine| engine.step_end).unwrap();
            if next_arrival < RUN_TIME.min(engine.step_end) {
                id += 1;
                this.harness.wait_until(next_arrival);
                let chosen = this.rng.usize(..engines.len());
                this.arrive(id, &mut engines[chosen]);
                let rate = 4.0 * engines.len() as f64;
                next_arrival += Duration::from_secs_f64(-(1.0 - this.rng.f64()).ln() / rate);
            } else {
                this.end_step(engine);
                this.begin_step(engine);
            }
        }
        this.harness.finish_all();
        this.add_to(score);
    }

    fn arrive(&mut self, id: u64, engine: &mut SimulatedEngine) {
        let long = self.load.long_prompts && self.rng.u8(..12) == 0;
        let prompt = if long {
            (1000.0 * 16_f64.powf(self.rng.f64())) as u32
        } else {
            self.rng.u32(20..=200)
        };
        // Bytes are only a rough measure of tokens.
        self.harness.start(id, 100 + (f64::from(prompt) * (3.0 + 2.0 * self.rng.f64())) as u64);
        self.sequences
            .insert(id, Sequence { prompt, wanted: self.rng.u32(50..=400), ..Sequence::default() });
        engine.scheduler.add(id, prompt);
    }

    fn begin_step(&mut self, engine: &mut SimulatedEngine) {
        let now = engine.step_end;
        for (_, id) in engine.preempted.extract_if(.., |(until, _)| *until <= now) {
            engine.scheduler.resume(id, self.sequences[&id].prompt + self.sequences[&id].generated);
        }
        engine.step = engine.scheduler.step();
        let mut duration = engine.step.duration.mul_f64(0.9 + 0.2 * self.rng.f64());
        if self.load.engine_pauses && self.rng.u16(..400) == 0 {
            duration += Duration::from_millis(self.rng.u64(100..=1000));
        }
        // Recomputing a preempted request is nobody's prefill.
        let first = engine.step.prefills.iter().filter(|(id, _)| self.sequences[id].generated == 0);
        let cost = |tokens| (ENGINE.time_per_prefill_token * tokens).as_secs_f64();
        engine.prefill_time = first.map(|&(id, tokens)| (id, cost(tokens))).collect();
        engine.step_end += duration;
    }

    fn end_step(&mut self, engine: &mut SimulatedEngine) {
        let prefill_time: f64 = engine.prefill_time.iter().map(|(_, time)| time).sum();
        let mut arrival = engine.step_end;
        for &id in &engine.step.outputs {
            arrival += Duration::from_micros(self.rng.u64(..100));
            self.harness.wait_until(arrival);
            let sequence = self.sequences.get_mut(&id).unwrap();
            let tokens = if self.load.speculation && sequence.generated > 0 {
                self.rng.u32(1..=4)
            } else {
                1
            };
            let lost = self.harness.output(id).seconds();
            (1..tokens).for_each(|_| _ = self.harness.output(id));
            if sequence.last_output.replace(arrival).is_some() && lost > 0.0 {
                let lost = lost.min(prefill_time);
                *self.truly_suffered.entry(id).or_default() += lost;
                for &(cause, time) in &engine.prefill_time {
                    *self.truly_caused.entry(cause).or_default() += lost * time / prefill_time;
                }
            }
            sequence.generated += tokens;
            if sequence.generated >= sequence.wanted {
                self.sequences.remove(&id);
                engine.scheduler.remove(id);
                self.harness.finish(id, Outcome::Completed);
            } else if self.load.preemption && self.rng.u16(..2000) == 0 {
                sequence.last_output = None;
                engine.scheduler.remove(id);
                engine
                    .preempted
                    .push((arrival + Duration::from_millis(self.rng.u64(200..=2000)), id));
            }
        }
    }

    fn add_to(&self, score: &mut Score) {
        for (id, (record, held)) in &self.harness.records {
            assert!(*held <= Duration::from_millis(450), "{held:?}");
            let blame = record.interference.unwrap_or_default();
            let truth = |sums: &HashMap<u64, f64>| sums.get(id).copied().unwrap_or_default();
            score.paused += record.pauses.as_ref().map_or(0.0, |pauses| pauses.total_ms.seconds());
            score.blamed += blame.caused_ms.seconds();
            score.lost_to_prefills += truth(&self.truly_caused);
            score.right_by_cause += blame.caused_ms.seconds().min(truth(&self.truly_caused));
            score.right_by_victim += blame.suffered_ms.seconds().min(truth(&self.truly_suffered));
        }
    }
}

fn score(load: Load) -> Score {
    let mut score = Score::default();
    (0..SEEDS).for_each(|seed| Simulation::run(load, seed, &mut score));
    assert!(score.paused > 30.0, "{}", score.paused);
    score
}

#[test]
fn nine_tenths_of_the_time_lost_to_prefills_goes_to_the_right_request() {
    let base = Load { long_prompts: true, ..Load::default() };
    let loads = [
        ("long prompts", base),
        ("with preemption", Load { preemption: true, ..base }),
        ("with engine pauses", Load { engine_pauses: true, ..base }),
        ("with speculation", Load { speculation: true, ..base }),
        (
            "with all three",
            Load { preemption: true, engine_pauses: true, speculation: true, ..base },
        ),
    ];
    let rates = loads.map(|(name, load)| {
        let score = score(load);
        let rates = [score.right_by_cause, score.right_by_victim].map(|right| 100.0 * right / score.lost_to_prefills);
        let wrong = 100.0 * (score.blamed - score.right_by_cause) / score.blamed;
        println!("{name}: {rates:.1?}% right by cause and by victim; {wrong:.1}% of the blame is in excess");
        rates[0].min(rates[1])
    });
    assert!(rates.iter().all(|&rate| rate >= 90.0), "{rates:?}");
}

#[test]
fn almost_nothing_is_blamed_when_there_is_no_culprit() {
    let all = Load { preemption: true, engine_pauses: true, speculation: true, ..Load::default() };
    let loads = [
        ("preemption", Load { preemption: true, ..Load::default() }),
        ("engine pauses", Load { engine_pauses: true, ..Load::default() }),
        ("both, with speculation", all),
        ("the same on two engines", Load { two_engines: true, ..all }),
    ];
    let rates = loads.map(|(name, load)| {
        let score = score(load);
        let rate = 100.0 * score.blamed / score.paused;
        println!("{name}: {rate:.2}% of the paused time is blamed");
        rate
    });
    assert!(rates.iter().all(|&rate| rate <= 2.0), "{rates:?}");
}

#[test]
fn two_engines_behind_one_address_get_almost_no_wrong_blame() {
    let score = score(Load { long_prompts: true, two_engines: true, ..Load::default() });
    let [blamed, wrong] =
        [score.blamed, score.blamed - score.right_by_cause].map(|time| 100.0 * time / score.paused);
    println!("two engines with long prompts: {blamed:.2}% is blamed, and {wrong:.2}% wrongly");
    assert!(wrong <= 2.0, "{wrong}");
}
