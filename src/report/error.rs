//! Why no report could be made.

use std::io;
use std::process::ExitCode;

use super::diagnostic::print_diagnostic;
use crate::record::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("{0}")]
    Usage(String),
    #[error("cannot read {name}: {source}")]
    Read { name: String, source: io::Error },
    #[error("cannot write {name}: {source}")]
    Write { name: String, source: io::Error },
    #[error(
        "cannot use a temporary file in {directory}: {0}; set TMPDIR to a directory with room",
        directory = std::env::temp_dir().display()
    )]
    Temporary(io::Error),
    #[error("{name} has no records: {reason}")]
    NoRecords { name: String, reason: String },
    #[error(
        "{name}, line {line}: the record's version is {version}, newer than the {FORMAT_VERSION} \
         that this streamtap reads; upgrade streamtap"
    )]
    NewerVersion { name: String, line: u64, version: u64 },
    /// These two only end a pass over the logs, and never reach the user.
    #[error("the logs must be merged")]
    NeedsMerge,
    #[error("the reading was stopped")]
    Stopped,
    #[error("no records of {name} match: {reason}")]
    NoMatch { name: String, reason: String },
}

impl ReportError {
    /// Prints the error, and returns the exit status for it.
    pub fn exit(&self) -> ExitCode {
        print_diagnostic("error", &self.to_string());
        ExitCode::from(if matches!(self, Self::Usage(_)) { 2 } else { 1 })
    }
}
