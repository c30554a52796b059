//! EPContext nodes, which put a package in the place of its subgraph in a saved model.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use compile::graph::{Attribute, Element, Graph, Node};
use compile::model::Package;
use compile::staging;
use serde::{Deserialize, Serialize};

use crate::NAME;
use crate::options::Options;
use crate::ort::graph::Lent;

const DOMAIN: &str = "com.microsoft";
const OPERATOR: &str = "EPContext";
const CONTENTS: &str = "ep_cache_context";
const EMBEDS: &str = "embed_mode";
const NOTES: &str = "notes";
const SOURCE: &str = "source";

/// What a module was compiled for, which it does not record itself. It is JSON in the node's notes.
#[derive(Serialize, Deserialize)]
pub struct Notes {
    /// That of the package.
    digest: String,
    /// The inputs, and the outputs.
    ports: [Vec<Port>; 2],
    /// The initializers that are within the module.
    pub weights: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Port {
    element: u32,
    shape: Option<Vec<Option<i64>>>,
}

impl Port {
    fn all(graph: &Graph, names: &[Vec<String>; 2]) -> [Vec<Self>; 2] {
        let port = |name: &String| {
            let value = graph.values.iter().find(|value| value.name == *name)?;
            Some(Self { element: value.element.0, shape: value.shape.clone() })
        };
        names.each_ref().map(|names| names.iter().filter_map(port).collect())
    }

    /// What is not known fits anything.
    fn fits(&self, other: &Self) -> bool {
        let agree = |(a, b): (&Option<i64>, &Option<i64>)| a.zip(*b).is_none_or(|(a, b)| a == b);
        let shapes = self.shape.as_ref().zip(other.shape.as_ref());
        (self.element == other.element || self.element == 0 || other.element == 0)
            && shapes.is_none_or(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(agree))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let size = |size: &Option<i64>| size.map_or("?".to_owned(), |size| size.to_string());
        let sizes = Vec::from_iter(self.shape.iter().flatten().map(size));
        write!(f, "{}[{}]", Element(self.element), sizes.join(", "))
    }
}

impl Notes {
    /// A node may have none, or someone else's.
    pub fn of(node: &Node) -> Option<Self> {
        serde_json::from_slice(node.text(NOTES)?).ok()
    }

    /// `names` are those of the node's inputs, and of its outputs.
    pub fn check(&self, package: &Package, graph: &Graph, names: &[Vec<String>; 2]) -> Result<()> {
        ensure!(*self.digest == *package.digest().to_hex(), "its module is that of another node");
        let sides = self.ports.iter().zip(Port::all(graph, names)).zip(names);
        for (((compiled, found), names), side) in sides.zip(["inputs", "outputs"]) {
            let (wanted, given) = (compiled.len(), found.len());
            ensure!(wanted == given, "it has {given} {side}, and its module has {wanted}");
            for ((compiled, found), name) in compiled.iter().zip(found).zip(names) {
                ensure!(
                    compiled.fits(&found),
                    "{name:?} is {found}, and its module has {compiled}"
                );
            }
        }
        Ok(())
    }
}

pub fn is_ours(node: &Node) -> bool {
    (&*node.domain, &*node.operator) == (DOMAIN, OPERATOR)
        && node.text(SOURCE) == Some(NAME.to_bytes())
}

/// `model` is the file that has the node.
pub fn read(node: &Node, model: Option<&Path>, options: &Options) -> Result<Package> {
    let contents = node.text(CONTENTS).context("it has no contents")?;
    if node.int(EMBEDS) != Some(0) {
        return Ok(Package::read(contents)?);
    }
    let name = Path::new(OsStr::from_bytes(contents));
    let stays_inside =
        name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(stays_inside, "its file {name:?} is not within the model's folder");
    let model = model.or(options.context_path.as_deref());
    let model = model.with_context(|| {
        format!("set ep.context_file_path to the model's path, to find {name:?} beside it")
    })?;
    Ok(Package::open(&model.with_file_name(name))?)
}

/// Also writes the package's file, unless it goes into the node. The graph is the module's subgraph.
pub fn write(
    name: &str,
    module: &[u8],
    Lent { graph, path, .. }: &Lent,
    ports: &[Vec<String>; 2],
    options: &Options,
) -> Result<Node> {
    let (package, model) = (Package::around(module)?, path.as_deref());
    let weights = graph.values.iter().filter(|value| value.constant.is_some());
    let notes = Notes {
        digest: package.digest().to_hex().to_string(),
        ports: Port::all(graph, ports),
        weights: weights.map(|value| value.name.clone()).collect(),
    };
    let beside = options.context_path.as_deref().or(model).filter(|_| !options.embeds_context);
    let contents = match beside {
        None => package.stored().to_vec(),
        Some(path) => {
            // With its digest in the name, it never replaces a file that another model needs.
            let mut file = path.file_stem().unwrap_or_default().to_owned();
            file.push(format!("_radiance_{:.16}.bin", package.digest().to_hex().as_str()));
            let path = path.with_file_name(&file);
            staging::write(&path, package.stored())
                .with_context(|| format!("cannot write {path:?}"))?;
            file.into_encoded_bytes()
        }
    };
    let name = format!("{}{name}", options.context_prefix);
    let attributes = [
        (CONTENTS, Attribute::Text(contents)),
        (EMBEDS, Attribute::Int(beside.is_none().into())),
        (NOTES, Attribute::Text(serde_json::to_vec(&notes)?)),
        (SOURCE, Attribute::Text(NAME.to_bytes().into())),
        ("ep_sdk_version", Attribute::Text(env!("CARGO_PKG_VERSION").into())),
        ("main_context", Attribute::Int(1)),
        ("partition_name", Attribute::Text(name.clone().into())),
    ];
    let attributes = attributes.map(|(name, value)| (name.to_owned(), value)).into();
    Ok(Node {
        name,
        domain: DOMAIN.into(),
        operator: OPERATOR.into(),
        attributes,
        ..Node::default()
    })
}
