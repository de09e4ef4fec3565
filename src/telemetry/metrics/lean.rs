//! What `metrics.detail = "lean"` leaves out, to stay within 250 series for each model.
//!
//! It keeps what the dashboard and the alerts query. A test fills every series and counts them.

use crate::telemetry::names::{MetricDefinition, metric};

/// The other histograms keep only their count and sum, which still give a rate and a mean.
pub fn keeps_buckets(definition: MetricDefinition) -> bool {
    [metric::TTFT, metric::FIRST_ANSWER, metric::TPOT, metric::ITL, metric::DURATION]
        .contains(&definition)
}

pub fn keeps_labels(definition: MetricDefinition) -> bool {
    [metric::REQUESTS, metric::TOKENS].contains(&definition)
}

#[cfg(test)]
mod tests {
    use crate::record::{
        Api, ChangedIn, Finish, Note, Outcome, Prefix, PrefixVerdict, Record, TokenSource,
    };
    use crate::telemetry::fixtures::settings;
    use crate::telemetry::metrics::tests::{start, with_every_figure};
    use crate::telemetry::names::PROMPT_SIZES;
    use crate::telemetry::sink::Sink;

    #[test]
    fn a_model_has_at_most_250_series_whatever_its_traffic() {
        let mut settings = settings();
        settings.telemetry.metrics.lean = true;
        let mut metrics = start(&settings);
        fn pick<T: Copy>(random: &mut fastrand::Rng, values: &[T]) -> T {
            *random.choice(values).unwrap()
        }
        let random = &mut fastrand::Rng::with_seed(1);
        metrics.sink.record(&with_every_figure().into(), &[10_000]);
        for _ in 0..5000 {
            let full = with_every_figure();
            let record = Record {
                api: pick(random, Api::ALL),
                outcome: pick(random, Outcome::ALL),
                status: Some(random.u16(400..600)),
                finish: Some(pick(random, Finish::ALL)),
                token_source: Some(pick(random, TokenSource::ALL)),
                prefix: full.prefix.clone().map(|prefix| {
                    let verdict = pick(random, PrefixVerdict::ALL);
                    let changed_in = Some(pick(random, ChangedIn::ALL));
                    let changed_in = changed_in.filter(|_| verdict == PrefixVerdict::PromptChanged);
                    Prefix { verdict, changed_in, ..prefix }
                }),
                notes: [pick(random, Note::ALL)].into_iter().collect(),
                request_bytes: pick(random, &PROMPT_SIZES).1,
                cached_input_tokens: Some(random.u64(0..=12)),
                response_model: Some(format!("r{}", random.u8(..)).into()),
                ttft_ms: full.ttft_ms.filter(|_| random.bool()),
                ..full
            };
            metrics.sink.record(&record.into(), &[10_000]);
        }
        let text = metrics.prometheus.render();
        let series = text.lines().filter(|line| line.contains("request_model=\"m\"")).count();
        // The gauges name a model only while it has an open request.
        const GAUGES: usize = 5;
        assert!((150..=250 - GAUGES).contains(&series), "{series}");
    }
}
