//! Public lists of servers: Markdown with DNS stamps, signed with minisign, and kept on disk.
//!
//! The host of a list is not trusted. It can withhold a list, but it cannot alter one, serve an
//! older one, or serve one list of the signer's in place of another.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use minisign_verify::{PublicKey, Signature};
use oblique_service::files::{self, Stored};
use oblique_service::{Context, Failure, FileError, Span, state_dir};
use oblique_upstream::{Connection, Connector, Error, HttpConnection, Scheme};
use serde::{Deserialize, Serialize};

use crate::config::{Config, Endpoint, Role, ServerListTable, UrlOrStamp};

/// One `[[list]]` and its file in the state folder.
pub(super) struct ServerList<'a> {
    table: &'a ServerListTable,
    key: PublicKey,
    path: PathBuf,
}

/// A list and its signature. They are stored in one file, so that they are replaced together.
#[derive(Deserialize, Serialize)]
struct SignedList {
    text: String,
    signature: String,
}

impl Stored for SignedList {
    const MODE: u32 = files::PUBLIC;
}

struct Verified {
    text: String,
    /// In Unix seconds, or zero if the signature does not say.
    signed_at: u64,
}

pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) endpoint: Endpoint,
}

#[derive(Debug, thiserror::Error)]
enum ListError {
    #[error(transparent)]
    Download(#[from] Error),
    #[error("it is not UTF-8")]
    NotText,
    #[error("its signature: {0}")]
    Signature(#[from] minisign_verify::Error),
    #[error("it is signed as {found:?}, not as {expected:?}; its host may be cheating")]
    OtherFile { found: String, expected: String },
    #[error("it is older than the copy at hand")]
    Older,
    #[error("it no longer offers any oblivious proxy or target, so the copy at hand is kept")]
    NoLongerOblivious,
}

/// Downloads the lists that are due, and says whether any changed.
pub(crate) async fn refresh(config: &Config) -> Result<bool, Failure> {
    let mut has_changed = false;
    let mut failure = None;
    for table in &config.list {
        match ServerList::new(table, config)?.refresh(config).await.context(&table.url) {
            Ok(is_new) => has_changed |= is_new,
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) if !has_changed => Err(error),
        _ => Ok(has_changed),
    }
}

/// Returns all that each list offers, of which the routes take only a few.
pub(crate) fn offered(config: &Config) -> Result<Vec<Vec<Endpoint>>, Failure> {
    let entries = |table| -> Result<_, Failure> {
        Ok(ServerList::new(table, config)?.endpoints()?.unwrap_or_default())
    };
    config.list.iter().map(entries).collect()
}

/// Returns where the lists of `config` are stored.
pub(crate) fn copies(config: &Config) -> impl Iterator<Item = PathBuf> {
    config.list.iter().filter_map(|table| Some(ServerList::new(table, config).ok()?.path))
}

/// Returns whether `path` is the copy of a list, in a format that this release knows.
pub(crate) fn is_known_copy(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"list-"))
        && files::load_existing::<SignedList>(path).is_ok()
}

impl<'a> ServerList<'a> {
    pub(super) fn new(table: &'a ServerListTable, config: &Config) -> Result<Self, Failure> {
        let url = &table.url;
        if url.scheme != Scheme::Https {
            return Err(Failure::new(format_args!("list {url} must start with https://")));
        }
        let key = PublicKey::from_base64(table.minisign_key.trim()).context("minisign-key")?;
        let name = format!("{}{}", url.authority(), url.path);
        let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
        let file = format!("list-{}.json", &name[name.len().saturating_sub(200)..]);
        Ok(Self { table, key, path: state_dir(config.state_dir.as_deref())?.join(file) })
    }

    /// Returns the wanted endpoints of the stored copy, or `None` if there is no copy yet.
    pub(super) fn endpoints(&self) -> Result<Option<Vec<Endpoint>>, FileError> {
        Ok(self.stored()?.map(|list| self.wanted_in(&list.text)))
    }

    /// Whether its name alone shows that it is meant for an oblivious stub.
    pub(super) fn is_named_oblivious(&self) -> bool {
        let name = self.file_name().to_lowercase();
        name.contains("odoh") || name.contains("oblivious")
    }

    fn wanted_in(&self, text: &str) -> Vec<Endpoint> {
        let filter = &self.table.filter;
        let is_wanted = |entry: &Entry| {
            if self.table.exclude.contains(&entry.name) || !filter.admits(&entry.endpoint) {
                return false;
            }
            if !self.table.include.is_empty() {
                return self.table.include.contains(&entry.name);
            }
            let stamp = entry.endpoint.url.stamp.as_ref();
            stamp.is_some_and(|stamp| stamp.properties.no_logs && stamp.properties.no_filter)
        };
        let named =
            |Entry { name, endpoint }| Endpoint { name: filter.prefix.clone() + &name, ..endpoint };
        entries(text).into_iter().filter(is_wanted).map(named).collect()
    }

    fn offers_oblivious(&self, text: &str) -> bool {
        self.wanted_in(text).iter().any(|endpoint| endpoint.stamped_role() != Some(Role::Server))
    }

    async fn refresh(&self, config: &Config) -> Result<bool, Failure> {
        let max_age = self.table.refresh.unwrap_or(Span::seconds(86_400)).0;
        let old = self.stored()?;
        if old.is_some() && self.age().is_some_and(|age| age < max_age) {
            return Ok(false);
        }
        let connector =
            Connector::new(self.table.url.clone(), config.dialer()?, config.tls_options()?);
        let downloaded = tokio::time::timeout(DOWNLOAD_TIMEOUT, self.download(&connector)).await;
        let downloaded = downloaded.unwrap_or(Err(Error::Timeout.into()))?;
        let new = self.verify(&downloaded)?;
        if let Some(old) = &old {
            self.check_successor(old, &new)?;
        }
        files::store(&self.path, &downloaded)?;
        Ok(old.is_none_or(|old| old.text != new.text))
    }

    fn check_successor(&self, old: &Verified, new: &Verified) -> Result<(), ListError> {
        if old.signed_at > new.signed_at {
            return Err(ListError::Older);
        }
        if self.offers_oblivious(&old.text) && !self.offers_oblivious(&new.text) {
            return Err(ListError::NoLongerOblivious);
        }
        Ok(())
    }

    async fn download(&self, connector: &Connector) -> Result<SignedList, ListError> {
        let url = &self.table.url;
        let (connection, _) = HttpConnection::open(connector).await?;
        let get = async |suffix: &str| {
            let uri = url.uri(&format!("{}{suffix}", url.path_or("/"))).map_err(Error::from)?;
            let request = http::Request::get(uri).body(Bytes::new()).map_err(Error::from)?;
            let response = connection.send(request, MAX_LIST_BYTES).await?;
            if response.status() != StatusCode::OK {
                return Err(Error::Status(response.status().as_u16()).into());
            }
            String::from_utf8(response.into_body().into()).map_err(|_| ListError::NotText)
        };
        Ok(SignedList { text: get("").await?, signature: get(".minisig").await? })
    }

    fn age(&self) -> Option<Duration> {
        self.path.metadata().ok()?.modified().ok()?.elapsed().ok()
    }

    /// A copy that does not verify, as after a change of key, counts as none. One that cannot be
    /// read is an error, since without it the host could serve an older list.
    fn stored(&self) -> Result<Option<Verified>, FileError> {
        Ok(files::load(&self.path)?.and_then(|list| self.verify(&list).ok()))
    }

    fn verify(&self, list: &SignedList) -> Result<Verified, ListError> {
        let signature = Signature::decode(&list.signature)?;
        let allow_legacy = true;
        self.key.verify(list.text.as_bytes(), &signature, allow_legacy)?;

        // minisign writes `timestamp:SECONDS` and `file:NAME` into the comment that it signs.
        let mut words = signature.trusted_comment().split_whitespace();
        let signed_at =
            words.clone().find_map(|word| word.strip_prefix("timestamp:")?.parse().ok());
        if let Some(found) = words.find_map(|word| word.strip_prefix("file:"))
            && found != self.file_name()
        {
            let expected = self.file_name().to_owned();
            return Err(ListError::OtherFile { found: found.to_owned(), expected });
        }
        Ok(Verified { text: list.text.clone(), signed_at: signed_at.unwrap_or(0) })
    }

    fn file_name(&self) -> &str {
        let path = self.table.url.path.split('?').next().unwrap_or_default();
        let last_segment = path.rsplit('/').next().unwrap_or_default();
        self.table.signed_as.as_deref().unwrap_or(last_segment)
    }
}

/// Returns the stamps that can be used. Each stands under a `## NAME` heading and a description.
pub(crate) fn entries(text: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut name = "";
    let mut operator = None;
    for line in text.lines().map(str::trim) {
        if let Some(heading) = line.strip_prefix("## ") {
            name = heading.trim();
            operator = None;
        } else if !line.starts_with("sdns://") {
            operator = operator.or_else(|| operator_in(line));
        } else if let Ok(stamp) = line.parse::<UrlOrStamp>() {
            let endpoint = Endpoint { operator: operator.map(str::to_owned), ..stamp.into() };
            entries.push(Entry { name: name.to_owned(), endpoint });
        }
    }
    entries
}

/// Stamps name no operator, but the public lists' descriptions do.
fn operator_in(description: &str) -> Option<&str> {
    let phrases = ["Maintained by ", "Operated by "];
    let (_, rest) = phrases.iter().find_map(|phrase| description.split_once(phrase))?;
    let end = [". ", ",", " /", " ("].iter().filter_map(|mark| rest.find(mark)).min();
    Some(rest[..end.unwrap_or(rest.len())].trim_end_matches('.'))
}

const MAX_LIST_BYTES: usize = 4 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(30);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_has_the_operator_that_its_description_names() {
        let stamp = "sdns://BQcAAAAAAAAAF29kb2guY2xvdWRmbGFyZS1kbnMuY29tCi9kbnMtcXVlcnk";
        let text = format!(
            "## a\nA relay. Maintained by Ann Lee. See her page.\n{stamp}\n## b\n\nOperated by dns.example.\n\
             {stamp}\nsdns://AQ\n## c\n{stamp}\n## d\nMaintained by bo / Bo Ltd.\n{stamp}"
        );
        let entries = entries(&text);
        let read: Vec<_> = entries
            .iter()
            .map(|entry| (&*entry.name, entry.endpoint.operator.as_deref()))
            .collect();
        assert_eq!(
            read,
            [("a", Some("Ann Lee")), ("b", Some("dns.example")), ("c", None), ("d", Some("bo"))]
        );
    }
}
