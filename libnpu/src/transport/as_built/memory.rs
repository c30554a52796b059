//! The buffers of the as-built cores. The cores check no address, but the host does, for every packet.
//!
//! Rings and fences lie in the host's own memory, where no stray store can reach them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use nix::errno::Errno;
use sequencer::{AccessError, Source, Transfer};
use uapi::hw::*;
use uapi::ioctl::{BUFFER_CONTROL, BUFFER_FIXED, BUFFER_READ_ONLY};

use crate::memory::View;
use crate::transport::Placement;

/// A multiple of a pattern's length.
const PIECE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// A write to a fence or to a ring's control block.
    Control,
}

struct Buffer {
    view: Arc<View>,
    flags: u32,
}

pub struct Memory {
    /// All of the device's.
    device: Arc<View>,
    placement: sequencer::Placement,
    /// By address.
    buffers: BTreeMap<u64, Buffer>,
}

impl Memory {
    pub fn new(device: Arc<View>) -> Self {
        Self { device, placement: Default::default(), buffers: BTreeMap::new() }
    }

    pub fn count(&self) -> usize {
        self.buffers.len()
    }

    /// Returns the address of a new, zeroed buffer, and its memory.
    pub fn create(&mut self, size: usize, placement: Placement) -> Result<(u64, View), Errno> {
        let Placement { flags, address } = placement;
        let own = (flags & BUFFER_CONTROL != 0).then(|| View::anonymous(size)).transpose()?;
        let fixed = (flags & BUFFER_FIXED != 0).then_some(address);
        let placed = self.placement.take(fixed, size as u64);
        let address = placed.map_err(|problem| Errno::from_raw(problem as i32))?;
        let view = own.or_else(|| {
            let part = self.device.part(address as usize, size)?;
            fill(&part, 0..size, [0; 8]);
            Some(part)
        });
        let view = Arc::new(view.ok_or(Errno::EINVAL)?);
        let callers = view.part(0, size).ok_or(Errno::EINVAL)?;
        self.buffers.insert(address, Buffer { view, flags });
        Ok((address, callers))
    }

    pub fn destroy(&mut self, address: u64) -> Result<(), Errno> {
        self.placement.release(address);
        self.buffers.remove(&address).map(drop).ok_or(Errno::ENOENT)
    }

    /// The memory and the flags of the buffer that starts at `address`.
    pub fn buffer(&self, address: u64) -> Option<(View, u32)> {
        let Buffer { view, flags } = self.buffers.get(&address)?;
        Some((view.part(0, view.size())?, *flags))
    }

    /// The buffer that holds `address`, and as much of `size` bytes from there as it has.
    pub fn find(
        &self,
        address: u64,
        size: usize,
        access: Access,
    ) -> Result<(&View, Range<usize>), AccessError> {
        let before = self.buffers.range(..=address).next_back();
        let found = before.map(|(start, buffer)| (buffer, (address - start) as usize));
        let forbidden = match access {
            Access::Read => 0,
            Access::Write => BUFFER_READ_ONLY | BUFFER_CONTROL,
            Access::Control => BUFFER_READ_ONLY,
        };
        let kind = match found.filter(|(buffer, offset)| *offset < buffer.view.size()) {
            Some((Buffer { view, flags }, offset)) if flags & forbidden == 0 => {
                return Ok((view, offset..offset + size.min(view.size() - offset)));
            }
            Some(_) => FAULT_READ_ONLY,
            None if access == Access::Read => FAULT_READ,
            None => FAULT_WRITE,
        };
        Err(AccessError { kind, address })
    }

    /// Calls `visit` for each buffer's share of a range, with the bytes that come before it.
    fn each_part(
        &self,
        (address, size): (u64, usize),
        access: Access,
        mut visit: impl FnMut(&View, Range<usize>, usize),
    ) -> Result<(), AccessError> {
        let mut done = 0;
        while done < size {
            let (view, range) = self.find(address + done as u64, size - done, access)?;
            visit(view, range.clone(), done);
            done += range.len();
        }
        Ok(())
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), AccessError> {
        self.each_part((address, into.len()), Access::Read, |view, range, done| {
            view.read(range.start, &mut into[done..][..range.len()]);
        })
    }

    pub fn write(&self, address: u64, from: &[u8]) -> Result<(), AccessError> {
        self.each_part((address, from.len()), Access::Write, |view, range, done| {
            view.write(range.start, &from[done..][..range.len()]);
        })
    }

    pub fn transfer(&self, Transfer { target, source, size }: Transfer) -> Result<(), AccessError> {
        match source {
            Source::Pattern(pattern) => {
                self.each_part((target, size as usize), Access::Write, |view, range, done| {
                    fill(view, range, pattern.rotate_right(8 * (done % 8) as u32).to_le_bytes());
                })
            }
            Source::Address(source) => {
                let mut room = [0; PIECE_BYTES];
                (0..size).step_by(PIECE_BYTES).try_for_each(|done| {
                    let piece = &mut room[..PIECE_BYTES.min((size - done) as usize)];
                    self.read(source + done, piece)?;
                    self.write(target + done, piece)
                })
            }
        }
    }
}

fn fill(view: &View, range: Range<usize>, pattern: [u8; 8]) {
    let piece = [pattern; PIECE_BYTES / 8];
    for offset in range.clone().step_by(PIECE_BYTES) {
        view.write(offset, &piece.as_flattened()[..PIECE_BYTES.min(range.end - offset)]);
    }
}
