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

/// A value that serializes as an object with these fields, in this order. `key => option` is a field that is left
/// out if the option is `None`.
#[doc(hidden)]
#[macro_export]
macro_rules! __json_object {
    ($($key:ident $(: $value:expr)? $(=> $optional:expr)?),* $(,)?) => {{
        /// Each field holds one value or none, and has a type parameter of its own name.
        #[allow(non_camel_case_types)]
        struct Object<$($key),*> {
            $($key: $key),*
        }

        #[allow(non_camel_case_types)]
        impl<$($key),*> serde::Serialize for Object<$($key),*>
        where
            $(for<'a> &'a $key: IntoIterator<Item: serde::Serialize>),*
        {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                $((&self.$key).into_iter().try_for_each(|value| map.serialize_entry(stringify!($key), &value))?;)*
                map.end()
            }
        }

        Object { $($key: $([$value])? $($optional)?),* }
    }};
}
pub use __json_object as object;

/// A value as the string that it displays as.
pub struct Displayed<T>(pub T);

impl<T: Display> Serialize for Displayed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// A list whose items are made as they are written, since there may be many millions.
pub struct List<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for List<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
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

/// The text as a JSON string, with its quotes. Characters that could drive a terminal are escaped too.
pub fn json_string(text: &str) -> String {
    let mut bytes = Vec::new();
    let written = text.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Printable));
    written.expect("writing to memory does not fail");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A document that is a list of components.
pub fn write_components(out: &mut impl Write, kind: &str, components: &[impl Serialize]) -> io::Result<()> {
    write_fields(out, kind, &object! { components: components })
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
