//! The shipped files, the format's promise, and files as editors save them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::record::Api;

const REFERENCE: &str = include_str!("../../../config/reference.toml");
/// Files like these two are on users' disks. Never edit them to make a test pass.
const FORMAT_0_1: &str = include_str!("format-0.1.toml");
const LATEST_RELEASE: &str = include_str!("release-34798f2.toml");

fn dotted_keys(table: &toml::Table, prefix: &str, keys: &mut BTreeSet<String>) {
    for (key, value) in table {
        keys.insert(format!("{prefix}{key}"));
        let value = value.get(0).unwrap_or(value);
        if let Some(inner) = value.as_table() {
            dotted_keys(inner, &format!("{prefix}{key}."), keys);
        }
    }
}

#[test]
fn the_reference_has_every_key_and_its_examples_are_valid() {
    let uncomment = |line: &'static str| {
        line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line)
    };
    let text = REFERENCE.lines().map(uncomment).collect::<Vec<_>>().join("\n");
    let case = file(&text).checking();
    case.settings();

    let mut written = BTreeSet::new();
    dotted_keys(&text.parse().unwrap(), "", &mut written);
    let known = case.load().keys;
    assert_eq!(known.iter().find(|key| !written.contains(*key)), None);
    assert_eq!(FLAGS.iter().map(|flag| flag.key.join(".")).find(|key| !known.contains(key)), None);
}

#[test]
fn the_reference_shows_the_defaults() {
    let [reference, bare] = [REFERENCE, PROXY]
        .map(|text| format!("{:#?}", file(text).with("--otlp-endpoint", "c:4318").settings()));
    assert_eq!(reference, bare);

    let proxies = vec![Proxy::new("localhost:8000".parse().unwrap())];
    let defaults = Settings { proxies, ..Settings::default() };
    assert_eq!(format!("{:#?}", file(PROXY).settings()), format!("{defaults:#?}"));
}

#[test]
fn the_listing_reads_back_as_the_same_settings() {
    let first = file(FORMAT_0_1.replace("x-org = \"ml\", ", "")).checking();
    let second = file(first.load().listing).checking();
    assert_eq!(format!("{:#?}", first.settings()), format!("{:#?}", second.settings()));
}

#[test]
fn a_file_with_every_key_of_the_latest_release_is_valid() {
    let Settings { instance, labels, shutdown, .. } = file(LATEST_RELEASE).checking().settings();
    assert_eq!((&*instance, labels.len()), ("gpu-node-1", 4));
    assert_eq!(shutdown.drain, Duration::from_secs(24));
}

#[test]
fn a_file_for_0_1_keeps_its_meaning() {
    let case = file(FORMAT_0_1).checking().with("TOKEN", "Bearer t").beside("key.txt", "k\n");
    let Settings { proxies, timeouts, limits, shutdown, measure, labels, telemetry, .. } =
        case.settings();
    let seconds = Duration::from_secs_f64;
    let identity = |name: &str| Identity {
        cert: case.path(&format!("{name}.crt")),
        key: case.path(&format!("{name}.key")),
    };

    let top = case.settings();
    assert_eq!((&*top.instance, top.threads, top.reuse_port), ("pod-1", 3, true));
    assert_eq!(top.admin_listen, "0.0.0.0:9401".parse().ok());
    assert!(telemetry.console.quiet && telemetry.console.json);

    let [a, b] = &proxies[..] else { panic!("{proxies:?}") };
    assert_eq!((&*a.name, a.listen.to_string()), ("a", "[::1]:9400".into()));
    assert_eq!((&*b.name, b.listen.to_string()), ("b", "127.0.0.1:9410".into()));
    assert_eq!(a.upstream.to_string(), "https://models.example.com/api");
    assert_eq!(
        (a.provider.as_deref(), a.upstream_protocol),
        (Some("vllm"), UpstreamProtocol::Http2)
    );
    assert!(a.preserve_host && a.propagate_trace && !b.preserve_host);
    let ListenTls { identity: served, client_ca } = a.tls.clone().unwrap();
    assert_eq!((served, client_ca), (identity("a"), Some(case.path("clients.crt"))));
    let UpstreamTls { ca, identity: shown, server_name, verify } = a.upstream_tls.clone();
    assert_eq!((ca, shown), (Some(case.path("ca.crt")), Some(identity("b"))));
    assert_eq!((server_name.as_deref(), verify), (Some("models"), false));

    let Timeouts { connect, request_head, client_idle, pool_idle, tcp_keepalive, .. } = timeouts;
    assert_eq!(
        [connect, request_head, client_idle, pool_idle, tcp_keepalive, shutdown.delay],
        [1.0, 2.0, 3.0, 0.5, 6.0, 5.0].map(seconds)
    );
    assert_eq!((timeouts.upstream_idle, shutdown.drain), (Some(seconds(300.0)), seconds(90.0)));
    assert_eq!([limits.connections, limits.label_values, limits.label_length], [1000, 7, 32]);
    assert_eq!(
        [
            limits.head_size,
            limits.event_size,
            limits.tap_memory_per_stream,
            limits.tap_memory_total
        ],
        [64 << 10, 1 << 20, 2_000_000, 1 << 30]
    );

    assert_eq!((measure.stall, measure.kernel_timestamps), (seconds(1.5), false));
    assert_eq!(measure.request_id_header, "x-correlation-id");
    assert_eq!(
        [measure.reasoning_fields, measure.answer_fields, measure.ignored_fields],
        [["thought"], ["speech"], ["padding"]]
    );
    let closers: Vec<_> = measure.think_tags.iter().map(|(_, close)| close).collect();
    assert_eq!(closers, ["</think>", "[/THINK]"]);
    assert_eq!(measure.tokenizer, Some(case.path("all.json")));
    assert_eq!(measure.tokenizers["Qwen/Qwen3-8B"], PathBuf::from("/models/qwen.json"));
    assert_eq!(measure.paths, [("/invocations".into(), Api::OpenAiChat)]);
    assert_eq!((&*labels[0].name, labels[0].header.as_str()), ("team", "x-team"));
    assert_eq!(labels[1].values, ["free", "paid"]);

    let Telemetry { log, resource, traces, metrics, .. } = telemetry;
    let rotation = Some(Rotation { max_bytes: 1 << 20, keep: 2 });
    assert_eq!(log, Some(Log::File { path: case.path("requests.jsonl"), rotation }));
    assert_eq!(resource["service.name"], "gateway");
    let headers = [("authorization", "Bearer t"), ("x-key", "k"), ("x-org", "ml")];
    let target = |url: &str| OtlpTarget {
        url: url.into(),
        protocol: OtlpProtocol::HttpJson,
        headers: headers.map(|(name, value)| (name.into(), Secret(value.into()))).into(),
        gzip: true,
        timeout: seconds(3.0),
        ca: Some(case.path("otlp-ca.crt")),
        identity: Some(identity("otlp")),
    };
    assert_eq!(traces.otlp, Some(target("http://phoenix:6006/v1/traces")));
    assert_eq!(metrics.otlp, Some(target("https://collector:4318/base/v1/metrics")));
    assert!(traces.timing_only && traces.phase_spans && metrics.exponential);
    let sampling = Sampling {
        ratio: 0.25,
        follow_parent: false,
        keep_errors: true,
        keep_stalls: true,
        keep_slower_than: Some(seconds(30.0)),
        keep_ttft_over: Some(seconds(4.0)),
    };
    assert_eq!(traces.sampling, sampling);
    assert_eq!((metrics.interval, metrics.temporality), (seconds(15.0), Temporality::Delta));
    assert_eq!(metrics.models, ["m"]);
    let Buckets { wait, gap, duration, tokens } = metrics.buckets;
    assert_eq!(
        [wait, gap, duration, tokens].map(Option::unwrap),
        [[0.5, 1.0], [0.01, 1.0], [1.0, 2.0], [8.0, 64.0]]
    );
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let text = "instance = ' café ' # é\n\n[[proxy]]\nupstream = \" host:1 \"\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{FEFF}{text}").encode_utf16().flat_map(bytes).collect()
    };
    for saved in [
        format!("\u{FEFF}{text}").into_bytes(),
        text.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        text.replace(' ', "\u{A0}").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        [text.as_bytes(), b"# Latin-1: caf\xE9"].concat(),
    ] {
        let settings = file(saved).settings();
        assert_eq!(&*settings.instance, "café");
        assert_eq!(settings.proxies[0].upstream.to_string(), "http://host:1");
    }
    let latin = [b"instance = 'caf\xE9'\n", PROXY.as_bytes()].concat();
    assert_has(&file(latin).error(), "s.toml:1: instance: is not valid UTF-8");
}

#[test]
fn what_is_no_configuration_gets_one_error() {
    assert_has(&file(b"\0\x01").error(), "it is not text");
    assert_has(&file("#".repeat(2 << 20)).error(), "it is larger than");
    assert_has(&file(format!("a = {}", "[".repeat(100_000))).error(), "not valid TOML");
    let mut missing = file("");
    missing.sources.file = Some(missing.path("other.toml"));
    assert_has(&missing.error(), "other.toml: cannot read the configuration file");
}
