//! The target file that gets one model's flags.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use compile::model::Target;
use compile::staging;

use super::choices;
use crate::compile::{merlin, source};

/// A file with this first line has nothing of its owner's that writing it again would lose.
const HEADER: &str = "# Written by npu tune, which keeps the keys of a target but no comments.";

pub struct TunedFile {
    path: PathBuf,
    /// As it was before the search.
    pub target: Target,
}

impl TunedFile {
    /// With no `base`, a file from an earlier run is that, so several models can share one.
    pub fn new(path: &Path, base: Option<&Path>) -> Result<Self> {
        ensure!(merlin::is_yaml(path), refusal(path, "does not end in .yaml"));
        let existing = earlier_output(path)?;
        ensure!(
            existing.is_none() || base.is_none_or(|base| base.canonicalize().ok() == existing),
            refusal(path, "has flags that the other target would replace")
        );
        drop(staging::beside(path).with_context(|| format!("cannot write {path:?}"))?);
        Ok(Self { path: path.to_owned(), target: merlin::target(existing.map(|_| path).or(base))? })
    }

    /// Adds `flags` to the model's own, in place of any with the same names.
    pub fn write(self, model: &str, flags: &[String]) -> Result<()> {
        let Self { path, mut target } = self;
        // The search took long enough for another to have written it.
        if earlier_output(&path)?.is_some() {
            target = Target::read(&path)?;
        }
        let own = target.model_flags(model);
        *own = choices::apply(own, flags);
        let text = format!("{HEADER}\n{}", target.to_yaml()?);
        staging::write(&path, text.as_bytes()).with_context(|| format!("cannot write {path:?}"))
    }
}

fn refusal(path: &Path, problem: &str) -> anyhow::Error {
    anyhow!("{path:?} {problem}; choose another output")
}

/// Its canonical path, if it exists. Any other file there is refused.
fn earlier_output(path: &Path) -> Result<Option<PathBuf>> {
    let Ok(existing) = path.canonicalize() else { return Ok(None) };
    let is_ours = path.is_file() && source::read(path)?.starts_with(HEADER.as_bytes());
    ensure!(is_ours, refusal(path, "was not written by npu tune"));
    Ok(Some(existing))
}
