//! Finds the variables for which a program has values of its own, in a `.env` file or in its script.
//! It would drop those for a variable that streamtap set, and so change its server.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Files with these endings only show what a `.env` file could hold.
const EXAMPLES: [&str; 4] = ["example", "sample", "template", "dist"];
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_FOLDER_ENTRIES: usize = 2000;

/// Libraries look upwards from the working folder or from the script, or are given a file.
pub fn names(command: &[OsString], wanted: &[&'static str]) -> BTreeSet<&'static str> {
    let arguments = Vec::from_iter(command.iter().map(|argument| argument.to_string_lossy()));
    let values = arguments.iter().map(|it| Path::new(it.rsplit('=').next().unwrap_or_default()));
    let named = BTreeSet::from_iter(values.filter_map(|path| path.canonicalize().ok()));
    let here = std::env::current_dir().ok();
    let folders = BTreeSet::from_iter(named.iter().chain(&here).flat_map(|path| path.ancestors()));
    let dotenvs = folders.into_iter().flat_map(dotenv_files);
    let files = dotenvs.chain(named.iter().cloned()).filter(|path| path.is_file());
    let texts = files.map(|path| read(&path)).chain(arguments.iter().map(ToString::to_string));
    let found = texts.flat_map(|text| Vec::from_iter(wanted.iter().filter(|it| sets(&text, it))));
    found.copied().collect()
}

fn dotenv_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten().take(MAX_FOLDER_ENTRIES);
    let variants = entries.filter(|entry| {
        let name = entry.file_name();
        let ending = name.to_str().and_then(|name| name.strip_prefix(".env."));
        ending.is_some_and(|ending| !EXAMPLES.contains(&ending))
    });
    variants.map(|entry| entry.path()).chain([folder.join(".env")])
}

fn read(file: &Path) -> String {
    let mut bytes = Vec::new();
    File::open(file).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)).ok();
    // A compiled program holds its SDK's names and defaults, which are no settings.
    if bytes.contains(&0) { String::new() } else { String::from_utf8_lossy(&bytes).into() }
}

/// Whether a line assigns the variable, or gives a URL to use without it.
fn sets(text: &str, name: &str) -> bool {
    text.lines().filter_map(|line| line.split_once(name)).any(|(before, after)| {
        let is_comment = before.trim_start_matches('\u{FEFF}').trim_start().starts_with('#');
        !is_comment && (after.trim_start().starts_with('=') || after.contains("://"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_above_the_script_an_argument_and_the_script_itself_are_searched() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        std::fs::create_dir(path("app")).unwrap();
        for (name, text) in [
            ("app/main.py", "a = getenv('X_FALLBACK', 'http://gpu')\nb = environ['X_READ']"),
            (".env", "\u{FEFF}X_FIRST=1\r\n export X_SECOND = a=b\r\n# X_OLD=1"),
            (".env.development", "X_VARIANT=1"),
            (".env.example", "X_SHOWN=1"),
            ("prod.env", "X_GIVEN=3"),
        ] {
            std::fs::write(path(name), text).unwrap();
        }
        let set = ["X_FALLBACK", "X_FIRST", "X_GIVEN", "X_SECOND", "X_VARIANT"];
        let wanted = [&set[..], &["X_OLD", "X_READ", "X_SHOWN"]].concat();
        let option = format!("--env-file={}", path("prod.env").display());
        let command = ["python".into(), option.into(), path("app/main.py").into()];
        assert_eq!(Vec::from_iter(names(&command, &wanted)), set);
    }
}
