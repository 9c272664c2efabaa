//! How soon `hang` answers.

use regraft_tests::scene::Scene;

use crate::measure;
use crate::table::Table;

pub fn rows(table: &mut Table) {
    table.row("hang, 500 threads", |folder| {
        let scene = Scene::of_threads(folder, "crowd");
        folder.write("commands", "thread apply all bt\n");
        // The shortest interval still makes both of its captures.
        let ours = format!("regraft hang --interval 1ms -p {}", scene.cast.pid());
        let theirs = format!("gdb -nx -batch -p {} -x commands", scene.cast.pid());
        let [ours, theirs] = measure::best(5, [&ours, &theirs], |line| folder.run(line)).map(|cost| cost.wall_seconds);
        format!("{:.0} ms; gdb {:.0} ms; ratio {:.2}", 1000.0 * ours, 1000.0 * theirs, ours / theirs)
    });
}
