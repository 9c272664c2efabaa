//! Floating point, and the arithmetic that works in `rdx` and `rax`. `None` means no exact encoding.

use iced_x86::{Code, OpKind};
use regraft_ir::{BinaryOperator, Extension, FloatOperator, Operand, Register, RegisterSet, Rounding, Width};

use super::encode::Part::{self, Sized};
use super::encode::Writer;

const RAX: Operand = Operand::Register(Register::general(0));
const RDX: Operand = Operand::Register(Register::general(2));

pub fn is_vector(operand: Operand) -> bool {
    matches!(operand, Operand::Register(register) if RegisterSet::VECTORS.contains(register))
}

fn by_width<T>(width: Width, narrow: T, wide: T) -> Option<T> {
    match width {
        Width::W32 => Some(narrow),
        Width::W64 => Some(wide),
        Width::W8 | Width::W16 => None,
    }
}

impl Writer<'_> {
    pub fn move_float(&mut self, width: Width, to: Operand, from: Operand) -> Option<()> {
        let code = match (to, from) {
            (_, Operand::Immediate(0)) => return self.emit(Code::Xorps_xmm_xmmm128, &[Sized(to, width); 2]),
            (Operand::Memory(_), _) => by_width(width, Code::Movss_xmmm32_xmm, Code::Movsd_xmmm64_xmm)?,
            (_, Operand::Memory(_)) => by_width(width, Code::Movss_xmm_xmmm32, Code::Movsd_xmm_xmmm64)?,
            _ if !is_vector(to) => by_width(width, Code::Movd_rm32_xmm, Code::Movq_rm64_xmm)?,
            _ if !is_vector(from) => by_width(width, Code::Movd_xmm_rm32, Code::Movq_xmm_rm64)?,
            _ => (width == Width::W64).then_some(Code::Movaps_xmm_xmmm128)?,
        };
        self.emit(code, &[Sized(to, width), Sized(from, width)])
    }

    /// The result replaces the first operand of two, and the last of three.
    pub fn float(&mut self, operator: FloatOperator, width: Width, to: Register, from: [Register; 3]) -> Option<()> {
        use Code::*;
        let [a, b, c] = from;
        let part = |register: Register| Sized(register.into(), width);
        let (narrow, wide, source) = match operator {
            FloatOperator::Add if to == a => (Addss_xmm_xmmm32, Addsd_xmm_xmmm64, b),
            FloatOperator::Subtract if to == a => (Subss_xmm_xmmm32, Subsd_xmm_xmmm64, b),
            FloatOperator::Multiply if to == a => (Mulss_xmm_xmmm32, Mulsd_xmm_xmmm64, b),
            FloatOperator::Divide if to == a => (Divss_xmm_xmmm32, Divsd_xmm_xmmm64, b),
            FloatOperator::SquareRoot => (Sqrtss_xmm_xmmm32, Sqrtsd_xmm_xmmm64, a),
            FloatOperator::Resize => (Cvtsd2ss_xmm_xmmm64, Cvtss2sd_xmm_xmmm32, a),
            FloatOperator::MultiplyAdd if to == c => {
                let code = by_width(width, VEX_Vfmadd231ss_xmm_xmm_xmmm32, VEX_Vfmadd231sd_xmm_xmm_xmmm64)?;
                return self.emit(code, &[to, a, b].map(part));
            }
            FloatOperator::Round(rounding) => {
                const QUIETLY: i64 = 8;
                let mode = match rounding {
                    Rounding::Nearest => 0,
                    Rounding::Down => 1,
                    Rounding::Up => 2,
                    Rounding::TowardZero => 3,
                };
                let code = by_width(width, Roundss_xmm_xmmm32_imm8, Roundsd_xmm_xmmm64_imm8)?;
                return self.emit(code, &[part(to), part(a), Part::Immediate(OpKind::Immediate8, mode | QUIETLY)]);
            }
            FloatOperator::FromInteger(Extension { from, signed: true }) => {
                let codes = [[Cvtsi2ss_xmm_rm32, Cvtsi2ss_xmm_rm64], [Cvtsi2sd_xmm_rm32, Cvtsi2sd_xmm_rm64]];
                let [narrow, wide] = by_width(width, codes[0], codes[1])?;
                // The conversion would otherwise wait for the register's old value.
                self.move_float(width, to.into(), 0.into())?;
                return self.emit(by_width(from, narrow, wide)?, &[part(to), Sized(a.into(), from)]);
            }
            FloatOperator::ToInteger { integer: Extension { from: size, signed: true }, saturates: false } => {
                let codes =
                    [[Cvttss2si_r32_xmmm32, Cvttss2si_r64_xmmm32], [Cvttsd2si_r32_xmmm64, Cvttsd2si_r64_xmmm64]];
                let [narrow, wide] = by_width(width, codes[0], codes[1])?;
                return self.emit(by_width(size, narrow, wide)?, &[Sized(to.into(), size), part(a)]);
            }
            _ => return None,
        };
        self.emit(by_width(width, narrow, wide)?, &[part(to), part(source)])
    }

    pub fn compare_floats(&mut self, width: Width, left: Register, right: Register) -> Option<()> {
        let code = by_width(width, Code::Ucomiss_xmm_xmmm32, Code::Ucomisd_xmm_xmmm64)?;
        self.emit(code, &[Sized(left.into(), width), Sized(right.into(), width)])
    }

    /// Takes its first operand from `rax`, and changes both that and `rdx`.
    pub fn widening(&mut self, operator: BinaryOperator, width: Width, [to, left, right]: [Operand; 3]) -> Option<()> {
        let code = match (operator, to, left) {
            (BinaryOperator::MultiplyHigh { signed: true }, RDX, RAX) if width == Width::W64 => Code::Imul_rm64,
            (BinaryOperator::MultiplyHigh { signed: false }, RDX, RAX) if width == Width::W64 => Code::Mul_rm64,
            (BinaryOperator::Divide { signed: true }, RAX, RAX) if right != RDX => {
                self.emit(by_width(width, Code::Cdq, Code::Cqo)?, &[])?;
                by_width(width, Code::Idiv_rm32, Code::Idiv_rm64)?
            }
            (BinaryOperator::Divide { signed: false }, RAX, RAX) if right != RDX => {
                self.emit(Code::Xor_rm32_r32, &[Sized(RDX, Width::W32); 2])?;
                by_width(width, Code::Div_rm32, Code::Div_rm64)?
            }
            _ => return None,
        };
        self.emit(code, &[Sized(right, width)])
    }
}
