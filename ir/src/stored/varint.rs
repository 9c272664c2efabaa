//! The LEB128 numbers and counted strings that regraft's stored formats, and DWARF, are made of.

pub trait Put {
    fn put_unsigned(&mut self, value: u64);
    fn put_signed(&mut self, value: i64);
    /// The length, then the bytes.
    fn put_bytes(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    #[inline]
    fn put_unsigned(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    #[inline]
    fn put_signed(&mut self, mut value: i64) {
        while !(-0x40..0x40).contains(&value) {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8 & 0x7f);
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_unsigned(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

/// Reads from the front of untrusted bytes. Every method gives `None` if they end too soon.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    fn groups(&mut self) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    #[inline]
    pub fn unsigned(&mut self) -> Option<u64> {
        self.groups().map(|(value, _)| value)
    }

    #[inline]
    pub fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.groups()?;
        let unused = 64u32.saturating_sub(bits);
        Some((value << unused) as i64 >> unused)
    }

    /// An unsigned number that must fit a narrower type.
    #[inline]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.unsigned()?.try_into().ok()
    }

    /// The length of a list whose items take at least a byte each, so that it is safe to allocate for.
    pub fn count(&mut self) -> Option<usize> {
        self.number().filter(|&count| count <= self.0.len())
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.take(length)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_around_every_power_of_two_come_back() {
        for value in (0..64).flat_map(|bit| [-1i64, 0, 1].map(|near| (1i64 << bit).wrapping_add(near))) {
            let mut bytes = Vec::new();
            bytes.put_unsigned(value as u64);
            bytes.put_signed(value);
            bytes.put_signed(value.wrapping_neg());
            let mut cursor = Cursor(&bytes);
            assert_eq!(cursor.unsigned(), Some(value as u64));
            assert_eq!(cursor.signed(), Some(value));
            assert_eq!(cursor.signed(), Some(value.wrapping_neg()));
            assert_eq!(cursor.byte(), None);
        }
    }

    #[test]
    fn endless_numbers_and_impossible_counts_are_refused() {
        assert_eq!(Cursor(&[0x80; 11]).unsigned(), None);
        assert_eq!(Cursor(&[3, 0, 0]).count(), None);
    }
}
