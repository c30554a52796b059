//! `npu sim --control`: commands on standard input, each with one line in answer.

use std::io::BufRead;

use sim::Injector;

use crate::output;

pub fn serve(injector: &Injector) {
    for line in std::io::stdin().lock().split(b'\n').map_while(Result::ok) {
        let answer = run(injector, &String::from_utf8_lossy(&line));
        if output::lines([answer.unwrap_or_else(|problem| format!("error: {problem}"))]).is_err() {
            return;
        }
    }
}

fn run(injector: &Injector, line: &str) -> Result<String, String> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["inject", name] => injector.inject(name.parse()?),
        ["clear"] => injector.clear(),
        ["strays"] => return Ok(injector.take_strays().to_string()),
        _ => return Err(format!("no command {line:?}; give `inject FAULT`, `clear` or `strays`")),
    }
    Ok("ok".to_owned())
}
