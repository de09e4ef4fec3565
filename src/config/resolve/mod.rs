//! Every key of the configuration, with its kind and its range.

mod headers;
mod measure;
mod otlp;
mod proxies;
mod telemetry;

use std::path::PathBuf;
use std::time::Duration;

use super::input::OtelEnv;
use super::parsers::{
    AddressParser, BoolParser, CountParser, DurationParser, HostPatternParser, ListParser, OrOff,
    SizeParser, TextParser,
};
use super::problem::Sourced;
use super::section::ConfigSection;
use super::{Identity, Limits, LoadMode, Settings, Shutdown, Timeouts};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

pub fn settings(root: &mut ConfigSection, otel: &OtelEnv) -> Settings {
    let default = Settings::default();
    let mut resource = root.table("resource", |resource| resource.map(TextParser));
    // Both name this replica, and a record must agree with its span.
    let attribute = resource.remove("service.instance.id");
    let instance =
        root.peek_unless_overridden("instance", &TextParser, attribute.as_ref()).or(attribute);
    let instance =
        root.listed("instance", TextParser, instance, default.instance.to_string()).value;
    let threads = root.or("threads", CountParser(1..=256), default.threads);
    let admin = default.admin_listen.filter(|_| root.sources.mode != LoadMode::Run);
    let admin = root.find_or("admin_listen", OrOff(AddressParser), admin);
    let resource = resource.into_iter().map(|(key, found)| (key, found.value)).collect();
    Settings {
        instance: instance.into(),
        threads,
        admin_listen: admin.value,
        admin_hosts: root.or("admin_hosts", ListParser(HostPatternParser), default.admin_hosts),
        reuse_port: root.or("reuse_port", BoolParser, default.reuse_port),
        proxies: proxies::read(root, &admin),
        timeouts: root.table("timeouts", timeouts),
        limits: root.table("limits", limits),
        shutdown: root.table("shutdown", shutdown),
        measure: root.table("measure", measure::read),
        labels: root.table("labels", measure::labels),
        telemetry: telemetry::read(root, otel, resource),
    }
}

fn timeouts(table: &mut ConfigSection) -> Timeouts {
    let default = Timeouts::default();
    // Linux takes whole seconds, up to 32,767.
    let keepalive = DurationParser(Duration::from_secs(1)..=Duration::from_hours(9));
    Timeouts {
        connect: table.or("connect", DurationParser::POSITIVE, default.connect),
        request_head: table.or("request_head", DurationParser::POSITIVE, default.request_head),
        request_body: table.or(
            "request_body",
            OrOff(DurationParser::POSITIVE),
            default.request_body,
        ),
        send: table.or("send", OrOff(DurationParser::POSITIVE), default.send),
        client_idle: table.or("client_idle", DurationParser::POSITIVE, default.client_idle),
        pool_idle: table.or("pool_idle", DurationParser::ZERO_OR_MORE, default.pool_idle),
        upstream_idle: table.or(
            "upstream_idle",
            OrOff(DurationParser::POSITIVE),
            default.upstream_idle,
        ),
        tcp_keepalive: table.or("tcp_keepalive", keepalive, default.tcp_keepalive),
    }
}

fn limits(table: &mut ConfigSection) -> Limits {
    let default = Limits::default();
    Limits {
        connections: table.or("connections", CountParser(1..=10_000_000), default.connections),
        // hyper panics below 8 KiB.
        head_size: table.or("head_size", SizeParser(8 * KIB..=16 * MIB), default.head_size),
        event_size: table.or("event_size", SizeParser(KIB..=GIB), default.event_size),
        tap_memory_per_stream: table.or(
            "tap_memory_per_stream",
            SizeParser(KIB..=2 * GIB),
            default.tap_memory_per_stream,
        ),
        tap_memory_total: table.or(
            "tap_memory_total",
            SizeParser(KIB..=GIB.saturating_mul(1024)),
            default.tap_memory_total,
        ),
        prefix_memory: table.or(
            "prefix_memory",
            SizeParser(KIB..=GIB.saturating_mul(64)),
            default.prefix_memory,
        ),
        label_values: table.or("label_values", CountParser(1..=10_000), default.label_values),
        label_length: table.or("label_length", CountParser(1..=4096), default.label_length),
    }
}

fn shutdown(table: &mut ConfigSection) -> Shutdown {
    let default = Shutdown::default();
    Shutdown {
        delay: table.or("delay", DurationParser::ZERO_OR_MORE, default.delay),
        drain: table.or("drain", DurationParser::ZERO_OR_MORE, default.drain),
    }
}

fn identity(
    table: &mut ConfigSection,
    cert: Option<Sourced<PathBuf>>,
    key: Option<Sourced<PathBuf>>,
) -> Option<Identity> {
    let (lone, why) = match (cert, key) {
        (None, None) => return None,
        (Some(cert), Some(key)) => {
            return Some(Identity { cert: table.require(cert), key: table.require(key) });
        }
        (Some(cert), None) => (cert, "a certificate needs its private key; set `key` too"),
        (None, Some(key)) => (key, "a private key needs its certificate; set `cert` too"),
    };
    table.report(lone.origin.error(why));
    None
}
