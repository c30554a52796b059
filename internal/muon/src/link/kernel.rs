//! Finds the functions that `muon.h` has marked as kernels, by the names of their sections.

use super::input::Inputs;
use super::parameters::Signatures;
use super::{Result, Root};
use crate::chip::{LANES, WARPS};
use crate::launch::MAX_RUN;
use crate::note::{Convention, Export};

const PREFIX: &[u8] = b".text.muon.kernel.";
/// A workgroup stays within a cluster.
const MAX_WARPS: u32 = 2 * WARPS as u32;

/// In the order of the source.
pub fn roots(inputs: &Inputs) -> Result<Vec<Root>> {
    let mut roots = Vec::new();
    for object in 0..inputs.objects.len() {
        let sections =
            inputs.sections.iter().enumerate().filter(|(_, section)| section.object == object);
        let marked =
            sections.filter_map(|(id, section)| Some((id, section.name.strip_prefix(PREFIX)?)));
        let mut signatures = None;
        for (id, shape) in marked {
            let (lanes, warps) = parse_shape(shape).ok_or_else(|| {
                inputs.error(
                    id,
                    0,
                    format!("give a kernel's warps as a plain number from 1 to {MAX_WARPS}"),
                )
            })?;
            for &function in &inputs.sections[id].symbols {
                let name = inputs.name(function);
                let refusal = |problem| inputs.error(id, inputs.symbols[function].value, problem);
                if inputs.global(&name) != Some(function) {
                    return Err(refusal("a kernel cannot be static".to_owned()));
                }
                let signatures = signatures.get_or_insert_with(|| Signatures::new(inputs, object));
                let parameters = signatures.of(&name).map_err(refusal)?;
                let owning_run = owning_run(inputs, &name).map_err(refusal)?;
                let (workgroup_size, blank) =
                    ([lanes * warps, 1, 1], Root::blank(name, Convention::C));
                roots.push(Root {
                    function,
                    export: Export {
                        lanes,
                        warps,
                        workgroup_size,
                        owning_run,
                        parameters,
                        ..blank
                    },
                });
            }
        }
    }
    Ok(roots)
}

/// What `MUON_OWNS_LINES` says of a kernel.
fn owning_run(inputs: &Inputs, kernel: &str) -> Result<Option<u32>, String> {
    let Some(symbol) = inputs.global(&format!("muon_owns_lines_{kernel}")) else { return Ok(None) };
    let data = inputs.section_of(symbol).map(|section| inputs.sections[section].data);
    let word =
        data.and_then(|data| data.get(inputs.symbols[symbol].value as usize..)?.first_chunk());
    let run = word.map(|word| u32::from_le_bytes(*word)).filter(|run| (1..=MAX_RUN).contains(run));
    run.map(Some).ok_or(format!("give MUON_OWNS_LINES a constant from 1 to {MAX_RUN}"))
}

/// Reads `LANES.WARPS.SERIAL`.
fn parse_shape(text: &[u8]) -> Option<(u32, u32)> {
    let mut numbers = str::from_utf8(text).ok()?.split('.');
    let mut next = |most| numbers.next()?.parse().ok().filter(|number| (1..=most).contains(number));
    next(LANES as u32).zip(next(MAX_WARPS))
}
