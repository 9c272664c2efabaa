//! How soon `hang` answers.

use regraft_tests::scene::Scene;

use crate::measure;
use crate::table::Table;

const INTERVAL_SECONDS: f64 = 1.0;

pub fn rows(table: &mut Table) {
    table.row("hang, 500 threads", |folder| {
        let scene = Scene::of_threads(folder, "crowd");
        folder.write("commands", "thread apply all bt\n");
        let ours = format!("regraft hang --interval {INTERVAL_SECONDS} -p {}", scene.cast.pid());
        let theirs = format!("gdb -nx -batch -p {} -x commands", scene.cast.pid());
        let [ours, theirs] = measure::best(5, [&ours, &theirs], |line| folder.run(line)).map(|cost| cost.wall_seconds);
        let ours = ours - INTERVAL_SECONDS;
        format!("{:.0} ms after its interval; gdb {:.0} ms; ratio {:.2}", 1000.0 * ours, 1000.0 * theirs, ours / theirs)
    });
}
