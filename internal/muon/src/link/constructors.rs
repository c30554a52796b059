//! C++'s variables whose first value takes code to work out.
//!
//! A program runs that code before `main`. Kernels have no moment at which one lane alone could.

use object::elf;

use super::graph::Graph;
use super::input::{Inputs, Kind, Relocation, SectionId};
use super::{Result, refuse};
use crate::image::ImageKind;

const MAX_CONSTRUCTORS: usize = 1023;
/// The runtime's list of them, which ends with a null pointer.
const LIST: &str = "muon_constructors";
static EMPTY_LIST: [u8; 4 * (MAX_CONSTRUCTORS + 1)] = [0; _];
const REMEDY: &str = "which kernels cannot run; give the variable a constant value";

/// Fills the runtime's list, and gives its section if there are any.
pub fn collect(inputs: &mut Inputs, kind: ImageKind) -> Result<Option<SectionId>> {
    let mut lists =
        Vec::from_iter(inputs.sections.iter().filter(|it| it.kind == Kind::Constructors));
    let priority = |name| str::from_utf8(name).ok()?.rsplit('.').next()?.parse::<u32>().ok();
    lists.sort_by_key(|list| priority(list.name).unwrap_or(u32::MAX));
    let Some(first) = lists.first() else { return Ok(None) };
    if kind == ImageKind::Kernels {
        refuse!("{}: it has constructors, {REMEDY}", inputs.objects[first.object]);
    }
    let all =
        lists.iter().flat_map(|list| &list.relocations).filter(|it| it.kind == elf::R_RISCV_32);
    let all =
        Vec::from_iter(all.zip((0..).step_by(4)).map(|(it, offset)| Relocation { offset, ..*it }));
    let Some(bytes) = EMPTY_LIST.get(..4 * (all.len() + 1)) else {
        refuse!("there are {} constructors, and the limit is {MAX_CONSTRUCTORS}", all.len());
    };
    let id = inputs.global(LIST).and_then(|list| inputs.section_of(list));
    let Some(id) = id.filter(|&id| inputs.is_runtime(id)) else {
        refuse!("`{LIST}` is a name of the runtime's own");
    };
    let list = &mut inputs.sections[id];
    (list.data, list.size, list.relocations) = (bytes, bytes.len() as u32, all);
    Ok(Some(id))
}

/// Refuses a function of a kernel's that constructs a static variable on its first call.
pub fn check_guards(inputs: &Inputs, graph: &Graph, kind: ImageKind) -> Result<()> {
    let is_guard = |it: &&Relocation| inputs.symbols[it.symbol].name == b"__cxa_guard_acquire";
    let find = |id: SectionId| Some((id, inputs.sections[id].relocations.iter().find(is_guard)?));
    match graph.live().find_map(find).filter(|_| kind == ImageKind::Kernels) {
        Some((section, call)) => {
            let problem = format!("a static variable has a constructor, {REMEDY}");
            Err(inputs.error(section, call.offset, problem))
        }
        None => Ok(()),
    }
}
