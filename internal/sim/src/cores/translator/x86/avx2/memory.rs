//! Loads and stores that keep to a pattern.

use std::mem::offset_of;

use iced_x86::Code::*;
use iced_x86::Register::XMM0;
use muon::chip::LANES;
use muon::{Extension, Width};

use super::halves::Operand::Byte;
use super::halves::*;
use crate::cores::translator::native::Frame;
use crate::cores::translator::patterns::Pattern;
use crate::cores::translator::x86::memory::{HOST, is_run, store_lanes};

pub fn check_pattern(code: &mut Assembler, pattern: Pattern, base: Halves, refused: Label) {
    let offsets = code.by_lane(|lane| pattern[lane] as u32);
    code.put(VEX_Vpbroadcastd_ymm_xmmm32, [T2, base[0].low(XMM0)]);
    for ((error, base), offsets) in [T0, T1].into_iter().zip(base).zip(offsets) {
        code.put(VEX_Vpaddd_ymm_ymm_ymmm256, [error, T2, offsets]);
        code.put(VEX_Vpxor_ymm_ymm_ymmm256, [error, error, base]);
    }
    code.put(VEX_Vpor_ymm_ymm_ymmm256, [T0, T0, T1]);
    code.put(VEX_Vptest_ymm_ymmm256, [T0, T0]);
    code.jump(Jne_rel32_64, refused);
}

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

pub fn store(code: &mut Assembler, value: Halves, offsets: Pattern, width: Width) {
    let spill = halves(FRAME, offset_of!(Frame, values));
    for ((first, value), spill) in (0..LANES).step_by(HALF).zip(value).zip(spill) {
        if width == Width::Word && is_run(&offsets[first..first + HALF], width) {
            code.copy(at(HOST, offsets[first]), value);
        } else {
            code.copy(spill, value);
            store_lanes(code, first..first + HALF, offsets, width);
        }
    }
}
