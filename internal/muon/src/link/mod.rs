//! The linker: `rv32im_zfinx` objects from a stock compiler in, a Muon program out.
//!
//! Each 4-byte instruction becomes one 8-byte word, so every offset into code doubles. Sections that
//! nothing reaches are dropped before they are looked at.

mod code;
mod data;
mod debug;
mod graph;
mod input;
mod iree;
mod kernel;
mod layout;
mod lines;
mod parameters;
mod rv32;
mod usage;

use self::graph::Graph;
use self::input::{Inputs, Kind, SectionId, SymbolId};
use self::layout::Layout;
use self::usage::Usage;
use crate::chip::RESET_PC;
use crate::image::{Image, ImageKind};
use crate::launch::STACK_ALIGN;
use crate::note::{Convention, Export, Note, isa_name};

/// The text of `muon.h`.
pub const HEADER: &str = include_str!("../../runtime/muon.h");
/// The failing verdict of a trap or `abort`, which is a shell's status for `SIGABRT`.
pub const TRAP_VERDICT: u32 = 134;

/// Start-up code and the compiler's helper routines. It is committed, so that linking a model
/// needs no C compiler.
const RUNTIME: Object =
    Object { name: "the runtime", bytes: include_bytes!("../../runtime/runtime.o") };

/// An object file.
#[derive(Clone, Copy, Debug)]
pub struct Object<'a> {
    /// What messages call it.
    pub name: &'a str,
    /// Its contents.
    pub bytes: &'a [u8],
}

/// Choices for [`link`].
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Stack that a kernel's lanes get on top of what is known, if it has recursion or `alloca`.
    pub stack_reserve: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { stack_reserve: 16 << 10 }
    }
}

/// Why objects cannot be linked.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LinkError(String);

type Result<T, E = LinkError> = std::result::Result<T, E>;

macro_rules! refuse {
    ($($format:tt)*) => { return Err($crate::link::LinkError(format!($($format)*))) };
}
use refuse;

/// An export whose address and needs are not known yet.
struct Root {
    function: SymbolId,
    export: Export,
}

impl Root {
    /// An export of one lane, with no parameters.
    fn blank(name: String, convention: Convention) -> Export {
        Export {
            name,
            address: 0,
            convention,
            lanes: 1,
            warps: 1,
            workgroup_size: [1; 3],
            registers: 0,
            stack_bytes: 0,
            local_bytes: 0,
            shared_bytes: 0,
            parameters: Vec::new(),
        }
    }
}

/// Whether `bytes` start like a 32-bit RISC-V ELF file.
pub fn is_rv32(bytes: &[u8]) -> bool {
    input::header(bytes).is_ok()
}

/// Links IREE's executable library, or C kernels, or else a program with `main`.
pub fn link(objects: &[Object], options: Options) -> Result<Image> {
    let mut inputs = Inputs::read(objects, RUNTIME)?;
    let (roots, constants) = match iree::library(&inputs)? {
        Some(library) => {
            inputs.prefer_runtime();
            library
        }
        None => (kernel::roots(&inputs)?, 0),
    };
    let main = inputs.global("main").map(|main| inputs.code_section(main)).transpose()?;
    let (kind, start, base) = match (roots.is_empty(), main.is_some()) {
        (true, true) => (ImageKind::GpuOnly, "muon_start_main", RESET_PC),
        (false, false) => (ImageKind::Kernels, "muon_start_kernel", 0),
        (true, false) => refuse!("nothing to run; define `int main(void)` or mark a MUON_KERNEL"),
        (false, true) => refuse!("there are both kernels and a `main`; put them in separate files"),
    };
    let start = inputs.global(start).ok_or(LinkError(format!("`{start}` is missing")))?;
    let start = inputs.code_section(start)?;
    let functions = roots.iter().map(|root| inputs.code_section(root.function));
    let functions: Vec<SectionId> = functions.collect::<Result<_>>()?;

    let graph = Graph::new(&inputs, &[&[start], &functions[..]].concat())?;
    let code = code::decode_all(&inputs, &graph)?;
    let layout = Layout::new(&inputs, &graph, &code, base, start, &functions)?;
    let usage = Usage::new(&inputs, &graph, &code, &functions);

    let finish = |(Root { function, export }, section): (Root, SectionId)| {
        let frames = usage.stack(section, options.stack_reserve) + usage.own_stack(start);
        let stack = (frames + u64::from(export.local_bytes)).next_multiple_of(STACK_ALIGN.into());
        let export = Export {
            address: layout.target(function, 0).value(),
            registers: usage.registers(&[start, section]),
            stack_bytes: stack.try_into().unwrap_or(STACK_ALIGN.wrapping_neg()),
            shared_bytes: layout.shared_bytes(section),
            ..export
        };
        export.check().map(|()| export).map_err(LinkError)
    };
    let exports =
        roots.into_iter().zip(functions.iter().copied()).map(finish).collect::<Result<_>>()?;

    let text = code::emit(&inputs, &code, &layout)?;
    let (data, mut pointers) = data::emit(&inputs, &layout)?;
    if kind == ImageKind::GpuOnly {
        pointers.clear();
    }
    let (f32, bf16) = usage.formats();
    let print_pointer = inputs.global("muon_print_memory").filter(|&pointer| {
        layout.sections(Kind::Data).any(|(live, _)| Some(live) == inputs.section_of(pointer))
    });
    let note = Note {
        isa: isa_name(f32, bf16),
        race_free: true,
        constants,
        pointers,
        exports,
        print_pointer: print_pointer.map(|pointer| layout.target(pointer, 0).value()),
        lines: lines::collect(&inputs, &layout),
    };
    let segments = [text, data].into_iter().filter(|segment| segment.memory_size > 0).collect();
    Ok(Image { kind, segments, symbols: layout.symbols(&code), note: Some(note) })
}
