//! PCI configuration space, which a vfio-user server emulates in full.

use uapi::hw::{PCI_DEVICE_ID, PCI_VENDOR_ID, WINDOW_SIZE};

use crate::registers::CONTEXTS;

pub const SIZE: usize = 0x1000;
/// The registers, then the doorbells.
pub const BAR0_SIZE: u32 = ((CONTEXTS as u32 + 1) * WINDOW_SIZE).next_power_of_two();
/// The MSI-X table and its pending bits, which QEMU emulates itself.
pub const BAR2_SIZE: u32 = 0x1000;

const COMMAND: usize = 0x04;
const BAR0: usize = 0x10;
const BUS_MASTER: u8 = 1 << 2;
const POWER: usize = 0x40;
const D3_HOT: u8 = 3;
const MSI: usize = 0x50;
const MSIX: usize = 0x60;
const EXPRESS: usize = 0x70;
/// The high byte of the device control register, whose top bit starts a function-level reset.
const RESET_BYTE: usize = EXPRESS + 9;
/// Bit 0 stands in for a board's reset line, where the function poses as a platform device.
const RESET_LINE: usize = 0xf0;

const fn capability(id: u32, next: usize, control: u32) -> u32 {
    control << 16 | (next as u32) << 8 | id
}

/// Offset, value at reset, and writable bits of each 32-bit register that is not simply zero.
const LAYOUT: &[(usize, u32, u32)] = &[
    (0x00, (PCI_DEVICE_ID as u32) << 16 | PCI_VENDOR_ID as u32, 0),
    // Has capabilities. Memory, bus mastering, error reports and INTx can be switched.
    (COMMAND, 0x0010_0000, 0x0546),
    // A processing accelerator, revision 1.
    (0x08, 0x1200_0001, 0),
    (0x0c, 0, 0xff),
    (0x18, 0, !(BAR2_SIZE - 1)),
    (0x34, POWER as u32, 0),
    // INTA.
    (0x3c, 0x0100, 0xff),
    (POWER, capability(0x01, MSI, 3), 0),
    // D0 or D3hot, on the way back from which it is reset.
    (POWER + 4, 0, 0x3),
    // One vector, 64-bit address.
    (MSI, capability(0x05, MSIX, 0x80), 0x0001_0000),
    (MSI + 4, 0, !3),
    (MSI + 8, 0, !0),
    (MSI + 12, 0, 0xffff),
    // One vector, with the table and the pending bits in BAR 2.
    (MSIX, capability(0x11, EXPRESS, 0), 0xc000_0000),
    (MSIX + 4, 2, 0),
    (MSIX + 8, (BAR2_SIZE / 2) | 2, 0),
    // A version 2 endpoint with function-level reset and a 2.5 GT/s x1 link.
    (EXPRESS, capability(0x10, 0, 2), 0),
    (EXPRESS + 4, 1 << 28 | 1 << 15, 0),
    (EXPRESS + 8, 0, 0x7fff),
    (EXPRESS + 12, 0x11, 0),
    (EXPRESS + 16, 0x0011_0000, 0xcb),
    (RESET_LINE, 0, 1),
];

/// The best kind of interrupt that the function offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InterruptKind {
    /// Only the legacy line.
    Intx,
    /// That and MSI.
    Msi,
    /// All three.
    Msix,
}

pub struct PciConfig {
    bytes: [u8; SIZE],
    writable: [u8; SIZE],
}

impl PciConfig {
    pub fn new(interrupts: InterruptKind, bar0_size: u32) -> Self {
        let mut config = Self { bytes: [0; SIZE], writable: [0; SIZE] };
        for &(offset, value, writable) in LAYOUT.iter().chain(&[(BAR0, 0, !(bar0_size - 1))]) {
            config.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
            config.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
        }
        match interrupts {
            InterruptKind::Intx => config.bytes[POWER + 1] = EXPRESS as u8,
            InterruptKind::Msi => config.bytes[MSI + 1] = EXPRESS as u8,
            InterruptKind::Msix => {}
        }
        config
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.bytes.get(offset..)?.get(..into.len())?);
        Some(())
    }

    /// Says whether the write resets the function.
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Option<bool> {
        let was_asleep = self.is_asleep();
        let bytes = self.bytes.get_mut(offset..)?.get_mut(..from.len())?;
        for ((byte, new), writable) in bytes.iter_mut().zip(from).zip(&self.writable[offset..]) {
            *byte = *byte & !writable | new & writable;
        }
        let reset_byte = RESET_BYTE.checked_sub(offset).and_then(|index| from.get(index));
        Some(reset_byte.is_some_and(|byte| byte & 0x80 != 0) || (was_asleep && !self.is_asleep()))
    }

    pub fn is_asleep(&self) -> bool {
        self.bytes[POWER + 4] == D3_HOT
    }

    pub fn is_held_in_reset(&self) -> bool {
        self.bytes[RESET_LINE] != 0
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0 && !self.is_asleep()
    }
}
