//! Reads MLIR as IREE prints it, with an operation on each line and its regions indented below.

use anyhow::{Context, Result, ensure};

/// Stands in the name of each value of a body, until that is written out.
pub const LOCAL: &str = "@";

/// One line, with its locations taken out, since those hold names that users have chosen.
#[derive(Clone)]
pub struct Line<'a> {
    pub indent: usize,
    pub code: String,
    /// That of the operation which ends here, with a space in front, or nothing.
    pub location: &'a str,
}

/// The start of an operation.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    /// Such as `%4`, also if there are several results.
    pub result: &'a str,
    pub name: &'a str,
    /// What follows the name.
    pub text: &'a str,
}

/// An integer or a floating-point type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Element<'a> {
    pub name: &'a str,
    pub bits: i64,
}

pub struct TensorType<'a> {
    /// `None` stands for a size that only the run will tell.
    pub sizes: Vec<Option<i64>>,
    pub element: Element<'a>,
}

/// What lies between `start` and the next `end`.
pub fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "%_.$-#".contains(letter) || LOCAL.contains(letter)
}

/// The values that a piece of text names.
pub fn values(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it| !is_in_name(it)).filter(|word| word.starts_with('%'))
}

/// Without the number of the result.
pub fn definition(value: &str) -> &str {
    value.split_once('#').map_or(value, |(definition, _)| definition)
}

/// The text with `prefix` in front of the name of each value that `is_chosen`.
pub fn rename(text: &str, prefix: &str, is_chosen: impl Fn(&str) -> bool) -> String {
    let rename = |piece: &str| match values(piece).next() {
        Some(value) if is_chosen(definition(value)) => format!("%{prefix}{}", &piece[1..]),
        _ => piece.to_owned(),
    };
    text.split_inclusive(|it| !is_in_name(it)).map(rename).collect()
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Self {
        let (text, mut code, mut location) = (line.trim(), String::new(), "");
        // Where the location that is being passed starts, and its open brackets.
        let (mut start, mut depth, mut is_quoted, mut is_escaped) = (None, 0, false, false);
        for (at, letter) in text.char_indices() {
            if !is_quoted && start.is_none() && text[at..].starts_with(" loc(") {
                start = Some(at);
            }
            let is_plain = !is_quoted;
            is_quoted ^= letter == '"' && !is_escaped;
            is_escaped = letter == '\\' && !is_escaped;
            match (start, letter) {
                (None, _) => (_, location) = (code.push(letter), ""),
                (Some(_), '(') if is_plain => depth += 1,
                (Some(first), ')') if is_plain && depth == 1 => {
                    (start, depth, location) = (None, 0, &text[first..=at]);
                }
                (Some(_), ')') if is_plain => depth -= 1,
                _ => {}
            }
        }
        Self { indent: line.len() - line.trim_start().len(), code, location }
    }

    pub fn operation(&self) -> Operation<'_> {
        let assigned = self.code.split_once(" = ").filter(|_| self.code.starts_with('%'));
        let (result, rest) = assigned.unwrap_or(("", &self.code));
        let (name, text) = rest.split_at(rest.find([' ', '(']).unwrap_or(rest.len()));
        let result = result.split_once(':').map_or(result, |(result, _)| result);
        Operation { result, name, text: text.trim_start() }
    }
}

/// The lines of each operation of a block.
pub fn operations<'a, 'l>(block: &'a [Line<'l>]) -> impl Iterator<Item = &'a [Line<'l>]> {
    let depth = block.first().map_or(0, |line| line.indent);
    block.chunk_by(move |_, next| next.indent > depth || next.code.starts_with(['}', '^', ':']))
}

impl<'a> Operation<'a> {
    /// The items between `start` and the next `end`.
    pub fn list(&self, start: &str, end: char) -> Result<Vec<&'a str>> {
        let list = between(self.text, start, end).with_context(|| format!("no `{start}`"))?;
        Ok(list.split_terminator(", ").collect())
    }

    /// Those in `ins(...)`, or in `outs(...)`.
    pub fn operands(&self, kind: &str) -> Vec<&'a str> {
        between(self.text, &format!("{kind}("), ':').into_iter().flat_map(values).collect()
    }
}

impl<'a> Element<'a> {
    pub const I32: Self = Self { name: "i32", bits: 32 };

    pub fn parse(name: &'a str) -> Result<Self> {
        let bits = match name {
            "f16" | "bf16" => Some(16),
            "f32" => Some(32),
            "f64" => Some(64),
            _ => name.strip_prefix('i').and_then(|bits| bits.parse().ok()),
        };
        let bits = bits.filter(|bits| [1, 8, 16, 32, 64].contains(bits));
        Ok(Self { name, bits: bits.with_context(|| format!("the type {name}"))? })
    }

    pub fn is_float(self) -> bool {
        !self.name.starts_with('i')
    }

    /// In memory.
    pub fn bytes(self) -> Result<i64> {
        ensure!(self.bits >= 8, "{} in memory", self.name);
        Ok(self.bits / 8)
    }

    /// A small whole number, as a constant of this type.
    pub fn constant(self, number: &str) -> String {
        format!(
            "arith.constant {number}{} : {}",
            if self.is_float() { ".0" } else { "" },
            self.name
        )
    }
}

impl<'a> TensorType<'a> {
    /// The last that a piece of text names.
    pub fn last_in(text: &'a str) -> Result<Self> {
        let shape = text.rsplit_once("tensor<").and_then(|(_, rest)| rest.split_once('>'));
        let (shape, _) = shape.context("no tensor")?;
        let (sizes, element) = shape.rsplit_once('x').unwrap_or(("", shape));
        let size = |size: &str| match size {
            "?" => Ok(None),
            _ => match size.parse::<i32>() {
                Ok(size @ 1..) => Ok(Some(size.into())),
                _ => Err(anyhow::anyhow!("the size {size}")),
            },
        };
        let sizes = sizes.split_terminator('x').map(size).collect::<Result<_>>()?;
        Ok(Self { sizes, element: Element::parse(element)? })
    }
}
