//! Status codes, each thread's last error, and the catching of panics.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

use libnpu::{Error, ErrorKind};

use crate::fault::FaultInfo;
use crate::pointer::{Out, SizedOut, c_string};

pub type Status = u32;
pub type Result<T, E = Failure> = std::result::Result<T, E>;

macro_rules! statuses {
    ($($name:ident = $value:literal,)*) => {
        constants! { $($name: Status = $value;)* }

        #[unsafe(no_mangle)]
        extern "C" fn npu_status_name(status: Status) -> *const c_char {
            let name = match status {
                $($name => concat!("NPU_", stringify!($name), "\0"),)*
                _ => "an unknown status\0",
            };
            name.as_ptr().cast()
        }
    };
}

statuses! {
    OK = 0,
    ERROR_INVALID_ARGUMENT = 1,
    ERROR_NOT_FOUND = 2,
    ERROR_PERMISSION_DENIED = 3,
    ERROR_UNSUPPORTED = 4,
    ERROR_BAD_EXECUTABLE = 5,
    ERROR_EXHAUSTED = 6,
    ERROR_ADDRESS_IN_USE = 7,
    ERROR_TIMEOUT = 8,
    ERROR_FAULT = 9,
    ERROR_CANCELLED = 10,
    ERROR_FAILED = 11,
    ERROR_DEVICE_LOST = 12,
    ERROR_FORKED = 13,
    ERROR_OS = 14,
    ERROR_BUSY = 15,
    ERROR_INTERNAL = 16,
}

pub struct Failure {
    status: Status,
    message: CString,
    cause: Option<Box<Error>>,
}

impl Failure {
    /// One that libnpu knows nothing of.
    pub fn own(status: Status, message: impl AsRef<str>) -> Self {
        Self { status, message: c_string(message.as_ref()), cause: None }
    }
}

pub fn invalid(message: impl AsRef<str>) -> Failure {
    Failure::own(ERROR_INVALID_ARGUMENT, message)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidArgument => ERROR_INVALID_ARGUMENT,
            ErrorKind::NotFound => ERROR_NOT_FOUND,
            ErrorKind::PermissionDenied => ERROR_PERMISSION_DENIED,
            ErrorKind::Unsupported => ERROR_UNSUPPORTED,
            ErrorKind::BadExecutable => ERROR_BAD_EXECUTABLE,
            ErrorKind::Exhausted => ERROR_EXHAUSTED,
            ErrorKind::AddressInUse => ERROR_ADDRESS_IN_USE,
            ErrorKind::Timeout => ERROR_TIMEOUT,
            ErrorKind::Fault => ERROR_FAULT,
            ErrorKind::Cancelled => ERROR_CANCELLED,
            ErrorKind::Failed => ERROR_FAILED,
            ErrorKind::DeviceLost => ERROR_DEVICE_LOST,
            ErrorKind::Forked => ERROR_FORKED,
            ErrorKind::Os => ERROR_OS,
            _ => ERROR_INTERNAL,
        };
        Self { status, message: c_string(&error.to_string()), cause: Some(Box::new(error)) }
    }
}

thread_local! {
    static LAST: ManuallyDrop<RefCell<Option<Failure>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
    static CLEANUP: ErrorCleanup = const { ErrorCleanup };
}

/// Frees a thread's last error. The main thread keeps its own, since exit handlers run after this.
struct ErrorCleanup;

impl Drop for ErrorCleanup {
    fn drop(&mut self) {
        // SAFETY: it only reads the caller's identity.
        if unsafe { libc::gettid() } as u32 != std::process::id() {
            LAST.with(|last| last.take());
        }
    }
}

fn catch(call: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Failure::own(ERROR_INTERNAL, format!("libnpu has a defect: {text:?}")))
    })
}

/// The body of every function that returns a status.
pub fn guard(call: impl FnOnce() -> Result<()>) -> Status {
    let Err(failure) = catch(call) else { return OK };
    let status = failure.status;
    // Its first use arranges for its drop.
    let _ = CLEANUP.try_with(|_| ());
    LAST.with(|last| last.replace(Some(failure)));
    status
}

/// Says whether it succeeded, and keeps the last error, whose message the caller may be holding.
pub fn guard_quietly(call: impl FnOnce() -> Result<()>) -> bool {
    catch(call).is_ok()
}

fn last<T>(read: impl FnOnce(&Failure) -> Option<T>) -> Option<T> {
    LAST.with(|last| read(last.borrow().as_ref()?))
}

#[unsafe(no_mangle)]
extern "C" fn npu_error_message() -> *const c_char {
    last(|failure| Some(failure.message.as_ptr())).unwrap_or(c"no error".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn npu_error_fault(fault: SizedOut<FaultInfo>) -> bool {
    last(|failure| failure.cause.as_ref()?.fault().cloned())
        .is_some_and(|found| guard_quietly(|| fault.set("fault", FaultInfo::from(&found))))
}

#[unsafe(no_mangle)]
extern "C" fn npu_error_finding(index: usize, fault: SizedOut<FaultInfo>) -> bool {
    last(|failure| failure.cause.as_ref()?.fault()?.findings.get(index).cloned())
        .is_some_and(|found| guard_quietly(|| fault.set("fault", FaultInfo::from(&found))))
}

#[unsafe(no_mangle)]
extern "C" fn npu_error_failure_code(code: Out<u32>) -> bool {
    last(|failure| failure.cause.as_ref()?.failure_code())
        .is_some_and(|found| code.set("code", found).is_ok())
}

#[test]
fn a_panic_becomes_a_status() {
    assert_eq!(guard(|| panic!("two\nlines")), ERROR_INTERNAL);
    assert_eq!(
        last(|failure| Some(failure.message.clone())).unwrap(),
        cr#"libnpu has a defect: "two\nlines""#
    );
    assert!(!guard_quietly(|| panic!("{OK}")));
}
