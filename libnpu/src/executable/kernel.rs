//! The exports of a loaded executable.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use muon::launch::{self, HEADER_WORDS, MAX_GRID_DEPTH, MAX_WORKGROUPS};

use super::{KernelInfo, ParameterKind, Program, listing};
use crate::command::{Extent, Word};
use crate::error::check_limit;
use crate::{Argument, Error, ErrorKind, Executable, Grid, Result};

/// An export of an [`Executable`], which it keeps loaded. It has the methods of [`KernelInfo`].
#[derive(Clone)]
pub struct Kernel {
    pub(crate) program: Arc<Program>,
    ordinal: usize,
}

/// How a kernel runs on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    /// Device address of its function.
    pub address: u64,
    /// Workgroups that run at once. A larger grid takes turns.
    pub workgroups: u32,
    /// Where its first argument is in the block that the device reads. Each takes four bytes.
    pub argument_offset: usize,
}

/// A kernel with what the loader made for it, or why it cannot run.
pub(super) struct Loaded {
    pub info: KernelInfo,
    pub occupancy: Result<Occupancy>,
    pub plan: u32,
    pub pause_plan: Option<u32>,
    /// It uses more cores here than it would on the chip.
    pub shares_lines: bool,
}

impl Executable {
    /// Its exports, by ordinal.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = Kernel> {
        (0..self.program.kernels.len())
            .map(|ordinal| Kernel { program: self.program.clone(), ordinal })
    }

    /// The export called `name`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let names = self.program.kernels.iter().map(|kernel| kernel.info.name());
        let ordinal = names.clone().position(|known| known == name).ok_or_else(|| {
            let known =
                listing(names).unwrap_or_else(|| "none, since it is one program".to_owned());
            Error::new(
                ErrorKind::NotFound,
                format!("no kernel {name:?}: the executable has {known}"),
            )
        })?;
        self.kernel_at(ordinal)
    }

    /// The export with this ordinal.
    pub fn kernel_at(&self, ordinal: usize) -> Result<Kernel> {
        let count = self.program.kernels.len();
        if ordinal >= count {
            let message = format!("no kernel with ordinal {ordinal}: the executable has {count}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(Kernel { program: self.program.clone(), ordinal })
    }
}

impl Kernel {
    fn loaded(&self) -> &Loaded {
        &self.program.kernels[self.ordinal]
    }

    /// How it runs on the device that loaded it.
    ///
    /// If not even one workgroup fits, this and every dispatch give an [`ErrorKind::Exhausted`] that
    /// names the resource.
    pub fn occupancy(&self) -> Result<Occupancy> {
        self.loaded().occupancy.clone()
    }

    /// Where the device finds how to pause it, if it can.
    pub(crate) fn pause_plan(&self) -> Option<u32> {
        self.loaded().pause_plan
    }

    /// Whether the checker is to let its cores write to the same cache line.
    pub(crate) fn shares_lines(&self) -> bool {
        self.loaded().shares_lines
    }

    /// Checks a dispatch, and gives the words that go in front of its arguments.
    pub(crate) fn header<'a>(
        &self,
        grid: Grid<'a>,
        arguments: &[Argument],
    ) -> Result<[Argument<'a>; HEADER_WORDS]> {
        self.occupancy()?;
        self.check_arguments(arguments)?;
        let grid = match grid.0 {
            Extent::Direct(counts @ [.., depth]) => {
                let total = counts
                    .into_iter()
                    .fold(1, |total: usize, count| total.saturating_mul(count as usize));
                if total > 0 {
                    check_limit("workgroups", total, MAX_WORKGROUPS as usize)?;
                    check_limit(
                        "workgroups in the third dimension",
                        depth as usize,
                        MAX_GRID_DEPTH as usize,
                    )?;
                }
                launch::Grid::Direct(counts)
            }
            Extent::Indirect(operand)
                if operand.size() >= size_of::<[u32; 3]>() && operand.is_aligned(4) =>
            {
                launch::Grid::Indirect(Argument(Word::AddressOf(operand)))
            }
            Extent::Indirect(_) => {
                return Err(Error::invalid("an indirect grid is 12 bytes at a multiple of 4"));
            }
        };
        Ok(launch::header(&self.program.note, self.loaded().plan, grid))
    }

    fn check_arguments(&self, arguments: &[Argument]) -> Result<()> {
        let (name, wanted, given) = (self.name(), self.parameters().len(), arguments.len());
        if given != wanted {
            return Err(Error::invalid(format!(
                "kernel `{name}` takes {wanted} arguments, not {given}"
            )));
        }
        for (index, (parameter, argument)) in self.parameters().iter().zip(arguments).enumerate() {
            let problem = match (parameter.kind, argument.0) {
                (ParameterKind::Binding, Word::Value(1..)) => "a buffer, not a number",
                (ParameterKind::Constant, Word::AddressOf(_)) => "a number, not a buffer",
                _ => continue,
            };
            let label = if parameter.name.is_empty() {
                String::new()
            } else {
                format!(" (`{}`)", parameter.name)
            };
            return Err(Error::invalid(format!(
                "argument {index}{label} of kernel `{name}` must be {problem}"
            )));
        }
        Ok(())
    }
}

impl Deref for Kernel {
    type Target = KernelInfo;

    fn deref(&self) -> &KernelInfo {
        &self.loaded().info
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Kernel({:?})", self.name())
    }
}
