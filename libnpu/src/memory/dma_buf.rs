//! Memory that another driver exports.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::PollFlags;
use uapi::ioctl::SYNC_FOR_HOST;

use super::block::Block;
use super::{Buffer, BufferOptions, Storage, View};
use crate::error::{check_limit, errno_of};
use crate::transport::poll_for;
use crate::{Device, Error, ErrorKind, Result};

/// From `linux/dma-buf.h`.
const IOCTL_SYNC: u32 = 0x4008_6200;
const SYNC_READ_WRITE: u64 = 0x3;
const SYNC_END: u64 = 0x4;

pub struct DmaBuf(pub File);

impl DmaBuf {
    /// Hands all of it over in a `SYNC_*` direction.
    pub fn sync(&self, direction: u32) -> Result<(), Errno> {
        let flags = SYNC_READ_WRITE | if direction == SYNC_FOR_HOST { 0 } else { SYNC_END };
        loop {
            // SAFETY: the file is a dma-buf, for which this call only reads the flags.
            match Errno::result(unsafe {
                libc::ioctl(self.0.as_raw_fd(), IOCTL_SYNC as _, &raw const flags)
            }) {
                Err(Errno::EINTR | Errno::EAGAIN) => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}

impl Storage {
    pub fn is_dma_buf(&self) -> bool {
        self.block().dma_buf.is_some()
    }

    /// Waits for the fences of other drivers' writes to a dma-buf and, if the device may write it
    /// too, for those of their reads.
    pub fn wait_for_other_drivers(&self, deadline: Option<Instant>) -> Result<()> {
        let Block { dma_buf: Some(DmaBuf(file)), is_read_only, .. } = self.block() else {
            return Ok(());
        };
        let event = if *is_read_only { PollFlags::POLLIN } else { PollFlags::POLLOUT };
        poll_for(file, event, deadline).map_err(|errno| match errno {
            Errno::ETIMEDOUT => {
                Error::new(ErrorKind::Timeout, "another driver still uses a dma-buf")
            }
            _ => Error::os("wait for a dma-buf", errno),
        })
    }
}

fn is_dma_buf(file: &File) -> bool {
    const MAGIC: u64 = 0x444d_4142;
    nix::sys::statfs::fstatfs(file).is_ok_and(|system| system.filesystem_type().0 as u64 == MAGIC)
}

impl Device {
    /// Maps all of a dma-buf for the device with no copy, so that it shares the memory with another
    /// process, context or driver. The descriptor may be closed afterwards.
    ///
    /// This needs [`Capabilities::dma_buf`](crate::Capabilities::dma_buf), and an exporter that allows
    /// `mmap`. A submission that names the buffer first waits for the fences that other drivers have
    /// put on it. It adds none, so wait for your work before you pass the memory on.
    pub fn import_dma_buf(&self, dma_buf: impl AsFd, options: BufferOptions) -> Result<Buffer> {
        self.context.link.check()?;
        if !self.capabilities().dma_buf {
            return Err(Error::new(ErrorKind::Unsupported, "this device cannot import a dma-buf"));
        }
        let failed = |error| Error::os("import a dma-buf", errno_of(error));
        let mut file = File::from(dma_buf.as_fd().try_clone_to_owned().map_err(failed)?);
        if !is_dma_buf(&file) {
            return Err(Error::invalid("the descriptor is not a dma-buf"));
        }
        let size = file.seek(SeekFrom::End(0)).map_err(failed)? as usize;
        check_limit("bytes in a buffer", size, self.capabilities().limits.buffer_bytes)?;

        let view = match View::shared(&file, 0, size) {
            Err(Errno::EACCES) if options.read_only => View::shared_read_only(&file, size),
            Err(Errno::EACCES) => {
                let message = "the dma-buf is read-only; import it with the read-only option";
                return Err(Error::new(ErrorKind::PermissionDenied, message));
            }
            mapped => mapped,
        };
        let view = view.map_err(|errno| Error::os("map a dma-buf", errno))?;
        self.context.retire_finished();
        let block = Block::import(&self.context.link, DmaBuf(file), view, options.placement())?;
        Ok(Buffer::new(&self.context, Storage::whole(block), size))
    }
}
