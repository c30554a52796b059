//! `npu disasm`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use muon::{Instruction, Symbol, Symbols};
use serde_json::{Value, json};

use crate::{Common, input, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// An ELF file from `npu cc` or from Radiance's toolchain
    file: PathBuf,
}

pub fn main(common: &Common, arguments: &Arguments) -> Result<ExitCode> {
    let (_, image) = input::read_program(&arguments.file)?;
    let words =
        image.segments.iter().filter(|segment| segment.is_code).flat_map(|segment| segment.words());
    let labels = |address| image.symbols.at(address).iter().map(|symbol| symbol.name.as_str());
    let variables = image.symbols.variables();

    if common.json {
        // One element at a time, since a large program would not fit in memory as a JSON tree.
        let elements = words.enumerate().map(|(index, (address, word))| {
            let element = json!({
                "address": address,
                "word": format!("{word:#018x}"),
                "labels": labels(address).collect::<Vec<_>>(),
                "text": Instruction::decode(word).map(|instruction| instruction.at(address).to_string()),
            });
            format!("{} {element}", if index == 0 { ' ' } else { ',' })
        });
        let variables = variables.map(|Symbol { name, address, size, .. }| {
            json!({ "name": name, "address": address, "size": size })
        });
        let open =
            format!("{{\"variables\": {}, \"instructions\": [", variables.collect::<Value>());
        let close = "]}".to_owned();
        output::lines([open].into_iter().chain(elements).chain([close]))?;
    } else {
        output::lines(words.flat_map(|(address, word)| {
            let line =
                format!("  {address:08x}  {word:016x}  {}", text(address, word, &image.symbols));
            labels(address).map(|label| format!("{label}:")).chain([line])
        }))?;
        output::lines(variables.map(|Symbol { name, address, size, .. }| {
            format!("variable {name} at {address:#x}+{size}")
        }))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn text(address: u32, word: u64, symbols: &Symbols) -> String {
    let Some(instruction) = Instruction::decode(word) else {
        return "(illegal)".to_owned();
    };
    match instruction.target(address).and_then(|target| symbols.describe(target)) {
        Some(symbol) => format!("{} <{symbol}>", instruction.at(address)),
        None => instruction.at(address).to_string(),
    }
}
