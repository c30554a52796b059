//! Puts together the text of one call of the device's `printf`. None of it is trusted.

use std::ffi::{CString, c_int};

use muon::print::{PAIR, TEXT, WORD};

/// For a width or a precision.
const MAX_FIELD: i32 = 1024;
/// What can stand between a % and its letter.
const MODIFIERS: &[u8] = b"-+ #0123456789.*hljzt";

#[derive(Clone, Copy)]
enum Argument<'a> {
    Word(u32),
    Pair(u64),
    Text(&'a [u8]),
}

struct Arguments<'a>(&'a [u8]);

impl<'a> Arguments<'a> {
    /// Up to its zero, or to where the message was cut.
    fn text(&mut self) -> &'a [u8] {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        self.0 = self.0.get(text.len() + 1..).unwrap_or_default();
        text
    }

    fn next(&mut self) -> Option<Argument<'a>> {
        Some(match *self.0.split_off_first()? {
            WORD => Argument::Word(u32::from_le_bytes(*self.0.split_off(..4)?.first_chunk()?)),
            PAIR => Argument::Pair(u64::from_le_bytes(*self.0.split_off(..8)?.first_chunk()?)),
            TEXT => Argument::Text(self.text()),
            _ => return None,
        })
    }
}

/// A conversion that makes no sense, or that lacks its argument, stays as it is written.
pub fn message(bytes: &[u8]) -> Vec<u8> {
    let (mut arguments, mut text) = (Arguments(bytes), Vec::new());
    let mut format = arguments.text();
    while let Some(start) = format.iter().position(|&byte| byte == b'%') {
        let modifiers =
            format[start + 1..].iter().take_while(|byte| MODIFIERS.contains(byte)).count();
        let Some((done, rest)) = format.split_at_checked(start + modifiers + 2) else { break };
        let (literal, conversion) = done.split_at(start);
        text.extend(literal);
        text.extend(convert(&conversion[1..], &mut arguments).as_deref().unwrap_or(conversion));
        format = rest;
    }
    text.extend(format);
    text
}

/// Takes the digits or the `*` at the start of `spec`.
fn number(spec: &mut &[u8], arguments: &mut Arguments) -> Option<i32> {
    if let Some(rest) = spec.strip_prefix(b"*") {
        *spec = rest;
        let Argument::Word(word) = arguments.next()? else { return None };
        return Some(word.cast_signed().clamp(-MAX_FIELD, MAX_FIELD));
    }
    let digits = take_while(spec, b"0123456789").iter().map(|digit| i32::from(digit - b'0'));
    Some(digits.fold(0, |number, digit| MAX_FIELD.min(10 * number + digit)))
}

fn take_while<'a>(spec: &mut &'a [u8], wanted: &[u8]) -> &'a [u8] {
    let count = spec.iter().take_while(|byte| wanted.contains(byte)).count();
    spec.split_off(..count).unwrap_or_default()
}

fn convert(spec: &[u8], arguments: &mut Arguments) -> Option<Vec<u8>> {
    let (&letter, mut spec) = spec.split_last()?;
    let mut flags = take_while(&mut spec, b"-+ #0").to_vec();
    let width = number(&mut spec, arguments)?;
    let has_precision = !take_while(&mut spec, b".").is_empty();
    let precision = if has_precision { number(&mut spec, arguments)? } else { -1 };
    let unused_bits = match spec {
        b"hh" => 56,
        b"h" => 48,
        _ => 32,
    };
    let argument = match letter {
        b'%' => return Some(vec![letter]),
        _ if b"diouxXcpsaAeEfFgG".contains(&letter) => arguments.next()?,
        _ => return None,
    };

    let pad = |text: &[u8]| {
        let spaces = vec![b' '; (width.unsigned_abs() as usize).saturating_sub(text.len())];
        if width < 0 || flags.contains(&b'-') {
            [text, &spaces].concat()
        } else {
            [&spaces, text].concat()
        }
    };
    let value = match (letter, argument) {
        (b's', Argument::Text(text)) => return Some(pad(text)),
        (b'c', Argument::Word(word)) => return Some(pad(&[word as u8])),
        (b'p', Argument::Word(word)) => return Some(pad(format!("{word:#x}").as_bytes())),
        (b'd' | b'i', Argument::Word(word)) => {
            Value::Integer(i64::from(word) << unused_bits >> unused_bits)
        }
        (b'o' | b'u' | b'x' | b'X', Argument::Word(word)) => {
            Value::Integer((u64::from(word) << unused_bits >> unused_bits).cast_signed())
        }
        (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', Argument::Pair(pair)) => {
            Value::Integer(pair.cast_signed())
        }
        (b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G', Argument::Pair(pair)) => {
            Value::Double(f64::from_bits(pair))
        }
        _ => return None,
    };
    // C leaves this flag undefined for decimal integers.
    flags.retain(|&flag| flag != b'#' || !b"diu".contains(&letter));
    // SAFETY: the flags are among printf's, and the letter has just been matched with the value.
    unsafe { format_number(&flags, [width, precision], letter, value) }
}

enum Value {
    Integer(i64),
    Double(f64),
}

/// # Safety
///
/// `flags` must be flags of `printf`, and `letter` a conversion for this kind of value.
unsafe fn format_number(
    flags: &[u8],
    [width, precision]: [c_int; 2],
    letter: u8,
    value: Value,
) -> Option<Vec<u8>> {
    let length: &[u8] = if matches!(value, Value::Integer(_)) { b"ll" } else { b"" };
    let format = CString::new([b"%", flags, b"*.*", length, &[letter]].concat()).ok()?;
    // Enough for the digits of the largest double, and a precision.
    let mut text = vec![0_u8; 2 * MAX_FIELD as usize];
    let (into, size, format) = (text.as_mut_ptr().cast(), text.len(), format.as_ptr());
    // SAFETY: the format takes just these arguments, and the size is that of the buffer.
    let written = unsafe {
        match value {
            Value::Integer(value) => libc::snprintf(into, size, format, width, precision, value),
            Value::Double(value) => libc::snprintf(into, size, format, width, precision, value),
        }
    };
    text.truncate(written.try_into().ok()?);
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::message;

    #[test]
    fn what_does_not_fit_its_arguments_stays_as_it_is() {
        let word = |format: &str| [format.as_bytes(), b"\0w\x07\0\0\0"].concat();
        for (bytes, text) in [
            (word("%s|%d"), "%s|%d"),
            (word("%n|%d"), "%n|7"),
            (word("%f"), "%f"),
            (word("%d%"), "7%"),
            (word("%*d"), "%*d"),
            (word("%d %ll"), "7 %ll"),
            (b"%d\0w\x07".into(), "%d"),
            (b"a%s\0tcut".into(), "acut"),
        ] {
            assert_eq!(String::from_utf8(message(&bytes)).unwrap(), text);
        }
        assert_eq!(message(&word("%99999999999d")).len(), 1024);
    }
}
