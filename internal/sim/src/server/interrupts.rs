//! Turns the device's interrupt level into MSI-X, MSI or INTx, through QEMU's eventfds.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use vfio_bindings::bindings::vfio::*;

use crate::Injection;
use crate::injection::Injections;

const INJECTED_DELAY: Duration = Duration::from_millis(100);

pub struct Interrupts {
    injections: Arc<Injections>,
    intx: Option<File>,
    /// MSI or MSI-X, of which a driver enables one at most.
    message: Option<File>,
    /// VFIO masks INTx each time that it fires, until the guest has finished with it.
    intx_masked: bool,
    level: bool,
}

impl Interrupts {
    pub fn new(injections: Arc<Injections>) -> Self {
        Self { injections, intx: None, message: None, intx_masked: false, level: false }
    }

    pub fn set_level(&mut self, level: bool) {
        self.level = level;
        self.deliver();
    }

    fn deliver(&mut self) {
        if self.level {
            self.send();
        }
    }

    pub fn send(&mut self) {
        let has = |injection| self.injections.has(injection);
        let target = match (&self.message, &self.intx) {
            _ if has(Injection::LostInterrupts) || has(Injection::Vanished) => return,
            (Some(message), _) => message,
            (None, Some(intx)) if !self.intx_masked => {
                self.intx_masked = true;
                intx
            }
            _ => return,
        };
        // This fails only if the peer has gone, or has not taken the last interrupt.
        let signal = |mut eventfd: &File| drop(eventfd.write(&1_u64.to_ne_bytes()));
        if !has(Injection::LateInterrupts) {
            signal(target);
        } else if let Ok(target) = target.try_clone() {
            std::thread::spawn(move || {
                std::thread::sleep(INJECTED_DELAY);
                signal(&target);
            });
        }
    }

    /// Acts on `VFIO_DEVICE_SET_IRQS`.
    pub fn configure(&mut self, index: u32, flags: u32, eventfd: Option<File>) {
        let is_intx = index == VFIO_PCI_INTX_IRQ_INDEX;
        match flags & VFIO_IRQ_SET_ACTION_TYPE_MASK {
            VFIO_IRQ_SET_ACTION_MASK if is_intx => self.intx_masked = true,
            VFIO_IRQ_SET_ACTION_UNMASK if is_intx => self.intx_masked = false,
            VFIO_IRQ_SET_ACTION_TRIGGER => {
                let eventfd = eventfd
                    .filter(|file| fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).is_ok());
                match index {
                    VFIO_PCI_INTX_IRQ_INDEX => (self.intx, self.intx_masked) = (eventfd, false),
                    VFIO_PCI_MSI_IRQ_INDEX | VFIO_PCI_MSIX_IRQ_INDEX => self.message = eventfd,
                    _ => return,
                }
            }
            _ => return,
        }
        self.deliver();
    }
}
