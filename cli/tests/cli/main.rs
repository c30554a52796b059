//! The `npu` command as a user runs it.

mod bench;
mod cache;
mod cc;
mod compile;
mod data;
mod dump;
mod import;
mod kernel;
mod manual;
mod profile;
mod released;
mod reports;
mod run;
mod targets;
mod top;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// A folder in which to run the command, and one for its cache.
struct Desk(tempfile::TempDir, tempfile::TempDir);

#[derive(Debug)]
struct Ran {
    status: i32,
    output: String,
    errors: String,
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        // IREE's programs may be only there.
        let python = ::compile::tools::cache().unwrap().join("python");
        std::os::unix::fs::symlink(python, desk.1.path().join("python")).unwrap();
        desk
    }

    /// One with `source` assembled into the file `program`.
    fn with_program(source: &str) -> Self {
        let desk = Self::new();
        desk.write("program", muon::assemble(source).unwrap().to_elf().unwrap());
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_npu"));
        command
            .current_dir(&self.0)
            .env("NPU_DEVICE", "radiance://direct")
            .env("NPU_CACHE_DIR", self.1.path())
            .env("XDG_RUNTIME_DIR", self.0.path());
        command.args(words.split(' '));
        command
    }

    fn npu(&self, words: &str) -> Ran {
        Ran::from(&mut self.command(words))
    }

    /// Returns once it listens.
    fn serve(&self, words: &str) -> Server {
        let mut server = Server(self.command(words).stdout(Stdio::piped()).spawn().unwrap());
        BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        server
    }

    fn connect(&self) -> libnpu::Device {
        let socket = self.path("npu.sock");
        libnpu::Device::open(&format!("radiance://rpc?socket={}", socket.display())).unwrap()
    }

    /// Checks for status 2 and for one line, which has all the `parts`.
    #[track_caller]
    fn assert_refuses(&self, words: &str, parts: &[&str]) {
        let ran = self.npu(words);
        let is_one_line = ran.errors.lines().count() == 1 && ran.output.is_empty();
        assert!(
            ran.status == 2 && is_one_line && parts.iter().all(|part| ran.errors.contains(part)),
            "{words}: {ran:?}"
        );
    }
}

impl From<&mut Command> for Ran {
    fn from(command: &mut Command) -> Self {
        let (output, text) = (command.output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
        Self {
            status: output.status.code().unwrap(),
            output: text(output.stdout),
            errors: text(output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    fn succeeded(self) -> Self {
        assert_eq!((self.status, &*self.errors), (0, ""), "{self:?}");
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.output).unwrap()
    }
}
