//! Tensors whose elements are known before any kernel runs. They are written only if one needs them.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use half::{bf16, f16};

use super::builder::{Builder, PROLOGUE};
use super::scalar::{Scalar, Size};
use super::tensor::{Contents, Tensor, dynamic_sizes, shape_text, static_count};
use crate::graph::Element;

/// A larger constant counts as a weight.
const MAX_INLINE_BYTES: usize = 256;

/// The bytes that the device stores, by the address, the type and the elements of ONNX's.
pub(super) type Constants<'b> = HashMap<(*const [u8], Element, usize), &'b [u8]>;

impl<'b> Builder<'b> {
    /// `bytes` are as ONNX stores them.
    pub fn constant(
        &'b self,
        element: Element,
        sizes: &[i64],
        bytes: &'b [u8],
    ) -> Result<Tensor<'b>> {
        let bits =
            element.bits().with_context(|| format!("the type {element} is not supported"))?;
        let shape = self.sizes(sizes);
        let count = static_count(&shape).filter(|_| sizes.iter().all(|&size| size >= 0));
        let count = count.and_then(|count| usize::try_from(count).ok()).unwrap_or(usize::MAX);
        ensure!(
            count.saturating_mul(bits as usize).div_ceil(8) == bytes.len(),
            "a constant of {element} with the shape {} has {} bytes",
            shape_text(&shape),
            bytes.len()
        );
        let widen = |widen: fn([u8; 2]) -> f32| {
            let halves = bytes.as_chunks().0.iter();
            &*self.arena.alloc_slice_fill_iter(halves.map(|&it| widen(it).to_le_bytes()))
        };
        let nibbles = |extend: fn(u8) -> u8| {
            &*self
                .arena
                .alloc_slice_fill_with(count, |at| extend(bytes[at / 2] << (4 - at % 2 * 4)))
        };
        let computed = || match element {
            Element::F16 => widen(|it| f16::from_le_bytes(it).to_f32()).as_flattened(),
            Element::BF16 => widen(|it| bf16::from_le_bytes(it).to_f32()).as_flattened(),
            Element::U4 => nibbles(|top| top >> 4),
            Element::I4 => nibbles(|top| (top.cast_signed() >> 4).cast_unsigned()),
            _ => bytes,
        };
        // A loop's body is written more than once, and its weights are known by their addresses.
        let bytes =
            *self.constants.borrow_mut().entry((bytes, element, count)).or_insert_with(computed);
        Ok(self.tensor(element.computed(), &shape, Contents::Bytes(bytes)).declare(element))
    }

    /// Of constants and host values, which are cast to `element`.
    pub fn vector(&'b self, element: Element, items: &[Scalar<'b>]) -> Tensor<'b> {
        let shape = [self.size(items.len() as i64)];
        self.of_scalars(element, &shape, &Vec::from_iter(items.iter().map(|it| it.cast(element))))
    }

    pub(super) fn of_scalars(
        &'b self,
        element: Element,
        shape: &[Size<'b>],
        items: &[Scalar<'b>],
    ) -> Tensor<'b> {
        self.tensor(element, shape, Contents::Scalars(self.arena.alloc_slice_copy(items)))
    }
}

impl<'b> Tensor<'b> {
    /// A place outside it gives 0, since a kernel may read there and then select something else.
    pub(super) fn early_element(self, flat: usize) -> Scalar<'b> {
        let found = match self.contents {
            Contents::Scalars(all) => all.get(flat).copied(),
            Contents::Bytes(bytes) => bytes.chunks(self.element.bytes()).nth(flat).map(|item| {
                let bits = item.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                self.builder.with_bits(self.element, bits)
            }),
            Contents::Value(_) => None,
        };
        found.unwrap_or_else(|| self.builder.int(self.element, 0))
    }

    /// The MLIR value that has it.
    pub(super) fn written(self) -> usize {
        let builder = self.builder;
        let outside_kernels = |write: &dyn Fn() -> usize| builder.at_depth(builder.depth(), write);
        let bytes = match self.contents {
            Contents::Value(value) => return value,
            Contents::Scalars([]) => {
                let empty =
                    format!("tensor.empty({}) : {}", dynamic_sizes(self.shape), self.kind());
                return outside_kernels(&|| builder.define(&empty));
            }
            Contents::Bytes(bytes) if bytes.len() > MAX_INLINE_BYTES => {
                let weight = builder.weight(self, bytes);
                return builder.at_depth(PROLOGUE, || weight.reshape(self.shape).written());
            }
            Contents::Bytes(bytes) => bytes.to_vec(),
            Contents::Scalars(all) => {
                let Some(bits) = all.iter().map(|it| it.bits()).collect::<Option<Vec<_>>>() else {
                    return outside_kernels(&|| {
                        builder.compute(self.shape, |at| self.at(at)).written()
                    });
                };
                let width = self.element.bytes();
                bits.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(width)).collect()
            }
        };
        let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02X}")));
        let operation = format!("arith.constant dense<\"0x{digits}\"> : {}", self.kind());
        builder.at_depth(PROLOGUE, || builder.define(operation))
    }
}
