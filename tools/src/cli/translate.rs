//! `regraft translate`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use regraft_ir::{Architecture, ProcedureId, Signature};
use regraft_reader::Input;
use regraft_writer::Request;

use super::{Phases, UsageError, console, inputs};
use crate::view::numbers::quantity;
use crate::{output_file, signature};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A program or a library
    file: PathBuf,
    /// The instruction set to write for
    #[arg(long, value_enum, value_name = "ARCH")]
    to: Machine,
    /// The relocatable object to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// State what a procedure or an import takes and gives, as in `scale({f32, f32}, i16) -> f64`
    #[arg(long, value_name = "SIGNATURE", value_parser = signature::parse)]
    signature: Vec<(String, Signature)>,
    /// Drop the fences that keep x86-64's order of plain loads and stores, for code that shares no memory
    #[arg(long)]
    relax_memory_order: bool,
    #[command(flatten)]
    inputs: inputs::Arguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Machine {
    #[value(name = "x86-64", alias = "x86_64")]
    X86_64,
    #[value(alias = "arm64")]
    Aarch64,
}

pub fn run(arguments: &Arguments, phases: &mut Phases) -> Result<()> {
    let Arguments { file, output, .. } = arguments;
    let target = match arguments.to {
        Machine::X86_64 => Architecture::X86_64,
        Machine::Aarch64 => Architecture::Aarch64,
    };
    let input = arguments.inputs.read_files(std::slice::from_ref(file), phases)?.remove(0);
    let request = phases.run("choose", || request(arguments, &input))?;
    let failed = || format!("cannot translate {}", file.display());
    let component = &input.component;
    let translation =
        phases.run("translate", || regraft_writer::translate(component, target, &request)).with_context(failed)?;
    let mut exports = Vec::new();
    for (&id, &entry) in request.procedures.iter().zip(&translation.entries) {
        let procedure = &component.procedures[id];
        for name in procedure.aliases.iter().map(|alias| alias.to_string()).chain([procedure.raw_name().into_owned()]) {
            // Static procedures of different source files may share a name.
            let is_taken = exports.iter().any(|(_, other)| *other == name);
            exports.push((entry, if is_taken { format!("{name}.{:x}", procedure.address.0) } else { name }));
        }
    }
    let object = phases.run("link", || regraft_writer::write_object(&translation, &exports)).with_context(failed)?;
    phases
        .run("write", || output_file::write_data(object, output))
        .with_context(|| format!("cannot write {}", output.display()))?;
    console::note(&format!(
        "{}: translated {} to {target}, with {}",
        output.display(),
        quantity(translation.translated, "procedure"),
        quantity(translation.component.imports.len(), "import"),
    ));
    Ok(())
}

fn request(arguments: &Arguments, input: &Input) -> Result<Request> {
    let component = &input.component;
    let procedures: Vec<ProcedureId> = arguments.inputs.choose(component)?;
    let signatures = signature::from_debug_information(input, &arguments.inputs.read_options());
    let mut request =
        Request { procedures, signatures, relaxes_order: arguments.relax_memory_order, ..Request::default() };
    for (name, signature) in &arguments.signature {
        let is_named = |&id: &ProcedureId| component.procedures[id].raw_name() == *name;
        match component.procedure_named(name).or_else(|| component.procedures.ids().find(is_named)) {
            Some(id) => _ = request.signatures.insert(id, signature.clone()),
            None if component.imports.values().iter().any(|import| *import.name == **name) => {
                request.import_signatures.insert(name.as_str().into(), signature.clone());
            }
            None => bail!(UsageError(format!("--signature: no procedure or import is named {name}"))),
        }
    }
    Ok(request)
}
