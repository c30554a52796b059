//! The test bench's side of a served device.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use uapi::hw::{REG_RESET, RESET_DEVICE};

use super::interrupts::Interrupts;
use crate::bus::Bus;
use crate::registers::Registers;
use crate::{Injection, lock};

const SPURIOUS_PERIOD: Duration = Duration::from_millis(1);

/// Makes the device of a [`VfioServer`](super::VfioServer) misbehave, from any thread.
#[derive(Clone)]
pub struct Injector {
    pub(super) registers: Arc<Registers>,
    pub(super) bus: Arc<Bus>,
    pub(super) interrupts: Arc<Mutex<Interrupts>>,
}

impl Injector {
    /// Adds to those that are in force.
    pub fn inject(&self, injection: Injection) {
        let injections = &self.registers.injections;
        match injection {
            _ if injections.has(injection) => {}
            Injection::Amnesia => {
                self.registers.write(REG_RESET, RESET_DEVICE);
                self.registers.wait_until_idle();
            }
            Injection::SpuriousInterrupts => {
                injections.add(injection);
                let injector = self.clone();
                std::thread::spawn(move || injector.send_spurious_interrupts());
            }
            Injection::Vanished => {
                injections.add(injection);
                self.bus.set_blocked(true);
                self.registers.flush();
            }
            _ => injections.add(injection),
        }
    }

    /// In turn, with the status bit set but no event, and with not even that.
    fn send_spurious_interrupts(&self) {
        while self.registers.injections.has(Injection::SpuriousInterrupts) {
            self.registers.interrupt();
            std::thread::sleep(SPURIOUS_PERIOD);
            lock(&self.interrupts).send();
            std::thread::sleep(SPURIOUS_PERIOD);
        }
    }

    /// Ends them all. What has hung or vanished still needs its reset.
    pub fn clear(&self) {
        self.registers.injections.clear();
    }

    /// How often, since the last call, the device has made or been sent to make DMA to memory that
    /// is unmapped, or whose unmap it has acknowledged.
    pub fn take_strays(&self) -> u64 {
        self.bus.take_strays()
    }
}
