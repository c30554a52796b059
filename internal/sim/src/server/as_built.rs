//! Radiance as built, as a PCI function whose one BAR has its part of the chip's address map.

use std::fs::File;
use std::io::{self, ErrorKind};

use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, ServerBackend};

use super::pci_config::PciConfig;
use super::vfio::{Backend, map_for_dma, register_offset, unmap_for_dma};
use super::{Injector, InterruptKind};
use crate::as_built::{Chip, WINDOW_BYTES};

pub struct AsBuiltFunction {
    chip: Chip,
    config: PciConfig,
}

impl AsBuiltFunction {
    pub fn new(chip: Chip) -> Self {
        Self { chip, config: PciConfig::new(InterruptKind::Intx, WINDOW_BYTES) }
    }
}

impl Backend for AsBuiltFunction {
    fn disconnect(&mut self) {
        self.chip.hold(true);
        self.chip.bus.remove(0, u64::MAX);
    }

    fn injector(&self) -> Option<Injector> {
        None
    }
}

impl ServerBackend for AsBuiltFunction {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        match (region, register_offset(offset, data.len())) {
            (VFIO_PCI_CONFIG_REGION_INDEX, _) => {
                self.config.read(offset as usize, data).ok_or(ErrorKind::InvalidInput)?;
            }
            (_, Some(offset)) => data.copy_from_slice(&self.chip.read(offset).to_le_bytes()),
            _ => data.fill(0),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        if region == VFIO_PCI_CONFIG_REGION_INDEX {
            self.config.write(offset as usize, data).ok_or(ErrorKind::InvalidInput)?;
        } else if let Ok(value) = data.try_into() {
            self.chip.write_wide(offset, u64::from_le_bytes(value));
        } else if let Some((offset, value)) =
            register_offset(offset, data.len()).zip(data.first_chunk())
        {
            self.chip.write(offset, u32::from_le_bytes(*value));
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
        map_for_dma(&self.chip.bus, flags, (offset, address, size), file)
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        unmap_for_dma(&self.chip.bus, flags, address, size);
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.chip.hold(true);
        Ok(())
    }

    fn set_irqs(&mut self, _: u32, _: u32, _: u32, _: u32, _: Vec<File>) -> io::Result<()> {
        Ok(())
    }
}
