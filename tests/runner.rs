//! The runner behind `scripts/test`, on a table of its own. It must let no failure through.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

const TABLE: &str = r#"#!/usr/bin/env bash
. "$SCRIPTS/common.sh"
. "$SCRIPTS/runner.sh"
in_the_middle() { false; echo went on; }
in_a_pipe() { false | cat; echo went on; }
in_a_substitution() { text=$(false; true); echo went on; }
killed() { kill -9 $$; }
default_parts() {
    part good "passes" echo ran good
    part middle "fails" in_the_middle
    part pipe "fails" in_a_pipe
    part substitution "fails" in_a_substitution
    part last "passes" echo ran last
}
full_parts() {
    part long "passes" echo ran long
    part killed "loses its worker" killed
}
run_parts "$@"
"#;

/// One test runs them all, since a fork in another thread would keep the new script busy.
#[test]
fn it_runs_the_parts_that_are_asked_for_and_fails_if_any_does() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("test");
    fs::write(&script, TABLE).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();

    for (arguments, status, ran, message) in [
        ("", 1, &["good", "last"][..], "scripts/test middle pipe substitution\n"),
        ("--jobs 1", 1, &["good", "last"], "2 passed, 3 failed"),
        ("last good", 0, &["good", "last"], "2 passed, 0 failed"),
        ("--full", 1, &["good", "last", "long"], "3 passed, 4 failed"),
        ("--full long", 0, &["long"], "== long passed after "),
        ("killed", 1, &[], "UNFINISHED"),
        ("--list", 0, &[], "loses its worker"),
        ("good goo", 125, &[], "there is no part 'goo'\nThe default parts:"),
        ("--jobs 0", 125, &[], "from 1 to 99"),
    ] {
        let output = Command::new(&script)
            .env("SCRIPTS", concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts"))
            .args(arguments.split_whitespace())
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let mut seen: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("ran ")).collect();
        seen.sort_unstable();
        assert_eq!((output.status.code(), &seen[..]), (Some(status), ran), "{arguments}: {text}");
        assert!(text.contains(message) && !text.contains("went on"), "{arguments}: {text}");
    }
}
