//! One node, as its operator's rewrite sees it.
//!
//! It notes what the rewrite reads. An input or an attribute that was not read may change the node's
//! meaning, so the node is then refused.

use std::cell::Cell;

use anyhow::{Context, Result, bail};

use super::walk::Walk;
use crate::graph::{Attribute, Element, Node};
use crate::mlir::{Build, Size, Tensor};

/// Of the oldest opsets. Broadcasting with no `axis` is a case of today's.
const HARMLESS: [&str; 2] = ["consumed_inputs", "broadcast"];

#[derive(Clone, Copy)]
pub struct Call<'b> {
    pub builder: Build<'b>,
    walk: &'b Walk<'b>,
    node: &'b Node,
    /// Each with whether it has been read.
    inputs: &'b [(Option<Tensor<'b>>, Cell<bool>)],
    attributes_read: &'b [Cell<bool>],
}

impl<'b> Call<'b> {
    pub(super) fn new(walk: &'b Walk<'b>, node: &'b Node, inputs: &[Option<Tensor<'b>>]) -> Self {
        let inputs = walk.arena.alloc_slice_fill_iter(inputs.iter().map(|&it| (it, false.into())));
        let attributes_read = walk.arena.alloc_slice_fill_default(node.attributes.len());
        Self { builder: walk.builder, walk, node, inputs, attributes_read }
    }

    pub(super) fn check_all_was_read(self) -> Result<()> {
        if let Some(index) =
            self.inputs.iter().position(|(it, is_read)| it.is_some() && !is_read.get())
        {
            bail!("its input {index} is not supported");
        }
        let unread =
            self.node.attributes.iter().zip(self.attributes_read).filter(|(_, it)| !it.get());
        match unread.map(|((name, _), _)| name).find(|name| !HARMLESS.contains(&name.as_str())) {
            Some(name) => bail!("its attribute {} is not supported", name.escape_debug()),
            None => Ok(()),
        }
    }

    pub fn opset(self) -> i64 {
        self.walk.graph.opset
    }

    pub fn output_count(self) -> usize {
        self.node.outputs.len()
    }

    pub fn wants(self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    pub fn optional(self, index: usize) -> Option<Tensor<'b>> {
        let (input, is_read) = self.inputs.get(index)?;
        is_read.set(true);
        *input
    }

    pub fn input(self, index: usize) -> Result<Tensor<'b>> {
        self.optional(index).with_context(|| format!("its input {index} is missing"))
    }

    /// The first `N`.
    pub fn inputs<const N: usize>(self) -> Result<[Tensor<'b>; N]> {
        let all = (0..N).map(|index| self.input(index)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| all[index]))
    }

    pub fn inputs_from(self, first: usize) -> Result<Vec<Tensor<'b>>> {
        (first..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// Sizes or axes, which were an attribute in older opsets and are an input in newer ones.
    pub fn list(self, name: &str, index: usize) -> Result<Option<Vec<Size<'b>>>> {
        match self.ints(name) {
            Some(values) => Ok(Some(self.builder.sizes(values))),
            None => self.optional(index).map(Tensor::to_host).transpose(),
        }
    }

    /// Likewise for a single float.
    pub fn number(self, name: &str, index: usize, element: Element) -> Result<Option<Tensor<'b>>> {
        match self.optional_float(name) {
            Some(value) => Ok(Some(self.builder.fill(&[], self.builder.float(element, value)))),
            None => self.optional(index).map(Tensor::only).transpose(),
        }
    }

    /// Whether the graph in that attribute declares that input with one axis.
    pub fn takes_vector(self, name: &str, index: usize) -> bool {
        let Some(Attribute::Body(body)) = self.attribute(name) else { return false };
        let shape =
            body.inputs.get(index).and_then(|&input| self.walk.graph.values[input].shape.as_ref());
        shape.is_some_and(|sizes| sizes.len() == 1)
    }

    /// Runs the graph in that attribute.
    pub fn run(self, name: &str, arguments: &[Tensor<'b>]) -> Result<Vec<Tensor<'b>>> {
        let Some(Attribute::Body(body)) = self.attribute(name) else { bail!("it has no {name}") };
        self.walk.body(body, arguments)
    }

    pub fn attribute(self, name: &str) -> Option<&'b Attribute> {
        let index = self.node.attributes.iter().position(|(own, _)| own == name)?;
        self.attributes_read[index].set(true);
        Some(&self.node.attributes[index].1)
    }

    /// For attributes that cannot change a result here.
    pub fn ignore(self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.attribute(name));
    }

    fn typed<T>(self, name: &str, read: impl Fn(&'b Attribute) -> Option<T>) -> Option<T> {
        let value = read(self.attribute(name)?);
        if value.is_none() {
            self.builder.object(format_args!("its attribute {name} is of the wrong type"));
        }
        value
    }

    pub fn optional_int(self, name: &str) -> Option<i64> {
        self.typed(name, |it| if let Attribute::Int(value) = it { Some(*value) } else { None })
    }

    pub fn int(self, name: &str, default: i64) -> i64 {
        self.optional_int(name).unwrap_or(default)
    }

    /// An integer from 1 to the greatest size. It is needed unless there is a default.
    pub fn count(self, name: &str, default: Option<i64>) -> Result<i64> {
        match self.optional_int(name).or(default).with_context(|| format!("it has no {name}"))? {
            count @ 1..=0x7FFF_FFFF => Ok(count),
            other => bail!("its {name} is {other}"),
        }
    }

    pub fn flag(self, name: &str, default: bool) -> bool {
        self.int(name, default.into()) != 0
    }

    /// A type, where 0 is none.
    pub fn element(self, name: &str) -> Result<Option<Element>> {
        let number = self.optional_int(name).filter(|&number| number != 0);
        match number.map(|number| Element(i32::try_from(number).unwrap_or(0).unsigned_abs())) {
            Some(element) if element.bits().is_none() => {
                bail!("the type {element} is not supported")
            }
            element => Ok(element),
        }
    }

    pub fn optional_float(self, name: &str) -> Option<f64> {
        self.typed(name, |it| if let Attribute::Float(it) = it { Some((*it).into()) } else { None })
    }

    pub fn float(self, name: &str, default: f32) -> f64 {
        self.optional_float(name).unwrap_or(default.into())
    }

    pub fn ints(self, name: &str) -> Option<&'b [i64]> {
        self.typed(name, |it| if let Attribute::Ints(all) = it { Some(&all[..]) } else { None })
    }

    pub fn floats(self, name: &str) -> Option<&'b [f32]> {
        self.typed(name, |it| if let Attribute::Floats(all) = it { Some(&all[..]) } else { None })
    }

    pub fn text(self, name: &str) -> Option<&'b [u8]> {
        self.typed(name, |it| if let Attribute::Text(text) = it { Some(&text[..]) } else { None })
    }

    pub fn texts(self, name: &str) -> Option<&'b [Vec<u8>]> {
        self.typed(name, |it| if let Attribute::Texts(all) = it { Some(&all[..]) } else { None })
    }

    /// What goes with the attribute's text. The first is the default.
    pub fn choice<T: Copy>(self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text(name).unwrap_or_default();
        let found = choices.iter().find(|(own, _)| text.is_empty() || own.as_bytes() == text);
        found
            .map(|it| it.1)
            .with_context(|| format!("{name}={} is not supported", text.escape_ascii()))
    }

    /// For an attribute of which only one value is supported.
    pub fn only_with(self, name: &str, supported: i64) -> Result<()> {
        match self.int(name, supported) {
            value if value == supported => Ok(()),
            value => bail!("{name}={value} is not supported"),
        }
    }
}
