//! Splits a master file (RFC 1035, section 5.1) into entries of words.

use std::fmt::Write;
use std::iter::Peekable;
use std::str::Chars;

use super::error::Fault;

/// One directive or record, with comments and parentheses gone.
#[derive(Debug)]
pub(super) struct Entry {
    /// Whether the line starts with a blank, and so repeats the last owner.
    pub(super) is_indented: bool,
    /// There is at least one. Quotes and escapes are kept, and every character is ASCII.
    pub(super) words: Vec<String>,
}

/// Yields each entry beside the line on which it starts.
pub(super) struct Entries<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
}

impl<'a> Entries<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { chars: text.chars().peekable(), line: 1 }
    }

    fn advance(&mut self) -> Option<char> {
        self.chars.next().inspect(|next| self.line += usize::from(*next == '\n'))
    }

    /// The words up to the end of the line, or of the parentheses that continue it.
    fn words(&mut self) -> Result<Vec<String>, Fault> {
        let mut words = Vec::new();
        let mut depth = 0usize;
        loop {
            let (word, delimiter) = self.word()?;
            if !word.is_empty() {
                words.push(word);
            }
            match delimiter {
                Some(';') => self.skip_comment(),
                Some('(') => depth += 1,
                Some(')') => depth = depth.checked_sub(1).ok_or(Fault::Parentheses)?,
                Some('\n') | None if depth == 0 => return Ok(words),
                None => return Err(Fault::Parentheses),
                Some(_) => {}
            }
        }
    }

    /// The next word, which may be empty, and the character that ends it.
    fn word(&mut self) -> Result<(String, Option<char>), Fault> {
        let mut word = String::new();
        loop {
            match self.advance() {
                Some('"') => self.quoted(&mut word)?,
                Some('\\') => self.escaped(&mut word)?,
                Some('“' | '”') => return Err(Fault::CurlyQuote),
                Some(c) if !c.is_whitespace() && !matches!(c, ';' | '(' | ')') => {
                    push_ascii(&mut word, c)
                }
                delimiter => return Ok((word, delimiter)),
            }
        }
    }

    fn skip_comment(&mut self) {
        while self.chars.next_if(|c| *c != '\n').is_some() {}
    }

    fn quoted(&mut self, word: &mut String) -> Result<(), Fault> {
        word.push('"');
        loop {
            match self.advance() {
                None | Some('\n') => return Err(Fault::OpenQuote),
                Some('\\') => self.escaped(word)?,
                Some('"') => break,
                Some(c) => push_ascii(word, c),
            }
        }
        word.push('"');
        Ok(())
    }

    fn escaped(&mut self, word: &mut String) -> Result<(), Fault> {
        match self.advance() {
            None | Some('\n') => return Err(Fault::Escape),
            Some(c) if c.is_ascii_graphic() => word.extend(['\\', c]),
            Some(c) => push_ascii(word, c),
        }
        Ok(())
    }
}

impl Iterator for Entries<'_> {
    type Item = (usize, Result<Entry, Fault>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let line = self.line;
            let is_indented = self.chars.peek()?.is_whitespace();
            match self.words() {
                Ok(words) if words.is_empty() => {}
                words => return Some((line, words.map(|words| Entry { is_indented, words }))),
            }
        }
    }
}

/// Appends `c`, or else its UTF-8 bytes as decimal escapes.
fn push_ascii(word: &mut String, c: char) {
    if c.is_ascii_graphic() {
        return word.push(c);
    }
    for byte in c.encode_utf8(&mut [0; 4]).bytes() {
        let _ = write!(word, "\\{byte:03}");
    }
}

/// The bytes that a word stands for, without its quotes and escapes.
pub(super) fn unescape(word: &str) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    let mut rest = word.as_bytes();
    while let Some((&first, tail)) = rest.split_first() {
        rest = tail;
        match (first, tail) {
            (b'"', _) => {}
            (b'\\', [b'0'..=b'9', ..]) => {
                let (digits, tail) = tail.split_at_checked(3).ok_or(Fault::Escape)?;
                let value = str::from_utf8(digits).ok().and_then(|d| d.parse().ok());
                bytes.push(value.ok_or(Fault::Escape)?);
                rest = tail;
            }
            (b'\\', [literal, tail @ ..]) => {
                bytes.push(*literal);
                rest = tail;
            }
            _ => bytes.push(first),
        }
    }
    Ok(bytes)
}
