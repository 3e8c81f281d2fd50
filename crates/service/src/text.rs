//! Text as people save and type it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{FileError, Lines};

/// Reads a text file of at most 256 MiB as [`Lines`] does, and ends its lines with `\n`.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let file = File::open(path).map_err(FileError::at(path))?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE + 1).read_to_end(&mut bytes).map_err(FileError::at(path))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(FileError::TooLarge(path.to_owned()));
    }

    let mut text = String::with_capacity(bytes.len());
    for line in Lines::with_max_length(&bytes[..], usize::MAX) {
        let line = line.ok().filter(|line| !line.text.contains('\0'));
        let line = line.ok_or_else(|| FileError::NotText(path.to_owned()))?;
        text.extend([line.text.as_str(), if line.is_ended { "\n" } else { "" }]);
    }
    if text.contains(char::REPLACEMENT_CHARACTER) {
        tracing::warn!(file = %path.display(), "some characters are not UTF-8, and were replaced");
    }
    Ok(text)
}

/// Returns a count and its noun, such as `1 rule`, `2 days` or `3 queries`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    match noun.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u'])) {
        _ if count == "1" => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}s"),
    }
}

/// Returns the candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase().replace('_', "-");
    let score = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    let best = candidates.into_iter().max_by(|a, b| score(a).total_cmp(&score(b)))?;
    (score(best) > 0.7).then_some(best)
}

/// Makes a stranger's words safe for a terminal or a log line: it drops control characters, and
/// keeps at most 200 of the others.
pub fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(200).collect()
}

const MAX_FILE: u64 = 256 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String, FileError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_text(file.path())
    }

    #[test]
    fn byte_order_marks_and_line_endings_change_nothing() {
        let wide: Vec<u8> = "\u{feff}é\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [&wide[..], "\u{feff}é\rb".as_bytes(), "é\nb".as_bytes()] {
            assert_eq!(read(bytes).unwrap(), "é\nb");
        }
    }

    #[test]
    fn other_encodings_are_not_guessed() {
        assert_eq!(read(b"# caf\xe9\nb").unwrap(), "# caf\u{fffd}\nb");
        assert!(matches!(read(b"a\0b\0"), Err(FileError::NotText(_))));
    }

    #[test]
    fn a_text_file_over_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE + 1).unwrap();
        assert!(matches!(read_text(file.path()), Err(FileError::TooLarge(_))));
    }
}
