//! QEMU's machine protocol, as far as plugging and unplugging need it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::qemu::with_path;

/// An unplug waits for the guest's driver, which may wait for a hung device.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Monitor {
    socket: PathBuf,
    connection: Option<BufReader<UnixStream>>,
    /// Since the last command.
    events: Vec<Value>,
}

impl Monitor {
    pub fn attach(qemu: &mut Command, work: &Path) -> Self {
        let socket = work.join("monitor");
        qemu.arg("-chardev").arg(with_path("socket,id=monitor,server=on,wait=off", &socket));
        qemu.args(["-qmp", "chardev:monitor"]);
        Self { socket, connection: None, events: Vec::new() }
    }

    pub fn run(&mut self, command: &str, arguments: &Value) -> Result<()> {
        if self.connection.is_none() {
            let stream = UnixStream::connect(&self.socket)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            self.connection = Some(BufReader::new(stream));
            self.run("qmp_capabilities", &json!({}))?;
        }
        self.events.clear();
        writeln!(
            self.connection()?.get_ref(),
            "{}",
            json!({ "execute": command, "arguments": arguments })
        )?;
        loop {
            let message = self.receive()?;
            if let Some(problem) = message["error"]["desc"].as_str() {
                bail!("{problem}");
            } else if message.get("return").is_some() {
                return Ok(());
            }
        }
    }

    pub fn wait_for(&mut self, event: &str) -> Result<()> {
        while !self.events.iter().any(|seen| seen == event) {
            self.receive().with_context(|| format!("QEMU did not report {event}"))?;
        }
        Ok(())
    }

    fn connection(&mut self) -> Result<&mut BufReader<UnixStream>> {
        self.connection.as_mut().context("QEMU's monitor is not connected")
    }

    fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        self.connection()?.read_line(&mut line)?;
        let message: Value = serde_json::from_str(&line)?;
        self.events.extend(message.get("event").cloned());
        Ok(message)
    }
}
