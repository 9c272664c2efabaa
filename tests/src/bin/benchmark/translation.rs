//! AArch64 code that is translated to x86-64, beside the same C compiled for x86-64.

use regraft_tests::folder::Folder;

use crate::measure::best;
use crate::table::Table;

const ROUTINES: [&str; 8] =
    ["checksum", "arithmetic", "wide_multiply", "sort", "walk", "interpret", "polynomial", "shout"];
const FLAGS: &str = "-O2 -g -ffp-contract=off -fno-tree-vectorize";

pub fn rows(table: &mut Table) {
    table.row("translation: aarch64 to x86-64", run_time);
}

fn run_time(folder: &Folder) -> String {
    let library = format!("aarch64-linux-gnu-gcc {FLAGS} -shared -fPIC -Wl,-Bsymbolic");
    folder.compiler(&library, "translation/routines.c", "routines.so").succeed();
    let chosen = ROUTINES.into_iter().flat_map(|name| ["--only", name]);
    folder.run("regraft translate routines.so --to x86-64 -o translated.o --assume-scalars").args(chosen).succeed();
    folder.compiler(&format!("gcc {FLAGS} -c"), "translation/routines.c", "native.o").succeed();
    for kind in ["native", "translated"] {
        folder.compiler(&format!("gcc -O2 {kind}.o"), "translation/timing.c", kind).succeed();
    }
    let ratios = ROUTINES.map(|name| {
        let run = |program| folder.run(program).arg(name);
        assert_eq!(run("./native").text(), run("./translated").text());
        let [native, translated] = best(5, ["./native", "./translated"], run);
        translated.cpu_seconds / native.cpu_seconds
    });
    let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
    let each: Vec<_> = ROUTINES.iter().zip(ratios).map(|(name, ratio)| format!("{name} {ratio:.2}")).collect();
    format!("{mean:.2}x of native code (geometric mean of {})", each.join(", "))
}
