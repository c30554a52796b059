//! Child processes.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

/// Makes the kernel kill the child when this process ends, however that happens.
fn tie_to_us(command: &mut Command) -> &mut Command {
    // SAFETY: the hook makes one system call, and touches no memory of the parent's.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) }
}

/// What a command printed: its standard output, and its standard error.
pub fn capture(command: &mut Command) -> Result<(Vec<u8>, String)> {
    let output = tie_to_us(command)
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{}{errors}",
        String::from_utf8_lossy(&output.stdout)
    );
    Ok((output.stdout, errors))
}

/// A command's standard output, as text.
pub fn text_of(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&capture(command.stdin(Stdio::null()))?.0).into_owned())
}

/// A child that is killed and reaped when dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        tie_to_us(command)
            .spawn()
            .map(Self)
            .with_context(|| format!("cannot run {:?}", command.get_program()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
