//! The tables with which the device pauses a long dispatch.

use std::mem::offset_of;

use muon::pause::{self, Pause, Records};
use muon::{Export, Image};
use uapi::init;
use uapi::packet::{MAX_PATCHES, Patch, PausePlan, WarpRecord};
use zerocopy::IntoBytes;

const _: () = assert!(
    offset_of!(WarpRecord, resume) == pause::RESUME as usize
        && offset_of!(WarpRecord, workgroup) == pause::WORKGROUP as usize
        && offset_of!(WarpRecord, registers) == pause::REGISTERS as usize
);

/// What goes behind an image: the code that pauses, and then each export's plan with its patches.
#[derive(Default)]
pub struct Pauses {
    offset: u32,
    code: Vec<u8>,
    exports: Vec<Option<Pause>>,
    /// With only what all exports share.
    plan: PausePlan,
}

impl Pauses {
    /// They will lie `offset` bytes into the image. There is a record for each of `warps`.
    pub fn new(
        image: &Image,
        exports: &[Export],
        offset: u32,
        records: Records,
        warps: u32,
        must_fence: bool,
    ) -> Self {
        let (code, mut exports) = pause::prepare(image, exports, offset, records, must_fence);
        for pause in exports.iter_mut().flatten() {
            // A warp that misses one loop's patch pauses at another's.
            let step = pause.patches.len().div_ceil(MAX_PATCHES as usize);
            if step > 1 {
                pause.patches = pause.patches.iter().copied().step_by(step).collect();
            }
        }
        let plan = init!(PausePlan {
            records: records.address,
            record_count: warps,
            record_stride: records.stride
        });
        Self { offset, code, exports, plan }
    }

    pub fn size(&self) -> usize {
        let table =
            |pause: &Pause| size_of::<PausePlan>() + pause.patches.len() * size_of::<Patch>();
        self.code.len() + self.exports.iter().flatten().map(table).sum::<usize>()
    }

    /// Their bytes for an image at `base`, and the address of each export's plan.
    pub fn place(self, base: u32) -> (Vec<u8>, Vec<Option<u32>>) {
        let mut bytes = self.code;
        let mut add = |Pause { resume, patches }| {
            let address = base + self.offset + bytes.len() as u32;
            let mut plan = self.plan;
            plan.resume = base + resume;
            plan.patches = address + size_of::<PausePlan>() as u32;
            plan.patch_count = patches.len() as u32;
            bytes.extend(plan.as_bytes());
            for pause::Patch { address, running, pausing } in patches {
                let address = u64::from(base) + u64::from(address);
                bytes.extend(init!(Patch { address, running, pausing }).as_bytes());
            }
            address
        };
        let plans = self.exports.into_iter().map(|pause| pause.map(&mut add)).collect();
        (bytes, plans)
    }
}
