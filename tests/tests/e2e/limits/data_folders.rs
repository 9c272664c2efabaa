//! Counter files that claim far more than they hold, and traces that nest without end.

use regraft_tests::claims;
use regraft_tests::folder::Folder;

use super::{lengthen, overwrite, words};
use crate::bad_input::limited;

claims![
    the_length_of_a_file_costs_nothing: ["count", "cover", "trace"],
    too_large_a_description_is_refused: ["count", "cover"],
    too_large_a_slot_is_refused,
    too_large_a_shared_static_is_refused,
    a_deep_recursion_is_reported_in_brief,
    too_deep_a_recursion_is_refused,
    calls_in_no_order_take_linear_time,
];

/// The offsets of the header's fields.
const DESCRIPTION_SIZE: u64 = 32;
const SLOT_SIZE: u64 = 48;

/// Records a recursion of some depth, and names the file that holds it.
fn record(folder: &Folder, tool: &str, depth: u32) -> String {
    const SOURCE: &str = "int descend(int depth) { return depth ? descend(depth - 1) + 1 : 0; }";
    folder.write("program.c", format!("{SOURCE} int main(void) {{ descend({depth}); }}"));
    folder.run("gcc program.c -o program").succeed();
    folder.run(&format!("regraft {tool} program --only descend -o recording")).succeed();
    folder.run("prlimit --stack=1000000000 ./recording").succeed();
    format!("regraft.data/{}", folder.child("regraft.data").files()[0])
}

#[track_caller]
fn assert_refused(folder: &Folder, cause: &str) {
    for command in ["report", "reset"] {
        limited(folder, &format!("{command} regraft.data")).assert_refused(1, &["regraft.data", cause]);
    }
}

fn the_length_of_a_file_costs_nothing(folder: &Folder, tool: &str) {
    let file = record(folder, tool, 9);
    let before = limited(folder, "report regraft.data");
    assert!(before.text().contains("descend"), "{before}");
    lengthen(folder, &file, 1 << 40);
    limited(folder, "report regraft.data").assert_same_as(&before);
    assert!(limited(folder, "reset regraft.data").status.success());
    assert_eq!(folder.report().entries("descend"), 0);
}

fn too_large_a_description_is_refused(folder: &Folder, tool: &str) {
    let file = record(folder, tool, 9);
    overwrite(folder, &file, DESCRIPTION_SIZE, &words(&[1 << 38, 1 << 39]));
    lengthen(folder, &file, 1 << 40);
    assert_refused(folder, "its description has more than 1 GiB");
}

fn too_large_a_slot_is_refused(folder: &Folder) {
    overwrite(folder, &record(folder, "trace", 9), SLOT_SIZE, &words(&[1 << 39]));
    assert_refused(folder, "its header is damaged");
}

/// A store with no procedure or site, whose one static has 1 GiB and 8 bytes.
fn too_large_a_shared_static_is_refused(folder: &Folder) {
    let description = b"\x04tool\x01\x04path\x06x86-64\0\0\0\0\0\0\0\0\0\0\x01\x04NAME\0\x88\x80\x80\x80\x04\0";
    let description = regraft::internal::seal(description.to_vec());
    let header = words(&[1, (1 << 27) + 1, description.len() as u64, 4096, (1 << 30) + 4096]);
    folder.child("regraft.data").write("tool.results", [&b"regraft counters"[..], &header, &description].concat());
    overwrite(folder, "regraft.data/tool.results", 4096 + 8, &[1]);
    limited(folder, "report regraft.data").assert_refused(1, &["its shared statics have more than 1 GiB"]);
}

fn a_deep_recursion_is_reported_in_brief(folder: &Folder) {
    record(folder, "trace", 100_000);
    let text = limited(folder, "report regraft.data").text();
    assert!(text.contains("100,001 calls") && text.lines().count() < 10_100, "{}", text.lines().count());
    limited(folder, "report regraft.data --format folded").assert_refused(1, &["1 GiB", "--skip"]);
}

fn too_deep_a_recursion_is_refused(folder: &Folder) {
    record(folder, "trace", 1 << 22);
    limited(folder, "report regraft.data").assert_refused(1, &["4,194,304 deep"]);
}

/// Every event becomes a call that is less deep than the one before, as the first on another stack would be.
fn calls_in_no_order_take_linear_time(folder: &Folder) {
    const CALL: u64 = 1 << 3;
    let file = record(folder, "trace --size-limit 8M", 200_000);
    let mut bytes = folder.read(&file);
    let events = bytes[4096..].as_chunks_mut().0.iter_mut();
    let events = events.filter(|word| matches!(u64::from_le_bytes(**word), word if word >> 50 != 0 && word & 7 == 0));
    for (word, height) in events.zip(0u64..) {
        *word = (u64::from_le_bytes(*word) >> 50 << 50 | height << 25 | CALL).to_le_bytes();
    }
    folder.write(&file, bytes);
    let outcome = limited(folder, "report regraft.data");
    assert!(outcome.status.success() && outcome.text().contains("descend"), "{outcome}");
}
