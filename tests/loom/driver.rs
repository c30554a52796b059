//! The two owners of a watch table, behind the calls that a transport makes.

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use uapi::init;
use uapi::ioctl::{BUFFER_COHERENT, Point};

use crate::memory::{DESCRIPTOR, Memory, Span, View};
use crate::{as_built_watches, emulator_watches, lock};

#[derive(Clone, Copy)]
pub enum Owner {
    Emulator,
    AsBuilt,
}

enum Table {
    Emulator(emulator_watches::Watches),
    AsBuilt(Mutex<as_built_watches::Watches>),
}

/// Each timeline counts as a buffer of its own, whose handle is its address.
pub struct Driver {
    memory: Rc<Memory>,
    table: Table,
}

impl Driver {
    pub fn new(owner: Owner, memory: Rc<Memory>) -> Self {
        let descriptor = Span(memory.clone(), DESCRIPTOR);
        let table = match owner {
            Owner::Emulator => Table::Emulator(emulator_watches::Watches::new(descriptor)),
            Owner::AsBuilt => Table::AsBuilt(Mutex::default()),
        };
        Self { memory, table }
    }

    /// Awaits all these values, on the timelines at these addresses.
    pub fn watch(&self, points: &[(usize, u64)]) -> Watch {
        let point = |&(at, value)| init!(Point { handle: at as u32, offset: at as u32, value });
        let points: Vec<_> = points.iter().map(point).collect();
        let span = |_| Some((Span(self.memory.clone(), 0), BUFFER_COHERENT));
        let view = |_| Some((View(self.memory.clone()), BUFFER_COHERENT));
        let added = match &self.table {
            Table::Emulator(watches) => watches.add(&points, 0, span),
            Table::AsBuilt(watches) => as_built_watches::add(&mut lock(watches), &points, 0, view),
        };
        Watch(added.unwrap())
    }

    pub fn notify(&self) {
        match &self.table {
            Table::Emulator(watches) => watches.rescan(),
            Table::AsBuilt(watches) => _ = lock(watches).rescan(),
        }
    }

    /// What its timer does.
    pub fn recheck(&self) {
        match &self.table {
            Table::Emulator(watches) => watches.service(true),
            Table::AsBuilt(watches) => _ = lock(watches).recheck(),
        }
    }

    pub fn destroy_buffer(&self, address: usize) {
        match &self.table {
            Table::Emulator(watches) => watches.forget_buffer(address as u32),
            Table::AsBuilt(watches) => lock(watches).forget_buffer(address as u32),
        }
    }

    /// Only the emulator has interrupts.
    pub fn interrupt(&self) {
        if let Table::Emulator(watches) = &self.table {
            watches.service(false);
        }
    }

    /// Only the as-built transport runs its sequencer under the table's lock.
    pub fn lock_for_step(&self) -> Option<MutexGuard<'_, as_built_watches::Watches>> {
        match &self.table {
            Table::Emulator(_) => None,
            Table::AsBuilt(watches) => Some(lock(watches)),
        }
    }
}

pub struct Watch(OwnedFd);

impl Watch {
    /// Whether it is readable, and the driver has let go of its own end.
    pub fn has_ended(&self) -> bool {
        let mut polled = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        poll(&mut polled, PollTimeout::ZERO).unwrap();
        polled[0].revents().unwrap().contains(PollFlags::POLLIN | PollFlags::POLLHUP)
    }
}
