//! The procedures and source lines of frames.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use regraft_ir::{Address, Span};

use super::RawFrame;
use super::space::File;
use crate::process::diagnose::Frame;
use crate::text::names::{demangle, procedure_name};

/// Tells files apart, for as long as the raw frames keep them alive.
type FileKey = usize;

#[derive(Clone, Default)]
struct Scope {
    procedure: Option<String>,
    line: Option<(String, u32)>,
}

/// For each address, what is inlined there and then the procedure itself.
pub struct Names(HashMap<FileKey, HashMap<Address, Vec<Scope>>>);

fn key(file: &Arc<File>) -> FileKey {
    Arc::as_ptr(file).addr()
}

impl Names {
    pub fn of<'a>(stack: impl IntoIterator<Item = &'a RawFrame>) -> Self {
        let mut wanted = HashMap::<FileKey, (&File, BTreeSet<Address>)>::new();
        for (file, address) in stack.into_iter().filter_map(|raw| raw.code.as_ref()) {
            wanted.entry(key(file)).or_insert_with(|| (file, BTreeSet::new())).1.insert(*address);
        }
        let mut files = Vec::from_iter(wanted.into_iter().map(|(key, wanted)| (key, wanted, HashMap::new())));
        rayon::scope(|scope| {
            for (_, (file, addresses), named) in &mut files {
                scope.spawn(move |_| *named = name_all(file, &Vec::from_iter(addresses.iter().copied())));
            }
        });
        Self(files.into_iter().map(|(key, _, named)| (key, named)).collect())
    }

    pub fn frames(&self, stack: &[RawFrame]) -> Vec<Frame> {
        let (mut frames, unknown) = (Vec::new(), vec![Scope::default()]);
        for raw in stack {
            let code = raw.code.as_ref();
            let scopes = code.and_then(|(file, address)| self.0.get(&key(file))?.get(address)).unwrap_or(&unknown);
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
fn name_all(file: &File, addresses: &[Address]) -> HashMap<Address, Vec<Scope>> {
    let Some(code) = &file.code else { return HashMap::new() };
    let symbol = |&address: &Address| code.symbol_at(address).map(|named| demangle(&named.symbol).into_owned());
    let (mut all, symbols) =
        rayon::join(|| described(file, addresses), || addresses.iter().map(symbol).collect::<Vec<_>>());
    for (&address, symbol) in addresses.iter().zip(symbols) {
        let scopes = all.entry(address).or_default();
        let mut outermost = scopes.pop().unwrap_or_default();
        // The symbol is the name that other commands know the procedure by.
        let unnamed = || Some(procedure_name(None, code.procedure_start(address)?).into_owned());
        outermost.procedure = symbol.or(outermost.procedure).or_else(unnamed);
        scopes.push(outermost);
    }
    all
}

/// What the debug information says.
fn described(file: &File, addresses: &[Address]) -> HashMap<Address, Vec<Scope>> {
    let Some(lines) = file.lines() else { return HashMap::new() };
    let table = lines.table(addresses.iter().map(|&address| Span::sized(address, 1)));
    let scopes = |address| {
        table.frames_at(address).into_iter().map(|(symbol, line)| Scope {
            procedure: symbol.map(|symbol| demangle(symbol).into_owned()),
            line: line.map(|line| (line.file.to_string(), line.number)),
        })
    };
    addresses.iter().map(|&address| (address, scopes(address).collect())).collect()
}
