//! The same C on this machine, as a reference.

use std::process::Command;

use compile::cc::find_clang;

/// Builds and runs a program that prints hexadecimal numbers. It gives them if its status is 0.
pub fn numbers(source: &str, flags: &str) -> Option<Vec<u64>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("host.c"), source).unwrap();
    let mut clang = Command::new(find_clang().unwrap());
    clang.args("host.c -o host -w -funsigned-char -ffp-contract=off -DON_HOST -lm".split(' '));
    assert!(clang.args(flags.split_whitespace()).current_dir(&folder).status().unwrap().success());
    let output = Command::new(folder.path().join("host")).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let numbers = text.split_whitespace().map(|it| u64::from_str_radix(it, 16).unwrap());
    output.status.success().then(|| numbers.collect())
}
