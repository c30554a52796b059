//! What the installed `npu.h` declares, as clang sees it.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;

use serde_json::Value;

use crate::{Workbench, output, prefix};

pub struct Function {
    pub name: String,
    pub signature: String,
    /// Each one's type and name.
    pub parameters: Vec<(String, String)>,
}

fn clang(flags: &[&str]) -> String {
    output(Command::new("clang-19").args(flags).arg(prefix().join("include/npu.h")))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn children<'a>(node: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    node["inner"].as_array().into_iter().flatten().filter(move |child| child["kind"] == kind)
}

fn typed(node: &Value) -> (String, String) {
    (text(&node["type"]["qualType"]), text(&node["name"]))
}

fn declarations(kind: &str) -> Vec<Value> {
    let tree: Value =
        serde_json::from_str(&clang(&["-fsyntax-only", "-Xclang", "-ast-dump=json"])).unwrap();
    let is_ours =
        |node: &&Value| node["name"].as_str().is_some_and(|name| name.starts_with("npu_"));
    children(&tree, kind).filter(is_ours).cloned().collect()
}

pub fn functions() -> Vec<Function> {
    let function = |node: &Value| {
        let ((signature, name), parameters) = (typed(node), children(node, "ParmVarDecl"));
        Function { name, signature, parameters: parameters.map(typed).collect() }
    };
    declarations("FunctionDecl").iter().map(function).collect()
}

/// Everything that a compiled program relies on, in the form of `abi.txt`.
pub fn facts() -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    let mut printer = String::from("#include <npu.h>\n#include <stdio.h>\nint main(void) {\n");
    for line in clang(&["-E", "-dM"]).lines().filter_map(|line| line.strip_prefix("#define NPU_")) {
        match line.split_once(' ') {
            Some((name, value)) if value.starts_with('"') => {
                facts.insert(format!("constant NPU_{name} = {value}"));
            }
            // The minor version is the one thing that is meant to change.
            Some((name, value))
                if !value.is_empty() && !name.contains('(') && name != "API_MINOR" =>
            {
                let value = format!("(unsigned long long)NPU_{name}");
                writeln!(printer, r#"printf("constant NPU_{name} = %llu\n", {value});"#).unwrap();
            }
            _ => {}
        }
    }
    for record in declarations("RecordDecl") {
        let (name, fields) = (text(&record["name"]), children(&record, "FieldDecl").map(typed));
        let fields: Vec<_> = fields.collect();
        for (kind, field) in &fields {
            let format = format!(r#""field {name}.{field} at %zu, %zu bytes: {kind}\n""#);
            let values = format!("offsetof({name}, {field}), sizeof(({name} *)0)->{field}");
            writeln!(printer, "printf({format}, {values});").unwrap();
        }
        if fields.first().is_some_and(|(_, first)| first != "struct_size") {
            writeln!(printer, r#"printf("fixed {name}: %zu bytes\n", sizeof({name}));"#).unwrap();
        }
    }
    let bench = Workbench::new();
    let printer = bench.build("cc", &bench.write("facts.c", &(printer + "}\n")), &[]);
    facts.extend(output(&mut Command::new(printer)).lines().map(str::to_owned));
    facts.extend(functions().iter().map(|it| format!("function {}: {}", it.name, it.signature)));
    facts.extend(
        declarations("TypedefDecl")
            .iter()
            .map(typed)
            .map(|(is, name)| format!("type {name}: {is}")),
    );
    facts
}
