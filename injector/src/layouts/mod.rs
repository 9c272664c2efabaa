//! postcard stores no names, so a change to a type silently changes its bytes. These tests pin the types that dumps
//! and the protocol are made of, in files that are also their documentation.

mod tracer;

use std::path::Path;
use std::{env, fs};

pub(crate) use tracer::Layouts;

use crate::capture::{Capture, NOTE_VERSION};
use crate::reflect::State;
use crate::reflect::attributes::Attributes;
use crate::reflect::inheritance::{self, Inheritance};
use crate::trace::parking::{self, Parked};
use crate::{Error, dump, requests, wire};

/// With `UPDATE_LAYOUTS` set, it writes the file instead.
fn assert_pinned(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("layouts/{name}.txt"));
    if env::var_os("UPDATE_LAYOUTS").is_some() {
        fs::write(&path, text).unwrap();
    }
    let pinned = fs::read_to_string(&path).unwrap_or_default();
    let only_in = |one: &str, other: &str| {
        Vec::from_iter(one.lines().filter(|line| !other.lines().any(|it| it == *line))).join("\n")
    };
    let (gone, new) = (only_in(&pinned, text), only_in(text, &pinned));
    assert!(pinned == text, "{name} has changed; CONTRIBUTING.md says what to do\ngone:\n{gone}\nnew:\n{new}");
}

fn of_one<T: serde::de::DeserializeOwned>() -> String {
    let layouts = Layouts::default();
    format!("note: {}\n\n{layouts}", layouts.add::<T>())
}

#[test]
fn a_dumps_notes_are_as_pinned() {
    assert_pinned(&format!("state-{}", dump::NOTE_VERSION), &of_one::<State>());
    assert_pinned(&format!("capture-{NOTE_VERSION}"), &of_one::<Capture>());
    assert_pinned(&format!("inheritance-{}", inheritance::NOTE_VERSION), &of_one::<Inheritance>());
    assert_pinned(&format!("attributes-{}", inheritance::NOTE_VERSION), &of_one::<Attributes>());
}

#[test]
fn a_parked_threads_record_is_as_pinned() {
    assert_pinned(&format!("parking-{}", parking::VERSION), &of_one::<Parked>());
}

#[test]
fn the_protocol_is_as_pinned() {
    let layouts = Layouts::default();
    let (requests, failure) = (requests::describe(&layouts).join("\n"), layouts.add::<Error>());
    assert_pinned(&format!("protocol-{}", wire::VERSION), &format!("{requests}\nfailure: {failure}\n\n{layouts}"));
}
