//! Maps a `Location` that names the upstream back to the proxy, like nginx's `proxy_redirect`.
//!
//! Servers build redirects from the `Host` that they saw. When the proxy has rewritten that, such
//! a redirect would send the client past the proxy.

use std::borrow::Cow;

use http::header::LOCATION;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, request};

use super::headers::requested_host;
use crate::config::{self, UpstreamUrl};

static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// How the client addressed the proxy.
pub struct ClientOrigin {
    https: bool,
    host: Option<HeaderValue>,
    /// Whether the proxy put the upstream's path in front of the request's.
    added_prefix: bool,
}

impl ClientOrigin {
    /// `None` when the upstream gets the client's own `Host`.
    pub fn of(head: &request::Parts, proxy: &config::Proxy) -> Option<Self> {
        let host = requested_host(head).filter(|host| !host.is_empty());
        // A clone would keep hyper's whole read buffer for as long as the request waits.
        let host = host.and_then(|host| HeaderValue::from_bytes(host.as_bytes()).ok());
        // A load balancer in front may have ended the client's TLS.
        let forwarded = head.headers.get(&X_FORWARDED_PROTO).map(HeaderValue::as_bytes);
        (!proxy.preserve_host || host.is_none()).then(|| Self {
            https: proxy.tls.is_some() || forwarded.is_some_and(|it| it.starts_with(b"https")),
            host,
            added_prefix: matches!(proxy.upstream.target(head.uri.path()), Cow::Owned(_)),
        })
    }

    pub fn rewrite_location(&self, headers: &mut HeaderMap, upstream: &UpstreamUrl) {
        if let Some(location) = headers.get_mut(LOCATION)
            && let Some(mapped) = self.map(location, upstream)
        {
            *location = mapped;
        }
    }

    fn map(&self, location: &HeaderValue, upstream: &UpstreamUrl) -> Option<HeaderValue> {
        let mut target = target_on(upstream, str::from_utf8(location.as_bytes()).ok()?)?;
        // No request through the proxy can reach a path outside the upstream's own.
        let root = upstream.target("/");
        let unprefixed = target.strip_prefix(root.trim_end_matches('/'))?;
        if !unprefixed.is_empty() && !unprefixed.starts_with(['/', '?', '#']) {
            return None;
        }
        if self.added_prefix && upstream.target(unprefixed) == target {
            target = unprefixed;
        }
        let mapped = match &self.host {
            Some(host) => {
                let scheme = if self.https { "https" } else { "http" };
                format!("{scheme}://{}{target}", host.to_str().ok()?)
            }
            // A relative reference that starts with two slashes would name a host.
            None if target.starts_with("//") => format!("/.{target}"),
            None => format!("/{}", target.strip_prefix('/').unwrap_or(target)),
        };
        mapped.try_into().ok()
    }
}

/// What follows the authority in `url`, if that is the upstream's host and port.
fn target_on<'a>(upstream: &UpstreamUrl, url: &'a str) -> Option<&'a str> {
    let (scheme, rest) = url.split_once("//")?;
    let default_port = match scheme.to_ascii_lowercase().as_str() {
        "" if upstream.tls => 443,
        "" | "http:" => 80,
        "https:" => 443,
        _ => return None,
    };
    let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let authority: Authority = authority.parse().ok()?;
    let same_host = authority.host().eq_ignore_ascii_case(upstream.authority.host());
    (same_host && authority.port_u16().unwrap_or(default_port) == upstream.port).then_some(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(upstream: &str, request: request::Builder, location: &str) -> String {
        let proxy = config::Proxy::new(upstream.parse().unwrap());
        let origin = ClientOrigin::of(&request.body(()).unwrap().into_parts().0, &proxy).unwrap();
        let mut headers = HeaderMap::from_iter([(LOCATION, location.parse().unwrap())]);
        origin.rewrite_location(&mut headers, &proxy.upstream);
        headers[LOCATION].to_str().unwrap().to_owned()
    }

    fn get(path: &str) -> request::Builder {
        http::Request::get(path).header("host", "tap:1")
    }

    #[test]
    fn a_location_on_the_upstream_names_the_proxy() {
        for (upstream, path, location, expected) in [
            ("gpu:8000", "/a/", "http://gpu:8000/a?b=//c#d", "http://tap:1/a?b=//c#d"),
            ("gpu:8000", "/", "HTTP://GPU:8000", "http://tap:1"),
            ("gpu:8000", "/", "//gpu:8000/a", "http://tap:1/a"),
            ("[::1]:8000", "/", "http://[::1]:8000/a", "http://tap:1/a"),
            ("https://gpu", "/", "https://gpu:443/a", "http://tap:1/a"),
            ("gpu:80/api/v1", "/v1/a/", "http://gpu/api/v1/a", "http://tap:1/v1/a"),
            ("gpu:80/api/v1", "/api/v1/a/", "http://gpu/api/v1/a", "http://tap:1/api/v1/a"),
            ("gpu:80/api/v1", "/v1/a/", "http://gpu/api/api/a", "http://tap:1/api/api/a"),
        ] {
            assert_eq!(mapped(upstream, get(path), location), expected);
        }
    }

    #[test]
    fn any_other_location_is_unchanged() {
        for location in [
            "/api/a",
            "/login?next=http://gpu/api/a",
            "http://gpu:81/api/a",
            "http://gpu.example/api/a",
            "https://gpu/api/a",
            "http://gpu/apiary",
            "http://gpu/login",
        ] {
            assert_eq!(mapped("gpu:80/api", get("/a"), location), location);
        }
    }

    #[test]
    fn the_scheme_and_host_are_the_clients() {
        let behind_tls = get("/").header("x-forwarded-proto", "https");
        assert_eq!(mapped("gpu:80", behind_tls, "http://gpu/a"), "https://tap:1/a");
        for (location, expected) in [("http://gpu/a", "/a"), ("http://gpu//b/a", "/.//b/a")] {
            assert_eq!(mapped("gpu:80", http::Request::get("/"), location), expected);
        }
    }
}
