//! The program through which `iree-compile` passes each executable, once it has chosen the tiles.
//!
//! It tells the linker which workgroups own whole cache lines. The only way there is the size of a
//! workgroup, which IREE's code for processors has no other use for.

mod ownership;
mod text;

use std::io;
use std::path::Path;

use muon::link::Traits;

use self::text::Function;
pub use self::text::values;

/// The only argument of that program.
pub const ARGUMENT: &str = "--filter-executable";

const FLAG: &str = "--iree-hal-preprocess-executables-with";
/// IREE would run this later, and then leaves alone what it has done.
const CHOOSE_TILES: &str = "builtin.module(hal.executable.variant(builtin.module(iree-codegen-llvmcpu-configuration-pipeline)))";

/// The flags that make `iree-compile` call `program`, which is an absolute path.
pub fn flags(program: &Path) -> [String; 2] {
    // IREE takes the name as relative to its own folder, and splits the command as a shell would.
    let mut command = "../".repeat(64);
    for letter in program.to_string_lossy().trim_start_matches('/').chars() {
        command.extend((letter.is_ascii_whitespace() || "\\\"'".contains(letter)).then_some('\\'));
        command.push(letter);
    }
    [format!("{FLAG}={CHOOSE_TILES}"), format!("{FLAG}={command} {ARGUMENT}")]
}

/// From standard input to standard output.
pub fn run() -> io::Result<()> {
    io::Write::write_all(&mut io::stdout(), filter(&io::read_to_string(io::stdin())?).as_bytes())
}

fn filter(executable: &str) -> String {
    // The compiler also makes executables for the host, to fold constants.
    if !executable.contains(muon::FORMAT) {
        return executable.to_owned();
    }
    let lines = Vec::from_iter(executable.split_inclusive('\n'));
    let parts = lines.chunk_by(|_, next| !next.trim_start().starts_with("func.func "));
    parts.map(|lines| annotate(lines).unwrap_or_else(|| lines.concat())).collect()
}

/// Takes the lines from the start of a function to that of the next.
fn annotate(lines: &[&str]) -> Option<String> {
    let (head, rest) = lines.split_first()?;
    let owning_run = ownership::run(&Function::parse(lines)?)?;
    let size = Traits { owning_run: Some(owning_run) }.to_workgroup_size();
    let (before, after) =
        head.split_once("#iree_cpu.pipeline<").filter(|_| !head.contains("workgroup_size"))?;
    let (pipeline, after) = after.split_once('>')?;
    Some(format!(
        "{before}#iree_cpu.pipeline<{pipeline}> workgroup_size = {size:?}{after}{}",
        rest.concat()
    ))
}

#[cfg(test)]
mod tests;
