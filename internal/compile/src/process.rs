//! Runs a program that the caller may want to stop.

use std::fs;
use std::io::{self, Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const POLL: Duration = Duration::from_millis(10);

/// A program that has ended by itself.
pub struct Ended {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output and standard error, in the order in which it wrote them.
    pub printed: Vec<u8>,
}

/// Gives `None` once `is_cancelled` says so, with the program and its descendants killed.
///
/// The program stays in our process group, so that the terminal's Ctrl-C and Ctrl-Z reach it.
pub fn run(command: &mut Command, is_cancelled: &dyn Fn() -> bool) -> io::Result<Option<Ended>> {
    // A file, because a pipe would need a thread to drain it.
    let mut output = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    let mut child = command.spawn()?;
    let status = loop {
        let status = child.try_wait()?;
        // Asked second, since the signal that cancels may also be what has ended the program.
        if is_cancelled() {
            if status.is_none() {
                kill_tree(Pid::from_raw(child.id().cast_signed()));
                child.wait()?;
            }
            return Ok(None);
        }
        match status {
            Some(status) => break status,
            None => std::thread::sleep(POLL),
        }
    };
    let mut printed = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut printed)?;
    Ok(Some(Ended { status, printed }))
}

/// A wheel's `iree-compile` is a launcher, whose child does the work.
fn kill_tree(root: Pid) {
    // A stopped process starts no more children, and reaps none, so their ids stay theirs.
    let _ = kill(root, Signal::SIGSTOP);
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.map(Pid::from_raw).filter(|&id| parent(id) == Some(root)).for_each(kill_tree);
    let _ = kill(root, Signal::SIGKILL);
}

fn parent(process: Pid) -> Option<Pid> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    let field = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"PPid:"))?;
    str::from_utf8(field).ok()?.trim().parse().ok().map(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn both_streams_are_kept_in_order() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo a; echo b >&2; echo c; exit 3"]);
        let Ended { status, printed } = run(&mut command, &|| false).unwrap().unwrap();
        assert_eq!((status.code(), &printed[..]), (Some(3), &b"a\nb\nc\n"[..]));
    }

    #[test]
    fn cancelling_kills_a_grandchild_too() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "flock lock sh -c 'touch started; sleep 3600'; true"]);
        let has_started = || folder.path().join("started").exists();
        assert!(run(command.current_dir(&folder), &has_started).unwrap().is_none());
        // Every descendant holds the lock, so this returns only when all are gone.
        File::open(folder.path().join("lock")).unwrap().lock().unwrap();
    }
}
