//! The one reader of text, as people save and type it.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use zeroize::Zeroizing;

/// Reads a stream line by line, so that a list of a million names is never in memory whole.
///
/// `BufRead::lines` does not serve, because it has no limit on a line's length and does not end a
/// line at a lone carriage return.
pub struct Lines<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    max_length: usize,
    line: Vec<u8>,
    number: u64,
    /// The last line ended with a carriage return, which a line feed may follow.
    is_after_return: bool,
}

/// One line, without its ending and without invisible characters.
#[derive(Clone)]
pub struct Line {
    /// The first line is 1.
    pub number: u64,
    /// Blanks at either end are kept, since some formats give them a meaning.
    pub text: String,
    /// Only the last line can lack an ending.
    pub is_ended: bool,
}

/// Why a line could not be read.
#[derive(Debug, thiserror::Error)]
pub enum LineError {
    /// The stream failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The line with this number is over the limit.
    #[error("line {0} is over 64 KiB long")]
    TooLong(u64),
    /// The first line holds zero bytes, as UTF-16 without a byte-order mark does.
    #[error("this is not a text file; save it as UTF-8")]
    NotText,
}

impl<'a> Lines<'a> {
    /// Reads lines of at most 64 KiB.
    pub fn new(stream: impl Read + 'a) -> Self {
        Self::with_max_length(stream, 64 << 10)
    }

    pub(crate) fn with_max_length(stream: impl Read + 'a, max_length: usize) -> Self {
        let reader = BufReader::new(Box::new(decoded(stream)) as Box<dyn Read>);
        Self { reader, max_length, line: Vec::new(), number: 0, is_after_return: false }
    }

    fn read_line(&mut self) -> Result<Option<Line>, LineError> {
        if self.is_after_return && self.reader.fill_buf()?.starts_with(b"\n") {
            self.reader.consume(1);
        }
        self.number += 1;
        self.line.clear();
        let is_ended = loop {
            let buffer = self.reader.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            self.line.extend_from_slice(&buffer[..length]);
            if self.number == 1 && buffer[..length].contains(&0) {
                return Err(LineError::NotText);
            }
            if self.line.len() > self.max_length {
                return Err(LineError::TooLong(self.number));
            }
            self.is_after_return = buffer.get(length) == Some(&b'\r');
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() || length == 0 {
                break end.is_some();
            }
        };
        let mut text = str::from_utf8(&self.line).map_err(io::Error::other)?.to_owned();
        if !text.is_ascii() || text.contains(CTRL_Z) {
            text = text.replace(INVISIBLE, "").replace(NO_BREAK_SPACE, " ");
        }
        Ok((is_ended || !text.is_empty()).then_some(Line { number: self.number, text, is_ended }))
    }
}

impl Iterator for Lines<'_> {
    type Item = Result<Line, LineError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_line().transpose()
    }
}

/// Gives `stream` as valid UTF-8, with no byte-order mark at its start.
///
/// The stream is UTF-8, or UTF-16 if its byte-order mark says so. Any other byte becomes U+FFFD,
/// which is harmless in a comment and shows in the error about a value that holds it.
pub(crate) fn decoded(stream: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build_with_buffer(stream, Zeroizing::new([0; 4096]))
        .expect("the buffer holds a character")
}

const CTRL_Z: char = '\x1a';
/// Editors, web pages and `cat` leave these behind: a byte-order mark, a zero-width space and
/// Ctrl-Z.
const INVISIBLE: [char; 3] = ['\u{feff}', '\u{200b}', CTRL_Z];
const NO_BREAK_SPACE: char = '\u{a0}';

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_line_over_64_kib_is_an_error() {
        let text = |length| format!("a\n{}\n", "b".repeat(length));
        assert!(Lines::new(text(65_536).as_bytes()).all(|line| line.is_ok()));
        let error = Lines::new(text(65_537).as_bytes()).find_map(Result::err).unwrap();
        assert_eq!(error.to_string(), "line 2 is over 64 KiB long");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(53), ..Default::default() })]

        #[test]
        fn lines_survive_any_ending_encoding_and_chunking(
            lines in prop::collection::vec("[a-zé]{1,5}", 1..8),
            ending in prop::sample::select(vec!["\n", "\r\n", "\r", "\u{200b}\n\u{feff}"]),
            is_utf16: bool,
            cut: prop::sample::Index,
        ) {
            let text = format!("\u{feff}{}", lines.join(ending));
            let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let bytes = if is_utf16 { utf16 } else { text.into_bytes() };
            let (head, tail) = bytes.split_at(cut.index(bytes.len()));
            let read = Lines::new(head.chain(tail)).flatten().map(|line| (line.number, line.text));
            prop_assert_eq!(read.collect::<Vec<_>>(), (1..).zip(lines).collect::<Vec<_>>());
        }
    }
}
