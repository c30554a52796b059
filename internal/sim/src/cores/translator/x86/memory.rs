//! The checks in front of loads and stores, and the accesses that go a lane at a time.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::Code::*;
use iced_x86::Register;
use muon::chip::shared;
use muon::{Extension, Space, Width};
use uapi::hw::PAGE_SHIFT;

use super::assembler::Operand::{Byte, Extended, Memory, Word};
use super::assembler::*;
use crate::cores::translator::native::Frame;
use crate::cores::translator::patterns::Pattern;
use crate::cores::translator::plan::Group;
use crate::cores::translator::windows::Window;

/// The host's address of the lowest byte of a group.
pub const HOST: Register = Register::R8;
/// In a scattered access, the lanes that have yet to go, and the lowest of them.
const LANES_LEFT: Operand = Operand::Register(Register::EBX);
const LANE: Operand = Operand::Register(Register::R12D);

/// Where the code goes if a check fails. For `missed`, `EAX` has the address.
#[derive(Clone, Copy)]
pub struct Failures {
    pub refused: Label,
    pub missed: Label,
}

/// Sets [`HOST`], given the base of the group's first access in `EAX`, and its immediate.
pub fn locate(code: &mut Assembler, group: &Group, imm: u32, failures: Failures) {
    let host = Operand::Register(HOST);
    code.put(Add_rm32_imm32, [EAX, Word(imm.wrapping_add(group.start() as u32))]);
    code.put(Test_rm32_imm32, [EAX, Word(group.width as u32 - 1)]);
    code.jump(Jne_rel32_64, failures.refused);
    code.put(Lea_r64_m, [host, at(Register::RAX, group.size() as i32)]);
    if group.space == Space::Shared {
        code.put(Cmp_rm64_imm32, [host, Extended(shared::MEMORY_BYTES as i32)]);
        code.jump(Ja_rel32_64, failures.refused);
        return code.put(Lea_r64_m, [host, Memory(SHARED, Register::RAX, 1, 0)]);
    }
    let window = |field: usize| Memory(WINDOWS, Register::RCX, 1, field as i32);
    let end =
        if group.writes { offset_of!(Window, write_end) } else { offset_of!(Window, read_end) };
    code.put(Mov_r32_rm32, [ECX, EAX]);
    code.put(Shr_rm32_imm8, [ECX, Byte(PAGE_SHIFT as u8)]);
    code.put(Shl_rm32_imm8, [ECX, Byte(size_of::<Window>().ilog2() as u8)]);
    code.put(Mov_r32_rm32, [EDX, window(end)]);
    code.put(Cmp_r64_rm64, [host, RDX]);
    code.jump(Ja_rel32_64, failures.missed);
    code.put(Mov_r64_rm64, [host, window(offset_of!(Window, to_host))]);
    code.put(Add_r64_rm64, [host, RAX]);
}

pub fn is_run(offsets: &[i32], width: Width) -> bool {
    offsets.windows(2).all(|pair| pair[1] - pair[0] == width as i32)
}

/// Those lanes of the frame's `values`, at offsets from [`HOST`]. Where lanes meet, the last one wins.
pub fn store_lanes(code: &mut Assembler, lanes: Range<usize>, offsets: Pattern, width: Width) {
    for lane in lanes.filter(|&lane| !offsets[lane + 1..].contains(&offsets[lane])) {
        store_one(code, value_of(lane), offsets[lane], width);
    }
}

pub fn value_of(lane: usize) -> Operand {
    field(offset_of!(Frame, values) + lane * size_of::<u32>())
}

/// Into `EAX`.
pub fn load_one(code: &mut Assembler, offset: i32, width: Width, extension: Extension) {
    let load = match (width, extension) {
        (Width::Word, _) => Mov_r32_rm32,
        (Width::Half, Extension::Sign) => Movsx_r32_rm16,
        (Width::Half, Extension::Zero) => Movzx_r32_rm16,
        (Width::Byte, Extension::Sign) => Movsx_r32_rm8,
        (Width::Byte, Extension::Zero) => Movzx_r32_rm8,
    };
    code.put(load, [EAX, at(HOST, offset)]);
}

fn store_one(code: &mut Assembler, value: Operand, offset: i32, width: Width) {
    let (store, part) = match width {
        Width::Word => (Mov_rm32_r32, Register::EAX),
        Width::Half => (Mov_rm16_r16, Register::AX),
        Width::Byte => (Mov_rm8_r8, Register::AL),
    };
    code.put(Mov_r32_rm32, [EAX, value]);
    code.put(store, [at(HOST, offset), Operand::Register(part)]);
}

/// An access of each active lane in turn, between memory at the frame's `bases` and its `values`.
/// A load has an extension.
///
/// It may give up after some lanes. Their loads have changed no register by then, and their stores
/// are those that the interpreter repeats.
pub fn scatter(
    code: &mut Assembler,
    single: &Group,
    imm: u32,
    extension: Option<Extension>,
    failures: Failures,
) {
    let of_lane =
        |array: usize| Memory(FRAME, Register::R12, size_of::<u32>() as u32, array as i32);
    let (head, value) = (code.label(), of_lane(offset_of!(Frame, values)));
    code.put(Mov_r32_rm32, [LANES_LEFT, field(offset_of!(Frame, mask))]);
    code.bind(head);
    code.put(Tzcnt_r32_rm32, [LANE, LANES_LEFT]);
    code.put(Mov_r32_rm32, [EAX, of_lane(offset_of!(Frame, bases))]);
    locate(code, single, imm, failures);
    if let Some(extension) = extension {
        load_one(code, 0, single.width, extension);
        code.put(Mov_rm32_r32, [value, EAX]);
    } else {
        store_one(code, value, 0, single.width);
    }
    code.put(Lea_r32_m, [EAX, at(Register::RBX, -1)]);
    code.put(And_r32_rm32, [LANES_LEFT, EAX]);
    code.jump(Jne_rel32_64, head);
}
