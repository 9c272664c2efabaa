//! Linux: signs of what a component will do to its own process, from its imports and from its [calls].
//!
//! A false sign only makes added code take a more careful way.

mod calls;

use regraft_ir::{Address, Component, ProcessTraits};

use self::calls::Callee;
use super::System;
use crate::format::elf;
use crate::image::Image;
use crate::isa::Arguments;
use crate::{DynamicTables, FileBytes, discover};

const PR_SET_SECCOMP: u32 = 22;
const PR_SET_TSC: u32 = 26;
const PR_SET_NO_NEW_PRIVS: u32 = 38;
const PR_SET_MDWE: u32 = 65;
const SECCOMP_SET_MODE_STRICT: u32 = 0;
const SECCOMP_MODE_STRICT: u32 = 1;
const RLIMIT_AS: u32 = 9;

/// The functions that set limits, each with the position of the argument that names the resource.
const LIMITERS: [(&str, usize); 4] = [("setrlimit", 0), ("setrlimit64", 0), ("prlimit", 1), ("prlimit64", 1)];

pub static SYSTEM: System = System { note_process_traits: note, has_signals: true, has_static_programs: true };

fn note(image: &Image, component: &mut Component) {
    // A C library makes every system call, but only for its callers. So its own do not count.
    let is_static_program = component.manages_threads && image.entry.is_some() && image.has_no_libraries();
    (component.process_traits, component.elf.dlopen_calls) = search(image, is_static_program);
}

/// The traits of an ELF library. Most have none of the imports that matter, and are not read.
pub fn process_traits_of_library(file: FileBytes) -> ProcessTraits {
    let imports_any = |tables: DynamicTables<'_>| {
        let names = ["prctl", "syscall", "seccomp_load", "mlockall", "clone"];
        names.iter().any(|name| tables.mentions(name) && tables.definition(name).is_none())
    };
    if DynamicTables::parse(&file).is_some_and(imports_any)
        && let Ok(mut image) = elf::read_imports(file)
    {
        discover::find_stubs(&mut image);
        return search(&image, false).0;
    }
    ProcessTraits::default()
}

/// Also gives a program's calls of `dlopen`.
fn search(image: &Image, is_static_program: bool) -> (ProcessTraits, Vec<Address>) {
    let (abi, guess) = (&image.isa().linux, image.isa().patterns.constant_arguments);
    let callee = |name, load: Option<&[u8]>| match load {
        _ if guess.is_none() => Callee::default(),
        Some(load) if is_static_program => Callee::linked_in(image, load),
        _ => Callee::imported(image, name),
    };
    let [first, second, third, fourth] = LIMITERS.map(|(name, _)| callee(name, None));
    let dlopen = if image.is_dynamic_program { Callee::imported(image, "dlopen") } else { Callee::default() };
    let prctl = callee("prctl", Some(&(abi.load_number)(abi.prctl)));
    let syscall = callee("syscall", Some(abi.copy_number));
    let [dlopen, prctl, syscall, limiters @ ..] =
        calls::sites(image, [dlopen, prctl, syscall, first, second, third, fourth]);

    // Where arguments cannot be guessed, an import stands for a call with any.
    let arguments = |name, sites: &[Address]| -> Vec<Arguments> {
        match guess {
            Some(guess) => sites.iter().map(|&site| calls::arguments(image, site, guess)).collect(),
            None => Vec::from_iter(image.imports_any(&[name]).then_some([None; 3])),
        }
    };
    let syscall = arguments("syscall", &syscall);
    let through_syscall = |wanted| syscall.iter().filter(move |[number, ..]| *number == Some(wanted));
    let mut prctl = arguments("prctl", &prctl);
    prctl.extend(through_syscall(abi.prctl).map(|&[_, option, value]| [option, value, None]));
    let is_program = is_static_program || image.is_dynamic_program;
    // A `syscall` instruction's number may come from another register, so `prctl` is known by its arguments.
    if is_program {
        let inlined = arguments("prctl", &calls::system_calls(image, abi.system_call));
        prctl.extend(inlined.into_iter().filter(|call| matches!(call, [Some(PR_SET_SECCOMP), Some(1 | 2), _])));
    }
    let sets_number = |number| !calls::system_calls(image, &(abi.load_number)(number)).is_empty();
    let makes = |number| (is_static_program || (is_program && number == abi.seccomp)) && sets_number(number);
    let traits = ProcessTraits {
        filters_system_calls: image.imports_any(&["seccomp_load"])
            || prctl.iter().any(|call| matches!(call[0], Some(PR_SET_SECCOMP | PR_SET_NO_NEW_PRIVS | PR_SET_MDWE)))
            || (guess.is_none() && !prctl.is_empty())
            || [abi.prctl, abi.seccomp].into_iter().any(|it| through_syscall(it).next().is_some() || makes(it)),
        locks_memory: image.imports_any(&["mlockall"]) || makes(abi.mlockall),
        limits_memory: LIMITERS.into_iter().zip(&limiters).any(|((name, position), sites)| {
            // A 0 is more often left from an earlier call than meant.
            arguments(name, sites).iter().any(|call| matches!(call[position], None | Some(RLIMIT_AS | 0)))
        }),
        stops_clock: prctl
            .iter()
            .any(|call| matches!(call, [Some(PR_SET_TSC), ..] | [Some(PR_SET_SECCOMP), Some(SECCOMP_MODE_STRICT), _]))
            || through_syscall(abi.seccomp).any(|call| matches!(call, [_, Some(SECCOMP_SET_MODE_STRICT), Some(0)])),
        clones: image.imports_any(&["clone", "__clone"]),
        has_unseen_library: image.imports_any(&["dlmopen"]),
    };
    (traits, dlopen)
}
