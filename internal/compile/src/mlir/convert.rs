//! Scalars from one type to another, and to and from their bits.

use half::{bf16, f16};

use super::builder::{Builder, scalar_type};
use super::scalar::{Repr, Scalar};
use crate::graph::Element;

impl<'b> Builder<'b> {
    pub(super) fn with_bits(&'b self, element: Element, bits: u64) -> Scalar<'b> {
        let value = match element {
            Element::F16 => f16::from_bits(bits as u16).to_f64(),
            Element::BF16 => bf16::from_bits(bits as u16).to_f64(),
            Element::F32 => f32::from_bits(bits as u32).into(),
            Element::F64 => f64::from_bits(bits),
            Element::BOOL => return self.truth(bits != 0),
            _ => return self.int(element, bits.cast_signed()),
        };
        self.float(element, value)
    }
}

impl Scalar<'_> {
    /// Those of a constant.
    pub(super) fn bits(self) -> Option<u64> {
        let Some(value) = self.known_float() else { return self.known().map(i64::cast_unsigned) };
        Some(match self.element {
            Element::F16 => f16::from_f64(value).to_bits().into(),
            Element::BF16 => bf16::from_f64(value).to_bits().into(),
            Element::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        })
    }

    /// To a type of the same width.
    pub fn bitcast(self, to: Element) -> Self {
        match self.bits() {
            // A signalling NaN would not survive as a double.
            Some(bits)
                if !self.builder.with_bits(to, bits).known_float().is_some_and(f64::is_nan) =>
            {
                self.builder.with_bits(to, bits)
            }
            _ => self.convert("bitcast", to),
        }
    }

    /// As C does it: a float is truncated, and an integer wraps around.
    pub fn cast(self, to: Element) -> Self {
        let (builder, from) = (self.builder, self.element);
        match self.repr {
            _ if from == to => self,
            _ if to == Element::BOOL => !self.equals(0),
            Repr::Float(bits) => builder.float(to, f64::from_bits(bits)),
            Repr::Int(value) if from == Element::U64 && to.is_float() => {
                builder.float(to, value.cast_unsigned() as f64)
            }
            Repr::Int(value) => builder.int(to, value),
            Repr::Host(_) if self.fits_on_host(to) => Self { element: to, ..self },
            _ => self.write_cast(to),
        }
    }

    pub fn index(self) -> Self {
        self.cast(Element::INDEX)
    }

    fn write_cast(self, to: Element) -> Self {
        let (from, is_half) = (self.element, |it: Element| it.is_float() && it.bytes() == 2);
        let via = |step| self.cast(step).cast(to);
        let name = match (from.is_float(), to.is_float()) {
            _ if (is_half(from) || is_half(to)) && ![from, to].contains(&Element::F32) => {
                return via(Element::F32);
            }
            (true, true) if from.bytes() < to.bytes() => "extf",
            (true, true) => "truncf",
            (true, false) => match to {
                Element::I32 | Element::I64 => "fptosi",
                Element::U64 => "fptoui",
                Element::U32 => return via(Element::I64),
                _ => return via(Element::I32),
            },
            (false, true) if from == Element::INDEX => return via(Element::I32),
            (false, true) if from.is_signed() => "sitofp",
            (false, true) => "uitofp",
            _ if to == Element::INDEX && !from.is_signed() => return via(Element::I64),
            _ if [from, to].contains(&Element::INDEX) => "index_cast",
            _ if from != Element::BOOL && from.bytes() >= to.bytes() => "trunci",
            _ if from.is_signed() => "extsi",
            _ => "extui",
        };
        self.convert(name, to)
    }

    fn convert(self, name: &str, to: Element) -> Self {
        match (self.kind(), scalar_type(to)) {
            (from, other) if from == other => self.builder.value(to, self.written()),
            (from, other) => {
                self.builder.scalar(to, format!("arith.{name} {self} : {from} to {other}"))
            }
        }
    }
}
