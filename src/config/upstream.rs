//! The upstream's URL, as people write it.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;

use crate::secrets::{mask, mask_base_path, mask_name};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UpstreamUrl {
    pub tls: bool,
    /// The host and port as written, which is what `Host` carries.
    pub authority: Authority,
    pub port: u16,
    /// Empty, or a path with no trailing slash or `/v1`.
    prefix: String,
}

/// No variant quotes the URL, since it may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("not a URL; write it like http://localhost:8000")]
    Unreadable,
    #[error("the scheme must be http or https")]
    Scheme,
    #[error("the port must be a number from 1 to 65535")]
    Port,
    #[error("it must not hold a user name or password; clients send their own credentials")]
    Credentials,
    #[error("it must not hold a query or a fragment; clients send their own")]
    Query,
}

impl UpstreamUrl {
    /// The host, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.authority.host().trim_start_matches('[').trim_end_matches(']')
    }

    /// Like `gpu-1:8000`, with the port even where the URL leaves it out.
    pub fn host_and_port(&self) -> String {
        format!("{}:{}", self.authority.host(), self.port)
    }

    /// The URL without its path, which is all that clients are told.
    pub fn origin(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.authority)
    }

    /// A request's path as it may be recorded. A client may repeat the URL's own path, key and all.
    pub fn mask_path<'a>(&self, path: &'a str) -> Cow<'a, str> {
        match path.strip_prefix(&self.prefix).filter(|_| !self.prefix.is_empty()) {
            Some(rest) => Cow::Owned(mask_base_path(&self.prefix) + &mask_name(rest)),
            None => mask_name(path),
        }
    }

    /// Why this is probably not what was meant.
    pub(super) fn likely_mistake(&self, had_scheme: bool) -> Option<&'static str> {
        let endpoints = ["/completions", "/responses", "/messages", "/api/chat", "/api/generate"];
        if !self.tls && (self.port == 443 || !had_scheme && self.authority.port().is_none()) {
            Some("without TLS; write https:// for TLS, or else give the server's plain port")
        } else if endpoints.iter().any(|ending| self.prefix.ends_with(ending)) {
            Some("and that path goes before each request's own; give only the base URL")
        } else {
            None
        }
    }

    /// Puts the URL's path before a request's target, unless the target already starts with it.
    pub fn target<'a>(&self, target: &'a str) -> Cow<'a, str> {
        if self.prefix.is_empty() {
            return Cow::Borrowed(target);
        }
        let has_prefix = target
            .strip_prefix(&self.prefix)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']));
        if has_prefix || !target.starts_with('/') {
            Cow::Borrowed(target)
        } else {
            Cow::Owned(format!("{}{target}", self.prefix))
        }
    }
}

impl FromStr for UpstreamUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "http" => false,
            "https" => true,
            _ => return Err(UrlError::Scheme),
        };
        if rest.contains(['?', '#']) {
            return Err(UrlError::Query);
        }
        let uri: Uri = format!("http://{rest}").parse().map_err(|_| UrlError::Unreadable)?;
        let authority = uri.authority().ok_or(UrlError::Unreadable)?.clone();
        if authority.as_str().contains('@') {
            return Err(UrlError::Credentials);
        }
        // A bare number is a port that lost its host, though a resolver would take it for one.
        if authority.host().bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(UrlError::Unreadable);
        }
        // A key that was pasted in place of the URL would be printed, and sent to a DNS server.
        let is_bare = !authority.as_str().contains(['.', ':']) && authority.host().len() >= 20;
        if is_bare && mask(authority.host()) != authority.host() {
            return Err(UrlError::Unreadable);
        }
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => [80, 443][usize::from(tls)],
            None | Some(0) => return Err(UrlError::Port),
            Some(port) => port,
        };
        let path = uri.path().trim_end_matches('/');
        let prefix = path.strip_suffix("/v1").unwrap_or(path).to_owned();
        Ok(Self { tls, authority, port, prefix })
    }
}

/// The URL without any key that its path may hold.
impl fmt::Display for UpstreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), mask_base_path(&self.prefix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> UpstreamUrl {
        text.parse().unwrap()
    }

    #[test]
    fn the_usual_spellings_mean_the_same() {
        for text in ["host:8000", "http://host:8000/", " HTTP://host:8000/v1 ", "host:8000/v1/"] {
            assert_eq!(url(text).to_string(), "http://host:8000");
        }
        assert_eq!(url("https://api.example.com/v1").port, 443);
        assert_eq!(url("[::1]:8000").host(), "::1");
        assert_eq!(url("https://[::1]/v1").host_and_port(), "[::1]:443");
    }

    #[test]
    fn the_path_is_prefixed_once() {
        let base = url("http://host/api/v1");
        assert_eq!(base.target("/v1/models"), "/api/v1/models");
        assert_eq!(base.target("/api/v1/models?a=b"), "/api/v1/models?a=b");
        assert_eq!(base.target("/apiary"), "/api/apiary");
        assert_eq!(base.target("*"), "*");
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, error) in [
            ("", UrlError::Unreadable),
            ("sk-abcdefghijklmnop1234", UrlError::Unreadable),
            ("8000", UrlError::Unreadable),
            (":8000", UrlError::Unreadable),
            ("http://a b", UrlError::Unreadable),
            ("ftp://host", UrlError::Scheme),
            ("host:0", UrlError::Port),
            ("http://me:secret@host", UrlError::Credentials),
            ("host/v1?key=1", UrlError::Query),
        ] {
            assert_eq!(text.parse::<UpstreamUrl>(), Err(error), "{text}");
        }
        assert!("host:99999".parse::<UpstreamUrl>().is_err());
    }
}
