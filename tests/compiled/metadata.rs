//! What libnpu says about executables, and what it refuses.

use libnpu::*;
use muon::{Export, Image};
use npu_tests::*;

use crate::{build, launch};

const SOURCE: &str = "typedef const float *restrict input; enum mode { FAST };
    int counter;
    MUON_KERNEL(4) void first(input from, float scale, void *to, enum mode mode) {
        MUON_SHARED float tile[10000];
        muon_shared_store(&tile[mode], *from * scale);
        *(float *)to = muon_shared_load(tile);
    }
    MUON_SCALAR_KERNEL(1) void second(void) { counter += 5; }";

/// The file with its first kernel's record changed.
fn edited(file: &[u8], edit: impl FnOnce(&mut Export)) -> Vec<u8> {
    let mut image = Image::parse(file).unwrap();
    edit(&mut image.note.as_mut().unwrap().exports[0]);
    image.to_elf().unwrap()
}

#[test]
fn a_file_describes_itself_with_no_device() {
    let file = build(SOURCE, "");
    let found = infer_format(&[&file[..], b"and what follows it"].concat()).unwrap();
    assert_eq!(
        (found.format, found.size, found.isa.as_deref()),
        ("radiance-muon-elf", file.len(), Some("muon+f32"))
    );
    let [first, second] = &found.kernels[..] else { panic!("{found:?}") };
    let parameters: Vec<_> =
        first.parameters().iter().map(|parameter| (&*parameter.name, parameter.kind)).collect();
    use ParameterKind::*;
    assert_eq!(
        parameters,
        [("from", Binding), ("scale", Constant), ("to", Binding), ("mode", Constant)]
    );
    assert_eq!(
        (first.name(), first.bindings(), first.constants(), first.workgroup_size()),
        ("first", 2, 2, [64, 1, 1])
    );
    assert_eq!((first.shared_bytes(), second.shared_bytes(), second.ordinal()), (40_192, 0, 1));

    let program = muon::assemble("tmc zero").unwrap().to_elf().unwrap();
    let found = infer_format(&program).unwrap();
    assert_eq!((found.size, found.isa, found.kernels), (program.len(), None, vec![]));
}

#[test]
fn kernels_are_found_by_name_and_by_ordinal() {
    let rig = Rig::open();
    let executable = rig.load(&build(SOURCE, "")).unwrap();
    assert_eq!(
        executable.kernels().map(|kernel| kernel.name().to_owned()).collect::<Vec<_>>(),
        ["first", "second"]
    );
    assert_eq!(executable.kernel_at(1).unwrap().name(), "second");
    assert_refused(executable.kernel("frist"), ErrorKind::NotFound, "has first, second");
    assert_refused(executable.kernel_at(2), ErrorKind::NotFound, "has 2");
    assert_refused(rig.dispatch(&executable, &[]), ErrorKind::InvalidArgument, "has kernels");

    for _ in 0..2 {
        launch(&rig, &executable, "second", [1, 1, 1], &[]).unwrap();
    }
    assert_eq!(words(&executable.symbol("counter").unwrap()), [10]);
}

#[test]
fn arguments_must_match_the_parameters() {
    let rig = Rig::open();
    let (executable, buffer) = (rig.load(&build(SOURCE, "")).unwrap(), rig.allocate(4).unwrap());
    let (address, number) = (Argument::from(&buffer), Argument::from(1));
    for (arguments, cause) in [
        (&[address][..], "takes 4 arguments, not 1"),
        (
            &[address, address, address, number],
            "argument 1 (`scale`) of kernel `first` must be a number",
        ),
        (
            &[address, number, number, number],
            "argument 2 (`to`) of kernel `first` must be a buffer",
        ),
    ] {
        assert_refused(
            launch(&rig, &executable, "first", [1, 1, 1], arguments),
            ErrorKind::InvalidArgument,
            cause,
        );
    }
    let null = launch(&rig, &executable, "first", [1, 1, 1], &[0.into(), number, address, number]);
    assert_refused(null, ErrorKind::Fault, "<first");
    assert_refused(
        rig.load_with_constants(&build(SOURCE, ""), &[1]),
        ErrorKind::InvalidArgument,
        "0 constants, not 1",
    );
}

#[test]
fn occupancy_follows_the_scarcest_resource_and_is_checked_before_submission() {
    let (rig, file) = (Rig::open(), build(SOURCE, ""));
    let Geometry { clusters, cores, .. } = rig.capabilities().geometry;
    let at_once = |file: &[u8], ordinal| {
        rig.load(file).unwrap().kernel_at(ordinal).unwrap().occupancy().unwrap().workgroups
    };
    // Three would fit a cluster's shared memory, but its cores get the same number.
    assert_eq!(at_once(&file, 0), clusters * 2);
    assert_eq!(at_once(&file, 1), clusters * cores * 8);
    assert_eq!(at_once(&edited(&file, |export| export.registers = 63), 0), clusters * cores);

    type Edit = fn(&mut Export);
    let edits: [(Edit, _); 3] = [
        (|export| export.warps = 17, "17 warps"),
        (|export| export.registers = 128, "128 registers"),
        (|export| export.shared_bytes = 128 << 10, "131072 bytes of shared memory"),
    ];
    for (edit, cause) in edits {
        let executable = rig.load(&edited(&file, edit)).unwrap();
        assert_refused(
            launch(&rig, &executable, "first", [1, 1, 1], &[0.into(); 4]),
            ErrorKind::Exhausted,
            cause,
        );
        launch(&rig, &executable, "second", [1, 1, 1], &[]).unwrap();
    }
    let deep = edited(&file, |export| export.stack_bytes = 1 << 30);
    assert_refused(rig.load(&deep), ErrorKind::BadExecutable, "limit is 262144");
}

#[test]
fn formats_and_instruction_sets_are_compared() {
    let (rig, other) = (Rig::open(), Rig::open());
    assert!(
        rig.supports_format(EXECUTABLE_FORMAT) && !rig.supports_format("embedded-elf-riscv_32")
    );
    assert_eq!(common_isa([rig.capabilities(), other.capabilities()]).unwrap(), "muon+f32+bf16");
    let mut lesser = other.capabilities().clone();
    lesser.data_types.remove(DataTypes::BF16);
    assert_refused(
        common_isa([rig.capabilities(), &lesser]),
        ErrorKind::Unsupported,
        "device 1 runs muon+f32",
    );
    assert_refused(common_isa([]), ErrorKind::InvalidArgument, "no devices");

    let mut image = Image::parse(&build(SOURCE, "")).unwrap();
    image.note.as_mut().unwrap().isa = "muon+f64".into();
    assert_refused(
        rig.load(&image.to_elf().unwrap()),
        ErrorKind::BadExecutable,
        "built for muon+f64",
    );
}

#[test]
fn damage_to_a_file_is_refused_or_changes_nothing_that_runs() {
    let file = build(SOURCE, "");
    let what_runs = |file: &[u8]| {
        Image::parse(file).map(|image| {
            (image.segments.into_iter().map(|segment| segment.data).collect::<Vec<_>>(), image.note)
        })
    };
    let whole = what_runs(&file).unwrap();
    for at in 0..file.len() {
        let mut damaged = file.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(what_runs(&damaged).ok().is_none_or(|parsed| parsed == whole), "byte {at}");
        assert!(infer_format(&file[..at]).is_err(), "cut at {at}");
    }

    let (rig, mut damaged) = (Rig::open(), file.clone());
    damaged[0x1010] ^= 1;
    assert_refused(rig.load(&damaged), ErrorKind::BadExecutable, "do not match their checksum");
    let mut later = file.clone();
    later[file.windows(8).position(|bytes| bytes == b"Muon\0\0\0\0").unwrap() + 8] = 3;
    assert_refused(
        rig.load(&later),
        ErrorKind::BadExecutable,
        "version 3 of the executable format",
    );
}
