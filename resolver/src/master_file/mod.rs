//! Reads master files (RFC 1035, section 5): zones, root hints and trust anchors.
//!
//! The `domain` crate reads each type's data. Its own file reader is not used, because it lacks
//! what real files have, such as TTLs with units, and does not give the line of a record.

mod data;
mod entries;
mod error;

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use domain::base::iana::Class;
use oblique_wire::{Name, RecordType};

use entries::{Entries, Entry, unescape};
pub(crate) use error::Fault;
use error::MAX_INCLUDES;
pub use error::MasterFileError;

/// One record of a master file.
#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) owner: Name,
    pub(crate) rtype: RecordType,
    pub(crate) ttl: u32,
    /// In wire form, without compression.
    pub(crate) data: Vec<u8>,
}

/// Where a record was written.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) file: &'a Path,
    pub(crate) line: usize,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

/// What a relative name means before the file has given an `$ORIGIN` or a SOA record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WithoutOrigin {
    Refuse,
    UseRoot,
}

pub(crate) fn read_text(file: &Path) -> Result<String, MasterFileError> {
    oblique_service::read_text(file).map_err(|error| MasterFileError::Unreadable(error.to_string()))
}

/// The records of a file that is no zone, such as root hints.
pub(crate) fn read_loose(file: &Path) -> Result<Vec<Record>, MasterFileError> {
    let mut records = Vec::new();
    parse(&read_text(file)?, file, WithoutOrigin::UseRoot, &mut |record, _| {
        records.push(record);
        Ok(())
    })?;
    Ok(records)
}

/// Hands each record of `text` to `take`. Files that it includes are found beside `file`.
pub(crate) fn parse(
    text: &str,
    file: &Path,
    without_origin: WithoutOrigin,
    take: &mut dyn FnMut(Record, Place<'_>) -> Result<(), Fault>,
) -> Result<(), MasterFileError> {
    Reader::new(without_origin).read(text, file, take)
}

/// The same for a stranger's text, which errors call `name`.
pub(crate) fn parse_download(
    text: &str,
    name: &str,
    take: &mut dyn FnMut(Record, Place<'_>) -> Result<(), Fault>,
) -> Result<(), MasterFileError> {
    let mut reader = Reader { may_include: false, ..Reader::new(WithoutOrigin::UseRoot) };
    reader.read(text, Path::new(name), take)
}

struct Reader {
    without_origin: WithoutOrigin,
    may_include: bool,
    origin: Option<Name>,
    default_ttl: Option<u32>,
    /// The owner and TTL of the last record, which the next may leave out.
    last: Option<(Name, u32)>,
    includes: usize,
}

struct Include {
    file: PathBuf,
    text: String,
    origin: Option<Name>,
}

impl Reader {
    fn new(without_origin: WithoutOrigin) -> Self {
        let (origin, default_ttl, last) = (None, None, None);
        Self { without_origin, may_include: true, origin, default_ttl, last, includes: 0 }
    }

    fn read(
        &mut self,
        text: &str,
        file: &Path,
        take: &mut dyn FnMut(Record, Place<'_>) -> Result<(), Fault>,
    ) -> Result<(), MasterFileError> {
        for (line, entry) in Entries::new(text) {
            let locate = |fault: Fault| fault.at(file, line);
            let entry = entry.map_err(locate)?;
            if !entry.words[0].starts_with('$') {
                let record = self.record(&entry).map_err(locate)?;
                take(record, Place { file, line }).map_err(locate)?;
            } else if let Some(include) = self.directive(&entry.words, file).map_err(locate)? {
                let outer_origin = std::mem::replace(&mut self.origin, include.origin);
                self.read(&include.text, &include.file, take)?;
                self.origin = outer_origin;
            }
        }
        Ok(())
    }

    fn directive(&mut self, words: &[String], file: &Path) -> Result<Option<Include>, Fault> {
        match (words[0].to_ascii_uppercase().as_str(), &words[1..]) {
            ("$ORIGIN", [name]) => {
                // A first origin can be relative to nothing but the root.
                self.origin.get_or_insert_with(Name::root);
                self.origin = Some(self.name(name)?);
            }
            ("$TTL", [ttl]) => self.default_ttl = Some(parse_ttl(ttl)?),
            ("$INCLUDE", [path]) => return self.include(file, path, self.origin.clone()).map(Some),
            ("$INCLUDE", [path, origin]) => {
                return self.include(file, path, Some(self.name(origin)?)).map(Some);
            }
            _ => return Err(Fault::Directive(words.join(" "))),
        }
        Ok(None)
    }

    fn include(
        &mut self,
        outer: &Path,
        path: &str,
        origin: Option<Name>,
    ) -> Result<Include, Fault> {
        if !self.may_include {
            return Err(Fault::IncludeInDownload);
        }
        self.includes += 1;
        if self.includes > MAX_INCLUDES {
            return Err(Fault::Includes);
        }
        let file = outer.with_file_name("").join(&*String::from_utf8_lossy(&unescape(path)?));
        let text = read_text(&file).map_err(|error| Fault::Include(error.to_string()))?;
        Ok(Include { file, text, origin })
    }

    fn record(&mut self, entry: &Entry) -> Result<Record, Fault> {
        let (owner, words) = match &self.last {
            _ if !entry.is_indented => (self.name(&entry.words[0])?, &entry.words[1..]),
            Some((last_owner, _)) => (last_owner.clone(), &entry.words[..]),
            None => return Err(Fault::NoOwner),
        };
        let (ttl, rtype, words) = split_ttl_and_type(words).map_err(|fault| match fault {
            Fault::Type(word) if entry.is_indented && word == entry.words[0] => {
                Fault::Indented(word)
            }
            fault => fault,
        })?;
        if rtype == RecordType::SOA {
            self.origin.get_or_insert_with(|| owner.clone());
        }
        let data = data::parse(rtype, words, &self.origin()?)?;
        let last_ttl = self.last.as_ref().map(|(_, ttl)| *ttl);
        let ttl = ttl.or(self.default_ttl).or(last_ttl).unwrap_or(DEFAULT_TTL);
        self.last = Some((owner.clone(), ttl));
        Ok(Record { owner, rtype, ttl, data })
    }

    fn origin(&self) -> Result<Name, Fault> {
        let root = (self.without_origin == WithoutOrigin::UseRoot).then(Name::root);
        self.origin.clone().or(root).ok_or(Fault::NoOrigin)
    }

    /// Reads an owner or an origin, which may be relative.
    fn name(&self, word: &str) -> Result<Name, Fault> {
        if word == "@" {
            return self.origin();
        }
        // Unlike host names, these may hold any byte, so `Name`'s own parser is too strict.
        let bad = || Fault::Name(word.to_owned());
        let parsed = domain::base::Name::<Vec<u8>>::from_str(word).map_err(|_| bad())?;
        let name = Name::from_wire(parsed.as_slice()).map_err(|_| bad())?;
        if is_absolute(word) {
            return Ok(name);
        }
        name.replace_suffix(&Name::root(), &self.origin()?).ok_or_else(bad)
    }
}

/// Reads the TTL and class, which are optional and come in either order, and then the type.
/// Returns the words of the data too.
fn split_ttl_and_type(mut words: &[String]) -> Result<(Option<u32>, RecordType, &[String]), Fault> {
    let mut ttl = None;
    while let Some((word, rest)) = words.split_first() {
        words = rest;
        if ttl.is_none() && word.starts_with(|c: char| c.is_ascii_digit()) {
            ttl = Some(parse_ttl(word)?);
            continue;
        }
        match (Class::from_str(word), RecordType::from_str(word)) {
            (Ok(Class::IN), _) => {}
            (Ok(_), _) => return Err(Fault::Class(word.clone())),
            (_, Ok(rtype)) if rtype.is_data() => return Ok((ttl, rtype, words)),
            _ => return Err(Fault::Type(word.clone())),
        }
    }
    Err(Fault::NoType)
}

fn parse_ttl(word: &str) -> Result<u32, Fault> {
    data::seconds(word).ok_or_else(|| Fault::Ttl(word.to_owned()))
}

/// Whether `word` ends in a dot that is not escaped.
fn is_absolute(word: &str) -> bool {
    let Some(rest) = word.strip_suffix('.') else { return false };
    let backslashes = rest.bytes().rev().take_while(|byte| *byte == b'\\').count();
    backslashes.is_multiple_of(2)
}

const DEFAULT_TTL: u32 = 3_600;
