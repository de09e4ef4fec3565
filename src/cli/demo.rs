//! `streamtap demo`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SetOnce;

use clap::error::ErrorKind;

use super::summary::Shared;
use super::{CommandResult, ConfigOptions, fail, resolve, start};
use crate::config::LoadMode;
use crate::demo::{self, TrafficGenerator};
use crate::logging;
use crate::report::RunningSummary;
use crate::server::{Extras, Role};

#[derive(clap::Args)]
#[command(mut_arg("upstream", |arg| arg.hide(true)))]
#[command(mut_arg("drain", |arg| arg.help("How long requests in flight may take to finish, at most 1s")))]
pub struct DemoArgs {
    /// Stop after this long, like 30s or 5m [default: run until Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = seconds_or_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    options: ConfigOptions,
}

fn seconds_or_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text);
    let duration = duration.or_else(|_| humantime::parse_duration(&format!("{text}s")));
    duration.map_err(|_| "write a duration like 30s or 5m")
}

pub fn run(DemoArgs { duration, options }: DemoArgs) -> CommandResult {
    if options.was_on_command_line("upstream") {
        let why = "the demo has its own upstream; use `streamtap serve --upstream URL` for yours\n";
        clap::Error::raw(ErrorKind::ArgumentConflict, why).exit();
    }
    let simulating = |error| fail("start the simulation", &error);
    let model_server = demo::start_model_server().map_err(simulating)?;
    let upstream = model_server.url().parse().map_err(io::Error::other).map_err(simulating)?;
    let (mut settings, _) = resolve(options.sources(LoadMode::Demo(upstream)))?;
    demo::adjust_settings(&mut settings);
    let (stall, color) = (settings.measure.stall, settings.telemetry.console.color);

    let summary = Shared::default();
    let sinks = vec![summary.sink(RunningSummary::add)];
    let server = start(settings, Extras { sinks, role: Role::Demo })?;
    let live = server.live();
    let proxy = TrafficGenerator::client_address(server.proxy_addrs()[0]);
    logging::print(&demo::welcome_message(proxy, duration));

    let stop = Arc::new(SetOnce::new());
    TrafficGenerator { proxy, stall, duration }.start(stop.clone()).map_err(simulating)?;
    let time_is_up = async { tokio::time::sleep(duration.unwrap_or(Duration::MAX)).await };
    server.run(time_is_up, || drop(stop.set(())));
    let summary = summary.render("Summary of the simulated traffic", &live, color);
    logging::print(&format!("\n{}\n{}", summary.unwrap_or_default(), demo::NEXT_STEPS));
    Ok(())
}
