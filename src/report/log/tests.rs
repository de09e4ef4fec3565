use std::io::Write;

use proptest::prelude::*;

use super::*;
use crate::record::{Api, Micros, Note, Outcome};
use crate::stats::{abandoned_wait, worst_stall};

/// Logs like this one are on users' disks. Never edit it to make a test pass.
const VERSION_1: &str = include_str!("version-1.jsonl");
const LATEST_RELEASE: &str = include_str!("release-34798f2.jsonl");

fn open(bytes: impl AsRef<[u8]>) -> Result<(Vec<Record>, FileStats), ReportError> {
    let mut records = Vec::new();
    let contents = read("log", bytes.as_ref(), |record| {
        records.push(*record);
        Ok(())
    })?;
    Ok((records, contents))
}

fn line(index: usize) -> &'static str {
    VERSION_1.lines().nth(index).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[test]
fn version_1_always_opens() {
    let (records, contents) = open(VERSION_1).unwrap();
    assert_eq!((records.len(), contents.skipped_lines), (3, 0));
    assert_eq!(records[0].ttft_ms, Some(Micros::from_micros(180_125)));
    assert_eq!(records[0].notes.iter().collect::<Vec<_>>(), [Note::Stalled, Note::Coalesced]);
    assert_eq!(
        worst_stall(&records[0]),
        Some((Micros::from_micros(1_500_250), Micros::from_millis(2400)))
    );
    assert_eq!((records[1].outcome, records[1].ttft_ms), (Outcome::HttpError, None));
    let waits: Vec<_> = records.iter().map(abandoned_wait).collect();
    assert_eq!(waits, [None, None, Some(Micros::from_millis(9000))]);
}

#[test]
fn every_value_that_the_latest_release_wrote_is_read() {
    fn holds(read: &serde_json::Value, stored: &serde_json::Value) -> bool {
        match stored.as_object() {
            Some(keys) => keys.iter().all(|(key, value)| holds(&read[key], value)),
            None => read == stored,
        }
    }
    let (records, _) = open(LATEST_RELEASE).unwrap();
    assert_eq!(records.len(), 4);
    for (record, line) in records.iter().zip(LATEST_RELEASE.lines()) {
        let read = serde_json::to_value(record).unwrap();
        assert!(holds(&read, &serde_json::from_str(line).unwrap()), "{read}\n{line}");
    }
}

#[test]
fn a_request_with_no_head_is_taken_for_a_stream_only_if_its_line_does_not_say() {
    for (request_stream, api, status, outcome, abandoned) in [
        (Some(false), Api::OpenAiChat, None, Outcome::Cancelled, false),
        (Some(true), Api::OpenAiChat, Some(502), Outcome::Unreachable, false),
        (None, Api::OpenAiChat, None, Outcome::Cancelled, true),
        (None, Api::OpenAiChat, Some(504), Outcome::Timeout, true),
        (None, Api::OpenAiChat, Some(502), Outcome::Unreachable, false),
        (None, Api::Embeddings, None, Outcome::Cancelled, false),
    ] {
        let blank = Record::new(api, Default::default(), "".into(), "".into());
        let stored =
            serde_json::to_vec(&Record { request_stream, status, outcome, ..blank }).unwrap();
        let (records, _) = open(stored).unwrap();
        assert_eq!(abandoned_wait(&records[0]).is_some(), abandoned, "{api:?} {outcome:?}");
    }
}

#[test]
fn records_are_written_with_every_key_in_its_place() {
    let (records, _) = open(VERSION_1).unwrap();
    let completed = |line: &str, stream: bool| {
        line.replace(r#""request_model""#, &format!(r#""request_stream":{stream},"request_model""#))
    };
    let keys = |line: &str| {
        let keys: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        keys.keys().cloned().collect::<Vec<_>>()
    };
    let blank = Record::new(Api::Rerank, Default::default(), "".into(), "".into());
    let all_keys = keys(&serde_json::to_string(&blank).unwrap());
    for (record, stored) in records.iter().zip(VERSION_1.lines()) {
        let stored = completed(stored, record.status.is_none());
        let written = serde_json::to_string(record).unwrap();
        assert_eq!(keys(&written), all_keys);
        // The keys that were added since then read as null.
        let added = all_keys.iter().filter(|key| !keys(&stored).contains(key));
        let rest = added.fold(written, |line, key| line.replace(&format!(r#","{key}":null"#), ""));
        assert_eq!(rest, stored);
    }
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let windows = format!("\u{FEFF}{}", VERSION_1.replace('\n', "\r\n"));
    let (head, tail) = VERSION_1.as_bytes().split_at(700);
    let zstd = |bytes| zstd::encode_all(bytes, 1).unwrap();
    let forms: [(&str, Vec<u8>); _] = [
        ("BOM and CRLF", windows.clone().into()),
        ("CR", VERSION_1.replace('\n', "\r").into()),
        ("no last newline", VERSION_1.trim_end().into()),
        ("no newlines", VERSION_1.replace('\n', "").into()),
        ("blank lines", VERSION_1.replace('\n', " \n\n\t\n ").into()),
        ("joined files", VERSION_1.replace('\n', "\n\u{FEFF}").into()),
        ("truncated under its writer", format!("{}{VERSION_1}", "\0".repeat(2 << 20)).into()),
        ("unknown keys", VERSION_1.replace(r#""api":"#, r#""new":{"v":[2]},"api":"#).into()),
        ("unknown notes", VERSION_1.replace(r#""stalled""#, r#""new","stalled""#).into()),
        ("pandas", VERSION_1.replace(":429,", ":429.0,").replace(":1,", ":1.0,").into()),
        ("PowerShell", utf16(&windows, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&windows, u16::to_be_bytes)),
        ("UTF-16 with no mark", utf16(VERSION_1, u16::to_le_bytes)),
        ("gzip members", [gzip(head), gzip(tail)].concat()),
        ("gzip of UTF-16", gzip(&utf16(&windows, u16::to_le_bytes))),
        ("zstd frames", [zstd(head), zstd(tail)].concat()),
    ];
    let (clean, _) = open(VERSION_1).unwrap();
    for (form, bytes) in forms {
        let (records, contents) = open(bytes).unwrap();
        assert_eq!((&records, contents.skipped), (&clean, vec![]), "{form}");
    }
}

#[test]
fn bad_lines_are_named_and_never_quoted() {
    let lines = [
        line(0),
        &line(1)[..300],
        "",
        "INFO a secret prompt",
        r#"{"prompt":"secret"}"#,
        r#"{"v":1}"#,
        &line(1).replace("429", r#""secret""#),
        &"{".repeat(MAX_LINE_BYTES + 1),
        // A writer that crashed, and the next one's first record.
        &format!("{}{}", &line(1)[..200], line(2)),
    ];
    let (records, contents) = open(lines.join("\r\n")).unwrap();
    assert_eq!(records.len(), 2);
    let numbers: Vec<_> = contents.skipped.iter().map(|skipped| skipped.line).collect();
    assert_eq!(numbers, [2, 4, 5, 6, 7, 8, 9]);
    let warnings = contents.warnings().join("\n");
    assert!(warnings.starts_with("log: skipped line 2, which is cut short\n"), "{warnings}");
    assert!(
        warnings.contains("line 6, which is not a whole record (`api` is missing)"),
        "{warnings}"
    );
    assert!(
        warnings.contains("(`status` has a wrong value)") && warnings.ends_with("7 lines in all")
    );
    assert!(!warnings.contains("secret"));
}

#[test]
fn only_the_first_bad_lines_are_kept() {
    let (_, contents) = open(format!("{}{VERSION_1}", "x\n".repeat(1000))).unwrap();
    assert_eq!((contents.skipped_lines, contents.skipped.len()), (1000, MAX_NAMED_LINES));
}

#[test]
fn a_compressed_log_that_ends_early_keeps_its_records() {
    let whole = VERSION_1.as_bytes();
    for packed in [gzip(whole), zstd::encode_all(whole, 1).unwrap()] {
        let (records, contents) = open([&packed[..], &packed[..30]].concat()).unwrap();
        assert_eq!((records.len(), contents.skipped_lines), (3, 1));
    }
}

#[test]
fn a_newer_version_or_no_records_is_an_error() {
    for newer in [r#"{"v":2,"other":"shape"}"#, &line(0).replace(r#""v":1"#, r#""v":2"#)] {
        let error = open(format!("{VERSION_1}{newer}")).unwrap_err();
        assert!(matches!(error, ReportError::NewerVersion { line: 4, version: 2, .. }), "{error}");
    }
    for empty in ["", "\u{FEFF}\r\n", "a,b\n1,2\n"] {
        assert!(matches!(open(empty), Err(ReportError::NoRecords { .. })), "{empty:?}");
    }
}

proptest! {
    #[test]
    fn a_record_survives_being_stored(micros in 0..1u64 << 48, text in any::<String>()) {
        let mut record = open(line(0)).unwrap().0.remove(0);
        record.duration_ms = Micros::from_micros(micros);
        record.labels.insert("team".into(), text.as_str().into());
        record.request_model = Some(text.into());
        prop_assert_eq!(open(serde_json::to_vec(&record).unwrap()).unwrap().0, [record]);
    }

    #[test]
    fn damage_to_one_line_costs_no_other(at in 0..600usize, junk in "[^0-9]{0,9}") {
        let damaged = format!("{}{junk}{}", &line(1)[..at], &line(1)[at + 9..]);
        let (records, _) = open([line(0), &damaged, line(2)].join("\n")).unwrap();
        let (clean, _) = open(VERSION_1).unwrap();
        prop_assert_eq!((records.first(), records.last()), (clean.first(), clean.last()));
    }
}
