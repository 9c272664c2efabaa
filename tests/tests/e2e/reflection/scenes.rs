//! The shell scripts of `programs/reflection/scenes/`. Each one's `#>` lines are the output that it must have.

use std::fs;

use regraft_tests::architecture::Architecture;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::{claims, product, sources, virtual_machine};

claims![on_aarch64, on_the_host: scenes(["anywhere", "host"])];

struct Scene {
    name: String,
    script: String,
}

impl std::fmt::Display for Scene {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

fn scenes(places: [&str; 2]) -> Vec<Scene> {
    let folders = places.map(|place| fs::read_dir(sources::program("reflection/scenes").join(place)).unwrap());
    let mut paths: Vec<_> = folders.into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let steps = fs::read_to_string(sources::program("reflection/steps.sh")).unwrap();
    let scene = |path: std::path::PathBuf| Scene {
        name: path.file_stem().unwrap().display().to_string(),
        script: steps.clone() + &fs::read_to_string(path).unwrap(),
    };
    paths.into_iter().map(scene).collect()
}

impl Scene {
    fn complaint(&self, output: &str) -> Option<String> {
        let expected: Vec<_> = self.script.lines().filter_map(|line| line.strip_prefix("#> ")).collect();
        let is_right = !expected.is_empty() && output.lines().eq(expected.iter().copied());
        (!is_right).then(|| format!("{self} should print\n{}\nbut printed\n{output}", expected.join("\n")))
    }
}

fn compile(folder: &Folder, architecture: Architecture, needs_leaky: bool) {
    let programs = [("gcc -O1", "mirror", "c"), ("gcc -O0", "confine", "c"), ("g++ -O1", "leaky", "cpp")];
    for (compiler, name, extension) in programs.into_iter().filter(|(_, name, _)| needs_leaky || *name != "leaky") {
        folder.compiler(&architecture.tool(compiler), &format!("reflection/{name}.{extension}"), name).succeed();
    }
}

fn on_the_host(folder: &Folder, scene: Scene) {
    if scene.script.contains("# Needs root") {
        regraft_tests::claim::require_root();
    }
    compile(folder, Architecture::X86_64, scene.script.contains("leaky"));
    folder.write("scene", format!("exec 2>&1\n{}", scene.script));
    let path = format!("{}:/usr/bin:/bin", product::binary().parent().unwrap().display());
    let output = folder.run("busybox sh scene").env("PATH", path).attempt().text();
    scene.complaint(&output).inspect(|complaint| panic!("{complaint}"));
}

/// The scenes that change the kernel's settings run only here.
fn on_aarch64(folder: &Folder) {
    compile(folder, Architecture::AARCH64, true);
    let scenes = scenes(["anywhere", "machine"]);
    scenes.iter().for_each(|scene| folder.write(&scene.name, &scene.script));
    let commands: Vec<_> = scenes.iter().map(|scene| format!("sh {scene}")).collect();
    let endings = virtual_machine::run_with(&[product::aarch64_binary()], Cpu::Max, folder, &commands);
    let complaints: Vec<_> =
        scenes.iter().zip(endings).filter_map(|(scene, ending)| scene.complaint(&ending.output)).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));

    // The host reads both kinds of core, though they are of another instruction set.
    for core in ["before.core", "kernel.core"] {
        assert_eq!(super::list(&super::query(folder, &format!("regraft leaks {core}")), "leaks").len(), 106);
    }
    let notes = folder.run("eu-readelf --notes before.core").text();
    assert!(["PRSTATUS", "FPREGSET", "ARM_TLS", "FILE"].iter().all(|note| notes.contains(note)), "{notes}");
    folder.run("regraft resume before.core").attempt().assert_refused(1, &["aarch64", "x86-64"]);
}
