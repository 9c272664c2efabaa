//! A handler's data, as sites and a template for one procedure.
//!
//! Each procedure gets tables of its own, so a function, its cold part and its funclets move or stay independently.
//! Funclets are called at their old addresses, and what holds no address of code stays where it is.

use regraft_ir::stored::varint::Cursor;
use regraft_ir::{Address, BlockId, ExceptionTable, Piece, Resumption, Scope, Span};

use super::Part;
use super::handlers::Kind;
use crate::image::Image;
use crate::limits::STEP;
use crate::metadata::eh_frame::CallSites;
use crate::metadata::unwind::{Record, Site};

/// No table has more entries than this, and all those of one procedure have no more together.
const MOST_ENTRIES: usize = 1 << 18;
/// The cookie's place, and two more words if the frame is aligned.
const COOKIE_SIZE: usize = 12;

#[derive(Default)]
pub struct Handling {
    pub data: Vec<Piece>,
    /// Sorted and apart.
    pub sites: Vec<Site>,
    pub exceptions: Option<ExceptionTable>,
    /// The old code that the handler calls or resumes: filters, funclets and destructors.
    pub called: Vec<Address>,
    pub has_finally: bool,
}

impl Handling {
    /// The landing pad and the action of an instruction. Microsoft's handlers see a call at its return address.
    pub fn site(&self, start: Address, seen_at: Address) -> Option<(Option<Address>, u32)> {
        let is_microsofts = self.exceptions.is_none();
        let index = Span::search(&self.sites, if is_microsofts { seen_at } else { start }, |site| site.code);
        let site = index.map(|index| (self.sites[index].landing_pad, self.sites[index].action));
        site.or(is_microsofts.then_some((None, 0)))
    }
}

pub struct Tables<'a> {
    pub image: &'a Image,
    /// Never empty.
    pub parts: &'a [Part],
    pub code: Span,
    pub block_at: &'a mut dyn FnMut(Address) -> BlockId,
    pub handling: Handling,
    budget: usize,
}

pub fn word(cursor: &mut Cursor<'_>) -> Option<u32> {
    cursor.array().map(u32::from_le_bytes)
}

fn words(words: &[u32]) -> Piece {
    Piece::Bytes(words.iter().flat_map(|word| word.to_le_bytes()).collect())
}

fn address(word: u32) -> Address {
    Address(word.into())
}

impl<'a> Tables<'a> {
    pub fn new(image: &'a Image, parts: &'a [Part], block_at: &'a mut dyn FnMut(Address) -> BlockId) -> Self {
        let code = Span::new(parts[0].code.start, parts[parts.len() - 1].code.end);
        Self { image, parts, code, block_at, handling: Handling::default(), budget: MOST_ENTRIES }
    }

    pub fn read(mut self, kind: Kind, data: Address) -> Option<Handling> {
        let cursor = &mut self.at(data);
        let table = match kind {
            Kind::Cookie => None,
            Kind::Scopes => Some(self.scopes(cursor)?),
            Kind::States => Some(self.states(address(word(cursor)?))?),
            Kind::CompactStates => Some(self.compact_states(address(word(cursor)?))?),
            Kind::CallSites => return self.call_sites(data),
        };
        // Without a name, nothing says whether the handler checks a cookie. One that does not ignores these bytes.
        let cookie = Piece::Bytes(cursor.0[..cursor.0.len().min(COOKIE_SIZE)].to_vec());
        self.handling.data = table.into_iter().chain([cookie]).collect();
        Some(self.handling)
    }

    pub fn at(&self, address: Address) -> Cursor<'a> {
        Cursor(self.image.bytes_at(address))
    }

    /// Counts a table's entries against the limit.
    pub fn spend(&mut self, entries: u32) -> Option<u32> {
        self.budget = self.budget.checked_sub(entries as usize)?;
        self.image.work.spend(STEP * entries as usize).ok()?;
        Some(entries)
    }

    /// Notes the address of a procedure. It may be 0.
    pub fn call(&mut self, procedure: u32) -> Option<()> {
        self.handling.called.extend((procedure != 0).then_some(address(procedure)));
        (procedure == 0 || self.image.is_executable(address(procedure))).then_some(())
    }

    /// Notes that an action holds from `start` up to `end` or the next such place.
    pub fn change_action(&mut self, start: Address, end: Address, action: u32) {
        let start = start.max(self.code.start);
        let sites = &mut self.handling.sites;
        sites.pop_if(|last| last.code.start >= start);
        if let Some(last) = sites.last_mut() {
            last.code.end = last.code.end.min(start);
        }
        sites.push(Site { code: Span::new(start, end), landing_pad: None, action });
    }

    fn entries<const N: usize>(&mut self, cursor: &mut Cursor<'_>, count: u32) -> Option<Vec<[u32; N]>> {
        let mut entry = |_| {
            let mut entry = [0; N];
            entry.iter_mut().try_for_each(|field| word(cursor).map(|word| *field = word)).map(|()| entry)
        };
        (0..self.spend(count)?).map(&mut entry).collect()
    }

    /// The action of an instruction is the number of scope boundaries at or before it.
    fn scopes(&mut self, cursor: &mut Cursor<'_>) -> Option<Piece> {
        let count = word(cursor)?;
        let mut listed = self.entries::<4>(cursor, count)?;
        let guarded = |&[start, end, ..]: &[u32; 4]| Span::new(address(start), address(end));
        if !listed.iter().all(|scope| self.image.is_code(guarded(scope).start) && scope[0] <= scope[1]) {
            return None;
        }
        self.handling.has_finally = listed.iter().any(|&[.., target]| target == 0);
        listed.retain(|scope| guarded(scope).overlaps(self.code));
        let mut boundaries: Vec<u32> = listed.iter().flat_map(|&[start, end, ..]| [start, end]).collect();
        boundaries.sort_unstable();
        boundaries.dedup();
        for (&start, action) in boundaries.iter().zip(1..) {
            self.change_action(address(start), self.code.end + 1, action);
        }
        let action_at = |place: u32| boundaries.partition_point(|&boundary| boundary <= place) as u32;
        let scopes = listed.into_iter().map(|[start, end, filter, target]| {
            self.call(if filter == 1 { 0 } else { filter })?;
            let resumption = match address(target) {
                Address(0) => Resumption::Nowhere,
                target if self.code.contains(target) => Resumption::Block((self.block_at)(target)),
                // A `__finally` would not know that the old address is still inside its `__try`.
                _ if self.handling.has_finally => return None,
                other => self.call(target).map(|()| Resumption::Original(other))?,
            };
            Some(Scope { actions: action_at(start)..action_at(end), filter, resumption })
        });
        scopes.collect::<Option<_>>().map(Piece::Scopes)
    }

    /// The `FuncInfo` of `__CxxFrameHandler3`.
    fn states(&mut self, table: Address) -> Option<Piece> {
        let [magic, states, cleanups, try_count, tries, change_count, changes, helper, specification, flags] =
            self.entries(&mut self.at(table), 1)?[0];
        if !(0x1993_0520..=0x1993_0522).contains(&(magic & 0x1fff_ffff)) {
            return None;
        }
        for [start, state] in self.entries(&mut self.at(address(changes)), change_count)? {
            if address(start) <= self.code.end {
                self.change_action(address(start), self.code.end + 1, state.wrapping_add(1));
            }
        }
        for [_, cleanup] in self.entries(&mut self.at(address(cleanups)), states)? {
            self.call(cleanup)?;
        }

        // The handler knows that a frame is a `catch` block's by finding the block's start in these lists.
        let (mut copied, mut is_catch) = (Vec::new(), false);
        for [low, high, last, count, catches] in self.entries(&mut self.at(address(tries)), try_count)? {
            let listed = self.entries::<5>(&mut self.at(address(catches)), count)?;
            listed.iter().try_for_each(|catch| self.call(catch[3]))?;
            let is_own = |catch: &[u32; 5]| address(catch[3]) == self.code.start;
            let copy = |catch: &[u32; 5]| {
                [words(&catch[..3]), if is_own(catch) { Piece::Start } else { words(&catch[3..4]) }, words(&catch[4..])]
            };
            let has_own = listed.iter().any(is_own);
            is_catch |= has_own;
            copied.push(words(&[low, high, last, count]));
            copied.push(if has_own { Piece::Table(listed.iter().flat_map(copy).collect()) } else { words(&[catches]) });
        }
        Some(Piece::Table(vec![
            words(&[magic, states, cleanups, try_count]),
            if is_catch { Piece::Table(copied) } else { words(&[tries]) },
            Piece::States,
            words(&[helper, specification, flags]),
        ]))
    }

    fn call_sites(mut self, data: Address) -> Option<Handling> {
        let [part] = self.parts else { return None };
        if self.at(data).byte()? != gimli::constants::DW_EH_PE_omit.0 {
            return None;
        }
        // GCC may count the byte after a last call as part of its site.
        let record = Record { code: Span::new(part.code.start, part.code.end + 1), ..Record::default() };
        let read = CallSites::read(self.image, &record, data)?;
        let (table, sites) = (read.actions(self.image)?, read.sites);
        (self.handling.data, self.handling.sites, self.handling.exceptions) =
            (vec![Piece::CallSites], sites, Some(table));
        Some(self.handling)
    }
}
