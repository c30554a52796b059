//! Reads entry points from MLIR text. A module compiled from ONNX does not record their types.

use std::fmt;

use crate::mlir::OPTIONAL;

/// An entry point. Tensor types are written as `iree-run-module` takes them, such as `1x?xf32`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Function {
    /// What `--function` takes.
    pub name: String,
    /// The types of its arguments.
    pub inputs: Vec<String>,
    /// Those of more arguments, which a call may leave out.
    pub optional_inputs: Vec<String>,
    /// The types of its results.
    pub outputs: Vec<String>,
}

impl fmt::Display for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let optional = self.optional_inputs.iter().map(|input| format!("[{input}]"));
        let inputs = Vec::from_iter(self.inputs.iter().cloned().chain(optional));
        let (inputs, outputs) = (inputs.join(", "), self.outputs.join(", "));
        write!(formatter, "{}({inputs}) -> ({outputs})", self.name)
    }
}

/// The public functions of the outermost module.
pub fn functions(mlir: &[u8]) -> Vec<Function> {
    let text = String::from_utf8_lossy(mlir);
    let mut found = Vec::new();
    let (mut rest, mut depth) = (&*text, 0usize);
    while let Some(word) = token(&mut rest) {
        match word {
            "{" => depth += 1,
            "}" => depth = depth.saturating_sub(1),
            "func.func" | "util.func" => found.extend(function(&mut rest).map(|f| (depth, f))),
            _ => {}
        }
    }
    // Deeper ones are the insides of executables.
    let outermost = found.iter().map(|(depth, _)| *depth).min();
    found.into_iter().filter(|(depth, _)| Some(*depth) == outermost).map(|(_, f)| f).collect()
}

/// Takes a word, a string, an arrow or one other character.
fn token<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let mut text = rest.trim_start();
    while text.starts_with("//") {
        text = text.split_once(['\n', '\r'])?.1.trim_start();
    }
    let is_word = |c: char| c.is_alphanumeric() || "_.$?%@!#".contains(c);
    let length = match text.chars().next()? {
        '"' => {
            let mut escaped = false;
            let is_end = |byte| {
                !std::mem::replace(&mut escaped, false) && {
                    escaped = byte == b'\\';
                    byte == b'"'
                }
            };
            text.bytes().skip(1).position(is_end)? + 2
        }
        '-' if text.starts_with("->") => 2,
        first if is_word(first) => text.find(|c| !is_word(c)).unwrap_or(text.len()),
        other => other.len_utf8(),
    };
    let word;
    (word, *rest) = text.split_at(length);
    Some(word)
}

fn take(rest: &mut &str, wanted: &str) -> bool {
    let mut ahead = *rest;
    let found = token(&mut ahead) == Some(wanted);
    if found {
        *rest = ahead;
    }
    found
}

/// Parses what follows `func.func`, unless the function is private.
fn function(rest: &mut &str) -> Option<Function> {
    take(rest, "public");
    let name = match token(rest)?.strip_prefix('@')? {
        "" => token(rest)?.trim_matches('"'),
        name => name,
    };
    let [inputs, optional_inputs] = take(rest, "(").then(|| types(rest))??;
    let outputs = match take(rest, "->") {
        false => Vec::new(),
        true if take(rest, "(") => types(rest)?.concat(),
        true => vec![one_type(rest)?],
    };
    Some(Function { name: name.to_owned(), inputs, optional_inputs, outputs })
}

/// The types up to a closing parenthesis, without names, attributes and locations. The optional ones
/// are apart.
fn types(rest: &mut &str) -> Option<[Vec<String>; 2]> {
    let mut types = [Vec::new(), Vec::new()];
    while !take(rest, ")") {
        if token(&mut &**rest)?.starts_with('%') {
            while token(rest)? != ":" {}
        }
        let own = one_type(rest)?;
        let attributes = if take(rest, "{") { enclosed(rest)? } else { String::new() };
        let stated = |name: &str| one_type(&mut attributes.rsplit_once(&format!("{name}="))?.1);
        match stated(OPTIONAL) {
            Some(optional) => types[1].push(optional),
            None => types[0].push(stated("iree.abi.encoding").unwrap_or(own)),
        }
        if take(rest, "loc") && take(rest, "(") {
            enclosed(rest)?;
        }
        take(rest, ",");
    }
    Some(types)
}

fn one_type(rest: &mut &str) -> Option<String> {
    let name = token(rest)?;
    if !take(rest, "<") {
        return Some(name.to_owned());
    }
    let inside = enclosed(rest)?;
    let torch = inside.strip_prefix('[').and_then(|inside| inside.split_once("],"));
    Some(match (name, torch) {
        ("tensor", _) => inside,
        ("!torch.vtensor", Some((shape, element))) => {
            // IREE's integers have no sign.
            let element = element.trim_start_matches(['s', 'u']);
            let sizes = shape.split(',').filter(|size| !size.is_empty());
            sizes.chain([element]).collect::<Vec<_>>().join("x")
        }
        _ => format!("{name}<{inside}>"),
    })
}

/// Takes everything up to the bracket that closes one just taken.
fn enclosed(rest: &mut &str) -> Option<String> {
    let (mut inside, mut depth) = (String::new(), 0usize);
    loop {
        let word = token(rest)?;
        match word {
            "(" | "[" | "{" | "<" => depth += 1,
            ")" | "]" | "}" | ">" if depth == 0 => return Some(inside),
            ")" | "]" | "}" | ">" => depth -= 1,
            _ => {}
        }
        inside += word;
    }
}

#[cfg(test)]
mod tests {
    const MLIR: &str = r#"
        // func.func @commented() {
        module attributes {note = "func.func @quoted() \" {"} {
          flow.executable private @e { builtin.module { func.func @inner() { return } } }
          func.func private @helper(%a: i32) -> i32
          func.func @"é b"(%arg0: !torch.vtensor<[1,?],si64>, %arg1: !torch.vtensor<[],f32>)
              -> !torch.vtensor<[?,384],f32> attributes {torch.onnx_meta.opset_version = 17} { }
          util.func public @two(%a : tensor<4x?xf32> {m = affine_map<(d) -> (d)>} loc("x":1:2),
                                %b: !hal.buffer_view) -> (i32 {n = "y"}, tensor<2xcomplex<f32>>) { }
          func.func @ours(%0: tensor<2xi8> {iree.abi.name = "a", iree.abi.encoding = tensor<2xui8>},
                          %1: !hal.buffer_view {radiance.optional = tensor<f32>}) { }
          func.func @nothing() { }
        }"#;

    fn signatures(mlir: &[u8]) -> Vec<String> {
        super::functions(mlir).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn only_public_outer_functions_are_listed() {
        let expected = [
            "é b(1x?xi64, f32) -> (?x384xf32)",
            "two(4x?xf32, !hal.buffer_view) -> (i32, 2xcomplex<f32>)",
            "ours(2xui8, [f32]) -> ()",
            "nothing() -> ()",
        ];
        assert_eq!(signatures(MLIR.as_bytes()), expected);
    }

    #[test]
    fn text_that_is_cut_short_gives_no_false_entry() {
        for length in 0..MLIR.len() {
            let found = super::functions(&MLIR.as_bytes()[..length]);
            assert!(found.iter().all(|f| !["commented", "quoted", "helper"].contains(&&*f.name)));
        }
    }
}
