//! `regraft translate`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use regraft::Architecture;
use regraft::numbers::quantity;

use super::{Phases, UsageError, console, inputs};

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
    #[arg(long, value_name = "SIGNATURE")]
    signature: Vec<String>,
    /// Vouch that what has no signature passes only integers, pointers and floats
    #[arg(long)]
    assume_scalars: bool,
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
    let program = arguments.inputs.open(file, phases)?;
    let component = program.main_component();
    for signature in &arguments.signature {
        component.set_signature(signature).map_err(|error| UsageError(format!("--signature: {error}")))?;
    }
    if arguments.assume_scalars {
        component.assume_scalars();
    }
    if arguments.relax_memory_order {
        component.relax_memory_order();
    }
    // A compiler's copy has a convention of its own, and is translated if something calls it.
    let is_wanted = |procedure: &regraft::Procedure<'_>| !arguments.inputs.implies(procedure);
    let mut procedures: Vec<_> = component.procedures().collect();
    if procedures.iter().any(is_wanted) {
        procedures.retain(is_wanted);
    }
    procedures.iter().for_each(|procedure| procedure.set_architecture(target));
    let object = phases.run("translate", || component.object(&procedures))?;
    phases.run("write", || object.write(output)).with_context(|| format!("cannot write {}", output.display()))?;
    object.warnings().iter().for_each(|warning| console::warn(warning));
    let (procedures, imports) =
        (quantity(object.procedure_count(), "procedure"), quantity(object.imports().len(), "import"));
    console::note(&format!("{}: translated {procedures} to {target}, with {imports}", output.display()));
    Ok(())
}
