//! An open device.

use std::fmt;
use std::sync::Arc;

use nix::errno::Errno;
use uapi::hw::WINDOW_SIZE;

use crate::context::Context;
use crate::uri::Choice;
use crate::{Capabilities, Error, ErrorKind, Fault, Result};

const DEFAULT_VARIABLE: &str = "NPU_DEVICE";

/// One context on a device. Clones share it, and it closes with the last object made from it.
#[derive(Clone)]
pub struct Device {
    pub(crate) context: Arc<Context>,
}

/// The health of a context.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// What has stopped it, until [`Device::restart`].
    pub fault: Option<Fault>,
    /// Interrupts that the device has raised for it.
    pub interrupts: u64,
    /// Waits that a timer ended because no interrupt had come. If this grows, interrupts are lost.
    pub late_wakeups: u64,
    /// The device is powered off, until there is work for it.
    pub suspended: bool,
    /// How often it has been powered on again.
    pub resumes: u64,
}

impl Device {
    /// Opens a device.
    ///
    /// | URI | Device |
    /// |---|---|
    /// | `radiance://` | A kernel device if one exists, otherwise the embedded emulator |
    /// | `radiance://kmod`, `radiance://kmod/1` | The first kernel device, or `/dev/npu1` |
    /// | `radiance://rpc`, `radiance://rpc?socket=PATH` | The emulator that `npu sim` serves |
    /// | `radiance://direct` | An emulator in this process; takes `clusters`, `cores`, `watchdog_ms`, `threads`, `translate` |
    ///
    /// Each also takes `check=1`, with which the emulator looks for what the chip silently
    /// gets wrong. A dispatch then faults if there are [findings](Fault::findings). And each takes
    /// `timing=1`, with which it [estimates](crate::Counters::estimated_cycles) the chip's cycles.
    ///
    /// [`Self::uri`] says what `radiance://` chose. A device that exists but cannot be opened is an
    /// error, never a reason to use the emulator.
    pub fn open(uri: &str) -> Result<Self> {
        Self::open_uri(Choice::parse(uri)?)
    }

    /// Opens the device that `NPU_DEVICE` names, or `radiance://` if that is unset or empty.
    pub fn open_default() -> Result<Self> {
        let Some(text) = std::env::var_os(DEFAULT_VARIABLE).filter(|text| !text.is_empty()) else {
            return Self::open_uri(Choice::DEFAULT);
        };
        let uri = Choice::parse(&text.to_string_lossy());
        Self::open_uri(uri.map_err(|error| Error::invalid(format!("{DEFAULT_VARIABLE}: {error}")))?)
    }

    fn open_uri(choice: Choice) -> Result<Self> {
        Ok(Self { context: Arc::new(Context::open(choice)?) })
    }

    /// The URI of exactly this device, such as `radiance://kmod/0`.
    pub fn uri(&self) -> &str {
        &self.context.link.uri
    }

    /// What it can do.
    pub fn capabilities(&self) -> &Capabilities {
        &self.context.link.capabilities
    }

    /// Asks the driver how the context is.
    pub fn status(&self) -> Result<Status> {
        let status = self.context.status()?;
        status.fault.iter().for_each(|_| self.context.flush_output());
        Ok(status)
    }

    /// Lets the context run again after a fault, and otherwise does nothing.
    ///
    /// Its memory is intact and its queues are empty. Fences that have failed stay failed.
    pub fn restart(&self) -> Result<()> {
        self.context.restart()
    }

    /// Reads the register at `offset`, for bring-up. A kernel device needs `CAP_SYS_RAWIO`.
    pub fn read_register(&self, offset: u32) -> Result<u32> {
        if offset >= WINDOW_SIZE || !offset.is_multiple_of(4) {
            return Err(Error::invalid(format!("no register can be at offset {offset:#x}")));
        }
        self.context.link.transport()?.read_register(offset).map_err(|errno| match errno {
            Errno::EPERM => Error::new(
                ErrorKind::PermissionDenied,
                "reading the registers needs CAP_SYS_RAWIO; run as root",
            ),
            Errno::ENXIO => Error::new(
                ErrorKind::Unsupported,
                format!("this device has no register to read at offset {offset:#x}"),
            ),
            _ => Error::os("read a register", errno),
        })
    }

    /// The other contexts of an `npu sim`. Only for `npu top`.
    #[doc(hidden)]
    pub fn served_clients(&self) -> Result<Vec<uapi::rpc::Client>> {
        let clients = self.context.link.transport()?.served_clients();
        clients.map_err(|errno| Error::os("list the clients", errno))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Device({})", self.uri())
    }
}
