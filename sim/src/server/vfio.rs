//! Serves the model as a PCI function to QEMU's `vfio-user-pci`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex};

use nix::sys::socket::SockType;
use uapi::hw::{REG_RESET, RESET_DEVICE};
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use super::interrupts::Interrupts;
use super::pci_config::{self, PciConfig};
use super::socket::{SocketFile, listen};
use super::{Injector, InterruptKind, ServeError};
use crate::device::Device;
use crate::injection::Injections;
use crate::{Config, Injection, Region, lock};

/// A model for one virtual machine at a time.
pub struct VfioServer {
    server: Server,
    function: Function,
    file: SocketFile,
}

impl VfioServer {
    /// Starts a model and listens on `path`, which only this user can reach.
    pub fn bind(path: &Path, config: Config, best: InterruptKind) -> Result<Self, ServeError> {
        let injections = Arc::new(Injections::default());
        let interrupts = Arc::new(Mutex::new(Interrupts::new(injections.clone())));
        let line = interrupts.clone();
        let device =
            Device::start(config, Box::new(move |level| lock(&line).set_level(level)), injections)?;
        let mut function = Function { device, config: PciConfig::new(best), best, interrupts };
        function.reset_function();

        let (listener, file) = listen(path, SockType::Stream)?;
        let irqs = (0..VFIO_PCI_NUM_IRQS).map(|index| irq(index, best)).collect();
        let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
        Ok(Self { server: Server::from_owned_fd(listener, true, irqs, regions), function, file })
    }

    /// A handle with which to make the device misbehave.
    pub fn injector(&self) -> Injector {
        let Function { device, interrupts, .. } = &self.function;
        Injector {
            registers: device.registers.clone(),
            bus: device.bus.clone(),
            interrupts: interrupts.clone(),
        }
    }

    /// Serves one connection after another, each on a fresh device. Returns only if the socket
    /// breaks.
    pub fn serve(&mut self) -> ServeError {
        loop {
            // The protocol library panics on a malformed handshake, before it reaches the model.
            match catch_unwind(AssertUnwindSafe(|| self.server.run(&mut self.function))) {
                Ok(Ok(())) => {}
                Ok(Err(vfio_user::Error::SocketAccept(error))) => return self.file.error(error),
                Ok(Err(error)) => log::info!("the connection ended: {error}"),
                Err(_) => log::warn!("dropped a connection that does not speak vfio-user"),
            }
            let injections = self.function.device.registers.injections.clone();
            injections.clear();
            self.function.reset_function();
            self.function.device.bus.remove(0, u64::MAX);
            *lock(&self.function.interrupts) = Interrupts::new(injections);
        }
    }
}

fn irq(index: u32, best: InterruptKind) -> IrqInfo {
    let (flags, count) = match index {
        VFIO_PCI_INTX_IRQ_INDEX => (VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED, 1),
        VFIO_PCI_MSI_IRQ_INDEX if best >= InterruptKind::Msi => (VFIO_IRQ_INFO_NORESIZE, 1),
        VFIO_PCI_MSIX_IRQ_INDEX if best == InterruptKind::Msix => (VFIO_IRQ_INFO_NORESIZE, 1),
        _ => (0, 0),
    };
    IrqInfo { index, flags: flags | VFIO_IRQ_INFO_EVENTFD, count }
}

/// No region is mappable: that would turn off posted writes, and doorbells need those.
fn region(index: u32) -> ServerRegion {
    let size = match index {
        VFIO_PCI_BAR0_REGION_INDEX => pci_config::BAR0_SIZE.into(),
        VFIO_PCI_BAR2_REGION_INDEX => pci_config::BAR2_SIZE.into(),
        VFIO_PCI_CONFIG_REGION_INDEX => pci_config::SIZE as u64,
        _ => 0,
    };
    let flags =
        if size == 0 { 0 } else { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE };
    let argsz = size_of::<vfio_region_info>() as u32;
    let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
    ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
}

struct Function {
    device: Device,
    config: PciConfig,
    best: InterruptKind,
    interrupts: Arc<Mutex<Interrupts>>,
}

impl Function {
    fn has_vanished(&self) -> bool {
        self.device.registers.injections.has(Injection::Vanished)
    }

    /// Whether an access to a region gets no answer.
    fn is_deaf(&self, region: u32) -> bool {
        self.has_vanished() || (self.config.is_asleep() && region != VFIO_PCI_CONFIG_REGION_INDEX)
    }

    fn reset_function(&mut self) {
        self.device.registers.injections.remove(Injection::DeadDevice);
        self.device.registers.write(REG_RESET, RESET_DEVICE);
        self.device.registers.wait_until_idle();
        self.config = PciConfig::new(self.best);
        self.follow_bus_master();
    }

    fn follow_bus_master(&self) {
        if self.device.bus.set_blocked(!self.config.is_bus_master() || self.has_vanished()) {
            self.device.registers.flush();
        }
    }
}

/// The offset of an access to BAR 0, if it is one that the device takes.
fn register_offset(offset: u64, size: usize) -> Option<u32> {
    u32::try_from(offset).ok().filter(|offset| size == 4 && offset.is_multiple_of(4))
}

impl ServerBackend for Function {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        match (region, register_offset(offset, data.len())) {
            _ if self.is_deaf(region) => data.fill(u8::MAX),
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
            _ if self.is_deaf(region) => {}
            (VFIO_PCI_CONFIG_REGION_INDEX, _) => {
                if self.config.write(offset as usize, data).ok_or(ErrorKind::InvalidInput)? {
                    self.reset_function();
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
        // ROMs and other devices' BARs come with no file, and are out of the device's reach.
        if let Some(file) = file {
            let region = Region::of_file(&file, offset, size, flags.contains(DmaMapFlags::WRITE))
                .inspect_err(|error| {
                log::error!("cannot map guest memory at {address:#x}: {error}")
            })?;
            self.device.bus.insert(address, region.into_span());
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let everything = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let (address, size) = if everything { (0, u64::MAX) } else { (address, size) };
        self.device.bus.remove(address, size);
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
