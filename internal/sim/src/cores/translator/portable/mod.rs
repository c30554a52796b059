//! Host code by Cranelift: scalar code on every host, and 128-bit vectors on those with nothing wider.

mod counts;
mod emit;
mod float;
mod integer;
mod lanes;
mod masks;
mod memory;
mod registers;
mod scattered;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use super::block::Block;
use super::native::Code;
use super::plan::Plan;

pub struct Cranelift {
    isa: OwnedTargetIsa,
    context: Context,
    scratch: FunctionBuilderContext,
}

impl Cranelift {
    pub fn new() -> Result<Self, String> {
        let mut flags = settings::builder();
        // The code is little more than a transliteration, so optimising it costs more than it saves.
        let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
        for (name, value) in
            [("opt_level", "none"), ("enable_verifier", verifies), ("unwind_info", "false")]
        {
            flags.set(name, value).map_err(|error| error.to_string())?;
        }
        let isa = cranelift_native::builder()?.finish(settings::Flags::new(flags));
        let isa = isa.map_err(|error| error.to_string())?;
        Ok(Self { isa, context: Context::new(), scratch: FunctionBuilderContext::new() })
    }

    pub fn compile(&mut self, blocks: &[Block], plans: &[Plan]) -> Result<Code, String> {
        self.context.clear();
        self.context.func.signature = emit::signature(self.isa.default_call_conv());
        let mut builder = FunctionBuilder::new(&mut self.context.func, &mut self.scratch);
        let floats = emit::region(&mut builder, blocks, plans);
        builder.seal_all_blocks();
        builder.finalize(self.isa.frontend_config());

        let compiled = self.context.compile(&*self.isa, &mut ControlPlane::default());
        let compiled = compiled.map_err(|error| format!("{:?}", error.inner))?;
        if !compiled.buffer.relocs().is_empty() {
            return Err("it calls a library, for an instruction that this host lacks".to_owned());
        }
        Ok(Code { bytes: compiled.code_buffer().to_vec(), floats })
    }
}
