//! Turns the MLIR that `iree-import-onnx` writes back into the ONNX model that it stands for.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;

use super::literal::{self, Resources};
use super::onnx;
use super::text::Cursor;

const MAX_NESTING: usize = 32;
const BYTECODE: &[u8] = b"ML\xefR";
const NONE: &str = "!torch.none";

/// Whether MLIR, as text or as bytecode, is in that dialect.
pub fn is_onnx_dialect(mlir: &[u8]) -> bool {
    memmem::find_iter(mlir, b"torch.onnx_meta.opset_version").any(|at| {
        let line = mlir[..at].rsplit(|&it| matches!(it, b'\n' | b'\r')).next().unwrap_or_default();
        // Every second part of a line is a string. That and a comment may have any text.
        let parts = Vec::from_iter(line.split(|&it| it == b'"'));
        let is_comment = parts.iter().step_by(2).any(|part| memmem::find(part, b"//").is_some());
        mlir.starts_with(BYTECODE) || (parts.len() % 2 == 1 && !is_comment)
    })
}

/// The dialect drops each operator's domain, and so do the nodes. `admit` hears the bytes of weights
/// so far, before more are read.
pub fn parse(bytes: &[u8], admit: &dyn Fn(u64) -> Result<()>) -> Result<onnx::Model> {
    ensure!(
        !bytes.starts_with(BYTECODE),
        "it is bytecode, so give the ONNX file or the text instead"
    );
    let text = str::from_utf8(bytes).context("it is not text in UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    let (code, resources) = text.split_once("\n{-#").unwrap_or((text, ""));
    let mut parser = Parser {
        cursor: Cursor::new(code),
        resources: Resources::index(resources, admit)?,
        model: onnx::Model::default(),
        absent: Vec::new(),
    };
    parser.module().with_context(|| {
        let line = parser.cursor.line();
        format!("its line {line} cannot be read as ONNX, so give the ONNX file instead")
    })?;
    Ok(parser.model)
}

struct Parser<'t> {
    cursor: Cursor<'t>,
    resources: Resources<'t>,
    model: onnx::Model,
    /// The values that stand for an input which is left out.
    absent: Vec<String>,
}

impl Parser<'_> {
    fn module(&mut self) -> Result<()> {
        self.aliases()?;
        if self.cursor.eat("module") {
            if self.cursor.eat("@") {
                self.cursor.name()?;
            }
            if self.cursor.eat("attributes") {
                self.cursor.dictionary(|cursor, _| literal::scalar(cursor).map(drop))?;
            }
            self.cursor.expect("{")?;
            while !self.cursor.eat("}") {
                self.function()?;
            }
            self.cursor.skip_location()?;
        }
        while self.cursor.starts_with("func.func") {
            self.function()?;
        }
        self.aliases()?;
        ensure!(self.cursor.is_done(), "it is in MLIR's generic form, or has more than functions");
        ensure!(self.model.graph.is_some(), "it has no public function");
        Ok(())
    }

    fn aliases(&mut self) -> Result<()> {
        while self.cursor.eat("#") {
            self.cursor.name()?;
            self.cursor.expect("=")?;
            self.cursor.skip_location()?;
        }
        Ok(())
    }

    fn function(&mut self) -> Result<()> {
        ensure!(!self.cursor.starts_with("util.global"), "its weights are external parameters");
        self.cursor.expect("func.func")?;
        let is_private = !self.cursor.eat("public") && self.cursor.eat("private");
        self.cursor.expect("@")?;
        let (name, inputs) = (self.cursor.name()?, self.arguments()?);
        if self.cursor.eat("->") {
            self.types()?;
        }
        let mut opsets = Vec::new();
        if self.cursor.eat("attributes") {
            opsets = self.opsets()?;
        }
        self.cursor.expect("{")?;
        self.absent.clear();
        let graph = onnx::Graph { name, inputs, ..self.block(0)? };
        self.cursor.skip_location()?;

        if is_private {
            let names = |ports: Vec<onnx::Port>| ports.into_iter().map(|it| it.name).collect();
            let (inputs, outputs) = (names(graph.inputs), names(graph.outputs));
            let (name, nodes) = (graph.name, graph.nodes);
            let function = onnx::Function { name, inputs, outputs, nodes, ..Default::default() };
            self.model.functions.push(function);
        } else {
            ensure!(self.model.graph.replace(graph).is_none(), "it has two public functions");
            self.model.opsets = opsets;
        }
        Ok(())
    }

    fn opsets(&mut self) -> Result<Vec<onnx::Opset>> {
        let mut opsets = Vec::new();
        let mut read = |cursor: &mut Cursor, domain| {
            let version = literal::scalar(cursor)?.int;
            opsets.push(onnx::Opset { domain, version });
            Ok(())
        };
        self.cursor.dictionary(|cursor, key| match &*key {
            "torch.onnx_meta.opset_version" => read(cursor, String::new()),
            "torch.onnx_meta.opset_versions" => cursor.dictionary(&mut read),
            _ => literal::scalar(cursor).map(drop),
        })?;
        Ok(opsets)
    }

    fn arguments(&mut self) -> Result<Vec<onnx::Port>> {
        self.cursor.list("(", ")", |cursor| {
            let name = value(cursor)?;
            cursor.expect(":")?;
            let tensor = tensor_type(cursor)?.unwrap_or_default();
            cursor.skip_location()?;
            Ok(onnx::Port { name, kind: onnx::Type { tensor } })
        })
    }

    fn types(&mut self) -> Result<Vec<Option<onnx::TensorType>>> {
        match self.cursor.starts_with("(") {
            true => self.cursor.list("(", ")", tensor_type),
            false => Ok(vec![tensor_type(&mut self.cursor)?]),
        }
    }

    /// From after its opening brace.
    fn block(&mut self, depth: usize) -> Result<onnx::Graph> {
        ensure!(depth <= MAX_NESTING, "it nests more than the limit of {MAX_NESTING} deep");
        let (mut graph, outer) = (onnx::Graph::default(), self.absent.len());
        if self.cursor.eat("^") {
            self.cursor.name()?;
            graph.inputs = self.arguments()?;
            self.cursor.expect(":")?;
        }
        while self.cursor.starts_with("%") {
            graph.nodes.extend(self.operation(depth)?);
            self.cursor.skip_location()?;
        }
        let end = self.cursor.name()?;
        let is_end = ["return", "func.return", "torch.operator_terminator"].contains(&&*end);
        ensure!(is_end, "it has the operation {end}");
        let names = self.cursor.separated(value)?;
        self.cursor.expect(":")?;
        let types = self.cursor.separated(tensor_type)?;
        ensure!(names.len() == types.len(), "its results and their types differ in number");
        graph.outputs.extend(names.into_iter().zip(types).map(|(name, tensor)| onnx::Port {
            name,
            kind: onnx::Type { tensor: tensor.unwrap_or_default() },
        }));
        self.cursor.skip_location()?;
        self.cursor.expect("}")?;
        self.absent.truncate(outer);
        leave_out_unused_results(&mut graph);
        Ok(graph)
    }

    fn operation(&mut self, depth: usize) -> Result<Option<onnx::Node>> {
        let result = value(&mut self.cursor)?;
        if self.cursor.eat(":") {
            self.cursor.name()?;
        }
        self.cursor.expect("=")?;
        let operator = match &*self.cursor.name()? {
            "torch.constant.none" => {
                self.absent.push(result);
                return Ok(None);
            }
            "torch.operator" => {
                let name = self.cursor.name()?;
                name.strip_prefix("onnx.").with_context(|| format!("{name} is not ONNX's"))?.into()
            }
            "call" | "func.call" => self.cursor.expect("@").and_then(|()| self.cursor.name())?,
            other => bail!("it has the operation {other}"),
        };
        let mut inputs = self.cursor.list("(", ")", value)?;
        inputs.iter_mut().filter(|it| self.absent.contains(it)).for_each(String::clear);
        let mut attributes = self.attributes()?;
        self.cursor.expect(":")?;
        self.types()?;
        self.cursor.expect("->")?;
        let later = (1..self.types()?.len()).map(|index| format!("{result}#{index}"));
        let outputs = [result.clone()].into_iter().chain(later).collect();

        // The regions are in the order of their attributes' names.
        let names = if operator == "If" { &["else_branch", "then_branch"][..] } else { &["body"] };
        for &name in names {
            self.cursor.eat(",");
            if self.cursor.eat("{") {
                let (name, graph) = (name.to_owned(), Some(self.block(depth + 1)?));
                attributes.push(onnx::Attribute { name, graph, kind: 5, ..Default::default() });
            }
        }
        Ok(Some(onnx::Node { inputs, outputs, operator, attributes, ..Default::default() }))
    }

    fn attributes(&mut self) -> Result<Vec<onnx::Attribute>> {
        let mut attributes = Vec::new();
        if self.cursor.starts_with("{") {
            self.cursor.dictionary(|cursor, key| {
                let name = key.strip_prefix("torch.onnx.").unwrap_or(&key).to_owned();
                let value = literal::attribute(cursor, &mut self.resources)?;
                attributes.push(onnx::Attribute { name, ..value });
                Ok(())
            })?;
        }
        Ok(attributes)
    }
}

/// The dialect does not tell a result that is left out from one whose type is not known.
fn leave_out_unused_results(graph: &mut onnx::Graph) {
    fn uses(graph: &onnx::Graph, all: &mut HashSet<String>) {
        all.extend(graph.outputs.iter().map(|port| port.name.clone()));
        for node in &graph.nodes {
            all.extend(node.inputs.iter().cloned());
            node.attributes.iter().flat_map(|it| &it.graph).for_each(|body| uses(body, all));
        }
    }
    let mut used = HashSet::new();
    uses(graph, &mut used);
    let later = graph.nodes.iter_mut().flat_map(|node| node.outputs.iter_mut().skip(1));
    later.filter(|name| !used.contains(*name)).for_each(String::clear);
}

fn value(cursor: &mut Cursor) -> Result<String> {
    cursor.expect("%")?;
    let name = cursor.name()?;
    let index = if cursor.eat("#") { cursor.name()? } else { "0".to_owned() };
    Ok(if index == "0" { format!("%{name}") } else { format!("%{name}#{index}") })
}

/// `None` stands for a value that is left out, and for one whose type the importer did not know.
fn tensor_type(cursor: &mut Cursor) -> Result<Option<onnx::TensorType>> {
    if cursor.eat(NONE) {
        return Ok(None);
    }
    ensure!(cursor.eat("!torch.vtensor<"), "a value that is no tensor is not supported");
    let size = |cursor: &mut Cursor| {
        let fixed = if cursor.eat("?") { None } else { Some(cursor.name()?.parse()?) };
        Ok(onnx::Size { fixed })
    };
    let shape = match cursor.eat("*") {
        true => None,
        false => Some(onnx::Shape { sizes: cursor.list("[", "]", size)? }),
    };
    cursor.expect(",")?;
    let element = literal::element(&cursor.name()?)?.0;
    cursor.expect(">")?;
    Ok(Some(onnx::TensorType { element, shape }))
}
