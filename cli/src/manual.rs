//! Shell completions and man pages, made from the definition of the command line.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::output;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManPages {
    /// The folder for npu.1, npu-run.1 and the others
    folder: PathBuf,
}

pub fn completions(arguments: &Completions) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut crate::Arguments::command(), "npu", &mut script);
    output::lines(String::from_utf8(script)?.lines())?;
    Ok(ExitCode::SUCCESS)
}

pub fn man_pages(ManPages { folder }: &ManPages) -> Result<ExitCode> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(crate::Arguments::command(), folder))
        .with_context(|| format!("cannot write man pages to {folder:?}"))?;
    Ok(ExitCode::SUCCESS)
}
