//! Reading ELF files, good and bad.

use npu_muon::chip::RESET_PC;
use npu_muon::{ElfError, Image, ImageKind, Segment, assemble};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn program() -> Image {
    assemble("_start: li a0, table; call leaf; leaf: nop; ret; .data; table: .word 1, 2, 3")
        .unwrap()
}

fn reread(image: &Image) -> Result<Image, ElfError> {
    Image::parse(&image.to_elf().unwrap())
}

#[test]
fn a_gpu_only_file_keeps_segments_and_symbols() {
    let image = reread(&program()).unwrap();
    assert_eq!(image, program());
    assert_eq!(image.extent(), RESET_PC..RESET_PC + 0x100c);
    assert_eq!(image.symbols.describe(RESET_PC + 0x18).as_deref(), Some("leaf+0x8"));
    assert_eq!(image.symbols.describe(RESET_PC + 0x1000).as_deref(), Some("table"));
    assert_eq!(image.symbols.describe(RESET_PC + 0x800), None);
}

#[test]
fn a_fused_file_gives_the_same_segments_and_no_symbols() {
    let image = reread(&Image { kind: ImageKind::Fused, ..program() }).unwrap();
    assert_eq!((image.kind, &image.segments), (ImageKind::Fused, &program().segments));
    assert!(image.symbols.all().is_empty());
}

#[test]
fn a_segment_that_lays_out_shared_memory_is_not_loaded() {
    let mut image = program();
    image.segments.insert(0, Segment { memory_size: 40, ..Segment::new(0, vec![], false) });
    assert_eq!(reread(&image).unwrap(), program());
}

#[test]
fn every_truncation_is_refused() {
    for kind in [ImageKind::GpuOnly, ImageKind::Fused] {
        let file = Image { kind, ..program() }.to_elf().unwrap();
        for length in 4..file.len() {
            let result = Image::parse(&file[..length]);
            assert!(matches!(result, Err(ElfError::Corrupt(_))), "{length}: {result:?}");
        }
    }
}

#[test]
fn plain_rv32_is_recognised_wherever_it_is_linked() {
    let programs: [&[u32]; 4] = [
        &[0x0000_006f],                                        // j .
        &[0x0000_0013, 0x0000_8067],                           // nop; ret
        &[0xff01_0113, 0x0011_2623, 0x0000_0513, 0x0000_8067], // a function with a frame
        &[0xc606_1141, 0x40b2_4501, 0x8082_0141, 0x0001_0001], // the same, compressed
    ];
    for code in programs {
        for address in [RESET_PC, 0x1_0000] {
            let bytes = code.iter().flat_map(|word| word.to_le_bytes()).collect();
            let image = Image { segments: vec![Segment::new(address, bytes, true)], ..program() };
            assert_eq!(reread(&image), Err(ElfError::PlainRv32), "{code:x?}");
        }
    }
}

#[test]
fn other_files_are_refused_with_the_cause() {
    assert_eq!(Image::parse(b"#!/bin/sh\n"), Err(ElfError::NotElf));
    assert_eq!(Image::parse(b""), Err(ElfError::NotElf));

    let patched = |offset: usize, byte| {
        let mut file = program().to_elf().unwrap();
        file[offset] = byte;
        Image::parse(&file)
    };
    assert_eq!(patched(18, 62), Err(ElfError::OtherMachine("x86-64".to_owned())));
    assert_eq!(patched(16, 1), Err(ElfError::NotExecutable));

    let changed = |change: fn(&mut Vec<Segment>)| {
        let mut image = program();
        change(&mut image.segments);
        reread(&image)
    };
    let legacy = changed(|segments| segments.iter_mut().for_each(|s| s.address += 0x7000_0000));
    assert_eq!(legacy, Err(ElfError::WrongAddress(0x8000_0000)));
    let oversized = changed(|segments| segments[1].memory_size = 1 << 30);
    assert_eq!(oversized, Err(ElfError::ImageTooLarge(0x5000_1000)));
    let overlapping = changed(|segments| segments[0].memory_size = 0x1001);
    assert_eq!(overlapping, Err(ElfError::Corrupt("segments overlap".to_owned())));
}

#[test]
fn control_characters_in_names_are_escaped() {
    let image = reread(&assemble("a\x1b[2J: nop").unwrap()).unwrap();
    assert_eq!(image.symbols.all()[0].name, "a\\u{1b}[2J");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_refused_or_stays_in_bounds(
        fused: bool,
        damage in prop::collection::vec((-400_isize..180, any::<u8>()), 1..6),
    ) {
        let kind = if fused { ImageKind::Fused } else { ImageKind::GpuOnly };
        let mut file = Image { kind, ..program() }.to_elf().unwrap();
        // The tables are at the two ends of the file.
        for (position, byte) in damage {
            let index = position.rem_euclid(file.len() as isize) as usize;
            file[index] = byte;
        }
        if let Ok(image) = Image::parse(&file) {
            prop_assert_eq!(image.extent().start, RESET_PC);
            prop_assert!(image.extent().end <= npu_muon::chip::IMAGE.end);
            prop_assert!(image.segments.iter().all(|s| s.data.len() <= s.memory_size as usize));
        }
    }
}
