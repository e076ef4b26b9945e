//! Batches in a temporary file, for the operators whose rows may outgrow memory.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use freshet_types::{Error, Result};
use futures::{StreamExt, stream};

use crate::rows::BatchStream;

fn failure(directory: &Path, cause: ArrowError) -> Error {
    match cause {
        ArrowError::IoError(_, cause) => Error::io("use a temporary file in", directory, &cause),
        other => other.into(),
    }
}

/// The file has no name, so it goes with the last handle to it.
pub(crate) struct Spill {
    directory: PathBuf,
    writer: Option<StreamWriter<BufWriter<File>>>,
    rows: usize,
}

impl Spill {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), writer: None, rows: 0 }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        let mut write = || {
            let writer = match &mut self.writer {
                Some(writer) => writer,
                none => {
                    let file = tempfile::tempfile_in(&self.directory)?;
                    none.insert(StreamWriter::try_new_buffered(file, batch.schema_ref())?)
                }
            };
            writer.write(batch)
        };
        write().map_err(|cause| failure(&self.directory, cause))
    }

    pub fn finish(self) -> Result<Spilled> {
        let file = |writer: StreamWriter<BufWriter<File>>| {
            writer.into_inner()?.into_inner().map_err(|cause| ArrowError::from(cause.into_error()))
        };
        let file = self.writer.map(file).transpose().map_err(|cause| failure(&self.directory, cause))?;
        Ok(Spilled { directory: self.directory, file, rows: self.rows })
    }
}

pub(crate) struct Spilled {
    directory: PathBuf,
    file: Option<File>,
    pub rows: usize,
}

pub(crate) type Reading = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

impl Spilled {
    /// The batches from the first. Any earlier reading must be over.
    pub fn read(&self) -> Result<Reading> {
        let Some(file) = &self.file else { return Ok(Box::new(std::iter::empty())) };
        let open = || {
            let mut file = file.try_clone()?;
            file.rewind()?;
            StreamReader::try_new_buffered(file, None)
        };
        let directory = self.directory.clone();
        let reader = open().map_err(|cause| failure(&directory, cause))?;
        Ok(Box::new(reader.map(move |batch| batch.map_err(|cause| failure(&directory, cause)))))
    }

    pub fn stream(&self) -> Result<BatchStream> {
        Ok(stream::iter(self.read()?).boxed())
    }
}
