//! Functions of floats, right for every argument.
//!
//! IREE's `log` and `tanh` of a float are used, with their edges mended. It has none for
//! doubles, and its others lose all accuracy for some arguments, so those are built here from series.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, SQRT_2};

use super::builder::Builder;
use super::scalar::Scalar;
use crate::graph::Element;

/// The binary digits of 2/pi, after 64 zeroes.
const TWO_OVER_PI: [u64; 4] =
    [0, 0xA2F9_836E_4E44_1529, 0xFC27_57D1_F534_DDC0, 0xDB62_9599_3C43_9041];
/// ln 2 in two parts, of which the first has so few digits that its multiples are exact in a float.
const LN_2_START: f64 = 0.693_145_751_953_125;
const LN_2_REST: f64 = 1.428_606_820_309_417_2e-6;
/// `erf(x) / x` as a ratio of polynomials in `x * x`, fitted by iterated least squares up to `ERF_END`.
/// Evaluated in floats, it has a relative error below 4e-7.
const ERF_RATIO: [[f64; 6]; 2] = [
    [FRAC_2_SQRT_PI, 0.190_405_1, 5.274_855_7e-2, 3.765_563_2e-3, 2.848_823e-4, 2.050_106_8e-6],
    [1.0, 0.502_074_9, 0.114_108_56, 1.496_910_7e-2, 1.162_524e-3, 3.809_189_7e-5],
];
/// From here on, a float cannot tell `erf` from 1.
const ERF_END: f64 = 3.92;
/// A whole exponent up to this is applied by multiplying.
const MAX_MULTIPLIED: f64 = 8.0;

fn inverse_factorial(n: u32) -> f64 {
    1.0 / (1..=n).map(f64::from).product::<f64>()
}

impl<'b> Builder<'b> {
    /// Nothing of the type is below it.
    pub fn lowest(&'b self, element: Element) -> Scalar<'b> {
        match element.is_float() {
            true => self.float(element, f64::NEG_INFINITY),
            false => self.int(element, element.limits().0),
        }
    }

    pub fn highest(&'b self, element: Element) -> Scalar<'b> {
        match element.is_float() {
            true => self.float(element, f64::INFINITY),
            false => self.int(element, element.limits().1),
        }
    }
}

impl Scalar<'_> {
    pub(super) fn unary(self, operation: &str, fold: fn(f64) -> f64) -> Self {
        match self.known_float() {
            Some(value) => self.like(fold(value)),
            None if !self.element.is_float() => self.unsupported(),
            None => {
                self.builder.scalar(self.element, format!("{operation} {self} : {}", self.kind()))
            }
        }
    }

    fn is_double(self) -> bool {
        self.element == Element::F64
    }

    /// The polynomial with those coefficients, the constant one first.
    fn series(self, coefficients: impl DoubleEndedIterator<Item = f64>) -> Self {
        let terms = coefficients.rev().map(|coefficient| self.like(coefficient));
        terms.reduce(|sum, coefficient| sum * self + coefficient).unwrap_or(self)
    }

    pub fn abs(self) -> Self {
        match self.element.is_float() {
            true => self.unary("math.absf", f64::abs),
            false => self.below(0).select(-self, self),
        }
    }

    pub fn floor(self) -> Self {
        self.unary("math.floor", f64::floor)
    }

    pub fn ceil(self) -> Self {
        self.unary("math.ceil", f64::ceil)
    }

    /// A half goes to the even neighbour.
    pub fn round(self) -> Self {
        // From this size on, a float has no fraction, so the addition rounds.
        let whole = if self.is_double() { 2_f64.powi(52) } else { 2_f64.powi(23) };
        self.abs().below(whole).select((self.abs() + whole - whole).with_sign_of(self), self)
    }

    pub fn sqrt(self) -> Self {
        self.unary("math.sqrt", f64::sqrt)
    }

    pub fn inverse(self) -> Self {
        self.like(1) / self
    }

    pub fn is_nan(self) -> Self {
        !self.equals(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().equals(f64::INFINITY)
    }

    fn to_bits(self) -> Self {
        self.bitcast(if self.is_double() { Element::I64 } else { Element::I32 })
    }

    pub fn with_sign_of(self, other: Self) -> Self {
        other.to_bits().below(0).select(-self.abs(), self.abs())
    }

    pub fn exp(self) -> Self {
        if let Some(known) = self.known_float() {
            return self.like(known.exp());
        }
        let (digits, bias, terms, end) =
            if self.is_double() { (52, 1023, 14, 746) } else { (23, 127, 8, 104) };
        // The sum has no room for a fraction, so its last bits count the doublings.
        let (x, offset) = (self.clamp(-end, end), self.like(3 << (digits - 1)));
        let sum = x * LOG2_E + offset;
        let (doublings, count) = (sum - offset, sum.to_bits() - offset.to_bits());
        let rest = x - doublings * LN_2_START - doublings * LN_2_REST;
        // In two halves, each of which is a normal number.
        let power = |count: Self| ((count + bias) << digits).bitcast(self.element);
        rest.series((0..terms).map(inverse_factorial))
            * power(count >> 1)
            * power(count - (count >> 1))
    }

    pub fn log(self) -> Self {
        let least = if self.is_double() { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
        let is_subnormal = self.below(least);
        let x = is_subnormal.select(self * 2_f64.powi(64), self);
        let log = if self.is_double() { x.log_of_double() } else { x.unary("math.log", f64::ln) };
        let log = is_subnormal.select(log - 64.0 * LN_2, log);
        let edge = self.equals(0).select(self.like(f64::NEG_INFINITY), self.sqrt());
        (self.above(0) & self.below(f64::INFINITY)).select(log, edge)
    }

    fn log_of_double(self) -> Self {
        let bits = self.to_bits();
        let doublings = (bits - (SQRT_2 / 2.0).to_bits().cast_signed()) >> 52;
        let near_one = (bits - (doublings << 52)).bitcast(self.element);
        let (ratio, doublings) = ((near_one - 1) / (near_one + 1), doublings.cast(self.element));
        let log = ratio * (ratio * ratio).series((0..11).map(|n| 2.0 / f64::from(2 * n + 1)));
        doublings * LN_2_START + (log + doublings * LN_2_REST)
    }

    /// `exp(x) - 1`, without the cancellation.
    pub fn exp_m1(self) -> Self {
        let terms = if self.is_double() { 15 } else { 8 };
        self.abs()
            .below(0.5)
            .select(self * self.series((1..=terms).map(inverse_factorial)), self.exp() - 1)
    }

    /// `log(1 + x)`, likewise.
    pub fn log_1p(self) -> Self {
        let sum = self + 1;
        (sum.equals(1) | sum.equals(f64::INFINITY)).select(self, sum.log() * (self / (sum - 1)))
    }

    pub fn sigmoid(self) -> Self {
        ((-self).exp() + 1).inverse()
    }

    pub fn softplus(self) -> Self {
        self.max(0) + (-self.abs()).exp().log_1p()
    }

    pub fn tanh(self) -> Self {
        if !self.is_double() {
            return self.is_nan().select(self, self.unary("math.tanh", f64::tanh));
        }
        let less_one = (self.abs() * -2.0).exp_m1();
        (less_one / (less_one + 2)).with_sign_of(self)
    }

    pub fn erf(self) -> Self {
        if self.element != Element::F32 {
            return self.unsupported();
        }
        let square = self * self;
        let [above, below] = ERF_RATIO.map(|terms| square.series(terms.into_iter()));
        square
            .above(ERF_END * ERF_END)
            .select(self.like(1).with_sign_of(self), self * above / below)
    }

    pub fn sinh(self) -> Self {
        // By halves, so that nothing overflows before the result does.
        let grown = (self.abs() * 0.5).exp_m1();
        let half = (grown + 1).inverse() * grown + grown;
        let result = half * 0.5 * (grown + 1 + (grown + 1).inverse());
        grown.is_infinite().select(grown, result).with_sign_of(self)
    }

    pub fn cosh(self) -> Self {
        let root = (self.abs() * 0.5).exp();
        root * 0.5 * root + (root * root).inverse() * 0.5
    }

    pub fn asinh(self) -> Self {
        let (x, square) = (self.abs(), self * self);
        let near = (x + square / ((square + 1).sqrt() + 1)).log_1p();
        x.above(1e9).select(x.log() + LN_2, near).with_sign_of(self)
    }

    pub fn acosh(self) -> Self {
        let near = (self - 1 + (self - 1).sqrt() * (self + 1).sqrt()).log_1p();
        self.above(1e9).select(self.log() + LN_2, near)
    }

    pub fn atanh(self) -> Self {
        let log = (self.abs() * 2 / (1.0 - self.abs())).log_1p() * 0.5;
        log.with_sign_of(self)
    }

    pub fn atan(self) -> Self {
        let is_steep = self.abs().above(1);
        let halve = |x: Self| x / ((x * x + 1).sqrt() + 1);
        let x = halve(halve(is_steep.select(self.abs().inverse(), self.abs())));
        let terms = 0..if self.is_double() { 12 } else { 6 };
        let angle =
            x * (x * x).series(terms.map(|n| 4.0 * (-1_f64).powi(n) / f64::from(2 * n + 1)));
        is_steep.select(FRAC_PI_2 - angle, angle).with_sign_of(self)
    }

    pub fn asin(self) -> Self {
        (self / ((1.0 - self) * (self + 1)).sqrt()).atan()
    }

    pub fn acos(self) -> Self {
        ((1.0 - self) / (self + 1)).sqrt().atan() * 2
    }

    /// The sine and the cosine of a float.
    pub fn sin_cos(self) -> (Self, Self) {
        if self.element != Element::F32 {
            return (self.unsupported(), self);
        }
        let (quarters, rest) = self.abs().quarter_turns();
        let alternate = |first: u32| {
            (0..5).map(move |n| (-1_f64).powi(n as i32) * inverse_factorial(first + 2 * n))
        };
        let (sine, cosine) =
            (rest * (rest * rest).series(alternate(1)), (rest * rest).series(alternate(0)));
        let turned = |quarters: Self| {
            let value = (quarters & 1).equals(0).select(sine, cosine);
            let value = (quarters & 2).equals(0).select(value, -value);
            self.abs().below(f64::INFINITY).select(value, f64::NAN)
        };
        (self.to_bits().below(0).select(-turned(quarters), turned(quarters)), turned(quarters + 1))
    }

    /// The nearest multiple of pi/2, modulo 4, and what is left. As Payne and Hanek do, it multiplies
    /// the significand by only those digits of 2/pi that can change the result.
    fn quarter_turns(self) -> (Self, Self) {
        let bits = self.bitcast(Element::U32);
        let significand = (bits & 0x7F_FFFF | 0x80_0000).cast(Element::U64);
        // The first of those digits, which makes the product's top bit worth two quarters.
        let first = ((bits >> 23).max(126) - 88).cast(Element::U64);
        let word = |index: Self| {
            let words = (0..).zip(TWO_OVER_PI.map(|word| first.like(word.cast_signed())));
            words.fold(first.like(0), |rest, (own, word)| index.equals(own).select(word, rest))
        };
        let digits = |from: Self| {
            word(from >> 6) << (from & 63) | word((from >> 6) + 1) >> 1 >> (!from & 63)
        };
        let product =
            significand * digits(first) + ((significand * (digits(first + 64) >> 32)) >> 32);
        let quarters = ((product + (1 << 61)) >> 62).cast(Element::I32);
        let rest =
            (product << 2).cast(Element::I64).cast(self.element) * (FRAC_PI_2 / 2_f64.powi(64));
        let is_small = self.below(0.75);
        (is_small.select(quarters.like(0), quarters), is_small.select(self, rest))
    }

    /// By squaring, for an exponent that has that many bits and is not negative.
    pub fn whole_power(self, times: Self, bits: i64) -> Self {
        let (builder, one) = (self.builder, self.like(1));
        builder.repeat(builder.size(bits), [one, self], |bit, [power, square]| {
            let is_set = (times >> bit.cast(times.element) & 1).equals(1);
            [is_set.select(power * square, power), square * square]
        })[0]
    }

    /// As C's `pow`. The exponent may be of any type.
    pub fn pow(self, exponent: Self) -> Self {
        let y = exponent.cast(Element::F64);
        match y.known_float() {
            Some(0.5) => return self.is_infinite().select(self.abs(), self.sqrt() + 0.0),
            Some(-1.0) => return self.inverse(),
            Some(times @ 0.0..=MAX_MULTIPLIED) if times.fract() == 0.0 => {
                return (0..times as u32)
                    .map(|_| self)
                    .reduce(|a, b| a * b)
                    .unwrap_or(self.like(1));
            }
            _ => {}
        }
        // In doubles, so that a float's whole powers come out exact.
        let x = self.cast(Element::F64);
        let (is_whole, is_odd) = (y.floor().equals(y), !(y * 0.5).floor().equals(y * 0.5));
        let mut size = (y * x.abs().log()).exp();
        if self.is_double() {
            let is_count = is_whole & y.within(0, 1024);
            let times = is_count.select(y, 0).cast(Element::I32);
            size = is_count.select(x.abs().whole_power(times, 10), size);
        }
        let size = (x.abs().equals(1) | y.equals(0)).select(x.like(1), size);
        let power = (is_whole & is_odd).select(size.with_sign_of(x), size);
        (x.below(0) & !x.is_infinite() & !is_whole)
            .select(x.like(f64::NAN), power)
            .cast(self.element)
    }
}
