//! What ran of each source file.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};

use regraft::names::demangle;
use regraft::profile::{BlockFunction, Function, ProcedureProfile, Profile};
use rustc_hash::FxHashSet;

/// What compilers append to the symbol of a copy that takes some of a function's calls.
const COPIES: [&str; 5] = [".constprop.", ".isra.", ".lto_priv.", ".llvm.", ".localalias"];
/// What they append to the symbol of a piece that only the function itself enters.
const PIECES: [&str; 4] = [".cold", ".part.", ".__part.", ".eh"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FunctionKey {
    pub line: u32,
    pub name: String,
}

#[derive(Default)]
pub struct File {
    pub functions: BTreeMap<FunctionKey, u64>,
    pub lines: BTreeMap<u32, u64>,
    /// By line: how often each of its branches went either way, if it ran.
    pub branches: BTreeMap<u32, Vec<Option<[u64; 2]>>>,
}

struct Files<'a> {
    component: &'a Profile,
    files: BTreeMap<String, File>,
    /// The plain form of each path that has been seen.
    paths: HashMap<&'a str, String>,
    /// Whether any code of a function ran, and the names that its procedures are listed under.
    functions: HashMap<&'a Function, (bool, Vec<String>)>,
    /// The lines and functions that also have code without counts. They may have run there, so none is listed with 0.
    unseen_lines: FxHashSet<(&'a str, u32)>,
    unseen_functions: FxHashSet<&'a Function>,
}

/// The source files of a component, by path.
pub fn of(component: &Profile) -> BTreeMap<String, File> {
    let counted = component.procedures.iter().filter(|procedure| procedure.skipped.is_none());
    let blocks: FxHashSet<_> = counted.clone().flat_map(|it| &it.blocks).map(|block| block.address).collect();
    let unseen_functions = component.lines.functions().iter().filter(|it| !blocks.contains(&it.block));
    let unseen_functions: FxHashSet<_> = unseen_functions.map(|it| &*it.function).collect();
    let unseen_runs = component.lines.runs().iter().filter(|run| !blocks.contains(&run.block));
    let mut unseen_lines: FxHashSet<_> = unseen_runs.map(|run| (&*run.file, run.line)).collect();
    unseen_lines.extend(unseen_functions.iter().map(|function| (&*function.file, function.line)));
    let (files, paths, functions) = Default::default();
    let mut files = Files { component, files, paths, functions, unseen_lines, unseen_functions };
    for procedure in counted {
        files.add_lines(procedure);
        files.add_functions(procedure);
    }
    files.finish()
}

impl<'a> Files<'a> {
    fn file(&mut self, path: &'a str) -> &mut File {
        let path = self.paths.entry(path).or_insert_with(|| plain_path(path));
        if !self.files.contains_key(path) {
            self.files.insert(path.clone(), File::default());
        }
        self.files.get_mut(path).expect("it was just added")
    }

    fn sum(&self) -> fn(&mut u64, u64) {
        match self.component.is_coverage {
            true => |total, count| *total = count.max(*total),
            false => |total, count| *total = total.saturating_add(count),
        }
    }

    fn add_lines(&mut self, procedure: &ProcedureProfile) {
        let (source, add) = (&self.component.lines, self.sum());
        // A line ran as often as its busiest block, in each procedure that has a copy of it.
        let mut lines: BTreeMap<(&str, u32), u64> = BTreeMap::new();
        for block in &procedure.blocks {
            let is_unseen = |it: &BlockFunction| it.function.line != 0 && self.unseen_functions.contains(&*it.function);
            let is_doubtful = block.count.get() == 0 && source.functions_in(block.address).iter().any(is_unseen);
            for run in source.runs_in(block.address).iter().filter(|_| !is_doubtful) {
                let count = lines.entry((&run.file, run.line)).or_default();
                *count = block.count.get().max(*count);
            }
        }
        for ((path, line), count) in lines {
            if count != 0 || !self.unseen_lines.contains(&(path, line)) {
                add(self.file(path).lines.entry(line).or_default(), count);
            }
        }
        for branch in &procedure.branches {
            if let Some(last) = source.runs_in(branch.block).last() {
                let ways = Some(branch.ways.map(|way| way.get())).filter(|&ways| ways != [0, 0]);
                self.file(&last.file).branches.entry(last.line).or_default().push(ways);
            }
        }
    }

    fn add_functions(&mut self, procedure: &ProcedureProfile) {
        let (source, add) = (&self.component.lines, self.sum());
        for block in &procedure.blocks {
            for used in source.functions_in(block.address).iter().filter(|used| used.is_inlined) {
                self.functions.entry(&used.function).or_default().0 |= block.count.get() != 0;
            }
        }
        let symbol = procedure.symbol.as_deref().map_or_else(|| procedure.name(), Into::into);
        let is_piece = PIECES.iter().any(|suffix| symbol.contains(suffix));
        let name =
            &symbol[..PIECES.iter().chain(&COPIES).filter_map(|it| symbol.find(it)).min().unwrap_or(symbol.len())];
        // A process may have been in the procedure since before the tool came.
        let has_run = procedure.blocks.iter().any(|block| block.count.get() != 0);
        let calls = if is_piece { 0 } else { procedure.entries.get() };
        let own = source.functions_in(procedure.address).iter().find(|used| !used.is_inlined);
        let (path, line, name, calls) = match (own.map(|own| &*own.function), source.runs_in(procedure.address)) {
            (Some(function), _) => {
                let alias = |wanted: &str| procedure.aliases.iter().map(|alias| &**alias).find(|&it| it == wanted);
                let name = match procedure.symbol {
                    Some(_) => alias(&function.name).or_else(|| alias(&base_variant(name, '1')?)).unwrap_or(name),
                    None => &function.name,
                };
                let (ran, names) = self.functions.entry(function).or_default();
                *ran |= has_run;
                names.push(name.to_owned());
                (&function.file, function.line, name, calls)
            }
            (None, [first, ..]) if !is_piece => (&first.file, first.line, name, calls.max(has_run.into())),
            (None, _) => return,
        };
        if line != 0 {
            add(self.file(path).functions.entry(FunctionKey { line, name: name.to_owned() }).or_default(), calls);
        }
    }

    fn finish(mut self) -> BTreeMap<String, File> {
        let (functions, add) = (std::mem::take(&mut self.functions), self.sum());
        for (function, (has_run, mut names)) in functions.into_iter().filter(|(function, _)| function.line != 0) {
            let is_doubtful = !has_run && self.unseen_functions.contains(function);
            let file = self.file(&function.file);
            if is_doubtful {
                let keys = names.into_iter().map(|name| FunctionKey { line: function.line, name });
                keys.for_each(|key| _ = file.functions.remove(&key));
                continue;
            }
            if names.is_empty() {
                names.push(base_variant(&function.name, '4').unwrap_or_else(|| function.name.to_string()));
            }
            let keys = Vec::from_iter(names.into_iter().map(|name| FunctionKey { line: function.line, name }));
            keys.iter().for_each(|key| _ = file.functions.entry(key.clone()).or_default());
            // Inlined calls are not counted. Where functions share a plain name, the first stands for them.
            if has_run && keys.iter().all(|key| file.functions[key] == 0) {
                file.functions.insert(keys[0].clone(), 1);
            }
        }
        // The line that names a function may have no instruction, or only those of an exception's way out.
        let unseen = self.unseen_lines.iter().filter_map(|&(path, line)| Some((self.paths.get(path)?, line)));
        let unseen: FxHashSet<_> = unseen.collect();
        for (path, File { functions, lines, .. }) in &mut self.files {
            let mut calls = BTreeMap::new();
            functions.iter().for_each(|(key, &count)| add(calls.entry(key.line).or_default(), count));
            for (line, calls) in
                calls.into_iter().filter(|&(line, calls)| calls != 0 || !unseen.contains(&(path, line)))
            {
                let count = lines.entry(line).or_default();
                *count = if *count == 0 { calls } else { *count };
            }
        }
        // No file has a name such as `<built-in>`.
        self.files.retain(|path, _| !path.ends_with('>'));
        self.files
    }
}

/// A constructor or destructor has several symbols, which differ in a digit. gcov knows it by the one with 2.
fn base_variant(symbol: &str, digit: char) -> Option<String> {
    let places = symbol.match_indices(digit).map(|(at, _)| at).filter(|&at| symbol[..at].ends_with(['C', 'D']));
    let mut variants = places.rev().take(4).map(|at| format!("{}2{}", &symbol[..at], &symbol[at + 1..]));
    variants.find(|variant| demangle(variant) == demangle(symbol))
}

/// Without `.` and `..`, so that a file has one record however it was included.
fn plain_path(path: &str) -> String {
    let mut plain = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => {
                // The way up from a link starts where the link leads.
                if plain.is_absolute() && plain.is_symlink() {
                    plain = plain.canonicalize().unwrap_or(plain);
                }
                plain.pop();
            }
            _ => plain.push(part),
        }
    }
    plain.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_has_one_spelling() {
        let paths = ["/no/such/src/../include/./a.h", "./a.c", "../../a.c", "C:\\a\\b.c"].map(super::plain_path);
        assert_eq!(paths, ["/no/such/include/a.h", "a.c", "../../a.c", "C:\\a\\b.c"]);
    }
}
