//! Turns flags, variables and the configuration file into validated [`Settings`].
//!
//! `input` brings each source into the file's shape, as one layer. `resolve` then asks the layers
//! for every key, through a `ConfigSection`. That is the only list of keys: what counts as unknown, the
//! nearest valid name and the printed settings all follow from what was asked for.

mod input;
mod parsers;
mod problem;
mod resolve;
mod section;
mod settings;
mod telemetry;
#[cfg(test)]
mod tests;
mod upstream;
mod validation;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use input::{FLAGS, Flag, FlagValue};
pub use problem::{Problem, Severity};
pub use settings::*;
pub use telemetry::*;
pub use upstream::{UpstreamUrl, UrlError};

/// Everything that the settings are made from.
#[derive(Default)]
pub struct Sources {
    pub mode: LoadMode,
    pub flags: Vec<FlagValue>,
    pub file: Option<PathBuf>,
    pub variables: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum LoadMode {
    #[default]
    Serve,
    /// The file may be meant for another machine, so absent files and secrets are only warnings.
    Check,
    /// One plain proxy in front of this simulated server, whatever the sources say about upstreams.
    Demo(UpstreamUrl),
    /// No proxy, since the program's variables decide them, and no admin address by default.
    Run,
}

pub struct LoadedConfig {
    /// `None` when any problem is an error.
    pub settings: Option<Settings>,
    pub problems: Vec<Problem>,
    /// How to print the problems, which is known even when the settings are not.
    pub console: Console,
    /// The resolved settings as TOML, with secrets hidden.
    pub listing: String,
    /// The dotted name of every key that was asked for.
    pub keys: Vec<String>,
}

pub fn load(sources: &Sources) -> LoadedConfig {
    let mut validation = validation::Validation::default();
    let input = input::read(sources, &mut validation.problems);
    let before_resolving = validation.problems.clone();
    let mut root = section::ConfigSection::root(&input.layers, sources, &mut validation);
    let settings = resolve::settings(&mut root, &input.otel);
    let listing = root.finish();
    let (keys, problems) = validation.finish();
    // Without the file, whatever else seems wrong may only follow from that.
    let problems = if input.file_was_read { problems } else { before_resolving };
    let console = settings.telemetry.console;
    let usable = problems.iter().all(|problem| problem.severity == Severity::Warning);
    LoadedConfig { settings: usable.then_some(settings), problems, console, listing, keys }
}
