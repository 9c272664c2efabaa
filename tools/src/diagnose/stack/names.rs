//! The procedures and source lines of frames.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rayon::prelude::*;
use regraft_ir::Address;
use regraft_reader::LineLookup;
use regraft_reader::stack::CodeFile;

use super::Spot;
use super::space::File;
use crate::diagnose::Frame;
use crate::names::{demangle, procedure_name};

/// Tells files apart, for as long as the spots keep them alive.
type FileKey = usize;

#[derive(Clone, Default)]
struct Scope {
    procedure: Option<String>,
    line: Option<(String, u32)>,
}

/// For each address, what is inlined there and then the procedure itself.
pub struct Names(HashMap<(FileKey, Address), Vec<Scope>>);

fn key(file: &Arc<File>) -> FileKey {
    Arc::as_ptr(file).addr()
}

impl Names {
    pub fn of<'a>(spots: impl IntoIterator<Item = &'a Spot>) -> Self {
        let mut wanted = HashMap::<FileKey, (&CodeFile, BTreeSet<Address>)>::new();
        for (file, address) in spots.into_iter().filter_map(|spot| spot.code.as_ref()) {
            if let Some(code) = &file.code {
                wanted.entry(key(file)).or_insert_with(|| (code, BTreeSet::new())).1.insert(*address);
            }
        }
        let name_all = |(key, (file, addresses)): (FileKey, (&CodeFile, BTreeSet<Address>))| {
            // The first question sorts the symbols, which can go on while the debug sections are unpacked.
            let (lines, _) = rayon::join(|| file.lines(), || file.symbol_at(Address(0)));
            let lookup = lines.as_ref().and_then(|lines| lines.lookup());
            addresses
                .into_iter()
                .map(|address| ((key, address), scopes(file, lookup.as_ref(), address)))
                .collect::<Vec<_>>()
        };
        Self(wanted.into_par_iter().flat_map_iter(name_all).collect())
    }

    pub fn frames(&self, spots: &[Spot]) -> Vec<Frame> {
        let (mut frames, unknown) = (Vec::new(), vec![Scope::default()]);
        for spot in spots {
            let code = spot.code.as_ref();
            let scopes = code.and_then(|(file, address)| self.0.get(&(key(file), *address))).unwrap_or(&unknown);
            frames.extend(scopes.iter().cloned().enumerate().map(|(index, Scope { procedure, line })| {
                let (file, line) = line.unzip();
                Frame {
                    address: spot.address,
procedure: if spot.ends_handler { Some("<signal>".to_owned()) } else { procedure },
component: code.map(|(file, _)| file.path.clone()),
                    file_address: code.map(|(_, address)| address.0.wrapping_add(spot.is_return.into())),
                    file,
                    line,
                    is_inlined: index + 1 < scopes.len(),
                    is_guessed: spot.is_guessed,
                }
            }));
        }
        frames
    }
}

fn scopes(file: &CodeFile, lookup: Option<&LineLookup<'_>>, address: Address) -> Vec<Scope> {
    let described = lookup.into_iter().flat_map(|lookup| lookup.inlined(address)).map(|scope| Scope {
        procedure: scope.symbol.map(|symbol| demangle(&symbol).into_owned()),
        line: scope.line.map(|line| (line.file.to_owned(), line.number)),
    });
    let mut scopes: Vec<Scope> = described.collect();
    // The symbol is the name that other commands know the procedure by.
    let mut outermost = scopes.pop().unwrap_or_default();
    let symbol = file.symbol_at(address).map(|named| demangle(&named.symbol).into_owned());
    let unnamed = || Some(procedure_name(None, file.procedure_start(address)?).into_owned());
    outermost.procedure = symbol.or(outermost.procedure).or_else(unnamed);
    scopes.push(outermost);
    scopes
}
