//! Choosing procedures by name and address.

use std::borrow::Cow;
use std::sync::Arc;

use rayon::prelude::*;
use regraft_ir::{Address, Procedure, Span};
use regraft_reader::Focus;
use wildmatch::WildMatch;

use crate::error::{Result, ensure};
use crate::store::profile::ProcedureProfile;
use crate::text::names::{demangle, demangle_briefly, spelled_words};

/// What compilers append to the symbol of a procedure that takes some of a function's calls.
const COPIES: [&str; 6] = [".constprop.", ".isra.", ".part.", ".lto_priv.", ".llvm.", ".specialized."];
const SUGGESTIONS: usize = 3;
const LEAST_SIMILARITY: f64 = 0.5;

// By default, every procedure is chosen. A doc comment here would show in the help.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Choosing procedures")]
pub struct Selection {
    /// Choose the procedures with a matching name, symbol or alias; `*` and `?` are wildcards; may repeat
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Choose the procedure that holds this hexadecimal address of the original file; may repeat
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    at: Vec<Address>,
    /// Leave out the matching procedures; may repeat
    #[arg(long, value_name = "GLOB")]
    skip: Vec<String>,
}

fn parse_address(text: &str) -> Result<Address, std::num::ParseIntError> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).map(Address)
}

/// The symbol of the function that a procedure is a compiler's copy of. A copy's cold part is none.
pub fn copied_function(symbol: &str) -> Option<&str> {
    let mut dots = symbol.match_indices('.').map(|(at, _)| at).filter(|_| symbol.ends_with(char::is_numeric));
    dots.find(|&at| COPIES.iter().any(|copy| symbol[at..].starts_with(copy))).map(|at| &symbol[..at])
}

pub trait Choosable: Sync {
    /// Its symbol, its aliases and its address.
    fn names(&self) -> (Option<&str>, &[Box<str>], Address);
    /// Whether an address of the original file is in this procedure.
    fn holds(&self, address: Address) -> bool;
}

/// The symbol, or the name that stands in for one, and then the aliases.
pub fn raw_names(procedure: &dyn Choosable) -> impl Iterator<Item = Cow<'_, str>> {
    let (symbol, aliases, address) = procedure.names();
    std::iter::once(Procedure::name_from(symbol, address)).chain(aliases.iter().map(|name| (&**name).into()))
}

/// One list of one type, so that the parallel searches are compiled once.
pub fn candidates<'a, P: Choosable + 'a>(procedures: impl IntoIterator<Item = &'a P>) -> Vec<&'a dyn Choosable> {
    procedures.into_iter().map(|procedure| procedure as _).collect()
}

impl Choosable for Procedure {
    fn names(&self) -> (Option<&str>, &[Box<str>], Address) {
        (self.symbol.as_deref(), &self.aliases, self.address)
    }

    fn holds(&self, address: Address) -> bool {
        if self.span.contains(self.address) {
            return self.span.contains(address);
        }
        // An earlier rewrite moved it, so only its blocks know where they were.
        let mut blocks = self.body().blocks.values().iter();
        blocks.any(|block| block.address().is_some_and(|at| Span::sized(at, block.size().into()).contains(address)))
    }
}

impl Choosable for ProcedureProfile {
    fn names(&self) -> (Option<&str>, &[Box<str>], Address) {
        (self.symbol.as_deref(), &self.aliases, self.address)
    }

    fn holds(&self, address: Address) -> bool {
        self.blocks.iter().any(|block| Span::sized(block.address, block.size.into()).contains(address))
    }
}

/// The forms of a name, from the most exact.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spelling {
    Symbol,
    Demangled,
    /// Without parameter and result types.
    Brief,
}

/// A name in which no character is a wildcard.
pub struct Name<'a> {
    text: &'a str,
    words: Vec<&'a str>,
}

impl<'a> Name<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, words: spelled_words(text).collect() }
    }

    /// In which form it is a symbol's name.
    pub fn spelling_of(&self, symbol: &str) -> Option<Spelling> {
        match () {
            () if symbol == self.text => Some(Spelling::Symbol),
            () if !self.words.iter().all(|word| symbol.contains(word)) => None,
            () if demangle(symbol) == self.text => Some(Spelling::Demangled),
            () => (demangle_briefly(symbol) == self.text).then_some(Spelling::Brief),
        }
    }
}

struct Glob {
    pattern: WildMatch,
    words: Vec<String>,
}

impl Glob {
    fn new(pattern: &str) -> Self {
        Self { pattern: WildMatch::new(pattern), words: spelled_words(pattern).map(str::to_owned).collect() }
    }

    fn matches(&self, symbol: &str) -> bool {
        self.matches_itself(symbol) || copied_function(symbol).is_some_and(|function| self.matches_itself(function))
    }

    fn matches_itself(&self, symbol: &str) -> bool {
        self.pattern.matches(symbol)
            || self.words.iter().all(|word| symbol.contains(word))
                && (self.pattern.matches(&demangle(symbol)) || self.pattern.matches(&demangle_briefly(symbol)))
    }
}

impl Selection {
    /// All that could be chosen, unless that is everything.
    pub fn focus(&self) -> Option<Focus> {
        let globs = Vec::from_iter(self.only.iter().map(|pattern| Glob::new(pattern)));
        let names = Arc::new(move |name: &str| globs.iter().any(|glob| glob.matches(name)));
        (!self.only.is_empty() || !self.at.is_empty()).then(|| Focus { names, addresses: self.at.clone() })
    }

    /// Whether a procedure can be chosen only as a copy of a function that `--only` names.
    pub fn implies(&self, symbol: &str) -> bool {
        let is_named = || self.only.iter().any(|pattern| Glob::new(pattern).matches_itself(symbol));
        copied_function(symbol).is_some() && !self.only.is_empty() && self.at.is_empty() && !is_named()
    }

    /// For each component, the indexes of its chosen procedures. Every flag must match in some component.
    pub fn choose<P: Choosable>(&self, components: &[&[P]]) -> Result<Vec<Vec<usize>>> {
        let mut is_chosen = self.choose_among(&candidates(components.iter().copied().flatten()))?.into_iter();
        let chosen_of = |procedures: &&[P]| (0..procedures.len()).filter(|_| is_chosen.next() == Some(true)).collect();
        Ok(components.iter().map(chosen_of).collect())
    }

    fn choose_among(&self, all: &[&dyn Choosable]) -> Result<Vec<bool>> {
        let mut is_chosen = vec![self.only.is_empty() && self.at.is_empty(); all.len()];
        for pattern in &self.only {
            matching(all, "--only", pattern)?.into_iter().for_each(|index| is_chosen[index] = true);
        }
        for &address in &self.at {
            let holders = positions(all, &|procedure| procedure.names().2 == address || procedure.holds(address));
            let is_held = !holders.is_empty();
            ensure!(is_held, NotFound, "--at {address}: no procedure holds this address; `regraft inspect` lists them");
            holders.into_iter().for_each(|index| is_chosen[index] = true);
        }
        for pattern in &self.skip {
            matching(all, "--skip", pattern)?.into_iter().for_each(|index| is_chosen[index] = false);
        }
        ensure!(self.skip.is_empty() || is_chosen.contains(&true), NotFound, "--skip leaves no procedure");
        Ok(is_chosen)
    }
}

/// Searches in parallel.
pub fn positions(all: &[&dyn Choosable], test: &(dyn Fn(&dyn Choosable) -> bool + Sync)) -> Vec<usize> {
    all.par_iter().positions(|&procedure| test(procedure)).collect()
}

/// The indexes of the procedures with a name, symbol or alias that matches a glob. C++'s names have stars of their own,
/// so those that are exactly the pattern win.
pub fn matches(all: &[&dyn Choosable], pattern: &str) -> Vec<usize> {
    let (glob, name) = (Glob::new(pattern), Name::new(pattern));
    let matching = positions(all, &|procedure| raw_names(procedure).any(|symbol| glob.matches(&symbol)));
    // No name starts with a star, and demangling again takes time.
    if pattern.starts_with('*') || !pattern.contains(['*', '?']) {
        return matching;
    }
    let is_name = |symbol: &str| name.spelling_of(symbol).or_else(|| name.spelling_of(copied_function(symbol)?));
    let is_exact = |procedure: &dyn Choosable| raw_names(procedure).any(|symbol| is_name(&symbol).is_some());
    let exact = positions(&Vec::from_iter(matching.iter().map(|&index| all[index])), &is_exact);
    if exact.is_empty() { matching } else { exact.into_iter().map(|place| matching[place]).collect() }
}

fn matching(all: &[&dyn Choosable], flag: &str, pattern: &str) -> Result<Vec<usize>> {
    let found = matches(all, pattern);
    ensure!(!found.is_empty(), NotFound, "{flag} '{pattern}' matches no procedure{}", hint(all, pattern));
    Ok(found)
}

/// What to add to the message that `pattern` matches nothing.
pub fn hint(all: &[&dyn Choosable], pattern: &str) -> String {
    let fallback = format!("{pattern}.fallback");
    if !positions(all, &|procedure| raw_names(procedure).any(|symbol| symbol == fallback)).is_empty() {
        return format!(
            "; it is an ifunc that looks for code outside the file, such as the kernel's, and only otherwise runs '{fallback}'"
        );
    }
    let wanted = pattern.replace(['*', '?'], "").to_lowercase();
    let rate = |symbol: Cow<'_, str>| {
        let name = demangle_briefly(&symbol);
        let lower = name.to_lowercase();
        let is_comparable = lower.len() <= 2 * wanted.len();
        let similarity = match lower.contains(&wanted) {
            true => 1.0 + wanted.len() as f64 / lower.len().max(1) as f64,
            false if is_comparable => strsim::normalized_damerau_levenshtein(&wanted, &lower),
            false => 0.0,
        };
        (similarity >= LEAST_SIMILARITY).then(|| (similarity, name.into_owned()))
    };
    // The most similar first, each once.
    let mut near: Vec<(f64, String)> = Vec::new();
    for index in positions(all, &|procedure| raw_names(procedure).any(|symbol| rate(symbol).is_some())) {
        for new in raw_names(all[index]).filter_map(rate) {
            let place = near.binary_search_by(|old| new.0.total_cmp(&old.0).then_with(|| old.1.cmp(&new.1)));
            _ = place.map_err(|place| near.insert(place, new));
            near.truncate(SUGGESTIONS);
        }
    }
    let names: Vec<_> = near.iter().map(|(_, name)| format!("'{name}'")).collect();
    let unnamed = all.iter().filter(|procedure| procedure.names().0.is_none()).count();
    match names.is_empty() {
        false => format!("; did you mean {}?", names.join(" or ")),
        true if 2 * unnamed > all.len() => "; most have no symbol, so try --debug-dir or --at".to_owned(),
        true => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Sample(Option<&'static str>, Vec<Box<str>>, u64);

    impl Choosable for Sample {
        fn names(&self) -> (Option<&str>, &[Box<str>], Address) {
            (self.0, &self.1, Address(self.2))
        }

        fn holds(&self, address: Address) -> bool {
            Span::sized(Address(self.2), 16).contains(address)
        }
    }

    fn choose(only: &[&str], at: &[u64], skip: &[&str]) -> Result<Vec<Vec<usize>>, String> {
        let program = [Sample(Some("main"), vec![], 0x10), Sample(Some("_ZN5shape4areaEi"), vec![], 0x20)];
        let library = [Sample(Some("__libc_malloc"), vec!["malloc".into()], 0x10), Sample(None, vec![], 0x40)];
        let owned = |patterns: &[&str]| patterns.iter().map(|&pattern| pattern.to_owned()).collect();
        let selection =
            Selection { only: owned(only), at: at.iter().map(|&at| Address(at)).collect(), skip: owned(skip) };
        selection.choose(&[&program[..], &library[..]]).map_err(|error| error.to_string())
    }

    #[test]
    fn every_spelling_of_a_name_matches() {
        for pattern in ["shape::area", "shape::area(int)", "*::a?ea*", "_ZN5shape*", "*(int)"] {
            assert_eq!(choose(&[pattern], &[], &[]).unwrap(), [vec![1], vec![]], "{pattern}");
        }
        assert_eq!(choose(&["malloc", "sub_40"], &[], &[]).unwrap(), [vec![], vec![0, 1]]);
    }

    #[test]
    fn names_and_addresses_add_and_skips_take_away() {
        assert_eq!(choose(&[], &[], &[]).unwrap(), [[0, 1], [0, 1]]);
        assert_eq!(choose(&["ma*"], &[0x44], &["malloc"]).unwrap(), [[0], [1]]);
    }

    #[test]
    fn a_flag_that_matches_nothing_is_an_error_with_near_names() {
        assert_eq!(
            choose(&["mian"], &[], &[]).unwrap_err(),
            "--only 'mian' matches no procedure; did you mean 'main'?"
        );
        assert!(choose(&[], &[], &["area"]).unwrap_err().contains("'shape::area'"));
        assert!(choose(&[], &[0x99], &[]).unwrap_err().contains("0x99"));
        assert!(choose(&[], &[], &["*"]).unwrap_err().contains("leaves no procedure"));
    }
}
