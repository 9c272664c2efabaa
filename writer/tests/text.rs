//! The text form of real code, parsed and printed again.

use std::path::Path;

use regraft_ir::Component;
use regraft_ir::text::{Printer, parse};
use regraft_tests::packages::arm64;

fn text(component: &Component) -> String {
    component.procedures.ids().map(|id| Printer::new(component, id, &str::to_owned).to_string()).collect()
}

#[test]
fn real_code_prints_the_same_after_parsing() {
    for path in [Path::new("/usr/lib/x86_64-linux-gnu/libstdc++.so.6"), &arm64("lua5.4")] {
        let component = regraft_reader::read_file(path, &Default::default()).unwrap().component;
        let printed = text(&component);
        let again = text(&parse(&format!("architecture {}\n{printed}", component.architecture)).unwrap());
        assert!(printed.lines().count() > 10_000);
        std::iter::zip(printed.lines(), again.lines()).for_each(|(before, after)| assert_eq!(before, after));
        assert_eq!(printed.len(), again.len());
    }
}
