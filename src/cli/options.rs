//! The options that the commands share, built from the configuration's flag table.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};

use crate::config::{FLAGS, Flag, FlagValue, LoadMode, Sources};

const CONFIG: &str = "config";

pub struct ConfigOptions {
    flags: Vec<FlagValue>,
    file: Option<PathBuf>,
}

impl ConfigOptions {
    /// Whether the flag stood on the command line.
    pub fn was_on_command_line(&self, name: &str) -> bool {
        self.flags.iter().any(|given| given.flag.name == name && !given.from_variable)
    }

    pub fn sources(self, mode: LoadMode) -> Sources {
        Sources { mode, flags: self.flags, file: self.file, variables: variables() }
    }
}

/// The few that `run` has. It reads no variable for them, since those are the program's.
pub struct ProgramOptions(Vec<FlagValue>);

impl ProgramOptions {
    fn flags() -> impl Iterator<Item = &'static Flag> {
        let names = ["log", "label", "admin-listen", "otlp-endpoint"];
        FLAGS.iter().filter(move |flag| names.contains(&flag.name))
    }

    pub fn sources(self, mode: LoadMode) -> Sources {
        Sources { mode, flags: self.0, ..Sources::default() }
    }
}

pub fn variables() -> BTreeMap<String, String> {
    let text = |value: std::ffi::OsString| value.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}

fn values(flags: impl Iterator<Item = &'static Flag>, matches: &ArgMatches) -> Vec<FlagValue> {
    let value = |flag: &'static Flag| {
        let value = Vec::from_iter(matches.get_many::<String>(flag.name)?.cloned()).join(",");
        Some(FlagValue { flag, value, from_variable: is_from_variable(flag.name, matches) })
    };
    flags.filter_map(value).collect()
}

fn is_from_variable(name: &str, matches: &ArgMatches) -> bool {
    matches.value_source(name) == Some(ValueSource::EnvVariable)
}

/// Values stay text here: the configuration reads them as it reads the file's.
fn argument(flag: &Flag) -> Arg {
    let arg = Arg::new(flag.name).long(flag.name).help(flag.help).help_heading(flag.heading);
    // A variable's value may hold a password.
    let arg = arg.env(flag.variable).hide_env_values(true);
    let arg = if flag.is_table() { arg.action(ArgAction::Append) } else { arg };
    match flag.value_name {
        Some("FILE") => arg.value_name("FILE").value_hint(ValueHint::FilePath),
        Some(name) => arg.value_name(name).value_hint(ValueHint::Other),
        // `--quiet=false` overrides a variable or the file.
        None => arg
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
    }
}

impl clap::Args for ConfigOptions {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new(CONFIG)
            .long(CONFIG)
            .short('c')
            .env("STREAMTAP_CONFIG")
            .value_name("FILE")
            .value_hint(ValueHint::FilePath)
            .value_parser(clap::builder::OsStringValueParser::new())
            .help("A TOML configuration file. It can hold these options and more advanced ones");
        // As elsewhere, the last of a repeated flag wins: manifests append to a base's arguments.
        command.args_override_self(true).arg(config).args(FLAGS.iter().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ConfigOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let file = matches.get_one::<std::ffi::OsString>(CONFIG);
        let file = file.filter(|file| !(file.is_empty() && is_from_variable(CONFIG, matches)));
        Ok(Self { flags: values(FLAGS.iter(), matches), file: file.map(PathBuf::from) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for ProgramOptions {
    fn augment_args(command: Command) -> Command {
        let arguments = Self::flags().map(|flag| argument(flag).env(None).help_heading(None));
        command
            .args(arguments)
            .mut_arg("log", |arg| arg.help("Append one JSON record per request to this file"))
            .mut_arg("otlp-endpoint", |arg| {
                arg.help("Send spans and metrics to this OTLP base URL")
            })
            .mut_arg("admin-listen", |arg| {
                arg.help("Serve the live page and `streamtap top` at this address, like 8401")
            })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ProgramOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(values(Self::flags(), matches)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
