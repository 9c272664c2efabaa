//! Deciding what an indirect jump is, and reading its table.
//!
//! A table is copied only if its address is proved on every path and the loaded entry serves nothing but the jump.
//! Otherwise its targets become labels, where the unchanged jump lands on a jump to the new code.

use std::cell::Cell;

use regraft_ir::{
    Address, BinaryOperator, EntryFormat, Extension, Flow, Obstacle, Operand, Operation, RegisterSet, Span, Width,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bound::{self, Bound};
use super::outline::Dispatch;
use super::reached::Reached;
use super::slice::{Opaque, Slicer, TableEntry, Value};
use super::sweep::{Place, Sweeps};
use super::{Knowledge, Outline, Table};
use crate::isa::Decoder;
use crate::limits::STEP;

const MOST_ENTRIES: u64 = 1 << 16;
/// How many entries past a guessed end are copied as they are, for as long as they could be targets.
const SPARE_ENTRIES: usize = 256;

pub enum Resolution {
    /// It leaves the procedure for good.
    TailCall,
    /// Its destination is a pointer from somewhere, so perhaps a label's address.
    Open,
    /// Through a table that may be copied. With `keeps_labels`, a writer may still have to leave the jump as it is.
    Copied { load: Address, table: u32, keeps_labels: bool },
    /// It lands on one of these, or is `Open` besides.
    Lands(Vec<Address>),
    /// It is computed from an address in the code, in a way that is not understood.
    Unknown,
}

impl Resolution {
    pub fn targets<'a>(&'a self, tables: &'a [Table]) -> impl Iterator<Item = Address> + 'a {
        let table = if let Self::Copied { table, .. } = self { Some(&tables[*table as usize]) } else { None };
        let labels = if let Self::Lands(labels) = self { &labels[..] } else { &[] };
        table.into_iter().flat_map(Table::used_targets).chain(labels.iter().copied())
    }

    pub fn record(self, jump: Address, tables: &[Table], outline: &mut Outline) {
        if let Self::Copied { keeps_labels: true, .. } | Self::Lands(_) = self {
            let end = outline.span.end;
            outline.labels.extend(self.targets(tables).filter(|&label| label != end));
        }
        match self {
            Self::Copied { load, table, .. } => return outline.dispatches.push(Dispatch { load, jump, table }),
            Self::TailCall => {}
            Self::Open | Self::Lands(_) => outline.has_open_jump = true,
            Self::Unknown => _ = outline.obstacle.get_or_insert(Obstacle::UnknownTargets(jump)),
        }
        outline.may_return = true;
    }
}

#[derive(Default)]
pub struct Findings {
    pub tables: Vec<Table>,
    pub label_tables: Vec<Span>,
    pub relies_on_registers: bool,
    pub wants_second_look: bool,
}

pub struct Resolver<'a> {
    known: &'a Knowledge<'a>,
    slicer: Slicer<'a>,
    /// As far as it has been explored.
    outline: &'a Outline,
    sweeps: &'a mut Sweeps,
    /// An interpreter has hundreds of jumps through one table.
    read: FxHashMap<(Address, EntryFormat, Bound), Option<Table>>,
    used_after_jump: FxHashMap<(Address, RegisterSet), bool>,
    /// How many table entries were read since work was last charged.
    entries_read: Cell<usize>,
    pub findings: Findings,
}

impl<'a> Resolver<'a> {
    pub fn new(
        known: &'a Knowledge<'a>,
        reached: &'a Reached,
        decoder: &'a mut dyn Decoder,
        outline: &'a Outline,
        sweeps: &'a mut Sweeps,
    ) -> Self {
        let slicer = Slicer::new(known.image, reached, decoder);
        let (read, used_after_jump, entries_read) = Default::default();
        Self { known, slicer, outline, sweeps, read, used_after_jump, entries_read, findings: Findings::default() }
    }

    /// `None` if the jumps have more targets than `most_edges` together, or the work for the file has run out.
    pub fn resolve_all(&mut self, jumps: &[Address], mut most_edges: usize) -> Option<Vec<Resolution>> {
        let resolve = |&jump: &Address| {
            let steps = self.slicer.steps;
            let resolution = self.resolve(jump);
            let edges = resolution.targets(&self.findings.tables).count();
            self.known.image.work.spend(STEP + edges + steps - self.slicer.steps).ok()?;
            most_edges = most_edges.checked_sub(edges)?;
            Some(resolution)
        };
        jumps.iter().map(resolve).collect()
    }

    /// Where the tables of offsets lead that the procedure mentions, and that no jump was seen to use. Hardened code
    /// masks a destination, which hides where it came from.
    pub fn targets_of_unused_tables(&mut self) -> Vec<Address> {
        let (image, limit) = (self.known.image, self.slicer.reached.limit);
        let used = Vec::from_iter(self.read.values().flatten().map(Table::span));
        let leads_here =
            |it| image.offsets_from(it).take(4).take_while(|&to| image.is_code(to)).any(|to| limit.contains(to));
        _ = image.work.spend(self.outline.data_references.len());
        let mut tables = self.outline.data_references.clone();
        tables.retain(|&table| table.0.is_multiple_of(4) && !image.is_code(table) && leads_here(table));
        _ = image.work.spend(tables.len() * used.len());
        tables.retain(|&table| !used.iter().any(|span| span.contains(table)));
        tables.sort_unstable();
        tables.dedup();
        tables.into_iter().flat_map(|table| self.targets_of_offsets(table)).collect()
    }

    /// Where a table leads, if it is the usual kind: 32-bit offsets from its own start.
    fn targets_of_offsets(&mut self, table: Address) -> Vec<Address> {
        let format = EntryFormat { extension: Extension::sign(Width::W32), shift: 0, base: Some(table) };
        self.read_table(table, format, Bound::unchecked(MOST_ENTRIES)).iter().flat_map(Table::used_targets).collect()
    }

    fn resolve(&mut self, jump: Address) -> Resolution {
        let Operation::IndirectJump(operand) = self.slicer.decoder.operation(jump) else { return Resolution::Open };
        (self.slicer.has_guessed, self.slicer.has_left_block, self.slicer.has_read_entry) = (false, false, false);
        let (image, values) = (self.known.image, self.slicer.operand(operand, Width::W64, jump, 0));
        // An earlier rewrite has judged the jumps that it moved. What they make of old addresses lands on its jumps.
        let was_moved = self.known.procedure_at(jump).is_some_and(|index| self.known.seeds[index].mapped.is_some());
        let (mut tables, mut labels, mut is_computed) = (Vec::new(), Vec::new(), false);
        for value in &values {
            match *value {
                Value::Entry(entry) => match self.table(&entry) {
                    Some(table) => tables.push((entry, table)),
                    None if was_moved && entry.extension.from < Width::W32 => {}
                    None => {
                        let is_offset = entry.base != Some(0) || image.format().counts_from_base;
                        is_computed |= entry.extension.from != Width::W64 && is_offset;
                    }
                },
                Value::Constant(label) => {
                    let (label, slicer) = (Address(label), &self.slicer);
                    let is_label =
                        slicer.reached.limit.contains(label) || (slicer.has_read_entry && image.is_code(label));
                    labels.extend(is_label.then_some(label));
                }
                // Data never runs, so this is a table's own address, plus an entry whose load was not seen.
                Value::Indexed { base: Some(table @ 1..), shift: 0, .. }
                    if !image.is_code(Address(table)) && !image.format().counts_from_base =>
                {
                    labels.extend(self.targets_of_offsets(Address(table)));
                }
                other => is_computed |= !was_moved && self.slicer.is_near_code(other),
            }
        }
        if let ([(entry, table)], 1, false) = (&tables[..], values.len(), self.slicer.has_guessed)
            && let Some(copied) = self.copy(entry, table, jump)
        {
            self.findings.relies_on_registers |= self.slicer.has_left_block;
            return copied;
        }
        labels.retain(|&label| self.starts_instruction(label));
        labels.extend(tables.iter().flat_map(|(_, table)| table.used_targets()));
        let whole =
            tables.iter().filter(|(_, table)| table.format.base.is_none() && table.format.extension.from == Width::W64);
        self.findings.label_tables.extend(whole.map(|(_, table)| table.span()));
        self.findings.wants_second_look |= is_computed || (!tables.is_empty() && image.isa().copies_jump_tables);
        match () {
            () if is_computed && tables.is_empty() => Resolution::Unknown,
            () if !labels.is_empty() => Resolution::Lands(labels),
            () if self.follows_epilogue(jump) => Resolution::TailCall,
            () => Resolution::Open,
        }
    }

    /// Whether the jump's block pops a frame first.
    fn follows_epilogue(&mut self, jump: Address) -> bool {
        let stack_pointer = self.known.image.convention().stack_pointer;
        let mut at = jump;
        while let ([before], false) = (&self.slicer.reached.predecessors(at)[..], self.slicer.reached.is_target(at)) {
            at = before.address;
            match self.slicer.decoder.decode_with_effects(at) {
                Some((decoded, _)) if decoded.flow != Flow::Next => break,
                // Removing the arguments of a call also adds to the stack pointer, but restores nothing.
                Some((_, effects)) if effects.writes.contains(stack_pointer) && effects.reads_memory => {
                    return effects.writes.intersects(RegisterSet::of(self.known.image.convention().preserved));
                }
                _ => {}
            }
        }
        false
    }

    fn copy(&mut self, entry: &TableEntry, table: &Table, jump: Address) -> Option<Resolution> {
        let image = self.known.image;
        let is_constant = || image.is_constant(table.address) && image.is_constant(table.span().end.offset(-1));
        if !image.isa().copies_jump_tables || table.format.extension.from < Width::W32 || !is_constant() {
            return None;
        }
        let holders = self.holders_at_jump(entry.load, jump)?;
        if !holders.is_empty() && self.is_used_after_jump(table, holders) {
            return None;
        }
        let mut table = table.clone();
        if table.format.base.is_none() && table.format.extension.from == Width::W64 && image.is_position_independent {
            let (anchor, _) = entry.anchor?;
            let is_plain = match self.slicer.decoder.operation(entry.load) {
                Operation::Move { to, .. } => to != anchor.into(),
                operation => matches!(operation, Operation::IndirectJump(_)),
            };
            table.anchor = Some(entry.anchor.filter(|_| is_plain)?);
        }
        let keeps_labels = table.anchor.is_some() && entry.load == jump;
        let tables = &mut self.findings.tables;
        let index = tables.iter().position(|other| *other == table).unwrap_or_else(|| {
            tables.push(table);
            tables.len() - 1
        });
        Some(Resolution::Copied { load: entry.load, table: index as u32, keeps_labels })
    }

    /// The registers that hold the entry or the destination at the jump, if the code from the load runs straight
    /// there and uses them for nothing else.
    fn holders_at_jump(&mut self, load: Address, jump: Address) -> Option<RegisterSet> {
        let (mut at, mut holders) = (load, RegisterSet::NONE);
        while at != jump {
            let (decoded, effects) =
                self.slicer.decoder.decode_with_effects(at).filter(|(decoded, _)| decoded.flow == Flow::Next)?;
            if at == load || effects.reads.intersects(holders) {
                holders |= match self.slicer.decoder.operation(at) {
                    Operation::Extend { to, .. }
                    | Operation::AddressOf { to, .. }
                    | Operation::Move { to: Operand::Register(to), .. }
                    | Operation::Binary { operator: BinaryOperator::Add, to: Operand::Register(to), .. } => to,
                    _ => return None,
                };
            } else {
                holders -= effects.overwrites;
            }
            at += decoded.length.into();
            if self.slicer.reached.is_target(at) {
                return None;
            }
        }
        Some(holders)
    }

    /// A computed `goto` may look at its label's address again after the jump.
    fn is_used_after_jump(&mut self, table: &Table, holders: RegisterSet) -> bool {
        const MOST_STEPS: usize = 32;
        let decoder = &mut *self.slicer.decoder;
        let (mut paths, mut seen) = (Vec::new(), FxHashSet::default());
        let is_used_from = |start| {
            paths.clear();
            paths.extend(seen.insert(start).then_some((start, holders)));
            for _ in 0..MOST_STEPS {
                let Some((at, holders)) = paths.pop() else { break };
                if holders.is_empty() {
                    continue;
                }
                let Some((decoded, effects)) = decoder.decode_with_effects(at) else { continue };
                // Unoptimized code passes dead registers to system calls, and pushes them to align the stack.
                if effects.reads.intersects(holders)
                    && !matches!(decoder.operation(at), Operation::Push(_) | Operation::SystemCall)
                {
                    return true;
                }
                let (next, holders) = (at + decoded.length.into(), holders - effects.writes);
                let taken = decoded.reference.filter(|_| matches!(decoded.flow, Flow::Jump | Flow::Branch));
                paths.extend(taken.map(|to| (to, holders)));
                paths.extend(matches!(decoded.flow, Flow::Next | Flow::Branch).then_some((next, holders)));
            }
            false
        };
        *self.used_after_jump.entry((table.address, holders)).or_insert_with(|| table.used_targets().any(is_used_from))
    }

    fn table(&mut self, entry: &TableEntry) -> Option<Table> {
        let (mut address, base) = (Address(entry.table?), Address(entry.base?));
        let (image, size) = (self.known.image, entry.extension.from.bytes());
        let format =
            EntryFormat { extension: entry.extension, shift: entry.shift, base: Some(base).filter(|base| base.0 != 0) };
        let mut bound = bound::of(entry.index, self.slicer.reached, self.slicer.decoder);
        if !bound.is_checked && image.format().counts_from_base {
            bound = self.bound_by_bytes(entry.index).unwrap_or(bound);
        }
        // An index that starts above 0 may be folded into the load. A table relative to itself shows where it starts.
        if address < base && base - address <= 256 * size && (base - address) % size == 0 && !image.is_code(base) {
            bound = Bound::unchecked(bound.highest.saturating_sub((base - address) / size));
            address = base;
        }
        self.read_table(address, format, bound)
    }

    fn read_table(&mut self, address: Address, format: EntryFormat, bound: Bound) -> Option<Table> {
        if let Some(known) = self.read.get(&(address, format, bound)) {
            return known.clone();
        }
        let checked = (bound.is_checked && bound.highest < MOST_ENTRIES)
            .then(|| self.read_checked(address, format, bound.highest));
        let table = checked.flatten().or_else(|| self.read_unchecked(address, format, bound));
        _ = self.known.image.work.spend(STEP * self.entries_read.take());
        // A table of whole procedures is an array of function pointers.
        let is_inside = |target: Address| self.slicer.reached.limit.contains(target) || !self.known.is_entry(target);
        let table = table.filter(|table| format.base.is_some() || table.used_targets().any(is_inside));
        if table.is_none() {
            let entry = self.outline.entry;
            log::debug!("what {entry} loads from {address} is no jump table: its entries lead to no label");
        }
        self.read.insert((address, format, bound), table.clone());
        table
    }

    /// MSVC looks the index of a sparse switch up in a table of bytes first. The highest of those bounds it.
    fn bound_by_bytes(&mut self, index: Opaque) -> Option<Bound> {
        let had_guessed = std::mem::take(&mut self.slicer.has_guessed);
        let values = self.slicer.operand(index.register.into(), Width::W64, index.at, 0);
        let has_guessed = std::mem::replace(&mut self.slicer.has_guessed, had_guessed);
        let [Value::Entry(entry @ TableEntry { table: Some(table), base: Some(0), shift: 0, .. })] = values[..] else {
            return None;
        };
        let (image, first) = (self.known.image, bound::of(entry.index, self.slicer.reached, self.slicer.decoder));
        let is_sure = !has_guessed && first.is_checked && image.is_constant(Address(table));
        let bytes = image.bytes_at(Address(table)).get(..=usize::try_from(first.highest).ok()?)?;
        let highest = bytes.iter().max().filter(|_| is_sure && entry.extension == Extension::zero(Width::W8))?;
        Some(Bound { highest: (*highest).into(), ..first })
    }

    /// `Some(None)` is a null pointer, and `None` is no address in executable memory.
    fn entry(&self, slot: Address, format: EntryFormat) -> Option<Option<Address>> {
        let image = self.known.image;
        self.entries_read.update(|count| count + 1);
        let raw = image.read(slot, format.extension.from)?;
        let target = match format.base {
            Some(base) => base + (format.extension.apply(raw) << format.shift),
            None if format.extension.from != Width::W64 => {
                (!image.is_position_independent || image.format().counts_from_base).then_some(Address(raw))?
            }
            None => match image.pointer_in(slot, || Some(raw)) {
                Some(target) => target,
                None => return (raw == 0).then_some(None),
            },
        };
        (image.is_executable(target) || target == self.slicer.reached.limit.end).then_some(Some(target))
    }

    fn read_checked(&mut self, address: Address, format: EntryFormat, highest: u64) -> Option<Table> {
        let size = format.extension.from.bytes();
        let targets =
            (0..=highest).map(|index| self.entry(address + index * size, format)).collect::<Option<Vec<_>>>()?;
        // The comparison may have served another purpose, and allow more than the table has.
        let mut distinct = targets.chunk_by(|a, b| a == b).filter_map(|run| run[0]);
        let is_sound =
            self.slicer.reached.limit.contains(address) || distinct.all(|target| self.starts_instruction(target));
        is_sound.then_some(Table { address, format, anchor: None, used: 0..targets.len(), targets, is_checked: true })
    }

    /// Reads for as long as the entries make sense, and nothing else is known to start.
    fn read_unchecked(&mut self, address: Address, format: EntryFormat, bound: Bound) -> Option<Table> {
        let (size, limit) = (format.extension.from.bytes(), self.slicer.reached.limit);
        let slots = || (0..=bound.highest.min(MOST_ENTRIES)).map(|index| address + index * size);
        self.findings.wants_second_look = true;
        let mut targets: Vec<Option<Address>> = Vec::new();
        let mut code_after = Address(u64::MAX);
        for slot in slots() {
            let Some(target) = self.entry(slot, format) else { break };
            let is_own = target.is_some_and(|target| limit.contains(target) || target == limit.end);
            let is_boundary = slot != address
                && match &self.known.boundaries {
                    // A whole address of one of our own instructions belongs to some table of ours in any case, and
                    // no table starts where we load a single entry.
                    Some(boundaries) => {
                        boundaries.binary_search(&slot).is_ok()
                            && !(is_own && (format.base.is_none() || self.is_only_loaded(slot)))
                    }
                    None => !is_own,
                };
            let is_sound = match target {
                _ if is_boundary => false,
                // A table among the code upsets a sweep, but it ends where code begins.
                Some(target) if limit.contains(address) => {
                    is_own
                        && slot < code_after
                        && !self.slicer.reached.has_instruction(slot)
                        && !Span::new(address, slot + size).contains(target)
                }
                // Almost any narrow entry leads to some instruction nearby.
                Some(target) if size < 4 && !is_own && !self.known.is_barred(target) => false,
                Some(target) => self.starts_instruction(target),
                None => true,
            };
            if !is_sound {
                break;
            }
            code_after = target.filter(|&target| target > address).map_or(code_after, |target| code_after.min(target));
            targets.push(target);
        }
        let used = targets.len();
        targets.iter().find(|target| target.is_some())?;
        targets.extend(slots().skip(used).take(SPARE_ENTRIES).map_while(|slot| self.entry(slot, format)));

        // An index that nothing bounds may also be below 0.
        let below = (1..=SPARE_ENTRIES as u64).map(|back| address.offset(-((back * size) as i64)));
        let is_unbounded = bound.may_be_negative || bound.highest == u64::MAX;
        let mut head: Vec<_> = below.take_while(|_| is_unbounded).map_while(|slot| self.entry(slot, format)?).collect();
        let is_likely =
            |&&target: &&Address| bound.may_be_negative && limit.contains(target) && self.starts_instruction(target);
        let used = head.len() - head.iter().take_while(is_likely).count()..head.len() + used;
        let address = address.offset(-((head.len() as u64 * size) as i64));
        head.reverse();
        targets.splice(..0, head.into_iter().map(Some));
        Some(Table { address, format, anchor: None, targets, used, is_checked: false })
    }

    /// Whether the procedure loads from an address, and never takes it.
    fn is_only_loaded(&self, slot: Address) -> bool {
        let count = |list: &[Address]| list.iter().filter(|&&other| other == slot).count();
        _ = self.known.image.work.spend(self.outline.data_references.len() / 16);
        let loads = count(&self.outline.data_loads);
        loads != 0 && loads == count(&self.outline.data_references)
    }

    fn starts_instruction(&mut self, address: Address) -> bool {
        let (known, reached) = (self.known, self.slicer.reached);
        if !address.0.is_multiple_of(known.image.architecture.instruction_alignment()) {
            return false;
        }
        let start = if reached.limit.contains(address) {
            if reached.has_instruction(address) || reached.is_inside_instruction(address) {
                return reached.has_instruction(address);
            }
            // Constants in the code are often loaded in pairs, or wider.
            if self.outline.addresses.read.iter().any(|&read| Span::sized(read, 16).contains(address)) {
                return false;
            }
            reached.limit.start
        } else if address == reached.limit.end {
            return true;
        } else if let Some(index) = known.procedure_at(address) {
            known.limits[index].start
        } else {
            // Code that an earlier rewrite retired, or that nothing else has led to.
            let Some(region) = known.image.code_region(address).filter(|_| !known.is_barred(address)) else {
                return known.is_barred(address);
            };
            let before = known.limits[..known.limits.count_up_to(address)].last();
            before.map_or(region.start, |before| before.end.max(region.start))
        };
        self.sweeps.place(known.image, start, address) != Place::InsideInstruction
    }
}
