//! Why the sinks could not start.

use std::io;
use std::path::PathBuf;

use crate::net::TlsError;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(
        "cannot write the log {path:?}: {error}; give --log a file in a folder that exists and \
         that this user may write to"
    )]
    Log { path: PathBuf, error: io::Error },
    #[error("cannot set up TLS for OTLP: {0}; check the exporter's ca, cert and key")]
    Tls(#[from] TlsError),
    #[error("the system has no root certificates for OTLP; install them, or set otlp.ca")]
    NoSystemRoots,
    #[error("cannot set up OTLP export: {0}")]
    Otlp(String),
    #[error(
        "cannot start the telemetry threads: {0}; raise the limits on processes and open files"
    )]
    Resources(#[from] io::Error),
}
