//! Translating procedures to the other instruction set, with the signatures that are known or were stated.

use std::collections::BTreeSet;

use regraft_ir::analysis::results;
use regraft_ir::{Architecture, ProcedureId};
use regraft_writer::{Request, TranslateError, Translation};
use rustc_hash::FxHashSet;

use super::{ComponentState, Setup, signature};
use crate::error::{Error, ErrorKind, Result, bail};

impl ComponentState {
    /// A component is written for one processor.
    pub fn check_architectures(&self) -> Result<()> {
        let Some((&(id, _), other)) = self.architectures.iter().min_by_key(|&(&place, _)| place) else {
            return Ok(());
        };
        let component = &self.input.component;
        let (name, path, own) = (self.name(id), component.path.display(), component.architecture);
        bail!(Invalid, "'{name}' has blocks for {other}, which cannot run in {path} with its code for {own}")
    }

    pub fn translate(&self, procedures: Vec<ProcedureId>, target: Architecture, setup: &Setup) -> Result<Translation> {
        let stated = &self.translation;
        let mut request = Request {
            procedures,
            signatures: signature::from_debug_information(&self.input, &setup.read_options),
            import_signatures: stated.import_signatures.clone(),
            probes: None,
            ..*stated
        };
        for id in &request.procedures {
            if let Some(signature) = request.signatures.get_mut(id)
                && results::returns_floats_as_integer(&self.input.component, *id, signature)
            {
                signature.result = Some(regraft_reader::FOREIGN_TYPE);
            }
        }
        request.signatures.extend(stated.signatures.clone());
        let translation = regraft_writer::translate(&self.input.component, target, &request);
        let translation = translation.map_err(|error| self.untranslatable(error))?;
        let (unknown, pointer_callers) = self.guessed(&translation);
        let lack = match (unknown.is_empty(), pointer_callers.is_empty()) {
            _ if stated.assumes_scalars => return Ok(translation),
            (true, true) => return Ok(translation),
            (false, _) => format!("no signature is known for {}; state each with --signature, or", unknown.join(", ")),
            (true, false) => format!("calls through pointers have no signature in {};", pointer_callers.join(", ")),
        };
        bail!(
            Untranslatable,
            "cannot translate {}: code does not show whether it passes structures, and {lack} give --assume-scalars if \
             only integers, pointers and floats are passed",
            self.input.component.path.display()
        )
    }

    /// A relocatable file that exports the translations of `procedures` under their names.
    pub fn write_object(&self, procedures: &[ProcedureId], translation: &Translation) -> Result<Vec<u8>> {
        let (mut exports, mut taken) = (Vec::new(), FxHashSet::default());
        for (&id, &entry) in procedures.iter().zip(&translation.entries) {
            let procedure = self.procedure(id);
            for name in procedure.aliases.iter().map(ToString::to_string).chain([procedure.raw_name().into_owned()]) {
                // Static procedures of different source files may share a name.
                let is_first = taken.insert(name.clone());
                exports.push((entry, if is_first { name } else { format!("{name}.{:x}", procedure.address.0) }));
            }
        }
        regraft_writer::write_object(translation, &exports).map_err(|error| Error::wrap(ErrorKind::Write, error))
    }

    /// The procedures and imports that have no signature, and the procedures that call through pointers.
    fn guessed(&self, Translation { guesses, .. }: &Translation) -> (Vec<String>, Vec<String>) {
        let names = |ids: &BTreeSet<ProcedureId>| Vec::from_iter(ids.iter().map(|&id| self.name(id)));
        let imports = guesses.imports.iter().map(ToString::to_string);
        (names(&guesses.entered).into_iter().chain(imports).collect(), names(&guesses.pointer_callers))
    }

    /// Where a translation is right only if nothing but scalars is passed, in sentences.
    pub fn assumptions(&self, translation: &Translation) -> Vec<String> {
        let (unknown, pointer_callers) = self.guessed(translation);
        let warning = |subject: &str, names: Vec<String>| {
            let assumed =
                "the translation is right only if they take and give nothing but integers, pointers and floats";
            (!names.is_empty()).then(|| format!("{subject}, so {assumed}: {}", names.join(", ")))
        };
        let pointers = warning("calls through pointers in these have no signature", pointer_callers);
        warning("no signature is known or stated for these", unknown).into_iter().chain(pointers).collect()
    }

    pub fn untranslatable(&self, error: TranslateError) -> Error {
        let attempt = format!("cannot translate {}", self.input.component.path.display());
        Error::wrap(ErrorKind::Untranslatable, error).during(attempt)
    }
}
