//! Certificates and keys from PEM files.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::error::TlsError;
use crate::config::Identity;

type CertificateChain = Vec<CertificateDer<'static>>;

/// Far above a bundle of all public roots, which is about 220 KiB.
const MAX_FILE_SIZE: u64 = 8 << 20;

pub fn roots(path: &Path) -> Result<RootCertStore, TlsError> {
    root_store(certificates(path)?).ok_or_else(|| missing(path, "CA certificate"))
}

/// Reading them takes milliseconds, so the proxies of one start or one reload share a reading.
pub fn system_roots() -> Result<RootCertStore, TlsError> {
    const SHARED_FOR: Duration = Duration::from_millis(100);
    static LATEST: Mutex<Option<(Instant, Option<RootCertStore>)>> = Mutex::new(None);
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    latest.take_if(|(read_at, _)| read_at.elapsed() > SHARED_FOR);
    let (_, roots) = latest.get_or_insert_with(|| {
        let roots = root_store(rustls_native_certs::load_native_certs().certs);
        (Instant::now(), roots)
    });
    roots.clone().ok_or(TlsError::NoSystemRoots)
}

pub fn has_system_roots() -> bool {
    system_roots().is_ok()
}

/// Loads a chain and its key for `apply`, and names the files if that refuses them.
pub fn with_identity<T>(
    identity: &Identity,
    apply: impl FnOnce(CertificateChain, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
) -> Result<T, TlsError> {
    let chain = certificates(&identity.cert)?;
    let key = PrivateKeyDer::from_pem_slice(&read(&identity.key)?)
        .map_err(|_| missing(&identity.key, "private key without a password"))?;
    apply(chain, key)
        .map_err(|cause| TlsError::Mismatch { identity: identity.clone(), cause: Box::new(cause) })
}

fn root_store(certificates: CertificateChain) -> Option<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let (usable, _) = roots.add_parsable_certificates(certificates);
    (usable > 0).then_some(roots)
}

fn certificates(path: &Path) -> Result<CertificateChain, TlsError> {
    let chain =
        CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<CertificateChain, _>>();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| missing(path, "certificate"))
}

/// The file's lines without a byte order mark or the spaces that pasting leaves around them.
pub fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    let mut bytes = Vec::new();
    File::open(path)
        .map(|file| DecodeReaderBytesBuilder::new().strip_bom(true).build(file))
        .and_then(|text| text.take(MAX_FILE_SIZE).read_to_end(&mut bytes))
        .map_err(|cause| TlsError::Unreadable { path: path.to_owned(), cause })?;
    let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect();
    Ok(lines.join(&b'\n'))
}

fn missing(path: &Path, wanted: &'static str) -> TlsError {
    TlsError::Missing { path: path.to_owned(), wanted }
}
