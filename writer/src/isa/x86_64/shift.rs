//! How far an access lies from its operand, where no addressing mode can say that.

use regraft_ir::Shifted;

use crate::assembler::Assembler;

/// Turns the value of the shift's register, in r11, into a number of elements. It keeps the flags.
pub fn count_elements(code: &mut Assembler, shifted: Shifted, element_bytes: u8) {
    code.put(&[0x9c]); // pushf
    code.shift_stack(8);
    match shifted {
        Shifted::ByBit(_) => {
            code.put(match element_bytes {
                2 => &[0x4d, 0x0f, 0xbf, 0xdb], // movsx r11, r11w
                4 => &[0x4d, 0x63, 0xdb],       // movsxd r11, r11d
                _ => &[],
            });
            code.put(&[0x49, 0xc1, 0xfb, 3 + element_bytes.ilog2() as u8]); // sar r11, bits
        }
        Shifted::IfBackward(_) => {
            code.put(&[0xf6, 0x44, 0x24, 0x01, 0x04]); // test the direction flag, at [rsp + 1]
            code.put(&[0x75, 0x06, 0x41, 0xbb, 1, 0, 0, 0]); // unless it is set: mov r11d, 1
            code.put(&[0x49, 0xf7, 0xdb, 0x49, 0xff, 0xc3]); // neg r11; inc r11
        }
    }
    code.put(&[0x9d]); // popf
    code.shift_stack(-8);
}
