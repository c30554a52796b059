//! What `--kernel`, `--grid` and `--arg` ask for.

use std::ffi::OsString;

use anyhow::{Context, Result, anyhow, bail, ensure};
use libnpu::{Argument, Buffer, Device, Executable, Kernel};
use muon::{Export, Parameter};

use super::argument::{self, Value};
use super::array::Layout;
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Kernels")]
pub struct Options {
    /// The kernel to launch [default: the file's only one]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// How many workgroups there are in each dimension
    #[arg(long, value_name = "X[,Y[,Z]]")]
    grid: Option<String>,
    /// The kernel's next argument: @x.npy, 1024xf32=0, 2x2xi32=1,2,3,4, i32=1024 or f32=0.5
    #[arg(long = "arg", value_name = "VALUE", allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// A launch whose arguments suit its kernel.
pub struct Request {
    name: String,
    grid: [u32; 3],
    values: Vec<Value>,
}

/// The same on a device.
pub struct Launch {
    pub kernel: Kernel,
    pub grid: [u32; 3],
    arguments: Vec<Placed>,
}

enum Placed {
    Word(u32),
    Array(Buffer, Layout),
}

impl Options {
    /// `None` for a program, which has no `exports`.
    pub fn request(&self, exports: &[Export]) -> Result<Option<Request>> {
        let names = || Vec::from_iter(exports.iter().map(|it| it.name.as_str())).join(", ");
        let export = match (&self.kernel, exports) {
            (None, []) if self.grid.is_none() && self.arguments.is_empty() => return Ok(None),
            (_, []) => bail!("the file is one program, so it takes no --kernel, --grid or --arg"),
            (None, [only]) => only,
            (None, _) => bail!("the file has kernels; choose one of {} with --kernel", names()),
            (Some(name), _) => exports
                .iter()
                .find(|export| export.name == *name)
                .ok_or_else(|| anyhow!("no kernel {name:?}: the file has {}", names()))?,
        };
        let Export { name, parameters, .. } = export;
        let grid = self.grid.as_deref();
        let grid = grid.with_context(|| format!("`{name}` is a kernel, so give its --grid"))?;
        let grid = parse_grid(grid).with_context(|| {
            format!("--grid {grid:?}: write one to three counts, such as 64 or 8,8")
        })?;
        ensure!(
            self.arguments.len() == parameters.len(),
            "kernel `{name}` takes {}, not {}",
            output::count(parameters.len() as u64, "argument"),
            self.arguments.len(),
        );
        let parse = |(index, (text, parameter)): (usize, (&OsString, &Parameter))| {
            let label = Some(&parameter.name).filter(|name| !name.is_empty());
            let label = label.map(|name| format!(" (`{name}`)")).unwrap_or_default();
            argument::parse(text, parameter)
                .with_context(|| format!("argument {index}{label}, {text:?}"))
        };
        let values = self.arguments.iter().zip(parameters).enumerate().map(parse);
        Ok(Some(Request { name: name.clone(), grid, values: values.collect::<Result<_>>()? }))
    }
}

fn parse_grid(text: &str) -> Option<[u32; 3]> {
    let (mut grid, mut counts) = ([1; 3], text.split(','));
    for (place, count) in grid.iter_mut().zip(&mut counts) {
        *place = count.trim().parse().ok()?;
    }
    counts.next().is_none().then_some(grid)
}

impl Request {
    pub fn place(self, device: &Device, executable: &Executable) -> Result<Launch> {
        let place = |value| match value {
            Value::Word(word) => Ok(Placed::Word(word)),
            Value::Array(bytes, layout) => {
                let buffer = device.allocate(bytes.len())?;
                buffer.write(0, &bytes).map(|()| Placed::Array(buffer, layout))
            }
        };
        let arguments = self.values.into_iter().map(place).collect::<libnpu::Result<_>>()?;
        Ok(Launch { kernel: executable.kernel(&self.name)?, grid: self.grid, arguments })
    }
}

impl Launch {
    pub fn arguments(&self) -> Vec<Argument<'_>> {
        Vec::from_iter(self.arguments.iter().map(|argument| match argument {
            Placed::Word(word) => (*word).into(),
            Placed::Array(buffer, _) => buffer.into(),
        }))
    }

    pub fn array(&self, position: usize) -> Result<(Buffer, Option<&Layout>)> {
        match self.arguments.get(position) {
            Some(Placed::Array(buffer, layout)) => Ok((buffer.clone(), Some(layout))),
            Some(_) => bail!("argument {position} is no array, so --get cannot save it"),
            None => bail!("there is no argument {position}; they count from 0"),
        }
    }
}
