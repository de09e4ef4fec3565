//! A transparent measuring reverse proxy for LLM inference.
//!
//! streamtap is a program first. Its stable interfaces are the command line, the configuration
//! file, the request log and the telemetry names.

mod admin;
mod analysis;
mod batch_queue;
mod cli;
mod config;
mod demo;
mod diagnosis;
mod dialect;
mod digest;
mod exchange;
mod heap;
mod lag;
mod line_writer;
mod live;
mod logging;
mod measure;
mod net;
mod polling;
mod program;
mod proxy;
mod record;
mod report;
mod secrets;
mod server;
mod simulate;
mod stats;
mod tap;
mod telemetry;
mod text;
mod throttle;
mod tokenizer;
mod top;

/// Runs the `streamtap` program with this process's arguments and environment.
pub fn run() -> std::process::ExitCode {
    cli::run()
}

/// The insides, for this crate's own tests, benchmarks and fuzz targets.
///
/// Nothing here is stable: any release may change or remove it.
#[doc(hidden)]
pub mod unstable {
    macro_rules! expose {
        ($module:ident) => {
            pub mod $module {
                pub use crate::$module::*;
            }
        };
    }

    expose!(analysis);
    expose!(config);
    expose!(digest);
    expose!(exchange);
    expose!(telemetry);
    expose!(measure);
    expose!(net);
    expose!(proxy);
    expose!(record);
    expose!(report);
    expose!(simulate);
    expose!(tap);
    expose!(tokenizer);

    pub use crate::dialect::PromptReader;
}
