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

/// The program and its last arguments, which tell more than the sandbox's options before them.
fn short_name(command: &Command) -> String {
    let skipped = command.get_args().len().saturating_sub(4);
    let last: Vec<_> =
        command.get_args().skip(skipped).map(|word| word.to_string_lossy()).collect();
    let program = command.get_program().to_string_lossy();
    let dots = if skipped > 0 { " ..." } else { "" };
    format!("`{}{dots} {}`", program.rsplit('/').next().unwrap_or_default(), last.join(" "))
}

/// What a command printed: its standard output, and its standard error.
pub fn capture(command: &mut Command) -> Result<(Vec<u8>, String)> {
    let output = tie_to_us(command)
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(
        output.status.success(),
        "{} failed:\n{}{errors}",
        short_name(command),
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
