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
    Power,
    Job,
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
    (REG_POWER, "POWER", Meaning::Power),
    (REG_JOB_CORES, "JOB_CORES", Meaning::Job),
    (REG_JOB_COPY, "JOB_COPY", Meaning::Job),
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
            Self::Power => match value {
                POWER_ACTIVE => "active",
                POWER_IDLE => "idle",
                POWER_DRAINING => "draining",
                POWER_OFF => "off",
                _ => "unknown",
            }
            .to_owned(),
            Self::Job if value & JOB_RUNNING == 0 => "idle".to_owned(),
            Self::Job => format!("context {}", value & JOB_CONTEXT_MASK),
            Self::Raw => String::new(),
        }
    }
}

/// The values of all that can be read.
pub struct Snapshot(Vec<u32>);

impl Snapshot {
    pub fn take<E>(mut read: impl FnMut(u32) -> Result<u32, E>) -> Result<Self, E> {
        REGISTERS.iter().map(|&(offset, ..)| read(offset)).collect::<Result<_, E>>().map(Self)
    }

    pub fn as_json(&self) -> Value {
        let register = |(&(offset, name, meaning), &value): (&(u32, &str, Meaning), &u32)| json!({ "offset": offset, "name": name, "value": value, "meaning": meaning.decode(value) });
        REGISTERS.iter().zip(&self.0).map(register).collect()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        REGISTERS.iter().zip(&self.0).map(|((offset, name, meaning), &value)| {
            format!("{offset:#05x}  {name:<17} {value:#010x}  {}", meaning.decode(value))
                .trim_end()
                .to_owned()
        })
    }
}

pub fn main(common: &Common) -> Result<ExitCode> {
    let device = common.open()?;
    let registers = Snapshot::take(|offset| device.read_register(offset))?;
    if common.json {
        output::json(&json!({ "device": device.uri(), "registers": registers.as_json() }))?;
    } else {
        output::lines([output::device_name(&device)].into_iter().chain(registers.lines()))?;
    }
    Ok(ExitCode::SUCCESS)
}
