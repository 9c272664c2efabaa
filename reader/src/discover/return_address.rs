//! Code that uses a return address for more than returning. A call from moved code would mislead it.
//!
//! Merely having a return address, to log it or to ask which library it is in, works with the new one as well.

use regraft_ir::{Address, BinaryOperator, Flow, Memory, Obstacle, Operand, Operation, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::{AddressUses, RawDependency};
use super::sweep::last_instruction;
use super::{Discovery, Outline, address_use};
use crate::image::Image;
use crate::isa::{Decoded, Decoder};
use crate::parallel;

/// Stands for a return address, and is far from any real one.
const STAND_IN: Address = Address(1 << 62);

/// What a procedure does with its return address.
#[derive(Clone, Copy)]
enum Use {
    /// It reads what follows the call, or returns past it.
    FindsData,
    /// It hands the address back in a register.
    Returns(Register),
}

/// Follows the address that a call of the next instruction leaves.
pub fn follow_own_address(image: &Image, decoder: &mut dyn Decoder, next: Address, uses: &mut AddressUses) {
    if let Fetch::Into(register, at) = fetch(image, decoder, next) {
        address_use::follow(image, decoder, at, (register, next), uses);
    }
}

/// The obstacles that return addresses make, each with the index of its procedure.
pub fn obstacles(discovery: &Discovery<'_>) -> Vec<(usize, Obstacle)> {
    let image = discovery.known.image;
    let callers = discovery.explored().filter(|it| discovery.focusing.is_some() && !it.is_skimmed);
    let callees = FxHashSet::from_iter(callers.flat_map(|it| &it.calls).map(|&(to, _)| to));
    let users = FxHashMap::from_iter(parallel::gather(discovery.known.seeds.len(), &|index, users| {
        let seed = &discovery.known.seeds[index];
        let is_called = discovery.focusing.is_none() || callees.contains(&seed.entry);
        if is_called && let Some(found) = use_at(image, image.decoder(seed.entry).as_mut(), seed.entry) {
            users.extend(seed.called_at(image).map(|address| (address, found)));
        }
    }));
    let examine = |outline: &Outline| {
        let decoder = &mut *image.decoder(outline.entry);
        if outline.instruction_count < 8 && returns_from_signal(image, decoder, outline.entry) {
            return Some(Obstacle::SignalReturn);
        }
        let extender = outline.dependencies.iter().find_map(|dependency| match *dependency {
            RawDependency::StackExtension(call) => decoder.decode(call)?.reference,
            _ => None,
        });
        let mut callees = outline.calls.iter().map(|&(to, _)| to).filter(|&to| Some(to) != extender);
        let misled = callees.find(|&to| match users.get(&to) {
            Some(Use::FindsData) => true,
            Some(&Use::Returns(register)) => finds_data_after(image, decoder, outline, to, register),
            // Code that calls into itself, and takes the return address off the stack, wants it for data.
            None if outline.span.contains(to) && to != outline.entry => match fetch(image, decoder, to) {
                Fetch::Into(..) if image.convention().link.is_none() => true,
                _ => use_at(image, decoder, to).is_some(),
            },
            None => false,
        });
        misled.map(Obstacle::ReturnAddressUsed)
    };
    parallel::gather(discovery.outlines.len(), &|index, found| {
        let outline = discovery.outlines[index].as_deref().filter(|outline| !outline.is_skimmed);
        found.extend(outline.and_then(examine).map(|obstacle| (index, obstacle)));
    })
}

fn uses_from(image: &Image, decoder: &mut dyn Decoder, at: Address, register: Register) -> (bool, bool) {
    let mut uses = AddressUses::default();
    address_use::follow(image, decoder, at, (register, STAND_IN), &mut uses);
    (uses.read.iter().any(|read| read.0 >= STAND_IN.0 / 2), uses.has_adjusted)
}

fn use_at(image: &Image, decoder: &mut dyn Decoder, entry: Address) -> Option<Use> {
    let (register, at) = match fetch(image, decoder, entry) {
        Fetch::None => return None,
        Fetch::Adjusts => return Some(Use::FindsData),
        Fetch::Into(register, at) => (register, at),
    };
    let has_link = image.convention().link.is_some();
    match decoder.operation(at) {
        Operation::Return if !has_link => Some(Use::Returns(register)),
        Operation::Move { to: Operand::Register(to), .. }
            if has_link && decoder.operation(at + 4) == Operation::Return =>
        {
            Some(Use::Returns(to))
        }
        _ => uses_from(image, decoder, at, register).0.then_some(Use::FindsData),
    }
}

/// Whether a procedure takes what `callee` hands back as a base.
fn finds_data_after(
    image: &Image,
    decoder: &mut dyn Decoder,
    outline: &Outline,
    callee: Address,
    register: Register,
) -> bool {
    outline.blocks.iter().map(|block| outline.block_span(block)).any(|block| {
        let is_call = last_instruction(decoder, block)
            .is_some_and(|last| last.flow == Flow::Call && last.reference == Some(callee));
        is_call && uses_from(image, decoder, block.end, register) != (false, false)
    })
}

enum Fetch {
    None,
    Adjusts,
    /// It is in a register from this instruction on.
    Into(Register, Address),
}

/// Looks through the first instructions for one that gets at the return address.
fn fetch(image: &Image, decoder: &mut dyn Decoder, entry: Address) -> Fetch {
    const FURTHEST: usize = 8;
    let convention = image.convention();
    let (mut at, mut depth) = (entry, 0);
    for _ in 0..FURTHEST {
        let Some((Decoded { flow: Flow::Next, length, .. }, effects)) = decoder.decode_with_effects(at) else { break };
        let next = at + length.into();
        if let Some(link) = convention.link {
            match (effects.reads.contains(link) && !effects.writes_memory, effects.writes.contains(link)) {
                (true, false) => return Fetch::Into(link, at),
                // Signing the address is native.
                (true, true) if decoder.operation(at) == Operation::Native => {}
                (true, true) => return Fetch::Adjusts,
                (false, true) => break,
                (false, false) => {}
            }
        } else if effects.reads.contains(convention.stack_pointer) {
            let slot = Operand::Memory(Memory::at(convention.stack_pointer, depth));
            match decoder.operation(at) {
                Operation::Push(_) => depth += 8,
                Operation::Pop(Operand::Register(to)) if depth == 0 => return Fetch::Into(to, next),
                Operation::Move { to: Operand::Register(to), from, .. } if from == slot => {
                    return Fetch::Into(to, next);
                }
                Operation::Binary { operator: BinaryOperator::Add, to, .. } if to == slot => return Fetch::Adjusts,
                _ if effects.writes.contains(convention.stack_pointer) => break,
                _ => {}
            }
        }
        at = next;
    }
    Fetch::None
}

/// Unwinders know the code that returns from a signal handler by its bytes.
fn returns_from_signal(image: &Image, decoder: &mut dyn Decoder, entry: Address) -> bool {
    let (mut at, mut has_number) = (entry, false);
    for _ in 0..4 {
        match decoder.operation(at) {
            Operation::SystemCall => return has_number,
            Operation::Move { to, from, .. } if to == image.system_calls().number.into() => {
                has_number = matches!(from, Operand::Immediate(it) if image.os.is_signal_return(image.architecture, it))
            }
            Operation::Nothing | Operation::BranchTarget => {}
            _ => break,
        }
        at += decoder.decode(at).map_or(0, |decoded| decoded.length.into());
    }
    false
}
