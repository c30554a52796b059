//! Integers that the module's bytecode computes, kept as polynomials so that equal sizes look equal.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::builder::{Builder, PROLOGUE};
use super::scalar::{Op, Repr, Scalar, Size};
use crate::graph::Element;

/// No size of a tensor is greater.
pub(super) const MAX_SIZE: i64 = i32::MAX as i64;
/// A product of dynamic sizes counts the elements of a tensor, so it is taken not to pass this.
const MAX_COUNT: i64 = 1 << 40;
/// Beyond this many terms or factors, a product is left as it is.
const MAX_EXPANSION: usize = 32;
const ANY: Range = (i64::MIN, i64::MAX);

/// The least and the greatest that a value can be.
type Range = (i64, i64);
/// The coefficient of each sorted list of factors.
type Polynomial = BTreeMap<Vec<usize>, i64>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Factor {
    /// An MLIR value, of the type `i64`.
    Value(usize),
    Binary(Op, Repr, Repr),
    Select([Repr; 3]),
    /// Whichever of these sizes is not 1.
    Broadcast(BTreeSet<Repr>),
}

#[derive(Clone, Copy)]
struct Facts {
    range: Range,
    /// The outermost block that can compute it.
    depth: usize,
}

#[derive(Default)]
pub(super) struct Expressions {
    factors: IndexMap<Factor, Facts>,
    sums: IndexMap<Polynomial, Facts>,
}

fn range_of(bounds: impl IntoIterator<Item = i128> + Clone) -> Option<Range> {
    let (least, most) = (bounds.clone().into_iter().min()?, bounds.into_iter().max()?);
    Some((least.try_into().ok()?, most.try_into().ok()?))
}

fn times((a, b): Range, (c, d): Range) -> Range {
    let products = [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| i128::from(x) * i128::from(y));
    let are_counts =
        a < b && c < d && a.min(c) >= 0 && b.max(d) <= MAX_COUNT && products[0] <= MAX_COUNT.into();
    let limit = if are_counts { MAX_COUNT.into() } else { i128::MAX };
    range_of(products.map(|product| product.min(limit))).unwrap_or(ANY)
}

fn sum(terms: impl IntoIterator<Item = (Vec<usize>, i64)>) -> Polynomial {
    let mut sum = Polynomial::new();
    for (factors, coefficient) in terms {
        let total = sum.entry(factors).or_default();
        *total = total.wrapping_add(coefficient);
    }
    sum.retain(|_, coefficient| *coefficient != 0);
    sum
}

fn product(a: &Polynomial, b: &Polynomial) -> Polynomial {
    sum(a.iter().flat_map(|(first, &x)| {
        b.iter().map(move |(second, &y)| {
            let mut factors = [&first[..], second].concat();
            factors.sort_unstable();
            (factors, x.wrapping_mul(y))
        })
    }))
}

/// It finds those where the divisor or the quotient is a single term.
fn exact_quotient(a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
    let (divisor, &y) = b.first_key_value()?;
    let divide = |(factors, &x): (&Vec<usize>, &i64)| {
        let mut rest = factors.clone();
        for factor in divisor {
            rest.remove(rest.iter().position(|own| own == factor)?);
        }
        Some((rest, x.checked_div(y)?))
    };
    let terms = Vec::from_iter(a.iter().filter_map(divide));
    let singles = terms.iter().map(|term| sum([term.clone()]));
    singles.chain([sum(terms.clone())]).find(|quotient| product(quotient, b) == *a)
}

impl Expressions {
    fn facts(&self, repr: Repr) -> Facts {
        match repr {
            Repr::Int(value) => Facts { range: (value, value), depth: PROLOGUE },
            Repr::Host(expression) => self.sums[expression],
            _ => Facts { range: ANY, depth: usize::MAX },
        }
    }

    fn polynomial(&self, repr: Repr) -> Polynomial {
        match repr {
            Repr::Int(value) => sum([(Vec::new(), value)]),
            Repr::Host(index) => {
                self.sums.get_index(index).map(|it| it.0.clone()).unwrap_or_default()
            }
            _ => Polynomial::new(),
        }
    }

    /// The one factor that it is, if it is no more.
    fn as_factor(&self, repr: Repr) -> Option<&Factor> {
        match Vec::from_iter(self.polynomial(repr))[..] {
            [(ref factors, 1)] if factors.len() == 1 => Some(self.factors.get_index(factors[0])?.0),
            _ => None,
        }
    }

    fn add_sum(&mut self, polynomial: Polynomial) -> Repr {
        let (mut bounds, mut depth) = ([0_i128; 2], PROLOGUE);
        for (factors, &coefficient) in &polynomial {
            let facts = factors.iter().map(|&factor| self.factors[factor]);
            depth = facts.clone().fold(depth, |depth, facts| depth.max(facts.depth));
            let ranges = facts.map(|facts| facts.range).chain([(coefficient, coefficient)]);
            let (least, most) = ranges.reduce(times).unwrap_or(ANY);
            bounds = [bounds[0] + i128::from(least), bounds[1] + i128::from(most)];
        }
        match range_of(bounds).unwrap_or(ANY) {
            (only, _) if polynomial.keys().all(Vec::is_empty) => Repr::Int(only),
            range => Repr::Host(self.sums.insert_full(polynomial, Facts { range, depth }).0),
        }
    }

    fn add_factor(&mut self, factor: Factor, facts: Facts) -> Repr {
        if facts.range.0 == facts.range.1 {
            return Repr::Int(facts.range.0);
        }
        let index = self.factors.insert_full(factor, facts).0;
        self.add_sum(sum([(vec![index], 1)]))
    }

    /// A factor that is one of `choices`, and also depends on `others`.
    fn add_choice(&mut self, factor: Factor, choices: &[Repr], others: &[Repr]) -> Repr {
        let ranges = choices.iter().map(|&choice| self.facts(choice).range);
        let range = ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or(ANY);
        let depth = choices.iter().chain(others).map(|&it| self.facts(it).depth).max();
        self.add_factor(factor, Facts { range, depth: depth.unwrap_or(PROLOGUE) })
    }

    /// The range of `a - b`, without overflow.
    fn gap(&mut self, a: Repr, b: Repr) -> (i128, i128) {
        let wide = |(least, most): Range| (i128::from(least), i128::from(most));
        let [x, y] = [a, b].map(|repr| wide(self.facts(repr).range));
        let plain = (x.0 - y.1, x.1 - y.0);
        if a != b && range_of([plain.0, plain.1]).is_none() {
            return plain;
        }
        let exact = self.binary(Op::Sub, a, b).map_or(plain, |it| wide(self.facts(it).range));
        (plain.0.max(exact.0), plain.1.min(exact.1))
    }

    fn binary(&mut self, op: Op, a: Repr, b: Repr) -> Option<Repr> {
        let (p, q, x, y) = (self.polynomial(a), self.polynomial(b), self.facts(a), self.facts(b));
        let (depth, x, y) = (x.depth.max(y.depth), x.range, y.range);
        let weight = |it: &Polynomial| it.keys().map(|key| key.len().max(1)).sum::<usize>();
        let range = match op {
            Op::Add => return Some(self.add_sum(sum(p.into_iter().chain(q)))),
            Op::Sub => {
                let negated = q.into_iter().map(|(factors, it)| (factors, it.wrapping_neg()));
                return Some(self.add_sum(sum(p.into_iter().chain(negated))));
            }
            Op::Mul if weight(&p) * weight(&q) > MAX_EXPANSION => times(x, y),
            Op::Mul => return Some(self.add_sum(product(&p, &q))),
            Op::Div | Op::Rem
                if x != ANY
                    && let Some(quotient) = exact_quotient(&p, &q) =>
            {
                return Some(if op == Op::Div { self.add_sum(quotient) } else { Repr::Int(0) });
            }
            Op::Div if y.0 >= 0 => (x.0.min(0), x.1.max(0)),
            Op::Div => ANY,
            Op::Rem if y.0 > 0 => (x.0.clamp(1 - y.1, 0), x.1.clamp(0, y.1 - 1)),
            Op::Rem => (x.0.min(0), x.1.max(0)),
            Op::Min | Op::Max => match self.gap(a, b) {
                (_, ..=0) => return Some(if op == Op::Min { a } else { b }),
                (0.., _) => return Some(if op == Op::Min { b } else { a }),
                _ if op == Op::Min => (x.0.min(y.0), x.1.min(y.1)),
                _ => (x.0.max(y.0), x.1.max(y.1)),
            },
            Op::Equal if x == (0, 1) && b == Repr::Int(1) => return Some(a),
            Op::Equal if x == (0, 1) && b == Repr::Int(0) => {
                return self.binary(Op::Sub, Repr::Int(1), a);
            }
            Op::Less | Op::AtMost | Op::Equal => match (op, self.gap(a, b)) {
                (Op::Less, (_, ..0)) | (Op::AtMost, (_, ..=0)) | (Op::Equal, (0, 0)) => (1, 1),
                (Op::Less, (0.., _)) | (_, (1.., _)) | (Op::Equal, (_, ..0)) => (0, 0),
                _ => (0, 1),
            },
            _ => return None,
        };
        let commutes = matches!(op, Op::Min | Op::Max | Op::Equal);
        let (a, b) = if commutes { (a.min(b), a.max(b)) } else { (a, b) };
        Some(self.add_factor(Factor::Binary(op, a, b), Facts { range, depth }))
    }

    fn broadcast_parts(&self, size: Repr) -> BTreeSet<Repr> {
        match self.as_factor(size) {
            Some(Factor::Broadcast(parts)) => parts.clone(),
            _ => [size].into(),
        }
    }
}

impl<'b> Builder<'b> {
    /// Takes an integer that an operation of the current block, outside any kernel, has made.
    pub(super) fn on_host(&'b self, value: Scalar<'b>, range: Option<Range>) -> Size<'b> {
        self.on_host_at(self.depth(), value, range)
    }

    pub(super) fn on_host_at(
        &'b self,
        depth: usize,
        value: Scalar<'b>,
        range: Option<Range>,
    ) -> Size<'b> {
        let limits = Some(value.element.limits()).filter(|(least, most)| least < most);
        let facts = Facts { range: range.or(limits).unwrap_or(ANY), depth };
        let factor = Factor::Value(value.cast(Element::I64).written());
        let repr = self.expressions.borrow_mut().add_factor(factor, facts);
        if let (Element::INDEX, Repr::Value(index)) = (value.element, value.repr) {
            self.written.borrow_mut().insert((repr, Element::INDEX), index);
        }
        Scalar { builder: self, element: Element::INDEX, repr }
    }
}

impl<'b> Scalar<'b> {
    /// The same size, which IREE cannot work out again within a kernel.
    pub fn hidden(self) -> Self {
        self.builder.on_host(self.opaque(self.builder.depth()), Some(self.range()))
    }

    pub(super) fn range(self) -> Range {
        self.builder.expressions.borrow().facts(self.repr).range
    }

    pub(super) fn depth(self) -> usize {
        self.builder.expressions.borrow().facts(self.repr).depth
    }

    /// Whether it is no more than a number that the host has read, such as an argument's size.
    pub(super) fn is_plain(self) -> bool {
        matches!(self.builder.expressions.borrow().as_factor(self.repr), Some(Factor::Value(_)))
    }

    /// The host computes with 64 bits, so a narrower type must have room for the value.
    pub(super) fn fits_on_host(self, element: Element) -> bool {
        let (range, limits) = (self.range(), element.limits());
        let is_whole = element.is_integer() || element == Element::BOOL;
        is_whole && self.is_early() && limits.0 <= range.0 && range.1 <= limits.1
    }

    pub(super) fn binary_on_host(self, op: Op, other: Self) -> Option<Self> {
        if !(self.fits_on_host(self.element) && other.fits_on_host(self.element)) {
            return None;
        }
        let apply = |op, a, b| self.builder.expressions.borrow_mut().binary(op, a, b);
        let (a, b) = (self.repr, other.repr);
        let (element, repr) = match (op, self.element) {
            (Op::And, Element::BOOL) => (Element::BOOL, apply(Op::Min, a, b)?),
            (Op::Or, Element::BOOL) => (Element::BOOL, apply(Op::Max, a, b)?),
            (Op::Xor, Element::BOOL) => {
                (Element::BOOL, apply(Op::Equal, apply(Op::Equal, a, Repr::Int(0))?, b)?)
            }
            (Op::Less | Op::AtMost | Op::Equal, _) => (Element::BOOL, apply(op, a, b)?),
            (_, element) => (element, apply(op, a, b)?),
        };
        Some(Self { element, repr, ..self }).filter(|result| result.fits_on_host(element))
    }

    pub(super) fn select_on_host(self, then: Self, otherwise: Self) -> Option<Self> {
        let all = [self, then, otherwise];
        all.iter().all(|it| it.fits_on_host(it.element)).then(|| {
            let (reprs, mut known) = (all.map(|it| it.repr), self.builder.expressions.borrow_mut());
            Self { repr: known.add_choice(Factor::Select(reprs), &reprs[1..], &reprs[..1]), ..then }
        })
    }

    /// The size that two give when they are broadcast, and whether they can be.
    pub fn broadcast(self, other: Self) -> (Self, Self) {
        let is_possible = || self.equals(other) | self.equals(1) | other.equals(1);
        match (self.known(), other.known()) {
            (Some(1), _) | (None, Some(0 | 2..)) => return (other, is_possible()),
            (Some(_), _) | (_, Some(_)) => return (self, is_possible()),
            _ => {}
        }
        let parts = |size: Self| self.builder.expressions.borrow().broadcast_parts(size.repr);
        match (parts(self), parts(other)) {
            (own, others) if own.is_superset(&others) => (self, self.builder.truth(true)),
            (own, others) if own.is_subset(&others) => (other, self.builder.truth(true)),
            (own, others) => {
                let (factor, both) = (Factor::Broadcast(&own | &others), [self.repr, other.repr]);
                let repr = self.builder.expressions.borrow_mut().add_choice(factor, &both, &[]);
                (Self { repr, ..self }, is_possible())
            }
        }
    }

    pub(super) fn write_host(self, expression: usize) -> usize {
        let builder = self.builder;
        builder.at_depth(self.depth(), || {
            if self.element != Element::I64 {
                return self.operand(self.repr).cast(self.element).written();
            }
            let repr = Repr::Host(expression);
            let factor = builder.expressions.borrow().as_factor(repr).cloned();
            if let Some(factor) = factor {
                return self.write_factor(factor).written();
            }
            let polynomial = builder.expressions.borrow().polynomial(repr);
            let terms = polynomial.into_iter().map(|(factors, coefficient)| {
                factors.into_iter().fold(self.like(coefficient), |product, factor| {
                    let alone = builder.expressions.borrow_mut().add_sum(sum([(vec![factor], 1)]));
                    product * self.operand(alone)
                })
            });
            terms.fold(self.like(0), |sum, term| sum + term).written()
        })
    }

    /// Another expression, as the MLIR value that has it.
    fn operand(self, repr: Repr) -> Self {
        let wide = Self { element: Element::I64, repr, ..self };
        if wide.known().is_some() { wide } else { self.builder.value(wide.element, wide.written()) }
    }

    fn write_factor(self, factor: Factor) -> Self {
        match factor {
            Factor::Value(value) => self.builder.value(Element::I64, value),
            Factor::Binary(op, a, b) => {
                self.operand(a).binary(op, self.operand(b)).cast(Element::I64)
            }
            Factor::Select(reprs) => {
                let [condition, then, otherwise] = reprs.map(|repr| self.operand(repr));
                condition.equals(0).select(otherwise, then)
            }
            Factor::Broadcast(parts) => {
                let sizes = parts.into_iter().map(|part| self.operand(part));
                sizes.fold(self.like(1), |size, other| size.equals(1).select(other, size))
            }
        }
    }
}
