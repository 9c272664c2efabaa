//! Each part of `tools/src` uses only the parts before it.

use proc_macro2::{Delimiter, TokenTree};

use crate::source::{self, File, inside, is, starts_with};

const LIBRARY: [&str; 9] = ["text", "error", "output_file", "in_target", "store", "engine", "api", "process", "cli"];
/// The `regraft` program is a crate of its own, so the compiler keeps it from the library's private items.
const PROGRAM: [&str; 2] = ["ready", "commands"];

/// The first name of each path that continues with these tokens: `a` and `c` for `{a::b, c}`.
fn first_names(rest: &[TokenTree]) -> Vec<TokenTree> {
    match rest.first().and_then(|first| inside(first, Delimiter::Brace)) {
        Some(list) => list.split(|token| is(token, ",")).filter_map(|path| path.first().cloned()).collect(),
        None => rest.first().cloned().into_iter().collect(),
    }
}

fn faults(file: &File) -> Vec<String> {
    let names = file.names();
    let ["tools", "src", part, below @ ..] = &names[..] else { return Vec::new() };
    let order = if LIBRARY.contains(part) { &LIBRARY[..] } else { &PROGRAM[..] };
    let Some(rank) = order.iter().position(|other| other == part) else {
        let is_root = ["lib", "main"].contains(part);
        return Vec::from_iter((!is_root).then(|| format!("{}: `{part}` has no place in the order", file.path)));
    };
    let depth = 1 + below.iter().filter(|&&name| name != "mod").count();
    let mut faults = Vec::new();
    for run in file.runs() {
        for at in 0..run.all.len() {
            let (before, tokens) = run.all.split_at(at);
            let is_super = |step: &&[TokenTree]| is(&step[0], "super") && starts_with(&step[1..], "::");
            let supers = tokens.chunks(3).take_while(is_super).count();
            // A macro's `$crate` is the root as a user's tool sees it.
            let is_root = is(&tokens[0], "crate") && before.last().is_none_or(|last| !is(last, "$"));
            let rest = if is_root && starts_with(&tokens[1..], "::") {
                &tokens[3..]
            } else if supers == depth + run.inline_modules {
                &tokens[3 * supers..]
            } else {
                if *part == "ready" && is(&tokens[0], "internal") {
                    faults.push(file.fault(&tokens[0], "a ready tool uses only the public API"));
                }
                continue;
            };
            // Exported macros have no other path.
            let is_macro = rest.get(1).is_some_and(|next| is(next, "!"));
            for name in first_names(rest).iter().filter(|_| !is_macro) {
                match order.iter().position(|other| is(name, other)) {
                    Some(other) if other <= rank => {}
                    Some(_) => faults.push(file.fault(name, &format!("`{part}` may not use `{name}`"))),
                    None => faults.push(file.fault(name, &format!("import `{name}` from the part that defines it"))),
                }
            }
        }
    }
    faults
}

#[test]
fn no_part_of_the_tools_uses_a_later_one() {
    source::assert_none(source::product().iter().flat_map(faults));
}

#[test]
fn every_way_to_reach_a_later_part_is_found() {
    let count = |path: &str, text| faults(&File::new(&format!("tools/src/{path}.rs"), text)).len();
    for (path, text) in [
        ("engine/finish", "use crate::api::Program;"),
        ("engine/finish", "use crate::{store::Results, api::{Program, Block}};"),
        ("engine/finish", "use crate::Program;"),
        ("engine/finish", "use crate::*;"),
        ("engine/finish", "fn f() { assert!(crate::cli::run()) }"),
        ("engine/finish", "use super::super::api::Program;"),
        ("engine/mod", "use super::api::Program;"),
        ("engine/mod", "mod inner { use super::super::api::Program; }"),
        ("ready/count", "use regraft::internal::Saved;"),
        ("ready/count", "use crate::commands::Format;"),
        ("ready/count", "use crate::text::json;"),
        ("helpers", ""),
    ] {
        assert_eq!(count(path, text), 1, "{path}: {text}");
    }
    for text in [
        "use crate::{store::Results, engine::Setup}; use super::Setup; // crate::api",
        "pub(crate) fn f() { crate::setting!(static LIMIT: u64); }",
        "macro_rules! m { () => { $crate::Shared } }",
        "#[cfg(test)] mod tests { use crate::api::Program; }",
    ] {
        assert_eq!(count("engine/finish", text), 0, "{text}");
    }
}
