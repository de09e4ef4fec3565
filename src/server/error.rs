//! Why start-up stopped, in one line that names the fix.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use crate::net::TlsError;
use crate::telemetry::ExportError;
use crate::tokenizer::TokenizerError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {}; {}", reason(cause), bind_hint(cause, flag))]
    Bind { address: SocketAddr, flag: &'static str, cause: io::Error },
    #[error("cannot use the sockets passed in LISTEN_FDS: {0}")]
    Inherit(io::Error),
    #[error(
        "the upstream {0} is streamtap itself; point --upstream at the model server, or choose another --listen"
    )]
    OwnUpstream(String),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

impl StartError {
    /// 2 when the settings are at fault, and 1 when the machine's state is.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::OwnUpstream(_) | Self::Tls(_) | Self::Tokenizer(_) => 2,
            Self::Export(
                ExportError::Tls(_) | ExportError::NoSystemRoots | ExportError::Otlp(_),
            ) => 2,
            Self::Bind { .. } | Self::Inherit(_) | Self::Export(_) | Self::System(_) => 1,
        }
    }

    pub(super) fn is_absent_file(&self) -> bool {
        matches!(self, Self::Tls(error) | Self::Export(ExportError::Tls(error)) if error.is_absent_file())
    }
}

fn reason(cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::AddrInUse => "the address is already in use".into(),
        ErrorKind::AddrNotAvailable => "this machine has no such address".into(),
        _ => cause.to_string(),
    }
}

fn bind_hint(cause: &io::Error, flag: &str) -> String {
    match cause.kind() {
        ErrorKind::AddrInUse => format!("stop what is using it, or choose another with {flag}"),
        ErrorKind::PermissionDenied => format!("choose a port above 1023 with {flag}"),
        _ => format!("choose another with {flag}"),
    }
}
