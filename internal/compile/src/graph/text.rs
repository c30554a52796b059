//! The words, strings and brackets of MLIR's text.

use anyhow::{Context, Result, ensure};

pub struct Cursor<'t> {
    whole: &'t str,
    rest: &'t str,
}

impl<'t> Cursor<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { whole: text, rest: text }
    }

    pub fn line(&self) -> usize {
        1 + self.whole[..self.whole.len() - self.rest.len()].matches('\n').count()
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once(['\n', '\r']).unwrap_or_default().1.trim_start();
        }
    }

    pub fn is_done(&mut self) -> bool {
        self.skip_space();
        self.rest.is_empty()
    }

    pub fn starts_with(&mut self, text: &str) -> bool {
        self.skip_space();
        self.rest.starts_with(text)
    }

    /// Passes that text, if it comes next.
    pub fn eat(&mut self, text: &str) -> bool {
        self.skip_space();
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        ensure!(self.eat(text), "it lacks {text:?}");
        Ok(())
    }

    /// An identifier or a number.
    pub fn word(&mut self) -> Result<&'t str> {
        self.skip_space();
        let is_part = |it: char| it.is_ascii_alphanumeric() || "_.$+-".contains(it);
        let (word, rest) =
            self.rest.split_at(self.rest.find(|it| !is_part(it)).unwrap_or(self.rest.len()));
        ensure!(!word.is_empty(), "it lacks a name or a number");
        self.rest = rest;
        Ok(word)
    }

    /// What is between the quotes, with its escapes as they are.
    pub fn raw_string(&mut self) -> Result<&'t str> {
        self.expect("\"")?;
        let mut quotes = self.rest.match_indices('"').map(|(at, _)| self.rest.split_at(at));
        let is_end = |text: &str| text.bytes().rev().take_while(|&it| it == b'\\').count() % 2 == 0;
        let (text, rest) = quotes.find(|(text, _)| is_end(text)).context("a string has no end")?;
        self.rest = &rest[1..];
        Ok(text)
    }

    pub fn string(&mut self) -> Result<Vec<u8>> {
        let (mut rest, mut bytes) = (self.raw_string()?.as_bytes(), Vec::new());
        while !rest.is_empty() {
            let (byte, length) = match *rest {
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'\\' | b'"'), ..] => (byte, 2),
                [b'\\', high, low, ..] => (hex::decode([high, low])?[0], 3),
                _ => (rest[0], 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        Ok(bytes)
    }

    /// A word or a string.
    pub fn name(&mut self) -> Result<String> {
        if self.starts_with("\"") {
            return Ok(String::from_utf8_lossy(&self.string()?).into_owned());
        }
        self.word().map(str::to_owned)
    }

    /// One or more, with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number, in brackets.
    pub fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let items = if self.starts_with(close) { Vec::new() } else { self.separated(item)? };
        self.expect(close).map(|()| items)
    }

    /// `value` gets each key, and reads what follows its equals sign.
    pub fn dictionary(
        &mut self,
        mut value: impl FnMut(&mut Self, String) -> Result<()>,
    ) -> Result<()> {
        let entry = |cursor: &mut Self| {
            let key = cursor.name()?;
            cursor.expect("=").and_then(|()| value(cursor, key))
        };
        self.list("{", "}", entry).map(drop)
    }

    pub fn skip_location(&mut self) -> Result<()> {
        let mut depth = usize::from(self.eat("loc("));
        while depth > 0 {
            self.rest = &self.rest[self.rest.find(['(', ')', '"']).context("it is cut short")?..];
            if self.eat("(") {
                depth += 1;
            } else if self.eat(")") {
                depth -= 1;
            } else {
                self.raw_string()?;
            }
        }
        Ok(())
    }
}
