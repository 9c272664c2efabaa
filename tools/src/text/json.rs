//! The frame of every JSON document. Every field is a promise: `docs/commands.md` lists them.

use std::fmt::Display;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

use super::names::is_unprintable;

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a, T> {
    version: u32,
    kind: &'a str,
    #[serde(flatten)]
    fields: &'a T,
}

#[derive(Serialize)]
struct Components<'a, T> {
    components: &'a [T],
}

/// For `serialize_with`: a value as the string that it displays as.
pub fn displayed<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

/// Also escapes the control characters that JSON would let through to a terminal.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, mut text: &str) -> io::Result<()> {
        while let Some((at, letter)) = text.char_indices().find(|&(_, letter)| is_unprintable(letter)) {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(letter))?;
            text = &text[at + letter.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

/// A string, with its quotes.
pub fn quoted(text: &str) -> String {
    let mut bytes = Vec::new();
    let written = text.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Printable));
    written.expect("writing to memory does not fail");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A document that is a list of components.
pub fn write_components(out: &mut impl Write, kind: &str, components: &[impl Serialize]) -> io::Result<()> {
    write_fields(out, kind, &Components { components })
}

/// A document with these fields after its version and kind.
pub fn write_fields(out: &mut impl Write, kind: &str, fields: &impl Serialize) -> io::Result<()> {
    let document = Document { version: VERSION, kind, fields };
    document.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, Printable))?;
    writeln!(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_name_survives_without_a_raw_control_character() {
        let odd = "\"\\\x1b[31m\u{9b}\u{202e} ü";
        let mut bytes = Vec::new();
        write_components(&mut bytes, "inspect", &[odd]).unwrap();
        let text = String::from_utf8(bytes).unwrap();
        assert!(!text.trim_end().contains(is_unprintable), "{text:?}");
        let document: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(document["components"][0], odd);
    }
}
