//! Where each engine publishes its state, and under which names.

use prometheus_parse::{Sample, Scrape, Value as SampleValue};
use serde_json::Value;

use crate::live::Reading;
use crate::record::{EngineCounts, EngineState, ServerKind};

/// Beyond any counter, and still exact in a float.
const MAX_VALUE: f64 = 1e15;
const MAX_MODELS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// llama-server's. Unlike its other routes, it does not wake a model that sleeps.
    Props,
    Metrics,
    /// SGLang's, which needs no flag but does need the API key.
    Loads,
    /// Ollama's loaded models.
    Ps,
    /// For a llama-server without `--metrics`.
    Slots,
}

impl Route {
    pub fn path(self) -> &'static str {
        match self {
            Self::Props => "/props",
            Self::Metrics => "/metrics",
            Self::Loads => "/v1/loads?include=core",
            Self::Ps => "/api/ps",
            Self::Slots => "/slots",
        }
    }

    /// The routes to try, in order.
    pub fn of(server: ServerKind) -> &'static [Self] {
        match server {
            ServerKind::Unknown => &[Self::Props, Self::Metrics, Self::Loads, Self::Ps],
            ServerKind::Vllm => &[Self::Metrics],
            ServerKind::Sglang => &[Self::Metrics, Self::Loads],
            ServerKind::LlamaServer => &[Self::Props],
            ServerKind::Ollama => &[Self::Ps],
            ServerKind::Hosted => &[],
        }
    }

    /// `None` if the body is not what this route should give.
    pub fn parse(self, body: &[u8]) -> Option<Answer> {
        let json = || serde_json::from_slice::<Value>(body).ok();
        let state = match self {
            Self::Metrics => return metrics(&String::from_utf8_lossy(body)),
            Self::Ps => return loaded_models(json()?["models"].as_array()?),
            Self::Loads => {
                let json = json()?;
                let process = json["process_start_time"].as_f64();
                return Some(Answer { process, ..loads(json["loads"].as_array()?)?.into() });
            }
            Self::Slots => {
                let is_busy = |slot: &Value| slot["is_processing"].as_bool().map(u32::from);
                let running = json()?.as_array()?.iter().map(is_busy).sum::<Option<u32>>()?;
                EngineState { running: Some(running), ..EngineState::default() }
            }
            Self::Props => {
                let props = json()?;
                let slots = Some(props["total_slots"].as_u64()? as u32);
                let mut answer = Answer::from(EngineState { slots, ..EngineState::default() });
                answer.is_asleep = props["is_sleeping"] == true;
                return Some(answer);
            }
        };
        Some(state.into())
    }
}

#[derive(Debug, Default)]
pub struct Answer {
    pub reading: Reading,
    /// Something that differs between two processes, and a counter that only rises within one.
    pub process: Option<f64>,
    pub work: Option<f64>,
    pub is_asleep: bool,
}

impl From<EngineState> for Answer {
    fn from(state: EngineState) -> Self {
        Self { reading: Reading { state, ..Reading::default() }, ..Self::default() }
    }
}

/// Of each list, the first name that a scrape has counts. The later ones are older releases'.
struct MetricNames {
    running: &'static [&'static str],
    waiting: &'static [&'static str],
    kv_usage: &'static [&'static str],
    preemptions: &'static [&'static str],
    input_tokens: &'static [&'static str],
    cached_tokens: &'static [&'static str],
    cache_tokens: &'static [&'static str],
    block_size: &'static [&'static str],
    /// Whether a counter is absent until it has first counted.
    omits_zeros: bool,
}

const ENGINES: [MetricNames; 3] = [
    MetricNames {
        running: &["vllm:num_requests_running"],
        waiting: &["vllm:num_requests_waiting"],
        kv_usage: &["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"],
        preemptions: &["vllm:num_preemptions_total"],
        input_tokens: &["vllm:prompt_tokens_total"],
        cached_tokens: &["vllm:prompt_tokens_cached_total", "vllm:prefix_cache_hits_total"],
        cache_tokens: &[],
        block_size: &[],
        omits_zeros: false,
    },
    MetricNames {
        running: &["sglang:num_running_reqs"],
        waiting: &["sglang:num_queue_reqs"],
        kv_usage: &["sglang:token_usage"],
        preemptions: &["sglang:num_retracted_requests_total"],
        input_tokens: &["sglang:prompt_tokens_total"],
        cached_tokens: &["sglang:cached_tokens_total"],
        cache_tokens: &["sglang:max_total_num_tokens"],
        block_size: &["sglang:page_size"],
        omits_zeros: true,
    },
    MetricNames {
        running: &["llamacpp:requests_processing"],
        waiting: &["llamacpp:requests_deferred"],
        kv_usage: &[],
        preemptions: &[],
        input_tokens: &["llamacpp:prompt_tokens_total"],
        cached_tokens: &[],
        cache_tokens: &[],
        block_size: &[],
        omits_zeros: false,
    },
];
/// Its labels are vLLM's cache settings.
const CACHE_CONFIG: &str = "vllm:cache_config_info";
const PROCESS_START: &str = "process_start_time_seconds";

impl MetricNames {
    fn all(&self) -> impl Iterator<Item = &'static str> {
        let gauges =
            [self.running, self.waiting, self.kv_usage, self.cache_tokens, self.block_size];
        let counters = [self.preemptions, self.input_tokens, self.cached_tokens];
        gauges.into_iter().chain(counters).flatten().copied()
    }
}

fn metrics(text: &str) -> Option<Answer> {
    let wanted = ENGINES.iter().flat_map(MetricNames::all).chain([CACHE_CONFIG, PROCESS_START]);
    let wanted = Vec::from_iter(wanted);
    // Nearly all of a scrape is histograms, which need no parsing.
    let lines = text
        .lines()
        .filter(|line| line.split(['{', ' ']).next().is_some_and(|it| wanted.contains(&it)));
    let mut samples = Scrape::parse(lines.map(|line| Ok(line.into()))).ok()?.samples;
    // SGLang can repeat its figures for each rank of one model, and for each priority.
    samples.retain(|sample| {
        let is_first = |label| sample.labels.get(label).is_none_or(|rank| rank == "0");
        is_first("tp_rank")
            && is_first("pp_rank")
            && sample.labels.get("priority").is_none_or(str::is_empty)
    });
    let named = |name: &'static str| samples.iter().filter(move |sample| sample.metric == name);
    let combine = |names: &[&'static str], combine: fn(f64, f64) -> f64| {
        names.iter().find_map(|name| named(name).filter_map(value).reduce(combine))
    };
    let sum = |names| combine(names, |a, b| a + b);
    let names = ENGINES.iter().find(|names| sum(names.running).is_some())?;
    let setting = |label| named(CACHE_CONFIG).next()?.labels.get(label);
    let number = |label| setting(label)?.parse::<u64>().ok();
    let most = |names| combine(names, f64::max).map(|tokens| tokens as u64);
    let block_size = number("block_size").or(most(names.block_size));
    let by_blocks = || number("num_gpu_blocks")?.checked_mul(block_size?);
    let counter = |counter| sum(counter).or(names.omits_zeros.then_some(0.0)).map(|it| it as u64);
    let state = EngineState {
        running: sum(names.running).map(|count| count as u32),
        waiting: sum(names.waiting).map(|count| count as u32),
        kv_usage: combine(names.kv_usage, f64::max).map(|share| share.min(1.0)),
        cache_tokens: number("kv_cache_size_tokens")
            .or_else(by_blocks)
            .or(most(names.cache_tokens)),
        block_size: block_size.and_then(|tokens| tokens.try_into().ok()),
        cache_enabled: setting("enable_prefix_caching")
            .and_then(|it| it.to_lowercase().parse().ok()),
        counted: EngineCounts {
            preemptions: counter(names.preemptions),
            input_tokens: counter(names.input_tokens)
                .filter(|_| counter(names.cached_tokens).is_some()),
            cached_input_tokens: counter(names.cached_tokens),
        },
        ..EngineState::default()
    };
    Some(Answer { process: sum(&[PROCESS_START]), work: sum(names.input_tokens), ..state.into() })
}

fn value(sample: &Sample) -> Option<f64> {
    let (SampleValue::Counter(value) | SampleValue::Gauge(value) | SampleValue::Untyped(value)) =
        sample.value
    else {
        return None;
    };
    (0.0..=MAX_VALUE).contains(&value).then_some(value)
}

/// One entry for each data-parallel rank.
fn loads(ranks: &[Value]) -> Option<EngineState> {
    let each = |key: &'static str| ranks.iter().filter_map(move |rank| rank[key].as_f64());
    let sum = |key| each(key).reduce(|a, b| a + b).map(|count| count as u32);
    Some(EngineState {
        running: Some(sum("num_running_reqs")?),
        waiting: sum("num_waiting_reqs"),
        kv_usage: each("token_usage").reduce(f64::max).map(|share| share.clamp(0.0, 1.0)),
        slots: sum("max_running_requests"),
        cache_tokens: each("max_total_num_tokens").reduce(f64::max).map(|tokens| tokens as u64),
        ..EngineState::default()
    })
}

fn loaded_models(models: &[Value]) -> Option<Answer> {
    let share = |model: &Value| {
        let name = model["name"].as_str().filter(|name| name.len() <= MAX_NAME_BYTES)?;
        let size = model["size"].as_f64().filter(|&size| size > 0.0)?;
        let on_gpu = model["size_vram"].as_f64().unwrap_or(0.0);
        Some((name.to_owned(), (1.0 - on_gpu / size).clamp(0.0, 1.0)))
    };
    let cpu_shares = models.iter().filter_map(share).take(MAX_MODELS).collect();
    Some(Answer { reading: Reading { cpu_shares, ..Reading::default() }, ..Answer::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(route: Route, body: &str) -> EngineState {
        route.parse(body.as_bytes()).unwrap().reading.state
    }

    #[test]
    fn vllms_ranks_are_added_and_its_settings_read() {
        let scrape = "# TYPE vllm:num_requests_running gauge\r\n\
            vllm:num_requests_running{engine=\"0\",model_name=\"a, \\\"b\\\"\"} 3.0\r\n\
            vllm:num_requests_running{engine=\"1\"} 2.0\n\
            vllm:num_requests_waiting_by_reason{reason=\"capacity\"} 6.0\n\
            vllm:kv_cache_usage_perc{engine=\"0\"} 0.5\nvllm:kv_cache_usage_perc{engine=\"1\"} NaN\n\
            vllm:prompt_tokens_total 2.5e+04\nvllm:prefix_cache_hits_total 3840.0\n\
            vllm:cache_config_info{block_size=\"128\",enable_prefix_caching=\"False\",\
            kv_cache_size_tokens=\"None\",num_gpu_blocks=\"14\"} 1.0\n";
        let counted = EngineCounts {
            preemptions: None,
            input_tokens: Some(25_000),
            cached_input_tokens: Some(3840),
        };
        let expected = EngineState {
            running: Some(5),
            kv_usage: Some(0.5),
            cache_tokens: Some(1792),
            block_size: Some(128),
            cache_enabled: Some(false),
            counted,
            ..EngineState::default()
        };
        assert_eq!(state(Route::Metrics, scrape), expected);
    }

    #[test]
    fn sglang_is_read_from_either_route() {
        let scrape = "sglang:num_running_reqs{tp_rank=\"0\"} 4\nsglang:num_running_reqs{tp_rank=\"1\"} 4\n\
            sglang:num_queue_reqs{tp_rank=\"0\"} 9\nsglang:token_usage{tp_rank=\"0\"} 0.25";
        let loads = r#"{"loads":[{"num_running_reqs":4,"num_waiting_reqs":9,"token_usage":0.25}]}"#;
        for it in [state(Route::Metrics, scrape), state(Route::Loads, loads)] {
            assert_eq!((it.running, it.waiting, it.kv_usage), (Some(4), Some(9), Some(0.25)));
        }
    }

    #[test]
    fn another_servers_answer_is_no_reading() {
        for route in [Route::Props, Route::Metrics, Route::Loads, Route::Ps, Route::Slots] {
            for body in ["", "<html>", "{}", "[1]", "http_requests_total 1", "{\"loads\":[]}"] {
                assert!(route.parse(body.as_bytes()).is_none(), "{route:?} {body}");
            }
        }
    }
}
