//! Code that a loader adds to an executable, to make up for what the device lacks.

use muon::verdict::Reports;
use muon::{Image, Instruction, radiance, shorthand};

use super::Program;
use crate::{Buffer, Device, Error, Result};

fn encode(code: &[Instruction]) -> Result<Vec<u8>> {
    shorthand::encode(code).ok_or(Error::invalid("a routine of the loader cannot be encoded"))
}

impl Program {
    /// For the `image` that it has in memory.
    pub(super) fn add_routines(&mut self, device: &Device, image: &Image) -> Result<()> {
        let capabilities = device.capabilities();
        if !capabilities.fault_reports {
            self.record_verdicts(device, &Reports::new(image))?;
        }
        if capabilities.geometry.clusters > 1 && radiance::has_runtime(image) {
            let code = encode(&radiance::first_cluster_only())?;
            let routine = self.allocate(device, code.len())?;
            routine.write(0, &code)?;
            self.entry = routine.address();
        }
        Ok(())
    }

    fn record_verdicts(&mut self, device: &Device, reports: &Reports) -> Result<()> {
        if reports.is_empty() {
            return Ok(());
        }
        let routine = self.allocate(device, encode(&reports.record(0, 0).0)?.len())?;
        let (code, jumps) = reports.record(routine.address() as u32, self.shift);
        routine.write(0, &encode(&code)?)?;
        jumps.into_iter().try_for_each(|(address, jump)| {
            let offset = u64::from(address) - self.memory.address();
            self.memory.write(offset as usize, &encode(&[jump])?)
        })
    }

    fn allocate(&mut self, device: &Device, size: usize) -> Result<Buffer> {
        device.allocate(size).inspect(|routine| self.routines.push(routine.clone()))
    }
}
