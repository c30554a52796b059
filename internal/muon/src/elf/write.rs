//! Writes every kind of file.

use object::build::elf::{Builder, SectionData, SectionId};
use object::{Endianness, elf};

use super::{ElfError, FUSED_OFFSET};
use crate::image::{Image, ImageKind, Segment, SymbolKind};
use crate::note;

const PAGE: u64 = 0x1000;

impl Image {
    /// The ELF file that [`Image::parse`] reads back as this image.
    ///
    /// A fused file gets no host program and, like Radiance's, no device symbols.
    pub fn to_elf(&self) -> Result<Vec<u8>, ElfError> {
        self.to_elf_with(&[])
    }

    /// The same with more sections, which are not loaded. Each has a name and its contents.
    pub fn to_elf_with(&self, extras: &[(&str, Vec<u8>)]) -> Result<Vec<u8>, ElfError> {
        let fused = self.kind == ImageKind::Fused;
        let mut builder = Builder::new(Endianness::Little, fused);
        builder.header.e_type =
            if self.kind == ImageKind::Kernels { elf::ET_DYN } else { elf::ET_EXEC };
        builder.header.e_machine = elf::EM_RISCV;
        builder.header.e_entry = self.extent().start.into();
        builder.header.e_phoff = builder.file_header_size();

        let mut offset = PAGE;
        for segment in &self.segments {
            let section = add_segment(&mut builder, segment, offset, fused);
            offset += (segment.data.len() as u64 + 2 * PAGE) / PAGE * PAGE;
            let inside = |address| !fused && segment.range().contains(address);
            for symbol in self.symbols.all().iter().filter(|symbol| inside(&symbol.address)) {
                let entry = builder.symbols.add();
                entry.name = symbol.name.as_bytes().into();
                entry.section = Some(section);
                entry.st_value = symbol.address.into();
                entry.st_size = symbol.size.into();
                let is_code = symbol.kind == SymbolKind::Code;
                entry.set_st_info(
                    elf::STB_GLOBAL,
                    if is_code { elf::STT_FUNC } else { elf::STT_OBJECT },
                );
            }
        }
        if let Some(note) = &self.note {
            add_note(&mut builder, &note.encode(&self.segments), offset);
        }
        let extras = extras.iter().map(|(name, bytes)| {
            (*name, elf::SHT_PROGBITS, SectionData::Data(bytes.as_slice().into()))
        });
        for (name, kind, data) in extras.chain([
            (".symtab", elf::SHT_SYMTAB, SectionData::Symbol),
            (".strtab", elf::SHT_STRTAB, SectionData::String),
            (".shstrtab", elf::SHT_STRTAB, SectionData::SectionString),
        ]) {
            let section = builder.sections.add();
            (section.name, section.sh_type, section.data) = (name.into(), kind, data);
            section.sh_addralign = if kind == elf::SHT_SYMTAB { 8 } else { 1 };
        }

        let mut file = Vec::new();
        builder.write(&mut file).map_err(|error| ElfError::Corrupt(error.to_string()))?;
        Ok(file)
    }
}

/// Adds a loadable segment, and the one section in it, in the file's page at `offset`.
fn add_segment<'a>(
    builder: &mut Builder<'a>,
    segment: &'a Segment,
    offset: u64,
    fused: bool,
) -> SectionId {
    let address = u64::from(segment.address) + if fused { FUSED_OFFSET } else { 0 };
    let offset = offset + address % PAGE;
    let (name, section_flags, segment_flags) = if segment.is_code && !fused {
        (".text", elf::SHF_EXECINSTR, elf::PF_X)
    } else {
        (".data", elf::SHF_WRITE, elf::PF_W)
    };

    let section = builder.sections.add();
    section.name = name.into();
    section.sh_type = elf::SHT_PROGBITS;
    section.sh_flags = elf::SHF_ALLOC | section_flags;
    section.sh_addr = address;
    section.sh_offset = offset;
    section.sh_size = segment.data.len() as u64;
    section.sh_addralign = 1;
    section.data = SectionData::Data(segment.data.as_slice().into());
    let id = section.id();

    let load = builder.segments.add();
    load.p_type = elf::PT_LOAD;
    load.p_flags = elf::PF_R | segment_flags;
    load.p_offset = offset;
    load.p_vaddr = address;
    load.p_paddr = address;
    load.p_filesz = segment.data.len() as u64;
    load.p_memsz = segment.memory_size.into();
    load.p_align = PAGE;
    load.sections.push(id);
    id
}

fn add_note(builder: &mut Builder, contents: &[u8], offset: u64) {
    const ALIGN: usize = 4;
    let header = [note::OWNER.len() as u32 + 1, contents.len() as u32, note::TYPE];
    let mut bytes: Vec<u8> = header.into_iter().flat_map(u32::to_le_bytes).collect();
    for part in [&[note::OWNER, b"\0"].concat(), contents] {
        bytes.extend(part);
        bytes.resize(bytes.len().next_multiple_of(ALIGN), 0);
    }
    let size = bytes.len() as u64;

    let section = builder.sections.add();
    section.name = ".note.muon".into();
    section.sh_type = elf::SHT_NOTE;
    section.sh_flags = elf::SHF_ALLOC;
    (section.sh_offset, section.sh_size, section.sh_addralign) = (offset, size, ALIGN as u64);
    section.data = SectionData::Note(bytes.into());
    let id = section.id();

    let segment = builder.segments.add();
    (segment.p_type, segment.p_flags) = (elf::PT_NOTE, elf::PF_R);
    (segment.p_offset, segment.p_filesz, segment.p_align) = (offset, size, ALIGN as u64);
    segment.sections.push(id);
}
