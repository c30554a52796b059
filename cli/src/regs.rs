//! `npu regs`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};
use uapi::hw::*;

use crate::{Common, output};

#[derive(Clone, Copy)]
enum Meaning {
    Text,
    Version,
    Number,
    /// The bits' names, and what it means if none is set.
    Bits(&'static [(u32, &'static str)], &'static str),
    Raw,
}

const FEATURES: Meaning = Meaning::Bits(
    &[
        (FEATURE_F32, "f32"),
        (FEATURE_BF16, "bf16"),
        (FEATURE_GEMMINI, "gemmini"),
        (FEATURE_EMULATED, "emulated"),
    ],
    "none",
);
const STATUS: Meaning = Meaning::Bits(&[(STATUS_BUSY, "busy"), (STATUS_ERROR, "error")], "idle");
const INTERRUPTS: Meaning = Meaning::Bits(&[(IRQ_EVENT, "event")], "none");

/// All that can be read.
const REGISTERS: &[(u32, &str, Meaning)] = &[
    (REG_IDENTITY, "IDENTITY", Meaning::Text),
    (REG_VERSION, "VERSION", Meaning::Version),
    (REG_FEATURES, "FEATURES", FEATURES),
    (REG_DMA_BITS, "DMA_BITS", Meaning::Number),
    (REG_CONTEXTS, "CONTEXTS", Meaning::Number),
    (REG_QUEUES, "QUEUES", Meaning::Number),
    (REG_CLUSTERS, "CLUSTERS", Meaning::Number),
    (REG_CORES, "CORES", Meaning::Number),
    (REG_WARPS, "WARPS", Meaning::Number),
    (REG_LANES, "LANES", Meaning::Number),
    (REG_REGISTERS, "REGISTERS", Meaning::Number),
    (REG_SHARED_BYTES, "SHARED_BYTES", Meaning::Number),
    (REG_STATUS, "STATUS", STATUS),
    (REG_SCRATCH, "SCRATCH", Meaning::Raw),
    (REG_IRQ_STATUS, "IRQ_STATUS", INTERRUPTS),
    (REG_IRQ_ENABLE, "IRQ_ENABLE", INTERRUPTS),
    (REG_CONTEXT_TABLE_LO, "CONTEXT_TABLE_LO", Meaning::Raw),
    (REG_CONTEXT_TABLE_HI, "CONTEXT_TABLE_HI", Meaning::Raw),
    (REG_COUNT_DOORBELLS, "COUNT_DOORBELLS", Meaning::Number),
    (REG_COUNT_INTERRUPTS, "COUNT_INTERRUPTS", Meaning::Number),
    (REG_COUNT_DISPATCHES, "COUNT_DISPATCHES", Meaning::Number),
    (REG_COUNT_FAULTS, "COUNT_FAULTS", Meaning::Number),
];

impl Meaning {
    fn decode(self, value: u32) -> String {
        match self {
            Self::Text => value.to_le_bytes().escape_ascii().to_string(),
            Self::Version => format!("{}.{}", value >> 16, value & 0xffff),
            Self::Number => value.to_string(),
            Self::Bits(_, none) if value == 0 => none.to_owned(),
            Self::Bits(names, _) => {
                let set = (0..u32::BITS).filter(|bit| value & (1 << bit) != 0);
                let name = |bit: u32| match names.iter().find(|(mask, _)| *mask == 1 << bit) {
                    Some((_, name)) => (*name).to_owned(),
                    None => format!("bit {bit}"),
                };
                set.map(name).collect::<Vec<_>>().join(", ")
            }
            Self::Raw => String::new(),
        }
    }
}

pub fn main(common: &Common) -> Result<ExitCode> {
    let device = common.open()?;
    let mut rows = Vec::new();
    for &(offset, name, meaning) in REGISTERS {
        let value = device.read_register(offset)?;
        rows.push((offset, name, value, meaning.decode(value)));
    }

    if common.json {
        let registers = rows.into_iter().map(|(offset, name, value, meaning)| {
            json!({ "offset": offset, "name": name, "value": value, "meaning": meaning })
        });
        output::json(
            &json!({ "device": device.uri(), "registers": registers.collect::<Value>() }),
        )?;
    } else {
        let rows = rows.into_iter().map(|(offset, name, value, meaning)| {
            format!("{offset:#05x}  {name:<17} {value:#010x}  {meaning}").trim_end().to_owned()
        });
        output::lines([output::device_name(&device)].into_iter().chain(rows))?;
    }
    Ok(ExitCode::SUCCESS)
}
