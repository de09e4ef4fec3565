//! The flags of `serve`. Each stands for one key of the file, and has a variable.

use super::{Node, NodeTable, Value, insert};
use crate::config::problem::{Origin, Problem};

pub struct Flag {
    pub name: &'static str,
    pub variable: &'static str,
    /// What the help calls its value; `None` for a switch.
    pub value_name: Option<&'static str>,
    pub key: &'static [&'static str],
    pub heading: &'static str,
    pub help: &'static str,
}

impl Flag {
    /// Whether it gives entries of a table, as `NAME=VALUE` with commas between them.
    pub fn is_table(&self) -> bool {
        self.value_name.is_some_and(|name| name.contains('='))
    }
}

/// A flag's value, from the command line or from its variable.
pub struct FlagValue {
    pub flag: &'static Flag,
    pub value: String,
    pub from_variable: bool,
}

pub const FLAGS: &[Flag] = &[
    Flag {
        name: "upstream",
        variable: "STREAMTAP_UPSTREAM",
        value_name: Some("URL"),
        key: &["proxy", "upstream"],
        heading: "Traffic",
        help: "The model server's URL, such as localhost:8000 or https://api.example.com",
    },
    Flag {
        name: "listen",
        variable: "STREAMTAP_LISTEN",
        value_name: Some("ADDR"),
        key: &["proxy", "listen"],
        heading: "Traffic",
        help: "The address to listen on. Use :8400 for every interface, or port 0 for a free port \
               [default: 127.0.0.1:8400]",
    },
    Flag {
        name: "preserve-host",
        variable: "STREAMTAP_PRESERVE_HOST",
        value_name: None,
        key: &["proxy", "preserve_host"],
        heading: "Traffic",
        help: "Forward the client's Host header instead of sending the upstream's host name",
    },
    Flag {
        name: "propagate-trace",
        variable: "STREAMTAP_PROPAGATE_TRACE",
        value_name: None,
        key: &["proxy", "propagate_trace"],
        heading: "Traffic",
        help: "Send a traceparent header, so that the server's spans nest under the proxy's span",
    },
    Flag {
        name: "relay",
        variable: "STREAMTAP_RELAY",
        value_name: Some("on|off"),
        key: &["proxy", "relay"],
        heading: "Traffic",
        help: "Use the fast path for streamed responses. Turn it off to rule it out as the cause \
               of a problem [default: on]",
    },
    Flag {
        name: "admin-listen",
        variable: "STREAMTAP_ADMIN_LISTEN",
        value_name: Some("ADDR"),
        key: &["admin_listen"],
        heading: "Measurements",
        help: "The address that serves the live page, /metrics, /healthz and /readyz, or `off` \
               [default: 127.0.0.1:8401]",
    },
    Flag {
        name: "log",
        variable: "STREAMTAP_LOG",
        value_name: Some("FILE"),
        key: &["log", "file"],
        heading: "Measurements",
        help: "Append one JSON record per request to this file. Use - for stdout",
    },
    Flag {
        name: "engine-metrics",
        variable: "STREAMTAP_ENGINE_METRICS",
        value_name: None,
        key: &["proxy", "engine_metrics"],
        heading: "Measurements",
        help: "Read the engine's own state once a second while requests are open: its queue, its \
               KV cache and its preemptions",
    },
    Flag {
        name: "label",
        variable: "STREAMTAP_LABEL",
        value_name: Some("NAME=HEADER"),
        key: &["labels"],
        heading: "Measurements",
        help: "Record a request header as a label, like team=x-team. Repeat it for more",
    },
    Flag {
        name: "otlp-endpoint",
        variable: "STREAMTAP_OTLP_ENDPOINT",
        value_name: Some("URL"),
        key: &["otlp", "endpoint"],
        heading: "Measurements",
        help: "Send spans and metrics to this OTLP base URL. The OTEL_* variables also work",
    },
    Flag {
        name: "otlp-protocol",
        variable: "STREAMTAP_OTLP_PROTOCOL",
        value_name: Some("PROTOCOL"),
        key: &["otlp", "protocol"],
        heading: "Measurements",
        help: "The OTLP protocol: http/protobuf, http/json or grpc \
               [default: grpc on port 4317, otherwise http/protobuf]",
    },
    Flag {
        name: "timing-only",
        variable: "STREAMTAP_TIMING_ONLY",
        value_name: None,
        key: &["traces", "timing_only"],
        heading: "Measurements",
        help: "Do not mark spans as model calls. Use this if the application reports its own",
    },
    Flag {
        name: "tokenizer",
        variable: "STREAMTAP_TOKENIZER",
        value_name: Some("FILE"),
        key: &["measure", "tokenizer"],
        heading: "Measurements",
        help: "Count output tokens with this tokenizer.json when the server reports no count",
    },
    Flag {
        name: "provider",
        variable: "STREAMTAP_PROVIDER",
        value_name: Some("NAME"),
        key: &["proxy", "provider"],
        heading: "Measurements",
        help: "The provider's name in spans and metrics [default: from the upstream or the API]",
    },
    Flag {
        name: "instance",
        variable: "STREAMTAP_INSTANCE",
        value_name: Some("NAME"),
        key: &["instance"],
        heading: "Measurements",
        help: "This replica's name in records and telemetry [default: the host name]",
    },
    Flag {
        name: "quiet",
        variable: "STREAMTAP_QUIET",
        value_name: None,
        key: &["quiet"],
        heading: "Process",
        help: "Do not print a line for each request",
    },
    Flag {
        name: "log-level",
        variable: "STREAMTAP_LOG_LEVEL",
        value_name: Some("LEVEL"),
        key: &["log_level"],
        heading: "Process",
        help: "How much to print on stderr: error, warn, info or debug [default: info]",
    },
    Flag {
        name: "diagnostics",
        variable: "STREAMTAP_DIAGNOSTICS",
        value_name: Some("FORMAT"),
        key: &["diagnostics"],
        heading: "Process",
        help: "The format of the messages on stderr: text or json [default: text]",
    },
    Flag {
        name: "threads",
        variable: "STREAMTAP_THREADS",
        value_name: Some("N"),
        key: &["threads"],
        heading: "Process",
        help: "The number of forwarding threads [default: the usable cores, at most 4]",
    },
    Flag {
        name: "reuse-port",
        variable: "STREAMTAP_REUSE_PORT",
        value_name: None,
        key: &["reuse_port"],
        heading: "Process",
        help: "Let a new process bind the same addresses while this one drains",
    },
    Flag {
        name: "shutdown-delay",
        variable: "STREAMTAP_SHUTDOWN_DELAY",
        value_name: Some("TIME"),
        key: &["shutdown", "delay"],
        heading: "Process",
        help: "How long to keep accepting connections after SIGTERM, while /readyz fails \
               [default: 0s]",
    },
    Flag {
        name: "drain",
        variable: "STREAMTAP_DRAIN",
        value_name: Some("TIME"),
        key: &["shutdown", "drain"],
        heading: "Process",
        help: "How long requests in flight may take to finish at shutdown [default: 10m]",
    },
];

pub fn layer(flags: &[FlagValue], problems: &mut Vec<Problem>) -> NodeTable {
    let mut table = NodeTable::new();
    for FlagValue { flag, value, from_variable } in flags {
        let origin =
            if *from_variable { Origin::Variable(flag.variable) } else { Origin::Flag(flag.name) };
        if *from_variable && value.trim().is_empty() {
            continue;
        }
        if !flag.is_table() {
            insert(&mut table, flag.key, Node::new(value, origin));
            continue;
        }
        for entry in value.split(',') {
            match entry.split_once('=') {
                Some((name, value)) => {
                    let key = [flag.key, &[name.trim()]].concat();
                    insert(&mut table, &key, Node::new(value, origin.clone()));
                }
                None => {
                    let form = flag.value_name.unwrap_or_default();
                    problems.push(origin.error(format!("write it as {form}")));
                }
            }
        }
    }
    table
}

/// Moves top-level keys that are spelled like a flag, such as `otlp_endpoint`, to a layer of
/// their own in which they stand where that flag's key does.
pub fn take_shorthands(file: &mut NodeTable, problems: &mut Vec<Problem>) -> NodeTable {
    let mut shorthands = NodeTable::new();
    for flag in FLAGS {
        let name = flag.name.replace('-', "_");
        let &[table, key] = flag.key else { continue };
        if !matches!(file.get(&name), Some(Node { value: Value::Text(_), .. })) {
            continue;
        }
        let Some(node) = file.remove(&name) else { continue };
        let clashes = file.get(table).is_some_and(|long| match &long.value {
            Value::Table(long) => long.contains_key(key),
            Value::List(_) => matches!(key, "upstream" | "listen"),
            Value::Text(_) => false,
        });
        if clashes {
            let header = if table == "proxy" { "[proxy]" } else { table };
            problems.push(node.origin.error(format!("set `{name}` only as `{key}` in [{header}]")));
        } else {
            insert(&mut shorthands, flag.key, node);
        }
    }
    shorthands
}
