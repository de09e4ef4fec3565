//! Every name that streamtap exports is in the manual.

use std::fs;
use std::path::Path;

use serde_json::Value;
use streamtap::unstable::record::{Api, ErrorInfo, GapSummary, Micros, Record};
use streamtap::unstable::telemetry::names::{self, attribute, event, metric, reason, sink};

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name)).unwrap()
}

#[test]
fn every_metric_and_attribute_is_documented() {
    let mut exported: Vec<String> = Vec::new();
    exported.extend(
        metric::ALL.iter().flat_map(|metric| [metric.name.into(), metric.prometheus_name()]),
    );
    let sizes = names::PROMPT_SIZES.map(|(class, _)| class);
    let shares = names::CACHE_SHARES.map(|(class, _)| class);
    let plain = [
        attribute::ALL,
        event::ALL,
        sink::ALL,
        reason::ALL,
        &sizes,
        &shares,
        &names::STATUS_CLASSES,
    ];
    exported.extend(plain.concat().into_iter().map(String::from));
    exported.push(format!("{}NAME", attribute::LABEL_PREFIX));

    let page = page("reference.md");
    exported.retain(|name| !page.contains(&format!("`{name}`")));
    assert_eq!(exported, [""; 0], "missing from docs/reference.md");
}

#[test]
fn every_record_key_is_documented() {
    let time = Micros::ZERO;
    let record = Record {
        error: Some(ErrorInfo::default()),
        itl_ms: Some(GapSummary {
            count: 1,
            mean: time,
            p50: time,
            p99: time,
            max: time,
            max_at: time,
        }),
        ..Record::new(Api::OpenAiChat, jiff::Timestamp::UNIX_EPOCH, "".into(), "".into())
    };
    let page = page("reference.md");
    let named =
        |key: &str| [format!("`{key}`"), format!(".{key}`")].iter().any(|form| page.contains(form));
    let mut missing = Vec::new();
    let Value::Object(keys) = serde_json::to_value(record).unwrap() else { panic!() };
    for (key, value) in keys {
        let members: Vec<_> =
            value.as_object().into_iter().flat_map(|members| members.keys()).collect();
        if !named(&key) && !page.contains(&format!("`{key}.")) {
            missing.push(key.clone());
        }
        missing.extend(
            members.iter().filter(|member| !named(member)).map(|member| format!("{key}.{member}")),
        );
    }
    assert_eq!(missing, [""; 0], "missing from docs/reference.md");
}

#[test]
fn the_manual_queries_only_metrics_and_labels_that_exist() {
    let mut known: Vec<_> = metric::ALL.iter().map(|metric| metric.prometheus_name()).collect();
    known.extend(attribute::ALL.iter().map(|name| name.replace('.', "_")));
    known.push("streamtap_label_team".into());
    let page = page("diagnosis.md") + &page("backends.md");
    let words = page.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let used: Vec<_> = words
        .filter(|word| word.starts_with("streamtap_") || word.starts_with("gen_ai_"))
        .collect();
    assert!(!used.is_empty());
    for word in used {
        let name = word.trim_end_matches("_bucket").trim_end_matches("_count");
        assert!(known.iter().any(|known| known == name), "{word}");
    }
}
