//! The passes that take a module from what one thread would run to what a warp can.

mod computed;
mod frames;
mod interleave;
mod lanes;
mod no_return;
mod outlined;
mod shared;
pub mod stack;
#[cfg(test)]
mod tests;
mod tidy;

use super::ir::verify::{self, Form};
use super::ir::{Module, Refusal};

#[derive(Clone, Copy)]
struct Pass {
    name: &'static str,
    run: fn(&mut Module) -> Result<(), Refusal>,
    removes: Option<Form>,
}

const PASSES: [Pass; 9] = [
    Pass { name: "outlined", run: outlined::inline, removes: Some(Form::SideLink) },
    Pass { name: "no-return", run: no_return::cut, removes: None },
    Pass { name: "frames", run: frames::analyse, removes: None },
    Pass { name: "computed", run: computed::lower, removes: Some(Form::ComputedJump) },
    Pass { name: "shared", run: shared::place_accesses, removes: Some(Form::SharedAddress) },
    Pass { name: "stack", run: stack::add_checks, removes: None },
    Pass { name: "interleave", run: interleave::move_frames, removes: None },
    Pass { name: "lanes", run: lanes::convert, removes: None },
    Pass { name: "tidy", run: tidy::shorten_jumps, removes: None },
];

pub enum Failure {
    Refused(Refusal),
    /// A fault of the linker's own.
    Broken(String),
}

pub fn run(module: &mut Module) -> Result<(), Failure> {
    run_some(module, &PASSES)
}

fn run_some(module: &mut Module, passes: &[Pass]) -> Result<(), Failure> {
    let mut gone = Vec::new();
    let check = |module: &Module, gone: &[Form], step| {
        verify::check(module, gone).map_err(|rule| Failure::Broken(format!("after {step}, {rule}")))
    };
    check(module, &gone, "reading the code".to_owned())?;
    for pass in passes {
        (pass.run)(module).map_err(Failure::Refused)?;
        gone.extend(pass.removes);
        check(module, &gone, format!("the pass `{}`", pass.name))?;
    }
    Ok(())
}
