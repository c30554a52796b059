//! The attributes that convolutions and pools share.

use super::prelude::*;
use crate::mlir::{Build, Window};

#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Explicit,
    None,
    /// Enough to keep the size, with any odd element after the input or else before it.
    Same {
        is_upper: bool,
    },
}

/// A window, and the padding that it moves over.
pub struct Frame<'b> {
    pub window: Window<'b>,
    pub padding: Padding,
    pub before: Vec<Size<'b>>,
    pub after: Vec<Size<'b>>,
}

/// An attribute with that many numbers, of which none is below `least`, which is also the default.
pub fn numbers(call: Call, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let values = call.ints(name).filter(|it| !it.is_empty()).map_or(vec![least; count], Vec::from);
    let is_sound = values.len() == count && values.iter().all(|it| (least..1 << 24).contains(it));
    ensure!(is_sound, "its {name} is {values:?}, where it needs {count} numbers from {least} on");
    Ok(values)
}

/// The axes of an input after the batch and the channels.
pub fn spatial<'b>(x: Tensor<'b>) -> Result<&'b [Size<'b>]> {
    x.shape.get(2..).filter(|sizes| !sizes.is_empty()).context("its input has too few axes")
}

/// Gets a place and the state, and gives the next state.
type Step<'a, 'b, const N: usize> = dyn Fn(&[Scalar<'b>], [Scalar<'b>; N]) -> [Scalar<'b>; N] + 'a;

/// Loops within a kernel, one inside another, over the places within `sizes`.
pub fn over<'b, const N: usize>(
    builder: Build<'b>,
    sizes: &[Size<'b>],
    start: [Scalar<'b>; N],
    step: &Step<'_, 'b, N>,
) -> [Scalar<'b>; N] {
    let Some((&first, rest)) = sizes.split_first() else { return step(&[], start) };
    builder.repeat(first, start, |outer, state| {
        over(builder, rest, state, &|inner, state| step(&[&[outer], inner].concat(), state))
    })
}

impl<'b> Frame<'b> {
    /// With the attributes' own padding, and no places yet.
    pub fn read(call: Call<'b>, kernel: &[Size<'b>]) -> Result<Self> {
        let rank = kernel.len();
        let padding = call.choice(
            "auto_pad",
            &[
                ("NOTSET", Padding::Explicit),
                ("VALID", Padding::None),
                ("SAME_UPPER", Padding::Same { is_upper: true }),
                ("SAME_LOWER", Padding::Same { is_upper: false }),
            ],
        )?;
        let pads = numbers(call, "pads", 2 * rank, 0)?;
        let pad =
            |&pad: &i64| call.builder.size(if padding == Padding::Explicit { pad } else { 0 });
        let [before, after] =
            [&pads[..rank], &pads[rank..]].map(|pads| pads.iter().map(pad).collect());
        let (strides, dilations) =
            (numbers(call, "strides", rank, 1)?, numbers(call, "dilations", rank, 1)?);
        let window = Window { kernel: kernel.into(), strides, dilations, places: Vec::new() };
        Ok(Self { window, padding, before, after })
    }

    /// Finds the window's places in an input with those sizes.
    pub fn fit(mut self, sizes: &[Size<'b>], rounds_up: bool) -> Result<Self> {
        let rank = self.before.len();
        ensure!(
            sizes.len() == rank,
            "its window has {rank} axes, and its input has {}",
            sizes.len()
        );
        for (axis, &size) in sizes.iter().enumerate() {
            let stride = self.window.strides[axis];
            let places = if let Padding::Same { is_upper } = self.padding {
                let places = size.div_ceil(stride);
                self.share(axis, self.span(axis, places) - size, is_upper);
                places
            } else {
                let slack = if rounds_up { stride - 1 } else { 0 };
                let room = size + self.before[axis] + self.after[axis] + slack
                    - self.span(axis, size.like(1));
                let problem = "its window is larger than its input";
                // ONNX Runtime lets a single window reach less than a stride beyond the input.
                size.builder.require_of(
                    room.above(slack - stride),
                    problem,
                    sizes,
                    &self.window.kernel,
                )?;
                let places = room.max(0) / stride + 1;
                // No window may start in the padding after the input.
                if rounds_up {
                    places.min((size + self.before[axis]).div_ceil(stride))
                } else {
                    places
                }
            };
            self.window.places.push(places);
        }
        Ok(self)
    }

    /// Sets the padding of an axis from its total.
    pub fn share(&mut self, axis: usize, total: Size<'b>, is_upper: bool) {
        let (less, more) = (total.max(0) / 2, total.max(0) - total.max(0) / 2);
        (self.before[axis], self.after[axis]) = if is_upper { (less, more) } else { (more, less) };
    }

    /// The elements from the start of the first of that many windows to the end of the last.
    pub fn span(&self, axis: usize, places: Size<'b>) -> Size<'b> {
        let Window { kernel, strides, dilations, .. } = &self.window;
        (places - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
    }

    /// Where an element of a window is in the input without its padding.
    pub fn source(&self, place: &[Scalar<'b>], tap: &[Scalar<'b>]) -> Vec<Scalar<'b>> {
        Vec::from_iter((0..tap.len()).map(|axis| self.source_along(axis, place[axis], tap[axis])))
    }

    pub fn source_along(&self, axis: usize, place: Scalar<'b>, tap: Scalar<'b>) -> Scalar<'b> {
        place * self.window.strides[axis] + tap * self.window.dilations[axis] - self.before[axis]
    }

    /// The input with all the padding that a window reaches.
    pub fn padded(&self, x: Tensor<'b>, value: Scalar<'b>) -> Tensor<'b> {
        let none = [x.builder.size(0); 2];
        let after = self.window.places.iter().enumerate().map(|(axis, &places)| {
            (self.span(axis, places) - x.shape[2 + axis] - self.before[axis]).max(0)
        });
        let after = Vec::from_iter(none.into_iter().chain(after));
        let padded = x.pad(&[&none, &self.before[..]].concat(), &after, value);
        // Where a window has one place, IREE wants nothing beyond it.
        let single = self.window.places.iter().enumerate().filter(|(_, places)| places.is(1));
        single
            .fold(padded, |it, (axis, &places)| it.part(2 + axis, none[0], self.span(axis, places)))
    }
}
