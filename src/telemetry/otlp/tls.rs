//! The collector's CA and the client's certificate, for both transports.

use rustls::{ClientConfig, RootCertStore};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::config::OtlpTarget;
use crate::net::{TlsError, crypto_provider, pem};
use crate::telemetry::error::ExportError;

/// The system's roots are slow to load and may be absent, so only `https` asks for them.
pub fn for_http(target: &OtlpTarget, is_tls: bool) -> Result<ClientConfig, ExportError> {
    let roots = match &target.ca {
        Some(path) => pem::roots(path)?,
        None if is_tls => pem::system_roots().map_err(|_| ExportError::NoSystemRoots)?,
        None => RootCertStore::empty(),
    };
    let builder = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(TlsError::from)?
        .with_root_certificates(roots);
    Ok(match &target.identity {
        None => builder.with_no_client_auth(),
        Some(identity) => {
            pem::with_identity(identity, |chain, key| builder.with_client_auth_cert(chain, key))?
        }
    })
}

pub fn for_grpc(target: &OtlpTarget) -> Result<ClientTlsConfig, ExportError> {
    // tonic accepts a CA file with no certificate in it, and its errors name no file.
    for_http(target, true)?;
    let mut config = match &target.ca {
        Some(path) => {
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem::read(path)?))
        }
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some(files) = &target.identity {
        config =
            config.identity(Identity::from_pem(pem::read(&files.cert)?, pem::read(&files.key)?));
    }
    Ok(config)
}
