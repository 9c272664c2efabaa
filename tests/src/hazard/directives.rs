//! Parses the `//@` lines of a hazard. `tests/README.md` describes them.

use crate::emulator::Cpu;

/// All that one source file asks for.
#[derive(Debug, Default)]
pub(super) struct Directives {
    pub(super) builds: Vec<String>,
    /// How to build a portable hazard for AArch64 as well.
    pub(super) aarch64_builds: Vec<String>,
    pub(super) cpu: Option<Cpu>,
    pub(super) parts: Vec<String>,
    /// The commands that it is not put through.
    pub(super) exceptions: Vec<String>,
    pub(super) libraries: Vec<Library>,
    pub(super) expectations: Vec<Expectation>,
}

/// A shared library that is built and rewritten along with the program.
#[derive(Debug)]
pub(super) struct Library {
    pub(super) source: String,
    pub(super) flags: String,
    pub(super) linked: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Expectation {
    pub(super) fact: Fact,
    pub(super) needs_symbols: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Fact {
    ExactCounts,
    CompleteCounts,
    Entered(String, u64),
    Moved(String),
    Skipped(String),
}

impl Directives {
    pub(super) fn parse(source: &str) -> Result<Self, String> {
        let mut directives = Self::default();
        for line in source.lines().filter_map(|line| line.strip_prefix("//@")) {
            directives.add(line).ok_or_else(|| format!("bad directive `//@{line}`"))?;
        }
        if directives.builds.is_empty() {
            return Err("there is no `//@ build:` line".to_owned());
        }
        Ok(directives)
    }

    pub(super) fn needs_simulator(&self) -> bool {
        self.expectations.iter().any(|expected| matches!(expected.fact, Fact::ExactCounts | Fact::CompleteCounts))
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let (key, value) = line.trim().split_once(": ")?;
        match key {
            "build" => self.builds.push(value.to_owned()),
            "build[aarch64]" => self.aarch64_builds.push(value.to_owned()),
            "cpu" if value == "max" => self.cpu = Some(Cpu::Max),
            "with" => self.parts.extend(value.split_whitespace().map(str::to_owned)),
            "except" => self.exceptions.extend(value.split_whitespace().map(str::to_owned)),
            "library" | "plugin" => {
                let (source, flags) = value.split_once(' ').unwrap_or((value, ""));
                self.libraries.push(Library { source: source.into(), flags: flags.into(), linked: key == "library" });
            }
            _ => {
                let plain_key = key.trim_end_matches("[symbols]");
                let needs_symbols = plain_key != key;
                let facts = facts(plain_key, value)?.into_iter();
                self.expectations.extend(facts.map(|fact| Expectation { fact, needs_symbols }));
            }
        }
        Some(())
    }
}

fn facts(key: &str, value: &str) -> Option<Vec<Fact>> {
    let words = value.split_whitespace();
    match (key, value) {
        ("counts", "exact") => Some(vec![Fact::ExactCounts]),
        ("counts", "complete") => Some(vec![Fact::ExactCounts, Fact::CompleteCounts]),
        ("moved", _) => Some(words.map(|name| Fact::Moved(name.into())).collect()),
        ("skipped", _) => Some(words.map(|name| Fact::Skipped(name.into())).collect()),
        ("entered", _) => words
            .map(|word| {
                let (name, times) = word.split_once('=')?;
                Some(Fact::Entered(name.into(), times.parse().ok()?))
            })
            .collect(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_qualifier_applies_to_each_fact_of_its_line() {
        let directives = Directives::parse("//@ build: gcc\n//@ entered[symbols]: f=2 g=0\nint x;").unwrap();
        let expected = [("f", 2), ("g", 0)]
            .map(|(name, times)| Expectation { fact: Fact::Entered(name.into(), times), needs_symbols: true });
        assert_eq!(directives.expectations, expected);
    }

    #[test]
    fn a_misspelt_directive_is_an_error() {
        for line in
            ["//@ move: f", "//@ entered: f", "//@ entered: f=x", "//@ counts: all", "//@ moved:", "//@ cpu: z80"]
        {
            assert!(Directives::parse(&format!("//@ build: gcc\n{line}")).is_err(), "{line}");
        }
        assert!(Directives::parse("//@ moved: f").is_err());
    }
}
