//! `npu bench`: what a device and its driver cost, measured through libnpu's ordinary calls.

mod dispatches;
mod memory;
mod system_calls;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use libnpu::{Command, Device, Executable, Fence, Queue};
use muon::link::{Object, Options, link};
use serde_json::{Map, Value, json};

use crate::{Common, output};

const TIMEOUT: Duration = Duration::from_secs(60);
const KERNELS: Object = Object { name: "the kernels", bytes: include_bytes!("kernels.o") };
const LEAST_SAMPLES: usize = 5;
const MOST_SAMPLES: usize = 1 << 22;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long to repeat each measurement, from 1 to 60000
    #[arg(long, value_name = "MS", default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    time_ms: u64,
}

/// A figure's key in the JSON report, its line in the plain one, and itself if it can be had.
struct Figure {
    key: String,
    label: String,
    unit: Unit,
    value: Option<f64>,
}

#[derive(Clone, Copy)]
enum Unit {
    Microseconds,
    BytesPerSecond,
    PerSecond,
    PerJob,
    Times,
    OfACore,
}

impl Figure {
    fn new(
        key: impl Into<String>,
        label: impl Into<String>,
        unit: Unit,
        value: impl Into<Option<f64>>,
    ) -> Self {
        Self { key: key.into(), label: label.into(), unit, value: value.into() }
    }

    fn line(&self) -> String {
        let text = self.value.map_or("not available".to_owned(), |value| match self.unit {
            Unit::Microseconds => format!("{value:.2} us"),
            Unit::BytesPerSecond => format!("{:.2} GB/s", value / 1e9),
            Unit::PerSecond => format!("{value:.0} a second"),
            Unit::PerJob => format!("{value:.4} a job"),
            Unit::Times => format!("{value:.2} times as fast"),
            Unit::OfACore => format!("{:.3}% of a core", value * 100.0),
        });
        format!("{:<36}{text}", self.label)
    }
}

struct Bench {
    device: Device,
    kernels: Executable,
    queue: Queue,
    done: Fence,
    submitted: u64,
    time: Duration,
}

impl Bench {
    fn submit(&mut self, commands: &[Command]) -> Result<()> {
        self.submitted += 1;
        Ok(self.queue.submit_within(&[], commands, &[self.done.at(self.submitted)], TIMEOUT)?)
    }

    fn wait(&self) -> Result<()> {
        Ok(self.done.wait(self.submitted, TIMEOUT)?)
    }

    fn run(&mut self, commands: &[Command]) -> Result<()> {
        self.submit(commands)?;
        self.wait()
    }

    /// Times `work` again and again, after a tenth as long to warm up.
    fn sample(&mut self, mut work: impl FnMut(&mut Self) -> Result<()>) -> Result<Samples> {
        let mut seconds = Vec::new();
        for (time, least) in [(self.time / 10, 1), (self.time, LEAST_SAMPLES)] {
            seconds.clear();
            let start = Instant::now();
            while seconds.len() < least || (start.elapsed() < time && seconds.len() < MOST_SAMPLES)
            {
                let before = Instant::now();
                work(self)?;
                seconds.push(before.elapsed().as_secs_f64());
            }
        }
        Ok(Samples::of(seconds))
    }
}

/// Measurements, in order.
struct Samples(Vec<f64>);

impl Samples {
    fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    fn percentile(&self, percent: usize) -> f64 {
        self.0[self.0.len() * percent / 100]
    }

    fn median(&self) -> f64 {
        self.percentile(50)
    }
}

pub fn main(common: &Common, arguments: &Arguments) -> Result<ExitCode> {
    let device = common.open()?;
    let mut bench = Bench {
        kernels: device.load(&link(&[KERNELS], Options::default())?.to_elf()?)?,
        queue: device.create_queue()?,
        done: device.create_fence()?,
        submitted: 0,
        time: Duration::from_millis(arguments.time_ms),
        device: device.clone(),
    };
    if !common.json {
        output::lines([output::device_name(&device)])?;
    }
    let mut report = Map::from_iter([
        ("device".to_owned(), json!(device.uri())),
        ("emulated".to_owned(), json!(device.capabilities().emulated)),
    ]);
    for measure in [
        dispatches::round_trip,
        dispatches::submission,
        dispatches::pipelined,
        dispatches::long_kernel,
        memory::transfers,
        dispatches::beside_copies,
        memory::allocation,
        dispatches::idle,
    ] {
        let figures = measure(&mut bench)?;
        if !common.json {
            output::lines(figures.iter().map(Figure::line))?;
        }
        report.extend(
            figures.into_iter().filter_map(|figure| Some((figure.key, json!(figure.value?)))),
        );
    }
    if common.json {
        output::json(&Value::Object(report))?;
    }
    Ok(ExitCode::SUCCESS)
}
