//! Code that the program reads as data, and how far each read goes.

use regraft_ir::{
    Address, Base, Condition, Counters, Flow, Operand, Operation, Origin, Register, RegisterSet, Span, Test, Width,
};
use rustc_hash::FxHashSet;

use super::origin::Fixed;
use super::outline::{AddressUses, Escape};
use super::{Discovery, Outline, address_use, mentions, origin, runtimes};
use crate::image::Image;

/// How many bytes after a load the loop around it may end.
const LONGEST_LOOP: u64 = 1024;
/// How many bytes at an entry a jump may replace.
const NEAR_ENTRY: u64 = 16;

/// Sorted and apart.
pub fn spans(discovery: &Discovery<'_>) -> Vec<Span> {
    let image = discovery.known.image;
    // It searches an earlier rewrite's code for increments to make atomic. Their new copies will be so already.
    let mapped = image.block_maps.iter().flat_map(|map| &map.procedures);
    let searchers = mapped.filter(|it| it.origin == Origin::Added && it.symbol.as_deref() == Some(Counters::ATTACH));
    let searchers = Vec::from_iter(searchers.map(|it| it.new));
    let (variables, values): (Vec<_>, Vec<_>) = assignments(discovery).into_iter().unzip();
    let shared = shared_variables(discovery, &variables);
    let values_of = |variable| {
        &values[variables.partition_point(|&it| it < variable)..variables.partition_point(|&it| it <= variable)]
    };
    let mut spans = discovery.gather(&|outline, spans| {
        if outline.may_be_junk || searchers.iter().any(|span| span.contains(outline.entry)) {
            return;
        }
        add_reads(discovery, outline, &outline.addresses, spans);
        for (at, variable) in mentions::of_words(image, outline, &variables) {
            for &value in values_of(variable) {
                let assigned = |it| if it == variable { Some(value) } else { values_of(it).first().copied() };
                let (mut uses, before) = (address_use::uses_of_variables(image, at, &assigned), spans.len());
                uses.read.retain(|&read| read >= value);
                // Most reads through a shared variable are of the other things that it holds, and so are their lengths.
                if shared.contains(&variable) {
                    uses.read.retain(|&read| read - value < NEAR_ENTRY);
                    (uses.loads, uses.escapes, uses.compared) = Default::default();
                }
                uses.taken.extend(uses.measured.iter().flat_map(|span| [span.start, span.end]));
                add_reads(discovery, outline, &uses, spans);
                // The code treats all the variable's values alike.
                if spans.len() == before {
                    break;
                }
            }
        }
    });
    let symbol = |name: &str| image.symbols.iter().find(|symbol| &*symbol.name == name).map(|it| it.span.start);
    spans.extend(runtimes::HASHED_RANGES.iter().filter_map(|(from, to)| Some(Span::new(symbol(from)?, symbol(to)?))));
    crate::spans::merged(spans)
}

/// Whether a procedure or a region starts or ends here, so that an integer is unlikely to be this by chance.
fn is_landmark(discovery: &Discovery<'_>, address: Address) -> bool {
    discovery.known.is_entry(address)
        || discovery.known.image.is_edge(address)
        || discovery.outline_at(address.offset(-1)).is_some_and(|outline| outline.span.end == address)
}

/// Each variable that code stores an address of code in, with that address. Sorted.
fn assignments(discovery: &Discovery<'_>) -> Vec<(Address, Address)> {
    let image = discovery.known.image;
    let variable = |Escape { at, stored_in, .. }| {
        let memory = stored_in.filter(|memory| memory.index.is_none())?;
        let Base::Register(base) = memory.base else { return image.decoder(at).decode(at)?.reference };
        let outline = discovery.outline_at(at).filter(|it| !it.variables.is_empty());
        let outline = outline.filter(|_| base != image.convention().stack_pointer)?;
        Some(Address(origin::value(image, outline, at, base.into())?.value as u64).offset(memory.displacement))
    };
    let mut all = discovery.gather(&|outline, all| {
        for &escape @ Escape { address: value, .. } in &outline.addresses.escapes {
            let is_wanted = discovery.outline_at(value).is_none_or(|it| !it.is_skimmed);
            if is_wanted && (image.is_position_independent || is_landmark(discovery, value)) {
                all.extend(variable(escape).map(|variable| (variable, value)));
            }
        }
    });
    all.sort_unstable();
    all.dedup();
    all
}

/// Those of some variables that also get values other than addresses of code, as the members of a union do.
fn shared_variables(discovery: &Discovery<'_>, variables: &[Address]) -> FxHashSet<Address> {
    let image = discovery.known.image;
    let escapes = discovery.explored().flat_map(|outline| &outline.addresses.escapes);
    let assigning = FxHashSet::from_iter(escapes.map(|escape| escape.at));
    FxHashSet::from_iter(discovery.gather(&|outline, shared| {
        for (at, variable) in mentions::of_words(image, outline, variables) {
            if let Operation::Move { to: Operand::Memory(_), from: Operand::Register(_), .. } =
                image.decoder(at).operation(at)
            {
                shared.extend((!assigning.contains(&at)).then_some(variable));
            }
        }
    }))
}

fn add_reads(discovery: &Discovery<'_>, outline: &Outline, uses: &AddressUses, spans: &mut Vec<Span>) {
    let (image, is_landmark) = (discovery.known.image, |&&address: &&Address| is_landmark(discovery, address));
    let read = uses.read.iter().chain(uses.read_constants.iter().filter(is_landmark));
    let mut read =
        Vec::from_iter(read.copied().filter(|&it| discovery.block_around(it).is_some() || image.is_edge(it)));
    read.sort_unstable();
    read.dedup();
    for address in read {
        // A loop from one address of code to another reads all that is between them.
        let is_loop = |span: &&Span| {
            span.contains(address)
                && image.hull().contains(span.end)
                && (image.is_executable(span.end.offset(-1)) || span.start == address)
        };
        spans.extend(uses.compared.iter().filter(is_loop));
        spans.push(Span::sized(address, 1));
        if image.work.spend(uses.loads.len() + uses.escapes.len()).is_ok() {
            add_extents(discovery, uses, address, spans);
        }
    }
    let mentioned = || uses.taken.iter().chain(uses.constants.iter().filter(is_landmark));
    let is_pair = |span: &&Span| {
        let ends = [span.start, span.end];
        ends.iter().all(|&end| image.is_edge(end)) || ends.iter().all(|end| mentioned().any(|address| address == end))
    };
    let is_code = |span: &&Span| image.is_executable(span.end.offset(-1)) && !outline.span.contains(span.start);
    let is_offset = |span: &&Span| span.start.0 == 0 && image.format().counts_from_base;
    spans.extend(uses.measured.iter().filter(is_pair).filter(is_code).filter(|span| !is_offset(span)));
}

/// Adds what is read from `address` on, as far as constants tell. Any that may be the length is taken for it.
fn add_extents(discovery: &Discovery<'_>, uses: &AddressUses, address: Address, spans: &mut Vec<Span>) {
    let (known, image) = (&discovery.known, discovery.known.image);
    let mut add = |count: i64, unit: u32| {
        // The end of the code is often the start of data, which is read in other ways.
        if image.hull().contains(address.offset(count)) && (count > 0 || image.is_code(address)) {
            let end = address.offset(count * i64::from(unit));
            spans.push(Span::new(address.min(end), address.max(end)));
        }
    };
    // The calls that get the address, and the instructions that repeat, take their counts in argument registers.
    let is_near =
        |it: &&Escape| it.stored_in.is_none() && known.procedure_at(it.address) == known.procedure_at(address);
    let mut counted = Vec::from_iter(uses.escapes.iter().filter(is_near).map(|escape| escape.at));
    let mut widest = 1;
    for &(at, _) in uses.loads.iter().filter(|&&(_, from)| from == address) {
        let accesses = image.decoder(at).accesses(at);
        counted.extend(accesses.as_ref().is_none_or(|all| all.iter().any(|it| it.repeats.is_some())).then_some(at));
        for access in accesses.unwrap_or_default() {
            // Vectors take several elements at once.
            let element = access.bytes.min(8);
            widest = widest.max(element);
            add(access.bytes.into(), 1);
            let unit = access.memory.index.map_or(element, |index| 1 << index.shift);
            loop_bounds(discovery, at, access.memory.registers()).into_iter().for_each(|count| add(count, unit));
        }
    }
    for at in counted {
        let callee = image.decoder(at).decode(at).and_then(|it| image.import_called_at(it.reference?));
        let only_protects = callee.is_some_and(|import| matches!(&*import.name, "mprotect" | "VirtualProtect"));
        let Some(outline) = discovery.outline_at(at).filter(|_| !only_protects) else { continue };
        let argument = |&register: &Register| number(image, outline, at, register.into());
        let counts = Vec::from_iter(image.convention().arguments.iter().filter_map(argument).filter(|&it| it > 0));
        counts.iter().for_each(|&count| add(count, widest));
        // `fwrite` takes a size and a count.
        if callee.is_some_and(|import| import.name.starts_with("fwrite")) {
            counts.array_windows().for_each(|[size, count]| add(size.saturating_mul(*count), 1));
        }
    }
}

/// An operand's value, if that is a constant and no address.
fn number(image: &Image, outline: &Outline, at: Address, operand: Operand) -> Option<i64> {
    let Fixed { value, is_relative } = origin::value(image, outline, at, operand)?;
    (!is_relative && (image.is_position_independent || !image.hull().contains(Address(value as u64)))).then_some(value)
}

/// The constants that decide when the loop around a load ends, if that loop changes the `registers` of its address.
fn loop_bounds(discovery: &Discovery<'_>, load: Address, registers: RegisterSet) -> Vec<i64> {
    let image = discovery.known.image;
    let Some(outline) = discovery.outline_at(load) else { return Vec::new() };
    let decoder = &mut *image.decoder(load);
    let ahead = Span::new(load, outline.span.end.min(load + LONGEST_LOOP));
    let around = decoder.straight_through(ahead).find_map(|(at, decoded)| {
        let start = decoded.reference.filter(|_| matches!(decoded.flow, Flow::Jump | Flow::Branch))?;
        (outline.span.start..=load).contains(&start).then_some(Span::new(start, at + 1))
    });
    let Some(around) = around.filter(|it| image.work.spend(it.size() as usize).is_ok()) else { return Vec::new() };
    let (mut bounds, mut tested, mut advances) = (Vec::new(), Vec::<Operand>::new(), false);
    for (at, _) in Vec::from_iter(decoder.straight_through(around)) {
        let writes = decoder.decode_with_effects(at).map_or(RegisterSet::NONE, |(_, effects)| effects.writes);
        advances |= writes.intersects(registers);
        let value = |&operand: &Operand| number(image, outline, around.start, operand);
        match decoder.operation(at) {
            Operation::Compare { width: Width::W32 | Width::W64, left, right, .. } => tested = vec![left, right],
            Operation::Binary { left, .. } if writes.intersects(RegisterSet::FLAGS) => tested = vec![left],
            Operation::Branch(Test::Zero { register, .. }) => bounds.extend(value(&register.into())),
            Operation::Branch(Test::Flags(condition)) => {
                let stops_short =
                    matches!(condition, Condition::Equal | Condition::NotEqual | Condition::Less | Condition::Below);
                bounds.extend(tested.iter().filter_map(value).map(|it| it.saturating_add((!stops_short).into())));
            }
            _ if writes.intersects(RegisterSet::FLAGS) => tested.clear(),
            _ => {}
        }
    }
    if advances { bounds } else { Vec::new() }
}
