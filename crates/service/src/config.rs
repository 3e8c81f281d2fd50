//! Strict TOML: errors give the file, the line and the nearest right key.

use std::cell::RefCell;
use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::de::{DeTable, DeValue};

use crate::{FileError, Size, Span, nearest, read_text};

/// Why a config file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The file cannot be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// A line is not TOML, or has a wrong key or value.
    #[error("{}:{line}: {message}", .path.display())]
    #[expect(missing_docs, reason = "the message shows what each field is")]
    Invalid { path: PathBuf, line: usize, message: String },
}

/// Reads the config file at `path`.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, ConfigError> {
    parse(&read_text(path)?, path)
}

/// Reads `text` as if it were the file at `path`.
pub fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T, ConfigError> {
    parse_over("", text, path)
}

/// The same, for a program whose defaults differ from a library's. `defaults` gives them in TOML.
pub fn parse_over<T: DeserializeOwned>(
    defaults: &str,
    text: &str,
    path: &Path,
) -> Result<T, ConfigError> {
    FOLDER.set(path.with_file_name(""));
    let parsed = DeTable::parse(text).and_then(|mut table| {
        fill_in(table.get_mut(), DeTable::parse(defaults)?.into_inner());
        T::deserialize(table.into_deserializer())
    });
    FOLDER.take();
    parsed.map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start.min(text.len()));
        let index = text.as_bytes()[..offset].iter().filter(|byte| **byte == b'\n').count();
        let mut message = reword(error.message());
        if text.lines().nth(index).is_some_and(|line| line.contains(['“', '”', '‘', '’'])) {
            message.push_str("; the line has curly quotes, which must be straight");
        }
        ConfigError::Invalid { path: path.to_owned(), line: index + 1, message }
    })
}

fn fill_in<'a>(table: &mut DeTable<'a>, defaults: DeTable<'a>) {
    for (key, default) in defaults {
        let given = table.entry(key).or_insert(default.clone());
        if let (DeValue::Table(given), DeValue::Table(default)) =
            (given.get_mut(), default.into_inner())
        {
            fill_in(given, default);
        }
    }
}

/// Puts serde's message into TOML's terms, and suggests the nearest right word if there is one.
fn reword(message: &str) -> String {
    let message = message
        .trim()
        .replacen("unknown field", "unknown key", 1)
        .replacen("missing field", "missing key", 1)
        .replacen("unknown variant", "unknown value", 1);
    // The message quotes the wrong word first, and then each word that was expected.
    let mut quoted = message.split('`').skip(1).step_by(2);
    let wrong = quoted.next().filter(|_| message.starts_with("unknown"));
    let right = wrong.and_then(|wrong| nearest(wrong, quoted));
    match (right, message.split_once(", expected")) {
        (Some(right), Some((start, _))) => format!("{start}; did you mean `{right}`?"),
        _ => message,
    }
}

/// A path that, in a config file, starts at that file's folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigPath(pub PathBuf);

impl Deref for ConfigPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl<'de> Deserialize<'de> for ConfigPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let path = String::deserialize(deserializer)?;
        Ok(Self(FOLDER.with_borrow(|folder| folder.join(path.trim()))))
    }
}

/// Reads a [`ConfigPath`] into a plain path, or into an `Option` of one.
pub fn path<'de, D: Deserializer<'de>, T: From<PathBuf>>(deserializer: D) -> Result<T, D::Error> {
    ConfigPath::deserialize(deserializer).map(|path| path.0.into())
}

/// Reads one or many of them.
pub fn paths<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    Ok(one_or_many::<D, ConfigPath>(deserializer)?.into_iter().map(|path| path.0).collect())
}

/// Reads a string through `FromStr`, without the spaces around it.
pub fn parsed<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    String::deserialize(deserializer)?.trim().parse().map_err(de::Error::custom)
}

/// Reads a list, or one string as a list of one.
pub fn one_or_many<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    struct Visitor<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string or a list of strings")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(text.trim().into_deserializer())?])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::new();
            while let Some(text) = list.next_element::<String>()? {
                items.push(T::deserialize(text.trim().into_deserializer())?);
            }
            Ok(items)
        }
    }
    deserializer.deserialize_any(Visitor(PhantomData))
}

/// Reads a duration with its unit, such as `"10s"`.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Span::deserialize(deserializer).map(|span| span.0)
}

/// Reads a size with its unit, such as `"64MiB"`.
pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Size::deserialize(deserializer).map(|size| size.0)
}

/// Lets a flag override a setting in the config.
pub fn replace_if_given<T: Clone>(setting: &mut Option<T>, flag: &Option<T>) {
    if flag.is_some() {
        setting.clone_from(flag);
    }
}

/// Lets a flag that may be repeated override a list in the config.
pub fn replace_unless_empty<T: Clone>(setting: &mut Vec<T>, flag: &[T]) {
    if !flag.is_empty() {
        *setting = flag.to_vec();
    }
}

thread_local! {
    /// The folder of the file being read. Serde has no way to hand context to a field.
    static FOLDER: RefCell<PathBuf> = const { RefCell::new(PathBuf::new()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, Deserialize)]
    #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
    struct Sample {
        idle_timeout: Span,
        #[serde(deserialize_with = "one_or_many")]
        zones: Vec<ConfigPath>,
    }

    fn error(text: &str) -> String {
        parse::<Sample>(text, Path::new("etc/a.toml")).unwrap_err().to_string()
    }

    #[test]
    fn errors_give_file_line_and_remedy() {
        assert_eq!(
            error("\nidle_timout = '1s'"),
            "etc/a.toml:2: unknown key `idle_timout`; did you mean `idle-timeout`?"
        );
        assert!(error("idle-timeout = 5").contains("such as \"10s\""));
        assert!(error("idle-timeout = “5s”").contains("curly quotes"));
    }

    #[test]
    fn paths_start_at_the_file() {
        let sample: Sample = parse("zones = ' z '", Path::new("etc/a.toml")).unwrap();
        assert_eq!(sample.zones, [ConfigPath("etc/z".into())]);
    }
}
