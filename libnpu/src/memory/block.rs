//! One buffer of the transport, with its host mapping.

use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use uapi::hw::PAGE_SIZE;
use uapi::ioctl::{BUFFER_COHERENT, BUFFER_FIXED, BUFFER_READ_ONLY};

use super::{HostMemory, View};
use crate::link::Link;
use crate::transport::{Placed, Placement};
use crate::{Error, ErrorKind, Result};

pub struct Block {
    pub link: Arc<Link>,
    pub placed: Placed,
    pub view: View,
    pub is_read_only: bool,
    is_destroyed: bool,
}

impl Block {
    /// `size` is a multiple of the device's page size.
    pub fn create(link: &Arc<Link>, size: usize, placement: Placement) -> Result<Self> {
        // SAFETY: the block destroys the buffer before it lets go of the view.
        let created = unsafe { link.transport()?.create_buffer(size, placement) };
        let (placed, view) =
            created.map_err(|errno| explain("allocate", size, placement, errno))?;
        Ok(Self::new(link, placed, view, placement))
    }

    /// Gives the view back if it cannot be pinned.
    pub fn pin(link: &Arc<Link>, view: View, placement: Placement) -> Result<Self, (Error, View)> {
        let pinned = link.transport().and_then(|transport| {
            // SAFETY: the block destroys the buffer before it lets go of the view.
            unsafe { transport.pin(&view, placement) }
                .map_err(|errno| explain("pin", view.size(), placement, errno))
        });
        match pinned {
            Ok(placed) => Ok(Self::new(link, placed, view, placement)),
            Err(error) => Err((error, view)),
        }
    }

    fn new(link: &Arc<Link>, placed: Placed, view: View, placement: Placement) -> Self {
        let is_read_only = placement.flags & BUFFER_READ_ONLY != 0;
        Self { link: link.clone(), placed, view, is_read_only, is_destroyed: false }
    }

    /// Hands a range over in a `SYNC_*` direction, where the device needs that.
    pub fn sync(&self, direction: u32, offset: usize, size: usize) -> Result<()> {
        let transport = self.link.transport()?;
        if !self.placed.needs_sync || size == 0 {
            return Ok(());
        }
        transport
            .sync(self.placed.handle, direction, offset, size)
            .map_err(|errno| Error::os("sync a buffer", errno))
    }

    /// Takes the memory away from the device, and returns it if it was pinned.
    pub fn destroy(&mut self) -> Option<HostMemory> {
        if std::mem::replace(&mut self.is_destroyed, true) {
            return None;
        }
        match self.link.transport().map(|transport| transport.destroy_buffer(self.placed.handle)) {
            Ok(Ok(()) | Err(Errno::ENODEV | Errno::ESHUTDOWN)) => {
                return self.view.take_host_memory();
            }
            Ok(Err(errno)) => {
                log::error!("leaking a buffer that the device may still use: {errno}")
            }
            // In a forked child, the addresses of the missing mapping may have a new use.
            Err(_) => {}
        }
        self.view.leak();
        None
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.destroy();
    }
}

fn explain(
    verb: &str,
    size: usize,
    Placement { flags, address }: Placement,
    errno: Errno,
) -> Error {
    let (kind, cause) = match errno {
        Errno::EEXIST => {
            (ErrorKind::AddressInUse, format!("a buffer or a program overlaps {address:#x}"))
        }
        Errno::EINVAL if flags & BUFFER_FIXED != 0 => {
            let problem = match address {
                0 => "is in page zero, which stays unmapped",
                _ if !address.is_multiple_of(PAGE_SIZE) => "is not a multiple of 4096",
                _ => "leaves no room below 2 GiB",
            };
            (ErrorKind::InvalidArgument, format!("address {address:#x} {problem}"))
        }
        Errno::ENOSPC => (ErrorKind::Exhausted, "the device's address space has no room".into()),
        Errno::EDQUOT if flags & BUFFER_COHERENT != 0 => (
            ErrorKind::Exhausted,
            "the context's limit on memory for queues and fences is reached".into(),
        ),
        Errno::EDQUOT => {
            let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap_or_default();
            (
                ErrorKind::Exhausted,
                format!("RLIMIT_MEMLOCK allows {limit} in all; raise `ulimit -l`"),
            )
        }
        Errno::ENOBUFS => (
            ErrorKind::Exhausted,
            "the server's limit on buffers is reached; use fewer and larger ones".into(),
        ),
        Errno::EFAULT => {
            (ErrorKind::Unsupported, "the kernel cannot pin memory of this kind".into())
        }
        Errno::EOPNOTSUPP => {
            (ErrorKind::Unsupported, "this device cannot pin; import instead".into())
        }
        _ => return Error::os(&format!("{verb} {size} bytes"), errno),
    };
    Error::new(kind, format!("cannot {verb} {size} bytes: {cause}"))
}
