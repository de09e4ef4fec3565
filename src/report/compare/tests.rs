//! Seeded simulations of the default gate at 10%, one for each rate that the manual states.

use fastrand::Rng;

use super::*;
use crate::record::{Api, Micros, Note, Outcome, Record};
use crate::report::gate_entry::GateEntry;
use crate::report::sequence::Sequence;
use crate::stats::{LogSamples, Summary};

/// What a simulated build and its traffic are like.
#[derive(Clone, Copy)]
struct Build {
    requests: usize,
    slowdown: f64,
    /// The standard deviation of log TTFT.
    sigma: f64,
    /// Prompt lengths are log-uniform in this range, or uniform. Without it they have no effect.
    prompts: Option<(f64, f64)>,
    uniform: bool,
    /// The share of the requests that find 90% of their prompt in the cache.
    hit_rate: f64,
    error_rate: f64,
    broken_rate: f64,
    hang_rate: f64,
    /// The seed of the sizes and the arrivals, if they are replayed.
    trace: Option<u64>,
    /// The share of the time for which the engine's slots are in use.
    utilisation: f64,
}

const NOISY: Build = Build {
    requests: 24,
    slowdown: 1.0,
    sigma: 0.7,
    prompts: None,
    uniform: false,
    hit_rate: 0.0,
    error_rate: 0.0,
    broken_rate: 0.0,
    hang_rate: 0.0,
    trace: None,
    utilisation: 0.0,
};
const VARIED_PROMPTS: Build =
    Build { requests: 50, sigma: 0.1, prompts: Some((100.0, 20_000.0)), ..NOISY };

fn log_normal(rng: &mut Rng, median: f64, sigma: f64) -> Option<Micros> {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    Micros::from_millis_f64(median * (sigma * normal).exp())
}

fn simulate(rng: &mut Rng, build: Build) -> (Summary, LogSamples, Sequence) {
    let mut record = Record::new(Api::OpenAiChat, Default::default(), "".into(), "".into());
    let (mut summary, mut logs) = (Summary::default(), LogSamples::default());
    let (mut sequence, mut trace) = (Sequence::default(), build.trace.map(Rng::with_seed));
    let (mut now, mut free_at) = (0.0, [0.0_f64; 2]);
    for _ in 0..build.requests {
        let [size, gap, length] = [(); 3].map(|()| trace.as_mut().unwrap_or(rng).f64());
        let (least, most) = build.prompts.unwrap_or((100.0, 20_000.0));
        let input = if build.uniform {
            least + (most - least) * size
        } else {
            least * (most / least).powf(size)
        };
        let cached = if rng.f64() < build.hit_rate { 0.9 * input } else { 0.0 };
        let prefill = |tokens: f64| 30.0 + 0.1 * tokens + 2e-6 * tokens * tokens;
        let median = build.prompts.map_or(200.0, |_| prefill(input - cached));
        (record.input_tokens, record.cached_input_tokens) =
            (Some(input as u64), Some(cached as u64));
        record.ttft_ms = log_normal(rng, median * build.slowdown, build.sigma);
        record.tpot_ms = log_normal(rng, 20.0, build.sigma);
        now -= 1000.0 * (1.0 - gap).ln();
        record.start = jiff::Timestamp::from_millisecond(now as i64).unwrap();
        // Two slots, which each request holds for a time that follows its TPOT.
        let held =
            100.0 * build.utilisation * (0.5 + length) * record.tpot_ms.unwrap().as_millis_f64();
        let queued = (free_at[0] - now).max(0.0);
        free_at[0] = now + queued + held;
        free_at.sort_by(f64::total_cmp);
        record.ttft_ms = record.ttft_ms.zip(Micros::from_millis_f64(queued)).map(|(a, b)| a + b);
        record.outcome =
            if rng.f64() < build.error_rate { Outcome::Truncated } else { Outcome::Completed };
        record.notes =
            (rng.f64() < build.broken_rate).then_some(Note::Repetition).into_iter().collect();
        if build.hang_rate > 0.0 && rng.f64() < build.hang_rate {
            (record.ttft_ms, record.tpot_ms, record.outcome) = (None, None, Outcome::Cancelled);
            (record.streamed, record.duration_ms) = (true, Micros::from_millis(30_000));
        }
        summary.add(&record);
        logs.add(&record);
        sequence.add(&record);
    }
    (summary, logs, sequence)
}

fn trials(count: u64, builds: [Build; 2], strict: bool) -> Vec<Vec<Change>> {
    let entries = GateEntry::DEFAULTS.split(',').map(|name| name.parse().unwrap()).collect();
    let gate = RegressionGate { entries, limit: 0.1, strict };
    let mut rng = Rng::with_seed(1);
    let trial = |number: u64| {
        let with_own_trace = |build: Build| Build { trace: build.trace.map(|_| number), ..build };
        let runs = builds.map(|build| simulate(&mut rng, with_own_trace(build)));
        let sequences = runs.each_ref().map(|(.., sequence)| sequence);
        let alignment = &Alignment::new(sequences);
        let mut changes = Vec::new();
        let runs = runs.each_ref().map(|(summary, logs, _)| RunSamples { summary, logs });
        gate.judge(
            &mut changes,
            RunPair { runs, alignment, is_whole: true },
            GateScope::AllRequests,
        );
        // An objection is shown here as the verdict of the figure's first test.
        let same_prompts = workload::prompts_differ(runs.map(|run| run.summary)).is_none();
        for figure in [Figure::Ttft, Figure::Tpot].into_iter().filter(|_| same_prompts) {
            let tail = objections::worse_tail(figure, sequences, alignment, gate.limit);
            let first = changes.iter_mut().find(|it| it.compared.figure() == Some(figure)).unwrap();
            first.verdict = first.verdict.max(tail.map(|objection| objection.verdict));
        }
        changes
    };
    (0..count).map(trial).collect()
}

/// The percentage of the trials whose verdict is `least` or worse. `--nocapture` shows it.
#[track_caller]
fn percent_reaching(least: Verdict, trials: &[Vec<Change>]) -> f64 {
    let reaching =
        trials.iter().filter(|changes| changes.iter().any(|change| change.verdict >= Some(least)));
    let percent = 100.0 * reaching.count() as f64 / trials.len() as f64;
    println!("{}: {percent:.1}% of {} trials", std::panic::Location::caller(), trials.len());
    percent
}

#[track_caller]
fn percent_failing(count: u64, baseline: Build, current: Build) -> f64 {
    percent_reaching(Verdict::NotRuledOut, &trials(count, [baseline, current], false))
}

/// Those that are called worse, and not only unproven.
#[track_caller]
fn percent_accused(count: u64, baseline: Build, current: Build) -> f64 {
    percent_reaching(Verdict::Suggestive, &trials(count, [baseline, current], false))
}

const REPLAY: Build = Build { requests: 150, sigma: 0.25, trace: Some(0), ..VARIED_PROMPTS };

#[test]
fn an_unchanged_build_passes_95_percent_of_replays_of_150_requests() {
    for (sigma, utilisation) in [(0.25, 0.0), (0.4, 0.0), (0.1, 0.5), (0.05, 0.7)] {
        let build = Build { sigma, utilisation, ..REPLAY };
        assert!(percent_failing(400, build, build) <= 5.0, "{sigma} {utilisation}");
    }
}

#[test]
fn a_small_replay_can_decide() {
    let build = Build { requests: 30, sigma: 0.1, utilisation: 0.3, ..REPLAY };
    assert!(percent_failing(200, build, build) <= 10.0);
    assert!(percent_failing(200, build, Build { slowdown: 1.3, ..build }) >= 99.0);
}

#[test]
fn queueing_alone_seldom_looks_like_a_regression() {
    for trace in [None, Some(0)] {
        let build = Build { trace, utilisation: 0.8, ..REPLAY };
        let trials = trials(200, [build; 2], false);
        assert!(percent_reaching(Verdict::Regression, &trials) <= 5.0, "{trace:?}");
    }
}

#[test]
fn an_unchanged_build_is_called_worse_at_most_5_percent_of_the_time() {
    for (requests, count) in [(20, 1000), (24, 1000), (50, 1000), (200, 300), (1000, 60)] {
        let build = Build { requests, ..NOISY };
        assert!(percent_accused(count, build, build) <= 5.0, "{requests} requests");
    }
}

#[test]
fn so_it_is_with_errors_varied_prompts_or_runs_of_unequal_size() {
    let faulty = Build { requests: 50, error_rate: 0.1, broken_rate: 0.05, ..NOISY };
    assert!(percent_accused(1000, faulty, faulty) <= 5.0);
    let hanging = Build { hang_rate: 0.05, ..faulty };
    assert!(percent_accused(1000, hanging, hanging) <= 5.0);
    let cached = Build { hit_rate: 0.5, ..VARIED_PROMPTS };
    assert!(percent_accused(500, cached, cached) <= 5.0);
    let rare = Build { error_rate: 0.005, sigma: 0.1, ..NOISY };
    assert!(percent_accused(200, Build { requests: 500, ..rare }, rare) <= 5.0);
}

#[test]
fn a_slowdown_of_70_percent_passes_at_most_1_percent_of_small_noisy_runs() {
    assert!(percent_failing(1000, NOISY, Build { slowdown: 1.7, ..NOISY }) >= 99.0);
}

#[test]
fn a_slowdown_of_a_fifth_is_a_regression_in_larger_runs() {
    let build = Build { requests: 200, sigma: 0.4, ..NOISY };
    let trials = trials(200, [build, Build { slowdown: 1.2, ..build }], false);
    assert!(percent_reaching(Verdict::Regression, &trials) >= 90.0);
}

#[test]
fn a_slowdown_of_a_quarter_shows_through_varied_prompts() {
    for uniform in [false, true] {
        let build = Build { uniform, ..VARIED_PROMPTS };
        let trials = trials(300, [build, Build { slowdown: 1.25, ..build }], false);
        assert!(percent_reaching(Verdict::Regression, &trials) >= 90.0);
    }
}

#[test]
fn other_prompt_lengths_neither_cause_nor_hide_a_regression() {
    let long = Build { prompts: Some((1000.0, 20_000.0)), ..VARIED_PROMPTS };
    assert!(percent_failing(200, VARIED_PROMPTS, long) <= 5.0);
    assert!(percent_failing(200, long, Build { slowdown: 1.25, ..VARIED_PROMPTS }) >= 90.0);
}

#[test]
fn prompts_with_few_lengths_in_common_leave_open_only_what_length_could_explain() {
    let between = |least, most| Build { prompts: Some((least, most)), ..VARIED_PROMPTS };
    let (short, long) = (between(100.0, 1000.0), between(2000.0, 20_000.0));
    for (baseline, current, verdict) in [
        (short, long, Verdict::PromptsDiffer),
        (between(1000.0, 1000.0), between(1400.0, 1400.0), Verdict::PromptsDiffer),
        (long, Build { slowdown: 1.5, ..short }, Verdict::PromptsDiffer),
        (long, Build { slowdown: 50.0, ..short }, Verdict::Regression),
        (short, Build { slowdown: 0.01, ..long }, Verdict::Pass),
    ] {
        for changes in trials(10, [baseline, current], false) {
            let ttft = changes.iter().filter(|it| it.compared.figure() == Some(Figure::Ttft));
            assert_eq!(ttft.filter_map(|change| change.verdict).max(), Some(verdict));
        }
    }
}

#[test]
fn cache_misses_are_a_regression_and_cache_hits_hide_none() {
    let warm = Build { hit_rate: 0.7, ..VARIED_PROMPTS };
    assert!(percent_failing(200, warm, VARIED_PROMPTS) >= 90.0);
    assert!(percent_failing(200, VARIED_PROMPTS, warm) <= 5.0);
    assert!(percent_failing(200, VARIED_PROMPTS, Build { slowdown: 1.25, ..warm }) >= 90.0);
}

#[test]
fn more_errors_broken_replies_or_hangs_fail_well_below_ten_points() {
    let healthy = Build { requests: 200, sigma: 0.1, ..NOISY };
    assert!(percent_failing(100, healthy, Build { error_rate: 0.05, ..healthy }) >= 85.0);
    assert!(percent_failing(100, healthy, Build { broken_rate: 0.05, ..healthy }) >= 85.0);
    assert!(percent_failing(100, healthy, Build { hang_rate: 0.05, ..healthy }) >= 85.0);
}

#[test]
fn strict_passes_no_error_rate_that_was_seen_to_rise_past_the_limit() {
    let build = Build { requests: 300, sigma: 0.1, error_rate: 0.02, ..NOISY };
    let trials = trials(50, [build, Build { error_rate: 0.04, ..build }], true);
    for errors in trials.iter().flatten() {
        if errors.compared == Compared::Metric(Metric::Ratio(Ratio::Errors)) {
            let [before, after] = [errors.baseline, errors.current].map(|it| it.estimate.unwrap());
            assert!(after.value < before.value * 1.11 || errors.verdict > Some(Verdict::Pass));
        }
    }
    assert!(percent_reaching(Verdict::NotRuledOut, &trials) >= 80.0);
}

#[test]
fn too_few_samples_are_inconclusive_whatever_they_show() {
    let few = Build { requests: 19, ..NOISY };
    for slowdown in [1.0, 3.0] {
        let trials = trials(100, [few, Build { slowdown, ..few }], false);
        assert_eq!(percent_reaching(Verdict::TooFewSamples, &trials), 100.0);
        assert_eq!(percent_reaching(Verdict::Suggestive, &trials), 0.0);
    }
}

#[test]
fn a_build_that_is_at_the_tolerance_rarely_passes() {
    let build = Build { requests: 40, sigma: 0.5, ..NOISY };
    assert!(percent_failing(400, build, Build { slowdown: 1.2, ..build }) >= 93.0);
    let build = Build { requests: 100, sigma: 0.2, ..NOISY };
    let trials = trials(400, [build, Build { slowdown: 1.1, ..build }], true);
    assert!(percent_reaching(Verdict::NotRuledOut, &trials) >= 93.0);
}

#[test]
fn the_suggested_number_of_requests_settles_it() {
    let build = Build { requests: 40, sigma: 0.3, ..NOISY };
    let needed = trials(51, [build; 2], true).into_iter().map(|changes| {
        changes.iter().filter_map(|change| change.requests_needed).max().unwrap_or(0)
    });
    let mut needed: Vec<_> = needed.collect();
    needed.sort_unstable();
    assert!((100..600).contains(&needed[25]), "{needed:?}");
    let enough = Build { requests: needed[25] as usize, ..build };
    assert!(percent_reaching(Verdict::NotRuledOut, &trials(100, [enough; 2], true)) <= 30.0);
}
