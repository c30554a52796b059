//! Runs the files of `tests/passes`. Each has a module, then a line `--- PASS...`, and then what
//! those passes make of it. With `NPU_REWRITE_TESTS` set, that last part is written anew.

use std::fs;

use super::{Failure, PASSES, Pass, run_some};
use crate::link::ir::text::{parse, print};

fn outcome(input: &str, names: &str) -> String {
    let find = |name| *PASSES.iter().find(|pass| pass.name == name).expect(name);
    let (mut module, passes) = (parse(input), Vec::<Pass>::from_iter(names.split(' ').map(find)));
    match run_some(&mut module, &passes) {
        Ok(()) => {
            assert_eq!(print(&parse(&print(&module))), print(&module));
            print(&module)
        }
        Err(Failure::Refused(refusal)) => format!("refused: {}\n", refusal.1),
        Err(Failure::Broken(rule)) => format!("broken: {rule}\n"),
    }
}

#[test]
fn each_file_gives_what_it_says() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/passes")).unwrap();
    let mut untested = Vec::from_iter(PASSES.map(|pass| pass.name));
    for path in files.map(|file| file.unwrap().path()) {
        let text = fs::read_to_string(&path).unwrap();
        let (input, rest) = text.split_once("--- ").unwrap();
        let (names, expected) = rest.split_once('\n').unwrap();
        untested.retain(|&pass| !names.split(' ').any(|name| name == pass));
        let found = outcome(input, names);
        if std::env::var_os("NPU_REWRITE_TESTS").is_some() {
            fs::write(&path, format!("{input}--- {names}\n{found}")).unwrap();
        } else {
            assert!(found == expected, "{path:?} gives\n{found}");
        }
    }
    assert_eq!(untested, [""; 0]);
}
