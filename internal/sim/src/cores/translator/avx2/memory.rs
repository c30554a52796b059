//! Loads and stores, and the checks that stand in front of them.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register;
use muon::chip::{LANES, shared};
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

/// Leaves the base of lane 0 in `EAX`, if the others keep to the pattern.
pub fn check_pattern(code: &mut Assembler, pattern: Pattern, base: Halves, refused: Label) {
    let offsets = code.by_lane(|lane| pattern[lane] as u32);
    code.put(VEX_Vpbroadcastd_ymm_xmmm32, [T2, base[0].low()]);
    for ((error, base), offsets) in [T0, T1].into_iter().zip(base).zip(offsets) {
        code.put(VEX_Vpaddd_ymm_ymm_ymmm256, [error, T2, offsets]);
        code.put(VEX_Vpxor_ymm_ymm_ymmm256, [error, error, base]);
    }
    code.put(VEX_Vpor_ymm_ymm_ymmm256, [T0, T0, T1]);
    code.put(VEX_Vptest_ymm_ymmm256, [T0, T0]);
    code.jump(Jne_rel32_64, refused);
    code.put(VEX_Vmovd_rm32_xmm, [EAX, base[0].low()]);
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

fn is_run(offsets: &[i32], width: Width) -> bool {
    offsets.windows(2).all(|pair| pair[1] - pair[0] == width as i32)
}

/// `offsets` count from [`HOST`].
pub fn load(
    code: &mut Assembler,
    to: Halves,
    offsets: Pattern,
    width: Width,
    extension: Extension,
) {
    let (low, high) = offsets.split_at(HALF);
    load_half(code, to[0], low, width, extension);
    if low == high {
        code.copy(to[1], to[0]);
    } else {
        load_half(code, to[1], high, width, extension);
    }
}

fn load_half(
    code: &mut Assembler,
    to: Operand,
    offsets: &[i32],
    width: Width,
    extension: Extension,
) {
    let (first, (low, high)) = (at(HOST, offsets[0]), offsets.split_at(HALF / 2));
    let (run, broadcast) = match (width, extension) {
        (Width::Word, _) => (VEX_Vmovups_ymm_ymmm256, VEX_Vpbroadcastd_ymm_xmmm32),
        (Width::Half, Extension::Sign) => (VEX_Vpmovsxwd_ymm_xmmm128, VEX_Vpbroadcastw_ymm_xmmm16),
        (Width::Half, Extension::Zero) => (VEX_Vpmovzxwd_ymm_xmmm128, VEX_Vpbroadcastw_ymm_xmmm16),
        (Width::Byte, Extension::Sign) => (VEX_Vpmovsxbd_ymm_xmmm64, VEX_Vpbroadcastb_ymm_xmmm8),
        (Width::Byte, Extension::Zero) => (VEX_Vpmovzxbd_ymm_xmmm64, VEX_Vpbroadcastb_ymm_xmmm8),
    };
    if is_run(offsets, width) {
        return code.put(run, [to, first]);
    }
    if width == Width::Word && is_run(low, width) && is_run(high, width) {
        code.put(VEX_Vbroadcasti128_ymm_m128, [to, first]);
        if low != high {
            code.put(VEX_Vinserti128_ymm_ymm_xmmm128_imm8, [to, to, at(HOST, high[0]), Byte(1)]);
        }
        return;
    }
    code.put(broadcast, [to, first]);
    for (lane, offset) in offsets.iter().enumerate().skip(1) {
        if !offsets[..lane].contains(offset) {
            let lanes =
                offsets.iter().rfold(0, |lanes, other| lanes << 1 | u8::from(other == offset));
            code.put(broadcast, [T0, at(HOST, *offset)]);
            code.put(VEX_Vpblendd_ymm_ymm_ymmm256_imm8, [to, to, T0, Byte(lanes)]);
        }
    }
    if width != Width::Word {
        let extend = if extension == Extension::Sign {
            VEX_Vpsrad_ymm_ymm_imm8
        } else {
            VEX_Vpsrld_ymm_ymm_imm8
        };
        code.put(extend, [to, to, Byte(32 - 8 * width as u8)]);
    }
}

/// Where lanes meet, the last one wins.
pub fn store(code: &mut Assembler, value: Halves, offsets: Pattern, width: Width) {
    let values = offset_of!(Frame, values);
    for ((first, value), spill) in (0..LANES).step_by(HALF).zip(value).zip(halves(FRAME, values)) {
        if width == Width::Word && is_run(&offsets[first..first + HALF], width) {
            code.copy(at(HOST, offsets[first]), value);
            continue;
        }
        code.copy(spill, value);
        for lane in
            (first..first + HALF).filter(|&lane| !offsets[lane + 1..].contains(&offsets[lane]))
        {
            store_one(code, field(values + lane * size_of::<u32>()), offsets[lane], width);
        }
    }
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

/// An access of each active lane in turn, between memory and the frame's `values`. A load has an
/// extension.
///
/// It may give up after some lanes. Their loads have changed no register by then, and their stores
/// are those that the interpreter repeats.
pub fn scatter(
    code: &mut Assembler,
    single: &Group,
    base: Halves,
    imm: u32,
    extension: Option<Extension>,
    failures: Failures,
) {
    let of_lane =
        |array: usize| Memory(FRAME, Register::R12, size_of::<u32>() as u32, array as i32);
    let (head, value) = (code.label(), of_lane(offset_of!(Frame, values)));
    code.copy_both(halves(FRAME, offset_of!(Frame, bases)), base);
    code.put(Mov_r32_rm32, [LANES_LEFT, field(offset_of!(Frame, mask))]);
    code.bind(head);
    code.put(Tzcnt_r32_rm32, [LANE, LANES_LEFT]);
    code.put(Mov_r32_rm32, [EAX, of_lane(offset_of!(Frame, bases))]);
    locate(code, single, imm, failures);
    if let Some(extension) = extension {
        let load = match (single.width, extension) {
            (Width::Word, _) => Mov_r32_rm32,
            (Width::Half, Extension::Sign) => Movsx_r32_rm16,
            (Width::Half, Extension::Zero) => Movzx_r32_rm16,
            (Width::Byte, Extension::Sign) => Movsx_r32_rm8,
            (Width::Byte, Extension::Zero) => Movzx_r32_rm8,
        };
        code.put(load, [EAX, at(HOST, 0)]);
        code.put(Mov_rm32_r32, [value, EAX]);
    } else {
        store_one(code, value, 0, single.width);
    }
    code.put(Lea_r32_m, [EAX, at(Register::RBX, -1)]);
    code.put(And_r32_rm32, [LANES_LEFT, EAX]);
    code.jump(Jne_rel32_64, head);
}
