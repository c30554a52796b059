//! Calls a module with NumPy files, through the same crate as the frameworks do. It spells its flags
//! as `radiance-run-module` does.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use memmap2::MmapMut;
use npyz::{DType, NpyHeader, Order, WriteOptions, WriterBuilder};
use runtime::{Device, Element, Module, Tensor};

const TYPES: [(&str, Element); 8] = [
    ("|b1", Element::Bool),
    ("|i1", Element::I8),
    ("<i2", Element::I16),
    ("<i4", Element::I32),
    ("<i8", Element::I64),
    ("<f2", Element::F16),
    ("<f4", Element::F32),
    ("<f8", Element::F64),
];

#[derive(Parser)]
struct Arguments {
    #[arg(long, value_name = "URI")]
    device: String,
    #[arg(long, value_name = "FILE.vmfb")]
    module: PathBuf,
    #[arg(long, value_name = "NAME")]
    function: String,
    /// One for each argument
    #[arg(long, value_name = "@FILE.npy", value_parser = file)]
    input: Vec<PathBuf>,
    /// One for each result
    #[arg(long, value_name = "@FILE.npy", value_parser = file)]
    output: Vec<PathBuf>,
}

fn file(word: &str) -> Result<PathBuf> {
    Ok(word.strip_prefix('@').context("it does not start with @")?.into())
}

fn main() -> Result<()> {
    let Arguments { device, module, function, input, output } = Arguments::parse();
    let device = Device::open(&device)?;
    let bytes = read_aligned(&module).with_context(|| format!("cannot read {module:?}"))?;
    let module = Module::load(&device, bytes)?;
    let load = |file: &PathBuf| load(&device, file).with_context(|| format!("cannot use {file:?}"));
    let results = module.call(&function, &input.iter().map(load).collect::<Result<Vec<_>>>()?)?;
    ensure!(results.len() == output.len(), "{function} has {} results", results.len());
    results.iter().zip(&output).try_for_each(|(result, file)| {
        save(result, file).with_context(|| format!("cannot write {file:?}"))
    })
}

/// Into pages of its own, so that the device can use the weights in place.
fn read_aligned(path: &Path) -> Result<MmapMut> {
    let mut file = File::open(path)?;
    let mut bytes = MmapMut::map_anon(file.metadata()?.len().try_into()?)?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn load(device: &Arc<Device>, path: &Path) -> Result<Tensor> {
    let contents = fs::read(path)?;
    let mut rest = &contents[..];
    let header = NpyHeader::from_reader(&mut rest)?;
    ensure!(header.order() == Order::C, "it is in Fortran order");
    let is_its = |name: &str| name.parse().is_ok_and(|kind| header.dtype() == DType::Plain(kind));
    let (_, element) = (TYPES.iter().find(|(name, _)| is_its(name)))
        .with_context(|| format!("the type {} is not supported", header.dtype().descr()))?;
    let shape = Vec::from_iter(header.shape().iter().map(|&count| count as usize));
    Ok(Tensor::from_bytes(device, *element, &shape, rest)?)
}

fn save(tensor: &Tensor, path: &Path) -> Result<()> {
    let (name, _) = (TYPES.iter().find(|(_, element)| *element == tensor.element()))
        .with_context(|| format!("NumPy has no {:?}", tensor.element()))?;
    let shape = Vec::from_iter(tensor.shape().iter().map(|&count| count as u64));
    let mut contents = Vec::new();
    let options = WriteOptions::new_header_only().dtype(DType::Plain(name.parse()?)).shape(&shape);
    options.writer(&mut contents).write_header_only()?;
    contents.extend(tensor.to_vec()?);
    Ok(fs::write(path, contents)?)
}
