//! The product's source files, as tokens.

use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

const CRATES: [&str; 5] = ["ir", "reader", "writer", "injector", "tools"];

pub struct File {
    /// From the workspace's root.
    pub path: String,
    tokens: TokenStream,
}

/// The tokens between a pair of brackets, or those of a whole file.
pub struct Tokens {
    pub all: Vec<TokenTree>,
    /// How many `mod NAME { … }` are around them.
    pub inline_modules: usize,
}

impl File {
    pub fn new(path: &str, text: &str) -> Self {
        Self { path: path.to_owned(), tokens: text.parse().unwrap_or_else(|error| panic!("{path}: {error}")) }
    }

    /// The names of its folders, and its own without `.rs`.
    pub fn names(&self) -> Vec<&str> {
        self.path.trim_end_matches(".rs").split('/').collect()
    }

    /// Every run of tokens, apart from those of items with `#[cfg(test)]`.
    pub fn runs(&self) -> Vec<Tokens> {
        let (mut runs, mut pending) = (Vec::new(), vec![(self.tokens.clone(), 0)]);
        while let Some((stream, inline_modules)) = pending.pop() {
            let (mut all, mut stream) = (Vec::new(), stream.into_iter());
            while let Some(token) = stream.next() {
                if inside(&token, Delimiter::Bracket).is_some() && token.to_string().replace(' ', "") == "[cfg(test)]" {
                    stream.find(|token| is(token, ";") || inside(token, Delimiter::Brace).is_some());
                    continue;
                }
                if let TokenTree::Group(group) = &token {
                    let is_module = matches!(&all[..], [.., keyword, _] if is(keyword, "mod"));
                    pending.push((group.stream(), inline_modules + usize::from(is_module)));
                }
                all.push(token);
            }
            runs.push(Tokens { all, inline_modules });
        }
        runs
    }

    pub fn fault(&self, token: &TokenTree, what: &str) -> String {
        format!("{}:{}: {what}", self.path, token.span().start().line)
    }
}

/// Whether a token is this word or this one punctuation mark.
pub fn is(token: &TokenTree, text: &str) -> bool {
    match token {
        TokenTree::Ident(word) => word == text,
        TokenTree::Punct(mark) => text.chars().eq([mark.as_char()]),
        TokenTree::Group(_) | TokenTree::Literal(_) => false,
    }
}

/// Whether the tokens start with an operator of two marks, such as `=>`.
pub fn starts_with(tokens: &[TokenTree], operator: &str) -> bool {
    matches!(tokens, [first @ TokenTree::Punct(mark), second, ..]
        if mark.spacing() == Spacing::Joint && is(first, &operator[..1]) && is(second, &operator[1..]))
}

pub fn inside(token: &TokenTree, delimiter: Delimiter) -> Option<Vec<TokenTree>> {
    match token {
        TokenTree::Group(group) if group.delimiter() == delimiter => Some(group.stream().into_iter().collect()),
        _ => None,
    }
}

/// The files of the product, without those of its unit tests.
pub fn product() -> Vec<File> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let (mut files, mut pending) = (Vec::new(), Vec::from(CRATES.map(|name| format!("{name}/src"))));
    while let Some(path) = pending.pop() {
        if path.ends_with("/tests") || path.ends_with("/tests.rs") {
            continue;
        }
        if path.ends_with(".rs") {
            files.push(File::new(&path, &fs::read_to_string(root.join(&path)).unwrap()));
        } else if root.join(&path).is_dir() {
            let entries = fs::read_dir(root.join(&path)).unwrap();
            pending.extend(entries.map(|entry| format!("{path}/{}", entry.unwrap().file_name().display())));
        }
    }
    assert!(files.iter().any(|file| file.path == "tools/src/lib.rs"), "the sources are not in {}", root.display());
    files
}

pub fn assert_none(faults: impl Iterator<Item = String>) {
    let mut faults = Vec::from_iter(faults);
    faults.sort();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
