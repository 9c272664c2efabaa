//! Every end-to-end test, in one binary so that it is linked once.

mod aarch64;
mod api;
mod bad_input;
mod command_line;
mod counting;
mod data_folder;
mod diagnosis;
mod differential;
mod elf_tools;
mod inspect;
mod known_addresses;
mod limits;
mod live;
mod loaders;
mod names;
mod other_editors;
mod output_file;
mod ready;
mod reflection;
mod report;
mod rewriting_again;
mod samples;
mod selection;
mod stock;
mod stress;
mod surroundings;
mod translation;
mod unseen_code;
mod windows;

use std::process::ExitCode;

use regraft_tests::{claim, hazard};

fn main() -> ExitCode {
    // The slowest come first, so that no core is idle at the end.
    let topics = [
        stock::claims(),
        aarch64::claims(),
        api::claims(),
        windows::claims(),
        diagnosis::claims(),
        live::claims(),
        reflection::claims(),
        stress::claims(),
        differential::claims(),
        limits::claims(),
        bad_input::claims(),
        hazard::claims(),
        command_line::claims(),
        counting::claims(),
        data_folder::claims(),
        elf_tools::claims(),
        inspect::claims(),
        known_addresses::claims(),
        loaders::claims(),
        names::claims(),
        other_editors::claims(),
        output_file::claims(),
        ready::claims(),
        report::claims(),
        rewriting_again::claims(),
        samples::claims(),
        selection::claims(),
        surroundings::claims(),
        translation::claims(),
        unseen_code::claims(),
    ];
    claim::run(topics.into_iter().flatten().collect())
}
