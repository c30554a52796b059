//! Waits for fences that this process's own sequencer signals.

use std::io::Read;
use std::mem::offset_of;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use sequencer::Memory;
use uapi::hw::{FENCE_FAILED, Fence};
use uapi::ioctl::{Point, WAIT_ANY};

use super::machine::Machine;
use super::{CONTEXT, address_of};
use crate::error::errno_of;

pub const MAX_WATCHES: u32 = 256;

/// Shutting our end of the pair makes the caller's readable for good.
struct Watch {
    /// Fences by address, with the values that are awaited.
    points: Vec<(u64, u64)>,
    is_any: bool,
    socket: UnixStream,
}

impl Watch {
    /// A fence that is gone counts as failed.
    fn is_over(&self, machine: &mut Machine) -> bool {
        let mut reached = 0;
        for &(fence, wanted) in &self.points {
            match sequencer::fence_value(machine, CONTEXT, fence) {
                Ok(FENCE_FAILED..) | Err(_) => return true,
                Ok(value) => reached += usize::from(value >= wanted),
            }
        }
        reached >= if self.is_any { 1 } else { self.points.len() }
    }

    fn is_cancelled(&self) -> bool {
        matches!((&self.socket).read(&mut [0]), Ok(0))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // Closing alone would not do if a child process has inherited our end.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

#[derive(Default)]
pub struct Watches(Vec<Watch>);

impl Watches {
    pub fn add(
        &mut self,
        machine: &mut Machine,
        points: &[Point],
        flags: u32,
    ) -> Result<OwnedFd, Errno> {
        if self.0.len() >= MAX_WATCHES as usize {
            self.0.retain(|watch| !watch.is_cancelled());
            if self.0.len() >= MAX_WATCHES as usize {
                return Err(Errno::EDQUOT);
            }
        }
        let (socket, callers) = UnixStream::pair().map_err(errno_of)?;
        socket.set_nonblocking(true).map_err(errno_of)?;
        let place =
            |point: &Point| (address_of(point.handle) + u64::from(point.offset), point.value);
        let points: Vec<_> = points.iter().map(place).collect();
        // Telling us costs no more than a call, so every later signal may as well.
        for (fence, _) in &points {
            let wake_at = fence + offset_of!(Fence, wake_at) as u64;
            machine.store(CONTEXT, wake_at, 1).map_err(|_| Errno::ENOENT)?;
        }
        // Pairs with the signaller's barrier between writing the fence and reading `wake_at`.
        machine.full_barrier();
        self.0.push(Watch { points, is_any: flags & WAIT_ANY != 0, socket });
        self.rescan(machine);
        Ok(callers.into())
    }

    pub fn rescan(&mut self, machine: &mut Machine) {
        self.0.retain(|watch| !watch.is_over(machine));
    }

    pub fn end_all(&mut self) {
        self.0.clear();
    }
}
