//! Says what a replay trace holds, what it lacks, and how to replay it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::replay::{Estimation, MAX_REQUESTS, Omission, Replay};
use crate::report::diagnostic::print_diagnostic;
use crate::report::selection::option;
use crate::stats::units::{count, counted, percent};
use crate::text::printable;

/// Rounding to blocks is worth a warning when it loses this share of the input.
const NOTABLE_LOSS: f64 = 0.05;

/// What a format adds to the summary.
pub struct Instructions {
    pub input_file: PathBuf,
    /// aiperf's flags for the format.
    pub flags: String,
    pub warnings: Vec<String>,
    pub takes_any_block_size: bool,
}

pub fn print(replay: &Replay, instructions: Instructions, tokenizer: Option<&str>) {
    let (mut requests, mut input, mut shared, mut streamed) = (0, 0.0, 0.0, false);
    for (request, prompt) in replay.requests() {
        requests += 1;
        input += f64::from(request.input);
        shared += f64::from(replay.tree.shared_blocks(prompt)) * f64::from(replay.block_size);
        streamed |= request.streamed;
    }
    let (in_blocks, in_tokens) = (shared / input, replay.shared_tokens as f64 / input);
    let busiest = replay.models.iter().max_by_key(|model| model.requests);
    let model = busiest.map_or("", |model| &model.name);

    let mut warnings = instructions.warnings;
    warnings.extend(replay.estimations.iter().filter_map(|(&kind, &n)| prefix_warning(kind, n)));
    if in_tokens - in_blocks >= NOTABLE_LOSS && instructions.takes_any_block_size {
        warnings.push(format!(
            "{} of the input is shared, but only {} in whole blocks of {} tokens; use a smaller --block-size",
            percent(in_tokens),
            percent(in_blocks),
            replay.block_size
        ));
    }
    if replay.models.len() > 1 {
        warnings.push(format!(
            "the requests are for {} models, and the command below sends them all to {model}; \
             export each with --where model=NAME",
            replay.models.len()
        ));
    }
    warnings.iter().for_each(|warning| print_diagnostic("warning", warning));

    let mut lines = vec![format!(
        "Exported {} and left out {}. An estimated {} of their input repeats an earlier prompt.",
        counted(requests, "request"),
        count(replay.omissions.values().sum()),
        percent(in_blocks)
    )];
    lines.extend(left_out(replay));
    lines.extend(replay.estimations.iter().filter_map(|(&kind, &n)| length_estimate(kind, n)));
    lines
        .push("To replay it, point --url at a streamtap in front of the server under test.".into());
    if tokenizer.is_none() {
        let advice = "If the model's name is not a Hugging Face repository, export again with \
                      --tokenizer and one, or a directory.";
        lines.push(advice.into());
    }
    let (preparation, tokenizer) = tokenizer_options(tokenizer, model);
    lines.push(format!(
        "  {preparation}aiperf profile {}{tokenizer} --url http://127.0.0.1:8400 --endpoint-type chat{} {} {} \
         --extra-inputs ignore_eos:true --use-legacy-max-tokens --use-server-token-count \
         --no-gpu-telemetry --no-server-metrics",
        option("--model", model),
        if streamed { " --streaming" } else { "" },
        option("--input-file", instructions.input_file.display()),
        instructions.flags
    ));
    for line in lines {
        // With stderr gone, there is nowhere left to say so.
        let _ = writeln!(io::stderr(), "{}", printable(&line));
    }
}

/// What goes before the command, and its option. aiperf 0.13 takes a directory for fewer than ten
/// requests only, so a directory is linked into a cache of its own under a repository's name.
fn tokenizer_options(tokenizer: Option<&str>, model: &str) -> (String, String) {
    let path = Path::new(tokenizer.unwrap_or(model)).canonicalize().ok();
    let Some(directory) = path.filter(|path| path.is_dir()) else {
        let flag = tokenizer.map(|name| format!(" {}", option("--tokenizer", name)));
        return (String::new(), flag.unwrap_or_default());
    };
    let preparation = format!(
        "hub=$(mktemp -d) && repo=$hub/models--local--tokenizer && \
         mkdir -p \"$repo/refs\" \"$repo/snapshots\" && printf local >\"$repo/refs/main\" && \
         ln {} \"$repo/snapshots/local\" && HF_HUB_CACHE=$hub HF_HUB_OFFLINE=1 ",
        option("-s", directory.display())
    );
    (preparation, " --tokenizer local/tokenizer".into())
}

pub fn left_out(replay: &Replay) -> Vec<String> {
    let lines = replay.omissions.iter().map(|(omission, &requests)| {
        let reason = match omission {
            Omission::NoGeneration => {
                "with no generated text: embeddings, reranking, audio, images or background jobs"
                    .into()
            }
            Omission::NotAccepted => "that the server refused, redirected or never received".into(),
            Omission::ImplausibleLength => "with an implausibly large token count".into(),
            Omission::OverLimit => {
                format!("over the limit of {}; use --since and --until", count(MAX_REQUESTS as u64))
            }
        };
        format!("Left out {} {reason}.", counted(requests, "request"))
    });
    lines.collect()
}

fn length_estimate(kind: Estimation, requests: u64) -> Option<String> {
    let (length, method) = match kind {
        Estimation::InputFromBytes => {
            ("input", "from the body's size, since the server gave no count")
        }
        Estimation::OutputCountedByProxy => {
            ("output", "from streamtap's own count, since the server gave none")
        }
        Estimation::OutputFromMean => ("output", "as the model's mean, since there is no count"),
        Estimation::NoOutput => ("output", "as one token, since the request ended with none"),
        Estimation::PrefixFromCachedCount | Estimation::PrefixUnknown => return None,
    };
    Some(format!("Estimated the {length} length of {} {method}.", counted(requests, "request")))
}

fn prefix_warning(kind: Estimation, requests: u64) -> Option<String> {
    let effect = match kind {
        Estimation::PrefixFromCachedCount => {
            "the shared prefixes are estimated from the server's cached counts"
        }
        Estimation::PrefixUnknown => {
            "with no cached count either, the replay treats those prompts as new"
        }
        _ => return None,
    };
    Some(format!(
        "no prefix was recorded for {}, as in logs from older releases; {effect}",
        counted(requests, "request")
    ))
}
