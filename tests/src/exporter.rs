//! dma-bufs from a driver other than ours.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;
use std::process::Command;

use memmap2::MmapMut;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::guest::read;

/// The exporter's view of some memory, and a dma-buf of it.
pub fn dma_buf(size: usize) -> (MmapMut, File) {
    // Debian's 6.1 has no udmabuf.
    let (memory, shared) = match File::open("/dev/udmabuf") {
        Ok(exporter) => from_udmabuf(&exporter, size as u64),
        Err(_) => from_vgem(size as u32),
    };
    // SAFETY: the tests touch it only while no device does.
    (unsafe { memmap2::MmapOptions::new().len(size).map_mut(&memory) }.unwrap(), shared)
}

fn from_udmabuf(exporter: &File, size: u64) -> (File, File) {
    const CREATE: libc::c_ulong = 0x4018_7542;

    let memory = File::from(memfd_create("test", MFdFlags::MFD_ALLOW_SEALING).unwrap());
    memory.set_len(size).unwrap();
    fcntl(&memory, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).unwrap();
    let request = [memory.as_raw_fd() as u64, 0, size];
    // SAFETY: the call reads the descriptor, flags, offset and size, and gives a new descriptor.
    unsafe {
        let exported = libc::ioctl(exporter.as_raw_fd(), CREATE, &raw const request);
        (memory, File::from_raw_fd(Errno::result(exported).unwrap()))
    }
}

fn from_vgem(size: u32) -> (File, File) {
    const CREATE_DUMB: libc::c_ulong = 0xc020_64b2;
    const HANDLE_TO_FD: libc::c_ulong = 0xc00c_642d;

    let root = std::env::var("NPU_KERNEL_ROOT").unwrap();
    let release = read("/proc/sys/kernel/osrelease");
    for (folder, name) in [("", "drm"), ("", "drm_shmem_helper"), ("vgem/", "vgem")] {
        let file =
            format!("{root}/usr/lib/modules/{release}/kernel/drivers/gpu/drm/{folder}{name}.ko");
        if !Path::new("/sys/module").join(name).exists() {
            assert!(Command::new("insmod").arg(file).status().unwrap().success());
        }
    }
    let card = File::options().read(true).write(true).open("/dev/dri/card0").unwrap();
    // Height, width and bits a pixel; the handle comes back in the fifth word.
    let mut dumb = [1, size, 8, 0, 0, 0, 0, 0];
    // SAFETY: each call reads and writes just those words, and the descriptor is new.
    let shared = unsafe {
        Errno::result(libc::ioctl(card.as_raw_fd(), CREATE_DUMB, &raw mut dumb)).unwrap();
        let mut prime = [dumb[4] as i32, libc::O_RDWR, -1];
        Errno::result(libc::ioctl(card.as_raw_fd(), HANDLE_TO_FD, &raw mut prime)).unwrap();
        File::from_raw_fd(prime[2])
    };
    (shared.try_clone().unwrap(), shared)
}
