//! All that the reader asks of an instruction set.

use regraft_ir::{Access, Address, Flow, Operation, SharedEffects, Span};

/// What finding code needs to know about an instruction, beyond its flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Ordinary,
    /// Does nothing, and is what assemblers and linkers align code with.
    Filler,
    /// A trap that linkers fill gaps with.
    TrapFiller,
    /// [`Operation::BranchTarget`].
    BranchTarget,
    /// Puts its `reference` in a register, without reading from there.
    TakesAddress,
    /// Like `TakesAddress`, for the start of a page: a later instruction adds the rest.
    TakesPage,
    /// Valid, but compilers do not emit it for user programs, so it suggests data.
    Unlikely,
    /// Depends on its address in a way that no writer can keep.
    Unmovable,
    /// Uses or sets the register that per-thread counters are found through.
    ManagesThreads,
    /// AArch64's `pacm` and the instruction after it, which signs the return address with its own.
    SignsWithAddress,
    /// The same, with one that authenticates it. `x16` holds the address of the one that signed.
    AuthenticatesWithAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decoded {
    pub length: u8,
    pub flow: Flow,
    pub class: Class,
    /// The address that it names relative to its own: a direct transfer's destination, or an operand. It becomes
    /// the instruction's target.
    pub reference: Option<Address>,
    /// A constant that could be an address, if the component is not position-independent.
    pub constant: Option<Address>,
}

/// Decodes the instructions of one run of bytes, in any order. `None` means bytes that are no instruction.
pub trait Decoder {
    fn decode(&mut self, address: Address) -> Option<Decoded>;

    /// The fast path. It fills in the lengths of some plain instructions from `address` on, and says how many. Those
    /// are `Ordinary`, go on to the next, and have no `reference`, and no `constant` among `addresses`.
    fn plain_run(&mut self, address: Address, addresses: Span, lengths: &mut [u8]) -> usize;

    fn decode_with_effects(&mut self, address: Address) -> Option<(Decoded, SharedEffects)>;

    /// An operand that stands for the `reference` is [`Memory::TARGET`](regraft_ir::Memory::TARGET).
    fn operation(&mut self, address: Address) -> Operation;

    fn expansion(&mut self, address: Address) -> Option<Vec<regraft_ir::Step>>;

    /// The memory that it touches. `None` if addresses and widths cannot describe that.
    fn accesses(&mut self, address: Address) -> Option<Vec<Access>>;

    fn disassemble(&mut self, address: Address) -> String;
}

impl dyn Decoder + '_ {
    /// The instructions that start in a span, each with its address, up to any bytes that are none.
    pub fn straight_through(&mut self, span: Span) -> impl Iterator<Item = (Address, Decoded)> {
        let mut next = span.start;
        std::iter::from_fn(move || {
            let (at, decoded) = (next, (next < span.end).then(|| self.decode(next))??);
            next += decoded.length.into();
            Some((at, decoded))
        })
    }
}
