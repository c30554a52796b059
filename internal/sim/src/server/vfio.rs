//! Serves the emulator as a PCI function to QEMU's `vfio-user-pci`.

use std::fs::File;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use nix::sys::socket::SockType;
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use super::as_built::AsBuiltFunction;
use super::function::Function;
use super::socket::{SocketFile, listen};
use super::{Injector, InterruptKind, ServeError, pci_config};
use crate::as_built::{Chip, WINDOW_BYTES};
use crate::bus::Bus;
use crate::{Config, Region};

/// A PCI function.
pub trait Backend: ServerBackend + Send {
    /// Makes it as new, for the next connection.
    fn disconnect(&mut self);
    fn injector(&self) -> Option<Injector>;
}

/// An emulator for one virtual machine at a time.
pub struct VfioServer {
    server: Server,
    function: Box<dyn Backend>,
    file: SocketFile,
}

impl VfioServer {
    /// Starts an emulator and listens on `path`, which only this user can reach.
    pub fn bind(path: &Path, config: Config, best: InterruptKind) -> Result<Self, ServeError> {
        Self::of(Box::new(Function::start(config, best)?), path, pci_config::BAR0_SIZE, best)
    }

    /// The same for Radiance as built.
    pub fn bind_as_built(path: &Path, config: Config) -> Result<Self, ServeError> {
        let function = Box::new(AsBuiltFunction::new(Chip::start(config)?));
        Self::of(function, path, WINDOW_BYTES, InterruptKind::Intx)
    }

    fn of(
        function: Box<dyn Backend>,
        path: &Path,
        bar0_size: u32,
        best: InterruptKind,
    ) -> Result<Self, ServeError> {
        let (listener, file) = listen(path, SockType::Stream)?;
        let irqs = (0..VFIO_PCI_NUM_IRQS).map(|index| irq(index, best)).collect();
        let regions = (0..VFIO_PCI_NUM_REGIONS).map(|index| region(index, bar0_size)).collect();
        Ok(Self { server: Server::from_owned_fd(listener, true, irqs, regions), function, file })
    }

    /// A handle with which to make the device misbehave. Radiance as built has none.
    pub fn injector(&self) -> Option<Injector> {
        self.function.injector()
    }

    /// Serves one connection after another, each on a fresh device. Returns only if the socket
    /// breaks.
    pub fn serve(&mut self) -> ServeError {
        loop {
            // The protocol library panics on a malformed handshake, before it reaches the emulator.
            match catch_unwind(AssertUnwindSafe(|| self.server.run(&mut *self.function))) {
                Ok(Ok(())) => {}
                Ok(Err(vfio_user::Error::SocketAccept(error))) => return self.file.error(error),
                Ok(Err(error)) => log::info!("the connection ended: {error}"),
                Err(_) => log::warn!("dropped a connection that does not speak vfio-user"),
            }
            self.function.disconnect();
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
fn region(index: u32, bar0_size: u32) -> ServerRegion {
    let size = match index {
        VFIO_PCI_BAR0_REGION_INDEX => bar0_size.into(),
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

/// The offset of an access to BAR 0, if it is one that the device takes.
pub fn register_offset(offset: u64, size: usize) -> Option<u32> {
    u32::try_from(offset).ok().filter(|offset| size == 4 && offset.is_multiple_of(4))
}

pub fn map_for_dma(
    bus: &Bus,
    flags: DmaMapFlags,
    (offset, address, size): (u64, u64, u64),
    file: Option<File>,
) -> io::Result<()> {
    // ROMs and other devices' BARs come with no file, and are out of the device's reach.
    if let Some(file) = file {
        let region = Region::of_file(&file, offset, size, flags.contains(DmaMapFlags::WRITE))
            .inspect_err(|error| log::error!("cannot map guest memory at {address:#x}: {error}"))?;
        bus.insert(address, region.into_span());
    }
    Ok(())
}

pub fn unmap_for_dma(bus: &Bus, flags: DmaUnmapFlags, address: u64, size: u64) {
    let everything = flags.contains(DmaUnmapFlags::UNMAP_ALL);
    let (address, size) = if everything { (0, u64::MAX) } else { (address, size) };
    bus.remove(address, size);
}
