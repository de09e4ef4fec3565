//! The keys by which records are grouped and filtered.

use std::borrow::Cow;
use std::str::FromStr;

use jiff::Timestamp;
use serde_json::Value;

use crate::diagnosis::FindingKind;
use crate::record::{Api, ErrorInfo, Feature, Finish, Note, Outcome, Phase, Record, TokenSource};
use crate::stats::{Figure, finish};

type TextGetter = for<'a> fn(&'a Record) -> Option<&'a str>;

/// The usual keys, which are read without turning the record back into JSON.
const TEXT_KEYS: [(&str, TextGetter); 11] = [
    ("model", Record::model),
    ("api", |record| Some(record.api.name())),
    ("proxy", |record| Some(&record.proxy)),
    ("instance", |record| Some(&record.instance)),
    ("upstream", |record| or_label(record, "upstream", record.upstream.as_deref())),
    ("replica", |record| or_label(record, "replica", record.replica.as_deref())),
    ("client", |record| or_label(record, "client", record.client.as_deref())),
    ("outcome", |record| Some(record.outcome.name())),
    ("finish", |record| finish(record).map(Finish::name)),
    ("ended_in", |record| Some(record.ended_in.name())),
    ("token_source", |record| record.token_source.map(TokenSource::name)),
];

/// Before the record had these keys, their names meant a label.
fn or_label<'a>(record: &'a Record, name: &str, value: Option<&'a str>) -> Option<&'a str> {
    value.or_else(|| record.labels.get(name).map(|value| value.as_str()))
}

#[derive(Debug, Clone)]
pub struct RecordKey {
    pub name: String,
    kind: KeyKind,
}

#[derive(Debug, Clone)]
enum KeyKind {
    Text(TextGetter),
    Figure(Figure),
    /// The kinds of finding that count the request.
    Findings,
    Label(String),
    /// All of a record's labels together.
    Labels,
    /// Any other key of the record, as a JSON pointer.
    Pointer(String),
    /// A name that the record lacks. It is a label if the logs have one of that name.
    MaybeLabel(String),
    /// Several keys, whose values are joined.
    Combined(Vec<RecordKey>),
}

impl FromStr for RecordKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = match text.trim() {
            "" => return Err("name a key, like model or label.team".into()),
            "note" => "notes",
            "finish_reason" => "finish_reasons",
            "feature" => "features",
            name => name,
        };
        let pointer = format!("/{}", name.replace('.', "/"));
        let mut blank = Record::new(Api::Gemini, Timestamp::UNIX_EPOCH, "".into(), "".into());
        blank.error = Some(ErrorInfo::default());
        let kind = match name.split_once(['.', ':', '=']) {
            Some(("label" | "labels", label)) => KeyKind::Label(label.into()),
            _ if name == "finding" => KeyKind::Findings,
            _ if matches!(name, "label" | "labels") => KeyKind::Labels,
            _ => match TEXT_KEYS.iter().find(|key| key.0.eq_ignore_ascii_case(name)) {
                Some(&(_, text)) => KeyKind::Text(text),
                None if stored(&blank, &pointer).is_some() || is_nested(&blank, name) => {
                    KeyKind::Pointer(pointer)
                }
                None => KeyKind::MaybeLabel(name.into()),
            },
        };
        let name = match &kind {
            KeyKind::Label(label) | KeyKind::MaybeLabel(label) => format!("label.{label}"),
            KeyKind::Labels => "label".into(),
            _ => name.to_ascii_lowercase(),
        };
        Ok(Self { name, kind })
    }
}

fn stored(record: &Record, pointer: &str) -> Option<Value> {
    serde_json::to_value(record).ok()?.pointer_mut(pointer).map(Value::take)
}

/// Whether `name` leads into an object that can be null, like `session.id`.
fn is_nested(blank: &Record, name: &str) -> bool {
    name.split_once('.')
        .is_some_and(|(root, _)| stored(blank, &format!("/{root}")) == Some(Value::Null))
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl RecordKey {
    pub fn model() -> Self {
        "model".parse().expect("model is a key")
    }

    /// One key for each combination of the values of `keys`.
    pub fn combine(keys: &[Self]) -> Self {
        if let [key] = keys {
            return key.clone();
        }
        let names: Vec<_> = keys.iter().map(|key| &*key.name).collect();
        Self { name: names.join(","), kind: KeyKind::Combined(keys.into()) }
    }

    pub fn figure(figure: Figure) -> Self {
        Self { name: figure.key().into(), kind: KeyKind::Figure(figure) }
    }

    /// The value as a number. Times are in milliseconds.
    pub fn number(&self, record: &Record) -> Option<f64> {
        match self.kind {
            KeyKind::Figure(figure) => Some(figure.published(figure.of(record)? as f64)),
            _ => self.of(record)?.parse().ok(),
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind, KeyKind::Text(_)) || self.values().is_some()
    }

    /// What stands for the value of a record that lacks the key.
    pub fn placeholder(&self) -> &'static str {
        if self.is_label() { "(unlabelled)" } else { "(none)" }
    }

    pub fn of<'a>(&self, record: &'a Record) -> Option<Cow<'a, str>> {
        let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(",").into());
        match &self.kind {
            KeyKind::Text(text) => text(record).map(Cow::Borrowed),
            KeyKind::Label(name) | KeyKind::MaybeLabel(name) => {
                record.labels.get(&**name).map(|value| value.as_str().into())
            }
            KeyKind::Labels => {
                list(record.labels.iter().map(|(k, v)| format!("{k}={v}")).collect())
            }
            KeyKind::Findings => list(
                FindingKind::each_in(record.context.findings)
                    .map(|kind| kind.name().into())
                    .collect(),
            ),
            KeyKind::Figure(_) => self.number(record).map(|number| number.to_string().into()),
            KeyKind::Combined(keys) => {
                let values =
                    keys.iter().map(|key| key.of(record).unwrap_or(key.placeholder().into()));
                Some(values.collect::<Vec<_>>().join(" / ").into())
            }
            KeyKind::Pointer(pointer) => match stored(record, pointer)? {
                Value::Null => None,
                Value::Array(items) => list(items.iter().map(plain).collect()),
                value => Some(plain(&value).into()),
            },
        }
    }

    /// Whether its value is known only once all of the logs have been diagnosed.
    pub fn needs_diagnosis(&self) -> bool {
        matches!(self.kind, KeyKind::Findings)
    }

    fn is_label(&self) -> bool {
        matches!(self.kind, KeyKind::Label(_) | KeyKind::Labels | KeyKind::MaybeLabel(_))
    }

    pub fn label(&self) -> Option<&str> {
        if let KeyKind::Label(name) | KeyKind::MaybeLabel(name) = &self.kind {
            Some(name)
        } else {
            None
        }
    }

    /// Whether it is a misspelling unless some record has such a label.
    pub fn is_maybe_label(&self) -> bool {
        matches!(self.kind, KeyKind::MaybeLabel(_))
    }

    /// Every value that the key can have, where they are few.
    pub fn values(&self) -> Option<Vec<&'static str>> {
        Some(match &*self.name {
            "api" => Api::ALL.iter().map(|value| value.name()).collect(),
            "outcome" => Outcome::ALL.iter().map(|value| value.name()).collect(),
            "finding" => FindingKind::ALL.iter().map(|kind| kind.name()).collect(),
            "finish" => Finish::ALL.iter().map(|value| value.name()).collect(),
            "ended_in" => Phase::ALL.iter().map(|value| value.name()).collect(),
            "token_source" => TokenSource::ALL.iter().map(|value| value.name()).collect(),
            "features" => Feature::ALL.iter().map(|value| value.name()).collect(),
            "notes" => Note::ALL.iter().map(|value| value.name()).collect(),
            _ => return None,
        })
    }
}
