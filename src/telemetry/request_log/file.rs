//! The log as a file: appended to, rotated by size, and shared with a process that takes over.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use crate::config::Rotation;
use crate::line_writer::{Line, LineWriter, WriteError, lines_that_fit};
use crate::throttle::Throttle;

/// Another streamtap holds the lock for one write only. After these attempts, write without it.
const MAX_LOCK_ATTEMPTS: u32 = 50;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(2);

pub struct LogFile {
    path: PathBuf,
    rotation: Option<Rotation>,
    writer: LineWriter,
    /// A second handle, to look at the last byte. Pipes, devices and write-only files have none.
    reader: Option<File>,
}

impl LogFile {
    pub fn open(path: &Path, rotation: Option<Rotation>) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        let regular = file.metadata()?.is_file();
        Ok(Self {
            path: path.into(),
            rotation: rotation.filter(|_| regular),
            writer: LineWriter::new(file),
            reader: regular.then(|| File::open(path).ok()).flatten(),
        })
    }

    /// Keeps the current file if the path cannot be opened.
    pub fn reopen(&mut self) {
        if let Err(error) = self.try_reopen() {
            let path = self.path.display();
            tracing::warn!(
                "cannot reopen the request log {path}, so the old file stays in use: {error}"
            );
        }
    }

    pub fn append(
        &mut self,
        lines: &[Line],
        mut progress: impl FnMut(usize),
    ) -> Result<(), WriteError> {
        let mut rest = lines;
        while !rest.is_empty() {
            self.lock();
            let (now, later) = rest.split_at(self.rotate_if_full(rest));
            self.check_last_line();
            let outcome = self.writer.write(now, &mut progress);
            self.writer.output.unlock().ok();
            outcome
                .map_err(|failure| WriteError { lines: failure.lines + later.len(), ..failure })?;
            rest = later;
        }
        Ok(())
    }

    fn try_reopen(&mut self) -> io::Result<()> {
        *self = Self::open(&self.path, self.rotation)?;
        Ok(())
    }

    /// Keeps two processes from rotating at once, or mistaking the other's write for a partial line.
    fn lock(&self) {
        for _ in 0..MAX_LOCK_ATTEMPTS {
            match self.writer.output.try_lock() {
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_RETRY_DELAY),
                _ => return,
            }
        }
    }

    /// Rotates if the first line does not fit, and says how many lines to write now: at least one.
    fn rotate_if_full(&mut self, lines: &[Line]) -> usize {
        static THROTTLE: Throttle = Throttle::new(Duration::from_secs(60));
        let Some(rotation) = self.rotation else { return lines.len() };
        match self.remaining_capacity(lines[0].len() as u64, rotation) {
            Ok(room) => lines_that_fit(lines, room).max(1),
            Err(error) => {
                if THROTTLE.allow() {
                    let path = self.path.display();
                    tracing::warn!(
                        "cannot rotate the request log {path}, so it keeps growing: {error}"
                    );
                }
                lines.len()
            }
        }
    }

    fn remaining_capacity(&mut self, line: u64, rotation: Rotation) -> io::Result<u64> {
        let open = self.writer.output.metadata()?;
        let named = fs::metadata(&self.path).map(|file| (file.dev(), file.ino()));
        if named.ok() != Some((open.dev(), open.ino())) {
            // The other process has rotated it.
            self.try_reopen()?;
            self.lock();
        }
        if self.size() > 0 && self.size() + line > rotation.max_bytes {
            self.shift_files(rotation.keep)?;
            self.try_reopen()?;
            self.lock();
        }
        Ok(rotation.max_bytes.saturating_sub(self.size()))
    }

    fn shift_files(&self, keep: usize) -> io::Result<()> {
        if keep == 0 {
            return fs::remove_file(&self.path);
        }
        let older = |age: usize| self.path.with_added_extension(age.to_string());
        let first_free = (1..keep).find(|&age| !older(age).exists()).unwrap_or(keep);
        for age in (1..first_free).rev() {
            fs::rename(older(age), older(age + 1))?;
        }
        match fs::rename(&self.path, older(1)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// An earlier or concurrent process that crashed can have left half a line.
    fn check_last_line(&mut self) {
        let Some(reader) = &self.reader else { return };
        let mut last = [b'\n'];
        if let Some(offset) = self.size().checked_sub(1) {
            reader.read_at(&mut last, offset).ok();
        }
        self.writer.ends_mid_line = last != *b"\n";
    }

    fn size(&self) -> u64 {
        self.writer.output.metadata().map_or(0, |metadata| metadata.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(log: &mut LogFile, text: &str) {
        log.append(&Vec::from_iter(text.split_inclusive('\n').map(Line::from)), drop).unwrap();
    }

    /// The folder's files by name, as `name: content`.
    fn files(folder: &Path) -> Vec<String> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.unwrap();
            format!(
                "{}: {}",
                entry.file_name().display(),
                fs::read_to_string(entry.path()).unwrap()
            )
        };
        let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(describe).collect();
        files.sort();
        files
    }

    #[test]
    fn a_partial_last_line_is_ended_before_the_next_record() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        fs::write(&path, "one\ntw").unwrap();
        let mut log = LogFile::open(&path, None).unwrap();
        append(&mut log, "six\n");
        append(&mut log, "ten\n");
        assert_eq!(files(folder.path()), ["log: one\ntw\nsix\nten\n"]);
    }

    #[test]
    fn rotation_keeps_whole_lines_under_the_size_and_only_the_newest_files() {
        let folder = tempfile::tempdir().unwrap();
        let rotation = Rotation { max_bytes: 5, keep: 2 };
        let mut log = LogFile::open(&folder.path().join("a.jsonl"), Some(rotation)).unwrap();
        append(&mut log, "1\n2\n3\n4\n5\n");
        append(&mut log, "6\ntoo long\n");
        assert_eq!(
            files(folder.path()),
            ["a.jsonl.1: 5\n6\n", "a.jsonl.2: 3\n4\n", "a.jsonl: too long\n"]
        );
    }

    #[test]
    fn two_writers_follow_each_others_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let rotation = Some(Rotation { max_bytes: 4, keep: 9 });
        let mut logs =
            [(); 2].map(|()| LogFile::open(&folder.path().join("log"), rotation).unwrap());
        for number in 1..=5 {
            append(&mut logs[number % 2], &format!("{number}\n"));
        }
        assert_eq!(files(folder.path()), ["log.1: 3\n4\n", "log.2: 1\n2\n", "log: 5\n"]);
    }

    #[test]
    fn a_failed_reopen_keeps_the_old_file() {
        let folder = tempfile::tempdir().unwrap();
        let (before, after) = (folder.path().join("before"), folder.path().join("after"));
        fs::create_dir(&before).unwrap();
        let mut log = LogFile::open(&before.join("log"), None).unwrap();
        fs::rename(&before, &after).unwrap();
        log.reopen();
        append(&mut log, "kept\n");
        assert_eq!(files(&after), ["log: kept\n"]);
    }
}
