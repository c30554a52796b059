//! Which sections a program needs.

use std::collections::{BTreeMap, BTreeSet};

use object::elf;

use super::Result;
use super::input::{Inputs, Kind, Place, SectionId};

/// How their names start. The last two are C++'s `new`.
const ALLOCATORS: [&[u8]; 6] =
    [b"malloc", b"calloc", b"realloc", b"aligned_alloc", b"_Znw", b"_Zna"];

pub struct Graph {
    /// Each live section, with those that it names.
    references: BTreeMap<SectionId, BTreeSet<SectionId>>,
}

impl Graph {
    pub fn new(inputs: &Inputs, roots: &[SectionId]) -> Result<Self> {
        let (mut references, mut pending) = (BTreeMap::new(), roots.to_vec());
        while let Some(section) = pending.pop() {
            if let std::collections::btree_map::Entry::Vacant(entry) = references.entry(section) {
                pending.extend(entry.insert(named_by(inputs, section)?).iter());
            }
        }
        Ok(Self { references })
    }

    /// In the order of the input.
    pub fn live(&self) -> impl Iterator<Item = SectionId> {
        self.references.keys().copied()
    }

    pub fn reached_from(&self, roots: &[SectionId]) -> BTreeSet<SectionId> {
        let (mut reached, mut pending) = (BTreeSet::new(), roots.to_vec());
        while let Some(section) = pending.pop() {
            if reached.insert(section) {
                pending.extend(self.references.get(&section).into_iter().flatten());
            }
        }
        reached
    }
}

fn named_by(inputs: &Inputs, section: SectionId) -> Result<BTreeSet<SectionId>> {
    let mut named = BTreeSet::new();
    for relocation in &inputs.sections[section].relocations {
        let symbol = &inputs.symbols[relocation.symbol];
        let problem = match symbol.place {
            Place::In(target) => match inputs.sections[target].kind {
                Kind::ThreadLocal => "is thread-local; use a local variable, which each lane has",
                Kind::Other | Kind::Constructors => "is in a section that is not loaded",
                _ => {
                    named.insert(target);
                    continue;
                }
            },
            Place::Undefined if symbol.binding != elf::STB_WEAK => undefined(symbol.name),
            Place::Undefined | Place::Absolute => continue,
        };
        let problem = format!("`{}` {problem}", inputs.name(relocation.symbol));
        return Err(inputs.error(section, relocation.offset, problem));
    }
    Ok(named)
}

fn undefined(name: &[u8]) -> &'static str {
    if name.starts_with(b"__atomic_") || name.starts_with(b"__sync_") {
        "is not defined, since Muon has no atomics; give each lane a count of its own"
    } else if name.starts_with(b"__") && name.windows(2).any(|pair| pair == b"tf") {
        "is not defined, since `long double` is not supported"
    } else if name.starts_with(b"__") && name.ends_with(b"c3") {
        "is not defined, since complex products and quotients are not supported"
    } else if ALLOCATORS.iter().any(|start| name.starts_with(start)) {
        "is not defined, since the device has no heap; use a buffer or the stack"
    } else if name.starts_with(b"__cxa_") && name.ends_with(b"exception") {
        "is not defined, since the device has no exceptions"
    } else {
        "is not defined; the device's C library has only what its headers declare"
    }
}
