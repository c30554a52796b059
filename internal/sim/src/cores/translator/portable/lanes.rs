//! Values that are either one lane or four, so that one piece of code serves both.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F32X4, I32, I32X4};
use cranelift_codegen::ir::{ConstantData, Endianness, InstBuilder, MemFlagsData, Type, Value};
use cranelift_frontend::FunctionBuilder;

/// Lanes in a host vector.
pub const QUARTER: usize = 4;

/// A warp's 16 lanes as four vectors, or its one lane four times.
pub type Quarters = [Value; 4];

pub trait Lanes {
    fn type_of(&self, value: Value) -> Type;
    /// Applies `op` once to each different set of inputs.
    fn each<const N: usize>(
        &mut self,
        inputs: [Quarters; N],
        op: impl FnMut(&mut Self, [Value; N]) -> Value,
    ) -> Quarters;
    /// Applies a scalar `op` to each lane.
    fn lane_by_lane(
        &mut self,
        a: Value,
        b: Value,
        op: impl FnMut(&mut Self, Value, Value) -> Value,
    ) -> Value;
    fn vector(&mut self, lanes: [u32; QUARTER]) -> Value;
    /// An integer in every lane of that type.
    fn constant(&mut self, integers: Type, value: u32) -> Value;
    /// The same, with as many lanes as `like`.
    fn constant_like(&mut self, like: Value, value: u32) -> Value;
    /// The integer `yes` in the lanes where a comparison holds, and `no` in the others.
    fn choose(&mut self, comparison: Value, yes: Value, no: Value) -> Value;
    /// 1 where a comparison holds, and 0 elsewhere.
    fn truth(&mut self, comparison: Value) -> Value;
    fn equals(&mut self, value: Value, constant: u32) -> Value;
    fn as_bits(&mut self, value: Value) -> Value;
    fn as_float(&mut self, value: Value) -> Value;
    /// Whether any lane of any quarter is not zero.
    fn any(&mut self, quarters: Quarters) -> Value;
}

fn little_endian() -> MemFlagsData {
    MemFlagsData::new().with_endianness(Endianness::Little)
}

impl Lanes for FunctionBuilder<'_> {
    fn type_of(&self, value: Value) -> Type {
        self.func.dfg.value_type(value)
    }

    fn each<const N: usize>(
        &mut self,
        inputs: [Quarters; N],
        mut op: impl FnMut(&mut Self, [Value; N]) -> Value,
    ) -> Quarters {
        once_each(std::array::from_fn(|quarter| inputs.map(|input| input[quarter])), |operands| {
            op(self, operands)
        })
    }

    fn lane_by_lane(
        &mut self,
        a: Value,
        b: Value,
        mut op: impl FnMut(&mut Self, Value, Value) -> Value,
    ) -> Value {
        if !self.type_of(a).is_vector() {
            return op(self, a, b);
        }
        (0..QUARTER as u8).fold(a, |vector, lane| {
            let [a, b] = [a, b].map(|operand| self.ins().extractlane(operand, lane));
            let result = op(self, a, b);
            self.ins().insertlane(vector, result, lane)
        })
    }

    fn vector(&mut self, lanes: [u32; QUARTER]) -> Value {
        let bytes = ConstantData::from(lanes.map(u32::to_le_bytes).as_flattened());
        let constant = self.func.dfg.constants.insert(bytes);
        self.ins().vconst(I32X4, constant)
    }

    fn constant(&mut self, integers: Type, value: u32) -> Value {
        if integers.is_vector() {
            self.vector([value; QUARTER])
        } else {
            self.ins().iconst(I32, i64::from(value))
        }
    }

    fn constant_like(&mut self, like: Value, value: u32) -> Value {
        self.constant(self.type_of(like), value)
    }

    fn choose(&mut self, comparison: Value, yes: Value, no: Value) -> Value {
        if self.type_of(yes).is_vector() {
            self.ins().bitselect(comparison, yes, no)
        } else {
            self.ins().select(comparison, yes, no)
        }
    }

    fn truth(&mut self, comparison: Value) -> Value {
        if self.type_of(comparison).is_vector() {
            self.ins().ineg(comparison)
        } else {
            self.ins().uextend(I32, comparison)
        }
    }

    fn equals(&mut self, value: Value, constant: u32) -> Value {
        let constant = self.constant_like(value, constant);
        self.ins().icmp(IntCC::Equal, value, constant)
    }

    fn as_bits(&mut self, value: Value) -> Value {
        let integers = if self.type_of(value).is_vector() { I32X4 } else { I32 };
        self.ins().bitcast(integers, little_endian(), value)
    }

    fn as_float(&mut self, value: Value) -> Value {
        let floats = if self.type_of(value).is_vector() { F32X4 } else { F32 };
        self.ins().bitcast(floats, little_endian(), value)
    }

    fn any(&mut self, [first, rest @ ..]: Quarters) -> Value {
        if !self.type_of(first).is_vector() {
            return first;
        }
        let others = rest.into_iter().filter(|&quarter| quarter != first);
        let all = others.fold(first, |all, quarter| self.ins().bor(all, quarter));
        self.ins().vany_true(all)
    }
}

/// Makes a value for each quarter, but none twice from the same description.
pub fn once_each<T: Copy + PartialEq>(
    wanted: [T; 4],
    mut make: impl FnMut(T) -> Value,
) -> Quarters {
    let mut values = [make(wanted[0]); 4];
    for quarter in 1..wanted.len() {
        let twin = wanted[..quarter].iter().position(|earlier| *earlier == wanted[quarter]);
        values[quarter] = twin.map_or_else(|| make(wanted[quarter]), |twin| values[twin]);
    }
    values
}
