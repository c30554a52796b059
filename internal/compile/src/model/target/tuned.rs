//! Writes a target file that has other flags for one model.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::{Contents, Flags, Target, VERSION};
use crate::model::source::Source;
use crate::model::{Error, Result, cannot, step};

/// A file with this first line has nothing of its owner's that writing it again would lose.
const HEADER: &str = "# Written by npu tune, which keeps the keys of a target but no comments.";

/// A target, and the file in which it is to get one model's flags.
pub struct TunedTarget {
    /// What it starts from, as for [`Options::target`](crate::model::Options::target).
    pub base: Option<PathBuf>,
    /// The model's key in `models`.
    pub model: String,
    path: PathBuf,
    /// As it was before the search.
    pub target: Target,
}

impl TunedTarget {
    /// With no `base`, a file from an earlier run is that, so several models can share one.
    pub fn new(model: &Path, quantized: bool, base: Option<&Path>, path: &Path) -> Result<Self> {
        let model = Source::find(model, quantized)?.name;
        if path.extension().is_none_or(|end| end != "yaml" && end != "yml") {
            return Err(refusal(path, "does not end in .yaml"));
        }
        let existing = earlier_output(path)?;
        if existing.is_some() && base.is_some_and(|base| base.canonicalize().ok() != existing) {
            return Err(refusal(path, "has flags that the other target would replace"));
        }
        drop(crate::staging::beside(path).map_err(cannot("write", path))?);
        let base = existing.map(|_| path).or(base);
        let target = Target::load(base)?;
        Ok(Self { base: base.map(Path::to_owned), model, path: path.to_owned(), target })
    }

    /// Adds `flags` to the model's own, in place of any with the same names.
    pub fn write(mut self, flags: &[String]) -> Result<()> {
        // The search took long enough for another to have written it.
        if earlier_output(&self.path)?.is_some() {
            self.target = Target::load(Some(&self.path))?;
        }
        let own =
            self.target.contents.models.get_or_insert_default().entry(self.model).or_default();
        let own = own.get_or_insert_default();
        own.retain(|old| flags.iter().all(|new| new.split('=').next() != old.split('=').next()));
        own.extend_from_slice(flags);
        let text = self.target.contents.to_yaml();
        step::replace(&self.path, |staged| {
            std::fs::write(staged, text).map_err(cannot("write", &self.path))
        })
    }
}

fn refusal(path: &Path, problem: &str) -> Error {
    Error::Request(format!("{path:?} {problem}; choose another output"))
}

/// Its canonical path, if it exists. Any other file there is refused.
fn earlier_output(path: &Path) -> Result<Option<PathBuf>> {
    let Ok(existing) = path.canonicalize() else { return Ok(None) };
    let text =
        path.is_file().then(|| std::fs::read(path)).transpose().map_err(cannot("read", path))?;
    let is_ours = text.is_some_and(|text| text.starts_with(HEADER.as_bytes()));
    if is_ours { Ok(Some(existing)) } else { Err(refusal(path, "was not written by npu tune")) }
}

impl Contents {
    fn to_yaml(&self) -> String {
        let mut text = format!("{HEADER}\nversion: {VERSION}\n");
        text.extend(self.default_hw.iter().map(|hw| format!("default_hw: {}\n", quoted(hw))));
        let lists = [("generic", &self.generic), ("plugin_flags", &self.plugin_flags)].into_iter();
        for (key, flags) in lists.chain(self.quantized.iter().map(|(key, flags)| (&**key, flags))) {
            write_list(&mut text, "", key, flags);
        }
        write_lists(&mut text, "targets", self.targets.as_ref());
        write_lists(&mut text, "models", self.models.as_ref());
        text
    }
}

fn write_lists(text: &mut String, key: &str, lists: Option<&BTreeMap<String, Flags>>) {
    if let Some(lists) = lists {
        let _ = writeln!(text, "{key}:{}", if lists.is_empty() { " {}" } else { "" });
        lists.iter().for_each(|(key, flags)| write_list(text, "  ", key, flags));
    }
}

fn write_list(text: &mut String, indent: &str, key: &str, flags: &Flags) {
    let is_plain = indent.is_empty()
        && key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let _ = writeln!(text, "{indent}{}:", if is_plain { key.to_owned() } else { quoted(key) });
    text.extend(flags.iter().flatten().map(|flag| format!("{indent}  - {}\n", quoted(flag))));
}

fn quoted(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        ' '..='~' => letter.into(),
        _ => format!("\\U{:08x}", u32::from(letter)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
