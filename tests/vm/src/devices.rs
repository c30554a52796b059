//! The guest's devices: their emulators, their slots, and what the guest asks to have done to them.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::board::Bus;
use crate::device_tree::FIRST_SLOT;
use crate::monitor::Monitor;
use crate::process::Running;

/// What the devices are like.
#[derive(clap::Args)]
pub struct Settings {
    /// Devices to attach
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(0..=8))]
    pub devices: u32,
    /// Clusters in each device
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub clusters: u32,
    /// Width of their bus addresses
    #[arg(long, value_name = "N", default_value_t = 64)]
    dma_bits: u32,
    /// The best kind of interrupt that they offer. With intx they all share one line
    #[arg(long, value_name = "KIND", default_value = "msix", value_parser = ["msix", "msi", "intx"])]
    interrupts: String,
}

struct Emulator {
    process: Running,
    answers: Lines<BufReader<ChildStdout>>,
    /// As QEMU's `-device` and `device_add` take it.
    device: Value,
    /// Then it takes no command.
    is_as_built: bool,
}

impl Emulator {
    fn answer(&mut self) -> Result<String> {
        Ok(self.answers.next().context("the emulator has ended")??)
    }

    fn ask(&mut self, command: &str) -> Result<String> {
        writeln!(
            self.process.0.stdin.as_ref().context("the emulator takes no input")?,
            "{command}"
        )?;
        self.answer()
    }
}

pub struct Devices {
    emulators: Vec<Emulator>,
    bus: Bus,
    /// QEMU aborts if a device with MSI-X is unplugged.
    can_unplug: bool,
    monitor: Monitor,
    control: PathBuf,
}

impl Devices {
    /// Starts the emulators, and gives each a slot in the guest.
    pub fn start(
        settings: &Settings,
        bus: Bus,
        qemu: &mut Command,
        tools: &Path,
        work: &Path,
    ) -> Result<Self> {
        ensure!(
            bus != Bus::AsBuilt || (settings.devices > 0 && settings.clusters <= 2),
            "--bus as-built needs a device, of one or two clusters"
        );
        let mut emulators = Vec::new();
        for index in 0..settings.devices {
            let socket = work.join(format!("npu{index}"));
            let mut command = Command::new(tools.join("npu"));
            command.args(["sim", "--clusters", &settings.clusters.to_string()]);
            let is_as_built = bus.is_as_built(index);
            if is_as_built {
                command.arg("--as-built");
            } else {
                let interrupts = if bus == Bus::Pci { &settings.interrupts } else { "intx" };
                command.args(["--control", "--interrupts", interrupts]);
                command.args(["--dma-bits", &settings.dma_bits.to_string()]);
            }
            command.arg("--vfio-user").arg(&socket).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut process = Running::start(&mut command)?;
            let answers =
                BufReader::new(process.0.stdout.take().context("the emulator has no output")?)
                    .lines();

            let address =
                json!({ "type": "unix", "path": socket.to_str().context("TMPDIR is not UTF-8")? });
            let mut device = json!({ "driver": "vfio-user-pci", "id": format!("npu{index}"), "socket": address });
            if bus == Bus::Pci {
                // Ports that are functions of one slot share its interrupt line.
                let port = format!("id=port{index},chassis={},addr=10.{index}", index + 1);
                // After a reset, Linux waits in vain for a faster port to report that its link is up.
                let link = "x-speed=2_5,x-width=1";
                qemu.args(["-device", &format!("pcie-root-port,{port},{link},multifunction=on")]);
                device["bus"] = format!("port{index}").into();
            } else {
                device["addr"] = format!("{:x}", FIRST_SLOT + index).into();
            }
            qemu.args(["-device", &device.to_string()]);

            let mut emulator = Emulator { process, answers, device, is_as_built };
            emulator.answer().context("the emulator did not start")?;
            emulators.push(emulator);
        }
        let (monitor, can_unplug) = (Monitor::attach(qemu, work), settings.interrupts != "msix");
        Ok(Self { emulators, bus, can_unplug, monitor, control: work.join("control") })
    }

    /// Answers `npu-host` in the guest, if it has asked for something.
    pub fn serve(&mut self) -> Result<()> {
        let Ok(request) = fs::read(self.control.join("request")) else { return Ok(()) };
        fs::remove_file(self.control.join("request"))?;
        let answer = self.act(&String::from_utf8_lossy(&request));
        // The guest can write this folder, and must not get us to follow a link of its making.
        let mut reply = tempfile::NamedTempFile::new_in(&self.control)?;
        writeln!(reply, "{}", answer.unwrap_or_else(|error| format!("error: {error:#}")))?;
        reply.persist(self.control.join("reply"))?;
        Ok(())
    }

    fn act(&mut self, request: &str) -> Result<String> {
        let words: Vec<_> = request.split_whitespace().collect();
        let [number, command @ ..] = &words[..] else { bail!("usage: npu-host DEVICE COMMAND") };
        let emulator = number.parse().ok().and_then(|index: usize| self.emulators.get_mut(index));
        let emulator = emulator.with_context(|| format!("there is no device {number:?}"))?;
        ensure!(!emulator.is_as_built, "Radiance as built takes no command");
        match command {
            ["unplug" | "plug" | "pcie-error", ..] if self.bus != Bus::Pci => {
                bail!("only PCI has slots")
            }
            ["unplug"] => {
                ensure!(self.can_unplug, "unplugging needs --interrupts msi or intx");
                self.monitor.run("device_del", &json!({ "id": emulator.device["id"] }))?;
                self.monitor.wait_for("DEVICE_DELETED")?;
            }
            ["pcie-error", severity] => {
                let error = match *severity {
                    "fatal" => "MALF_TLP",
                    "non-fatal" => "POISON_TLP",
                    _ => bail!("a PCIe error is fatal or non-fatal"),
                };
                let port = emulator.device["bus"].as_str().unwrap_or_default();
                let line = format!("pcie_aer_inject_error {port} {error}");
                self.monitor.run("human-monitor-command", &json!({ "command-line": line }))?;
            }
            ["plug"] => self.monitor.run("device_add", &emulator.device)?,
            _ => return emulator.ask(&command.join(" ")),
        }
        Ok("ok".to_owned())
    }

    /// Fails if an emulator has seen stray DMA that the guest has not asked about.
    pub fn check_strays(&mut self) -> Result<()> {
        for (index, emulator) in
            self.emulators.iter_mut().enumerate().filter(|(_, emulator)| !emulator.is_as_built)
        {
            let strays = emulator.ask("strays")?;
            ensure!(strays == "0", "device {index} made {strays} stray DMA accesses");
        }
        Ok(())
    }
}
