//! The `count` tool: how often each block ran.

pub mod callgrind;
pub mod hottest;

use regraft::{Results, Tool};

use super::{Profiles, TextOptions};

pub const NAME: &str = "count";

pub fn tool(atomic_counters: bool, lse: bool) -> Tool<'static> {
    let tool = Tool::new(move |program| {
        program.count_blocks();
        if atomic_counters {
            program.use_atomic_counters();
        }
        if lse {
            program.use_lse();
        }
        Ok(())
    });
    tool.name(NAME).read_only_chosen().live_report(hottest_so_far)
}

fn hottest_so_far(results: Results) -> String {
    let (mut profiles, mut text) = (Profiles::default(), Vec::new());
    results.into_profiles().for_each(|profile| profiles.add(profile));
    let options = TextOptions { top: 10, shows_blocks: false };
    hottest::write(&mut text, &profiles, &options).expect("writing to memory does not fail");
    String::from_utf8_lossy(&text).trim_end().to_owned()
}
