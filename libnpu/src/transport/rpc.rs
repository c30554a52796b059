//! `radiance://rpc`: an emulator that `npu sim` serves on a Unix socket.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr, sockopt,
};
use uapi::init;
use uapi::ioctl::*;
use uapi::rpc::{self, Header};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Placed, Placement, Transport, no_free_context, poll_readable};
use crate::memory::View;
use crate::{Error, ErrorKind, Result, lock};

/// No request waits for the device's work, so a server that is silent for this long is stuck.
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Rpc {
    socket: OwnedFd,
    /// Held from a request until its reply.
    calling: Mutex<()>,
    info: Info,
}

struct Reply {
    header: Header,
    body: Vec<u8>,
    descriptor: Option<OwnedFd>,
}

impl Reply {
    fn accepted(self) -> Result<Self, Errno> {
        if self.header.error == 0 { Ok(self) } else { Err(Errno::from_raw(self.header.error)) }
    }
}

fn connect(path: &Path) -> Result<OwnedFd, Errno> {
    let socket =
        socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)?;
    socket::connect(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
    // The server will map our buffers, so another user's socket at this path must not get them.
    let (server, us) =
        (socket::getsockopt(&socket, sockopt::PeerCredentials)?.uid(), nix::unistd::geteuid());
    if server == us.as_raw() || server == 0 { Ok(socket) } else { Err(Errno::EACCES) }
}

fn explain_open_failure(path: &Path, errno: Errno) -> Error {
    let (kind, problem) = match errno {
        Errno::EBUSY => return no_free_context(path, None),
        Errno::ENOENT | Errno::ECONNREFUSED => {
            (ErrorKind::NotFound, "has no server; start one with `npu sim --socket PATH`")
        }
        Errno::EACCES => {
            (ErrorKind::PermissionDenied, "belongs to another user; start your own `npu sim`")
        }
        Errno::EPROTOTYPE => {
            (ErrorKind::Unsupported, "speaks another protocol; serve it with `npu sim --socket`")
        }
        Errno::ENAMETOOLONG => {
            (ErrorKind::InvalidArgument, "has a path longer than 107 bytes; shorten it")
        }
        _ => return Error::os(&format!("connect to {path:?}"), errno),
    };
    Error::new(kind, format!("the socket {path:?} {problem}"))
}

impl Rpc {
    pub fn open(path: &Path) -> Result<Self> {
        let explain = |errno| explain_open_failure(path, errno);
        let socket = connect(path).map_err(explain)?;
        let mut rpc = Self { socket, calling: Mutex::new(()), info: Info::default() };
        let reply = rpc.exchange(rpc::OP_OPEN, &[]).map_err(explain)?;
        if reply.header.version != rpc::VERSION {
            let (theirs, ours) = (reply.header.version, rpc::VERSION);
            let message = format!(
                "{path:?} speaks version {theirs} and this library {ours}; upgrade the older"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        rpc.info = rpc::read_body(&reply.accepted().map_err(explain)?.body);
        Ok(rpc)
    }

    fn hang_up(&self) {
        let _ = socket::shutdown(self.socket.as_raw_fd(), socket::Shutdown::Both);
    }

    fn send(&self, operation: u16, body: &[u8]) -> Result<(), Errno> {
        let header = Header { version: rpc::VERSION, operation, error: 0 };
        let parts = [IoSlice::new(header.as_bytes()), IoSlice::new(body)];
        loop {
            match socket::sendmsg::<()>(
                self.socket.as_raw_fd(),
                &parts,
                &[],
                MsgFlags::MSG_NOSIGNAL,
                None,
            ) {
                Err(Errno::EINTR) => {}
                Err(Errno::EPIPE | Errno::ECONNRESET) => return Err(Errno::ESHUTDOWN),
                sent => return sent.map(drop),
            }
        }
    }

    fn receive(&self) -> Result<Reply, Errno> {
        poll_readable(&self.socket, Some(Instant::now() + REPLY_TIMEOUT))?;
        let mut message = [0; rpc::MAX_MESSAGE];
        let (mut parts, mut control) = ([IoSliceMut::new(&mut message)], nix::cmsg_space!(RawFd));
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let received =
            socket::recvmsg::<()>(self.socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;

        let mut descriptor = None;
        // The list is cut short if this process has no descriptor to spare.
        for control in received.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::ScmRights(raw) = control {
                for raw in raw {
                    // SAFETY: the kernel has just made this descriptor for us.
                    descriptor = Some(unsafe { OwnedFd::from_raw_fd(raw) });
                }
            }
        }
        let length = received.bytes;
        let (header, body) =
            Header::read_from_prefix(&message[..length]).map_err(|_| Errno::ESHUTDOWN)?;
        Ok(Reply { header, body: body.to_vec(), descriptor })
    }

    fn exchange(&self, operation: u16, body: &[u8]) -> Result<Reply, Errno> {
        let _calling = lock(&self.calling);
        self.send(operation, body)?;
        self.receive().map_err(|_| {
            // A late reply would be taken for that of the next request.
            self.hang_up();
            Errno::ESHUTDOWN
        })
    }

    fn call<R: FromBytes + IntoBytes>(
        &self,
        operation: u16,
        request: impl IntoBytes + Immutable,
    ) -> Result<R, Errno> {
        Ok(rpc::read_body(&self.exchange(operation, request.as_bytes())?.accepted()?.body))
    }
}

impl Drop for Rpc {
    fn drop(&mut self) {
        // A forked child may still hold the socket.
        self.hang_up();
    }
}

impl Transport for Rpc {
    fn info(&self) -> Info {
        self.info
    }

    unsafe fn create_buffer(
        &self,
        size: usize,
        placement: Placement,
    ) -> Result<(Placed, View), Errno> {
        let Placement { flags, address } = placement;
        let request = init!(BufferCreate { size: size as u64, flags, address });
        let reply = self.exchange(rpc::OP_BUFFER_CREATE, request.as_bytes())?.accepted()?;
        let BufferCreate { handle, address, mmap_offset, .. } = rpc::read_body(&reply.body);
        let file = reply.descriptor.map(File::from).ok_or(Errno::EMFILE);
        let view =
            file.and_then(|file| View::shared(&file, mmap_offset, size)).inspect_err(|_| {
                let _ = self.destroy_buffer(handle);
            })?;
        Ok((Placed { handle, address, needs_sync: false }, view))
    }

    fn destroy_buffer(&self, handle: u32) -> Result<(), Errno> {
        self.call(rpc::OP_BUFFER_DESTROY, init!(BufferDestroy { handle }))
    }

    fn create_queue(&self, handle: u32, entries: u32) -> Result<u32, Errno> {
        Ok(self
            .call::<QueueCreate>(rpc::OP_QUEUE_CREATE, init!(QueueCreate { handle, entries }))?
            .queue)
    }

    fn destroy_queue(&self, queue: u32) -> Result<(), Errno> {
        self.call(rpc::OP_QUEUE_DESTROY, init!(QueueDestroy { queue }))
    }

    fn doorbell(&self, queue: u32) {
        let _ = self.send(rpc::OP_DOORBELL, queue.as_bytes());
    }

    fn watch(&self, points: &[Point], flags: u32) -> Result<OwnedFd, Errno> {
        let body = [u64::from(flags).as_bytes(), points.as_bytes()].concat();
        self.exchange(rpc::OP_FENCE_WATCH, &body)?.accepted()?.descriptor.ok_or(Errno::EMFILE)
    }

    fn notify(&self) -> Result<(), Errno> {
        self.call(rpc::OP_FENCE_NOTIFY, Action::default())
    }

    fn status(&self) -> Result<ContextStatus, Errno> {
        self.call(rpc::OP_CONTEXT_STATUS, ())
    }

    fn restart(&self) -> Result<(), Errno> {
        self.call(rpc::OP_CONTEXT_RESTART, Action::default())
    }

    fn read_register(&self, offset: u32) -> Result<u32, Errno> {
        self.call(rpc::OP_READ_REGISTER, offset)
    }

    fn clock(&self) -> Result<u64, Errno> {
        Ok(self.call::<Clock>(rpc::OP_CLOCK, ())?.time_ns)
    }

    fn served_clients(&self) -> Result<Vec<rpc::Client>, Errno> {
        let reply = self.exchange(rpc::OP_CLIENTS, &[])?.accepted()?;
        let (size, clients) = u64::read_from_prefix(&reply.body).map_err(|_| Errno::EPROTO)?;
        Ok(clients.chunks(size.max(1) as usize).map(rpc::read_body).collect())
    }
}
