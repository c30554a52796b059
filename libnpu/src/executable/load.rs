//! Puts an executable into device memory.

use std::sync::Arc;

use muon::chip::{ARGUMENTS, STACK_BYTES, STACK_TOP};
use muon::launch::{HEADER_WORDS, Plan};
use muon::pause::Records;
use muon::{Image, ImageKind, Note};
use uapi::hw::PAGE_SIZE;

use super::format::{KernelInfo, check_isa};
use super::kernel::{Loaded, Occupancy};
use super::pause::Pauses;
use super::{Program, occupancy};
use crate::{Buffer, BufferOptions, Device, Error, ErrorKind, Executable, Result};

/// Executables.
impl Device {
    /// Loads an ELF file from `npu cc`, from a module of `npu compile`, or from Radiance's toolchain.
    ///
    /// Any number of files with kernels can be loaded. A program with one entry point is linked at a
    /// fixed address, so a context holds one at a time: another fails with
    /// [`ErrorKind::AddressInUse`] until the first, and each buffer from it, is dropped.
    pub fn load(&self, file: &[u8]) -> Result<Executable> {
        self.load_with_constants(file, &[])
    }

    /// The same, for an executable from IREE that is specialised by constants when it is loaded.
    pub fn load_with_constants(&self, file: &[u8], constants: &[u32]) -> Result<Executable> {
        let mut image = Image::parse(file)?;
        let note = image.note.take();
        if let Some(note) = &note {
            check_isa(&note.isa, self.capabilities())?;
        }
        let (wanted, given) =
            (note.as_ref().map_or(0, |note| note.constants as usize), constants.len());
        if given != wanted {
            return Err(Error::invalid(format!(
                "the executable takes {wanted} constants, not {given}"
            )));
        }
        let print_pointer = note.as_ref().and_then(|note| note.print_pointer);
        let mut program = match note {
            Some(note) if image.kind == ImageKind::Kernels => {
                self.load_kernels(image, note, constants)?
            }
            note => self.load_program(image, note.unwrap_or_default())?,
        };
        if let Some(pointer) = print_pointer {
            let rings = self.context.console.connect(&self.context)?;
            let offset = u64::from(program.shift + pointer) - program.memory.address();
            program.memory.write(offset as usize, &(rings as u32).to_le_bytes())?;
            program.print_memory = Some(rings);
        }
        let program = Arc::new(program);
        self.context.add_program(&program);
        Ok(Executable { program })
    }

    fn load_program(&self, image: Image, note: Note) -> Result<Program> {
        // A fused file does not say where its zeroed variables are, so the gaps are mapped too.
        let memory = self.allocate_between(ARGUMENTS.start.into(), image.extent().end.into())?;
        for segment in &image.segments {
            memory.write((segment.address - ARGUMENTS.start) as usize, &segment.data)?;
        }
        let stack_bytes =
            self.capabilities().geometry.total_lanes().saturating_mul(STACK_BYTES.into());
        let stacks = self
            .allocate_between(u64::from(STACK_TOP).saturating_sub(stack_bytes), STACK_TOP.into())?;
        let Image { kind, symbols, .. } = image;
        Ok(Program {
            kind,
            symbols,
            shift: 0,
            race_free: note.race_free,
            print_memory: None,
            kernels: Vec::new(),
            memory,
            stacks,
            note,
        })
    }

    /// The memory holds the image, a plan for each kernel, the constants, and what pauses the kernels.
    fn load_kernels(&self, image: Image, note: Note, constants: &[u32]) -> Result<Program> {
        let geometry = self.capabilities().geometry;
        let fit = |info: KernelInfo| (occupancy::groups_per_cluster(&info.export, &geometry), info);
        let kernels: Vec<_> = KernelInfo::all(note.exports.clone()).into_iter().map(fit).collect();

        // The cores run one dispatch at a time, so all the kernels share their stacks.
        let runnable = kernels.iter().filter(|(groups, _)| groups.is_ok());
        let warp_stack =
            runnable.map(|(_, info)| Plan::warp_stack_bytes(&info.export)).max().unwrap_or(0);
        let warps = geometry.total_lanes() / u64::from(geometry.lanes.max(1));
        // So do the records of paused warps, which lie behind the stacks.
        let stride = Records::stride_for(&note.exports);
        let stacks = self.allocate_pages(
            warps
                .saturating_mul(u64::from(warp_stack) + u64::from(stride))
                .try_into()
                .unwrap_or(usize::MAX),
        )?;
        let address = (stacks.address() + warps * u64::from(warp_stack)) as u32;
        let records = Records { address, stride };

        let plans_at = (image.extent().end as usize).next_multiple_of(size_of::<u32>());
        let constants_at = plans_at + kernels.len() * Plan::BYTES;
        let pauses_at =
            (constants_at + size_of_val(constants)).next_multiple_of(PAGE_SIZE as usize);
        let pauses = if self.capabilities().pauses {
            Pauses::new(&image, &note.exports, pauses_at as u32, records, warps as u32)
        } else {
            Pauses::default()
        };
        let memory = self.allocate_pages(pauses_at + pauses.size())?;
        let base = memory.address() as u32;
        let (pause_bytes, pause_plans) = pauses.place(base);
        memory.write(pauses_at, &pause_bytes)?;
        let mut pause_plans = pause_plans.into_iter();
        let Image { kind, mut segments, symbols, .. } = image;
        muon::rebase(&mut segments, &note.pointers, base);
        for segment in &segments {
            memory.write(segment.address as usize, &segment.data)?;
        }

        let mut tail = Vec::new();
        let mut place = |(groups, info): (Result<u32>, KernelInfo)| {
            let plan = Plan {
                export: &info.export,
                image: base,
                stacks: stacks.address() as u32,
                constants: base + constants_at as u32,
                groups_per_cluster: *groups.as_ref().unwrap_or(&0),
                clusters: geometry.clusters,
            };
            let address = base + (plans_at + tail.len()) as u32;
            tail.extend(plan.to_bytes());
            let occupancy = groups.map(|groups| Occupancy {
                address: u64::from(base + info.export.address),
                workgroups: groups.saturating_mul(geometry.clusters),
                argument_offset: HEADER_WORDS * size_of::<u32>(),
            });
            Loaded { info, occupancy, plan: address, pause_plan: pause_plans.next().flatten() }
        };
        let kernels = kernels.into_iter().map(&mut place).collect();
        tail.extend(constants.iter().flat_map(|constant| constant.to_le_bytes()));
        memory.write(plans_at, &tail)?;
        Ok(Program {
            kind,
            symbols,
            shift: base,
            race_free: note.race_free,
            print_memory: None,
            kernels,
            memory,
            stacks,
            note,
        })
    }

    fn allocate_between(&self, start: u64, end: u64) -> Result<Buffer> {
        let (start, end) = (start / PAGE_SIZE * PAGE_SIZE, end.next_multiple_of(PAGE_SIZE));
        self.allocate_with((end - start) as usize, BufferOptions::new().at(start)).map_err(|error| {
            if error.kind() != ErrorKind::AddressInUse {
                return error;
            }
            let message = format!(
                "the program needs {start:#x} to {end:#x}; drop the executable or buffer that is there"
            );
            Error::new(ErrorKind::AddressInUse, message)
        })
    }
}
