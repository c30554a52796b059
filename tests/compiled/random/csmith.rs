//! Programs of csmith's, changed so that each lane takes a way of its own through them.

use std::process::Command;

/// Lanes would share global variables, and the device faults on a misaligned access.
const OPTIONS: &str = "--nomain --no-global-variables --no-volatiles --no-unions --no-packed-struct \
    --max-funcs 4 --max-block-depth 4 --max-array-dim 2 --max-array-len-per-dim 4 --max-expr-complexity 6";

pub fn generate(seed: u64) -> String {
    // It leaves a file in its folder.
    let (folder, mut csmith) = (tempfile::tempdir().unwrap(), Command::new("csmith"));
    csmith
        .args(OPTIONS.split_whitespace())
        .args(["--seed", &seed.to_string()])
        .current_dir(&folder);
    let text = String::from_utf8(csmith.output().expect("csmith").stdout).unwrap();

    let (mut source, mut variables) = (String::new(), Vec::new());
    for (line, number) in text.lines().map(widen_constants).zip(0..) {
        let (indent, statement) = line.split_at(line.len() - line.trim_start().len());
        if let Some(condition) = statement.strip_prefix("if ") {
            let choose = if number % 3 == 0 { "(visit(0), !!" } else { "sometimes_flip(!!" };
            source += &format!("{indent}if ({choose}{condition}))\n");
            continue;
        }
        match statement.split(' ').collect::<Vec<_>>()[..] {
            [kind, name, "=", ..]
                if indent.len() == 4 && kind.ends_with("_t") && !name.contains(['*', '[']) =>
            {
                variables.push(name.to_owned());
            }
            ["return", ..] if indent.len() == 4 => {
                source.extend(variables.drain(..).map(|name| format!("    visit({name});\n")));
            }
            ["}"] if indent.is_empty() => variables.clear(),
            _ => {}
        }
        source +=
            &format!("{}\n", line.replace("{ /* block id", &format!("{{ visit({number}); /*")));
    }
    source + "ENTRY { func_1(); results[LANE] = visit(MEET()); }\n"
}

/// A `long` has 64 bits on the host, and so a `long long` means the same on both sides.
fn widen_constants(line: &str) -> String {
    let widen = |piece: &str| {
        let word = piece.trim_end_matches(|it: char| !it.is_alphanumeric() && it != '_');
        let is_long = word.starts_with(|it: char| it.is_ascii_digit())
            && word.ends_with('L')
            && !word.ends_with("LL");
        format!("{word}{}{}", if is_long { "L" } else { "" }, &piece[word.len()..])
    };
    line.split_inclusive(|it: char| !it.is_alphanumeric() && it != '_').map(widen).collect()
}
