//! Where control goes after a word, what address it names, and its class.

use regraft_ir::{Address, Flow};

use super::word::{Field, Group, SystemRegister, Word};
use crate::isa::{Class, Decoded};

pub const PLAIN: Decoded =
    Decoded { length: 4, flow: Flow::Next, class: Class::Ordinary, reference: None, constant: None };
const UNLIKELY: Decoded = Decoded { class: Class::Unlikely, ..PLAIN };
/// For the forms of pointer authentication that mix the signing instruction's address into the signature.
const UNMOVABLE: Decoded = Decoded { class: Class::Unmovable, ..PLAIN };

/// The top bytes of most words settle that they are plain, and one test of that is predicted far better than many.
static IS_PLAIN: [bool; 256] = {
    let (mut is_plain, mut top) = ([false; 256], 0);
    while top < 256 {
        is_plain[top] = match Word((top as u32) << 24).group() {
            Group::Unallocated | Group::Undefined | Group::Control => false,
            Group::Immediate => top & 0x1f != 0x10 && top != 0xf3,
            Group::Memory => top & 0x3b != 0x18,
            Group::Register => top != 0xda,
            Group::Simd | Group::Sve | Group::Sme => true,
        };
        top += 1;
    }
    is_plain
};

#[inline]
pub fn decode(word: Word, address: Address) -> Option<Decoded> {
    if IS_PLAIN[word.bits(31, 24) as usize] {
        return Some(PLAIN);
    }
    Some(match word.group() {
        Group::Unallocated => return None,
        Group::Undefined if word.0 == 0 => Decoded { flow: Flow::Trap, class: Class::TrapFiller, ..PLAIN },
        // Every small integer is a `udf`.
        Group::Undefined => Decoded { flow: Flow::Trap, ..UNLIKELY },
        Group::Control => control(word, address),
        Group::Immediate if word.is(0x1f00_0000, 0x1000_0000) => address_of(word, address),
        // A literal load, or its prefetch.
        Group::Memory if word.is(0x3b00_0000, 0x1800_0000) => relative(Flow::Next, address, word.signed_bits(23, 5)),
        // `autiasppc`; then `paciasppc`, `pacnbiasppc` and `autiasppcr`; all with either key.
        Group::Immediate if word.is(0xffc0_001f, 0xf380_001f) => UNMOVABLE,
        Group::Register if word.is(0xffff_c81f, 0xdac1_801e) => UNMOVABLE,
        _ => PLAIN,
    })
}

fn relative(flow: Flow, address: Address, words: i64) -> Decoded {
    Decoded { flow, reference: Some(address.offset(words * 4)), ..PLAIN }
}

fn address_of(word: Word, address: Address) -> Decoded {
    let distance = word.signed_bits(23, 5) << 2 | i64::from(word.bits(30, 29));
    if word.bit(31) {
        let page = Address(address.0 & !0xfff).offset(distance << 12);
        Decoded { class: Class::TakesPage, reference: Some(page), ..PLAIN }
    } else {
        Decoded { class: Class::TakesAddress, reference: Some(address.offset(distance)), ..PLAIN }
    }
}

fn control(word: Word, address: Address) -> Decoded {
    match word.bits(31, 24) {
        0x14..=0x17 => relative(Flow::Jump, address, word.signed_bits(25, 0)),
        0x94..=0x97 => relative(Flow::Call, address, word.signed_bits(25, 0)),
        0x54 => {
            relative(if word.bits(3, 1) == 7 { Flow::Jump } else { Flow::Branch }, address, word.signed_bits(23, 5))
        }
        0x34 | 0x35 | 0xb4 | 0xb5 => test_register(word, address, word.signed_bits(23, 5)),
        0x36 | 0x37 | 0xb6 | 0xb7 => test_register(word, address, word.signed_bits(18, 5)),
        // Armv9.6's compare-and-branch, which no neutral test expresses.
        0x74 | 0x75 | 0xf4 | 0xf5 => {
            Decoded { class: Class::Unmovable, ..relative(Flow::Branch, address, word.signed_bits(13, 5)) }
        }
        // `retaasppc` and `retabsppc`.
        0x55 if word.is(0xffc0_001f, 0x5500_001f) => Decoded { flow: Flow::Return, ..UNMOVABLE },
        0xd4 => exception(word),
        0xd5 => Decoded { class: system_class(word), ..PLAIN },
        0xd6 | 0xd7 => through_register(word),
        _ => UNLIKELY,
    }
}

/// `cbz`, `tbz` and their opposites. A test of the zero register always goes the same way.
fn test_register(word: Word, address: Address, words: i64) -> Decoded {
    match (word.number(Field::D), word.bit(24)) {
        (31, false) => Decoded { class: Class::Unlikely, ..relative(Flow::Jump, address, words) },
        (31, true) => UNLIKELY,
        _ => relative(Flow::Branch, address, words),
    }
}

fn exception(word: Word) -> Decoded {
    match word.0 & 0xffe0_001f {
        0xd400_0001 => Decoded { flow: Flow::SystemCall, ..PLAIN },
        // `brk`, then `hlt`.
        0xd420_0000 => Decoded { flow: Flow::Trap, ..PLAIN },
        0xd440_0000 => Decoded { flow: Flow::Trap, ..UNLIKELY },
        _ => UNLIKELY,
    }
}

fn through_register(word: Word) -> Decoded {
    let is_plain = word.is(0xff9f_fc1f, 0xd61f_0000);
    let authenticates = word.is(0xffdf_f81f, 0xd61f_081f) || word.is(0xffdf_f800, 0xd71f_0800);
    match word.bits(22, 21) {
        0 if is_plain || authenticates => Decoded { flow: Flow::IndirectJump, ..PLAIN },
        1 if is_plain || authenticates => Decoded { flow: Flow::IndirectCall, ..PLAIN },
        2 if is_plain || word.is(0xffff_fbff, 0xd65f_0bff) => Decoded { flow: Flow::Return, ..PLAIN },
        // `retaasppcr` and `retabsppcr`.
        2 if word.is(0xffff_fbe0, 0xd65f_0be0) => Decoded { flow: Flow::Return, ..UNMOVABLE },
        _ => UNLIKELY,
    }
}

fn system_class(word: Word) -> Class {
    match word.0 {
        0xd503_201f => Class::Filler,
        0xd503_241f | 0xd503_245f | 0xd503_249f | 0xd503_24df => Class::BranchTarget,
        // `pacm`.
        0xd503_24ff => Class::Unmovable,
        _ if word.names(SystemRegister::Thread) && !word.bit(21) => Class::ManagesThreads,
        _ if is_for_users(word) => Class::Ordinary,
        _ => Class::Unlikely,
    }
}

fn is_for_users(word: Word) -> bool {
    let masks_interrupts = word.is(0xffff_f0df, 0xd503_40df);
    let changes_flags = matches!(word.0, 0xd500_401f | 0xd500_403f | 0xd500_405f);
    // Linux answers for the identification registers, such as `midr_el1`.
    let identifies = word.is(0xffff_f000, 0xd538_0000);
    word.is(0xffc7_0000, 0xd503_0000) && !masks_interrupts || changes_flags || identifies
}
