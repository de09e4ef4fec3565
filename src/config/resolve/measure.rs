//! The `[measure]` and `[labels]` tables.

use std::collections::BTreeMap;
use std::time::Duration;

use super::headers::{SecretParser, resolve_secret};
use crate::config::input::{Node, Value};
use crate::config::parsers::{
    BoolParser, ChoiceParser, DurationParser, HeaderNameParser, ListParser, PathParser, TextParser,
    ValueParser,
};
use crate::config::section::ConfigSection;
use crate::config::{Label, LabelSource, Measure, Secret};
use crate::record::Api;

/// Each label multiplies the series of the counters that carry it.
const MAX_LABELS: usize = 16;
const MAX_LABEL_NAME: usize = 64;
const MIN_HASH_KEY_BYTES: usize = 16;

pub fn read(table: &mut ConfigSection) -> Measure {
    let default = Measure::default();
    let stall = DurationParser(Duration::from_millis(1)..=Duration::from_hours(1));
    let stall = table.or("stall", stall, default.stall);
    let hung_after = DurationParser(Duration::from_millis(1)..=Duration::from_hours(24));
    let hung_after = table.or("hung_after", hung_after, default.hung_after);
    let kernel_timestamps = table.or("kernel_timestamps", BoolParser, default.kernel_timestamps);
    let request_id_header =
        table.or("request_id_header", HeaderNameParser, default.request_id_header);
    let [reasoning_fields, answer_fields, ignored_fields] = fields(table);
    let mut think_tags = default.think_tags;
    for pair in table.or("think_tags", TagPairsParser, Vec::new()) {
        if !think_tags.contains(&pair) {
            think_tags.push(pair);
        }
    }
    Measure {
        stall,
        hung_after,
        kernel_timestamps,
        require_finish: table.or("require_finish", BoolParser, default.require_finish),
        request_id_header,
        replica_header: table.get("replica_header", HeaderNameParser),
        session_headers: table.or("session_headers", ListParser(HeaderNameParser), Vec::new()),
        thread_headers: table.or("thread_headers", ListParser(HeaderNameParser), Vec::new()),
        prefix: table.or("prefix", BoolParser, default.prefix),
        hash_key: hash_key(table),
        reasoning_fields,
        answer_fields,
        ignored_fields,
        think_tags,
        tokenizer: table.file("tokenizer"),
        paths: table.table("paths", paths),
        tokenizers: table.table("tokenizers", |models| {
            let files = models.map(PathParser).into_iter();
            files.map(|(model, file)| (model, models.require(file))).collect()
        }),
    }
}

fn hash_key(table: &mut ConfigSection) -> Option<Secret> {
    let source = table.find("hash_key", SecretParser)?;
    let origin = source.origin.clone();
    let key = resolve_secret(table, source)?;
    if key.0.len() < MIN_HASH_KEY_BYTES {
        table.report(origin.warning(format!(
            "measure.hash_key has fewer than {MIN_HASH_KEY_BYTES} characters; whoever guesses it \
             can test guesses about prompts against the request log"
        )));
    }
    Some(key)
}

fn fields(table: &mut ConfigSection) -> [Vec<String>; 3] {
    let mut taken: Vec<(String, &str)> = Vec::new();
    ["reasoning_fields", "answer_fields", "ignored_fields"].map(|key| {
        let fields = table.find_or(key, ListParser(TextParser), Vec::new());
        for (field, other) in taken.iter().filter(|(field, _)| fields.value.contains(field)) {
            let why = format!("`{field}` is in `{other}` too; keep it in one");
            table.reject(key, &fields.origin, &why);
        }
        taken.extend(fields.value.iter().map(|field| (field.clone(), key)));
        fields.value
    })
}

fn paths(table: &mut ConfigSection) -> Vec<(String, Api)> {
    let apis: Vec<_> = Api::ALL.iter().map(|&api| (api.name(), api)).collect();
    let paths = table.map(ChoiceParser(&apis)).into_iter().map(|(path, api)| {
        let ending = path.trim_end_matches('/');
        if ending.is_empty() && path != "/" || ending.contains(['?', '*', ' ']) {
            let why = "must be the end of a path, like \"/generate\", with no pattern or query";
            table.report(api.origin.error(format!("a key of [measure.paths] {why}")));
        }
        // A Gemini-style method, `:predict`, is an ending too.
        let slash = if ending.starts_with(['/', ':']) { "" } else { "/" };
        (format!("{slash}{ending}"), api.value)
    });
    paths.collect()
}

/// A list of opening and closing tags, or one such pair alone.
struct TagPairsParser;

impl ValueParser for TagPairsParser {
    type Value = Vec<(String, String)>;

    fn read(&self, node: &Node) -> Result<Self::Value, String> {
        let lone = node.items().first().is_some_and(|item| matches!(item.value, Value::Text(_)));
        let pairs = if lone { std::slice::from_ref(node) } else { node.items() };
        let pairs = pairs.iter().map(|pair| match ListParser(TextParser).read(pair).as_deref() {
            Ok([open, close]) if open != close => Ok((open.clone(), close.clone())),
            _ => Err(r#"must be pairs of two different tags, like [["<a>", "</a>"]]"#.to_owned()),
        });
        pairs.collect()
    }

    fn to_toml(&self, pairs: &Self::Value) -> String {
        let pairs = pairs.iter().map(|(open, close)| vec![open.clone(), close.clone()]);
        ListParser(ListParser(TextParser)).to_toml(&pairs.collect())
    }
}

pub fn labels(table: &mut ConfigSection) -> Vec<Label> {
    // A flag replaces the file's label of the same name.
    let entries = Vec::from_iter(BTreeMap::from_iter(table.entries()));
    if let Some((_, extra)) = entries.get(MAX_LABELS) {
        let why = format!("[labels] has {}, and at most {MAX_LABELS} are allowed", entries.len());
        table.report(extra.origin.error(why));
    }
    entries.into_iter().filter_map(|(name, node)| label(table, name, node)).collect()
}

fn label<'a>(table: &mut ConfigSection<'a, '_>, name: &str, node: &'a Node) -> Option<Label> {
    let well_named = name.len() <= MAX_LABEL_NAME
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if !well_named {
        let why = format!(
            "a label's name must start with a-z and go on with a-z, 0-9 or _, for at most \
             {MAX_LABEL_NAME} characters: team = \"x-team\""
        );
        table.reject(name, &node.origin, &why);
    }
    let mut source = LabelSource::Request;
    let (header, metrics, values) = if let Some(long) = node.table() {
        let header_key = match ["header", "response_header"].map(|key| long.contains_key(key)) {
            [true, false] => "header",
            [false, true] => {
                source = LabelSource::Response;
                "response_header"
            }
            _ => {
                let why = "needs a `header` or a `response_header`, and not both";
                table.reject(name, &node.origin, why);
                return None;
            }
        };
        table.table_of(name, vec![long], |long| {
            (
                long.get(header_key, HeaderNameParser),
                long.or("metrics", BoolParser, true),
                long.or("values", ListParser(TextParser), Vec::new()),
            )
        })
    } else {
        let header = table.read(name, node, &HeaderNameParser)?.value;
        table.list(name, &HeaderNameParser.to_toml(&header), &node.origin);
        (Some(header), true, Vec::new())
    };
    Some(Label { name: name.into(), header: header?, source, metrics, values })
}
