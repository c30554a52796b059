//! `Resize`, one axis at a time. Coordinates are floats, computed in ONNX Runtime's order, since the
//! nearest element can depend on their last bit.

use super::axes::Axes;
use super::padding::edge;
use super::prelude::*;

const F32: Element = Element::F32;

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Nearest,
    Linear,
    /// With its coefficient.
    Cubic(f64),
}

impl Filter {
    /// How far from a place the elements that count for it can be.
    pub fn reach(self) -> i64 {
        if let Self::Cubic(_) = self { 2 } else { 1 }
    }

    pub fn weight(self, offset: Scalar) -> Scalar {
        let x = offset.abs();
        let Self::Cubic(a) = self else { return (1.0 - x).max(0) };
        let (near, far) =
            ((x * (a + 2.0) - (a + 3.0)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a);
        x.at_most(1).select(near, x.below(2).select(far, 0))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    Symmetric,
    Pytorch,
    Corners,
    Asymmetric,
    ForNearest,
    Crop,
}

/// Gets a coordinate and the axis's scale.
type Rounding = for<'b> fn(Scalar<'b>, Scalar<'b>) -> Scalar<'b>;

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", |x, _| (x - x.floor()).at_most(0.5).select(x.floor(), x.ceil())),
    ("round_prefer_ceil", |x, _| (x - x.floor()).below(0.5).select(x.floor(), x.ceil())),
    ("floor", |x, _| x.floor()),
    ("ceil", |x, _| x.ceil()),
];

struct Method {
    filter: Filter,
    mapping: Mapping,
    rounding: Rounding,
    antialiases: bool,
    excludes_outside: bool,
    outside: f64,
}

/// What happens to one axis. The tensors have one float each.
struct Axis<'b> {
    index: usize,
    from: Size<'b>,
    to: Size<'b>,
    scale: Tensor<'b>,
    region: [Tensor<'b>; 2],
    /// No axis changes its size. ONNX Runtime then copies the input, whatever the scales.
    is_copy: Scalar<'b>,
}

impl<'b> Axis<'b> {
    /// Where a place of the result is in the input.
    fn source(&self, mapping: Mapping, place: Scalar<'b>) -> Scalar<'b> {
        let ([x, from, to], scale) =
            ([place, self.from, self.to].map(|it| it.cast(F32)), self.scale.first());
        let centred = (x + 0.5) / scale - 0.5;
        let source = match mapping {
            Mapping::HalfPixel => centred,
            Mapping::Symmetric => from / 2 * (1.0 - to / (scale * from)) + (x + 0.5) / scale - 0.5,
            Mapping::Pytorch => to.above(1).select(centred, 0),
            Mapping::Corners => to.above(1).select(x * (from - 1) / (to - 1), 0),
            Mapping::Asymmetric => x / scale,
            Mapping::ForNearest => (x + 0.5) / scale,
            Mapping::Crop => {
                let [start, end] = self.region.map(Tensor::first);
                let spread = start * (from - 1) + x * (end - start) * (from - 1) / (to - 1);
                return to.above(1).select(spread, (start + end) * 0.5 * (from - 1));
            }
        };
        (scale.equals(1) | self.is_copy).select(x, source)
    }

    fn resample(&self, x: Tensor<'b>, method: &Method) -> Result<Tensor<'b>> {
        let (builder, axis, &Method { filter, mapping, .. }) = (x.builder, self.index, method);
        let shape = replaced(x.shape, axis, self.to);
        let whole = |source: Scalar<'b>| source.clamp(-1e9, 1e9).cast(Element::I32);
        if filter == Filter::Nearest {
            let nearest =
                |at| whole((method.rounding)(self.source(mapping, at), self.scale.first()));
            let sources = builder.generate(&[self.to], |at| nearest(at[0]));
            let source = |at| edge(sources.at(&[at]).index(), self.from);
            return Ok(builder.generate(&shape, |at| x.at(&replaced(at, axis, source(at[axis])))));
        }

        // To shrink without aliasing, the filter is stretched over more elements.
        let shrink = self.scale.map(|it| if method.antialiases { it.min(1) } else { it.like(1) });
        let reach = shrink.map(|it| whole((it.like(filter.reach()) / it).ceil())).size_on_host()?;
        let reach = reach.clamp(1, 1 << 24);
        let sources = builder.generate(&[self.to], |at| self.source(mapping, at[0]));
        let source = |at, tap| whole(sources.at(&[at]).floor()).index() + tap + 1 - reach;
        let mut weights = builder.generate(&[self.to, reach * 2], |at| {
            let place = source(at[0], at[1]);
            let weight = filter.weight((place.cast(F32) - sources.at(&at[..1])) * shrink.first());
            (place.within(0, self.from) | builder.truth(!method.excludes_outside)).select(weight, 0)
        });
        if method.antialiases || method.excludes_outside {
            weights = weights
                .zip(weights.sum(&[1]), |weight, all| all.equals(0).select(weight, weight / all))?;
        }
        Ok(builder.generate(&shape, |at| {
            builder.total(x.element, reach * 2, |tap| {
                let weight = weights.at(&[at[axis], tap]).cast(x.element);
                let item = x.at(&replaced(at, axis, edge(source(at[axis], tap), self.from)));
                weight.equals(0).select(weight, weight * item)
            })
        }))
    }
}

fn filter(call: Call) -> Result<Filter> {
    let cubic = Filter::Cubic(call.float("cubic_coeff_a", -0.75));
    let filters = [
        ("nearest", Filter::Nearest),
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("cubic", cubic),
    ];
    call.choice("mode", &filters)
}

/// Also `Resize` of opset 10.
pub fn upsample(call: Call) -> Result<Tensor> {
    let builder = call.builder;
    let scales = match call.floats("scales") {
        Some(all) => builder
            .vector(F32, &Vec::from_iter(all.iter().map(|&it| builder.float(F32, it.into())))),
        None => call.input(1)?,
    };
    let method = Method {
        filter: filter(call)?,
        mapping: Mapping::Asymmetric,
        rounding: |x, scale| scale.below(1).select(x.ceil(), x.floor()),
        antialiases: false,
        excludes_outside: false,
        outside: 0.0,
    };
    apply(call, &method, None, Some(scales), None)
}

pub fn resize(call: Call) -> Result<Tensor> {
    if call.opset() < 11 {
        return upsample(call);
    }
    let method = Method {
        filter: filter(call)?,
        mapping: call.choice(
            "coordinate_transformation_mode",
            &[
                ("half_pixel", Mapping::HalfPixel),
                ("half_pixel_symmetric", Mapping::Symmetric),
                ("pytorch_half_pixel", Mapping::Pytorch),
                ("align_corners", Mapping::Corners),
                ("asymmetric", Mapping::Asymmetric),
                ("tf_half_pixel_for_nn", Mapping::ForNearest),
                ("tf_crop_and_resize", Mapping::Crop),
            ],
        )?,
        rounding: call.choice("nearest_mode", &ROUNDINGS)?,
        antialiases: call.flag("antialias", false),
        excludes_outside: call.flag("exclude_outside", false),
        outside: call.float("extrapolation_value", 0.0),
    };
    let [region, scales, sizes] =
        [1, 2, 3].map(|index| call.optional(index).filter(|it| !it.count().is(0)));
    apply(call, &method, region.filter(|_| method.mapping == Mapping::Crop), scales, sizes)
}

fn apply<'b>(
    call: Call<'b>,
    method: &Method,
    region: Option<Tensor<'b>>,
    scales: Option<Tensor<'b>>,
    sizes: Option<Tensor<'b>>,
) -> Result<Tensor<'b>> {
    let (builder, x) = (call.builder, call.input(0)?);
    ensure!(
        x.element.is_float() || method.filter == Filter::Nearest,
        "interpolating {} is not supported",
        x.element
    );
    let every = Vec::from_iter(0..x.rank() as i64);
    let listed = call.ints("axes").unwrap_or(&every);
    let count = builder.size(Axes::distinct(x, Some(builder.sizes(listed)), 0)?.len() as i64);
    let listed = listed.iter().map(|&axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
    let from = Vec::from_iter(listed.iter().map(|&axis| x.shape[axis]));
    let (scales, sizes) = extents(call, &from, scales, sizes)?;
    let region = region
        .map(|it| it.cast(F32).shaped(&[count * 2], "its roi is not two numbers for each axis"));
    let (region, item) =
        (region.transpose()?, |all: Tensor<'b>, at| all.part(0, at, count.like(1)));

    let is_copy = builder.all(sizes.iter().zip(&from).map(|(to, &from)| to.equals(from)));
    let axes = (0..).zip(listed).zip(sizes).map(|((place, index), to): ((i64, _), _)| {
        let bound = |side| region.map(|all| item(all, count * side + place));
        let region = [0, 1]
            .map(|side| bound(side).unwrap_or_else(|| builder.fill(&[], builder.int(F32, side))));
        Axis {
            index,
            from: x.shape[index],
            to,
            scale: item(scales, count.like(place)),
            region,
            is_copy,
        }
    });
    let is_idle = |axis: &Axis| {
        let is = |it: Tensor, value| it.is_early() && it.first().known_float() == Some(value);
        is(axis.scale, 1.0) && is(axis.region[0], 0.0) && is(axis.region[1], 1.0)
    };
    let axes = Vec::from_iter(axes.filter(|axis| !is_idle(axis)));
    let has_sources = builder.all(axes.iter().map(|axis| axis.from.above(0) | axis.to.equals(0)));
    builder.require(has_sources, "its input is empty")?;
    let y = axes.iter().rev().try_fold(x, |x, axis| axis.resample(x, method))?;
    if method.mapping != Mapping::Crop {
        return Ok(y);
    }
    Ok(builder.generate(y.shape, |at| {
        let is_inside = axes.iter().map(|axis| {
            let source = axis.source(method.mapping, at[axis.index]);
            source.at_least(0) & source.at_most((axis.from - 1).cast(F32))
        });
        builder.all(is_inside).select(y.at(at), method.outside)
    }))
}

/// The scale and the new size of each of the axes, whose sizes are `from`.
fn extents<'b>(
    call: Call<'b>,
    from: &[Size<'b>],
    scales: Option<Tensor<'b>>,
    sizes: Option<Tensor<'b>>,
) -> Result<(Tensor<'b>, Vec<Size<'b>>)> {
    let (builder, problem) = (call.builder, "it does not have one scale or size for each axis");
    let policies = [("stretch", None), ("not_larger", Some(false)), ("not_smaller", Some(true))];
    let (grows, old) =
        (call.choice("keep_aspect_ratio_policy", &policies)?, builder.vector(Element::I64, from));
    let (scales, half) = match (scales, sizes) {
        (Some(scales), None) => {
            let scales = scales.shaped(old.shape, problem)?;
            scales.require_each("a scale is not positive", |scale, _| scale.above(0))?;
            (scales, 0.0)
        }
        (None, Some(sizes)) => {
            let sizes = builder.checked_shape(&sizes.shaped(old.shape, problem)?.to_host()?)?;
            let ratios = builder.generate(old.shape, |at| {
                let [new, old] = [builder.vector(Element::I64, &sizes), old].map(|it| it.at(at));
                new.equals(old).select(builder.int(F32, 1), new.cast(F32) / old.cast(F32))
            });
            let common = match grows {
                None => return Ok((ratios, sizes)),
                Some(true) => ratios.greatest(&[0]),
                Some(false) => ratios.reduce(&[0], builder.highest(F32), Scalar::min),
            };
            (common.expand(old.shape), 0.5)
        }
        _ => bail!("it needs either scales or sizes"),
    };
    let sizes = (0..).zip(from).map(|(place, &size): (i64, _)| {
        let scale = scales.part(0, size.like(place), size.like(1));
        // A whole scale keeps a dynamic size on the host.
        match scale.is_early().then(|| scale.first().known_float()).flatten() {
            Some(whole @ ..1e6) if whole.fract() == 0.0 => Ok(size * whole as i64),
            _ => scale
                .map(|it| (it * size.cast(F32) + half).min(1e18).cast(Element::I64))
                .size_on_host(),
        }
    });
    Ok((scales, builder.checked_shape(&sizes.collect::<Result<Vec<_>>>()?)?))
}
