//! Single numbers, and their arithmetic.

use std::cmp::Ordering;
use std::{fmt, ops};

use super::builder::{Build, Builder, PROLOGUE, scalar_type};
use crate::graph::Element;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Repr {
    /// Within its type's range, or the bits of a `uint64`.
    Int(i64),
    /// The bits of a double that its type can hold.
    Float(u64),
    /// The number of one of the host's expressions.
    Host(usize),
    /// The number of an MLIR value.
    Value(usize),
}

/// It prints as the name of an MLIR value. Two are `==` if they are known to be equal.
#[derive(Clone, Copy)]
pub struct Scalar<'b> {
    pub builder: Build<'b>,
    pub element: Element,
    pub(super) repr: Repr,
}

/// A scalar of the type `INDEX` that is a constant or a host value.
pub type Size<'b> = Scalar<'b>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Op {
    Add,
    Sub,
    Mul,
    /// For integers, towards zero. A divisor of 0 counts as 1.
    Div,
    /// With the sign of the dividend.
    Rem,
    /// This and the next propagate NaN.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// This and the next need a count that is below the type's width.
    Shl,
    Shr,
    Less,
    AtMost,
    Equal,
}

/// A scalar, or a Rust number that takes the type of the scalar that it meets.
pub trait Operand<'b>: Copy {
    fn beside(self, other: Scalar<'b>) -> Scalar<'b>;
}

impl<'b> Operand<'b> for Scalar<'b> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'b> Operand<'b> for i64 {
    fn beside(self, other: Scalar<'b>) -> Scalar<'b> {
        other.builder.int(other.element, self)
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Scalar<'b>) -> Scalar<'b> {
        other.builder.float(other.element, self)
    }
}

impl<'b> Builder<'b> {
    /// It wraps around, as a cast does.
    pub fn int(&'b self, element: Element, value: i64) -> Scalar<'b> {
        let unused = 64 - 8 * element.bytes();
        let value = match element {
            _ if element.is_float() => return self.float(element, value as f64),
            Element::BOOL => value & 1,
            _ if element.is_signed() => value << unused >> unused,
            _ => (value.cast_unsigned() << unused >> unused).cast_signed(),
        };
        Scalar { builder: self, element, repr: Repr::Int(value) }
    }

    pub fn float(&'b self, element: Element, value: f64) -> Scalar<'b> {
        let value = match element {
            Element::F16 => half::f16::from_f64(value).to_f64(),
            Element::BF16 => half::bf16::from_f64(value).to_f64(),
            Element::F32 => f64::from(value as f32),
            Element::F64 => value,
            _ => return self.int(element, value as i128 as i64),
        };
        Scalar { builder: self, element, repr: Repr::Float(value.to_bits()) }
    }

    pub fn size(&'b self, value: i64) -> Size<'b> {
        self.int(Element::INDEX, value)
    }

    pub fn sizes(&'b self, values: &[i64]) -> Vec<Size<'b>> {
        values.iter().map(|&value| self.size(value)).collect()
    }

    pub fn truth(&'b self, value: bool) -> Scalar<'b> {
        self.int(Element::BOOL, value.into())
    }

    pub fn product(&'b self, sizes: &[Size<'b>]) -> Size<'b> {
        sizes.iter().fold(self.size(1), |product, &size| product * size)
    }

    pub fn all(&'b self, conditions: impl IntoIterator<Item = Scalar<'b>>) -> Scalar<'b> {
        conditions.into_iter().fold(self.truth(true), |all, one| all & one)
    }

    pub(super) fn value(&'b self, element: Element, value: usize) -> Scalar<'b> {
        Scalar { builder: self, element, repr: Repr::Value(value) }
    }

    pub(super) fn scalar(&'b self, element: Element, operation: impl fmt::Display) -> Scalar<'b> {
        self.value(element, self.define(operation))
    }
}

impl<'b> Scalar<'b> {
    /// Its value, if it is a constant integer or boolean.
    pub fn known(self) -> Option<i64> {
        if let Repr::Int(value) = self.repr { Some(value) } else { None }
    }

    pub fn known_float(self) -> Option<f64> {
        if let Repr::Float(bits) = self.repr { Some(f64::from_bits(bits)) } else { None }
    }

    pub fn is(self, value: i64) -> bool {
        self.known() == Some(value)
    }

    /// Whether it is a constant or a host value.
    pub(super) fn is_early(self) -> bool {
        !matches!(self.repr, Repr::Value(_))
    }

    /// Another of its type.
    pub fn like(self, value: impl Operand<'b>) -> Self {
        value.beside(self)
    }

    pub(super) fn kind(self) -> String {
        scalar_type(self.element)
    }

    pub fn min(self, other: impl Operand<'b>) -> Self {
        self.binary(Op::Min, other)
    }

    pub fn max(self, other: impl Operand<'b>) -> Self {
        self.binary(Op::Max, other)
    }

    /// A NaN stays one, and a bound that is NaN is no bound. `most` wins over `least`.
    pub fn clamp(self, least: impl Operand<'b>, most: impl Operand<'b>) -> Self {
        if !self.element.is_float() {
            return self.max(least).min(most);
        }
        let raised = self.below(least).select(self.like(least), self);
        raised.above(most).select(self.like(most), raised)
    }

    pub fn below(self, other: impl Operand<'b>) -> Self {
        self.binary(Op::Less, other)
    }

    pub fn at_most(self, other: impl Operand<'b>) -> Self {
        self.binary(Op::AtMost, other)
    }

    pub fn above(self, other: impl Operand<'b>) -> Self {
        self.like(other).below(self)
    }

    pub fn at_least(self, other: impl Operand<'b>) -> Self {
        self.like(other).at_most(self)
    }

    pub fn equals(self, other: impl Operand<'b>) -> Self {
        self.binary(Op::Equal, other)
    }

    pub fn within(self, start: impl Operand<'b>, end: impl Operand<'b>) -> Self {
        self.at_least(start) & self.below(end)
    }

    /// For a dividend that is not negative, and a positive divisor.
    pub fn div_ceil(self, divisor: impl Operand<'b>) -> Self {
        (self + divisor - 1) / divisor
    }

    /// The remainder that has the divisor's sign.
    pub fn modulo(self, divisor: impl Operand<'b>) -> Self {
        let (rest, divisor) = (self % divisor, self.like(divisor));
        (!rest.equals(0) & (rest.below(0) ^ divisor.below(0))).select(rest + divisor, rest)
    }

    /// A negative position counts from the end.
    pub fn wrapped(self, size: impl Operand<'b>) -> Self {
        self.below(0).select(self + size, self)
    }

    pub fn select(self, then: Self, otherwise: impl Operand<'b>) -> Self {
        let (builder, otherwise) = (self.builder, then.like(otherwise));
        if !(self.agrees(builder.truth(true)) && then.agrees(otherwise)) {
            return then;
        }
        match self.known() {
            _ if then == otherwise => then,
            Some(0) => otherwise,
            Some(_) => then,
            None => self.select_on_host(then, otherwise).unwrap_or_else(|| {
                let operation = format!("arith.select {self}, {then}, {otherwise}");
                builder.scalar(then.element, format_args!("{operation} : {}", then.kind()))
            }),
        }
    }

    fn agrees(self, other: Self) -> bool {
        self.builder.expect_element(self.element, other.element)
    }

    pub(super) fn binary(self, op: Op, other: impl Operand<'b>) -> Self {
        let other = self.like(other);
        let other = if other.agrees(self) { other } else { self };
        let early = match (self.repr, other.repr) {
            (Repr::Int(a), Repr::Int(b)) => Some(self.fold_integers(op, a, b)),
            (Repr::Float(a), Repr::Float(b)) => {
                self.fold_floats(op, f64::from_bits(a), f64::from_bits(b))
            }
            _ => self.simplify(op, other).or_else(|| self.binary_on_host(op, other)),
        };
        early.unwrap_or_else(|| self.write_binary(op, other))
    }

    fn fold_integers(self, op: Op, a: i64, b: i64) -> Self {
        let widen = |bits: i64| match self.element {
            Element::U64 => i128::from(bits.cast_unsigned()),
            _ => bits.into(),
        };
        let (a, b) = (widen(a), widen(b));
        self.like(match op {
            Op::Add => a + b,
            Op::Sub => a - b,
            Op::Mul => a.wrapping_mul(b),
            Op::Div => a.checked_div(b).unwrap_or(a),
            Op::Rem => a.checked_rem(b).unwrap_or(0),
            Op::Min => a.min(b),
            Op::Max => a.max(b),
            Op::And => a & b,
            Op::Or => a | b,
            Op::Xor => a ^ b,
            Op::Shl => a << (b & 63),
            Op::Shr => a >> (b & 63),
            Op::Less => return self.builder.truth(a < b),
            Op::AtMost => return self.builder.truth(a <= b),
            Op::Equal => return self.builder.truth(a == b),
        } as i64)
    }

    /// A double has enough digits that rounding twice gives the float that rounding once would.
    fn fold_floats(self, op: Op, a: f64, b: f64) -> Option<Self> {
        Some(self.like(match op {
            Op::Add => a + b,
            Op::Sub => a - b,
            Op::Mul => a * b,
            Op::Div => a / b,
            Op::Rem => a % b,
            Op::Min | Op::Max if a.is_nan() || b.is_nan() => f64::NAN,
            Op::Min | Op::Max if (a.total_cmp(&b) == Ordering::Less) == (op == Op::Min) => a,
            Op::Min | Op::Max => b,
            Op::Less => return Some(self.builder.truth(a < b)),
            Op::AtMost => return Some(self.builder.truth(a <= b)),
            Op::Equal => return Some(self.builder.truth(a == b)),
            _ => return None,
        }))
    }

    /// An index that comes through these unchanged lets a kernel read a tensor without a gather.
    fn simplify(self, op: Op, other: Self) -> Option<Self> {
        let is_bool = self.element == Element::BOOL;
        match (op, self.known(), other.known()) {
            (Op::Mul | Op::Div, ..) if other.known_float() == Some(1.0) => Some(self),
            (Op::Add | Op::Sub | Op::Or, _, Some(0)) | (Op::Mul | Op::Div, _, Some(1)) => {
                Some(self)
            }
            (Op::Add | Op::Or, Some(0), _) | (Op::Mul, Some(1), _) => Some(other),
            (Op::Mul | Op::And, Some(0), _) | (Op::Mul | Op::And, _, Some(0)) => Some(self.like(0)),
            (Op::And, Some(1), _) | (Op::Or, _, Some(1)) if is_bool => Some(other),
            (Op::And, _, Some(1)) | (Op::Or, Some(1), _) if is_bool => Some(self),
            _ => None,
        }
    }

    fn write_binary(self, op: Op, other: Self) -> Self {
        let (float, signed, unsigned) = match op {
            Op::Add => ("addf", "addi", "addi"),
            Op::Sub => ("subf", "subi", "subi"),
            Op::Mul => ("mulf", "muli", "muli"),
            Op::Div => ("divf", "divsi", "divui"),
            Op::Rem => ("remf", "remsi", "remui"),
            Op::Min => ("minimumf", "minsi", "minui"),
            Op::Max => ("maximumf", "maxsi", "maxui"),
            Op::And => ("", "andi", "andi"),
            Op::Or => ("", "ori", "ori"),
            Op::Xor => ("", "xori", "xori"),
            Op::Shl => ("", "shli", "shli"),
            Op::Shr => ("", "shrsi", "shrui"),
            Op::Less => ("cmpf olt,", "cmpi slt,", "cmpi ult,"),
            Op::AtMost => ("cmpf ole,", "cmpi sle,", "cmpi ule,"),
            Op::Equal => ("cmpf oeq,", "cmpi eq,", "cmpi eq,"),
        };
        let (element, is_test) = (self.element, matches!(op, Op::Less | Op::AtMost | Op::Equal));
        let name = [unsigned, signed][usize::from(element.is_signed())];
        let name = if element.is_float() { float } else { name };
        if name.is_empty() {
            return self.unsupported();
        }
        let write = |other: Self| {
            let operation = format!("arith.{name} {self}, {other} : {}", self.kind());
            self.builder.scalar(if is_test { Element::BOOL } else { element }, operation)
        };
        // Either divisor can stop a host's processor, which also runs the module's bytecode.
        if matches!(op, Op::Div | Op::Rem) && !element.is_float() && other.range().0 < 1 {
            let negates = other.equals(-1) & self.builder.truth(element.is_signed());
            let result = write((other.equals(0) | negates).select(self.like(1), other));
            return negates.select(-result, result);
        }
        write(other)
    }

    /// A constant that the compiler cannot see.
    pub(super) fn opaque(self, depth: usize) -> Self {
        let operation = format!("util.optimization_barrier {self} : {}", self.kind());
        self.builder.at_depth(depth, || self.builder.scalar(self.element, operation))
    }

    pub(super) fn unsupported(self) -> Self {
        self.builder.object(format_args!("it is not supported for {}", self.element));
        self
    }

    fn write_constant(self) -> usize {
        let text = match (self.element, self.bits().unwrap_or(0)) {
            (Element::BOOL, bits) => format!("{}", bits != 0),
            (Element::INDEX, bits) => format!("{} : index", bits.cast_signed()),
            (element, bits) if element.is_float() => format!("{bits:#X} : {}", self.kind()),
            _ => format!("{} : {}", self.known().unwrap_or(0), self.kind()),
        };
        self.builder.at_depth(PROLOGUE, || self.builder.define(format!("arith.constant {text}")))
    }

    /// The MLIR value that has it, which is written the first time that it is needed.
    pub(super) fn written(self) -> usize {
        let key = (self.repr, self.element);
        let earlier = self.builder.written.borrow().get(&key).copied();
        let value = match (self.repr, earlier) {
            (Repr::Value(value), _) | (_, Some(value)) => return value,
            (Repr::Host(expression), _) => self.write_host(expression),
            _ => self.write_constant(),
        };
        self.builder.written.borrow_mut().insert(key, value);
        value
    }
}

impl PartialEq for Scalar<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.repr == other.repr
    }
}

impl fmt::Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "%{}", self.written())
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: Operand<'b>> ops::$name<T> for Scalar<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Op::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl<'b> ops::Sub<Scalar<'b>> for f64 {
    type Output = Scalar<'b>;

    fn sub(self, other: Scalar<'b>) -> Scalar<'b> {
        other.like(self) - other
    }
}

impl ops::Neg for Scalar<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        match self.element.is_float() {
            true => self.unary("arith.negf", |x| -x),
            false => self.like(0) - self,
        }
    }
}

impl ops::Not for Scalar<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.binary(Op::Xor, -1)
    }
}
