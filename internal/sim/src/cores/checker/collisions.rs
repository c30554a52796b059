//! Lanes of a warp that store to one address, of which only one store counts.
//!
//! That is harmless if they store the same value, unless they have made it from what was there: then
//! all but one of their updates are lost.

use std::collections::VecDeque;

use muon::chip::{LANES, REGISTERS};
use muon::{Instruction, Op, Space};
use rustc_hash::FxHashMap;

use crate::cores::warp::{Warp, lanes};

/// `sp` and `s0`, through which a value may pass on its way.
const FRAME_REGISTERS: [u8; 2] = [2, 8];
const REMEMBERED_LOADS: usize = 64;

/// The numbers of the latest loads that went into a value, highest first. 0 is none.
type Ancestry = [u32; 4];

/// What one warp has done.
pub struct Collisions {
    /// Only those in which lanes shared an address: each one's number, memory and addresses.
    loads: VecDeque<(u32, Space, [u32; LANES])>,
    registers: [Ancestry; REGISTERS],
    /// By the first lane's address.
    frame: FxHashMap<u32, Ancestry>,
}

impl Default for Collisions {
    fn default() -> Self {
        Self { loads: VecDeque::new(), registers: [[0; _]; _], frame: FxHashMap::default() }
    }
}

fn merge(all: impl IntoIterator<Item = Ancestry>) -> Ancestry {
    all.into_iter().flatten().fold([0; _], |mut merged: Ancestry, load| {
        if load > merged[3] && !merged.contains(&load) {
            merged[3] = load;
            merged.sort_unstable_by(|a, b| b.cmp(a));
        }
        merged
    })
}

impl Collisions {
    /// For an instruction that is about to run. It gives two lanes that collide, and their address.
    pub fn follow(&mut self, warp: &Warp, instruction: Instruction) -> Option<([usize; 2], u32)> {
        let Instruction { op, rd, rs1, rs2, rs3, imm, .. } = instruction;
        let of = |register: u8| self.registers[usize::from(register) % REGISTERS];
        let addresses = || std::array::from_fn(|lane| warp.get(rs1, lane).wrapping_add(imm));
        let in_frame = FRAME_REGISTERS.contains(&rs1).then(|| warp.leader(rs1).wrapping_add(imm));
        let ancestry = match op {
            Op::Load(space, ..) => {
                let addresses = addresses();
                match pairs(warp, addresses).next() {
                    Some(_) => self.remember(space, addresses),
                    None => {
                        in_frame.and_then(|it| self.frame.get(&it).copied()).unwrap_or_default()
                    }
                }
            }
            Op::Store(space, width) => {
                let (addresses, ancestry) = (addresses(), of(rs2));
                self.frame.extend(in_frame.map(|address| (address, ancestry)));
                let stored = |lane| warp.get(rs2, lane) << (32 - 8 * width as u32);
                let is_update = |lane: usize| {
                    let is_source = |(number, from, read): &(u32, Space, [u32; LANES])| {
                        ancestry.contains(number) && (*from, read[lane]) == (space, addresses[lane])
                    };
                    self.loads.iter().any(is_source)
                };
                let mut pairs = pairs(warp, addresses);
                let pair = pairs.find(|&[a, b]| stored(a) != stored(b) || is_update(a))?;
                return Some((pair, addresses[pair[0]]));
            }
            _ => merge([rs1, rs2, rs3].map(of)),
        };
        if rd != 0 {
            self.registers[usize::from(rd) % REGISTERS] = ancestry;
        }
        None
    }

    fn remember(&mut self, space: Space, addresses: [u32; LANES]) -> Ancestry {
        let number = self.loads.front().map_or(1, |(latest, ..)| latest.saturating_add(1));
        self.loads.truncate(REMEMBERED_LOADS - 1);
        self.loads.push_front((number, space, addresses));
        [number, 0, 0, 0]
    }
}

/// Each active lane that has an earlier one's address, behind the first that has it.
fn pairs(warp: &Warp, addresses: [u32; LANES]) -> impl Iterator<Item = [usize; 2]> {
    let mask = warp.mask;
    lanes(mask).filter_map(move |later| {
        let first = lanes(mask).find(|&lane| addresses[lane] == addresses[later])?;
        (first < later).then_some([first, later])
    })
}
