//! Reads object files into one table of sections and one of symbols, and resolves the symbols.

use std::collections::HashMap;

use object::elf::{self, FileHeader32, RelocationType, SectionHeader32};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, FileKind};

use super::ir::Origin;
use super::{LinkError, Object, Result, refuse, sources};
use crate::elf::{MAX_FILE_SIZE, machine_name, printable};
use crate::launch::IMAGE_ALIGN;

type Header = FileHeader32<Endianness>;
pub type SectionId = usize;
pub type SymbolId = usize;

const LITTLE: Endianness = Endianness::Little;
const FLAGS: &str = "compile with -march=rv32im_zfinx -mabi=ilp32";
const SHARED_PREFIX: &[u8] = b".bss.muon.shared.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Code,
    Data,
    Zeroes,
    Shared,
    ThreadLocal,
    /// The addresses of constructors.
    Constructors,
    /// It takes no memory on the device.
    Other,
}

pub struct Section<'a> {
    pub object: usize,
    pub name: &'a [u8],
    pub kind: Kind,
    pub align: u32,
    pub size: u32,
    pub data: &'a [u8],
    /// By offset, without those that only allow relaxation.
    pub relocations: Vec<Relocation>,
    /// The functions and variables in it, by offset.
    pub symbols: Vec<SymbolId>,
}

#[derive(Clone, Copy)]
pub struct Relocation {
    pub offset: u32,
    pub kind: RelocationType,
    pub symbol: SymbolId,
    pub addend: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    In(SectionId),
    Absolute,
    Undefined,
}

pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub place: Place,
    pub value: u32,
    pub size: u32,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
}

#[derive(Default)]
pub struct Inputs<'a> {
    pub objects: Vec<&'a str>,
    /// The objects from this one on are the runtime's.
    first_runtime: usize,
    pub sections: Vec<Section<'a>>,
    pub symbols: Vec<Symbol<'a>>,
    globals: HashMap<&'a [u8], SymbolId>,
}

pub fn header(bytes: &[u8]) -> Result<&Header> {
    let (machine, endian) = match FileKind::parse(bytes) {
        Ok(FileKind::Elf32) => Header::parse(bytes).and_then(identify)?,
        Ok(FileKind::Elf64) => elf::FileHeader64::parse(bytes).and_then(identify)?,
        _ => refuse!("not an ELF object file"),
    };
    let other = machine_name(machine, endian).or(Header::parse(bytes).err().map(|_| "RV64".into()));
    if let Some(name) = other {
        refuse!("an object for {name}, not for RV32; {FLAGS}");
    }
    Ok(Header::parse(bytes)?)
}

fn identify<H: FileHeader>(header: &H) -> object::Result<(elf::Machine, H::Endian)> {
    header.endian().map(|endian| (header.e_machine(endian), endian))
}

impl From<object::Error> for LinkError {
    fn from(error: object::Error) -> Self {
        Self(format!("truncated or corrupt object file ({error})"))
    }
}

impl<'a> Inputs<'a> {
    pub fn read(objects: &[Object<'a>], runtime: Object<'a>) -> Result<Self> {
        let mut inputs = Self { first_runtime: objects.len(), ..Self::default() };
        inputs.extend(&[objects, &[runtime]].concat())?;
        Ok(inputs)
    }

    /// After the first call, these are more of the runtime.
    pub fn extend(&mut self, objects: &[Object<'a>]) -> Result<()> {
        for object in objects {
            self.objects.push(object.name);
            let added = self.add(object.bytes, self.objects.len() > self.first_runtime);
            added.map_err(|error| LinkError(format!("{}: {error}", object.name)))?;
        }
        self.resolve(|symbol| symbol.binding != elf::STB_LOCAL, |_| true);
        Ok(())
    }

    pub fn is_runtime(&self, section: SectionId) -> bool {
        self.sections[section].object >= self.first_runtime
    }

    /// IREE brings private copies of some helper routines, which flush subnormal numbers to zero.
    /// Its `exp` and `log` for doubles are there in name only.
    pub fn prefer_runtime(&mut self) {
        let runtime = self.first_runtime;
        self.resolve(|symbol| symbol.kind == elf::STT_FUNC, |section| section.object < runtime);
        for symbol in
            self.symbols.iter_mut().filter(|symbol| matches!(symbol.name, b"exp" | b"log"))
        {
            if symbol.binding == elf::STB_LOCAL {
                symbol.place = Place::Undefined;
            }
        }
    }

    /// Points relocations against the chosen symbols at the global symbol of the same name.
    fn resolve(&mut self, chosen: impl Fn(&Symbol) -> bool, within: impl Fn(&Section) -> bool) {
        let sections = self.sections.iter_mut().filter(|section| within(section));
        for relocation in sections.flat_map(|section| &mut section.relocations) {
            let symbol = &self.symbols[relocation.symbol];
            if let Some(&global) = self.globals.get(symbol.name).filter(|_| chosen(symbol)) {
                relocation.symbol = global;
            }
        }
    }

    fn add(&mut self, bytes: &'a [u8], is_runtime: bool) -> Result<()> {
        if bytes.len() as u64 > MAX_FILE_SIZE {
            refuse!("larger than the limit of {} MiB", MAX_FILE_SIZE >> 20);
        }
        let header = header(bytes)?;
        if header.e_type(LITTLE) != elf::ET_REL {
            refuse!("already linked; give object files");
        }
        if header.e_flags(LITTLE).0 & !elf::EF_RISCV_TSO.0 != 0 {
            refuse!("it has compressed instructions or another calling convention; {FLAGS}");
        }
        let table = header.sections(LITTLE, bytes)?;
        let (first_section, first_symbol) = (self.sections.len(), self.symbols.len());
        // Otherwise a small file could hold gigabytes.
        let ranges = table.iter().filter_map(|section| section.file_range(LITTLE));
        if ranges.map(|(_, size)| size).sum::<u64>() > bytes.len() as u64 {
            refuse!("truncated or corrupt object file (its sections are larger than it is)");
        }
        for section in table.iter() {
            let section = self.section(section, table.section_name(LITTLE, section)?, bytes)?;
            self.sections.push(section);
        }
        let section_id =
            |index: object::SectionIndex| table.section(index).map(|_| first_section + index.0);

        let symbols = table.symbols(LITTLE, bytes, elf::SHT_SYMTAB)?;
        for (index, symbol) in symbols.enumerate() {
            let name = symbols.symbol_name(LITTLE, symbol)?;
            let place = match symbols.symbol_section(LITTLE, symbol, index)? {
                Some(section) => Place::In(section_id(section)?),
                None if symbol.is_common(LITTLE) => {
                    refuse!("`{}` is a common symbol; compile with -fno-common", printable(name))
                }
                None if symbol.is_absolute(LITTLE) || index.0 == 0 => Place::Absolute,
                None => Place::Undefined,
            };
            let (value, size) = (symbol.st_value(LITTLE), symbol.st_size(LITTLE));
            // A program may bring its own `memcpy`.
            let is_replaceable =
                is_runtime && symbol.st_bind() == elf::STB_GLOBAL && place != Place::Undefined;
            let binding = if is_replaceable { elf::STB_WEAK } else { symbol.st_bind() };
            self.define(Symbol { name, place, value, size, kind: symbol.st_type(), binding })?;
        }

        for section in table.iter() {
            let Some((entries, _)) = section.rela(LITTLE, bytes)? else { continue };
            let relocations =
                &mut self.sections[section_id(section.info_link(LITTLE))?].relocations;
            for entry in entries {
                let (kind, symbol) = (entry.r_type(LITTLE), entry.r_sym(LITTLE) as usize);
                if symbol >= symbols.len() {
                    refuse!("a relocation names symbol {symbol} of {}", symbols.len());
                }
                if !matches!(kind, elf::R_RISCV_NONE | elf::R_RISCV_RELAX | elf::R_RISCV_ALIGN) {
                    let (offset, addend) =
                        (entry.r_offset.get(LITTLE), entry.r_addend.get(LITTLE) as u32);
                    relocations.push(Relocation {
                        offset,
                        kind,
                        symbol: first_symbol + symbol,
                        addend,
                    });
                }
            }
        }
        for section in &mut self.sections[first_section..] {
            section.relocations.sort_by_key(|relocation| relocation.offset);
            section.symbols.sort_by_key(|&symbol| self.symbols[symbol].value);
        }
        Ok(())
    }

    fn section(
        &self,
        header: &SectionHeader32<Endianness>,
        name: &'a [u8],
        bytes: &'a [u8],
    ) -> Result<Section<'a>> {
        let (flags, data) = (header.sh_flags(LITTLE), header.data(LITTLE, bytes)?);
        let kind = match header.sh_type(LITTLE) {
            elf::SHT_RISCV_ATTRIBUTES => check_extensions(data).map(|()| Kind::Other)?,
            elf::SHT_INIT_ARRAY => Kind::Constructors,
            elf::SHT_PREINIT_ARRAY | elf::SHT_FINI_ARRAY => {
                refuse!("it has destructors, which nothing would run; call them yourself")
            }
            _ if !flags.contains(elf::SHF_ALLOC) => Kind::Other,
            _ if flags.contains(elf::SHF_TLS) => Kind::ThreadLocal,
            _ if name.starts_with(SHARED_PREFIX) => Kind::Shared,
            elf::SHT_NOBITS => Kind::Zeroes,
            _ if flags.contains(elf::SHF_EXECINSTR) => Kind::Code,
            _ => Kind::Data,
        };
        let align = header.sh_addralign(LITTLE).max(1);
        if kind != Kind::Other && !IMAGE_ALIGN.is_multiple_of(align) {
            refuse!(
                "{} is aligned to {align} bytes, and the limit is {IMAGE_ALIGN}",
                printable(name)
            );
        }
        let (object, size) = (self.objects.len() - 1, header.sh_size(LITTLE));
        Ok(Section {
            object,
            name,
            kind,
            align,
            size,
            data,
            relocations: Vec::new(),
            symbols: Vec::new(),
        })
    }

    fn define(&mut self, symbol: Symbol<'a>) -> Result<()> {
        let id = self.symbols.len();
        if let Place::In(section) = symbol.place {
            let section = &mut self.sections[section];
            // Assembly code may give a function no type.
            let is_entry = section.kind == Kind::Code && symbol.binding != elf::STB_LOCAL;
            if is_entry || matches!(symbol.kind, elf::STT_FUNC | elf::STT_OBJECT) {
                section.symbols.push(id);
            }
        }
        if symbol.binding != elf::STB_LOCAL && symbol.place != Place::Undefined {
            let holder = self.globals.entry(symbol.name).or_insert(id);
            if *holder != id && symbol.binding != elf::STB_WEAK {
                if self.symbols[*holder].binding != elf::STB_WEAK {
                    refuse!("`{}` is defined twice", printable(symbol.name));
                }
                *holder = id;
            }
        }
        self.symbols.push(symbol);
        Ok(())
    }

    pub fn global(&self, name: &str) -> Option<SymbolId> {
        self.globals.get(name.as_bytes()).copied()
    }

    pub fn name(&self, symbol: SymbolId) -> String {
        sources::demangle(self.symbols[symbol].name)
    }

    pub fn section_of(&self, symbol: SymbolId) -> Option<SectionId> {
        match self.symbols[symbol].place {
            Place::In(section) => Some(section),
            _ => None,
        }
    }

    /// Where a symbol is that must be a function.
    pub fn function(&self, symbol: SymbolId) -> Result<Origin> {
        let offset = self.symbols[symbol].value;
        let holds_it = |section: &Section| section.kind == Kind::Code && offset <= section.size;
        let section = self.section_of(symbol).filter(|&section| holds_it(&self.sections[section]));
        let origin = section.map(|section| Origin { section, offset });
        origin.ok_or_else(|| LinkError(format!("`{}` is not a function", self.name(symbol))))
    }

    /// The last function or variable that starts at a place, or before it.
    pub fn symbol_before(&self, section: SectionId, offset: u32) -> Option<SymbolId> {
        let symbols = &self.sections[section].symbols;
        let after = symbols.partition_point(|&symbol| self.symbols[symbol].value <= offset);
        symbols[..after].last().copied()
    }

    /// The name of the function or variable at a place, or else of its section.
    pub fn owner(&self, section: SectionId, offset: u32) -> String {
        let symbol = self.symbol_before(section, offset);
        symbol.map_or_else(|| printable(self.sections[section].name), |symbol| self.name(symbol))
    }

    /// An error about a place.
    pub fn error(
        &self,
        section: SectionId,
        offset: u32,
        problem: impl std::fmt::Display,
    ) -> LinkError {
        let line = sources::table(self, [(0, Origin { section, offset })]).describe(0);
        let place = line.unwrap_or_else(|| self.objects[self.sections[section].object].to_owned());
        LinkError(format!("{place}: in `{}`: {problem}", self.owner(section, offset)))
    }
}

/// These share their encodings with Muon's instructions but mean something else, so no look at the
/// code could catch them.
fn check_extensions(attributes: &[u8]) -> Result<()> {
    let has = |name: &[u8]| attributes.windows(name.len()).any(|window| window == name);
    if has(b"_zhinx") || has(b"_zfh") {
        refuse!(
            "it is built for IEEE half-precision instructions, but Muon's are bfloat16; {FLAGS}"
        );
    }
    if has(b"_f2p") {
        refuse!("it is built for floating-point registers, which Muon lacks; {FLAGS}");
    }
    Ok(())
}
