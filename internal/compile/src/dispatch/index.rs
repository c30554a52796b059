//! Sizes, indices and addresses, as polynomials.
//!
//! A product costs the chip 34 cycles, and in this form many cancel. For one, a flat index that has
//! been split into a row and a column gives the flat index again as the address in a dense matrix.

use std::collections::BTreeMap;
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Sub};

/// The number of an `i32` value. Those of outer scopes are lower.
pub type Variable = usize;

/// The factor of each product of variables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Index(BTreeMap<Vec<Variable>, i64>);

impl Index {
    pub fn variable(variable: Variable) -> Self {
        Self([(vec![variable], 1)].into())
    }

    pub fn known(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    pub fn is(&self, number: i64) -> bool {
        self.known() == Some(number)
    }

    /// The greatest power of two, up to `most`, of which it is surely a multiple.
    pub fn alignment(&self, most: i64) -> i64 {
        1 << self.0.values().fold(most, |bits, factor| bits | factor).trailing_zeros()
    }

    /// If each term allows it.
    pub fn divided_by(&self, divisor: i64) -> Option<Self> {
        let divide = |(term, factor): (&Vec<_>, &i64)| {
            (factor % divisor == 0).then(|| (term.clone(), factor / divisor))
        };
        self.0.iter().map(divide).collect::<Option<_>>().map(Self)
    }

    /// Those of outer scopes first, so that loops can leave their sum out. The constant comes last,
    /// to become the offset of an access.
    pub fn terms(&self) -> Vec<(&[Variable], i64)> {
        let mut terms = Vec::from_iter(self.0.iter().map(|(term, &factor)| (&term[..], factor)));
        terms.sort_by_key(|(term, _)| term.last().copied().unwrap_or(Variable::MAX));
        terms
    }

    fn add_term(&mut self, term: Vec<Variable>, factor: i64) {
        let sum = self.0.remove(&term).unwrap_or(0).wrapping_add(factor);
        self.0.extend((sum != 0).then_some((term, sum)));
    }
}

impl From<i64> for Index {
    fn from(number: i64) -> Self {
        Self((number != 0).then_some((Vec::new(), number)).into_iter().collect())
    }
}

impl From<&Index> for Index {
    fn from(index: &Index) -> Self {
        index.clone()
    }
}

impl<T: Into<Index>> Add<T> for &Index {
    type Output = Index;

    fn add(self, other: T) -> Index {
        let mut sum = self.clone();
        other.into().0.into_iter().for_each(|(term, factor)| sum.add_term(term, factor));
        sum
    }
}

impl<T: Into<Index>> Sub<T> for &Index {
    type Output = Index;

    fn sub(self, other: T) -> Index {
        self.add((&other.into()).mul(-1))
    }
}

impl<T: Into<Index>> Mul<T> for &Index {
    type Output = Index;

    fn mul(self, other: T) -> Index {
        let (other, mut product) = (other.into(), Index::default());
        for (own_term, own_factor) in &self.0 {
            for (term, factor) in &other.0 {
                let mut term = [&own_term[..], term].concat();
                term.sort_unstable();
                product.add_term(term, own_factor.wrapping_mul(*factor));
            }
        }
        product
    }
}

impl<T: Into<Index>> Sum<T> for Index {
    fn sum<I: Iterator<Item = T>>(terms: I) -> Self {
        terms.fold(0.into(), |sum, term| &sum + term)
    }
}

impl<T: Into<Index>> Product<T> for Index {
    fn product<I: Iterator<Item = T>>(factors: I) -> Self {
        factors.fold(1.into(), |product, factor| &product * factor)
    }
}

pub fn dot(left: &[Index], right: &[Index]) -> Index {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}
