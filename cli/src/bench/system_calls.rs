//! Counts the system calls of one thread, with no privilege: seccomp holds up each until we have
//! seen it.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Runs `work` on a thread of its own. `None` means that this kernel will not let us count.
pub fn count(work: impl FnOnce() -> Result<()> + Send) -> Result<Option<u64>> {
    let (listener, is_over) = (OnceLock::new(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            // Nobody waits on the cell, so setting it takes no call.
            let outcome = if listener.get_or_init(listen).is_some() { work() } else { Ok(()) };
            is_over.store(true, Ordering::SeqCst);
            outcome
        });
        while listener.get().is_none() {
            std::thread::sleep(Duration::from_micros(100));
        }
        let calls = listener.get().and_then(Option::as_ref).map(|listener| {
            let mut calls = 0;
            while let Some(call) = receive(listener) {
                calls += u64::from(!is_over.load(Ordering::SeqCst));
                allow(listener, call);
            }
            calls
        });
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| calls)
    })
}

/// From here on, each call of this thread waits for an answer on the descriptor.
fn listen() -> Option<OwnedFd> {
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut report = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
    let program = libc::sock_fprog { len: 1, filter: &raw mut report };
    nix::sys::prctl::set_no_new_privs().ok()?;
    let (operation, flags) =
        (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel only reads the program, which outlives the call.
    let descriptor =
        unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) };
    // SAFETY: it is a new descriptor, which nothing else owns.
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

/// The next call, or `None` once the thread has ended.
fn receive(listener: &OwnedFd) -> Option<u64> {
    loop {
        let mut watched = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut watched, PollTimeout::NONE);
        let events = watched[0].revents()?;
        if events.contains(PollFlags::POLLHUP) {
            return None;
        }
        // SAFETY: it holds only integers, and the kernel wants them zero.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one such structure.
        let receive = || unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
        };
        if events.contains(PollFlags::POLLIN).then(receive) == Some(0) {
            return Some(call.id);
        }
    }
}

fn allow(listener: &OwnedFd, id: u64) {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    let answer = libc::seccomp_notif_resp { id, val: 0, error: 0, flags };
    // SAFETY: the request reads one such structure. It fails only if a signal has ended the call.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_counts_the_calls_of_the_work_and_no_others() {
        for calls in [0, 1, 100] {
            let work = || {
                (0..calls).for_each(|_| std::thread::yield_now());
                Ok(())
            };
            assert_eq!(super::count(work).unwrap(), Some(calls));
        }
    }
}
