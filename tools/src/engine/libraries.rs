//! Finding the libraries of an ELF file, to learn what they do and which versions their symbols have.
//!
//! An added import is bound as a linker would bind it: to the default version in the library that was named.
//! A reference without a version gets a library's oldest one, and the loader takes the first file that has the name.

use std::path::{Path, PathBuf};

use regraft_ir::{NeededVersion, ProcessTraits};
use regraft_reader::{DynamicTables, FileBytes, split_version};
use rustc_hash::FxHashSet;

use crate::error::{Error, Result};

/// The file that imports.
pub(crate) struct Importer<'a> {
    pub path: &'a Path,
    pub tables: DynamicTables<'a>,
}

impl Importer<'_> {
    /// Looks where the loader would, and where cross compilers keep their libraries.
    fn find(&self, library: &str) -> Option<(PathBuf, FileBytes)> {
        let origin = std::path::absolute(self.path).ok()?.with_file_name("").display().to_string();
        let expand = |text: &str| PathBuf::from(text.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
        let system = self.tables.architecture.idioms().multiarch_name;
        let mut folders = Vec::from_iter(self.tables.search_path().map(expand));
        folders.extend(std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths));
        for root in ["/usr/local", "/", "/usr"].map(Path::new) {
            let lib = root.join("lib");
            folders.extend([lib.join(system), root.join("lib64"), lib, root.join(system).join("lib")]);
        }
        let paths = match library.contains('/') {
            true => vec![expand(library)],
            false => folders.iter().map(|folder| folder.join(library)).collect(),
        };
        let suits =
            |file: &FileBytes| DynamicTables::parse(file).is_some_and(|it| it.architecture == self.tables.architecture);
        let open = |path: PathBuf| regraft_reader::open_with_build_id(&path).ok().map(|(file, _)| (path, file));
        paths.into_iter().filter_map(open).find(|(_, file)| suits(file))
    }

    /// Adds what the libraries of `user`, and theirs, may do to the process.
    pub fn add_traits(&self, user: &Importer<'_>, seen: &mut FxHashSet<String>, traits: &mut ProcessTraits) {
        // A C library acts only for its callers.
        for name in user.tables.needed_libraries().filter(|name| !name.starts_with("libc.")) {
            if !seen.insert(name.to_owned()) {
                continue;
            }
            let found = user.find(name).or_else(|| self.find(name));
            traits.has_unseen_library |= found.is_none();
            let Some((path, file)) = found else { continue };
            if let Some(tables) = DynamicTables::parse(&file) {
                self.add_traits(&Importer { path: &path, tables }, seen, traits);
            }
            traits.include(regraft_reader::process_traits_of_library(file));
        }
    }

    /// The version to ask for, unless the symbol has none.
    pub fn version(&self, library: &str, symbol: &str) -> Result<Option<NeededVersion>> {
        let (name, stated) = split_version(symbol);
        let refused = |why: String| Error::invalid(format!("cannot import '{symbol}' from {library}: {why}"));
        let (provider, version) = match self.find(library) {
            Some((_, file)) => definition(library, &file, symbol)
                .or_else(|| self.definition_in_dependency(&file, symbol))
                .ok_or_else(|| Error::not_found(format!("{library} does not export '{symbol}'")))?,
            None if stated.is_none()
                && (library.contains(".so.") || self.tables.versioned_libraries().any(|it| it == library)) =>
            {
                return Err(refused(format!(
                    "the library was not found, so its version is not known; add its folder to LD_LIBRARY_PATH, or \
                     write '{name}@VERSION'"
                )));
            }
            None => (library.to_owned(), stated.map(str::to_owned)),
        };

        if version.is_some() && provider.contains('$') {
            return Err(refused("a library with versions needs a soname to be found through $ORIGIN".to_owned()));
        }

        // Only a version can lead the loader past a file that comes earlier.
        let mut is_only_choice = false;
        let mut check = |rival: &str, tables: &DynamicTables<'_>| {
            for found in tables.definitions().filter(|it| it.name == name) {
                if version.is_none() || found.version == version.as_deref() {
                    return Err(refused(format!("the loader would bind it to the one in {rival}")));
                }
                is_only_choice |= found.version.is_none();
            }
            Ok(())
        };
        if self.tables.soname() != Some(&provider) {
            check(&self.path.display().to_string(), &self.tables)?;
        }
        let is_provider = |needed: &str| [&*provider, library].iter().any(|it| Path::new(it).ends_with(needed));
        for earlier in self.tables.needed_libraries().take_while(|&needed| !is_provider(needed)) {
            if let Some(tables) = self.find(earlier).as_ref().and_then(|(_, file)| DynamicTables::parse(file)) {
                check(earlier, &tables)?;
            }
        }
        Ok(version.map(|name| NeededVersion { library: provider.into(), name: name.into(), is_only_choice }))
    }

    /// Much of `libpthread.so.0` has moved to the C library, for one.
    fn definition_in_dependency(&self, file: &[u8], symbol: &str) -> Option<(String, Option<String>)> {
        DynamicTables::parse(file)?.needed_libraries().find_map(|it| definition(it, &self.find(it)?.1, symbol))
    }
}

/// The name that the loader will know the library by, and the symbol's version there.
fn definition(library: &str, file: &[u8], symbol: &str) -> Option<(String, Option<String>)> {
    let tables = DynamicTables::parse(file)?;
    // The loader expands `$ORIGIN` in what a file needs, but not in where a version comes from.
    let known_as = tables.soname().filter(|_| library.contains('$')).unwrap_or(library);
    Some((known_as.to_owned(), tables.definition(symbol)?.version.map(str::to_owned)))
}
