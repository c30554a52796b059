//! Host code for loads and stores, and for the checks that stand in front of them.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I32X4, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Type, Value};
use cranelift_frontend::FunctionBuilder;
use muon::chip::{LANES, shared};
use muon::{Extension, Width};
use uapi::hw::PAGE_SHIFT;

use super::lanes::{Lanes, QUARTER, Quarters, once_each};
use super::registers::no_trap;
use crate::cores::translator::patterns::Pattern;
use crate::cores::translator::plan::Group;
use crate::cores::translator::windows::Window;

/// The group's lowest address, given the base register and the immediate of its first access.
/// Goes to `refused` if that is misaligned, or if the lanes are off their pattern.
pub fn lowest_address(
    code: &mut FunctionBuilder,
    group: &Group,
    base: Quarters,
    imm: u32,
    refused: Block,
) -> Value {
    let mut leader = base[0];
    if code.type_of(leader).is_vector() {
        leader = code.ins().extractlane(leader, 0);
        let everywhere = code.ins().splat(I32X4, leader);
        let expected = once_each(quarters(group.pattern), |offsets| {
            if offsets == [0; QUARTER] {
                return everywhere;
            }
            let offsets = code.vector(offsets.map(|offset| offset as u32));
            code.ins().iadd(everywhere, offsets)
        });
        let errors =
            code.each([base, expected], |code, [found, expected]| code.ins().bxor(found, expected));
        let is_off = code.any(errors);
        leave_if(code, is_off, refused);
    }
    let distance = code.constant(I32, imm.wrapping_add(group.start() as u32));
    let address = code.ins().iadd(leader, distance);
    if group.width != Width::Byte {
        let low_bits = code.ins().band_imm_u(address, group.width as i64 - 1);
        leave_if(code, low_bits, refused);
    }
    address
}

/// The host's address for a group that starts at `address`, if a window holds all of it.
pub fn global(
    code: &mut FunctionBuilder,
    group: &Group,
    address: Value,
    windows: Value,
    missed: Block,
) -> Value {
    let address = code.ins().uextend(I64, address);
    let page = code.ins().ushr_imm_u(address, i64::from(PAGE_SHIFT));
    let offset = code.ins().ishl_imm_u(page, i64::from(size_of::<Window>().ilog2()));
    let window = code.ins().iadd(windows, offset);
    let end =
        if group.writes { offset_of!(Window, write_end) } else { offset_of!(Window, read_end) };
    let end = code.ins().uload32(no_trap(), window, end as i32);
    leave_if_beyond(code, group, address, end, missed);
    let to_host = code.ins().load(I64, no_trap(), window, offset_of!(Window, to_host) as i32);
    code.ins().iadd(address, to_host)
}

/// The same within shared memory.
pub fn shared(
    code: &mut FunctionBuilder,
    group: &Group,
    address: Value,
    memory: Value,
    refused: Block,
) -> Value {
    let address = code.ins().uextend(I64, address);
    let end = code.ins().iconst(I64, i64::from(shared::MEMORY_BYTES));
    leave_if_beyond(code, group, address, end, refused);
    code.ins().iadd(memory, address)
}

fn leave_if_beyond(
    code: &mut FunctionBuilder,
    group: &Group,
    address: Value,
    end: Value,
    exit: Block,
) {
    let needed = code.ins().iadd_imm_s(address, group.size());
    let is_beyond = code.ins().icmp(IntCC::UnsignedGreaterThan, needed, end);
    leave_if(code, is_beyond, exit);
}

pub fn leave_if(code: &mut FunctionBuilder, condition: Value, exit: Block) {
    let onwards = code.create_block();
    code.ins().brif(condition, exit, &[], onwards, &[]);
    code.seal_block(onwards);
    code.switch_to_block(onwards);
}

/// An access by every active lane, within memory that has been checked.
pub struct Access {
    pub host: Value,
    pub offsets: Pattern,
    pub width: Width,
}

impl Access {
    /// Only a word can be read as a floating-point `kind`.
    pub fn load(&self, code: &mut FunctionBuilder, kind: Type, extension: Extension) -> Quarters {
        let one = |code: &mut FunctionBuilder, offset: i32| match (self.width, extension) {
            (Width::Word, _) => code.ins().load(kind.lane_type(), no_trap(), self.host, offset),
            (Width::Half, Extension::Sign) => code.ins().sload16(I32, no_trap(), self.host, offset),
            (Width::Half, Extension::Zero) => code.ins().uload16(I32, no_trap(), self.host, offset),
            (Width::Byte, Extension::Sign) => code.ins().sload8(I32, no_trap(), self.host, offset),
            (Width::Byte, Extension::Zero) => code.ins().uload8(I32, no_trap(), self.host, offset),
        };
        once_each(quarters(self.offsets), |offsets| {
            if kind.is_vector() && self.is_one_vector(offsets) {
                return code.ins().load(kind, no_trap(), self.host, offsets[0]);
            }
            let first = one(code, offsets[0]);
            if !kind.is_vector() {
                return first;
            }
            let everywhere = code.ins().splat(kind, first);
            let others =
                offsets.into_iter().zip(0_u8..).filter(|&(offset, _)| offset != offsets[0]);
            others.fold(everywhere, |vector, (offset, lane)| {
                let value = one(code, offset);
                code.ins().insertlane(vector, value, lane)
            })
        })
    }

    /// Where lanes meet, the last one wins. Only a word can be written from a floating-point value.
    pub fn store(&self, code: &mut FunctionBuilder, value: Quarters) {
        let one = |code: &mut FunctionBuilder, value: Value, offset: i32| match self.width {
            Width::Word => code.ins().store(no_trap(), value, self.host, offset),
            Width::Half => code.ins().istore16(no_trap(), value, self.host, offset),
            Width::Byte => code.ins().istore8(no_trap(), value, self.host, offset),
        };
        if !code.type_of(value[0]).is_vector() {
            one(code, value[0], self.offsets[0]);
            return;
        }
        for (quarter, (vector, offsets)) in
            value.into_iter().zip(quarters(self.offsets)).enumerate()
        {
            if self.is_one_vector(offsets) {
                one(code, vector, offsets[0]);
                continue;
            }
            for (lane, offset) in offsets.into_iter().enumerate() {
                if !self.offsets[quarter * QUARTER + lane + 1..].contains(&offset) {
                    let value = code.ins().extractlane(vector, lane as u8);
                    one(code, value, offset);
                }
            }
        }
    }

    fn is_one_vector(&self, offsets: [i32; QUARTER]) -> bool {
        self.width == Width::Word
            && offsets.windows(2).all(|pair| pair[1] - pair[0] == self.width as i32)
    }
}

fn quarters(pattern: Pattern) -> [[i32; QUARTER]; LANES / QUARTER] {
    zerocopy::transmute!(pattern)
}
