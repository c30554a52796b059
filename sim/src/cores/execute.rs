//! Runs one instruction on one warp.

use muon::chip::INSTRUCTION_BYTES;
use muon::{CsrOp, FloatOp, Format, Instruction, Op, Rounding, Space, Width};
use sequencer::{AccessError, Position, Tally};
use uapi::hw::{FAULT_DIVERGENCE, FAULT_INSTRUCTION, FAULT_MISALIGNED, FAULT_VERDICT, Fault};

use super::cluster::{Cluster, Core};
use super::warp::{Mask, Warp, lanes};
use super::{csr, float, integer};
use crate::mmu::{Access, AddressSpace};

/// A fault that does not yet know its warp.
pub struct Trap {
    kind: u32,
    lane: u16,
    address: u64,
    value: u64,
}

impl Trap {
    pub fn new(kind: u32, value: u64) -> Self {
        Self { kind, lane: 0, address: 0, value }
    }

    pub fn at(self, position: Position) -> Fault {
        let mut fault = position.fault(self.kind, self.value);
        (fault.lane, fault.address) = (self.lane, self.address);
        fault
    }
}

impl From<AccessError> for Trap {
    fn from(AccessError { kind, address }: AccessError) -> Self {
        Self { address, ..Self::new(kind, 0) }
    }
}

pub struct Execution<'a> {
    pub cluster: &'a mut Cluster,
    pub core: usize,
    pub warp: usize,
    pub space: &'a mut AddressSpace,
    pub tally: &'a mut Tally,
    pub cycle: u64,
    pub word: u64,
    pub instruction: Instruction,
}

impl Execution<'_> {
    fn core(&mut self) -> &mut Core {
        &mut self.cluster.cores[self.core]
    }

    fn warp(&mut self) -> &mut Warp {
        &mut self.cluster.cores[self.core].warps[self.warp]
    }

    #[inline]
    pub fn run(mut self) -> Result<(), Trap> {
        let Instruction { op, rd, rs1, rs2, imm, .. } = self.instruction;
        let (index, word) = (self.warp, self.word);
        self.core().csrs.retired += 1;
        let warp = &mut self.cluster.cores[self.core].warps[index];
        self.tally.warp_instructions += 1;
        self.tally.lane_instructions += u64::from(warp.mask.count_ones());
        let (pc, next) = (warp.pc, warp.pc.wrapping_add(INSTRUCTION_BYTES));
        warp.pc = next;

        match op {
            Op::Lui => warp.set_active(rd, |_, _| imm << 12),
            Op::Auipc => warp.set_active(rd, |_, _| pc.wrapping_add(imm)),
            Op::Integer(op) => warp.set_active(rd, |warp, lane| {
                integer::compute(op, warp.get(rs1, lane), warp.get(rs2, lane))
            }),
            Op::IntegerImmediate(op) => {
                warp.set_active(rd, |warp, lane| integer::compute(op, warp.get(rs1, lane), imm));
            }
            Op::Jal | Op::Jalr => {
                warp.pc = if op == Op::Jal { pc } else { warp.leader(rs1) }.wrapping_add(imm);
                warp.set_active(rd, |_, _| next);
            }
            Op::Branch(condition) => {
                let holds =
                    |lane| integer::holds(condition, warp.get(rs1, lane), warp.get(rs2, lane));
                if lanes(warp.mask).any(holds) {
                    warp.pc = pc.wrapping_add(imm);
                }
            }
            Op::Load(space, width, extension) => {
                self.each_address(width, |this, lane, address| {
                    let value = this.load(space, address, width)?;
                    this.warp().set(rd, lane, integer::extend(value, width, extension));
                    Ok(())
                })?;
            }
            Op::Store(space, width) => {
                self.each_address(width, |this, lane, address| {
                    let value = this.warp().get(rs2, lane);
                    this.store(space, address, &value.to_le_bytes()[..width as usize])
                })?;
            }
            Op::Float(op, format) => self.float(op, format)?,
            Op::Fence | Op::FenceInstructions | Op::FenceShared => {}
            Op::Csr(op) => {
                let operand = warp.leader(rs1);
                self.csr(op, operand)?;
            }
            Op::CsrImmediate(op) => self.csr(op, rs1.into())?,
            Op::ToHost => match warp.leader(rs1) {
                0 => {
                    self.tally.passes += 1;
                    self.core().set_mask(index, 0);
                }
                verdict => return Err(Trap::new(FAULT_VERDICT, verdict.into())),
            },
            Op::SetMask => {
                let mask = warp.leader(rs1) as Mask;
                self.core().set_mask(index, mask);
            }
            Op::Predicate { keep } => {
                let kept = Some(warp.lanes_where(rs1, keep)).filter(|&kept| kept != 0);
                let mask = kept.unwrap_or(warp.leader(rs2) as Mask);
                self.core().set_mask(index, mask);
            }
            Op::Spawn => {
                let (count, start) = (warp.leader(rs1), warp.leader(rs2));
                self.core().spawn(count, start);
            }
            Op::Split { first } => {
                warp.split(warp.lanes_where(rs1, first))
                    .ok_or(Trap::new(FAULT_DIVERGENCE, word))?;
            }
            Op::Join => warp.join().ok_or(Trap::new(FAULT_DIVERGENCE, word))?,
            Op::Barrier => {
                let (barrier, count) = (warp.leader(rs1), warp.leader(rs2));
                self.cluster.arrive(self.core, index, barrier, count);
            }
        }
        Ok(())
    }

    #[inline]
    fn each_address(
        &mut self,
        width: Width,
        mut access: impl FnMut(&mut Self, usize, u32) -> Result<(), AccessError>,
    ) -> Result<(), Trap> {
        let Instruction { rs1, imm, .. } = self.instruction;
        lanes(self.warp().mask).try_for_each(|lane| {
            let address = self.warp().get(rs1, lane).wrapping_add(imm);
            let outcome = if address & (width as u32 - 1) == 0 {
                access(self, lane, address)
            } else {
                Err(AccessError { kind: FAULT_MISALIGNED, address: address.into() })
            };
            outcome.map_err(|error| Trap { lane: lane as u16, value: self.word, ..error.into() })
        })
    }

    #[inline]
    fn load(&mut self, space: Space, address: u32, width: Width) -> Result<u32, AccessError> {
        let mut value = [0; 4];
        let bytes = &mut value[..width as usize];
        match space {
            Space::Global => {
                self.space.access(address.into(), Access::Read, |page, at| page.read(at, bytes))?;
            }
            Space::Shared => {
                if let Some(shared) = self.cluster.shared(address, bytes.len())? {
                    bytes.copy_from_slice(shared);
                }
            }
        }
        Ok(u32::from_le_bytes(value))
    }

    #[inline]
    fn store(&mut self, space: Space, address: u32, bytes: &[u8]) -> Result<(), AccessError> {
        match space {
            Space::Global => {
                self.space
                    .access(address.into(), Access::Write, |page, at| page.write(at, bytes))?;
            }
            Space::Shared => {
                if let Some(shared) = self.cluster.shared(address, bytes.len())? {
                    shared.copy_from_slice(bytes);
                }
            }
        }
        Ok(())
    }

    fn float(&mut self, op: FloatOp, format: Format) -> Result<(), Trap> {
        let Instruction { rd, rs1, rs2, rs3, rounding, .. } = self.instruction;
        let dynamic = Rounding::from_bits(self.core().csrs.rounding as u8);
        let mode = match rounding.or(dynamic) {
            Some(mode) => mode,
            None if float::rounds(op) => return Err(Trap::new(FAULT_INSTRUCTION, self.word)),
            None => Rounding::NearestEven,
        };
        let mut flags = 0;
        self.warp().set_active(rd, |warp, lane| {
            let operands = [rs1, rs2, rs3].map(|register| warp.get(register, lane));
            let (value, raised) = float::compute(op, format, mode, operands);
            flags |= raised;
            value
        });
        if !matches!(op, FloatOp::Exp | FloatOp::NegativeExp) {
            self.core().csrs.flags = flags;
        }
        Ok(())
    }

    fn csr(&mut self, op: CsrOp, operand: u32) -> Result<(), Trap> {
        let Instruction { rd, imm: number, .. } = self.instruction;
        let old = csr::read(self.cluster, self.core, self.warp, self.cycle, number);
        let old = old.ok_or(Trap::new(FAULT_INSTRUCTION, self.word))?;
        let new = match op {
            CsrOp::Write => operand,
            CsrOp::Set => old | operand,
            CsrOp::Clear => old & !operand,
        };
        self.core().csrs.write(number, new);
        let stride = u32::from(csr::counts_lanes(number));
        self.warp().set_active(rd, |_, lane| old + stride * lane as u32);
        Ok(())
    }
}
