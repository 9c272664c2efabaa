//! Reading the list of mappings in `/proc`.

use crate::{Mapping, ProcessAddress, Protection};

impl Mapping {
    /// Reads a line of `maps`, or a heading of `smaps`.
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hexadecimal = |text: &str| u64::from_str_radix(text, 16).ok();
        let ((start, end), access, offset) = (text()?.split_once('-')?, text()?, text()?);
        let ((major, minor), inode) = (text()?.split_once(':')?, text()?.parse().ok()?);
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        let without_mark = name.strip_suffix(b" (deleted)");
        Some(Self {
            start: ProcessAddress(hexadecimal(start)?),
            end: ProcessAddress(hexadecimal(end)?),
            protection: Protection {
                read: access.contains('r'),
                write: access.contains('w'),
                execute: access.contains('x'),
            },
            is_shared: access.contains('s'),
            offset: hexadecimal(offset)?,
            device: (hexadecimal(major)? as u32, hexadecimal(minor)? as u32),
            inode,
            name: without_mark.unwrap_or(name).to_vec(),
            is_deleted: without_mark.is_some(),
        })
    }
}

pub fn parse(text: &[u8]) -> Vec<Mapping> {
    text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_have_spaces_and_any_bytes() {
        let text =
            b"1000-3000 r-xp 00002000 fe:01 77     /opt/my \xff app (deleted)\n4000-5000 rw-s 00000000 00:00 0 \n";
        let [code, data] = &parse(text)[..] else { panic!("two lines make two mappings") };
        assert_eq!((&code.name[..], code.is_deleted), (&b"/opt/my \xff app"[..], true));
        assert_eq!(
            (code.size(), code.offset, code.device, code.protection),
            (0x2000, 0x2000, (254, 1), Protection::CODE)
        );
        assert_eq!((data.name.len(), data.is_shared, data.protection), (0, true, Protection::DATA));
    }
}
