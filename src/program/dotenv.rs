//! Finds the variables that a program may yet load from a `.env` file.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const FILE_NAMES: [&str; 2] = [".env", ".env.local"];
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Libraries look upwards from the working folder or from the script, or are given a file.
pub fn names(command: &[OsString]) -> BTreeSet<String> {
    let arguments = command.iter().map(|argument| argument.to_string_lossy());
    let values = arguments.map(|it| PathBuf::from(it.rsplit('=').next().unwrap_or_default()));
    let mut files = BTreeSet::new();
    for path in values.chain([".".into()]).filter_map(|path| path.canonicalize().ok()) {
        files.extend(path.ancestors().flat_map(|folder| FILE_NAMES.map(|name| folder.join(name))));
        let is_named = path.file_name().is_some_and(|it| it.to_string_lossy().contains(".env"));
        files.extend(is_named.then_some(path));
    }
    files.iter().filter(|file| file.is_file()).flat_map(|file| names_in(file)).collect()
}

fn names_in(file: &Path) -> Vec<String> {
    let mut bytes = Vec::new();
    File::open(file).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)).ok();
    let text = String::from_utf8_lossy(&bytes);
    let assignments = text.lines().filter_map(|line| line.split_once('='));
    // The last word, since `export` or a byte order mark may come first.
    let name = |(left, _): (&str, &str)| {
        let word = left.trim_end().rsplit(|c: char| !c.is_ascii_graphic()).next();
        word.filter(|_| !left.contains('#')).map(String::from)
    };
    assignments.filter_map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_above_the_script_or_in_an_argument_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        std::fs::create_dir(path("app")).unwrap();
        std::fs::write(path("app/main.py"), "").unwrap();
        std::fs::write(path(".env"), "\u{FEFF}FIRST=1\r\n export SECOND = a=b\r\n# OLD=1").unwrap();
        std::fs::write(path("prod.env"), "THIRD=3").unwrap();
        let option = format!("--env-file={}", path("prod.env").display());
        let names = names(&["python".into(), option.into(), path("app/main.py").into()]);
        let found = ["FIRST", "SECOND", "THIRD", "OLD"].map(|name| names.contains(name));
        assert_eq!(found, [true, true, true, false]);
    }
}
