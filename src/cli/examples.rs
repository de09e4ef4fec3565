//! What each command's help ends with.

pub const MAIN: &str = "\
Examples:
  streamtap demo
  streamtap run -- python agent.py
  streamtap serve --upstream localhost:8000 --log requests.jsonl
  streamtap top
  streamtap report requests.jsonl

The exit status is 1 if streamtap fails while running or a report misses an objective, and 2 if the \
command line or the configuration is invalid.";

pub const SERVE: &str = "\
Flags take precedence over STREAMTAP_* variables, then OTEL_* variables, then the configuration file.

Examples:
  Run in front of vLLM. Clients then connect to http://127.0.0.1:8400/v1
    streamtap serve --upstream localhost:8000
  Write a request log, and send spans and metrics to a collector
    streamtap serve --upstream localhost:8000 --log requests.jsonl --otlp-endpoint localhost:4318
  Accept clients from other machines
    streamtap serve --upstream localhost:8000 --listen :8400 --quiet
  Read the settings from a file
    streamtap serve --config streamtap.toml";

pub const RUN: &str = "\
streamtap sets OPENAI_BASE_URL, ANTHROPIC_BASE_URL, OLLAMA_HOST and the like for the program, and \
forwards its requests to where they would have gone. It prints nothing until the program ends, and \
exits with the program's status.

Examples:
  streamtap run -- python agent.py
  streamtap run --upstream localhost:8000 --log requests.jsonl -- claude";

pub const DEMO: &str = "\
Examples:
  Run the demo, and open the live page at http://127.0.0.1:8401
    streamtap demo
  Try a telemetry backend
    streamtap demo --duration 30s --otlp-endpoint localhost:4318";

pub const CHECK: &str = "\
This command reads flags and variables as `serve` does, but opens no ports. A missing file or secret \
is only a warning, so you can check a configuration that is meant for another machine.

Example:
  streamtap check --config streamtap.toml";

pub const COMPLETIONS: &str = "\
Examples:
  source <(streamtap completions bash)
  streamtap completions fish > ~/.config/fish/completions/streamtap.fish";
