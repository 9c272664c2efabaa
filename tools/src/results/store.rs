//! Reading one store: a counter file with a tool's description.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use regraft_ir::Architecture;
use regraft_ir::counter_file::{FIRST_COUNTER_OFFSET, HEADER_SIZE, Header, HeaderError};

use super::description::{Description, DescriptionError};
use crate::data::log::Log;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("it ends before its description does: a program is just starting, or the file was cut short")]
    Incomplete,
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error(transparent)]
    Description(#[from] DescriptionError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Store {
    file: File,
    length: u64,
    header: Header,
}

impl Store {
    pub fn open(file: File) -> Result<(Self, Description), StoreError> {
        let length = file.metadata()?.len();
        let read = |offset: u64, size: u64| {
            let mut bytes = vec![0; if offset + size <= length { size as usize } else { Err(StoreError::Incomplete)? }];
            file.read_exact_at(&mut bytes, offset)?;
            Ok::<_, StoreError>(bytes)
        };
        let header = Header::decode(&read(0, HEADER_SIZE)?)?;
        let description = Description::decode(&read(HEADER_SIZE, header.description_size)?)?;
        if header.counters != description.words() {
            return Err(HeaderError::Damaged.into());
        }
        Ok((Self { file, length, header }, description))
    }

    pub fn into_log(self, architecture: Architecture) -> io::Result<Log> {
        let (header, log) = (self.header, self.header.log(architecture));
        let slots = (0..).map(|slot| header.slot_offset(slot)).take_while(|&start| start < self.length);
        Log::read(self.file, slots.map(|start| start + log.start..start + log.end))
    }

    /// The bytes of each slot from its first counter on. What the file lacks is zero.
    pub fn slots(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let starts = (0..).map(|slot| self.header.slot_offset(slot) + FIRST_COUNTER_OFFSET);
        starts.take_while(|&start| start < self.length).map(|start| {
            let mut bytes = vec![0; 8 * self.header.counters as usize];
            let present = bytes.len().min((self.length - start) as usize);
            self.file.read_exact_at(&mut bytes[..present], start).map(|()| bytes)
        })
    }
}
