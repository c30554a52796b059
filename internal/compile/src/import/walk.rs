//! Goes through a graph's nodes, and keeps the tensor of each value.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result, ensure};
use bumpalo::Bump;

use super::Call;
use crate::graph::{Body, Element, Graph, Node};
use crate::mlir::{Build, Function, Tensor};
use crate::operators::{self, NEWEST_OPSET};

/// The bytes of memory that the target has, if that is known.
#[derive(Clone, Copy, Debug)]
pub struct Room(pub Option<u64>);

impl Room {
    /// The address space of one of Radiance's contexts.
    pub const RADIANCE: Self = Self(Some(1 << 31));

    pub fn admit(self, weights: u64, tensor: u64) -> Result<()> {
        let room = self.0.unwrap_or(u64::MAX);
        let both = weights.saturating_add(tensor);
        for (what, bytes) in [
            ("a tensor needs", tensor),
            ("the weights need", weights),
            ("the weights and a tensor need", both),
        ] {
            ensure!(bytes < room, "{what} {bytes} bytes, and the device has {room} for everything");
        }
        Ok(())
    }
}

pub struct Walk<'b> {
    pub builder: Build<'b>,
    pub graph: &'b Graph<'b>,
    pub arena: Bump,
    room: Room,
    /// In bytes, of the tensors that nodes have made and whose sizes are static.
    pub largest: Cell<u64>,
    tensors: RefCell<Vec<Option<Tensor<'b>>>>,
}

impl<'b> Walk<'b> {
    pub fn new(builder: Build<'b>, graph: &'b Graph<'b>, room: Room) -> Self {
        let tensors = RefCell::new(vec![None; graph.values.len()]);
        Self { builder, graph, arena: Bump::new(), room, largest: 0.into(), tensors }
    }

    pub fn has(&self, value: usize) -> bool {
        self.tensors.borrow()[value].is_some() || self.graph.values[value].constant.is_some()
    }

    fn set(&self, value: usize, tensor: Tensor<'b>) -> Tensor<'b> {
        *self.tensors.borrow_mut()[value].insert(tensor)
    }

    pub fn value(&self, index: usize) -> Result<Tensor<'b>> {
        if let Some(tensor) = self.tensors.borrow()[index] {
            return Ok(tensor);
        }
        let value = &self.graph.values[index];
        let bytes =
            value.constant.as_ref().with_context(|| format!("nothing makes {:?}", value.name))?;
        let sizes = Vec::from_iter(value.shape.iter().flatten().flatten().copied());
        Ok(self.set(index, self.builder.constant(value.element, &sizes, bytes)?))
    }

    pub fn take_argument(&self, function: &mut Function<'b>, index: usize) -> Result<()> {
        let value = &self.graph.values[index];
        ensure!(
            value.element != Element::default(),
            "a value that is not a tensor is not supported"
        );
        let sizes = value.shape.as_ref().context("a value of unknown rank is not supported")?;
        let tensor = match value.constant {
            Some(_) => function.optional_argument(&value.name, self.value(index)?)?,
            None => function.argument(&value.name, value.element, sizes)?,
        };
        self.set(index, tensor);
        self.room.admit(0, self.builder.take_largest())
    }

    pub fn label(&self, node: &Node) -> String {
        let (name, operator) = (self.graph.name_of(node), operators::full_name(node));
        format!("node {name:?} ({})", operator.escape_debug())
    }

    pub fn node(&'b self, node: &'b Node) -> Result<()> {
        let (builder, opset, rule) = (self.builder, self.graph.opset, operators::find(node)?);
        ensure!(
            opset <= NEWEST_OPSET,
            "opset {opset} is not supported; the newest is {NEWEST_OPSET}"
        );
        let inputs =
            node.inputs.iter().map(|input| input.map(|input| self.value(input)).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let call = Call::new(self, node, &inputs);
        let outcome =
            builder.on_behalf_of(&node.operator, self.graph.name_of(node), || rule.apply(call));
        let (objection, largest) = (builder.objection(), builder.take_largest());
        let results = objection.and(outcome)?;
        call.check_all_was_read()?;
        self.room.admit(0, largest)?;
        self.largest.set(self.largest.get().max(largest));

        let extra = node.outputs.iter().skip(results.len()).position(Option::is_some);
        if let Some(extra) = extra {
            anyhow::bail!("its output {} is not supported", results.len() + extra);
        }
        for (output, mut result) in node.outputs.iter().zip(results) {
            // Unless the operator says otherwise, a narrow type goes from its inputs to its results.
            let like = inputs.iter().flatten().find(|input| input.element == result.element);
            result.declared = result.declared.or(like.and_then(|like| like.declared));
            output.inspect(|&output| _ = self.set(output, result));
        }
        Ok(())
    }

    pub fn body(&'b self, body: &'b Body, arguments: &[Tensor<'b>]) -> Result<Vec<Tensor<'b>>> {
        let (expected, given) = (body.inputs.len(), arguments.len());
        ensure!(expected == given, "a graph in it takes {expected} values, and is given {given}");
        body.inputs.iter().zip(arguments).for_each(|(&input, &tensor)| _ = self.set(input, tensor));
        body.nodes.iter().try_for_each(|node| self.node(node).with_context(|| self.label(node)))?;
        body.outputs.iter().map(|&output| self.value(output)).collect()
    }
}
