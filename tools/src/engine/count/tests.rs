//! Placement, description and derivation together, checked against simulated walks through random procedures.

use fastrand::Rng;
use regraft_ir::{
    Address, Architecture, Arena, Block, BlockId, BlockKind, Body, CallSite, Comparison, Component, Condition,
    EdgeKind, EntryFormat, Extension, Flow, Form, FrameId, FrameState, Id, Import, ImportId, JumpTable, Memory,
    Obstacle, Operand, Operation, Procedure, ProcedureId, Register, Target, Test, Width,
};

use super::{Instrumented, instrument};
use crate::store::count_description::Description;
use crate::store::framing::{DescriptionError, seal};
use crate::store::profile::ProcedureProfile;

const RAX: Register = Register::general(0);
const RSP: Register = Register::general(4);
const RDI: Register = Register::general(7);
const WORK: Operation = copy(RAX, Operand::Immediate(1));
const COMPARE: Operation = Operation::Compare {
    comparison: Comparison::Subtract,
    width: Width::W64,
    left: Operand::Register(RAX),
    right: Operand::Immediate(0),
};
const BRANCH: Operation = Operation::Branch(Test::Flags(Condition::Equal));
const LONGEST_WALK: usize = 300;

const fn copy(to: Register, from: Operand) -> Operation {
    Operation::Move { width: Width::W64, to: Operand::Register(to), from }
}

fn block(index: usize) -> Option<Target> {
    Some(Target::Block(BlockId::new(index)))
}

fn strlen() -> Option<Target> {
    Some(Target::Import(ImportId::new(0)))
}

fn fork() -> Option<Target> {
    Some(Target::Import(ImportId::new(1)))
}

/// A block's operations, the target of the last one, and where it runs on to.
type Shape = (Vec<Operation>, Option<Target>, Option<Target>);

fn body_of(shapes: &[Shape]) -> Body {
    let mut body = Body::new(Architecture::X86_64, Address(0));
    for (index, shape) in shapes.iter().enumerate() {
        push_shape(
            &mut body,
            Block::original(BlockKind::Code, Address(16 * index as u64), 8, FrameId::default()),
            shape,
        );
    }
    body.entries.push(BlockId::new(0));
    body
}

fn push_shape(body: &mut Body, mut content: Block, (operations, target, next): &Shape) {
    let frame = content.frame;
    content.next = *next;
    let block = body.push_block(content);
    for (position, &operation) in operations.iter().enumerate() {
        let instruction = body.make(operation, target.filter(|_| position + 1 == operations.len()), frame);
        body.append(block, instruction);
    }
}

fn component_of(bodies: impl IntoIterator<Item = Body>) -> Component {
    let mut component = Component::new("program".into(), Architecture::X86_64);
    for name in ["strlen", "fork"] {
        component.imports.push(Import { name: name.into(), slot: Address(0), stub: Some(Address(0)) });
    }
    for body in bodies {
        component.procedures.push(Procedure::added("sample", body));
    }
    component
}

fn instrument_all(component: &mut Component) -> Instrumented {
    instrument(
        component,
        &component.procedures.ids().collect::<Vec<_>>(),
        ("count", 7),
        super::Start::AtEntries,
        &Default::default(),
    )
}

fn random_body(rng: &mut Rng) -> Body {
    let count = rng.usize(1..25);
    let mut body = Body::new(Architecture::X86_64, Address(0));
    let somewhere = |rng: &mut Rng| if rng.u8(..12) == 0 { fork() } else { block(rng.usize(..count)) };
    for index in 0..count {
        let next = if index + 1 < count && rng.u8(..5) != 0 { block(index + 1) } else { somewhere(rng) };
        let mut frame = FrameId::default();
        let shape = match rng.u8(..22) {
            0..3 => (vec![WORK], None, next),
            3..9 => (vec![COMPARE, BRANCH], somewhere(rng), next),
            9 => (vec![BRANCH], somewhere(rng), next),
            10..12 => (vec![WORK, Operation::Jump], somewhere(rng), None),
            12..14 => (vec![Operation::Call], strlen(), next),
            14 => {
                let call_site = Some(CallSite { landing_pad: Some(BlockId::new(rng.usize(..count))), action: 0 });
                frame = body.frames.push(FrameState { row: 0, call_site });
                (vec![Operation::Call], fork(), next)
            }
            15 => (vec![Operation::Call], somewhere(rng), next.filter(|_| rng.bool())),
            16 => {
                let format = EntryFormat { extension: Extension::NONE, shift: 0, base: None };
                let targets = (0..rng.usize(1..5)).map(|_| somewhere(rng)).collect();
                let table = body.tables.push(JumpTable { address: Address(0), format, anchor: None, targets });
                (vec![Operation::IndirectJump(RAX.into())], Some(Target::Table(table)), None)
            }
            17 => (vec![Operation::IndirectJump(RAX.into())], None, None),
            18 => (vec![if rng.bool() { Operation::SystemCall } else { Operation::Trap }], None, next),
            _ => (vec![Operation::Return], None, None),
        };
        // Addresses are out of order, and some blocks have none, as after an earlier rewrite.
        let address = Address(16 * (index as u64 * 7 % 29));
        let content =
            if rng.u8(..10) == 0 { Block::added(frame) } else { Block::original(BlockKind::Code, address, 8, frame) };
        push_shape(&mut body, content, &shape);
    }
    body.entries.push(BlockId::new(if rng.bool() { 0 } else { rng.usize(..count) }));
    body.entries.extend((0..rng.usize(..6) / 4).map(|_| BlockId::new(rng.usize(..count))));
    body
}

/// What really happened, and what the increments saw of it.
#[derive(Clone)]
struct Tally {
    entries: u64,
    blocks: Arena<BlockId, u64>,
    counters: Vec<i64>,
}

impl Tally {
    fn new(body: &Body, counters: u64) -> Self {
        Self { entries: 0, blocks: Arena::filled(body.blocks.len(), 0), counters: vec![0; counters as usize] }
    }

    /// Enters a procedure once, and says whether all control had left it within the limit.
    fn walk(&mut self, body: &Body, rng: &mut Rng, limit: usize) -> bool {
        let entry = rng.usize(..body.entries.len());
        self.entries += u64::from(entry == 0);
        let mut threads = vec![body.entries[entry]];
        for _ in 0..limit {
            let Some(block) = threads.pop() else { break };
            self.blocks[block] += 1;
            for &instruction in body.instructions(block) {
                if let Form::Increment(counter) = body.form(instruction) {
                    self.counters[counter.index()] += 1;
                }
            }
            let target = body.terminator(block).and_then(|last| body.target(last));
            let mut edges = Vec::new();
            body.for_each_edge(block, |edge| edges.push(edge));
            let is_erratic = !matches!(body.flow(block), Flow::Next | Flow::Jump | Flow::Branch | Flow::IndirectJump);
            let ways = if is_erratic && target != strlen() { [0, 1, 1, 2][rng.usize(..4)] } else { 1 };
            threads.extend((0..ways).filter_map(|_| rng.choice(&edges)?.to.block()));
            threads.extend(target.and_then(Target::block).filter(|_| body.flow(block) == Flow::Call));
        }
        threads.is_empty()
    }

    fn derive(&self, counted: &Instrumented) -> ProcedureProfile {
        let description = Description::decode(&counted.description).unwrap();
        assert_eq!(description.counters(), self.counters.len());
        description.derive(&self.counters).unwrap().procedures.remove(0)
    }

    /// The largest difference between a derived count and the truth.
    fn error(&self, body: &Body, counted: &Instrumented) -> u64 {
        let derived = self.derive(counted);
        let truth = body.blocks.iter().filter_map(|(id, block)| Some((block.address()?, self.blocks[id])));
        let mut truth: Vec<_> = truth.collect();
        truth.sort();
        assert!(derived.blocks.iter().map(|block| block.address).eq(truth.iter().map(|&(address, _)| address)));
        let errors = derived.blocks.iter().zip(truth).map(|(block, (_, count))| block.count.get().abs_diff(count));
        errors.fold(derived.entries.get().abs_diff(self.entries), u64::max)
    }
}

#[test]
fn finished_walks_are_counted_exactly_and_a_killed_one_is_off_by_at_most_one() {
    let (mut steps, mut killed) = (0, 0);
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let mut component = component_of([random_body(rng)]);
        let counted = instrument_all(&mut component);
        let body = component.procedures.values()[0].body();
        let mut tally = Tally::new(body, counted.counters);
        for _ in 0..30 {
            let mut longer = tally.clone();
            if longer.walk(body, rng, LONGEST_WALK) {
                tally = longer;
            }
        }
        assert_eq!(tally.error(body, &counted), 0, "seed {seed}");
        steps += tally.blocks.values().iter().sum::<u64>();

        // After one block there is one thread, unless that block forks.
        if body.entries.iter().all(|&entry| matches!(body.flow(entry), Flow::Next | Flow::Jump | Flow::Branch)) {
            killed += u32::from(!tally.walk(body, rng, 1));
            assert!(tally.error(body, &counted) <= 1, "seed {seed}");
        }
    }
    assert!(steps > 300_000 && killed > 1000, "only {steps} steps and {killed} deaths were simulated");
}

#[test]
fn the_number_of_threads_changes_no_counter() {
    let with_threads = |threads| {
        let rng = &mut Rng::with_seed(1);
        let mut component = component_of((0..300).map(|_| random_body(rng)));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let description = pool.install(|| instrument_all(&mut component)).description;
        let text = |id| regraft_ir::text::Printer::new(&component, id, &str::to_owned).to_string();
        (description, component.procedures.ids().map(text).collect::<String>())
    };
    assert!(with_threads(1) == with_threads(4));
}

/// The block and position of each increment in the first procedure.
fn increments(bodies: impl IntoIterator<Item = Body>) -> Vec<(usize, usize)> {
    let mut component = component_of(bodies);
    instrument_all(&mut component);
    let body = component.procedures.values()[0].body();
    let positions = |block: BlockId| {
        let found = body.instructions(block).iter().position(|&id| matches!(body.form(id), Form::Increment(_)));
        Some((block.index(), found?))
    };
    body.blocks.ids().filter_map(positions).collect()
}

fn returns() -> Shape {
    (vec![Operation::Return], None, None)
}

#[test]
fn a_diamond_takes_two_counters_in_its_own_blocks() {
    let diamond = body_of(&[
        (vec![COMPARE, BRANCH], block(2), block(1)),
        (vec![Operation::Jump], block(3), None),
        (vec![WORK], None, block(3)),
        returns(),
    ]);
    assert_eq!(increments([diamond]), [(1, 0), (2, 0)]);
}

#[test]
fn an_edge_that_changes_no_block_count_gets_no_counter() {
    let both_ways_alike = body_of(&[(vec![COMPARE, BRANCH], block(1), block(1)), returns()]);
    assert_eq!(increments([both_ways_alike]).len(), 1);
}

#[test]
fn an_increment_stands_where_no_flag_is_live() {
    let (to, then, otherwise) = (RAX.into(), RAX.into(), RDI.into());
    let reads_flags = Operation::Select { condition: Condition::Below, width: Width::W64, to, then, otherwise };
    let carried = body_of(&[
        (vec![COMPARE], None, block(1)),
        (vec![WORK, reads_flags, WORK, COMPARE, BRANCH], block(1), block(2)),
        returns(),
    ]);
    assert!(increments([carried]).contains(&(1, 2)));
}

#[test]
fn a_loop_at_the_entry_does_not_add_to_the_procedures_count() {
    let mut component = component_of([body_of(&[(vec![COMPARE, BRANCH], block(0), block(1)), returns()])]);
    let counted = instrument_all(&mut component);
    let body = component.procedures.values()[0].body();
    let (mut tally, rng) = (Tally::new(body, counted.counters), &mut Rng::with_seed(0));
    assert!((0..100).all(|_| tally.walk(body, rng, LONGEST_WALK)));
    let derived = tally.derive(&counted);
    assert_eq!(derived.entries.get(), 100);
    assert!(derived.blocks[0].count.get() > 150);
    body.for_each_edge(BlockId::new(0), |edge| {
        assert!(edge.kind != EdgeKind::Taken || Some(edge.to) == block(0), "the loop got an extra jump");
    });
}

#[test]
fn only_a_call_that_may_not_return_once_costs_a_counter() {
    let callee = Some(Target::Procedure(ProcedureId::new(1), 0));
    let calling = |target| body_of(&[(vec![Operation::Call], target, block(1)), returns()]);
    let leaf = |operation| body_of(&[(vec![operation], None, block(1)), returns()]);
    let counters_in_caller = |body| increments([calling(callee), body]).len();
    assert_eq!(counters_in_caller(leaf(WORK)), 1);
    assert_eq!(counters_in_caller(calling(strlen())), 1);
    assert_eq!(counters_in_caller(leaf(copy(RSP, Register::general(5).into()))), 1);
    assert_eq!(counters_in_caller(calling(fork())), 2);
    assert_eq!(counters_in_caller(calling(callee)), 2, "recursion");
    assert_eq!(counters_in_caller(body_of(&[(vec![Operation::Jump], fork(), None)])), 2, "tail call");
    assert_eq!(counters_in_caller(leaf(Operation::SystemCall)), 2);
    assert_eq!(counters_in_caller(leaf(Operation::IndirectCall(RAX.into()))), 2);
    assert_eq!(counters_in_caller(leaf(copy(RAX, Memory::at(RSP, 0).into()))), 2, "setjmp");
    assert_eq!(counters_in_caller(leaf(copy(RSP, Memory::at(RDI, 8).into()))), 2, "coroutine switch");
}

#[test]
fn a_skipped_procedure_is_described_with_its_reason() {
    let mut component = component_of([body_of(&[returns()])]);
    let procedure = &mut component.procedures.values_mut()[0];
    (procedure.change, procedure.obstacle) = (regraft_ir::Change::None, Some(Obstacle::NoRoom(Address(0x10))));
    let counted = instrument_all(&mut component);
    let description = Description::decode(&counted.description).unwrap();
    assert_eq!(counted.counters, 0);
    assert_eq!(description.procedures[0].0.skipped.as_deref(), Some("no room for a jump (at 0x10)"));
}

#[test]
fn a_description_that_is_wrong_despite_its_checksum_is_refused_or_stays_bounded() {
    let rng = &mut Rng::with_seed(2);
    let whole = instrument_all(&mut component_of((0..3).map(|_| random_body(rng)))).description;
    let content = &whole[..whole.len() - 8];
    for length in 0..content.len() {
        let decoded = Description::decode(&seal(content[..length].to_vec()));
        assert!(matches!(decoded, Err(DescriptionError::Damaged { .. })));
    }
    for _ in 0..5000 {
        let mut bytes = content.to_vec();
        bytes[rng.usize(..content.len())] = rng.u8(..);
        if let Ok(description) = Description::decode(&seal(bytes)) {
            let counters = vec![i64::MIN; description.counters()];
            assert!(counters.len() < content.len());
            description.derive(&counters);
        }
    }
}
