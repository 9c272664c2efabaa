//! Outside its own folders, code may depend on an instruction set, a system or a format only through an exhaustive
//! `match`. Any other test would let a new one take one side in silence.

use std::collections::BTreeSet;

use proc_macro2::{Delimiter, TokenTree};

use crate::source::{self, File, inside, is, starts_with};

/// The variants of each axis, as the IR declares them.
fn axes(product: &[File]) -> Vec<Axis> {
    let runs = Vec::from_iter(product.iter().filter(|file| file.path.starts_with("ir/src/abi/")).flat_map(File::runs));
    let axis = |name: &&str| {
        let mut declarations = runs.iter().flat_map(|run| run.all.windows(3));
        let body = declarations.find(|it| is(&it[0], "enum") && is(&it[1], name)).expect(name);
        let variants = inside(&body[2], Delimiter::Brace).unwrap().into_iter();
        Axis(variants.filter(|token| matches!(token, TokenTree::Ident(_))).map(|it| it.to_string()).collect())
    };
    ["Architecture", "OperatingSystem", "Format", "Unwinding"].iter().map(axis).collect()
}

struct Axis(BTreeSet<String>);

impl Axis {
    /// Whether a file or one of its folders has the name of a variant, as `x86_64` and `eh_frame` do.
    fn owns(&self, file: &File) -> bool {
        let plain = |name: &str| name.replace('_', "").to_lowercase();
        file.names().into_iter().any(|name| self.0.iter().any(|variant| plain(variant) == plain(name)))
    }

    /// The variants in a pattern, without its guard.
    fn named_in(&self, pattern: &[TokenTree]) -> BTreeSet<String> {
        let named = |token: &TokenTree| match token {
            TokenTree::Group(group) => self.named_in(&Vec::from_iter(group.stream())),
            _ => self.0.get(&token.to_string()).cloned().into_iter().collect(),
        };
        pattern.iter().take_while(|token| !is(token, "if")).flat_map(named).collect()
    }

    /// Whether the operand of a comparison that has these tokens, from the operator outwards, holds a variant.
    fn is_operand<'a>(&self, tokens: impl Iterator<Item = &'a TokenTree>) -> bool {
        let is_part = |token: &&TokenTree| match token {
            TokenTree::Ident(_) => !is(token, "if"),
            _ => is(token, ":") || inside(token, Delimiter::Parenthesis).is_some(),
        };
        !self.named_in(&Vec::from_iter(tokens.take_while(is_part).cloned())).is_empty()
    }

    /// Whether the token at an index starts `==`, `!=`, `matches!` or `let` on a variant.
    fn is_tested_at(&self, all: &[TokenTree], at: usize) -> bool {
        match &all[at..] {
            rest if starts_with(rest, "==") || starts_with(rest, "!=") => {
                self.is_operand(rest[2..].iter()) || self.is_operand(all[..at].iter().rev())
            }
            [word, _, arguments, ..] if is(word, "matches") => {
                let arguments = inside(arguments, Delimiter::Parenthesis).unwrap_or_default();
                arguments.splitn(2, |token| is(token, ",")).skip(1).any(|pattern| !self.named_in(pattern).is_empty())
            }
            [word, rest @ ..] if is(word, "let") => {
                rest.split(|token| is(token, "=") || is(token, ";")).take(1).any(|it| !self.named_in(it).is_empty())
            }
            _ => false,
        }
    }

    /// Whether these are the arms of a `match` that names some variants, and leaves others to a wildcard.
    fn has_wildcard(&self, arms: &[TokenTree]) -> bool {
        let (mut named, mut has_catch_all, mut start) = (BTreeSet::new(), false, 0);
        for at in 0..arms.len() {
            if starts_with(&arms[at..], "=>") {
                named.extend(self.named_in(&arms[start..at]));
                has_catch_all |= matches!(&arms[start..at], [TokenTree::Ident(only)] if !only.to_string().starts_with(char::is_uppercase));
            }
            let ends_block =
                at >= 2 && starts_with(&arms[at - 2..], "=>") && inside(&arms[at], Delimiter::Brace).is_some();
            if ends_block || is(&arms[at], ",") {
                start = at + 1;
            }
        }
        !named.is_empty() && (has_catch_all || named != self.0)
    }
}

fn faults(file: &File, axes: &[Axis]) -> Vec<String> {
    let (runs, mut faults) = (file.runs(), Vec::new());
    for axis in axes.iter().filter(|axis| !axis.owns(file)) {
        let advice = format!("ask an interface, or match all of {:?}", axis.0);
        for run in &runs {
            let tests = (0..run.all.len()).filter(|&at| axis.is_tested_at(&run.all, at));
            let places = tests.chain(axis.has_wildcard(&run.all).then_some(0));
            faults.extend(places.map(|at| file.fault(&run.all[at], &advice)));
        }
    }
    faults
}

#[test]
fn no_axis_is_tested_two_ways_outside_its_folders() {
    let product = source::product();
    let axes = axes(&product);
    source::assert_none(product.iter().flat_map(|file| faults(file, &axes)));
}

#[test]
fn every_kind_of_two_way_test_is_found() {
    let axes = axes(&source::product());
    let count = |path, text| faults(&File::new(path, text), &axes).len();
    for text in [
        "if architecture == Architecture::X86_64 { 1 } else { 2 }",
        "let is_x86 = regraft_ir::Architecture::Aarch64 != it.architecture;",
        "(vectors, architecture) == (All, Architecture::X86_64)",
        "found == Some(Self::X86_64)",
        "matches!(architecture, Architecture::X86_64)",
        "if let (Architecture::Aarch64, Some(it)) = pair {}",
        "match architecture { Architecture::X86_64 => 1, _ => 2 }",
        "match architecture { X86_64 if wide => {} Aarch64 => {} other => {} }",
        "match (architecture, size) { (Architecture::X86_64, 1) => 1, (_, size) => size }",
    ] {
        assert_eq!((count("writer/src/link.rs", text), count("writer/src/isa/x86_64/mod.rs", text)), (1, 0), "{text}");
    }
    for text in ["os != OperatingSystem::Windows", "format == Format::Pe", "unwinding == Unwinding::Pdata"] {
        assert_eq!(count("writer/src/isa/x86_64/mod.rs", text), 1, "{text}");
    }
    for text in [
        "match architecture { _ if is_empty => 0, Architecture::X86_64 => 1, Architecture::Aarch64 => 2 }",
        "match machine { 62 => Architecture::X86_64, _ => return None }",
        "if own.architecture == other.architecture { Builder::new(Architecture::X86_64) }",
        "let format = Format::Elf; format == Format::Json",
    ] {
        assert_eq!(count("writer/src/link.rs", text), 0, "{text}");
    }
}
