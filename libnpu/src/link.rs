//! The open transport, and the check that this is still the process that opened it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use memmap2::{MmapMut, MmapRaw};
use uapi::hw::{FEATURE_ALWAYS_TIMED, FEATURE_LAUNCH};

use crate::error::errno_of;
use crate::spin::Spin;
use crate::transport::{self, Transport};
use crate::uri::{Choice, Instruments, Uri};
use crate::{Capabilities, Error, ErrorKind, Result, lock};

const PROBE_PERIOD: Duration = Duration::from_millis(100);

/// A page that the kernel wipes in a child, which tells of a fork without a system call.
struct ForkDetector(MmapRaw);

impl ForkDetector {
    fn new() -> std::io::Result<Self> {
        let mut page = MmapMut::map_anon(1)?;
        page[0] = 1;
        let page = MmapRaw::from(page);
        // SAFETY: the page is ours alone, and is only read through a raw pointer from here on.
        let advised = unsafe { libc::madvise(page.as_mut_ptr().cast(), 1, libc::MADV_WIPEONFORK) };
        if advised == 0 { Ok(Self(page)) } else { Err(std::io::Error::last_os_error()) }
    }

    #[inline]
    fn has_forked(&self) -> bool {
        // SAFETY: the page is mapped, in a child too, and no thread writes it.
        unsafe { self.0.as_ptr().read_volatile() == 0 }
    }
}

pub struct Link {
    /// Only `drop` takes it.
    transport: Option<Box<dyn Transport>>,
    detector: ForkDetector,
    /// When a poll last asked whether the device is still there.
    probed_at: Mutex<Instant>,
    pub spin: Spin,
    pub uri: String,
    pub capabilities: Capabilities,
    /// What every dispatch gets, whether the URI or the device has asked for it.
    pub instruments: Instruments,
    /// The device has `OP_LAUNCH`, and no instrument needs more than that carries.
    pub can_launch: bool,
}

impl Link {
    pub fn open(Choice { uri, instruments }: Choice) -> Result<Self> {
        let detector =
            ForkDetector::new().map_err(|error| Error::os("open a device", errno_of(error)))?;
        let (uri, transport) = transport::open(uri, instruments)?;
        let capabilities = Capabilities::from_info(&transport.info());
        if instruments.is_checked && !capabilities.checker {
            let message = format!("{uri} has no checker; use radiance://direct?check=1");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if instruments.is_timed && !capabilities.timing {
            let message = format!("{uri} cannot estimate cycles; use radiance://direct?timing=1");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let has = |feature| transport.info().features & feature != 0;
        let is_timed = instruments.is_timed || has(FEATURE_ALWAYS_TIMED);
        Ok(Self {
            can_launch: has(FEATURE_LAUNCH) && !is_timed && !instruments.is_checked,
            instruments: Instruments { is_timed, ..instruments },
            transport: Some(transport),
            detector,
            probed_at: Mutex::new(Instant::now()),
            spin: Spin::new(!matches!(uri, Uri::Kmod(_))),
            uri: Choice { uri, instruments }.to_string(),
            capabilities,
        })
    }

    /// In a child the device's mappings are missing and our locks may be held for ever, so every
    /// call and every drop must start here.
    #[inline]
    pub fn transport(&self) -> Result<&dyn Transport> {
        self.transport.as_deref().filter(|_| !self.detector.has_forked()).ok_or_else(|| {
            Error::new(
                ErrorKind::Forked,
                "this device was opened before a fork; open it again in the child",
            )
        })
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.transport().map(drop)
    }

    /// Shared memory does not show that a device is gone, so a caller that only polls has the
    /// driver asked now and then.
    pub fn probe_occasionally(&self) -> Result<()> {
        let (transport, mut probed_at) = (self.transport()?, lock(&self.probed_at));
        if probed_at.elapsed() >= PROBE_PERIOD {
            transport.probe().map_err(|errno| Error::os("poll the device", errno))?;
            *probed_at = Instant::now();
        }
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.detector.has_forked() {
            std::mem::forget(self.transport.take());
        }
    }
}
