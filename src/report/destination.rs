//! Buffered writing to a file or to stdout.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use super::error::ReportError;

/// A file that is made at the first write, or stdout if there is no path.
pub struct Destination<'a> {
    path: Option<&'a Path>,
    writer: Option<io::Result<BufWriter<Box<dyn Write>>>>,
}

impl<'a> Destination<'a> {
    pub fn new(path: Option<&'a Path>) -> Self {
        Self { path, writer: None }
    }

    /// After an error it does nothing, and `finish` reports that error.
    pub fn write(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        let writer = self.writer.get_or_insert_with(|| {
            Ok(BufWriter::new(match self.path {
                Some(path) => Box::new(File::create(path)?),
                None => Box::new(io::stdout().lock()),
            }))
        });
        if let Some(Err(error)) = writer.as_mut().ok().map(|writer| write(writer)) {
            *writer = Err(error);
        }
    }

    /// A reader that has had enough, like `head`, is no error.
    pub fn finish(mut self) -> Result<(), ReportError> {
        self.write(|writer| writer.flush());
        match self.writer {
            Some(Err(source)) if source.kind() != ErrorKind::BrokenPipe => {
                let name = self.path.map_or("to stdout".into(), |path| path.display().to_string());
                Err(ReportError::Write { name, source })
            }
            _ => Ok(()),
        }
    }
}

pub fn write_to(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), ReportError> {
    let mut destination = Destination::new(path);
    destination.write(write);
    destination.finish()
}
