//! A log's file or pipe.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;

use super::lines::LineReader;
use super::{FileStats, decode, read};
use crate::record::Record;
use crate::report::error::ReportError;
use crate::report::progress::progress_bar;

/// A pipe with no more than this needs no temporary file.
const MAX_HELD_BYTES: u64 = 1 << 20;

/// It can be read any number of times.
pub struct LogSource {
    pub name: String,
    /// Reading stops there, so that two passes over a growing log agree.
    pub bytes: u64,
    location: Location,
}

enum Location {
    /// Opened only while it is read, since a run can have more files than a process may open.
    Path(PathBuf),
    Held(Vec<u8>),
    Copy(File),
}

impl LogSource {
    pub fn new(path: &Path) -> Result<Self, ReportError> {
        if path == Path::new("-") {
            return Self::copy_of("stdin".into(), io::stdin().lock());
        }
        let name = path.display().to_string();
        let unreadable = |source| ReportError::Read { name: name.clone(), source };
        let metadata = path.metadata().map_err(unreadable)?;
        if metadata.is_file() {
            return Ok(Self { name, bytes: metadata.len(), location: Location::Path(path.into()) });
        }
        let pipe = File::open(path).map_err(unreadable)?;
        Self::copy_of(name, pipe)
    }

    fn copy_of(name: String, mut pipe: impl Read) -> Result<Self, ReportError> {
        let mut next = |part: &mut Vec<u8>| {
            part.clear();
            let read = pipe.by_ref().take(MAX_HELD_BYTES).read_to_end(part);
            read.map_err(|source| ReportError::Read { name: name.clone(), source })
        };
        let mut part = Vec::new();
        let mut bytes = next(&mut part)? as u64;
        if bytes < MAX_HELD_BYTES {
            return Ok(Self { name, bytes, location: Location::Held(part) });
        }
        let mut copy = tempfile::tempfile().map_err(ReportError::Temporary)?;
        while !part.is_empty() {
            copy.write_all(&part).map_err(ReportError::Temporary)?;
            bytes += next(&mut part)? as u64;
        }
        Ok(Self { name, bytes, location: Location::Copy(copy) })
    }

    pub fn all(paths: &[PathBuf]) -> Result<Vec<Self>, ReportError> {
        paths.iter().map(|path| Self::new(path)).collect()
    }

    /// Whether `test` holds for any line, which it gets with its number.
    pub fn find_line(
        &self,
        bar: &ProgressBar,
        mut test: impl FnMut(u64, &[u8]) -> bool,
    ) -> Result<bool, ReportError> {
        let unreadable = |source| ReportError::Read { name: self.name.clone(), source };
        let mut lines = LineReader::new(decode::utf8(self.open(bar)?).map_err(unreadable)?);
        while lines.advance().map_err(unreadable)? {
            if test(lines.number, &lines.text) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn open(&self, bar: &ProgressBar) -> Result<impl Read, ReportError> {
        let unreadable = |source| ReportError::Read { name: self.name.clone(), source };
        let input: Box<dyn Read> = match &self.location {
            Location::Path(path) => Box::new(File::open(path).map_err(unreadable)?),
            Location::Held(bytes) => Box::new(&bytes[..]),
            Location::Copy(copy) => {
                let mut copy = copy;
                copy.rewind().map_err(ReportError::Temporary)?;
                Box::new(copy)
            }
        };
        Ok(bar.wrap_read(input.take(self.bytes)))
    }
}

/// Hands each record to `each`, one log after another.
pub fn read_all(
    sources: &[LogSource],
    mut each: impl FnMut(Box<Record>) -> Result<(), ReportError>,
) -> Result<Vec<FileStats>, ReportError> {
    let bar = progress_bar("Reading", sources.iter().map(|source| source.bytes).sum());
    sources.iter().map(|source| read(&source.name, source.open(&bar)?, &mut each)).collect()
}

/// Whether there is a file at `path` that begins like a request log.
pub fn is_log(path: &Path) -> bool {
    let mut found = false;
    if path.is_file()
        && let Ok(file) = File::open(path)
    {
        let result = read("", file.take(1 << 20), |_| {
            found = true;
            Ok(())
        });
        found |= matches!(result, Err(ReportError::NewerVersion { .. }));
    }
    found
}
