//! Telling, with no system call, whether a library may have installed a seccomp filter.
//!
//! No instruction says whether there is a filter, and any system call that asks may be fatal. So before a late call,
//! the code of each library in the loader's list is searched, once, for the constants that installing a filter takes.

use regraft_ir::Width::{W8, W16, W32};
use regraft_ir::abi::linux::{self, PRCTL, SECCOMP};
use regraft_ir::{Architecture, Register, RegisterSet};

use super::kernel::{self, elf, loader};
use super::{Routine, state};
use crate::codegen::{Convention, Label, Place, Predicate, Word, isa};

/// How many bytes apart the instructions of one sign may be.
const NEAR: i64 = 48;
/// How often the search starts again while a library is being unloaded. This very thread may be doing that.
const MOST_TRIES: i64 = 1 << 20;
/// The prefix that makes an x86-64 instruction set one of `r8` to `r15` instead.
const HIGH_REGISTER: u8 = 0x41;

/// The bits that some bytes must have, and the mask of those that matter.
type Pattern = (u64, u64);

/// Each is some instructions that lie near each other, and whether the library must also import `prctl`.
fn signs(architecture: Architecture) -> [(Vec<Pattern>, bool); 6] {
    let set = |register: Register, value: i64| match architecture {
        Architecture::X86_64 => (0xb8 | u64::from(register.number()) | (value as u64) << 8, 0xff_ffff_ffff),
        Architecture::Aarch64 => (0x5280_0000 | (value as u64) << 5 | u64::from(register.number()), 0x7fff_ffff),
    };
    let system_call = match architecture {
        Architecture::X86_64 => (0x050f, 0xffff),
        Architecture::Aarch64 => (0xd400_0001, 0xffff_ffff),
    };
    let (registers, seccomp) = (linux::system_calls(architecture), SECCOMP.number(architecture));
    let [first, second, ..] = registers.arguments;
    let option = set(first, kernel::PR_SET_SECCOMP);
    [
        (vec![set(registers.number, seccomp), system_call], false),
        (vec![set(first, seccomp), set(second, kernel::SECCOMP_SET_MODE_FILTER)], false),
        (vec![set(first, PRCTL.number(architecture)), set(second, kernel::PR_SET_SECCOMP)], false),
        (vec![option, set(second, kernel::SECCOMP_MODE_FILTER), system_call], false),
        (vec![option, set(second, kernel::SECCOMP_MODE_FILTER)], true),
        (vec![option, set(second, kernel::SECCOMP_MODE_STRICT)], true),
    ]
}

/// Its callers have saved these registers already, and may be on a tiny stack.
pub fn convention(architecture: Architecture) -> Convention {
    let arguments = RegisterSet::of(architecture.convention().arguments);
    Convention::clobbering(architecture, arguments | isa::of(architecture).temporaries)
}

/// Whether a system call could be fatal now.
pub fn is_possible(code: &Routine) -> Predicate {
    code.call(convention(code.architecture()), code.plan.sandbox_search.expect("it may make late calls"), &[]);
    code.is_set(state::MAY_BE_CONFINED)
}

pub fn build_search(code: &Routine) {
    let ([again, found, done], tries) = (code.labels(), code.variable(0));
    code.jump_if(code.is_set(state::MAY_BE_CONFINED), done);
    let record = loaders_record(code, done);
    code.bind(again);
    tries.advance(1);
    code.jump_if(tries.above(MOST_TRIES), done);
    // A program's own code was searched when it was rewritten.
    let first = record.at(loader::FIRST);
    let link = code.variable(if code.plan.is_library { first.address() } else { first.load() + loader::NEXT });
    let searched = code.variable(code.state(state::SEARCHED));
    code.repeat(|_, _| {
        let library = Library { code, record, link: link.get(), entry: link.at(0).load(), is_gone: again };
        code.jump_if(library.entry.equals(0), done);
        let key = library.key();
        code.when(searched.at(0).load().differs_from(key), || code.block(|is_odd| library.search(found, is_odd)));
        searched.at(0).store(key);
        searched.set((searched + 8).min(code.state(state::SIZE - 8)));
        library.require_loaded();
        link.set(library.entry + loader::NEXT);
    });
    code.bind(found);
    code.state(state::MAY_BE_CONFINED).store(1);
    code.bind(done);
}

/// The `r_debug` that the program's dynamic section leads to.
fn loaders_record(code: &Routine, none: Label) -> Word<'_> {
    code.when(!code.is_set(state::LOADER), || {
        let [headers, count] = [state::HEADERS, state::HEADER_COUNT].map(|word| code.state(word).load());
        let [own, dynamic] = [elf::PT_PHDR, elf::PT_DYNAMIC].map(|kind| {
            let header = code.find_entry(headers, count, elf::SEGMENT_SIZE, none, |it| it.load_low(W32).equals(kind));
            header.at(elf::ADDRESS).load()
        });
        code.state(state::LOADER).store(dynamic_value(code, headers - own + dynamic, elf::DT_DEBUG, none));
    });
    code.jump_if(!code.is_set(state::LOADER), none);
    code.state(state::LOADER).load()
}

fn dynamic_value<'b>(code: &'b Routine, dynamic: Word<'b>, tag: i64, none: Label) -> Word<'b> {
    let has_tag = |entry: Place<'b>| {
        code.jump_if(entry.load().equals(0), none);
        entry.load().equals(tag)
    };
    code.find_entry(dynamic, code.word(u32::MAX), 16, none, has_tag).at(8).load()
}

struct Library<'b> {
    code: &'b Routine,
    record: Word<'b>,
    /// The address of the word that leads to its entry in the list.
    link: Word<'b>,
    entry: Word<'b>,
    is_gone: Label,
}

impl<'b> Library<'b> {
    /// The loader's lock may be held for ever in the child of a `fork`, so this comes before each step in its place.
    fn require_loaded(&self) {
        self.code.jump_if(self.record.at(loader::STATE).load_low(W32).equals(loader::UNLOADING), self.is_gone);
        self.code.jump_if(self.link.at(0).load().differs_from(self.entry), self.is_gone);
    }

    /// Tells it from those that had its place in the list before. The last may have the very addresses of one.
    fn key(&self) -> Word<'b> {
        let Self { code, entry, .. } = *self;
        let key = code.variable(entry + entry.at(loader::DYNAMIC).load());
        code.when(entry.at(loader::NEXT).load().equals(0), || {
            self.read_name(|character| key.set(key * 33 + character))
        });
        key.get()
    }

    fn read_name(&self, visit: impl FnOnce(Word<'b>)) {
        let place = self.code.variable(self.entry.at(loader::NAME).load());
        self.code.repeat(|_, done| {
            self.require_loaded();
            let character = place.at(0).load_low(W8);
            self.code.jump_if(character.equals(0), done);
            visit(character);
            place.advance(1);
        });
    }

    /// Visits each address between two, with a label for going on.
    fn scan(&self, start: Word<'b>, end: Word<'b>, visit: impl FnOnce(Word<'b>, Label)) {
        let place = self.code.variable(start);
        self.code.repeat(|next, done| {
            place.advance(1);
            self.code.jump_if(place.at_least(end), done);
            self.require_loaded();
            visit(place.get(), next);
        });
    }

    fn require_at(&self, place: Word<'b>, (bits, mask): Pattern, missing: Label) {
        self.code.jump_if((place.at(0).load() & mask).differs_from(bits), missing);
        self.code.jump_if(place.at(-1).load_low(W8).equals(HIGH_REGISTER), missing);
    }

    fn require_between(&self, start: Word<'b>, end: Word<'b>, pattern: Pattern, missing: Label) {
        let found = self.code.label();
        self.scan(start, end, |place, next| {
            self.require_at(place, pattern, next);
            self.code.jump(found);
        });
        self.code.jump(missing);
        self.code.bind(found);
    }

    fn search(&self, found: Label, done: Label) {
        let Self { code, entry, .. } = *self;
        let (base, dynamic) = (entry.at(loader::BASE).load(), entry.at(loader::DYNAMIC).load());
        // A C library acts only for its callers.
        let last_characters = code.variable(0);
        self.read_name(|character| {
            last_characters.set(last_characters << 8 | character);
            code.jump_if(last_characters.equals(u64::from_be_bytes(*b"/libc.so")), done);
        });
        // glibc's entry points at itself, and later has addresses in the library or zeros, the table of segments, the
        // entry point and the table's length. Only the table may be another small number, if it is on a low heap.
        // musl's has the table and its length at once.
        code.jump_if((dynamic >> 32).equals(0), done);
        let is_glibc = entry.at(loader::PRIVATE).load().equals(entry);
        let (start, distance) = (entry + code.choose(is_glibc, 64, 48), code.choose(is_glibc, 16, 8));
        let count = code.find_entry(start, code.word(120), 8, done, |word| {
            let is_table = (word.at(8).load() - base).below(dynamic - base);
            (code.choose(is_table, 0, word.load()) - 1).below(u32::MAX)
        });
        let table = (count - distance).at(0).load();
        let (segment, last) = (code.variable(table), table + count.at(0).load_low(W16) * elf::SEGMENT_SIZE);
        code.repeat(|next, _| {
            code.jump_if(segment.at_least(last), done);
            self.require_loaded();
            let header = segment.get();
            segment.advance(elf::SEGMENT_SIZE);
            code.jump_if(header.at(0).load().differs_from(elf::LOADED_CODE), next);
            let start = base + header.at(elf::ADDRESS).load();
            let end = start + header.at(elf::SIZE).load() - 8;
            self.scan(start, end, |place, _| {
                for (patterns, needs_import) in signs(code.architecture()) {
                    code.block(|missing| {
                        self.require_at(place, patterns[0], missing);
                        let (from, to) = (place - (place - start).min(NEAR), (place + NEAR).min(end));
                        patterns[1..].iter().for_each(|&pattern| self.require_between(from, to, pattern, missing));
                        if needs_import {
                            let [names, size] =
                                [elf::DT_STRTAB, elf::DT_STRSZ].map(|tag| dynamic_value(code, dynamic, tag, missing));
                            // Not every loader relocates the dynamic section.
                            let names = code.choose(names.below(base), names + base, names);
                            let name = (u64::from_le_bytes(*b"prctl\0\0\0"), (1 << 48) - 1);
                            self.require_between(names, names + size - 8, name, missing);
                        }
                        code.jump(found);
                    });
                }
            });
        });
    }
}
