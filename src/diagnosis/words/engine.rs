//! What the engine's own figures add to a finding, or would add.

use crate::diagnosis::case::Case;
use crate::diagnosis::engine_evidence::EngineEvidence;
use crate::diagnosis::kind::FindingKind::*;
use crate::diagnosis::limit::{Limit, QueueLimit};
use crate::record::ServerKind;
use crate::stats::units::{count, counted};

/// A model that is wholly on the CPU has no GPU to fit.
pub fn cpu_share(share: f64) -> Option<String> {
    (0.005..0.995).contains(&share).then(|| {
        format!(
            "Ollama runs {:.0}% of the model on the CPU, because it does not fit the GPU; a smaller \
             model, quantization or num_ctx would be faster.",
            share * 100.0
        )
    })
}

pub fn evidence(case: &Case) -> String {
    let Some(seen) = case.engine else { return hint(case).unwrap_or_default().into() };
    let is_about_speed = !case.kind.harms_the_answer() && case.kind != BetweenTurns;
    let bypass = seen.unseen_requests.filter(|&it| it >= 1.0 && is_about_speed).map(|requests| {
        let requests = counted(requests as u64, "request");
        format!("The engine had about {requests} more than streamtap, so some traffic bypasses it.")
    });
    let cpu = seen.cpu_share.filter(|_| is_about_speed).and_then(cpu_share);
    let load = matches!(case.kind, Queueing | Preemption).then(|| load(seen)).flatten();
    Vec::from_iter([load, bypass, cpu].into_iter().flatten()).join(" ")
}

fn load(seen: EngineEvidence) -> Option<String> {
    let parts = [
        seen.running.map(|(running, _)| format!("{} running", count(running.into()))),
        // A short queue can fall between two readings.
        seen.waiting
            .filter(|&it| it >= 1.0)
            .map(|waiting| format!("{} waiting", count(waiting as u64))),
        seen.kv_usage.map(|share| format!("its KV cache {:.0}% full", share * 100.0)),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten()).join(", ");
    let preempted = seen.preemptions.filter(|&it| it > 0).map(|it| counted(it, "preemption"));
    let preempted =
        preempted.map(|text| format!(", and counted {text} in all")).unwrap_or_default();
    (!parts.is_empty()).then(|| format!("The engine reported {parts}{preempted}."))
}

/// For a finding that the engine's figures would settle.
fn hint(case: &Case) -> Option<&'static str> {
    let server = case.server();
    let has_kv_figures = matches!(server, ServerKind::Vllm | ServerKind::Sglang);
    let is_open = || matches!(QueueLimit::of(case).limit, None | Some(Limit::KvMemory));
    match case.kind {
        Queueing if has_kv_figures && is_open() => {
            Some("With serve --engine-metrics, the engine itself shows which limit it reaches.")
        }
        Preemption | Stalls if has_kv_figures => {
            Some("With serve --engine-metrics, the engine itself shows whether it preempted them.")
        }
        Unexplained | EnginePauses if has_kv_figures || server == ServerKind::LlamaServer => {
            Some("With serve --engine-metrics, streamtap sees whether traffic bypasses it.")
        }
        _ => None,
    }
}
