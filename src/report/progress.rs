//! The progress of one pass over the logs.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It draws only when stderr is a terminal, and clears itself when dropped.
pub fn progress_bar(activity: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta}")
        .expect("the template is valid");
    let bar = ProgressBar::new(total).with_style(style).with_message(activity);
    bar.with_finish(ProgressFinish::AndClear)
}
