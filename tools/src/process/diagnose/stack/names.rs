//! The procedures and source lines of frames.

use std::sync::Arc;

use regraft_ir::{Address, Span};

use super::space::File;
use super::{RawFrame, Walk};
use crate::process::diagnose::Frame;
use crate::text::names::{demangle, procedure_name};

#[derive(Clone, Default)]
struct Scope {
    procedure: Option<String>,
    line: Option<(String, u32)>,
}

/// Some addresses of a file in order, and for each what is inlined there and then the procedure itself.
type FileNames = (Arc<File>, Vec<Address>, Vec<Vec<Scope>>);

pub struct Names(Vec<FileNames>);

impl Names {
    pub fn of<'a>(walks: impl Iterator<Item = &'a Walk>) -> Self {
        let mut places = Vec::new();
        walks.for_each(|walk| places.extend(walk.frames.iter().filter_map(|raw| raw.code.as_ref())));
        places.sort_by_cached_key(|(_, address)| address.0);
        places.sort_by_cached_key(|(file, _)| Arc::as_ptr(file).addr() as u64);
        let mut files = Vec::new();
        for alike in places.chunk_by(|one, next| Arc::ptr_eq(&one.0, &next.0)) {
            let addresses = alike.chunk_by(|one, next| one.1 == next.1).map(|same| same[0].1);
            files.push((alike[0].0.clone(), Vec::from_iter(addresses), Vec::new()));
        }
        rayon::scope(|scope| {
            for (file, addresses, named) in &mut files {
                scope.spawn(move |_| *named = name_all(file, addresses));
            }
        });
        Self(files)
    }

    fn scopes(&self, (file, address): &(Arc<File>, Address)) -> Option<&Vec<Scope>> {
        let (_, addresses, named) = self.0.iter().find(|it| Arc::ptr_eq(&it.0, file))?;
        named.get(addresses.binary_search(address).ok()?)
    }

    pub fn frames(&self, stack: &[RawFrame]) -> Vec<Frame> {
        let (mut frames, unknown) = (Vec::new(), vec![Scope::default()]);
        for raw in stack {
            let code = raw.code.as_ref();
            let scopes = code.and_then(|code| self.scopes(code)).unwrap_or(&unknown);
            frames.extend(scopes.iter().cloned().enumerate().map(|(index, Scope { procedure, line })| {
                let (file, line) = line.unzip();
                Frame {
                    address: regraft_injector::ProcessAddress(raw.address),
                    procedure: if raw.ends_handler { Some("<signal>".to_owned()) } else { procedure },
                    component: code.map(|(file, _)| file.path.clone()),
                    file_address: code.map(|(_, address)| *address + raw.is_return.into()),
                    file,
                    line,
                    is_inlined: index + 1 < scopes.len(),
                    is_guessed: raw.is_guessed,
                }
            }));
        }
        frames
    }
}

/// `addresses` are sorted.
fn name_all(file: &File, addresses: &[Address]) -> Vec<Vec<Scope>> {
    let Some(code) = &file.code else { return Vec::new() };
    let symbol = |&address: &Address| code.symbol_at(address).map(|named| demangle(&named.symbol).into_owned());
    let table = || Some(file.lines()?.table(addresses.iter().map(|&address| Span::sized(address, 1))));
    let (table, symbols) = rayon::join(table, || Vec::from_iter(addresses.iter().map(symbol)));
    let name = |(&address, symbol): (&Address, Option<String>)| {
        let described = table.as_ref().map(|table| table.frames_at(address)).unwrap_or_default();
        let mut scopes = Vec::from_iter(described.into_iter().map(|(symbol, line)| Scope {
            procedure: symbol.map(|symbol| demangle(symbol).into_owned()),
            line: line.map(|line| (line.file.to_string(), line.number)),
        }));
        let outermost = scopes.pop().unwrap_or_default();
        // The symbol is the name that other commands know the procedure by.
        let unnamed = || Some(procedure_name(None, code.procedure_start(address)?).into_owned());
        scopes.push(Scope { procedure: symbol.or(outermost.procedure).or_else(unnamed), line: outermost.line });
        scopes
    };
    addresses.iter().zip(symbols).map(name).collect()
}
