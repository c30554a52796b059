//! `npu completions` and `npu man-pages`.

use std::process::Command;

use crate::{Desk, Ran};

#[test]
fn bash_completes_a_subcommands_option() {
    let desk = Desk::new();
    desk.write("script", desk.npu("completions bash").succeeded().output);
    let press_tab = r#". ./script; COMP_WORDS=(npu run --ti) COMP_CWORD=2; _npu npu --ti run; echo "${COMPREPLY[@]}""#;
    let ran = Ran::from(Command::new("bash").current_dir(&desk.0).args(["-c", press_tab]));
    assert_eq!(ran.succeeded().output, "--timeout --timing\n");
}

#[test]
fn each_subcommand_has_a_man_page() {
    let desk = Desk::new();
    desk.npu("man-pages man/man1").succeeded();
    let page = |name| String::from_utf8(desk.read(&format!("man/man1/{name}.1"))).unwrap();
    assert!(page("npu").contains(r"npu\-selftest(1)"));
    assert!(page("npu-run").contains(r"\-\-timeout") && page("npu-run").contains(r"\-\-device"));
    desk.assert_refuses("man-pages man/man1/npu.1", &["cannot write man pages"]);
}
