//! `streamtap run`.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::ValueHint;

use super::options::{ProgramOptions, variables};
use super::summary::Shared;
use super::{CommandResult, EXIT_USAGE, FLUSH_TIMEOUT, fail, resolve, start};
use crate::config::{LoadMode, Log, Proxy, Settings, UpstreamUrl};
use crate::live::LiveRequests;
use crate::logging;
use crate::program::{Environment, Inheritance, Redirection, supervise};
use crate::report::ProgramSummary;
use crate::server::{Extras, Role};
use crate::text::printable;

/// As shells have them.
const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

/// The program's connections close with it. Only a process that it left behind can need this.
const DRAIN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct RunArgs {
    /// Send all of the program's requests to this server [default: where they would have gone]
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    #[command(flatten)]
    options: ProgramOptions,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(RunArgs { upstream, options, command }: RunArgs) -> CommandResult<ExitCode> {
    let (mut settings, _) = resolve(options.sources(LoadMode::Run))?;
    let refuse = |why: &str| {
        tracing::error!("{why}");
        ExitCode::from(EXIT_USAGE)
    };
    if settings.telemetry.log == Some(Log::Stdout) {
        return Err(refuse("--log: stdout is the program's; name a file"));
    }
    let environment = Environment::current(variables(), &command);
    let redirection = match upstream.map(|url| url.parse::<UpstreamUrl>()) {
        None => Redirection::as_configured(&environment),
        Some(Ok(upstream)) => Redirection::all_to(&upstream, &environment),
        Some(Err(error)) => return Err(refuse(&format!("--upstream: {error}"))),
    };
    adjust(&mut settings, &redirection);
    let color = settings.telemetry.console.color;

    let summary = Shared::<ProgramSummary>::default();
    let extras = Extras { sinks: vec![summary.sink(ProgramSummary::add)], role: Role::Companion };
    let inheritance = Inheritance::current();
    let server = start(settings, extras)?;
    let live = server.live();
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).envs(redirection.variables(server.proxy_addrs(), &environment));

    let silence = logging::hold();
    let child = inheritance.spawn(&mut program).map_err(|error| cannot_run(&command[0], &error))?;
    let mut ending = None;
    let ended = async {
        ending = tokio::task::spawn_blocking(move || supervise(child)).await.ok();
    };
    server.run(ended, || drop(silence));

    let report = summary.take().render(color);
    logging::print(&report.unwrap_or_else(|| why_nothing_was_seen(&redirection, &live)));
    redirection.left_alone.iter().for_each(|why| logging::print(&format!("  {why}")));
    logging::flush(FLUSH_TIMEOUT);
    let ending = ending.unwrap_or_else(|| Err(ErrorKind::Interrupted.into()));
    Ok(ending.map_err(|error| fail("wait for the program", &error))?.exit())
}

fn adjust(settings: &mut Settings, redirection: &Redirection) {
    let proxy = |(name, upstream): &(String, UpstreamUrl)| Proxy {
        name: name.as_str().into(),
        listen: (Ipv4Addr::LOCALHOST, 0).into(),
        ..Proxy::new(upstream.clone())
    };
    settings.proxies = redirection.upstreams.iter().map(proxy).collect();
    settings.threads = 1;
    settings.shutdown.drain = DRAIN;
    settings.telemetry.console.quiet = true;
    // A program in a debugger may hold a connection for as long as it likes.
    (settings.timeouts.request_body, settings.timeouts.send) = (None, None);
}

fn cannot_run(program: &OsString, error: &io::Error) -> ExitCode {
    let program = program.to_string_lossy();
    if error.kind() == ErrorKind::NotFound {
        tracing::error!("there is no program named {}", printable(&program));
        return EXIT_NOT_FOUND.into();
    }
    tracing::error!("cannot run {}: {error}", printable(&program));
    EXIT_CANNOT_RUN.into()
}

fn why_nothing_was_seen(redirection: &Redirection, live: &LiveRequests) -> String {
    let mut reasons = Vec::new();
    reasons.extend(live.unmeasured.snapshot().iter().map(|it| {
        format!("POST {} was forwarded, but is no API that streamtap knows.", printable(&it.path))
    }));
    reasons.push(
        "The program may take its base URL from its code or a configuration file. Remove it \
         there and give it as --upstream URL, or point it at `streamtap serve`."
            .into(),
    );
    let names = Vec::from_iter(redirection.names()).join(", ");
    reasons.extend((!names.is_empty()).then(|| {
        format!("It may read none of {names}, or run in a container or a daemon that lacks them.")
    }));
    format!("\nstreamtap saw no request to a model.\n  {}", reasons.join("\n  "))
}
