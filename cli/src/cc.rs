//! `npu cc`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use compile::cc::{Job, LinkOptions};
use muon::Export;
use serde_json::{Value, json};

use crate::{Common, output};

#[derive(clap::Args)]
#[command(after_help = "\
Functions that are marked MUON_KERNEL or MUON_SCALAR_KERNEL, from <muon.h>, become kernels for
libnpu and `npu run --kernel`. A file with `int main(void)` instead becomes a program for `npu run`.

It uses the clang that NPU_CLANG names, or else finds version 17 or later on PATH.")]
pub struct Arguments {
    /// C, C++ or assembly files, or RV32 objects
    #[arg(required = true, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// Where to write [default: the first FILE's name with .elf, in the current folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Look for headers there too
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<OsString>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<OsString>,
    /// Optimise at this level [default: 2]
    #[arg(short = 'O', value_name = "LEVEL", overrides_with = "level")]
    level: Option<OsString>,
    /// Also keep the lines as DWARF, for tools such as addr2line; faults have them anyway
    #[arg(short = 'g', overrides_with = "debug")]
    debug: bool,
    /// Turn a warning on or off
    #[arg(short = 'W', value_name = "WARNING")]
    warn: Vec<OsString>,
    /// Extra stack for each lane of a kernel that has recursion or alloca
    #[arg(long, value_name = "BYTES", default_value_t = LinkOptions::default().stack_reserve)]
    stack_reserve: u32,
    /// More flags for clang
    #[arg(last = true, value_name = "CLANG_FLAG")]
    flags: Vec<OsString>,
}

pub fn main(common: &Common, arguments: Arguments) -> Result<ExitCode> {
    let Arguments { inputs, output, include, define, level, debug, warn, stack_reserve, flags } =
        arguments;
    let output = output.unwrap_or_else(|| {
        PathBuf::from(inputs[0].file_name().unwrap_or_default()).with_extension("elf")
    });
    let short = [("-I", include), ("-D", define), ("-O", Vec::from_iter(level)), ("-W", warn)];
    let short = short.into_iter().flat_map(|(flag, values)| {
        values.into_iter().map(move |value| OsString::from_iter([flag.into(), value]))
    });
    let flags = short.chain(flags).collect();
    let job =
        Job { inputs, output, flags, link: LinkOptions { stack_reserve }, keeps_dwarf: debug };
    let kernels = job.run()?.note.map(|note| note.exports).unwrap_or_default();

    if common.json {
        let kernels: Value = kernels.iter().map(as_json).collect();
        output::json(&json!({ "output": job.output.to_string_lossy(), "kernels": kernels }))?;
    } else {
        output::lines(kernels.iter().map(describe))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(kernel: &Export) -> String {
    let Export { name, registers, stack_bytes, shared_bytes, .. } = kernel;
    let parameters = kernel.parameters.iter().map(|parameter| {
        format!("{}{}", if parameter.is_binding { "*" } else { "" }, parameter.name)
    });
    format!(
        "kernel {name}({}): {} of {}, {registers} registers, {stack_bytes} bytes of stack, \
         {shared_bytes} of shared memory",
        parameters.collect::<Vec<_>>().join(", "),
        output::count(kernel.warps, "warp"),
        output::count(kernel.lanes, "lane"),
    )
}

fn as_json(kernel: &Export) -> Value {
    let parameters = kernel.parameters.iter().map(|parameter| {
        json!({ "name": parameter.name, "kind": if parameter.is_binding { "binding" } else { "constant" } })
    });
    json!({
        "name": kernel.name,
        "parameters": parameters.collect::<Value>(),
        "warps": kernel.warps,
        "lanes": kernel.lanes,
        "registers": kernel.registers,
        "stack_bytes": kernel.stack_bytes,
        "shared_bytes": kernel.shared_bytes,
    })
}
