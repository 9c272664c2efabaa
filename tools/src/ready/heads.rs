//! How the notes of `cover` and `trace` start a procedure: with its symbols, its address, and why it was skipped.

use regraft::note::{Reader, Writer};
use regraft::profile::ProcedureProfile;
use regraft::{Address, Procedure};

pub fn write(note: &mut Writer, procedure: Procedure<'_>) {
    note.list(procedure.symbols(), |note, symbol| note.text(&symbol));
    note.unsigned(procedure.address().unwrap_or_default().0);
    note.text(&procedure.obstacle().unwrap_or_default());
}

/// The procedure has no counts yet.
pub fn read(note: &mut Reader<'_>) -> Option<ProcedureProfile> {
    let mut procedure = ProcedureProfile::default();
    let mut symbols = note.list(|note| note.text().map(Box::from))?.into_iter();
    procedure.symbol = symbols.next();
    procedure.aliases = symbols.collect();
    procedure.address = Address(note.unsigned()?);
    procedure.skipped = Some(note.text()?).filter(|reason| !reason.is_empty()).map(str::to_owned);
    Some(procedure)
}
