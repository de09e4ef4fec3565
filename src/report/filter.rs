//! The conditions of `--where`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use super::key::RecordKey;
use super::metric::{parse_duration, parse_figure};
use crate::record::{Record, SpanId, TraceId};

/// `KEY=VALUE`, `KEY!=VALUE`, or a comparison with a number.
#[derive(Debug, Clone)]
pub struct Condition {
    pub key: RecordKey,
    test: Test,
    text: String,
}

#[derive(Debug, Clone)]
enum Test {
    /// An empty value, or `null`, stands for a missing one.
    Equals(String),
    Differs(String),
    /// A record that lacks the number fails it. Times are in milliseconds, as in the log.
    Bound {
        side: Ordering,
        inclusive: bool,
        limit: f64,
    },
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // cmd.exe passes single quotes on.
        let text = text.trim();
        let text = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')).unwrap_or(text);
        let (name, value) = text.split_once(['=', '<', '>']).ok_or(
            "write it like outcome=completed, outcome!=cancelled or 'ttft>2s', with quotes around \
             < and > so that the shell leaves them alone",
        )?;
        let (key, test) = match text.as_bytes()[name.len()] {
            b'<' => parse_bound(name, Ordering::Less, value)?,
            b'>' => parse_bound(name, Ordering::Greater, value)?,
            _ => parse_equality(name, value.trim())?,
        };
        Ok(Self { key, test, text: text.into() })
    }
}

fn parse_equality(name: &str, value: &str) -> Result<(RecordKey, Test), String> {
    let key: RecordKey = name.trim_end_matches('!').parse()?;
    if let Some(known) =
        key.values().filter(|known| !means_missing(value) && !known.contains(&value))
    {
        return Err(format!("{} is one of {}", key.name, known.join(", ")));
    }
    let test = if name.ends_with('!') { Test::Differs } else { Test::Equals };
    Ok((key, test(value.into())))
}

fn parse_bound(name: &str, side: Ordering, value: &str) -> Result<(RecordKey, Test), String> {
    let key = parse_figure(name).map(RecordKey::figure).or_else(|_| name.parse())?;
    if key.name == "start" {
        return Err("use --since and --until to filter by time".into());
    }
    if key.is_text() {
        return Err(format!("{} is not a number, so use = or !=", key.name));
    }
    let text = value.strip_prefix('=').unwrap_or(value).trim();
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    let is_time = ["_ms", ".ms"].iter().any(|end| key.name.ends_with(end))
        || key.name.starts_with("itl_ms.") && key.name != "itl_ms.count";
    // A bare number is a time only after a name that gives its unit.
    let limit = match number {
        Some(number) if !is_time || name.contains("ms") || number == 0.0 => number,
        _ if is_time => parse_duration(text)?.as_micros() as f64 / 1e3,
        _ => return Err(format!("compare {} with a number", key.name)),
    };
    Ok((key, Test::Bound { side, inclusive: value.starts_with('='), limit }))
}

fn means_missing(value: &str) -> bool {
    matches!(value, "" | "null")
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Condition {
    fn has_value(&self, record: &Record, wanted: &str) -> bool {
        let is_list = matches!(
            &*self.key.name,
            "notes" | "finish_reasons" | "label" | "finding" | "features"
        );
        match self.key.of(record) {
            None => means_missing(wanted),
            Some(list) if is_list => list.split(',').any(|item| item == wanted),
            Some(value) => value == wanted,
        }
    }

    fn holds(&self, record: &Record) -> bool {
        match &self.test {
            Test::Equals(value) => self.has_value(record, value),
            Test::Differs(value) => !self.has_value(record, value),
            &Test::Bound { side, inclusive, limit } => {
                let order = self.key.number(record).and_then(|number| number.partial_cmp(&limit));
                order == Some(side) || inclusive && order == Some(Ordering::Equal)
            }
        }
    }

    /// Equalities on one key are alternatives. Every other condition must hold.
    pub fn all_hold(conditions: &[Self], record: &Record) -> bool {
        let is_equality = |condition: &&Self| matches!(condition.test, Test::Equals(_));
        conditions.iter().all(|condition| {
            if !is_equality(&condition) {
                return condition.holds(record);
            }
            let mut alternatives = conditions.iter().filter(is_equality);
            alternatives.any(|other| other.key.name == condition.key.name && other.holds(record))
        })
    }
}

pub fn has_id(record: &Record, id: &str) -> bool {
    let id = id.trim();
    record.request_id.as_deref() == Some(id)
        || record.response_id.as_deref() == Some(id)
        || TraceId::from_hex(id) == Some(record.trace_id)
        || SpanId::from_hex(id) == Some(record.span_id)
}
