//! Finds a type's layout by deserializing it from nothing, and noting what it asks for.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{Error, U32Deserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error as _, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};

/// Each round takes the next variant of each enum that it meets.
const ROUNDS: usize = 100;

/// The types that have been met, by their paths in Rust.
#[derive(Default)]
pub struct Layouts(RefCell<BTreeMap<&'static str, Definition>>);

struct Definition {
    /// Unlike the path, it stays when the type moves to another module.
    name: String,
    /// A struct's fields, or each variant of an enum that has been met.
    parts: Vec<Option<String>>,
    visits: usize,
}

impl Layouts {
    /// Gives the type's name.
    pub fn add<T: DeserializeOwned>(&self) -> String {
        let mut text = String::new();
        for _ in 0..ROUNDS {
            T::deserialize(Tracer { layouts: self, text: &mut text }).unwrap();
        }
        text
    }

    /// Gives the part whose turn it is, and the type's name, which has a number if an earlier type has it too.
    fn visit<T>(&self, name: &str, parts: usize) -> (usize, String) {
        let (mut all, path) = (self.0.borrow_mut(), std::any::type_name::<T>());
        let namesakes = all.values().filter(|other| other.name.trim_end_matches(char::is_numeric) == name).count();
        let name = if namesakes == 0 { name.to_owned() } else { format!("{name}{}", namesakes + 1) };
        let definition = all.entry(path).or_insert(Definition { name, parts: vec![None; parts], visits: 0 });
        definition.visits += 1;
        (definition.visits % parts, definition.name.clone())
    }

    fn define<T>(&self, part: usize, text: String) {
        self.0.borrow_mut().get_mut(std::any::type_name::<T>()).unwrap().parts[part] = Some(text);
    }
}

impl fmt::Display for Layouts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |Definition { name, parts, .. }: &Definition| {
            let parts = parts.iter().map(|part| part.as_deref().expect("every variant has been met"));
            format!("{name} = {}", Vec::from_iter(parts).join(" | "))
        };
        let mut lines = Vec::from_iter(self.0.borrow().values().map(line));
        lines.sort();
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))
    }
}

struct Tracer<'a> {
    layouts: &'a Layouts,
    /// Gets the name of the type that is deserialized.
    text: &'a mut String,
}

impl Tracer<'_> {
    fn items<'de, V: Visitor<'de>>(&self, count: usize, visitor: V) -> Result<(V::Value, Vec<String>), Error> {
        let mut items = Items { layouts: self.layouts, count, texts: Vec::new() };
        Ok((visitor.visit_seq(&mut items)?, items.texts))
    }

    fn fields<'de, V: Visitor<'de>>(self, names: &[&str], visitor: V) -> Result<V::Value, Error> {
        let (value, types) = self.items(names.len(), visitor)?;
        let fields = names.iter().zip(types).map(|(name, text)| format!("{name}: {text}"));
        *self.text = format!("{{{}}}", Vec::from_iter(fields).join(", "));
        Ok(value)
    }

    /// Defines the type `T`, or one variant of it.
    fn named<T>(
        self,
        name: &str,
        parts: usize,
        trace: impl FnOnce(usize, Tracer<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let ((part, name), mut text) = (self.layouts.visit::<T>(name, parts), String::new());
        let value = trace(part, Tracer { layouts: self.layouts, text: &mut text })?;
        self.layouts.define::<T>(part, text);
        *self.text = name;
        Ok(value)
    }
}

macro_rules! primitives {
    ($($method:ident $visit:ident($($value:expr)?) $name:literal,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            *self.text = $name.to_owned();
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Tracer<'_> {
    type Error = Error;

    primitives! {
        deserialize_unit visit_unit() "()",
        deserialize_bool visit_bool(false) "bool",
        deserialize_u8 visit_u8(0) "u8",
        deserialize_u16 visit_u16(0) "u16",
        deserialize_u32 visit_u32(0) "u32",
        deserialize_u64 visit_u64(0) "u64",
        deserialize_i32 visit_i32(0) "i32",
        deserialize_i64 visit_i64(0) "i64",
        deserialize_char visit_char(' ') "char",
        deserialize_string visit_str("") "text",
        deserialize_byte_buf visit_bytes(&[]) "[u8]",
    }

    serde::forward_to_deserialize_any!(i8 i16 f32 f64 str bytes tuple_struct identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom(format!("the tracer does not know {} yet", std::any::type_name::<V::Value>())))
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(Tracer { layouts: self.layouts, text: self.text }).inspect(|_| self.text.push('?'))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let (value, types) = self.items(1, visitor)?;
        *self.text = format!("[{}]", types[0]);
        Ok(value)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut entry = Items { layouts: self.layouts, count: 2, texts: Vec::new() };
        let value = visitor.visit_map(&mut entry)?;
        *self.text = format!("[({})]", entry.texts.join(", "));
        Ok(value)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Error> {
        let (value, types) = self.items(count, visitor)?;
        *self.text = format!("({})", types.join(", "));
        Ok(value)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        match name {
            "Range" => self.fields(fields, visitor),
            _ => self.named(name, 1, |_, tracer| tracer.fields(fields, visitor)),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &str, variants: &[&str], visitor: V) -> Result<V::Value, Error> {
        // Its second variant is for Windows.
        let count = if name == "OsString" { 1 } else { variants.len() };
        self.named(name, count, |index, Tracer { layouts, text }| {
            let value = visitor.visit_enum(Variant(index as u32, Tracer { layouts, text }))?;
            *text = format!("{index} {} {text}", variants[index]).trim_end().to_owned();
            Ok(value)
        })
    }
}

struct Items<'a> {
    layouts: &'a Layouts,
    count: usize,
    texts: Vec<String>,
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.texts.len() == self.count {
            return Ok(None);
        }
        seed.deserialize(Tracer { layouts: self.layouts, text: self.texts.push_mut(String::new()) }).map(Some)
    }
}

impl<'de> MapAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.next_element_seed(seed).map(|value| value.expect("a key has a value"))
    }
}

struct Variant<'a>(u32, Tracer<'a>);

impl<'de, 'a> EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Tracer<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Tracer<'a>), Error> {
        Ok((seed.deserialize(U32Deserializer::new(self.0))?, self.1))
    }
}

impl<'de> VariantAccess<'de> for Tracer<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(count, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.fields(fields, visitor)
    }
}
