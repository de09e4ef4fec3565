//! The command line: one function per command.

mod demo;
mod examples;
mod options;
mod run;
mod summary;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use self::options::ConfigOptions;
use self::summary::Shared;
use crate::config::{self, Console, LoadMode, LoadedConfig, Settings, Severity, Sources};
use crate::logging;
use crate::report::{self, RunningSummary};
use crate::server::{self, Extras, Role, Server};
use crate::top::{self, AdminAddress};

/// The exit status for bad usage or configuration, as clap's own.
const EXIT_USAGE: u8 = 2;

/// A blocked stderr must not keep the process from ending.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// A transparent reverse proxy that measures LLM inference: time to first token, gaps between
/// tokens, reasoning time, stalls and token counts.
#[derive(Parser)]
#[command(name = "streamtap", version, after_help = examples::MAIN, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Proxy a model server and measure its traffic
    #[command(after_help = examples::SERVE)]
    Serve(ConfigOptions),
    /// Run one program, and say where the time of its model calls went
    #[command(after_help = examples::RUN)]
    Run(run::RunArgs),
    /// Watch a running proxy in the terminal
    Top {
        /// The proxy's admin address
        #[arg(value_name = "ADMIN_ADDRESS", default_value = "127.0.0.1:8401")]
        address: AdminAddress,
        /// Print the view once, as plain text
        #[arg(long)]
        once: bool,
    },
    /// Run the proxy with a simulated model server and traffic
    #[command(after_help = examples::DEMO)]
    Demo(demo::DemoArgs),
    Report(Box<report::ReportArgs>),
    Export(Box<report::ExportArgs>),
    WhatIf(Box<report::WhatIfArgs>),
    /// Validate a configuration and print the resolved settings
    #[command(after_help = examples::CHECK)]
    Check(ConfigOptions),
    /// Print a shell's completion script
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        shell: Shell,
    },
}

pub fn run() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() {
            report::write_usage_failure(&Vec::from_iter(std::env::args_os()), &error.to_string());
        }
        error.exit()
    });
    let result = match cli.command {
        Command::Serve(options) => serve(options),
        Command::Run(args) => run::run(args).and_then(Err),
        Command::Top { address, once } => top(&address, once),
        Command::Demo(args) => demo::run(args),
        Command::Report(args) => return report::run(*args),
        Command::Export(args) => return report::export(&args),
        Command::WhatIf(args) => return report::what_if(&args),
        Command::Check(options) => check(options),
        Command::Completions { shell } => completions(shell),
    };
    logging::flush(FLUSH_TIMEOUT);
    result.err().unwrap_or(ExitCode::SUCCESS)
}

/// The exit status of a failed command, whose cause has already been printed.
type CommandResult<T = ()> = Result<T, ExitCode>;

fn serve(options: ConfigOptions) -> CommandResult {
    let (settings, _) = resolve(options.sources(LoadMode::Serve))?;
    let (console, summary) = (settings.telemetry.console, Shared::default());
    let sinks = vec![summary.sink(RunningSummary::add)];
    let server = start(settings, Extras { sinks, role: Role::Service })?;
    let live = server.live();
    server.run(std::future::pending(), || {});
    if let Some(text) = summary.render("Summary", &live, console.color)
        && console.level >= tracing::Level::INFO
    {
        logging::print(&format!("\n{text}"));
    }
    Ok(())
}

fn top(address: &AdminAddress, once: bool) -> CommandResult {
    if once || !io::stdout().is_terminal() {
        return print(
            top::once(address).map_err(|error| fail("get the live view", &error))?.as_bytes(),
        );
    }
    top::watch(address).map_err(|error| fail("use the terminal", &error))
}

fn check(options: ConfigOptions) -> CommandResult {
    let (settings, listing) = resolve(options.sources(LoadMode::Check))?;
    let errors = server::check_files(&settings);
    errors.iter().for_each(|error| tracing::error!("{error}"));
    if !errors.is_empty() {
        return Err(EXIT_USAGE.into());
    }
    print(format!("# The configuration is valid.\n{listing}").as_bytes())
}

fn completions(shell: Shell) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "streamtap", &mut script);
    print(&script)
}

/// Returns the settings and their listing, after setting up stderr as they ask.
fn resolve(sources: Sources) -> CommandResult<(Settings, String)> {
    let LoadedConfig { settings, problems, console, listing, .. } = config::load(&sources);
    let console = Console { color: !console.json && stderr_has_color(), ..console };
    logging::init(console);
    for problem in &problems {
        match problem.severity {
            Severity::Warning => tracing::warn!("{problem}"),
            Severity::Error => tracing::error!("{problem}"),
        }
    }
    let mut settings = settings.ok_or(ExitCode::from(EXIT_USAGE))?;
    settings.telemetry.console = console;
    Ok((settings, listing))
}

fn start(settings: Settings, extras: Extras) -> CommandResult<Server> {
    Server::start(settings, extras).map_err(|error| {
        tracing::error!("{error}");
        error.exit_code().into()
    })
}

/// Reports a failure at run time, which may come before any settings.
fn fail(what: &str, error: &io::Error) -> ExitCode {
    logging::init(Console::default());
    tracing::error!("cannot {what}: {error}");
    ExitCode::FAILURE
}

/// Writes a command's result to stdout. A reader that has seen enough, like `head`, is no failure.
fn print(text: &[u8]) -> CommandResult {
    // So that warnings stand above the result.
    logging::flush(FLUSH_TIMEOUT);
    let mut stdout = io::stdout();
    match stdout.write_all(text).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(fail("write to stdout", &error))
        }
        _ => Ok(()),
    }
}

fn stderr_has_color() -> bool {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    variable("NO_COLOR").is_none()
        && (variable("CLICOLOR_FORCE").is_some_and(|force| force != "0")
            || io::stderr().is_terminal() && variable("TERM").is_none_or(|term| term != "dumb"))
}
