//! What the descriptions of both kinds of file share: a heading, lists, and a checksum at the end.

use regraft_ir::stored::varint::{Cursor, Put};
use regraft_ir::{Architecture, Component};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DescriptionError {
    #[error("its description has version {found}, and this regraft knows only up to {newest}: use a newer regraft")]
    Version { found: u64, newest: u64 },
    /// The offset is where decoding stopped. A wrong checksum or a fault of the whole has none.
    #[error("its description is damaged")]
    Damaged { offset: Option<usize> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heading {
    pub tool: String,
    pub path: String,
    pub architecture: Architecture,
    /// A hash of the file that was read.
    pub build: u64,
}

impl Heading {
    pub fn of(component: &Component, tool: &str, build: u64) -> Self {
        Self {
            tool: tool.into(),
            path: component.path.to_string_lossy().into(),
            architecture: component.architecture,
            build,
        }
    }

    pub fn encode(&self, version: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_bytes(self.tool.as_bytes());
        bytes.put_unsigned(version);
        bytes.put_bytes(self.path.as_bytes());
        bytes.put_bytes(self.architecture.to_string().as_bytes());
        bytes.extend(self.build.to_le_bytes());
        bytes
    }
}

/// Appends the checksum.
pub fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// Checks the checksum and the version, and lets `decode_rest` read what follows the heading in that version.
pub fn decode<'a, T>(
    bytes: &'a [u8],
    newest: u64,
    decode_rest: impl FnOnce(Heading, u64, &mut Cursor<'a>) -> Option<T>,
) -> Result<T, DescriptionError> {
    let (content, _) = bytes
        .split_last_chunk()
        .filter(|(content, checksum)| xxh3_64(content).to_le_bytes() == **checksum)
        .ok_or(DescriptionError::Damaged { offset: None })?;
    let cursor = &mut Cursor(content);
    let decoded = match cursor.text().zip(cursor.unsigned()) {
        Some((_, found)) if !(1..=newest).contains(&found) => return Err(DescriptionError::Version { found, newest }),
        Some((tool, version)) => heading(tool, cursor).and_then(|heading| decode_rest(heading, version, cursor)),
        None => None,
    };
    decoded.ok_or(DescriptionError::Damaged { offset: Some(content.len() - cursor.0.len()) })
}

fn heading(tool: &str, cursor: &mut Cursor<'_>) -> Option<Heading> {
    let (path, name) = (cursor.text()?, cursor.text()?);
    let architecture = Architecture::ALL.into_iter().find(|it| it.to_string() == name)?;
    Some(Heading { tool: tool.into(), path: path.into(), architecture, build: u64::from_le_bytes(cursor.array()?) })
}

/// Reads a number, and then that many items.
pub fn list<'a, T>(cursor: &mut Cursor<'a>, mut item: impl FnMut(&mut Cursor<'a>) -> Option<T>) -> Option<Vec<T>> {
    (0..cursor.count()?).map(|_| item(cursor)).collect()
}
