use std::path::Path;
use std::sync::Arc;

use regraft_ir::text::Printer;
use regraft_ir::{Component, Exposure, Obstacle, ProcedureId, Span};

use crate::{Focus, ReadOptions};

fn read(path: &str, focus: Option<Focus>) -> Component {
    crate::read_file(Path::new(path), &ReadOptions { focus, ..ReadOptions::default() }).unwrap().component
}

/// All that a writer learns of a procedure.
fn facts(component: &Component, id: ProcedureId) -> String {
    let procedure = &component.procedures[id];
    let listing = Printer::new(component, id, &str::to_owned);
    let near = Span::new(procedure.span.start.offset(-128), procedure.span.end + 128);
    let padding = Vec::from_iter(component.padding.iter().filter(|padding| padding.overlaps(near)));
    let links = component.procedures.values().iter().flat_map(|other| other.links.iter().map(move |it| (other, it)));
    let links = links.filter(|(_, link)| link.procedure == id).map(|(from, it)| (from.address, it.entry, it.is_call));
    // A pointer in a skimmed procedure's table may make a main entry seem to be needed.
    let entries =
        procedure.entries.iter().map(|it| (it.address, it.room, it.last_resort_end, it.exposure == Exposure::Label));
    let (links, entries) = (Vec::from_iter(links), Vec::from_iter(entries));
    format!("{listing}{:?}\n{entries:?}\n{links:?}\n{padding:?}\n{}", procedure.obstacle, component.manages_threads)
}

#[test]
fn a_focus_finds_what_exploring_everything_finds() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut tried, mut focused) = (0, 0);
    for path in [
        "/usr/bin/bash",
        "/usr/bin/gcc-12",
        "/usr/lib/x86_64-linux-gnu/libc.so.6",
        "/usr/aarch64-linux-gnu/lib/libc.so.6",
    ] {
        let whole = read(path, None);
        let is_odd =
            |&id: &ProcedureId| whole.procedures[id].entries.len() > 1 || whole.procedures[id].obstacle.is_some();
        let (odd, plain): (Vec<_>, Vec<_>) = whole.procedures.ids().partition(is_odd);
        for id in [odd, plain].into_iter().flat_map(|ids| random.choose_multiple(ids, 8)) {
            let address = whole.procedures[id].address;
            let part = read(path, Some(Focus { names: Arc::new(|_| false), addresses: vec![address] }));
            let same = part.procedures.ids().find(|&id| part.procedures[id].address == address).unwrap();
            let (found, expected) = (facts(&part, same), facts(&whole, id));
            let difference = found.lines().zip(expected.lines()).find(|(found, expected)| found != expected);
            assert_eq!(difference, None, "{address} in {path}");
            tried += 1;
            focused += usize::from(part.procedures.values().iter().any(|it| it.obstacle == Some(Obstacle::OutOfFocus)));
        }
    }
    assert!(2 * focused > tried, "only {focused} of {tried} were read with a focus");
}
