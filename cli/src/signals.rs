//! The signals with which a user ends a command.

use std::ffi::c_int;

use nix::libc::{self, SIGHUP, SIGINT, SIGTERM};

/// Leaves out those that our parent has us ignore, as `nohup` does.
pub fn that_end_us() -> impl Iterator<Item = c_int> {
    [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal))
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid action, and with no new one the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
