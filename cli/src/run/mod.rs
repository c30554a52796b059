//! `npu run`.

mod argument;
mod array;
mod kernel;
mod report;
mod variable;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use libnpu::{Buffer, Command, Counters, Device, Dispatch, ErrorKind};

use self::array::Layout;
use self::report::Outcome;
use self::variable::{Place, Variable};
use crate::{Common, input, with_parameter};

/// What `--timeout` allows a server for one request.
const ANSWER_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "\
SYMBOL is a variable's name, or ADDRESS+BYTES for a file without symbols. After it may come :TYPE,
one of u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32 and f64. FILE is raw bytes or .npy.
NumPy has no bfloat16, so :bf16 converts from and to float32.

For a kernel, --get also takes an argument's position, from 0:
  npu run k.elf --kernel scale --grid 64 --arg @x.npy --arg 1024xf32=0 --arg i32=1024 --get 1=y.npy

Exit status: 0 for a pass or a finish with no verdict, 1 for a failing verdict, a fault, a
timeout or a finding, 2 for bad input.")]
pub struct Arguments {
    /// An ELF file from `npu cc` or from Radiance's toolchain
    file: PathBuf,
    /// Fill a variable from a file before the run
    #[arg(long, value_name = "SYMBOL=FILE")]
    set: Vec<std::ffi::OsString>,
    /// Save a variable to a file after the run, even one that fails
    #[arg(long, value_name = "SYMBOL=FILE")]
    get: Vec<std::ffi::OsString>,
    /// Give the program zeroed memory outside its image and its stacks
    #[arg(long, value_name = "ADDRESS+BYTES")]
    map: Vec<String>,
    /// Stop the program after this long [default: the device's watchdog]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    timeout: Option<String>,
    /// Report what the chip would get wrong in silence, such as a race or an overrun
    #[arg(long)]
    check: bool,
    /// Estimate the cycles that it would take on the chip
    #[arg(long)]
    timing: bool,
    #[command(flatten)]
    launch: kernel::Options,
}

pub fn main(common: &Common, arguments: &Arguments) -> Result<ExitCode> {
    let timeout =
        arguments.timeout.as_deref().map(|text| input::seconds("--timeout", text)).transpose()?;
    let inputs = Variable::parse_all("--set", &arguments.set)?;
    let outputs = Variable::parse_all("--get", &arguments.get)?;
    let (file, image) = input::read_program(&arguments.file)?;
    let request =
        arguments.launch.request(image.note.as_ref().map_or(&[], |note| &note.exports))?;

    let is_served = common.uri().is_some_and(|uri| uri.starts_with("radiance://rpc"));
    let patience = timeout.filter(|_| is_served).map(|it| it.max(ANSWER_TIME));
    let device = answered_within(patience, || open(common, arguments))?;
    let device = allow_for(device, timeout, request.is_some())?;
    let printed = report::Printed::capture(common, &device)?;
    let program = device.load(&file)?;
    let launch = request.map(|request| request.place(&device, &program)).transpose()?;
    let extras = arguments
        .map
        .iter()
        .map(|text| variable::map(&device, text).with_context(|| format!("--map {text:?}")));
    let extras = extras.collect::<Result<Vec<_>>>()?;
    let mut layouts = Vec::new();
    for input in &inputs {
        let memory = input.find(&program, &extras)?;
        let (bytes, layout) = array::read(input, memory.size())?;
        memory.write(0, &bytes)?;
        layouts.extend(layout.map(|layout| (&input.place, layout)));
    }
    let mut saves = Vec::new();
    for output in &outputs {
        let (memory, as_set) = match (&output.place, &launch) {
            (&Place::Argument(position), Some(launch)) => launch.array(position)?,
            _ => {
                let set = layouts.iter().find(|(place, _)| **place == output.place);
                (output.find(&program, &extras)?, set.map(|(_, layout)| layout))
            }
        };
        saves.push((output, Layout::for_output(output, memory.size(), as_set)?, memory));
    }
    check_writable(&outputs, &arguments.file)?;

    let values = launch.as_ref().map(kernel::Launch::arguments).unwrap_or_default();
    let dispatch = match &launch {
        Some(launch) => Dispatch::kernel(&launch.kernel, launch.grid).arguments(&values),
        None => Dispatch::new(&program),
    };
    let dispatch = timeout.map_or(dispatch, |timeout| dispatch.timeout(timeout));
    let outcome = execute(&device, dispatch, patience)?;
    let status = report::print(common, &device, &outcome, &printed, image.note.is_none())?;
    for (output, layout, memory) in saves {
        save(output, layout.as_ref(), &memory)?;
    }
    Ok(status)
}

fn open(common: &Common, arguments: &Arguments) -> libnpu::Result<Device> {
    let asked = [(arguments.check, "check=1"), (arguments.timing, "timing=1")];
    let uri =
        asked.into_iter().filter(|(is_asked, _)| *is_asked).fold(None, |uri, (_, parameter)| {
            Some(with_parameter(
                uri.or(common.uri()).as_deref().unwrap_or("radiance://"),
                parameter,
            ))
        });
    uri.map_or_else(|| common.open(), |uri| Device::open(&uri))
}

/// The same device, or one like it, with a watchdog that allows for `timeout`. A kernel runs in
/// turns, so it can do without.
fn allow_for(device: Device, timeout: Option<Duration>, is_kernel: bool) -> Result<Device> {
    let Some((timeout, watchdog)) =
        timeout.zip(device.capabilities().watchdog).filter(|(t, w)| t > w)
    else {
        return Ok(device);
    };
    let (uri, milliseconds) = (device.uri(), timeout.as_millis());
    let remedy = match uri {
        _ if crate::info::is_as_built(device.capabilities()) => {
            format!("write {milliseconds} to /sys/module/npu_as_built/parameters/watchdog_ms")
        }
        _ if uri.starts_with("radiance://kmod") => {
            format!("write {milliseconds} to /sys/module/npu/parameters/watchdog_ms")
        }
        _ if uri.starts_with("radiance://rpc") => {
            format!("use `npu sim --watchdog-ms {milliseconds}`")
        }
        _ if uri.contains("watchdog_ms=") => "drop watchdog_ms from the URI".to_owned(),
        // Nobody shares an embedded emulator, so there is nobody for its watchdog to protect.
        _ => {
            return Ok(Device::open(&with_parameter(uri, &format!("watchdog_ms={milliseconds}")))?);
        }
    };
    if is_kernel && device.capabilities().pauses {
        return Ok(device);
    }
    bail!("a timeout of {timeout:?} is longer than the device's watchdog of {watchdog:?}; {remedy}")
}

/// Finds out before a long run, without harming a file that exists or leaving one that did not.
fn check_writable(outputs: &[Variable], program: &Path) -> Result<()> {
    for (index, Variable { path, .. }) in outputs.iter().enumerate() {
        let is_program = path.is_file() && path.canonicalize().ok() == program.canonicalize().ok();
        ensure!(!is_program, "--get would replace the program, {path:?}");
        ensure!(
            outputs[..index].iter().all(|other| other.path != *path),
            "--get names {path:?} twice"
        );
        let opened = match path.metadata() {
            // Opening a pipe only to close it would end its reader's input.
            Ok(metadata) if !metadata.is_file() && !metadata.is_dir() => Ok(()),
            _ if path.symlink_metadata().is_ok() => {
                File::options().append(true).create(true).open(path).map(drop)
            }
            _ => File::create_new(path).and_then(|_| std::fs::remove_file(path)),
        };
        opened.with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

/// A server that is stopped enforces no timeout, so this ends the process if `ask` takes longer.
fn answered_within<T>(limit: Option<Duration>, ask: impl FnOnce() -> T) -> T {
    let (_asking, answer) = mpsc::channel::<()>();
    if let Some(limit) = limit {
        std::thread::spawn(move || {
            if answer.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                eprintln!(
                    "npu: timed out: `npu sim` has not answered for {limit:?}; is it stopped?"
                );
                std::process::exit(1);
            }
        });
    }
    ask()
}

/// After each `patience`, it makes sure that the server still runs.
fn execute(device: &Device, dispatch: Dispatch, patience: Option<Duration>) -> Result<Outcome> {
    let (queue, sample) = (device.create_queue()?, device.allocate(Counters::SIZE)?);
    queue.submit(&[], &[Command::dispatch(dispatch), Command::sample(&sample)], &[])?;
    // The device times the program, so waiting behind another client does not count.
    loop {
        match queue.wait_idle(patience.unwrap_or(Duration::MAX)) {
            Ok(()) => return Ok(Outcome::Finished(Box::new(Counters::read(&sample)?))),
            Err(error) if error.kind() == ErrorKind::Timeout => {
                answered_within(Some(ANSWER_TIME), || device.status())?;
            }
            Err(error) => {
                return Ok(Outcome::Stopped(Box::new(error.fault().cloned().ok_or(error)?)));
            }
        }
    }
}

fn save(output: &Variable, layout: Option<&Layout>, memory: &Buffer) -> Result<()> {
    let bytes = memory.to_vec()?;
    let contents = match layout {
        Some(layout) => layout.to_npy(&bytes)?,
        None => bytes,
    };
    std::fs::write(&output.path, contents)
        .with_context(|| format!("cannot write {:?}", output.path))
}
