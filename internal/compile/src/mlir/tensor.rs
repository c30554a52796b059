//! Tensors, and the reading of their elements.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::builder::{Build, Builder, PROLOGUE, list, scalar_type};
use super::host::MAX_SIZE;
use super::scalar::{Scalar, Size};
use crate::graph::Element;

/// No list of sizes or axes is longer, and no tensor has more axes.
const MAX_LIST: i64 = 4096;

#[derive(Clone, Copy)]
pub(super) enum Contents<'b> {
    /// The number of an MLIR value.
    Value(usize),
    /// A constant, as the device stores it.
    Bytes(&'b [u8]),
    /// A few constants and host values.
    Scalars(&'b [Scalar<'b>]),
}

/// It prints as the name of an MLIR value.
#[derive(Clone, Copy)]
pub struct Tensor<'b> {
    pub builder: Build<'b>,
    pub element: Element,
    /// What the model takes it for, if that has been said. A float16 is kept as a float.
    pub declared: Option<Element>,
    pub shape: &'b [Size<'b>],
    pub(super) contents: Contents<'b>,
}

/// A copy with one item replaced.
pub fn replaced<T: Copy>(items: &[T], place: usize, item: T) -> Vec<T> {
    items.iter().enumerate().map(|(own, &old)| if own == place { item } else { old }).collect()
}

/// IREE's code for vectors of single bits is not to be trusted, so a boolean is stored as a byte.
pub(super) fn stored(element: Element) -> Element {
    if element == Element::BOOL { Element::U8 } else { element }
}

pub(super) fn tensor_type(sizes: impl IntoIterator<Item = Option<i64>>, element: &str) -> String {
    let size = |size: Option<i64>| size.map_or("?x".to_owned(), |size| format!("{size}x"));
    format!("tensor<{}{element}>", String::from_iter(sizes.into_iter().map(size)))
}

pub(super) fn type_of(shape: &[Size], element: Element) -> String {
    tensor_type(shape.iter().map(|size| size.known()), &scalar_type(stored(element)))
}

pub(super) fn dynamic_sizes(shape: &[Size]) -> String {
    list(shape.iter().filter(|size| size.known().is_none()))
}

/// A type as IREE's own operations write it, with its dynamic sizes.
pub(super) fn with_sizes(shape: &[Size], element: Element) -> String {
    match (type_of(shape, element), dynamic_sizes(shape)) {
        (kind, sizes) if sizes.is_empty() => kind,
        (kind, sizes) => format!("{kind}{{{sizes}}}"),
    }
}

/// As a message gives it.
pub(super) fn shape_text(shape: &[Size]) -> String {
    let size = |size: &Size| size.known().map_or("?".to_owned(), |size| size.to_string());
    format!("[{}]", list(shape.iter().map(size)))
}

/// The elements of a static shape.
pub(super) fn static_count(shape: &[Size]) -> Option<i64> {
    if shape.iter().any(|size| size.is(0)) {
        return Some(0);
    }
    shape.iter().try_fold(1_i64, |count, size| Some(count.saturating_mul(size.known()?)))
}

impl<'b> Builder<'b> {
    pub(super) fn tensor(
        &'b self,
        element: Element,
        shape: &[Size<'b>],
        contents: Contents<'b>,
    ) -> Tensor<'b> {
        let count = static_count(shape);
        if shape.iter().any(|size| size.known().is_some_and(|size| size < 0)) {
            self.object(format_args!("it would make a tensor of the shape {}", shape_text(shape)));
        }
        let bytes = count.unwrap_or(0).unsigned_abs().saturating_mul(element.bytes() as u64);
        if !matches!(contents, Contents::Bytes(_)) {
            self.largest.set(self.largest.get().max(bytes));
        }
        let contents = if count == Some(0) { Contents::Scalars(&[]) } else { contents };
        let shape = self.arena.alloc_slice_copy(shape);
        Tensor { builder: self, element, declared: None, shape, contents }
    }

    /// Writes an operation that makes one, and whose text ends with its type.
    pub(super) fn make(
        &'b self,
        element: Element,
        shape: &[Size<'b>],
        operation: impl FnOnce() -> String,
    ) -> Tensor<'b> {
        if static_count(shape) == Some(0) {
            return self.tensor(element, shape, Contents::Scalars(&[]));
        }
        let operation = format!("{} {}", operation(), type_of(shape, element));
        self.tensor(element, shape, Contents::Value(self.define_all(1, operation)[0]))
    }

    /// Takes one of the function's arguments, and asks it for its dynamic sizes.
    pub(super) fn measure(
        &'b self,
        value: usize,
        element: Element,
        sizes: &[Option<i64>],
    ) -> Tensor<'b> {
        let kind = tensor_type(sizes.iter().copied(), &scalar_type(stored(element)));
        let ask = |axis| {
            let operation = format!("tensor.dim %{value}, {} : {kind}", self.size(axis));
            self.on_host_at(PROLOGUE, self.scalar(Element::INDEX, operation), Some((0, MAX_SIZE)))
        };
        let shape =
            (0..).zip(sizes).map(|(axis, size)| size.map_or_else(|| ask(axis), |it| self.size(it)));
        let shape = self.at_depth(PROLOGUE, || Vec::from_iter(shape));
        self.tensor(element, &shape, Contents::Value(value))
    }

    /// One whose elements are all to be replaced.
    pub(super) fn empty(&'b self, element: Element, shape: &[Size<'b>]) -> Tensor<'b> {
        self.make(element, shape, || format!("tensor.empty({}) :", dynamic_sizes(shape)))
    }

    /// The same, for one that is to be changed in place. It is never merged with another.
    pub(super) fn allocate(&'b self, element: Element, shape: &[Size<'b>]) -> Tensor<'b> {
        let value = self.define(format!("flow.tensor.alloca : {}", with_sizes(shape, element)));
        self.tensor(element, shape, Contents::Value(value))
    }

    /// A position of zero that IREE does not know to be one. All kernels share it, since each such
    /// value is one more of their constants, and IREE counts those in a byte.
    fn hidden_zero(&'b self) -> Scalar<'b> {
        *self.hidden_zero.get_or_init(|| self.size(0).opaque(PROLOGUE))
    }

    /// The position along each axis of the element that is `flat` from the start.
    pub fn unravel(&'b self, mut flat: Scalar<'b>, shape: &[Size<'b>]) -> Vec<Scalar<'b>> {
        let mut place = vec![flat; shape.len()];
        for axis in (1..shape.len()).rev() {
            (place[axis], flat) = (flat % shape[axis], flat / shape[axis]);
            place[0] = flat;
        }
        place
    }

    pub fn ravel(&'b self, place: &[Scalar<'b>], shape: &[Size<'b>]) -> Scalar<'b> {
        place.iter().zip(shape).fold(self.size(0), |flat, (&at, &size)| flat * size + at)
    }
}

impl<'b> Tensor<'b> {
    pub fn rank(self) -> usize {
        self.shape.len()
    }

    pub fn count(self) -> Size<'b> {
        self.builder.product(self.shape)
    }

    /// Its shape, if that has `N` axes.
    pub fn dims<const N: usize>(self) -> Result<[Size<'b>; N]> {
        let wrong =
            || format!("it needs {N} axes where it has the shape {}", shape_text(self.shape));
        self.shape.try_into().ok().with_context(wrong)
    }

    /// A negative one counts from the last.
    pub fn axis(self, axis: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        ensure!(
            (-rank..rank).contains(&axis),
            "it has the axis {axis} for a tensor of {rank} axes"
        );
        Ok(axis.rem_euclid(rank) as usize)
    }

    pub fn declare(self, declared: Element) -> Self {
        Self { declared: Some(declared), ..self }
    }

    pub fn declared(self) -> Element {
        self.declared.unwrap_or(self.element)
    }

    pub(super) fn kind(self) -> String {
        type_of(self.shape, self.element)
    }

    /// Whether its elements are constants or host values.
    pub fn is_early(self) -> bool {
        !matches!(self.contents, Contents::Value(_))
    }

    /// For a kernel. The place must be within it.
    pub fn at(self, place: &[Scalar<'b>]) -> Scalar<'b> {
        let builder = self.builder;
        let is_sound = place.len() == self.rank();
        if !is_sound {
            let shape = shape_text(self.shape);
            builder.object(format_args!("it needs {} axes where it has {shape}", place.len()));
        }
        if !is_sound || static_count(self.shape) == Some(0) {
            return builder.int(self.element, 0);
        }
        let along =
            |(&at, size): (&Scalar<'b>, &Size)| if size.is(1) { builder.size(0) } else { at };
        let plain = Vec::from_iter(place.iter().zip(self.shape).map(along));
        let is_fixed = plain.iter().all(|at| at.known().is_some());
        match self.contents {
            Contents::Bytes(_) | Contents::Scalars(_) if is_fixed => {
                self.early_element(builder.ravel(&plain, self.shape).known().unwrap_or(0) as usize)
            }
            Contents::Scalars(&[first, ref rest @ ..]) if rest.iter().all(|&it| it == first) => {
                first
            }
            Contents::Scalars(all) if all.iter().any(|it| it.bits().is_none()) => {
                let flat = builder.ravel(&plain, self.shape);
                (0..).zip(all).fold(all[0], |rest, (at, &it)| flat.equals(at).select(it, rest))
            }
            _ => self.as_operand(place).unwrap_or_else(|| self.gather(&plain)).cast(self.element),
        }
    }

    /// The same for a place in a shape that this is broadcast to.
    pub fn spread(self, place: &[Scalar<'b>], shape: &[Size<'b>]) -> Scalar<'b> {
        let axes = place.iter().zip(shape).skip(shape.len().saturating_sub(self.rank()));
        self.at(&Vec::from_iter(axes.zip(self.shape).map(|((&at, &size), &own)| {
            match own == size {
                true => at,
                false => at * (!own.equals(1)).index(),
            }
        })))
    }

    /// The element of one that has [`only`](Self::only) one.
    pub fn first(self) -> Scalar<'b> {
        self.at(&vec![self.builder.size(0); self.rank()])
    }

    /// As a scalar, for an input that must have one element.
    pub fn only(self) -> Result<Self> {
        let message = "an input that must be a single number is not";
        self.builder.require_of(self.count().equals(1), message, self.shape, &[])?;
        Ok(self.reshape(&[]))
    }

    /// Keeps IREE 3.13 from merging the kernel that makes this with the one that reads it. It would pack
    /// a matrix wrongly for many shapes, and put the whole input of a scatter or a loop on the stack.
    pub(super) fn fenced(self) -> Self {
        if self.is_weight() {
            return self;
        }
        let builder = self.builder;
        builder.at_depth(builder.depth(), || {
            let kind = with_sizes(self.shape, self.element);
            builder.make(self.element, self.shape, || {
                format!("iree_tensor_ext.compute_barrier.start {self} : {kind} ->")
            })
        })
    }

    /// Within a kernel.
    fn gather(self, place: &[Scalar<'b>]) -> Scalar<'b> {
        let builder = self.builder;
        let is_in_loop = builder.blocks.borrow().len() > builder.depth() + 2;
        // IREE would make a view for a constant place, and fails on one whose elements are apart.
        let hidden = place.iter().zip(self.shape).map(|(&at, size)| match at.known() {
            Some(_) if !size.is(1) && self.rank() > 1 && !self.is_weight() => {
                at + builder.hidden_zero()
            }
            _ => at,
        });
        if is_in_loop { self.fenced() } else { self }.extract(&Vec::from_iter(hidden))
    }

    fn extract(self, place: &[Scalar<'b>]) -> Scalar<'b> {
        let operation = format!("tensor.extract {self}[{}] : {}", list(place), self.kind());
        self.builder.scalar(stored(self.element), operation)
    }

    /// All of its integers, for the host. If a kernel makes them, the module waits for that.
    pub fn to_host(self) -> Result<Vec<Size<'b>>> {
        let (builder, element) = (self.builder, self.element);
        ensure!(!element.is_float(), "it has a value of {element} where it needs integers");
        let count = static_count(self.shape).filter(|&count| count <= MAX_LIST);
        let count = count.context("a list of sizes or axes of unknown length is not supported")?;
        let flat = self.flatten();
        Ok(Vec::from_iter((0..count).map(|at| match self.is_early() {
            true => flat.early_element(at as usize).index(),
            false => {
                let value = flat.extract(&[builder.size(at)]);
                builder.on_host(value, (element == Element::BOOL).then_some((0, 1)))
            }
        })))
    }

    /// The same for a single integer.
    pub fn size_on_host(self) -> Result<Size<'b>> {
        self.only()?.to_host()?.pop().context("it has no number")
    }
}

impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "%{}", self.written())
    }
}
