//! Finds files of the modules that depend on each other in a circle.
//!
//! A source file and its header count as one. It depends on the headers that either includes, and
//! on the objects whose symbols it uses. A call through a pointer is no dependency.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use object::{Object, ObjectSymbol};

use crate::kernel::{AS_BUILT_MODULE, MODULE};

/// For each file, by its name without the extension: those that it depends on, and a reason.
#[derive(Default)]
struct Graph(BTreeMap<String, BTreeMap<String, String>>);

/// Fails, naming a cycle, if the folder in which Kbuild has built the modules has one.
pub fn check(folder: &Path) -> Result<()> {
    let mut graph = Graph::default();
    graph.add_symbols(&objects_of(folder, MODULE)?)?;
    graph.add_symbols(&objects_of(folder, AS_BUILT_MODULE)?)?;
    graph.add_includes(folder)?;
    graph.check()
}

/// Kbuild lists them, by whole paths in older kernels, which are those within its sandbox.
fn objects_of(folder: &Path, module: &str) -> Result<Vec<PathBuf>> {
    let list = folder.join(module).with_extension("mod");
    let list = fs::read_to_string(&list).with_context(|| format!("cannot read {list:?}"))?;
    let within = |path: &str| folder.join(path.rsplit("/kmod/").next().unwrap_or(path));
    Ok(list.split_whitespace().map(within).collect())
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

impl Graph {
    fn add(&mut self, user: &Path, used: &Path, reason: String) {
        let (user, used) = (stem(user), stem(used));
        if user != used {
            self.0.entry(user).or_default().entry(used).or_insert(reason);
        }
    }

    /// The `objects` are those of one module.
    fn add_symbols(&mut self, objects: &[PathBuf]) -> Result<()> {
        let (mut definers, mut uses) = (HashMap::new(), Vec::new());
        for path in objects {
            let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
            for symbol in object::File::parse(&*bytes)?.symbols().filter(ObjectSymbol::is_global) {
                let name = symbol.name()?.to_owned();
                if symbol.is_undefined() {
                    uses.push((path, name));
                } else {
                    definers.insert(name, path);
                }
            }
        }
        for (user, name) in uses {
            if let Some(definer) = definers.get(&name) {
                self.add(user, definer, format!("uses {name}"));
            }
        }
        Ok(())
    }

    fn add_includes(&mut self, folder: &Path) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                self.add_includes(&path)?;
            } else if path.extension().is_some_and(|end| end == "c" || end == "h") {
                for line in fs::read_to_string(&path)?.lines() {
                    let ours = |start| line.strip_prefix(start)?.split(['"', '>']).next();
                    if let Some(name) = ours("#include \"").or(ours("#include <uapi/")) {
                        self.add(&path, name.as_ref(), format!("includes {name}"));
                    }
                }
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let mut cleared = BTreeSet::new();
        self.0.keys().try_for_each(|file| self.visit(file, &mut Vec::new(), &mut cleared))
    }

    /// `trail` has the files that led here, each with its reason for needing the next.
    fn visit<'a>(
        &'a self,
        file: &'a str,
        trail: &mut Vec<(&'a str, &'a str)>,
        cleared: &mut BTreeSet<&'a str>,
    ) -> Result<()> {
        if let Some(start) = trail.iter().position(|&(earlier, _)| earlier == file) {
            let steps: Vec<_> =
                trail[start..].iter().map(|(file, reason)| format!("{file} ({reason})")).collect();
            bail!("files depend on each other in a circle: {} -> {file}", steps.join(" -> "));
        }
        if !cleared.contains(file) {
            for (used, reason) in self.0.get(file).into_iter().flatten() {
                trail.push((file, reason));
                self.visit(used, trail, cleared)?;
                trail.pop();
            }
            cleared.insert(file);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Compiles the sources as one module, and returns the complaint, if any.
    fn complaint(files: &[(&str, &str)]) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        files.iter().for_each(|(name, text)| write(name, text));
        let mut list = String::new();
        for name in files.iter().filter_map(|(name, _)| name.strip_suffix(".c")) {
            let mut cc = Command::new("cc");
            cc.current_dir(&folder).args(["-c", &format!("{name}.c")]);
            assert!(cc.status().unwrap().success());
            list += &format!("/build/kmod/{name}.o\n");
        }
        write("npu.mod", &list);
        write("npu-as-built.mod", "");
        check(folder.path()).err().map(|error| error.to_string())
    }

    #[test]
    fn two_ways_to_one_file_are_no_cycle() {
        let files = [
            ("a.c", "#include \"a.h\"\nint b(void), c(void); int a(void) { return b() + c(); }"),
            ("a.h", ""),
            ("b.c", "int c(void); int b(void) { return c(); }"),
            ("c.c", "int c(void) { return 1; }"),
        ];
        assert_eq!(complaint(&files), None);
    }

    #[test]
    fn a_cycle_of_calls_and_includes_is_named_without_the_way_to_it() {
        let files = [
            ("a.c", "int b(void); int a(void) { return b(); }"),
            ("b.c", "int c(void); int b(void) { return c(); }"),
            ("b.h", ""),
            ("c.c", "int c(void) { return 1; }"),
            ("c.h", "#include \"b.h\""),
        ];
        let cycle = "files depend on each other in a circle: b (uses c) -> c (includes b.h) -> b";
        assert_eq!(complaint(&files).unwrap(), cycle);
    }
}
