//! The device with our front end, as a PCI function.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use uapi::hw::{REG_RESET, RESET_DEVICE};
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, ServerBackend};

use super::interrupts::Interrupts;
use super::pci_config::{BAR0_SIZE, PciConfig};
use super::vfio::{Backend, map_for_dma, register_offset, unmap_for_dma};
use super::{Injector, InterruptKind};
use crate::device::Device;
use crate::injection::Injections;
use crate::{Config, ConfigError, Injection, lock};

pub struct Function {
    device: Device,
    config: PciConfig,
    best: InterruptKind,
    interrupts: Arc<Mutex<Interrupts>>,
}

impl Function {
    pub fn start(config: Config, best: InterruptKind) -> Result<Self, ConfigError> {
        let injections = Arc::new(Injections::default());
        let interrupts = Arc::new(Mutex::new(Interrupts::new(injections.clone())));
        let line = interrupts.clone();
        let device = Device::start(
            config,
            Arc::new(std::time::Instant::now()),
            Box::new(move |level| lock(&line).set_level(level)),
            injections,
        )?;
        let mut function =
            Self { device, config: PciConfig::new(best, BAR0_SIZE), best, interrupts };
        function.reset_function();
        Ok(function)
    }

    fn has_vanished(&self) -> bool {
        self.device.registers.injections.has(Injection::Vanished)
    }

    /// Whether an access to a region gets no answer.
    fn ignores_access(&self, region: u32) -> bool {
        let is_off = self.config.is_asleep() || self.config.is_held_in_reset();
        self.has_vanished() || (is_off && region != VFIO_PCI_CONFIG_REGION_INDEX)
    }

    fn reset_device(&self) {
        self.device.registers.injections.remove(Injection::DeadDevice);
        self.device.registers.write(REG_RESET, RESET_DEVICE);
        self.device.registers.wait_until_idle();
    }

    fn reset_function(&mut self) {
        self.reset_device();
        self.config = PciConfig::new(self.best, BAR0_SIZE);
        self.follow_bus_master();
    }

    fn follow_bus_master(&self) {
        if self.device.bus.set_blocked(!self.config.is_bus_master() || self.has_vanished()) {
            self.device.registers.flush();
        }
    }
}

impl Backend for Function {
    fn disconnect(&mut self) {
        let injections = self.device.registers.injections.clone();
        injections.clear();
        self.reset_function();
        self.device.bus.remove(0, u64::MAX);
        *lock(&self.interrupts) = Interrupts::new(injections);
    }

    fn injector(&self) -> Option<Injector> {
        Some(Injector {
            registers: self.device.registers.clone(),
            bus: self.device.bus.clone(),
            interrupts: self.interrupts.clone(),
        })
    }
}

impl ServerBackend for Function {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        match (region, register_offset(offset, data.len())) {
            _ if self.ignores_access(region) => data.fill(u8::MAX),
            (VFIO_PCI_CONFIG_REGION_INDEX, _) => {
                self.config.read(offset as usize, data).ok_or(ErrorKind::InvalidInput)?;
            }
            (VFIO_PCI_BAR0_REGION_INDEX, Some(offset)) => {
                data.copy_from_slice(&self.device.registers.read(offset).to_le_bytes());
            }
            // A client can make any access through its doorbell window, so none is an error.
            _ if data.len() <= size_of::<u64>() => data.fill(0),
            _ => return Err(ErrorKind::InvalidInput.into()),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        match (region, register_offset(offset, data.len()).zip(data.first_chunk())) {
            _ if self.ignores_access(region) => {}
            (VFIO_PCI_CONFIG_REGION_INDEX, _) => {
                if self.config.write(offset as usize, data).ok_or(ErrorKind::InvalidInput)? {
                    self.reset_function();
                } else if self.config.is_held_in_reset() {
                    self.reset_device();
                }
                self.follow_bus_master();
            }
            (VFIO_PCI_BAR0_REGION_INDEX, Some((offset, value))) => {
                self.device.registers.write(offset, u32::from_le_bytes(*value));
            }
            _ => {}
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        map_for_dma(&self.device.bus, flags, (offset, address, size), file)
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        unmap_for_dma(&self.device.bus, flags, address, size);
        self.device.registers.flush();
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.reset_function();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        _: u32,
        _: u32,
        mut files: Vec<File>,
    ) -> io::Result<()> {
        lock(&self.interrupts).configure(index, flags, files.pop());
        Ok(())
    }
}
