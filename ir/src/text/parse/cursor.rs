//! Taking words and numbers off the front of one line.

use crate::{Address, Id};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct ParseError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, ParseError>;

#[derive(Clone, Copy, Default)]
pub struct Cursor<'a> {
    number: usize,
    line: &'a str,
    /// It never starts with a space.
    rest: &'a str,
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

impl<'a> Cursor<'a> {
    pub fn new(number: usize, line: &'a str) -> Self {
        Self { number, line: line.trim_end(), rest: line.trim() }
    }

    pub fn error(&self, message: impl Into<String>) -> ParseError {
        let column = self.line[..self.line.len() - self.rest.len()].chars().count() + 1;
        ParseError { line: self.number, column, message: message.into() }
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let found = self.rest.split(' ').next().filter(|found| !found.is_empty());
        self.error(format!(
            "expected {what}, found {}",
            found.map_or("the end of the line".into(), |it| format!("`{it}`"))
        ))
    }

    pub fn is_indented(&self) -> bool {
        self.line.starts_with(char::is_whitespace)
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn is_at_number(&self) -> bool {
        self.rest.starts_with(|letter: char| letter.is_ascii_digit() || letter == '-')
    }

    /// Takes `token` if it comes next, and is not just the start of a word.
    pub fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.strip_prefix(token);
        let rest = rest.filter(|rest| !(token.ends_with(is_in_word) && rest.starts_with(is_in_word)));
        rest.inspect(|rest| self.rest = rest.trim_start()).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// Takes all that comes before the first of `ends`.
    pub fn until(&mut self, ends: &[char]) -> &'a str {
        self.take_while(|letter| !ends.contains(&letter))
    }

    fn take_while(&mut self, is_taken: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|letter| !is_taken(letter)).unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        taken
    }

    pub fn symbol(&mut self) -> &'a str {
        self.until(&[' ', ',', ')', ']', '+'])
    }

    /// Takes the next word if it has a `meaning`.
    pub fn word<T>(&mut self, meaning: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        meaning(ahead.take_while(is_in_word)).inspect(|_| *self = ahead)
    }

    /// Takes a word such as `column17`.
    pub fn numbered<T: std::str::FromStr>(&mut self, prefix: &str) -> Option<T> {
        self.word(|word| word.strip_prefix(prefix)?.parse().ok())
    }

    pub fn id<I: Id>(&mut self, prefix: &str) -> Option<I> {
        // Ids index arenas, so a huge one would take all memory.
        self.numbered::<u16>(prefix).map(|index| I::new(index.into()))
    }

    pub fn expect_id<I: Id>(&mut self, prefix: &str) -> Result<I> {
        self.id(prefix).ok_or_else(|| self.expected(&format!("a {prefix}")))
    }

    /// Takes the name of the first of `options` that comes next.
    pub fn choose<T: Copy, Name: AsRef<str>>(&mut self, options: &[T], name: impl Fn(T) -> Name) -> Option<T> {
        options.iter().copied().find(|&option| self.eat(name(option).as_ref()))
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let value =
            |word: &str| word.strip_prefix("0x").map_or_else(|| word.parse(), |hex| u64::from_str_radix(hex, 16));
        self.word(|word| value(word).ok()?.try_into().ok()).ok_or_else(|| self.expected("a number that fits"))
    }

    pub fn signed<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let (start, is_negative) = (*self, !self.eat("+") && self.eat("-"));
        let magnitude = self.number::<u64>()? as i64;
        let value = if is_negative { magnitude.wrapping_neg() } else { magnitude };
        value.try_into().map_err(|_| start.expected("a number that fits"))
    }

    pub fn address(&mut self) -> Result<Address> {
        self.number().map(Address)
    }

    /// Takes `keyword` and an address, if that comes next.
    pub fn address_after(&mut self, keyword: &str) -> Result<Option<Address>> {
        self.eat(keyword).then(|| self.address()).transpose()
    }
}
