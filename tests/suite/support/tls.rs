//! A certificate authority, and what it gives proxies, clients and servers.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use streamtap::unstable::net::crypto_provider;

use super::Launch;

pub const TLS_SERVER: &str = "[[proxy]]\n[proxy.tls]\ncert = 'cert.pem'\nkey = 'key.pem'\n";

pub struct TestCa(CertifiedIssuer<'static, KeyPair>);

impl TestCa {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    pub fn files(&self) -> [(&'static str, String); 3] {
        let (cert, key) = self.issue();
        [("ca.pem", self.0.pem()), ("cert.pem", cert.pem()), ("key.pem", key.serialize_pem())]
    }

    pub fn launch(&self, upstream: impl std::fmt::Display, config: &str) -> Launch {
        let launch = Launch::new(upstream).config(config);
        self.files().into_iter().fold(launch, |launch, (name, pem)| launch.file(name, pem))
    }

    pub fn server_config(&self) -> Arc<ServerConfig> {
        let (cert, key) = self.issue();
        let builder = ServerConfig::builder_with_provider(crypto_provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        builder.with_single_cert(vec![cert.into()], key.into()).unwrap().into()
    }

    pub fn client_config(&self) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(crypto_provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        builder.with_root_certificates(roots).with_no_client_auth().into()
    }
}
