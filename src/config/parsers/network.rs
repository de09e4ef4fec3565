//! Addresses, URLs and header names.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

use http::uri::Authority;
use http::{HeaderName, Uri};

use super::{ValueParser, must_be, quoted};
use crate::config::input::Node;
use crate::config::{UpstreamUrl, UrlError};
use crate::secrets::mask_base_path;

/// Where to listen.
pub struct AddressParser;

impl ValueParser for AddressParser {
    type Value = SocketAddr;

    fn read(&self, node: &Node) -> Result<SocketAddr, String> {
        let text = node.text()?;
        let bare = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
        if let Ok(address) = bare.parse() {
            return Ok(address);
        }
        let unreadable = || must_be("an address and a port, like 127.0.0.1:8400 or :8400", text);
        let (host, port) = bare.rsplit_once(':').unwrap_or(("localhost", bare));
        let port: u16 = port.parse().map_err(|_| unreadable())?;
        let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
            && host.contains(|c: char| c.is_ascii_alphabetic());
        let ip: IpAddr = match host.to_ascii_lowercase().as_str() {
            "" | "*" => Ipv4Addr::UNSPECIFIED.into(),
            "localhost" => Ipv4Addr::LOCALHOST.into(),
            _ if !is_name => return Err(unreadable()),
            host => {
                let addresses = (host, port).to_socket_addrs().into_iter().flatten();
                let first = addresses.min_by_key(SocketAddr::is_ipv6);
                first.ok_or_else(|| format!("cannot resolve `{host}`; give an IP address"))?.ip()
            }
        };
        Ok((ip, port).into())
    }

    fn to_toml(&self, address: &SocketAddr) -> String {
        quoted(&address.to_string())
    }
}

pub struct UpstreamParser;

impl ValueParser for UpstreamParser {
    type Value = UpstreamUrl;

    fn read(&self, node: &Node) -> Result<UpstreamUrl, String> {
        node.text()?.parse().map_err(|error: UrlError| error.to_string())
    }

    fn to_toml(&self, url: &UpstreamUrl) -> String {
        quoted(&url.to_string())
    }
}

/// An OTLP endpoint, whose scheme and path can depend on the protocol.
#[derive(Clone)]
pub struct EndpointUrl {
    /// `None` when no scheme was written.
    pub tls: Option<bool>,
    pub authority: Authority,
    pub path: String,
}

pub struct EndpointParser;

impl ValueParser for EndpointParser {
    type Value = EndpointUrl;
    const LENIENT: bool = false;

    fn read(&self, node: &Node) -> Result<EndpointUrl, String> {
        let text = node.text()?;
        let unreadable = || "not a URL; write it like http://localhost:4318".to_owned();
        let checked: UpstreamUrl = text.parse().map_err(|error| match error {
            UrlError::Unreadable => unreadable(),
            UrlError::Credentials | UrlError::Query => {
                "must not hold a password or a query; put credentials in \
                 OTEL_EXPORTER_OTLP_HEADERS or [otlp.headers]"
                    .to_owned()
            }
            UrlError::Scheme | UrlError::Port => error.to_string(),
        })?;
        let rest = text.split_once("://").map(|(_, rest)| rest);
        let uri: Uri =
            format!("http://{}", rest.unwrap_or(text)).parse().map_err(|_| unreadable())?;
        let tls = rest.map(|_| checked.tls);
        Ok(EndpointUrl { tls, authority: checked.authority, path: uri.path().to_owned() })
    }

    fn to_toml(&self, url: &EndpointUrl) -> String {
        let scheme = url.tls.map_or("", |tls| if tls { "https://" } else { "http://" });
        let path = if url.path == "/" { "" } else { &url.path };
        quoted(&format!("{scheme}{}{}", url.authority, mask_base_path(path)))
    }
}

/// The name that a TLS certificate is checked against.
pub struct ServerNameParser;

impl ValueParser for ServerNameParser {
    type Value = String;

    fn read(&self, node: &Node) -> Result<String, String> {
        let text = node.text()?;
        match rustls::pki_types::ServerName::try_from(text) {
            Ok(_) => Ok(text.to_owned()),
            Err(_) => Err(must_be("a host name or an IP address, with no scheme or port", text)),
        }
    }

    fn to_toml(&self, name: &String) -> String {
        quoted(name)
    }
}

/// The name of a header whose value will be recorded.
pub struct HeaderNameParser;

impl ValueParser for HeaderNameParser {
    type Value = HeaderName;

    fn read(&self, node: &Node) -> Result<HeaderName, String> {
        let name: HeaderName =
            node.text()?.parse().map_err(|_| "must be a header's name, like x-team")?;
        if carries_credentials(name.as_str()) {
            return Err(format!(
                "`{name}` carries credentials, which are never recorded; name another header"
            ));
        }
        if can_carry_a_query(name.as_str()) {
            return Err(format!(
                "`{name}` can carry a query string, which is never recorded; name another header"
            ));
        }
        Ok(name)
    }

    fn to_toml(&self, name: &HeaderName) -> String {
        quoted(name.as_str())
    }
}

fn can_carry_a_query(header: &str) -> bool {
    ["referer", "-uri", "-url", "-path"].iter().any(|ending| header.ends_with(ending))
        || ["location", "content-location", "link", "refresh"].contains(&header)
}

/// Judges by the name's words, since every vendor has a key header of its own.
fn carries_credentials(header: &str) -> bool {
    const WORDS: &str = "authorization cookie secret passw credential apikey api-key access-key \
                         auth-token access-token security-token jwt bearer signature assertion";
    const ENDINGS: &str = "-key token auth authentication oidc-data websocket-protocol";
    let header = format!("-{}", header.replace('_', "-"));
    // An idempotency key names a request, and opens nothing.
    !header.ends_with("-idempotency-key")
        && (WORDS.split(' ').any(|word| header.contains(word))
            || ENDINGS.split(' ').any(|ending| header.ends_with(ending)))
}

/// A name that a `Host` header may have, or `*` for any.
pub struct HostPatternParser;

impl ValueParser for HostPatternParser {
    type Value = String;

    fn read(&self, node: &Node) -> Result<String, String> {
        if node.text()? == "*" { Ok("*".into()) } else { ServerNameParser.read(node) }
    }

    fn to_toml(&self, name: &String) -> String {
        quoted(name)
    }
}
