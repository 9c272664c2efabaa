//! What a line of disassembly says that an instruction does, judged by its mnemonic and the syntax of its operands.

use regraft_ir::{Address, Effects, Extension, Flow, Index, Memory, Operand, Register, RegisterSet, Shift, Width};

const LINK: Register = Register::general(30);
const STACK: Register = Register::general(31);
const NZCV: RegisterSet = RegisterSet::of(&[Register::SIGN, Register::ZERO, Register::CARRY, Register::OVERFLOW]);

pub struct Line<'a> {
    pub mnemonic: &'a str,
    pub operands: Vec<&'a str>,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (mnemonic, rest) = text.split_once(' ').unwrap_or((text, ""));
        let mut depth = 0;
        let operands = rest.split(|character| {
            depth += i32::from("[{".contains(character)) - i32::from("]}".contains(character));
            character == ',' && depth == 0
        });
        Self { mnemonic, operands: operands.map(str::trim).filter(|operand| !operand.is_empty()).collect() }
    }

    /// Whether the mnemonic is one of some names, which may end in `*`.
    pub fn is(&self, names: &str) -> bool {
        let matches =
            |name: &str| name.strip_suffix('*').map_or(name == self.mnemonic, |it| self.mnemonic.starts_with(it));
        names.split(' ').any(matches)
    }

    pub fn flow(&self) -> Flow {
        let tests_zero = self.operands.first().is_some_and(|first| first.ends_with("zr"));
        match () {
            _ if self.is("b b.al b.nv bc.al bc.nv") || tests_zero && self.is("cbz tbz") => Flow::Jump,
            _ if self.is("b.* bc.*") || !tests_zero && self.is("cbz cbnz tbz tbnz") => Flow::Branch,
            _ if self.is("bl") => Flow::Call,
            _ if self.is("br bra*") => Flow::IndirectJump,
            _ if self.is("blr*") => Flow::IndirectCall,
            _ if self.is("ret*") => Flow::Return,
            _ if self.is("svc") => Flow::SystemCall,
            _ if self.is("brk hlt udf") => Flow::Trap,
            _ => Flow::Next,
        }
    }

    pub fn reference(&self) -> Option<Address> {
        let is_never_taken = self.is("cbnz tbnz") && self.flow() == Flow::Next;
        let digits = self.operands.last()?.strip_prefix("0x").filter(|_| !is_never_taken)?;
        u64::from_str_radix(digits, 16).ok().map(Address)
    }

    /// The least that the instruction reads and writes, and the most that it overwrites.
    pub fn effects(&self) -> Effects {
        let mut effects = self.implicit();
        let destinations = self.destinations();
        for (position, operand) in self.operands.iter().enumerate() {
            let named = registers(operand);
            if let Some(address) = operand.strip_prefix('[') {
                effects.reads |= named;
                if operand.ends_with('!') || position + 1 < self.operands.len() && !self.is("cpy* set*") {
                    let base = registers(address.split(',').next().unwrap());
                    effects.writes |= base;
                    effects.overwrites |= base;
                }
            } else if operand.starts_with("za") || operand.starts_with("{za") || !destinations.contains(&position) {
                effects.reads |= named;
            } else {
                effects.writes |= named;
                if self.keeps_some_of(operand) {
                    effects.reads |= named;
                } else {
                    effects.overwrites |= named;
                }
            }
        }
        effects
    }

    fn is_atomic(&self) -> bool {
        self.is("ldadd* ldclr* ldeor* ldset* ldsmax* ldsmin* ldumax* ldumin* swp*")
    }

    fn is_mops(&self) -> bool {
        self.is("cpy* set*") && self.operands.first().is_some_and(|first| first.starts_with('['))
    }

    fn destinations(&self) -> std::ops::Range<usize> {
        match () {
            _ if self.is_mops() && self.is("cpy*") => 2..3,
            _ if self.is_mops() || self.is_atomic() => 1..2,
            _ if self.is("ldp ldnp ldpsw ldxp ldaxp casp*") => 0..2,
            _ if self.is("stxr* stlxr* stxp stlxp") => 0..1,
            _ if self.is("st* ccm* fcmp fcmpe fccmp* rmif setf8 setf16 cterm* ptest wfet wfit wrffr") => 0..0,
            _ if self.flow() != Flow::Next || self.is("cbnz tbnz") => 0..0,
            _ => 0..1,
        }
    }

    fn keeps_some_of(&self, destination: &str) -> bool {
        if registers(destination).intersects(RegisterSet::GENERAL) {
            return self.is_mops()
                || self.is("movk bfm cas* paci* pacd* aut* xpac* ldg clast* inc* dec* sqinc* sqdec* uqinc* uqdec*");
        }
        let is_vector = destination.starts_with(['v', '{']);
        let accumulates = self.is("fmla fmls sqdml* sqrdml* suqadd usqadd ssra usra srsra ursra sli sri sha*");
        destination.ends_with(']') || accumulates || is_vector && !self.is("ld* movi mvni fmov dup")
    }

    fn implicit(&self) -> Effects {
        let mut effects = Effects::NONE;
        let has = |operand| self.operands.contains(&operand);
        let is_prologue = self.is_mops() && self.is("cpyp* cpyfp* setp* setgp*");
        let sets_flags = self.is("adds subs ands bics adcs sbcs ccm* subps fcmp fcmpe fccmp* fjcvtzs")
            || self.is("cmp* while* match nmatch ptest ptrues pfirst pnext rdffrs eors nands nors orns orrs")
            || self.is("brkas brkbs brkns brkpas brkpbs")
            || self.is("msr") && has("nzcv")
            || self.is("mrs") && (has("rndr") || has("rndrrs"));
        if sets_flags || is_prologue {
            effects.overwrites = RegisterSet::FLAGS;
        } else if self.is_mops() {
            (effects.reads, effects.writes) = (RegisterSet::FLAGS, RegisterSet::FLAGS);
        } else if self.is("setf8 setf16") {
            effects.overwrites = NZCV - Register::CARRY;
        } else if self.is("rmif") {
            let mask = number(self.operands[2]).unwrap();
            let flags = [(8, Register::SIGN), (4, Register::ZERO), (2, Register::CARRY), (1, Register::OVERFLOW)];
            flags.iter().filter(|(bit, _)| mask & bit != 0).for_each(|&(_, flag)| effects.overwrites |= flag);
        } else if self.is("cterm*") {
            effects.overwrites = RegisterSet::of(&[Register::SIGN, Register::OVERFLOW]);
        } else if self.flow().is_call() {
            effects.overwrites = LINK.into();
        }
        effects.writes |= effects.overwrites;
        effects.reads |= match () {
            _ if self.is("b.* bc.*") => condition_flags(self.mnemonic.split_once('.').unwrap().1),
            _ if self.is("csel csinc csinv csneg ccm* fcsel fccmp*") => condition_flags(self.operands[3]),
            _ if self.is("adc adcs sbc sbcs cterm*") => Register::CARRY.into(),
            _ if self.is("mrs") && has("nzcv") => NZCV,
            _ if self.is("retaa retab") => RegisterSet::of(&[LINK, STACK]),
            _ if self.is("ret") && self.operands.is_empty() => LINK.into(),
            _ => RegisterSet::NONE,
        };
        let swaps = self.is_atomic() || self.is("cas*");
        effects.reads_memory = swaps || self.is("ld*") || self.is_mops() && self.is("cpy*");
        effects.writes_memory = swaps || self.is("st*") || self.is_mops();
        effects
    }

    /// The memory operand of a plain load or store.
    pub fn memory(&self) -> Option<Memory> {
        let parts: Vec<_> = self.operands.last()?.strip_prefix('[')?.strip_suffix(']')?.split(", ").collect();
        let base = Memory::at(general(parts[0])?, 0);
        let indexed = |register, extension, shift| Memory { index: Some(Index { register, extension, shift }), ..base };
        Some(match value(&parts[1..], Width::W64) {
            None => base,
            Some(Operand::Immediate(displacement)) => Memory { displacement, ..base },
            Some(Operand::Register(register)) => indexed(register, Extension::NONE, 0),
            Some(Operand::Shifted(register, _, shift)) => indexed(register, Extension::NONE, shift),
            Some(Operand::Extended(index)) => Memory { index: Some(index), ..base },
            Some(Operand::Memory(_)) => unreachable!(),
        })
    }
}

/// A register or a constant, and the shift or the extension that may follow it.
pub fn value(operands: &[&str], width: Width) -> Option<Operand> {
    let modifier = operands.get(1).unwrap_or(&"lsl");
    let (style, amount) =
        modifier.split_once(' ').map_or((*modifier, 0), |(style, it)| (style, number(it).unwrap() as u8));
    let Some(register) = general(operands.first()?) else {
        let constant = number(operands[0]).unwrap_or(0) << amount;
        return Some(Operand::Immediate(Extension::sign(width).apply(constant as u64) as i64));
    };
    let shift = match style {
        "lsl" => Shift::Left,
        "lsr" => Shift::Right,
        "asr" => Shift::ArithmeticRight,
        "ror" => Shift::RotateRight,
        _ => {
            let from = Width::from_bytes(1 << "bhwx".find(&style[3..]).unwrap()).unwrap();
            if from < width {
                let extension = Extension { from, signed: style.starts_with('s') };
                return Some(Operand::Extended(Index { register, extension, shift: amount }));
            }
            Shift::Left
        }
    };
    Some(if amount == 0 { register.into() } else { Operand::Shifted(register, shift, amount) })
}

pub fn number(text: &str) -> Option<i64> {
    let text = text.strip_prefix('#')?;
    text.strip_prefix("0x").map_or(text.parse().ok(), |it| u64::from_str_radix(it, 16).ok().map(|it| it as i64))
}

fn general(name: &str) -> Option<Register> {
    register(name).filter(|&register| RegisterSet::GENERAL.contains(register))
}

fn register(name: &str) -> Option<Register> {
    if name == "sp" || name == "wsp" {
        return Some(STACK);
    }
    let number = name.get(1..)?.parse().ok()?;
    match name.as_bytes()[0] {
        b'w' | b'x' => Some(Register::general(number)),
        b'b' | b'h' | b's' | b'd' | b'q' | b'v' | b'z' => Some(Register::vector(number)),
        b'p' => Some(Register::mask(number)),
        _ => None,
    }
}

fn registers(operand: &str) -> RegisterSet {
    let names = operand.split(|character: char| !character.is_alphanumeric() && character != '_');
    let mut named: Vec<_> = names.filter_map(register).collect();
    if let (true, &[first, last]) = (operand.starts_with('{') && operand.contains('-'), &named[..]) {
        let count = last.number().wrapping_sub(first.number()) % 32;
        named = (0..=count).map(|index| Register::vector((first.number() + index) % 32)).collect();
    }
    RegisterSet::of(&named)
}

fn condition_flags(name: &str) -> RegisterSet {
    RegisterSet::of(match name {
        "eq" | "ne" => &[Register::ZERO],
        "cs" | "cc" => &[Register::CARRY],
        "mi" | "pl" => &[Register::SIGN],
        "vs" | "vc" => &[Register::OVERFLOW],
        "hi" | "ls" => &[Register::CARRY, Register::ZERO],
        "ge" | "lt" => &[Register::SIGN, Register::OVERFLOW],
        "gt" | "le" => &[Register::SIGN, Register::OVERFLOW, Register::ZERO],
        "al" | "nv" => &[],
        _ => panic!("no condition is named {name}"),
    })
}
