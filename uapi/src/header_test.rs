//! Holds the mirror against what a C compiler makes of the kernel module's headers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::process::Command;

use crate::{dump, hw, ioctl, packet, request};

const HEADERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../kmod/include/uapi");

pub(crate) struct Layout {
    pub name: &'static str,
    pub size: usize,
    pub alignment: usize,
    /// Name, offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
}

fn constants() -> impl Iterator<Item = (String, u64)> {
    [hw::CONSTANTS, packet::CONSTANTS, ioctl::CONSTANTS, request::CONSTANTS, dump::CONSTANTS]
        .into_iter()
        .flatten()
        .map(|(name, value)| (format!("NPU_{name}"), *value))
}

fn layouts() -> impl Iterator<Item = &'static Layout> {
    [hw::STRUCTS, packet::STRUCTS, ioctl::STRUCTS, dump::STRUCTS].into_iter().flatten()
}

/// C expressions, each with the value that the mirror gives it.
fn claims() -> BTreeMap<String, u64> {
    let mut claims: BTreeMap<_, _> = constants().collect();
    for Layout { name, size, alignment, fields } in layouts() {
        claims.insert(format!("sizeof(struct {name})"), *size as u64);
        claims.insert(format!("_Alignof(struct {name})"), *alignment as u64);
        for (field, offset, size) in *fields {
            claims.insert(format!("offsetof(struct {name}, {field})"), *offset as u64);
            claims.insert(format!("sizeof(((struct {name} *)0)->{field})"), *size as u64);
        }
    }
    claims
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn preprocessed(flag: &str) -> String {
    output_of(Command::new("cc").current_dir(HEADERS).args([
        "-E",
        flag,
        "-include",
        "npu_dump.h",
        "npu_ioctl.h",
    ]))
}

#[test]
fn every_size_offset_and_value_is_the_c_compilers() {
    let claims = claims();
    let mut program = String::from(
        "#include <stddef.h>\n#include <stdio.h>\n#include <npu_dump.h>\n#include <npu_ioctl.h>\nint main(void) {\n",
    );
    for expression in claims.keys() {
        writeln!(program, "printf(\"%llu\\n\", (unsigned long long)({expression}));").unwrap();
    }
    program.push_str("}\n");

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("probe.c"), program).unwrap();
    output_of(Command::new("cc").current_dir(&folder).args([
        "-std=c11", "-Wall", "-Wpadded", "-Werror", "-I", HEADERS, "probe.c", "-o", "probe",
    ]));
    let measured = output_of(&mut Command::new(folder.path().join("probe")));

    assert_eq!(measured.lines().count(), claims.len());
    for ((expression, mirrored), measured) in claims.iter().zip(measured.lines()) {
        assert_eq!(*mirrored, measured.parse::<u64>().unwrap(), "{expression}");
    }
}

#[test]
fn every_macro_is_mirrored() {
    let in_c: BTreeSet<_> = preprocessed("-dM")
        .lines()
        .filter_map(|line| line.split(' ').nth(1).map(str::to_owned))
        .filter(|name| name.starts_with("NPU_"))
        .collect();
    assert_eq!(in_c, constants().map(|(name, _)| name).collect());
}

/// No field can be missing from a mirrored struct, since neither side has padding.
#[test]
fn every_struct_is_mirrored() {
    let source = preprocessed("-P");
    let in_c: BTreeSet<_> = source
        .lines()
        .filter_map(|line| line.strip_prefix("struct ")?.strip_suffix(" {"))
        .filter(|name| name.starts_with("npu_"))
        .collect();
    assert_eq!(in_c, layouts().map(|layout| layout.name).collect());
}
