//! The three kinds of compression in ELF files: zlib and zstd for DWARF, and xz for `.gnu_debugdata`.

use std::io::{self, Cursor, Read};
use std::num::NonZeroUsize;

use xz4rust::{XzDecoder, XzReader};

/// `None` unless it unpacks to exactly `size` bytes.
pub fn zlib(packed: &[u8], size: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size];
    let written = miniz_oxide::inflate::decompress_slice_iter_to_slice(&mut bytes, [packed].into_iter(), true, false);
    (written == Ok(size)).then_some(bytes)
}

/// `None` unless it unpacks to exactly `size` bytes.
pub fn zstd(packed: &[u8], size: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size];
    let written = ruzstd::decoding::FrameDecoder::new().decode_all(packed, &mut bytes).ok()?;
    (written == size).then_some(bytes)
}

/// Stops after `most` bytes.
pub fn xz(packed: &[u8], most: u64) -> io::Result<Vec<u8>> {
    /// Enough for `xz -9`.
    const LARGEST_DICTIONARY: usize = 128 << 20;
    const BUFFER: NonZeroUsize = NonZeroUsize::new(64 << 10).unwrap();
    let decoder = XzDecoder::in_heap_with_alloc_dict_size(xz4rust::DICT_SIZE_MIN, LARGEST_DICTIONARY);
    let (reader, mut bytes) =
        (XzReader::new_with_buffer_size_and_decoder(Cursor::new(packed.to_vec()), BUFFER, decoder), Vec::new());
    reader.take(most).read_to_end(&mut bytes).map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    const SAMPLE: &str = "/usr/bin/bash";

    fn packed_by(command: &str) -> Vec<u8> {
        let output = Command::new("sh").args(["-c", &format!("{command} <{SAMPLE}")]).output().unwrap();
        assert!(output.status.success(), "{command}");
        output.stdout
    }

    #[test]
    fn sections_unpack_only_to_their_stated_size() {
        let whole = std::fs::read(SAMPLE).unwrap();
        let zlib = "python3.11 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read()))'";
        for (unpack, command) in [(super::zlib as fn(&[u8], usize) -> _, zlib), (super::zstd, "zstd")] {
            let packed = packed_by(command);
            assert!(unpack(&packed, whole.len()).unwrap() == whole);
            assert!(unpack(&packed, whole.len() - 1).is_none() && unpack(&packed, whole.len() + 1).is_none());
            assert!(unpack(&packed[..packed.len() / 2], whole.len()).is_none());
        }
    }

    #[test]
    fn xz_unpacks_with_the_options_that_distributions_use() {
        let whole = std::fs::read(SAMPLE).unwrap();
        for command in ["xz -1", "xz -9 --check=crc32 --block-size=64k", "xz --x86 --lzma2=preset=0 --check=none"] {
            let packed = packed_by(command);
            assert!(super::xz(&packed, u64::MAX).unwrap() == whole, "{command}");
            assert_eq!(super::xz(&packed, 100).unwrap().len(), 100);
            assert!(super::xz(&packed[..packed.len() / 2], u64::MAX).is_err());
        }
    }
}
