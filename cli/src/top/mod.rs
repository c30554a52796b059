//! `npu top`.

mod kernel;
mod report;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use libnpu::{Device, ErrorKind};
use uapi::hw::*;

use crate::{Common, input, output};

const INTERVAL: Duration = Duration::from_secs(1);
const INTERVAL_ONCE: Duration = Duration::from_millis(200);
/// Moves to the top left of a terminal, and clears it.
const CLEAR: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(after_help = "\
With no device chosen, it shows the kernel's devices and the default `npu sim`. Only root sees other
users' clients. With --json and no --once, each line is one report.")]
pub struct Arguments {
    /// Print one report and exit
    #[arg(long)]
    once: bool,
    /// The time that a report covers [default: 1, or 0.2 with --once]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    interval: Option<String>,
}

/// A device at one moment. What it does not tell is `None`.
struct Sample {
    uri: String,
    taken_at: Instant,
    is_emulated: Option<bool>,
    power: Option<String>,
    celsius: Option<f64>,
    watts: Option<f64>,
    clients: Vec<Client>,
}

struct Client {
    id: Option<u64>,
    pid: u64,
    /// For the cores and for the copy engine.
    engine_ns: Option<[u64; 2]>,
    memory: Option<u64>,
}

/// Where samples come from.
struct Sources {
    /// Kernel devices come and go, so this is what their URIs start with.
    kernel: Option<String>,
    server: Option<Device>,
}

impl Sources {
    fn choose(common: &Common) -> Result<Self> {
        let uri = common.uri().unwrap_or_default();
        let base = uri.split('?').next().unwrap_or_default().trim_end_matches('/');
        let sources = match base.strip_prefix("radiance://").unwrap_or(base) {
            "" | "radiance:" => Self {
                kernel: Some(kernel::SCHEME.to_owned()),
                server: match Device::open("radiance://rpc") {
                    Err(error) if error.kind() == ErrorKind::NotFound => None,
                    server => Some(server?),
                },
            },
            "direct" => {
                bail!(
                    "nothing else can see the emulator inside a process; share one with `npu sim`"
                )
            }
            _ if base.starts_with(kernel::SCHEME) => {
                Self { kernel: Some(base.to_owned()), server: None }
            }
            _ => Self { kernel: None, server: Some(common.open()?) },
        };
        ensure!(
            !sources.sample()?.is_empty(),
            "there is no {}; load the module, or start `npu sim`",
            if uri.is_empty() { "kernel device and no server" } else { &uri }
        );
        Ok(sources)
    }

    fn sample(&self) -> Result<Vec<Sample>> {
        let mut samples = self.kernel.as_deref().map(kernel::sample).unwrap_or_default();
        samples.extend(self.server.as_ref().map(sample_server).transpose()?);
        Ok(samples)
    }
}

fn sample_server(device: &Device) -> Result<Sample> {
    let features = device.read_register(REG_FEATURES)?;
    let sensor = |feature, register| {
        let reading = (features & feature != 0).then(|| device.read_register(register)).transpose();
        reading.map(|reading| reading.map(|thousandths| f64::from(thousandths.cast_signed()) / 1e3))
    };
    let clients = device.served_clients()?.into_iter().map(|client| Client {
        id: Some(client.id),
        pid: client.pid,
        engine_ns: Some(client.engine_ns),
        memory: Some(client.memory),
    });
    Ok(Sample {
        uri: device.uri().to_owned(),
        taken_at: Instant::now(),
        is_emulated: Some(device.capabilities().emulated),
        power: Some("active".to_owned()),
        celsius: sensor(FEATURE_THERMOMETER, REG_MILLICELSIUS)?,
        watts: sensor(FEATURE_POWER_METER, REG_MILLIWATTS)?,
        clients: clients.collect(),
    })
}

pub fn main(common: &Common, arguments: &Arguments) -> Result<ExitCode> {
    let interval =
        arguments.interval.as_deref().map(|text| input::seconds("--interval", text)).transpose()?;
    let interval = interval.unwrap_or(if arguments.once { INTERVAL_ONCE } else { INTERVAL });
    let sources = Sources::choose(common)?;
    let mut before = sources.sample()?;
    loop {
        std::thread::sleep(interval);
        let now = sources.sample()?;
        let mut text = match (common.json, arguments.once) {
            (true, true) => format!("{:#}", report::as_json(&before, &now)),
            (true, false) => report::as_json(&before, &now).to_string(),
            (false, _) => report::lines(&before, &now).join("\n"),
        };
        if !common.json && !arguments.once {
            text = if std::io::stdout().is_terminal() {
                format!("{CLEAR}{text}")
            } else {
                text + "\n"
            };
        }
        if !output::is_read([text])? || arguments.once {
            return Ok(ExitCode::SUCCESS);
        }
        before = now;
    }
}
