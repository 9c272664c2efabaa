//! postcard stores no names, so a change to a type silently changes its bytes. These tests pin the types that dumps
//! and the protocol are made of, in files that are also their documentation.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use serde::de::DeserializeOwned;
use serde_reflection::{ContainerFormat, Format, Named, Registry, Tracer, TracerConfig, VariantFormat};

use crate::linux::trace::parking::{self, Parked};
use crate::requests::reflect::inheritance::{self, Attributes, Inheritance, Mark, Setting, Supplement};
use crate::requests::*;
use crate::{Error, ErrorKind, dump};

fn trace<T: DeserializeOwned>(tracer: &mut Tracer) -> Format {
    tracer.trace_simple_type::<T>().expect("two types of one name need a `#[serde(rename)]`").0
}

/// A tracer finds all the variants only of the enums that it is given by themselves.
fn tracer() -> Tracer {
    use capture::{Awaited, LockFamily, Object, Protocol, Reach, Role, Through};
    use reflect::state::{Backing, TimerKind};
    #[derive(serde::Deserialize)]
    #[serde(transparent)]
    struct Isa(
        #[serde(with = "InstructionSet")]
        #[allow(dead_code)]
        regraft_ir::Architecture,
    );
    let mut tracer = Tracer::new(TracerConfig::default());
    macro_rules! trace_all {
        ($($name:ty)*) => { $(trace::<$name>(&mut tracer);)* };
    }
    trace_all!(ErrorKind Isa Ending Moment Reason Streams State Alarm Mark Setting Backing TimerKind);
    trace_all!(reflect::DescriptorKind LockFamily Protocol Reach Role Awaited Object Through);
    tracer
}

/// Spells formats, and collects the definitions of the types that they name.
struct Speller<'a> {
    registry: &'a Registry,
    definitions: BTreeMap<String, String>,
}

impl Speller<'_> {
    fn format(&mut self, format: &Format) -> String {
        match format {
            Format::TypeName(name) => self.named(name),
            Format::Unit => "()".to_owned(),
            Format::Str => "text".to_owned(),
            Format::Bytes => "[u8]".to_owned(),
            Format::Option(inner) => format!("{}?", self.format(inner)),
            Format::Seq(item) => format!("[{}]", self.format(item)),
            Format::Map { key, value } => format!("[({}, {})]", self.format(key), self.format(value)),
            Format::Tuple(items) => format!("({})", Vec::from_iter(items.iter().map(|it| self.format(it))).join(", ")),
            Format::TupleArray { content, size } => self.format(&Format::Tuple(vec![(**content).clone(); *size])),
            number => format!("{number:?}").to_lowercase(),
        }
    }

    fn fields(&mut self, fields: &[Named<Format>]) -> String {
        let fields = fields.iter().map(|field| format!("{}: {}", field.name, self.format(&field.value)));
        format!("{{{}}}", Vec::from_iter(fields).join(", "))
    }

    fn variant(&mut self, index: usize, Named { name, value }: &Named<VariantFormat>) -> String {
        match value {
            VariantFormat::NewType(inner) => format!("{index} {name} {}", self.format(inner)),
            VariantFormat::Tuple(items) => format!("{index} {name} {}", self.format(&Format::Tuple(items.clone()))),
            VariantFormat::Struct(fields) => format!("{index} {name} {}", self.fields(fields)),
            VariantFormat::Unit | VariantFormat::Variable(_) => format!("{index} {name}"),
        }
    }

    fn named(&mut self, name: &str) -> String {
        let definition = match &self.registry[name] {
            ContainerFormat::UnitStruct => return self.format(&Format::Unit),
            ContainerFormat::NewTypeStruct(inner) => return self.format(inner),
            ContainerFormat::TupleStruct(items) => return self.format(&Format::Tuple(items.clone())),
            ContainerFormat::Struct(fields) if name == "Range" => return self.fields(fields),
            ContainerFormat::Struct(fields) => self.fields(fields),
            ContainerFormat::Enum(variants) => {
                Vec::from_iter(variants.values().enumerate().map(|(index, it)| self.variant(index, it))).join(" | ")
            }
        };
        self.definitions.insert(name.to_owned(), format!("{name} = {definition}\n"));
        name.to_owned()
    }
}

/// Each of `lines` is a label and its formats. With `UPDATE_LAYOUTS` set, it writes the file instead.
fn assert_pinned(name: &str, mut tracer: Tracer, lines: &[(&str, Vec<Format>)]) {
    // Its second variant is for Windows, and cannot be decoded here.
    tracer.check_incomplete_enum("OsString");
    let registry = tracer.registry().expect("each enum is listed in `tracer`");
    let (mut speller, mut text) = (Speller { registry: &registry, definitions: BTreeMap::new() }, String::new());
    for (label, formats) in lines {
        text += &format!("{label}: {}\n", Vec::from_iter(formats.iter().map(|it| speller.format(it))).join(" -> "));
    }
    text += &format!("\n{}", String::from_iter(speller.definitions.into_values()));

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("layouts/{name}.txt"));
    if env::var_os("UPDATE_LAYOUTS").is_some() {
        fs::write(&path, &text).unwrap();
    }
    let pinned = fs::read_to_string(&path).unwrap_or_default();
    let only_in = |one: &str, other: &str| {
        Vec::from_iter(one.lines().filter(|line| !other.lines().any(|it| it == *line))).join("\n")
    };
    let (gone, new) = (only_in(&pinned, &text), only_in(&text, &pinned));
    assert!(pinned == text, "{name} has changed; CONTRIBUTING.md says what to do\ngone:\n{gone}\nnew:\n{new}");
}

fn assert_note_pinned<T: DeserializeOwned>(name: &str, version: u32) {
    let mut tracer = tracer();
    let note = trace::<T>(&mut tracer);
    assert_pinned(&format!("{name}-{version}"), tracer, &[("note", vec![note])]);
}

#[test]
fn a_dumps_notes_are_as_pinned() {
    assert_note_pinned::<reflect::State>("state", dump::NOTE_VERSION);
    assert_note_pinned::<capture::Capture>("capture", capture::NOTE_VERSION.into());
    assert_note_pinned::<Inheritance>("inheritance", inheritance::NOTE_VERSION.into());
    assert_note_pinned::<Attributes>("attributes", inheritance::NOTE_VERSION.into());
    assert_note_pinned::<Supplement>("supplement", inheritance::NOTE_VERSION.into());
}

#[test]
fn a_parked_threads_record_is_as_pinned() {
    assert_note_pinned::<Parked>("parking", parking::VERSION.into());
}

#[test]
fn the_protocol_is_as_pinned() {
    let (mut tracer, mut lines) = (tracer(), Vec::new());
    macro_rules! trace_both {
        ($($request:ident)*) => {$(
            let (request, reply) = (trace::<$request>(&mut tracer), trace::<<$request as Request>::Reply>(&mut tracer));
            lines.push(($request::NAME, vec![request, reply]));
        )*};
    }
    with_all_requests!(trace_both);
    lines.push(("failure", vec![trace::<Error>(&mut tracer)]));
    assert_pinned(&format!("protocol-{}", super::VERSION), tracer, &lines);
}
