//! Loads and stores that keep to a pattern.

use iced_x86::Code::*;
use iced_x86::Register::XMM0;
use muon::chip::LANES;
use muon::{Condition, Extension, Width};

use super::integer::compare;
use super::whole::*;
use crate::cores::translator::patterns::Pattern;
use crate::cores::translator::x86::memory::{HOST, is_run, load_one, store_lanes, value_of};

fn in_pool(code: &mut Assembler, pattern: Pattern) -> Operand {
    at(POOL, code.constant(&pattern.map(i32::cast_unsigned)))
}

pub fn check_pattern(code: &mut Assembler, base: Operand, pattern: Pattern, refused: Label) {
    code.put(EVEX_Vpbroadcastd_zmm_k1z_xmmm32, [T0, base.low(XMM0)]);
    if pattern != Pattern::default() {
        let offsets = in_pool(code, pattern);
        code.put(EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, [T0, T0, offsets]);
    }
    compare(code, Condition::Ne, T0, base);
    code.put(VEX_Kortestw_kr_kr, [FOUND, FOUND]);
    code.jump(Jne_rel32_64, refused);
}

pub fn load(code: &mut Assembler, to: Lanes, offsets: Pattern, width: Width, extension: Extension) {
    let (first, is_one) = (at(HOST, offsets[0]), offsets == [offsets[0]; LANES]);
    match (width, extension) {
        _ if is_run(&offsets, width) => {
            let run = match (width, extension) {
                (Width::Word, _) => EVEX_Vmovdqu32_zmm_k1z_zmmm512,
                (Width::Half, Extension::Sign) => EVEX_Vpmovsxwd_zmm_k1z_ymmm256,
                (Width::Half, Extension::Zero) => EVEX_Vpmovzxwd_zmm_k1z_ymmm256,
                (Width::Byte, Extension::Sign) => EVEX_Vpmovsxbd_zmm_k1z_xmmm128,
                (Width::Byte, Extension::Zero) => EVEX_Vpmovzxbd_zmm_k1z_xmmm128,
            };
            to.put(code, run, [first]);
        }
        (Width::Word, _) if is_one => to.put(code, EVEX_Vbroadcastss_zmm_k1z_xmmm32, [first]),
        _ if is_one => {
            load_one(code, offsets[0], width, extension);
            to.put(code, EVEX_Vpbroadcastd_zmm_k1z_r32, [EAX]);
        }
        _ => {
            for (lane, offset) in offsets.into_iter().enumerate() {
                load_one(code, offset, width, extension);
                code.put(Mov_rm32_r32, [value_of(lane), EAX]);
            }
            to.copy(code, value_of(0));
        }
    }
}

pub fn store(code: &mut Assembler, value: Operand, offsets: Pattern, width: Width) {
    if !is_run(&offsets, width) {
        Lanes::all(value_of(0)).copy(code, value);
        return store_lanes(code, 0..LANES, offsets, width);
    }
    let run = match width {
        Width::Word => EVEX_Vmovdqu32_zmmm512_k1z_zmm,
        Width::Half => EVEX_Vpmovdw_ymmm256_k1z_zmm,
        Width::Byte => EVEX_Vpmovdb_xmmm128_k1z_zmm,
    };
    code.put(run, [at(HOST, offsets[0]), value]);
}
