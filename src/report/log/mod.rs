//! Reads request logs, as people really save them.

mod decode;
mod lines;
mod parallel;
mod source;

use std::io::{ErrorKind, Read};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use smallvec::SmallVec;

pub use parallel::ParallelParser;
pub use source::{LogSource, is_log, read_all};

use super::error::ReportError;
use crate::record::{Api, FORMAT_VERSION, Modality, Outcome, Record};
use lines::{LineReader, MAX_LINE_BYTES};

/// Enough to find the cause; a wrong file has nothing but bad lines.
const MAX_NAMED_LINES: usize = 20;

/// What one file held.
#[derive(Debug, Clone, Default, Serialize)]
pub struct FileStats {
    pub name: String,
    pub records: u64,
    pub skipped_lines: u64,
    /// The first few of them.
    pub skipped: Vec<SkippedLine>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SkippedLine {
    pub line: u64,
    /// It never quotes the line, which may come from a file of prompts.
    pub reason: String,
}

impl FileStats {
    fn skip(&mut self, line: u64, reason: impl FnOnce() -> String) {
        self.skipped_lines += 1;
        if self.skipped.len() < MAX_NAMED_LINES {
            self.skipped.push(SkippedLine { line, reason: reason() });
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let name = &self.name;
        let named = self.skipped.iter().map(|SkippedLine { line, reason }| {
            format!("{name}: skipped line {line}, which is {reason}")
        });
        let total = match self.skipped_lines {
            0 => None,
            1 => Some(format!("{name}: skipped 1 line in all")),
            count => Some(format!("{name}: skipped {count} lines in all")),
        };
        named.chain(total).collect()
    }
}

/// Hands each record of `input` to `each`, until that fails.
pub fn read(
    name: &str,
    input: impl Read,
    mut each: impl FnMut(Box<Record>) -> Result<(), ReportError>,
) -> Result<FileStats, ReportError> {
    let unreadable = |source| ReportError::Read { name: name.into(), source };
    let mut contents = FileStats { name: name.into(), ..FileStats::default() };
    let mut lines = LineReader::new(decode::utf8(input).map_err(unreadable)?);
    let mut parser = ParallelParser::new(parse_line, |line, ParsedLine { records, error }| {
        contents.records += records.len() as u64;
        records.iter().for_each(|it| it.prefetch());
        records.into_iter().try_for_each(&mut each)?;
        match error {
            None => {}
            Some(LineError::Newer(version)) => {
                return Err(ReportError::NewerVersion { name: name.into(), line, version });
            }
            Some(LineError::Unreadable(reason)) => contents.skip(line, || reason.into()),
            Some(LineError::InvalidRecord(value)) => {
                contents.skip(line, || describe_invalid_record(&value));
            }
        }
        Ok(())
    });
    let ended = loop {
        match lines.advance() {
            Ok(true) => parser.push(lines.number, &lines.text)?,
            ended => break ended,
        }
    };
    parser.finish()?;
    match ended {
        Ok(_) => {}
        // What a compressor had written when it was stopped is still good.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            contents.skip(lines.number, || "cut short: the compressed data ends early".into());
        }
        Err(error) => return Err(unreadable(error)),
    }
    if contents.records > 0 {
        return Ok(contents);
    }
    let reason = match contents.skipped.first() {
        None => "it is empty".into(),
        Some(SkippedLine { line, reason }) => format!(
            "line {line} is {reason}. A request log, as `streamtap serve --log` writes it, has \
             one JSON record on each line"
        ),
    };
    Err(ReportError::NoRecords { name: name.into(), reason })
}

/// A line that lost its end can hold records as well as an error.
struct ParsedLine {
    records: SmallVec<[Box<Record>; 1]>,
    error: Option<LineError>,
}

fn parse_line(line: &[u8]) -> ParsedLine {
    let (text, mut records) = (trim(line), SmallVec::new());
    let mut take = |mut record: Box<Record>| {
        record.request_stream =
            record.request_stream.or_else(|| Some(may_have_awaited_a_stream(&record)));
        records.push(record);
    };
    let error = (!text.is_empty()).then(|| parse(text).map(&mut take).err()).flatten();
    let error = error.filter(|error| {
        matches!(error, LineError::Newer(_)) || !recover_appended_records(text, take)
    });
    ParsedLine { records, error }
}

/// For a line that does not say what was asked for. A request that was still waiting for the
/// response's head counts as a stream, since some servers send no head until the first token.
fn may_have_awaited_a_stream(record: &Record) -> bool {
    let unanswered = record.status.is_none()
        || record.headers_ms.is_none()
            && matches!(record.outcome, Outcome::Timeout | Outcome::Truncated | Outcome::Aborted);
    unanswered && record.api.modality() != Modality::Vectors
}

/// Also takes off the byte order marks of files that were joined, and the Ctrl-Z that some
/// Windows tools end a file with.
fn trim(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii();
    let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line);
    line.strip_suffix(b"\x1A").unwrap_or(line).trim_ascii()
}

enum LineError {
    Newer(u64),
    Unreadable(&'static str),
    /// JSON of this version, with a key missing or of the wrong kind.
    InvalidRecord(Value),
}

fn parse(line: &[u8]) -> Result<Box<Record>, LineError> {
    let unreadable = LineError::Unreadable;
    if line.len() >= MAX_LINE_BYTES {
        return Err(unreadable("longer than 1 MiB"));
    }
    let line = simdutf8::basic::from_utf8(line).map_err(|_| unreadable("not UTF-8"))?;
    if line == "[" || line.starts_with("[{") {
        return Err(unreadable("the start of a JSON array, which `jq -c '.[]'` takes apart"));
    }
    if !line.starts_with('{') {
        return Err(unreadable("not a JSON object"));
    }
    if let Ok(record) = serde_json::from_str::<Box<Record>>(line)
        && record.v == FORMAT_VERSION
    {
        return Ok(record);
    }

    // The slow way, which also reads the version of a record of any shape.
    let mut value: Value = serde_json::from_str(line)
        .map_err(|error| unreadable(if error.is_eof() { "cut short" } else { "not valid JSON" }))?;
    drop_decimal_points(&mut value);
    match value["v"].as_u64() {
        None | Some(0) => {
            Err(unreadable("not a streamtap record (`v` is missing or is no version)"))
        }
        Some(version) if version > FORMAT_VERSION.into() => Err(LineError::Newer(version)),
        Some(_) => Box::deserialize(&value).map_err(|_| LineError::InvalidRecord(value)),
    }
}

/// Names the key at fault, by trying each in a sound record. Serde's message would quote the value.
fn describe_invalid_record(value: &Value) -> String {
    let sound = json!(Record::new(Api::OpenAiChat, Default::default(), "".into(), "".into()));
    let fault = sound.as_object().into_iter().flatten().find_map(|(key, _)| {
        let mut trial = sound.as_object()?.clone();
        let problem = match value.get(key) {
            Some(own) => trial.insert(key.clone(), own.clone()).map(|_| "has a wrong value"),
            None => trial.remove(key).map(|_| "is missing"),
        }?;
        Record::deserialize(trial).is_err().then(|| format!(" (`{key}` {problem})"))
    });
    format!("not a whole record{}", fault.unwrap_or_default())
}

/// pandas writes 200 back as 200.0 once its column holds a null.
fn drop_decimal_points(value: &mut Value) {
    if let Some(keys) = value.as_object_mut() {
        keys.values_mut().for_each(drop_decimal_points);
    } else if let Some(number) = value.as_f64().filter(|&number| number == number as u64 as f64) {
        *value = Value::from(number as u64);
    }
}

/// Finds the records that were appended to a line that had lost its end. Returns whether they
/// made up the whole line.
fn recover_appended_records(line: &[u8], mut take: impl FnMut(Box<Record>)) -> bool {
    let starts = memchr::memmem::find_iter(line, br#"{"v":"#).filter(|&start| start > 0);
    let mut whole = true;
    let mut from = 0;
    for end in starts.chain([line.len()]) {
        whole &= parse(trim(&line[from..end])).map(&mut take).is_ok();
        from = end;
    }
    whole
}

#[cfg(test)]
mod tests;
