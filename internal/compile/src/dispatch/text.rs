//! Reads as much of a function's MLIR as IREE prints on the first line of each operation.

/// An operation at the top level of a function.
pub struct Operation<'a> {
    /// Such as `%4`, also if there are several results.
    pub result: &'a str,
    pub name: &'a str,
    /// What follows the name, without the location.
    pub text: &'a str,
    /// Its other lines, which are those of its regions.
    pub body: &'a [&'a str],
}

pub struct Function<'a>(pub Vec<Operation<'a>>);

/// A tensor's or a buffer's. `None` stands for a number that only the run will tell.
pub struct Type {
    pub sizes: Vec<Option<u64>>,
    /// In elements, if they are stated.
    pub strides: Option<Vec<Option<u64>>>,
    pub element_bytes: u64,
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// What lies between `start` and the next `end`.
pub fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn numbers(list: &str) -> Vec<Option<u64>> {
    list.split_terminator(',').map(|number| number.trim().parse().ok()).collect()
}

/// The values that a piece of text names.
pub fn values(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |it: char| it.is_ascii_alphanumeric() || "%_.$-#".contains(it);
    text.split(move |it| !is_part(it)).filter(|word| word.starts_with('%'))
}

impl<'a> Function<'a> {
    /// `lines` start with `func.func`.
    pub fn parse(lines: &'a [&'a str]) -> Option<Self> {
        let (head, rest) = lines.split_first()?;
        let (depth, inside) =
            (indent(rest.first()?), rest.iter().position(|it| indent(it) <= indent(head))?);
        let continues =
            |line: &str| indent(line) > depth || line.trim_start().starts_with(['}', '^', ':']);
        let operation = |lines: &'a [&'a str]| {
            let line = lines[0].trim();
            let line = line.split_once(" loc(").map_or(line, |(line, _)| line);
            let (result, line) =
                line.split_once(" = ").filter(|_| line.starts_with('%')).unwrap_or(("", line));
            let (name, text) = line.split_once(' ').unwrap_or((line, ""));
            let result = result.split_once(':').map_or(result, |(result, _)| result);
            Operation { result, name, text, body: &lines[1..] }
        };
        Some(Self(rest[..inside].chunk_by(|_, next| continues(next)).map(operation).collect()))
    }

    /// The operation that gives a value, and which of its results that is.
    pub fn source(&self, value: &str) -> Option<(&Operation<'a>, usize)> {
        let (result, index) = value.split_once('#').unwrap_or((value, "0"));
        self.0.iter().find(|it| it.result == result).zip(index.parse().ok())
    }
}

impl<'a> Operation<'a> {
    /// The list in `KEY = [...]`, if all of it is known.
    pub fn list(&self, key: &str) -> Option<Vec<u64>> {
        numbers(between(self.text, &format!("{key} = ["), ']')?).into_iter().collect()
    }

    /// The first list, such as the offsets of a view.
    pub fn first_list(&self) -> Option<Vec<Option<u64>>> {
        between(self.text, "[", ']').map(numbers)
    }

    /// Those in `ins(...)`, or in `outs(...)`.
    pub fn operands(&self, kind: &str) -> Vec<&'a str> {
        between(self.text, &format!("{kind}("), ':').into_iter().flat_map(values).collect()
    }

    /// For each operand of a `linalg.generic`, the loop that each of its indices is, if it is one.
    pub fn loops(&self) -> Option<Vec<Vec<Option<usize>>>> {
        let maps = between(self.text, "indexing_maps = [", ']')?.split("affine_map<").skip(1);
        let indices = |map: &str| {
            let list = map.split_once("-> (")?.1.rsplit_once(")>")?.0.split_terminator(", ");
            Some(list.map(|index| index.strip_prefix('d')?.parse().ok()).collect())
        };
        maps.map(indices).collect()
    }
}

impl Type {
    /// That of the last buffer that a piece of text names.
    pub fn last_buffer(text: &str) -> Option<Self> {
        let text = text.rsplit_once("memref<")?.1;
        let shape = text.split([',', '>']).next()?;
        let (sizes, element) = shape.rsplit_once('x').unwrap_or(("", shape));
        let bits: u64 =
            element.trim_start_matches(|it: char| it.is_ascii_lowercase()).parse().ok()?;
        Some(Self {
            sizes: sizes.split_terminator('x').map(|size| size.parse().ok()).collect(),
            strides: between(text, "strided<[", ']').map(numbers),
            element_bytes: bits.is_multiple_of(8).then_some(bits / 8)?,
        })
    }
}
