//! Text as people save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use crate::{Context, Failure};

/// Reads a file of at most 256 MiB in UTF-8, UTF-16 or Windows-1252, with any line ending.
pub fn read_text(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .context(path.display())?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(Failure::new("the file is over 256 MiB").within(path.display()));
    }
    decode(&bytes).context(path.display())
}

fn decode(bytes: &[u8]) -> Result<String, Failure> {
    let encoding: &Encoding = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    // A byte-order mark overrides the guess.
    let (text, _, _) = encoding.decode(bytes);
    if text.contains('\0') {
        return Err(Failure::new("this is not a text file; save it as UTF-8"));
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    Ok(text.replace(['\u{feff}', '\u{200b}', '\x1a'], "").replace('\u{a0}', " "))
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase().replace('_', "-");
    let score = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    let best = candidates.into_iter().max_by(|a, b| score(a).total_cmp(&score(b)))?;
    (score(best) > 0.7).then_some(best)
}

/// A stranger's words made safe for a terminal or a log line: no control characters, and at most
/// 200 of the others.
pub fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(200).collect()
}

const MAX_FILE: u64 = 256 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_alike() {
        let wide: Vec<u8> = "\u{feff}é\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [&wide[..], "\u{feff}é\rb".as_bytes(), b"\xe9\nb"] {
            assert_eq!(decode(bytes).unwrap(), "é\nb");
        }
        assert!(decode(b"a\0b\0").is_err());
    }
}
