//! The multi-stream file: blocks, and a directory that says which make up each stream.

use super::words;

const MAGIC: &[u8] = b"Microsoft C/C++ MSF 7.00\r\n\x1aDS\0\0\0";
const BLOCK: usize = 4096;
/// After the first block, and two for the maps of free blocks.
pub const FIRST_DATA: usize = 3 * BLOCK;

/// Appends some data, and returns its blocks.
fn append(file: &mut Vec<u8>, data: &[u8]) -> Vec<u32> {
    let blocks = data.chunks(BLOCK).map(|chunk| {
        let number = file.len() / BLOCK;
        file.extend(chunk);
        file.resize((number + 1) * BLOCK, 0);
        // The maps have two blocks in every 4,096, though they need an eighth of that.
        if number.is_multiple_of(BLOCK) {
            file.resize((number + 3) * BLOCK, 0xff);
        }
        number as u32
    });
    blocks.collect()
}

/// The stream `first` is put at [`FIRST_DATA`].
pub fn write(streams: &[Vec<u8>], first: usize) -> Vec<u8> {
    let mut file = Vec::with_capacity(streams.iter().map(|stream| stream.len() + 2 * BLOCK).sum());
    append(&mut file, MAGIC);
    let mut blocks = vec![Vec::new(); streams.len()];
    for index in (first..streams.len()).chain(0..first) {
        blocks[index] = append(&mut file, &streams[index]);
    }
    let sizes: Vec<u32> = streams.iter().map(|stream| stream.len() as u32).collect();
    let directory = words(&[streams.len() as u32]).words(&sizes).words(&blocks.concat()).0;
    let list = append(&mut file, &directory);
    let list = append(&mut file, &words(&list).0)[0];

    let count = file.len() / BLOCK;
    for used in 0..count {
        let (map_block, byte) = (used / 8 / BLOCK * BLOCK + 1, used / 8 % BLOCK);
        file[map_block * BLOCK + byte] &= !(1 << (used % 8));
    }
    let header = words(&[BLOCK as u32, 1, count as u32, directory.len() as u32, 0, list]).0;
    file[MAGIC.len()..][..header.len()].copy_from_slice(&header);
    file
}
