//! EPContext nodes, which put a package in the place of its subgraph in a saved model.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use compile::graph::{Attribute, Node};
use compile::model::Package;
use compile::staging;

use crate::NAME;
use crate::options::Options;

const DOMAIN: &str = "com.microsoft";
const OPERATOR: &str = "EPContext";
const CONTENTS: &str = "ep_cache_context";
const EMBEDS: &str = "embed_mode";
const SOURCE: &str = "source";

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

/// Also writes the package's file, unless it goes into the node. `model` is the original.
pub fn write(name: &str, module: &[u8], model: Option<&Path>, options: &Options) -> Result<Node> {
    let package = Package::around(module)?;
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
