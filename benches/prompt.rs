//! What hashing a prompt costs, and how much memory a million distinct prompts take.
//!
//! `cargo bench --bench prompt` prints both, and fails if the memory limit is exceeded.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderMap;
use serde_json::json;
use streamtap::unstable::analysis::{Analyzer, ConversationAnalyzer, TrackedRequest};
use streamtap::unstable::config::Settings;
use streamtap::unstable::digest::ConversationFacts;
use streamtap::unstable::exchange::{Meter, MeterConfig};
use streamtap::unstable::record::{Api, Outcome, Record};

const TEXT_BYTES: usize = 100_000;
const READ_BYTES: usize = 16 << 10;
const ROUNDS: usize = 501;
const DISTINCT_PROMPTS: u64 = 1_000_000;

fn config(prefix: bool) -> Arc<MeterConfig> {
    let mut settings = Settings::default();
    settings.measure.prefix = prefix;
    Arc::new(MeterConfig::new(&settings))
}

fn read(config: &Arc<MeterConfig>, body: &str) -> ConversationFacts {
    let path = "/v1/chat/completions";
    let mut meter = Meter::new(config.clone(), Api::OpenAiChat, path, &HeaderMap::new());
    body.as_bytes().chunks(READ_BYTES).for_each(|piece| meter.request_data(piece));
    meter.request_end();
    meter.take_conversation()
}

/// Random words, with `separator` after one in `every`.
fn text(bytes: usize, every: u32, separator: char) -> String {
    let mut text = String::new();
    while text.len() < bytes {
        text.extend((0..fastrand::u8(2..9)).map(|_| fastrand::lowercase()));
        text.push(if fastrand::u32(..every) == 0 { separator } else { ' ' });
    }
    text
}

fn chat(contents: impl Iterator<Item = String>) -> String {
    let roles = ["system"].into_iter().chain(["user", "assistant"].into_iter().cycle());
    let messages = roles.zip(contents).map(|(role, text)| json!({"role": role, "content": text}));
    json!({"model": "m", "messages": Vec::from_iter(messages)}).to_string()
}

fn hashing_cost() {
    let split =
        |count: usize, every| chat((0..count).map(|_| text(TEXT_BYTES / count, every, '\n')));
    type MakeBody<'a> = &'a dyn Fn() -> String;
    let cases: [(&str, MakeBody); 4] = [
        ("prose in 2 messages", &|| split(2, 60)),
        ("prose in 50 messages", &|| split(50, 60)),
        ("48-byte lines in 2 messages", &|| split(2, 8)),
        ("a \\u escape after every word", &|| chat([text(TEXT_BYTES, 1, '\u{1}')].into_iter())),
    ];
    println!("{:<32}{:>10}{:>10}{:>10}", "median µs per 100 KB of text", "off", "on", "added");
    for (name, make) in cases {
        // Several bodies take turns, so that the branch predictor cannot learn one.
        let bodies: Vec<_> = (0..17).map(|_| make()).collect();
        let configs = [false, true].map(config);
        let mut times: [Vec<Duration>; 2] = Default::default();
        // Both settings take turns too, so that a busy minute on the machine slows them alike.
        for (round, body) in bodies.iter().cycle().take(2 * ROUNDS).enumerate() {
            let prefix = round % 2;
            let start = Instant::now();
            assert_eq!(black_box(read(&configs[prefix], body)).digest.is_some(), prefix == 1);
            times[prefix].push(start.elapsed());
        }
        let [off, on] = times.map(|mut times| {
            times.sort();
            times[ROUNDS / 2].as_secs_f64() * 1e6
        });
        println!("{name:<32}{off:>10.1}{on:>10.1}{:>10.1}", on - off);
    }
}

/// `None` on a system other than Linux.
fn peak_resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kib.parse::<usize>().ok()? << 10)
}

fn memory() {
    let (settings, config) = (Settings::default(), config(true));
    let (before, start) = (peak_resident_bytes(), Instant::now());
    let mut analyzer = ConversationAnalyzer::new(&settings);
    for number in 0..DISTINCT_PROMPTS {
        let body = format!(r#"{{"conversation":"{number}","messages":["{number}","?"]}}"#);
        let mut record = Record::new(Api::OpenAiChat, jiff::Timestamp::now(), "".into(), "".into());
        (record.outcome, record.input_tokens) = (Outcome::Completed, Some(20));
        record.response_id = Some(number.to_string().into());
        let mut request = TrackedRequest::new(&record, start);
        request.conversation = read(&config, &body);
        analyzer.started(&mut request);
        analyzer.finished(&request, &mut record);
    }
    let (limit, mib) = (settings.limits.prefix_memory, |bytes| bytes as f64 / f64::from(1 << 20));
    println!(
        "\n{DISTINCT_PROMPTS} distinct prompts and sessions, with a limit of {} MiB",
        mib(limit)
    );
    println!("counted against the limit: {:.1} MiB", mib(analyzer.bytes()));
    if let Some((before, after)) = before.zip(peak_resident_bytes()) {
        println!("growth of the peak resident size: {:.1} MiB", mib(after - before));
        assert!(after - before <= limit);
    }
}

fn main() {
    memory();
    hashing_cost();
}
