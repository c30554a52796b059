//! A warp's registers as translated code sees them: in memory between blocks, and as the host's
//! values within one.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F32X4, I32, I32X4};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Type, Value};
use cranelift_frontend::FunctionBuilder;
use muon::chip::REGISTERS;

use super::lanes::{Lanes, QUARTER, Quarters, once_each};
use crate::cores::float::CANONICAL_NAN;
use crate::cores::translator::block::Class;
use crate::cores::translator::native::{Frame, REGISTER_BYTES};

/// What an instruction leaves in a register.
#[derive(Clone, Copy)]
pub enum Outcome {
    Bits(Quarters),
    /// The same, where the host keeps floating-point numbers.
    Float(Quarters),
    /// A result of the host's arithmetic, whose NaNs are not yet the device's.
    Computed(Quarters),
}

#[derive(Clone, Copy, Default)]
struct Held {
    bits: Option<Quarters>,
    float: Option<Quarters>,
    is_computed: bool,
}

pub struct Registers {
    pub class: Class,
    pub integers: Type,
    pub floats: Type,
    pub frame: Value,
    memory: Value,
    held: [Held; REGISTERS],
}

/// For memory that is certain to be there.
pub fn no_trap() -> MemFlagsData {
    MemFlagsData::new().with_notrap()
}

impl Registers {
    pub fn new(class: Class, frame: Value, memory: Value) -> Self {
        let (integers, floats) = if class == Class::One { (I32, F32) } else { (I32X4, F32X4) };
        Self { class, integers, floats, frame, memory, held: [Held::default(); REGISTERS] }
    }

    /// Those of the next block, which has none in the host's yet.
    pub fn afresh(&self, class: Class) -> Self {
        Self::new(class, self.frame, self.memory)
    }

    pub fn bits(&mut self, code: &mut FunctionBuilder, register: u8) -> Quarters {
        let index = usize::from(register) % REGISTERS;
        let bits = match self.held[index] {
            _ if index == 0 => return [code.constant(self.integers, 0); 4],
            Held { bits: Some(bits), .. } => bits,
            Held { float: Some(float), is_computed, .. } => code.each([float], |code, [float]| {
                if is_computed { canonical(code, float) } else { code.as_bits(float) }
            }),
            // The host has too few registers to hold on to vectors that it can read again.
            _ if self.class != Class::One => return self.read(code, self.integers, index),
            _ => self.read(code, self.integers, index),
        };
        *self.held[index].bits.insert(bits)
    }

    /// Any quiet NaN may stand for the device's, so this is only for arithmetic.
    pub fn float(&mut self, code: &mut FunctionBuilder, register: u8) -> Quarters {
        let index = usize::from(register) % REGISTERS;
        let float = match self.held[index] {
            Held { float: Some(float), .. } => float,
            Held { bits: None, .. } if index != 0 && self.class != Class::One => {
                return self.read(code, self.floats, index);
            }
            Held { bits: None, .. } if index != 0 => self.read(code, self.floats, index),
            _ => {
                let bits = self.bits(code, register);
                code.each([bits], |code, [bits]| code.as_float(bits))
            }
        };
        *self.held[index].float.insert(float)
    }

    /// Its exact bits, in whichever type the host has them.
    pub fn any_form(&mut self, code: &mut FunctionBuilder, register: u8) -> Quarters {
        match self.held[usize::from(register) % REGISTERS] {
            Held { bits: None, float: Some(float), is_computed: false } => float,
            _ => self.bits(code, register),
        }
    }

    /// Memory has to follow only if `is_stored`.
    pub fn write(
        &mut self,
        code: &mut FunctionBuilder,
        register: u8,
        outcome: Outcome,
        is_stored: bool,
    ) {
        let index = usize::from(register) % REGISTERS;
        if index == 0 {
            return;
        }
        let old = (self.class == Class::Partial).then(|| self.bits(code, register));
        self.held[index] = match outcome {
            Outcome::Bits(bits) => Held { bits: Some(bits), ..Held::default() },
            Outcome::Float(float) => Held { float: Some(float), ..Held::default() },
            Outcome::Computed(float) => Held { bits: None, float: Some(float), is_computed: true },
        };
        if let Some(old) = old {
            let inputs = [self.active(code), self.bits(code, register), old];
            let bits = code.each(inputs, |code, [active, new, old]| code.choose(active, new, old));
            self.held[index] = Held { bits: Some(bits), ..Held::default() };
        }
        if is_stored {
            let value = self.any_form(code, register);
            self.store(code, value, self.memory, index * REGISTER_BYTES);
        }
    }

    /// For [`Class::Partial`]: all ones in the active lanes.
    pub fn active(&self, code: &mut FunctionBuilder) -> Quarters {
        self.load(code, I32X4, self.frame, offset_of!(Frame, active))
    }

    /// Writes a register's worth of memory.
    pub fn store(&self, code: &mut FunctionBuilder, value: Quarters, base: Value, offset: usize) {
        let quarters = if self.class == Class::One { 1 } else { value.len() };
        for (value, offset) in value.into_iter().zip(self.offsets(offset)).take(quarters) {
            code.ins().store(no_trap(), value, base, offset);
        }
    }

    /// Reads the same.
    pub fn load(
        &self,
        code: &mut FunctionBuilder,
        kind: Type,
        base: Value,
        offset: usize,
    ) -> Quarters {
        once_each(self.offsets(offset), |offset| code.ins().load(kind, no_trap(), base, offset))
    }

    fn read(&self, code: &mut FunctionBuilder, kind: Type, index: usize) -> Quarters {
        self.load(code, kind, self.memory, index * REGISTER_BYTES)
    }

    fn offsets(&self, start: usize) -> [i32; 4] {
        let stride = if self.class == Class::One { 0 } else { QUARTER * size_of::<u32>() };
        std::array::from_fn(|quarter| (start + quarter * stride) as i32)
    }
}

pub fn is_nan(code: &mut FunctionBuilder, float: Value) -> Value {
    code.ins().fcmp(FloatCC::Unordered, float, float)
}

/// The bits of a number, or those of the device's NaN.
pub fn canonical(code: &mut FunctionBuilder, float: Value) -> Value {
    let (is_nan, bits) = (is_nan(code, float), code.as_bits(float));
    let nan = code.constant_like(bits, CANONICAL_NAN.to_bits());
    code.choose(is_nan, nan, bits)
}
