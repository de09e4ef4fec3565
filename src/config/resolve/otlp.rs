//! Where each signal goes. `[otlp]` serves both, and `[traces]` and `[metrics]` take its keys too.

use std::path::PathBuf;
use std::time::Duration;

use http::uri::Authority;

use super::headers::{self, Headers};
use super::identity;
use crate::config::input::SignalEnv;
use crate::config::parsers::{
    BoolParser, ChoiceParser, DurationParser, EndpointParser, EndpointUrl, PathParser,
};
use crate::config::problem::{Origin, Sourced};
use crate::config::section::ConfigSection;
use crate::config::{OtlpProtocol, OtlpTarget};
use crate::secrets::mask_url;

/// OpenTelemetry's default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const GRPC_PORT: u16 = 4317;

const PROTOCOLS: ChoiceParser<OtlpProtocol> = ChoiceParser(&[
    (OtlpProtocol::HttpProtobuf.name(), OtlpProtocol::HttpProtobuf),
    (OtlpProtocol::HttpJson.name(), OtlpProtocol::HttpJson),
    (OtlpProtocol::Grpc.name(), OtlpProtocol::Grpc),
]);

/// The exporter's keys in one table.
#[derive(Clone, Default)]
pub struct ExporterConfig {
    endpoint: Option<Sourced<EndpointUrl>>,
    protocol: Option<Sourced<OtlpProtocol>>,
    gzip: Option<Sourced<bool>>,
    timeout: Option<Sourced<Duration>>,
    ca: Option<Sourced<PathBuf>>,
    cert: Option<Sourced<PathBuf>>,
    key: Option<Sourced<PathBuf>>,
    headers: Headers,
}

impl ExporterConfig {
    pub fn read(table: &mut ConfigSection) -> Self {
        Self::default().own_keys(table)
    }

    /// The keys in `table` that these do not beat by coming from a stronger source.
    fn own_keys(&self, table: &mut ConfigSection) -> Self {
        let compressions = ChoiceParser(&[("none", false), ("gzip", true)]);
        Self {
            endpoint: table.find_unless_overridden(
                "endpoint",
                EndpointParser,
                self.endpoint.as_ref(),
            ),
            protocol: table.find_unless_overridden("protocol", PROTOCOLS, self.protocol.as_ref()),
            gzip: table.find_unless_overridden("compression", compressions, self.gzip.as_ref()),
            timeout: table.find_unless_overridden(
                "timeout",
                DurationParser::POSITIVE,
                self.timeout.as_ref(),
            ),
            ca: table.find_unless_overridden("ca", PathParser, self.ca.as_ref()),
            cert: table.find_unless_overridden("cert", PathParser, self.cert.as_ref()),
            key: table.find_unless_overridden("key", PathParser, self.key.as_ref()),
            headers: table.table("headers", headers::read),
        }
    }

    /// Reads a signal's own `table` over these shared keys. Only a signal that is on needs its
    /// files and secrets.
    pub fn target(
        &self,
        table: &mut ConfigSection,
        name: &str,
        signal: SignalEnv,
    ) -> Option<OtlpTarget> {
        let enabled = table.or("enabled", BoolParser, true);
        let (own, shared) = (self.own_keys(table), self.clone());
        let is_whole = own.endpoint.is_some();
        let protocol = own.protocol.or(shared.protocol).map(|found| found.value);
        let endpoint = own
            .endpoint
            .or(shared.endpoint)
            .or_else(|| signal.requested.then(|| local_collector(protocol)))
            .filter(|_| enabled)?;
        let protocol = protocol.unwrap_or(match endpoint.value.authority.port_u16() {
            Some(GRPC_PORT) => OtlpProtocol::Grpc,
            _ => OtlpProtocol::HttpProtobuf,
        });
        let url = url(&endpoint, protocol, signal, (!is_whole).then_some(name));
        table.add_comment(&format!("{name} go to {} over {}", mask_url(&url), protocol.name()));
        let (cert, key) = (own.cert.or(shared.cert), own.key.or(shared.key));
        Some(OtlpTarget {
            url,
            protocol,
            headers: headers::for_signal(table, own.headers, shared.headers),
            gzip: own.gzip.or(shared.gzip).is_some_and(|found| found.value),
            timeout: own.timeout.or(shared.timeout).map_or(DEFAULT_TIMEOUT, |t| t.value),
            ca: own.ca.or(shared.ca).map(|ca| table.require(ca)),
            identity: identity(table, cert, key),
        })
    }
}

/// OpenTelemetry's default endpoint.
fn local_collector(protocol: Option<OtlpProtocol>) -> Sourced<EndpointUrl> {
    let authority = Authority::from_static(match protocol {
        Some(OtlpProtocol::Grpc) => "localhost:4317",
        _ => "localhost:4318",
    });
    let value = EndpointUrl { tls: Some(false), authority, path: String::new() };
    Sourced { value, origin: Origin::Default }
}

/// `append` names the signal whose path a base URL still lacks.
fn url(
    endpoint: &Sourced<EndpointUrl>,
    protocol: OtlpProtocol,
    signal: SignalEnv,
    append: Option<&str>,
) -> String {
    let EndpointUrl { tls, authority, path } = &endpoint.value;
    let grpc = protocol == OtlpProtocol::Grpc;
    // Without a scheme, OpenTelemetry's variables mean TLS for gRPC. Ours mean plain text.
    let by_otel = matches!(endpoint.origin, Origin::Otel(_));
    let scheme = if tls.unwrap_or(grpc && by_otel && !signal.insecure) { "https" } else { "http" };
    match append {
        _ if grpc => format!("{scheme}://{authority}"),
        None => format!("{scheme}://{authority}{path}"),
        Some(name) => {
            // Backends show the URL for traces, and people paste it as the base.
            let base = path.trim_end_matches('/');
            let pasted = base.strip_suffix("/v1/traces").or(base.strip_suffix("/v1/metrics"));
            format!("{scheme}://{authority}{}/v1/{name}", pasted.unwrap_or(base))
        }
    }
}
