//! The command line, through the real binary.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use streamtap::unstable::config::FLAGS;

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command that ends by itself, with only the given variables.
pub fn run(args: &[&str], variables: &[(&str, &str)]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_streamtap"));
    let output = command.args(args).env_clear().envs(variables.iter().copied()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let status = output.status.code().unwrap();
    Ran { status, stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[test]
fn every_shipped_configuration_passes_check_with_nothing_else_present() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    let files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() >= 4);
    for file in files {
        let ran = run(&["check", "--config", file.to_str().unwrap()], &[]);
        assert_eq!(ran.status, 0, "{file:?}: {}", ran.stderr);
        assert!(ran.stdout.parse::<toml::Table>().unwrap().contains_key("proxy"));
    }
}

#[test]
fn a_flag_beats_its_variable_and_foreign_variables_are_ignored() {
    let variables = [
        ("STREAMTAP_UPSTREAM", "gpu:8000"),
        ("STREAMTAP_THREADS", "many"),
        ("STREAMTAP_QUIET", "1"),
        ("STREAMTAP_REUSE_PORT", "1"),
        ("STREAMTAP_CONFIG", ""),
        ("STREAMTAP_LISTEN", ""),
        ("STREAMTAP_PORT", "tcp://10.0.0.1:8400"),
    ];
    let ran = run(&["check", "--threads=2", "--threads", "3", "--quiet=false"], &variables);
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
    let settings: toml::Table = ran.stdout.parse().unwrap();
    assert_eq!(settings["proxy"][0]["upstream"].as_str(), Some("http://gpu:8000"));
    assert_eq!(settings["threads"].as_integer(), Some(3));
    assert_eq!([&settings["quiet"], &settings["reuse_port"]], [&false.into(), &true.into()]);
}

#[test]
fn a_bad_start_is_one_line_that_names_the_fix() {
    let serve = ["serve", "--listen=0", "--admin-listen=off", "--upstream=localhost:1"];
    for (flag, status, fix) in [
        ("--upstream=ftp://host", 2, "--upstream: the scheme must be http or https"),
        ("--upstream=8000", 2, "write it like http://localhost:8000"),
        ("--listen=everywhere", 2, "like 127.0.0.1:8400"),
        ("--otlp-endpoint=:4318", 2, "write it like http://localhost:4318"),
        ("--log=/no/such/folder/a.jsonl", 1, "give --log a file"),
        ("--tokenizer=/no/such.json", 2, "cannot read /no/such.json"),
        ("--config=/no/such.toml", 2, "cannot read the configuration file"),
    ] {
        let ran = run(&[&serve[..], &[flag]].concat(), &[]);
        assert_eq!((ran.status, ran.stderr.lines().count()), (status, 1), "{flag}: {}", ran.stderr);
        assert!(ran.stderr.starts_with("error: ") && ran.stderr.contains(fix), "{}", ran.stderr);
    }
}

#[test]
fn a_port_in_use_stops_serve_and_the_demo() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for command in ["serve", "demo"] {
        let args = [command, "--listen", &address, "--admin-listen=off"];
        let ran = run(&args, &[("STREAMTAP_UPSTREAM", "localhost:1")]);
        assert_eq!(ran.status, 1);
        assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
        assert!(ran.stderr.contains(&address) && ran.stderr.contains("--listen"), "{}", ran.stderr);
    }
}

#[test]
fn check_loads_the_files_that_are_there() {
    let not_a_tokenizer = concat!(env!("CARGO_MANIFEST_DIR"), "/LICENSE");
    let ran = run(&["check", "--upstream=h", "--tokenizer", not_a_tokenizer], &[]);
    assert_eq!((ran.status, ran.stdout.as_str()), (2, ""), "{}", ran.stderr);
    assert!(ran.stderr.contains("LICENSE"));
}

#[test]
fn errors_follow_the_diagnostics_format_and_the_colour_variables() {
    let ran = run(&["serve", "--diagnostics=json"], &[]);
    let message: Value = serde_json::from_str(&ran.stderr).unwrap();
    assert_eq!((ran.status, message["level"].as_str()), (2, Some("error")));

    let coloured = |variables| run(&["serve"], variables).stderr.contains('\x1b');
    assert!(!coloured(&[]));
    assert!(coloured(&[("CLICOLOR_FORCE", "1")]));
    assert!(!coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn help_completions_and_the_manual_name_every_flag() {
    let help = run(&["serve", "--help"], &[("STREAMTAP_UPSTREAM", "me:hunter2@host")]).stdout;
    assert!(help.contains("Examples:") && !help.contains("hunter2"));
    let completions = ["bash", "zsh", "fish"].map(|shell| run(&["completions", shell], &[]).stdout);
    let manual = include_str!("../../docs/reference.md");
    for flag in FLAGS {
        assert!(help.contains(flag.variable), "{}", flag.variable);
        assert!(completions.iter().all(|script| script.contains(flag.name)), "{}", flag.name);
        assert!(manual.contains(&format!("| `--{}", flag.name)), "{}", flag.name);
    }
    let version = run(&["--version"], &[]).stdout;
    assert_eq!(version, concat!("streamtap ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn bad_usage_exits_with_2() {
    for args in [
        &[][..],
        &["serve", "--upsteam=h"],
        &["check"],
        &["demo", "--upstream=h"],
        &["demo", "--duration=soon"],
    ] {
        let ran = run(args, &[]);
        assert_eq!((ran.status, ran.stdout.as_str()), (2, ""), "{args:?}");
    }
}

#[test]
fn labels_come_from_flags_and_replace_the_files() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[labels]\nteam = 'x-old'\nzone = 'x-zone'").unwrap();
    let check = ["check", "--upstream=gpu:8000", "--config", file.path().to_str().unwrap()];
    let flags = ["--label", "team=x-team", "--label=app = x-app,user=x-user"];
    let settings: toml::Table = run(&[&check[..], &flags].concat(), &[]).stdout.parse().unwrap();
    let expected = "app = 'x-app'\nteam = 'x-team'\nuser = 'x-user'\nzone = 'x-zone'";
    assert_eq!(settings["labels"].as_table(), Some(&expected.parse().unwrap()));

    let ran = run(&check, &[("STREAMTAP_LABEL", "team")]);
    assert_eq!(ran.status, 2);
    assert!(ran.stderr.contains("STREAMTAP_LABEL: write it as NAME=HEADER"), "{}", ran.stderr);
}
