//! Instructions that depend on where another of their procedure is. A writer can keep each such
//! [dependency](regraft_ir::AddressDependency), so the procedure may still move.

use regraft_ir::{Address, Base, BinaryOperator, Flow, Memory, Obstacle, Operand, Operation, Register, RegisterSet};

use super::Outline;
use super::origin::{self, Origin};
use super::outline::RawDependency;
use super::reached::Reached;
use crate::image::Image;
use crate::isa::{Class, Decoder};

/// How many instructions back a value may be set. An earlier rewrite may have put probes in between.
const FURTHEST: usize = 24;
/// The length of `pacm`, which the signing instruction follows.
pub const SIGNING_OFFSET: u64 = 4;

/// The instructions that run straight into the one at `at`, last first.
fn straight_before(reached: &Reached, at: Address) -> impl Iterator<Item = Address> {
    std::iter::successors(Some(at), |&after| reached.running_into(after).next()).skip(1).take(FURTHEST)
}

/// The call before the return at `at`, if it extends a split stack. Its callee takes two sizes in `r10` and `r11`.
pub fn stack_extension(decoder: &mut dyn Decoder, reached: &Reached, at: Address) -> Option<Address> {
    const SIZES: RegisterSet = RegisterSet::of(&[Register::general(10), Register::general(11)]);
    let mut before = straight_before(reached, at);
    let call = before.next().filter(|&call| decoder.decode(call).is_some_and(|decoded| decoded.flow.is_call()))?;
    let mut missing = SIZES;
    for at in before {
        match decoder.operation(at) {
            Operation::Move { to: Operand::Register(to), from: Operand::Immediate(_), .. } => {
                missing -= RegisterSet::from(to)
            }
            Operation::Binary { operator: BinaryOperator::Xor, to, left, right, .. } if left == right => {
                missing -= to.registers();
            }
            // The large code model has both sizes in `r10`, and calls through `r11`.
            Operation::IndirectCall(_) | Operation::Call => break,
            _ => {}
        }
    }
    let is_through_size = decoder.operation(call) == Operation::IndirectCall(Register::general(11).into());
    (missing.is_empty() || (is_through_size && !missing.contains(Register::general(10)))).then_some(call)
}

/// Whether a procedure with variable arguments goes on at `at`. The callee that extends its stack knows such a one
/// by this instruction, before which no probe may come.
pub fn resumes_with_variable_arguments(image: &Image, decoder: &mut dyn Decoder, at: Address) -> bool {
    let arguments = Memory::at(image.convention().frame_pointer, 24);
    matches!(decoder.operation(at), Operation::AddressOf { of, .. } if of == arguments)
}

/// Finds the comparisons of a call's return address with the one that the call left on the stack.
pub fn of_return_addresses(image: &Image, decoder: &mut dyn Decoder, reached: &Reached, outline: &mut Outline) {
    let mut dependencies = Vec::new();
    for comparison in outline.addresses.comparisons.iter().filter(|it| reached.limit.contains(it.address)) {
        let is_call = |&call: &Address| decoder.decode(call).is_some_and(|decoded| decoded.flow.is_call());
        let Some(call) = reached.running_into(comparison.address).find(is_call) else { continue };
        if reached.has_instruction(comparison.stated_at)
            && origin::of(image, decoder, outline, comparison.at, comparison.other) == Origin::BelowStack
        {
            dependencies.push((comparison.address, RawDependency::ReturnAddress { user: comparison.stated_at, call }));
        }
    }
    add(outline, dependencies);
}

/// Finds the instruction that signed for each authentication in `checks`, which takes its address in `x16`.
pub fn of_signatures(decoder: &mut dyn Decoder, reached: &Reached, checks: &[Address], outline: &mut Outline) {
    let mut dependencies = Vec::new();
    for &check in checks {
        let dependency =
            stated_in_register(decoder, reached, check, Register::general(16)).and_then(|(user, address)| {
                let signer = address.offset(-(SIGNING_OFFSET as i64));
                let is_own = reached.limit.contains(signer) && reached.has_instruction(signer);
                (is_own && decoder.decode(signer)?.class == Class::SignsWithAddress)
                    .then_some((address, RawDependency::Signature { user, signer }))
            });
        match dependency {
            Some(dependency) => dependencies.push(dependency),
            None => _ = outline.obstacle.get_or_insert(Obstacle::UnmovableInstruction(check)),
        }
    }
    add(outline, dependencies);
}

/// The address that a register holds before `at`, after the instruction that completes it.
fn stated_in_register(
    decoder: &mut dyn Decoder,
    reached: &Reached,
    at: Address,
    register: Register,
) -> Option<(Address, Address)> {
    let mut completion = None;
    for before in straight_before(reached, at) {
        let (decoded, effects) = decoder.decode_with_effects(before).filter(|(it, _)| it.flow == Flow::Next)?;
        if !effects.writes.contains(register) {
            continue;
        }
        match (decoder.operation(before), completion) {
            (Operation::AddressOf { of: Memory { base: Base::Target, .. }, .. }, None) => {
                return Some((before, decoded.reference?));
            }
            (Operation::AddressOf { .. }, Some((user, offset))) if decoded.class == Class::TakesPage => {
                return Some((user, decoded.reference?.offset(offset)));
            }
            (Operation::Binary { operator: BinaryOperator::Add, left, right: Operand::Immediate(by), .. }, None)
                if left == register.into() =>
            {
                completion = Some((before, by))
            }
            _ => return None,
        }
    }
    None
}

/// Records dependencies. Their addresses no longer count as pointers, since nothing jumps to them.
fn add(outline: &mut Outline, mut dependencies: Vec<(Address, RawDependency)>) {
    if dependencies.is_empty() {
        return;
    }
    dependencies.sort_unstable();
    dependencies.dedup();
    let is_independent = |address: &Address| dependencies.binary_search_by_key(address, |&(key, _)| key).is_err();
    let uses = &mut outline.addresses;
    uses.taken.retain(is_independent);
    uses.constants.retain(is_independent);
    uses.comparisons.retain(|comparison| is_independent(&comparison.address));
    outline.dependencies.extend(dependencies.into_iter().map(|(_, dependency)| dependency));
}
