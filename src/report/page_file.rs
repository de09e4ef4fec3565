//! Keeps an earlier `--html` page from outliving a report that failed.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::render::html;

/// Writes a page that says why there is no report. It replaces only a page, since a failure may
/// come from a wrong name.
pub fn write_failure(path: &Path, why: &str) {
    let mut start = Vec::new();
    let is_page = path.is_file()
        && File::open(path).and_then(|file| file.take(16).read_to_end(&mut start)).is_ok()
        && start.trim_ascii().first().is_none_or(|&byte| byte == b'<');
    let has_page_name = path.extension().is_some_and(|it| it == "html" || it == "htm");
    let is_replaceable = is_page || has_page_name && !super::log::is_log(path);
    if is_replaceable && (path.is_file() || !path.exists()) {
        // The failure itself is reported elsewhere.
        fs::write(path, html::failure(why)).ok();
    }
}

/// For a command line that could not be parsed.
pub fn write_usage_failure(arguments: &[OsString], why: &str) {
    let arguments = Vec::from_iter(arguments.iter().map(|it| it.to_string_lossy()));
    if arguments.get(1).is_some_and(|command| command == "report") {
        let apart = arguments.windows(2).filter(|it| it[0] == "--html").map(|it| &*it[1]);
        let joined = arguments.iter().filter_map(|it| it.strip_prefix("--html="));
        apart.chain(joined).map(PathBuf::from).for_each(|path| write_failure(&path, why));
    }
}
