//! The `[[proxy]]` tables, and the checks that span them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::identity;
use crate::config::input::{Node, NodeTable};
use crate::config::parsers::{
    AddressParser, BoolParser, ChoiceParser, PathParser, ServerNameParser, TextParser,
    UpstreamParser,
};
use crate::config::problem::{Origin, Sourced};
use crate::config::section::ConfigSection;
use crate::config::{ListenTls, LoadMode, Proxy, UpstreamProtocol, UpstreamTls, UpstreamUrl};

const PROTOCOLS: ChoiceParser<UpstreamProtocol> =
    ChoiceParser(&[("http1", UpstreamProtocol::Http1), ("http2", UpstreamProtocol::Http2)]);

/// A proxy, and where the settings that can clash with another's were written.
struct SourcedProxy {
    proxy: Proxy,
    name: Origin,
    listen: Origin,
    upstream: Origin,
}

pub fn read(root: &mut ConfigSection, admin: &Sourced<Option<SocketAddr>>) -> Vec<Proxy> {
    let nodes = root.nodes("proxy");
    if root.sources.mode == LoadMode::Run {
        return Vec::new();
    }
    // At most the file has a list of tables. Any other layer's one table applies to each of them.
    let mut count = nodes.iter().map(|node| node.items().len()).max().unwrap_or(1).max(1);
    if matches!(root.sources.mode, LoadMode::Demo(_)) {
        count = 1;
    }
    let ambiguous = count > 1 && reject_ambiguous(root, &nodes);
    let mut sourced = Vec::new();
    for index in 0..count {
        let own = nodes.iter().filter_map(|node| node.items().get(index).or(node.items().first()));
        let own: Vec<_> = own.collect();
        let in_file = own.iter().find(|node| matches!(node.origin, Origin::File { .. }));
        let origin = in_file.map_or(Origin::Default, |node| node.origin.clone());
        let layers: Vec<&NodeTable> =
            own.iter().filter_map(|n| root.as_table("proxy", n)).collect();
        sourced.extend(root.table_of("proxy", layers, |table| proxy(table, &origin, count > 1)));
    }
    if !ambiguous {
        reject_conflicts(root, &sourced, admin);
        reject_loops(root, &sourced);
    }
    sourced.into_iter().map(|sourced| sourced.proxy).collect()
}

/// Returns whether a flag or variable gave one address to several proxies.
fn reject_ambiguous(root: &mut ConfigSection, nodes: &[&Node]) -> bool {
    let shared = nodes.iter().filter_map(|node| node.table()).flatten();
    let addresses: Vec<_> =
        shared.filter(|(key, _)| matches!(key.as_str(), "upstream" | "listen")).collect();
    for (key, node) in &addresses {
        root.report(node.origin.error(format!(
            "cannot be used with several [[proxy]] tables; set `{key}` in each of them"
        )));
    }
    !addresses.is_empty()
}

fn proxy(table: &mut ConfigSection, origin: &Origin, several: bool) -> Option<SourcedProxy> {
    let name = table.find_or("name", TextParser, Proxy::DEFAULT_NAME.into());
    let listen = table.find_or("listen", AddressParser, Proxy::DEFAULT_LISTEN);
    let provider = table.get("provider", TextParser);
    let preserve_host = table.or("preserve_host", BoolParser, false);
    let propagate_trace = table.or("propagate_trace", BoolParser, false);
    let engine_metrics = table.or("engine_metrics", BoolParser, false);
    let relay = table.or("relay", BoolParser, true);
    let route = match &table.sources.mode {
        LoadMode::Demo(simulated) => {
            for key in ["upstream", "upstream_protocol", "tls", "upstream_tls"] {
                table.nodes(key);
            }
            Sourced { value: Proxy::new(simulated.clone()), origin: Origin::Default }
        }
        LoadMode::Serve | LoadMode::Check | LoadMode::Run => route(table, origin, several)?,
    };
    // An unreadable address is already refused, and the default in its place would only clash.
    if listen.origin == Origin::Default && table.is_set("listen") {
        return None;
    }
    let proxy = Proxy {
        name: name.value.into(),
        listen: listen.value,
        provider,
        preserve_host,
        propagate_trace,
        engine_metrics,
        relay,
        ..route.value
    };
    let written = |own: Origin| if own == Origin::Default { origin.clone() } else { own };
    let (name, listen) = (written(name.origin), written(listen.origin));
    Some(SourcedProxy { proxy, name, listen, upstream: route.origin })
}

/// The upstream, and the protocol and TLS settings of both sides.
fn route(table: &mut ConfigSection, origin: &Origin, several: bool) -> Option<Sourced<Proxy>> {
    let upstream = table.find("upstream", UpstreamParser);
    let upstream_protocol = table.or("upstream_protocol", PROTOCOLS, UpstreamProtocol::default());
    let tls = table.table("tls", listen_tls);
    let upstream_tls = table.table("upstream_tls", upstream_tls);
    if !table.is_set("upstream") && several {
        table.report(origin.error("this [[proxy]] needs an `upstream`"));
    } else if !table.is_set("upstream") {
        table.report(origin.error("no upstream; give --upstream URL, or `upstream` in [[proxy]]"));
    }
    let Sourced { value: url, origin } = upstream?;
    let has_scheme = table.nodes("upstream")[0].text().is_ok_and(|text| text.contains("://"));
    if let Some(likely_mistake) = url.likely_mistake(has_scheme) {
        table.report(origin.warning(format!("the upstream is taken as {url}, {likely_mistake}")));
    }
    let wants_tls = upstream_tls.ca.is_some()
        || upstream_tls.identity.is_some()
        || upstream_tls.server_name.is_some();
    if wants_tls && !url.tls {
        let why = "[proxy.upstream_tls] has no effect, since the upstream is not https://";
        table.report(origin.warning(why));
    }
    Some(Sourced {
        value: Proxy { upstream_protocol, tls, upstream_tls, ..Proxy::new(url) },
        origin,
    })
}

fn listen_tls(table: &mut ConfigSection) -> Option<ListenTls> {
    let (cert, key) = (table.find("cert", PathParser), table.find("key", PathParser));
    let client_ca = table.find("client_ca", PathParser);
    if let (None, None, Some(ca)) = (&cert, &key, &client_ca) {
        table.reject("client_ca", &ca.origin, "needs `cert` and `key`, which turn TLS on");
    }
    let identity = identity(table, cert, key)?;
    Some(ListenTls { identity, client_ca: client_ca.map(|ca| table.require(ca)) })
}

fn upstream_tls(table: &mut ConfigSection) -> UpstreamTls {
    let ca = table.file("ca");
    let (cert, key) = (table.find("cert", PathParser), table.find("key", PathParser));
    UpstreamTls {
        ca,
        identity: identity(table, cert, key),
        server_name: table.get("server_name", ServerNameParser),
        verify: table.or("verify", BoolParser, UpstreamTls::default().verify),
    }
}

fn reject_conflicts(
    root: &mut ConfigSection,
    all: &[SourcedProxy],
    admin: &Sourced<Option<SocketAddr>>,
) {
    for (index, SourcedProxy { proxy, name, listen, .. }) in all.iter().enumerate() {
        let earlier = || all[..index].iter().map(|sourced| &sourced.proxy);
        if earlier().any(|other| other.name == proxy.name) {
            let taken = &proxy.name;
            root.report(name.error(format!("two proxies are named `{taken}`; give each a `name`")));
        }
        let address = proxy.listen;
        if let Some(other) = earlier().find(|other| overlap(other.listen, address)) {
            root.report(listen.error(format!(
                "{address} is taken by proxy `{}`; give each proxy its own `listen`",
                other.name
            )));
        }
        if admin.value.is_some_and(|admin| overlap(admin, address)) {
            root.report(listen.max(&admin.origin).error(format!(
                "{address} is both a proxy's and the admin address; change --listen or \
                 --admin-listen"
            )));
        }
    }
}

/// Follows each upstream through this process's own listeners. Names are not looked up here.
fn reject_loops(root: &mut ConfigSection, all: &[SourcedProxy]) {
    let next =
        |from: &SourcedProxy| all.iter().find(|to| reaches(&from.proxy.upstream, to.proxy.listen));
    for start in all {
        let mut hops = std::iter::successors(next(start), |hop| next(hop)).take(all.len());
        if hops.any(|hop| std::ptr::eq(hop, start)) {
            root.report(start.upstream.error(format!(
                "the upstream {} leads back to this proxy itself, at {}; give the model server's \
                 address, or listen on another port",
                start.proxy.upstream, start.proxy.listen
            )));
        }
    }
}

/// Whether both could not be bound at once.
fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    a.port() == b.port() && a.port() != 0 && (covers(a.ip(), b.ip()) || covers(b.ip(), a.ip()))
}

/// `[::]` takes IPv4 too.
fn covers(bound: IpAddr, other: IpAddr) -> bool {
    bound == other || bound.is_unspecified() && (bound.is_ipv6() || other.is_ipv4())
}

fn reaches(upstream: &UpstreamUrl, listener: SocketAddr) -> bool {
    let ip = match upstream.host().parse::<IpAddr>() {
        Ok(ip) if ip != Ipv4Addr::UNSPECIFIED => ip,
        Err(_) if !upstream.host().eq_ignore_ascii_case("localhost") => return false,
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    upstream.port == listener.port()
        && (ip == listener.ip() || ip.is_loopback() && covers(listener.ip(), ip))
}
