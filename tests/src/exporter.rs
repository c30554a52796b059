//! dma-bufs from a driver other than ours.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;
use std::process::Command;

use memmap2::MmapMut;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::Finally;
use crate::guest::read;

/// The exporter's view of some memory, and a dma-buf of it.
pub fn dma_buf(size: usize) -> (MmapMut, File) {
    // Debian's 6.1 has no udmabuf.
    let (memory, shared) = match File::open("/dev/udmabuf") {
        Ok(exporter) => from_udmabuf(&exporter, size as u64),
        Err(_) => {
            let Vgem { shared, .. } = Vgem::new(size as u32);
            (shared.try_clone().unwrap(), shared)
        }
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

/// Memory of the driver vgem, which can put fences on it.
pub struct Vgem {
    card: File,
    handle: u32,
    /// The dma-buf.
    pub shared: File,
}

impl Vgem {
    /// Loads the driver, if it has to.
    pub fn new(size: u32) -> Self {
        const CREATE_DUMB: u32 = 0xc020_64b2;
        const HANDLE_TO_FD: u32 = 0xc00c_642d;

        load_vgem();
        let card = File::options().read(true).write(true).open("/dev/dri/card0").unwrap();
        // Height, width and bits a pixel; the handle comes back in the fifth word.
        let handle = call(&card, CREATE_DUMB, [1, size, 8, 0, 0, 0, 0, 0])[4];
        let [.., exported] = call(&card, HANDLE_TO_FD, [handle, libc::O_RDWR as u32, 0]);
        // SAFETY: the descriptor is new.
        Self { card, handle, shared: unsafe { File::from_raw_fd(exported as i32) } }
    }

    /// Marks it as being written or read, until the result is dropped or ten seconds have passed.
    #[must_use]
    pub fn fence(&self, is_write: bool) -> Finally<impl FnMut()> {
        const ATTACH: u32 = 0xc010_6441;
        const SIGNAL: u32 = 0x4008_6442;

        let fence = call(&self.card, ATTACH, [self.handle, is_write.into(), 0, 0])[2];
        Finally(move || _ = call(&self.card, SIGNAL, [fence, 0]))
    }
}

fn call<const N: usize>(card: &File, request: u32, mut words: [u32; N]) -> [u32; N] {
    assert_eq!(request as usize >> 16 & 0xff, size_of_val(&words));
    // SAFETY: each of these calls reads and writes just that many words.
    Errno::result(unsafe { libc::ioctl(card.as_raw_fd(), request.into(), &raw mut words) })
        .unwrap();
    words
}

fn load_vgem() {
    let root = std::env::var("NPU_KERNEL_ROOT").unwrap();
    let release = read("/proc/sys/kernel/osrelease");
    let is_old = release.starts_with("6.1.");
    let (helper, suffix) = if is_old { (None, "ko") } else { (Some("drm_kms_helper"), "ko.xz") };
    for name in ["drm"].into_iter().chain(helper).chain(["drm_shmem_helper", "vgem/vgem"]) {
        let file =
            format!("{root}/usr/lib/modules/{release}/kernel/drivers/gpu/drm/{name}.{suffix}");
        if !Path::new("/sys/module").join(name.trim_start_matches("vgem/")).exists() {
            assert!(Command::new("/run/npu/bin/insmod").arg(file).status().unwrap().success());
        }
    }
}
