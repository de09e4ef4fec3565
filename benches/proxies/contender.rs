//! Starts each proxy as its own manual advises for streaming, on one thread.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{self, Process};
use crate::profile::{ClientProtocol, LoadProfile, MODEL};
use crate::socket::identity_pem;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Direct,
    Nginx,
    HaProxy,
    VllmRouter,
    Smg,
    LiteLlm,
    Streamtap,
    /// streamtap with `kernel_timestamps = false`.
    UserClock,
    /// The streamtap at this path.
    OtherBuild(&'static str),
}

pub struct RunningProxy {
    pub address: SocketAddr,
    pub process: Option<Process>,
    pub admin: Option<SocketAddr>,
}

impl RunningProxy {
    pub fn figure(&self, read: impl FnOnce(&Process) -> f64) -> f64 {
        self.process.as_ref().map_or(f64::NAN, read)
    }
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Nginx => "nginx",
            Self::HaProxy => "haproxy",
            Self::VllmRouter => "vllm-router",
            Self::Smg => "smg",
            Self::LiteLlm => "litellm",
            Self::Streamtap => "streamtap",
            Self::UserClock => "streamtap, no stamps",
            Self::OtherBuild(path) => path.rsplit('/').next().unwrap(),
        }
    }

    pub fn is_installed(self) -> bool {
        self == Self::Direct || self.program().is_some()
    }

    fn program(self) -> Option<PathBuf> {
        match self {
            Self::Streamtap | Self::UserClock => Some(common::binary().into()),
            Self::OtherBuild(path) => Some(path.into()),
            _ => {
                let path = std::env::var_os("PATH").unwrap_or_default();
                let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
                folders.map(|folder| folder.join(self.name())).find(|program| program.exists())
            }
        }
    }

    /// `server` is both the upstream and the OTLP collector.
    pub fn start(self, server: SocketAddr, profile: LoadProfile, dir: &Path) -> RunningProxy {
        let Some(program) = self.program().filter(|_| self != Self::Direct) else {
            return RunningProxy { address: server, process: None, admin: None };
        };
        let (pem, stderr) = (dir.join("identity.pem"), dir.join("stderr"));
        fs::write(&pem, identity_pem()).unwrap();
        let tls = pem.to_str().filter(|_| profile.protocol == ClientProtocol::Http1OverTls);
        let [free, spare] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [free, spare] = [free, spare].map(|it| it.local_addr().unwrap());
        let config = |text: String| {
            fs::write(dir.join("config"), text).unwrap();
            dir.join("config")
        };
        let listen = ["--host", "127.0.0.1", "--port", &free.port().to_string()];
        let mut command = Command::new(program);
        let is_streamtap = matches!(self, Self::Streamtap | Self::UserClock | Self::OtherBuild(_));
        match self {
            Self::Nginx => command
                .args(["-e", "stderr", "-c"])
                .arg(config(nginx(free, server, profile, tls, dir))),
            Self::HaProxy => {
                command.args(["-db", "-f"]).arg(config(haproxy(free, server, profile, tls)))
            }
            Self::VllmRouter => command.args(listen).args(router_flags(server, spare)),
            Self::Smg => command
                .args(["launch", "--disable-tokenizer-autoload"])
                .args(listen)
                .args(router_flags(server, spare)),
            Self::LiteLlm => command
                .env("LITELLM_MASTER_KEY", "sk-none")
                // Without it, it downloads a price list.
                .env("LITELLM_LOCAL_MODEL_COST_MAP", "True")
                .args(listen)
                .arg("--config")
                .arg(config(litellm(server))),
            _ => command.args(["serve", "--config"]).arg(config(streamtap(
                server,
                tls,
                self != Self::UserClock,
            ))),
        };
        let process = Some(Process::spawn(&mut command, &stderr));
        if !is_streamtap {
            return RunningProxy { address: free, process, admin: None };
        }
        let [address, admin] = common::addresses(&stderr);
        RunningProxy { address, process, admin: Some(admin) }
    }

    pub fn is_ready(self, address: SocketAddr) -> bool {
        let Ok(mut tcp) = TcpStream::connect(address) else { return false };
        // A router listens before it knows its upstream.
        if !matches!(self, Self::VllmRouter | Self::Smg) {
            return true;
        }
        let mut status = [0; 12];
        let asked = tcp.write_all(b"GET /readiness HTTP/1.1\r\nHost: localhost\r\n\r\n");
        asked.and_then(|()| tcp.read_exact(&mut status)).is_ok() && status.ends_with(b"200")
    }
}

fn router_flags(server: SocketAddr, metrics: SocketAddr) -> Vec<String> {
    let flags = format!(
        "--worker-urls http://{server} --policy round_robin --log-level error \
        --worker-startup-check-interval 1 --prometheus-host 127.0.0.1 --prometheus-port {}",
        metrics.port()
    );
    flags.split(' ').map(String::from).collect()
}

fn litellm(server: SocketAddr) -> String {
    let upstream = serde_json::json!({
        "model": format!("openai/{MODEL}"), "api_base": format!("http://{server}/v1"), "api_key": "none",
    });
    serde_json::json!({"model_list": [{"model_name": MODEL, "litellm_params": upstream}]})
        .to_string()
}

fn nginx(
    listen: SocketAddr,
    server: SocketAddr,
    LoadProfile { streams, protocol, .. }: LoadProfile,
    tls: Option<&str>,
    dir: &Path,
) -> String {
    let tls = tls.map_or(String::new(), |pem| {
        format!("ssl; ssl_protocols TLSv1.3; ssl_certificate {pem}; ssl_certificate_key {pem}")
    });
    let http2 = if protocol == ClientProtocol::Http2 { "http2" } else { "" };
    // nginx closes idle connections once it has less than a sixteenth to spare.
    let (connections, dir) = (3 * streams, dir.display());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path {dir};")).join(" ");
    format!(
        "daemon off; master_process off; pid {dir}/pid;
        events {{ worker_connections {connections}; }}
        http {{
            access_log off; keepalive_requests 1000000; client_max_body_size 0; {temporary}
            upstream model {{ server {server}; keepalive {streams}; keepalive_requests 1000000; }}
            server {{
                listen {listen} backlog=8192 {http2} {tls};
                location / {{
                    proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection '';
                    proxy_buffering off; proxy_request_buffering off;
                }}
            }}
        }}"
    )
}

fn haproxy(
    listen: SocketAddr,
    server: SocketAddr,
    profile: LoadProfile,
    tls: Option<&str>,
) -> String {
    let tls = tls.map_or(String::new(), |pem| format!("ssl crt {pem}"));
    let http2 = if profile.protocol == ClientProtocol::Http2 { "proto h2" } else { "" };
    let connections = profile.streams + 100;
    format!(
        "global\n nbthread 1\n maxconn {connections}\n\
        listen model\n mode http\n bind {listen} {http2} {tls}\n option http-no-delay\n http-reuse always\n \
        timeout connect 10s\n timeout client 60s\n timeout server 60s\n server model {server}\n"
    )
}

/// Everything is on: the log, the console's lines, `/metrics`, the live page and OTLP.
fn streamtap(server: SocketAddr, tls: Option<&str>, kernel_timestamps: bool) -> String {
    let tls =
        tls.map_or(String::new(), |pem| format!("[proxy.tls]\ncert = '{pem}'\nkey = '{pem}'\n"));
    format!(
        "threads = 1\nadmin_listen = '127.0.0.1:0'\n\
        [[proxy]]\nlisten = '127.0.0.1:0'\nupstream = '{server}'\n{tls}\
        [log]\nfile = 'requests.jsonl'\n[otlp]\nendpoint = 'http://{server}'\n\
        [measure]\nkernel_timestamps = {kernel_timestamps}\n[shutdown]\ndrain = '10ms'\n"
    )
}
