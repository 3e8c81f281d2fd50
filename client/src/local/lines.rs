//! Reads a list line by line, so that a file of a million names is never in memory whole.

use std::io::{self, Read};

/// Calls `each` with every line's number and trimmed text. UTF-16 with a byte-order mark, and
/// every kind of line ending, are understood.
pub(super) fn for_each(mut source: impl Read, mut each: impl FnMut(usize, &str)) -> io::Result<()> {
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let mut chunk = vec![0; CHUNK];
    let mut text = String::with_capacity(4 * CHUNK + MAX_LINE);
    let mut number = 0;
    let mut after_return = false;
    loop {
        let length = source.read(&mut chunk)?;
        let _ = decoder.decode_to_string(&chunk[..length], &mut text, length == 0);
        let mut rest = text.as_str();
        while let Some(end) = rest.find(['\r', '\n']) {
            let is_return = rest.as_bytes()[end] == b'\r';
            if is_return || end > 0 || !after_return {
                number += 1;
                each(number, trim(&rest[..end]));
            }
            after_return = is_return;
            rest = &rest[end + 1..];
        }
        if length == 0 {
            each(number + 1, trim(rest));
            return Ok(());
        }
        if rest.len() > MAX_LINE {
            let cause = format!("line {} is over {MAX_LINE} bytes long", number + 1);
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        text.drain(..text.len() - rest.len());
    }
}

/// Files joined with `cat` have byte-order marks in the middle; pasted ones, zero-width spaces.
fn trim(line: &str) -> &str {
    line.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\x1a'))
}

const CHUNK: usize = 16 * 1024;
const MAX_LINE: usize = 64 * 1024;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn lines_survive_any_ending_encoding_and_chunking(
            lines in prop::collection::vec("[a-zé]{1,5}", 1..8),
            ending in prop::sample::select(vec!["\n", "\r\n", "\r"]),
            wide: bool,
            cut: prop::sample::Index,
        ) {
            let text = format!("\u{feff}{}", lines.join(ending));
            let bytes = match wide {
                true => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                false => text.into_bytes(),
            };
            let (head, tail) = bytes.split_at(cut.index(bytes.len()));
            let mut read = Vec::new();
            for_each(head.chain(tail), |number, line| read.push((number, line.to_owned()))).unwrap();
            prop_assert_eq!(read, (1..).zip(lines).collect::<Vec<_>>());
        }
    }
}
