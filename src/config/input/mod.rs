//! What was typed: each source as a tree in the file's shape, with no value understood yet.

mod file;
mod flags;
mod otel;

use std::collections::BTreeMap;

pub use file::read_text;
pub use flags::{FLAGS, Flag, FlagValue};
pub use otel::{OtelEnv, SignalEnv};

use super::Sources;
use super::problem::{Origin, Problem};

pub type NodeTable = BTreeMap<String, Node>;

#[derive(Clone)]
pub struct Node {
    pub value: Value,
    pub origin: Origin,
}

#[derive(Clone)]
pub enum Value {
    /// Numbers and booleans too, so that a flag, a variable and the file are read alike.
    Text(String),
    List(Vec<Node>),
    Table(NodeTable),
}

impl Node {
    fn new(text: &str, origin: Origin) -> Self {
        Self { value: Value::Text(text.trim().to_owned()), origin }
    }

    pub fn text(&self) -> Result<&str, String> {
        match &self.value {
            Value::Text(text) if text.is_empty() => Err("must not be empty".into()),
            Value::Text(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err("is not valid UTF-8; save it in that encoding".into())
            }
            Value::Text(text) => Ok(text),
            Value::List(_) => Err("must be a single value, not a list".into()),
            Value::Table(_) => Err("must be a single value, not a table".into()),
        }
    }

    /// The items of a list, where a single value is a list of one.
    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }

    pub fn table(&self) -> Option<&NodeTable> {
        if let Value::Table(table) = &self.value { Some(table) } else { None }
    }
}

pub struct Layers {
    /// In falling precedence.
    pub layers: Vec<NodeTable>,
    pub otel: OtelEnv,
    /// False when the file could not be read.
    pub file_was_read: bool,
}

pub fn read(sources: &Sources, problems: &mut Vec<Problem>) -> Layers {
    let file = sources.file.as_deref().map_or(Ok(NodeTable::new()), file::read);
    let file_was_read = file.is_ok();
    let mut file = file.map_err(|errors| problems.extend(errors)).unwrap_or_default();
    let shorthands = flags::take_shorthands(&mut file, problems);
    let (variables, otel) = otel::read(&sources.variables, problems);
    Layers {
        layers: vec![flags::layer(&sources.flags, problems), variables, file, shorthands],
        otel,
        file_was_read,
    }
}

/// Sets the key at `path`, making the tables on the way.
fn insert(table: &mut NodeTable, path: &[&str], node: Node) {
    match path {
        [] => {}
        [key] => drop(table.insert((*key).to_owned(), node)),
        [key, rest @ ..] => {
            let empty = Node { value: Value::Table(NodeTable::new()), origin: node.origin.clone() };
            if let Value::Table(inner) = &mut table.entry((*key).to_owned()).or_insert(empty).value
            {
                insert(inner, rest, node);
            }
        }
    }
}
