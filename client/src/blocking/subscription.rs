//! Keeps a list that comes from a URL fresh, and keeps its last good copy when a download is bad.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use oblique_download::{
    DownloadError, Downloaded, Downloader, Flaw, HostResolver, Route, Shape, Validators,
};
use oblique_service::files::{self, Draft, FormatError, Stored};
use oblique_service::{FileError, LineError, unix_time};
use oblique_upstream::{Error, ServerUrl, TlsOptions};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::time::sleep;

use super::list::{Contents, LoadedList};
use crate::config::ListSource;
use crate::skipped_lines::SkippedLines;

pub(crate) struct Subscription {
    list: Arc<LoadedList>,
    url: ServerUrl,
    tls: TlsOptions,
}

/// What is stored beside the copy of a list.
#[derive(Default, Deserialize, Serialize)]
struct Record {
    /// When the host last gave or confirmed the copy, in Unix seconds.
    checked_at: u64,
    validators: Validators,
    /// When the copy was written, which tells it from any other. Release 2a40050 left this out.
    modified: Option<SystemTime>,
}

impl Stored for Record {}

#[derive(Debug, thiserror::Error)]
enum RefreshError {
    #[error(transparent)]
    Download(#[from] DownloadError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Line(#[from] LineError),
    #[error("the download {0}")]
    Flawed(Flaw),
    #[error("the download {flaw}; if that is right, delete {}", copy.display())]
    Shrunk { flaw: Flaw, copy: PathBuf },
}

impl Subscription {
    /// Returns `None` for a list that is a file.
    pub(crate) fn of(list: &Arc<LoadedList>, tls: &TlsOptions) -> Option<Self> {
        let ListSource::Url(url) = &list.source else { return None };
        Some(Self { list: list.clone(), url: url.clone(), tls: tls.clone() })
    }

    /// Returns the copy and the record of each of `lists` that is downloaded.
    pub(crate) fn files(lists: &[Arc<LoadedList>]) -> impl Iterator<Item = PathBuf> {
        let downloaded = lists.iter().filter(|list| matches!(list.source, ListSource::Url(_)));
        downloaded.flat_map(|list| [list.path.clone(), list.path.with_extension("json")])
    }

    /// Returns whether `path` is such a file, in a format that this release knows.
    pub(crate) fn is_known_file(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"names-"))
            && load_record(path).is_ok()
    }

    /// `network` changes whenever the machine may have moved.
    pub(crate) async fn keep_fresh(
        self,
        resolver: Arc<dyn HostResolver>,
        interval: Duration,
        network: Arc<AtomicU64>,
    ) {
        let mut downloaded_on = None;
        let interval = interval.max(MIN_RETRY);
        let mut retry = MIN_RETRY;
        loop {
            let outcome = match self.record().await {
                Ok(mut record) => {
                    // The wall clock is read often, because the machine may sleep.
                    let age = Duration::from_secs(unix_time().abs_diff(record.checked_at));
                    if age < interval {
                        sleep((interval - age).min(CLOCK_CHECK)).await;
                        continue;
                    }
                    // The host may have made the ETag for this stub alone, so it stays on the
                    // network that it came to. That is unknown for one from an earlier run.
                    let here = Some(network.load(Relaxed));
                    if downloaded_on != here {
                        record.validators = Validators::default();
                    }
                    self.refresh(&*resolver, record).await.inspect(|()| downloaded_on = here)
                }
                Err(error) => Err(error),
            };
            let Err(error) = outcome else {
                retry = MIN_RETRY;
                sleep(MIN_RETRY).await;
                continue;
            };
            self.list.report(error.to_string());
            // Failing to connect costs the host nothing, and is usual just after a start.
            let is_offline = matches!(
                error,
                RefreshError::Download(DownloadError::Transport(
                    Error::Lookup(_) | Error::Tunnel(_)
                ))
            );
            let max_retry = if is_offline { MAX_OFFLINE_RETRY } else { MAX_RETRY };
            sleep(retry.min(max_retry).min(interval)).await;
            retry = MAX_RETRY.min(2 * retry);
        }
    }

    /// Downloads and judges the list as a refresh would, but keeps nothing. Returns its rules.
    pub(crate) async fn try_download(&self, resolver: &dyn HostResolver) -> Result<usize, String> {
        let checked = async {
            let file = NamedTempFile::new()?;
            self.download(resolver, &Validators::default(), file.as_file()).await?;
            Ok(judge(&self.list, file.path())?.rules.len())
        };
        checked.await.map_err(|error: RefreshError| error.to_string())
    }

    async fn refresh(&self, resolver: &dyn HostResolver, old: Record) -> Result<(), RefreshError> {
        files::create_private_folder(&self.list.path.with_file_name(""))?;
        let draft = Draft::of(&self.list.path)?;
        let downloaded = self.download(resolver, &old.validators, draft.file()).await?;

        // Reading a million lines and writing to flash take seconds, and queries must not wait.
        let list = self.list.clone();
        let installing = tokio::task::spawn_blocking(move || {
            let (validators, modified) = match downloaded {
                Downloaded::Unchanged => (old.validators, old.modified),
                Downloaded::New(validators) => (validators, install(&list, draft)?),
            };
            list.clear_problem();
            let record = Record { checked_at: unix_time(), validators, modified };
            Ok(files::store(&list.path.with_extension("json"), &record)?)
        });
        installing.await.map_err(io::Error::from)?
    }

    async fn download(
        &self,
        resolver: &dyn HostResolver,
        known: &Validators,
        file: &File,
    ) -> Result<Downloaded, DownloadError> {
        let mut file = tokio::fs::File::from_std(file.try_clone()?);
        let downloader = Downloader { route: Route::Own(resolver), tls: &self.tls };
        downloader.download(&self.url, known, &mut file).await
    }

    /// Returns the record of the contents that are in force. If there is none, it returns an empty
    /// one, which is overdue and has no ETag.
    async fn record(&self) -> Result<Record, RefreshError> {
        let record = load_record(&self.list.path)?;
        let on_disk = self.list.path.metadata().and_then(|copy| copy.modified()).ok();
        if on_disk.is_none() || record.modified.is_some_and(|known| Some(known) != on_disk) {
            return Ok(Record::default());
        }
        // A download that began before a reload or an upgrade has replaced the copy.
        if record.modified.is_some() && self.list.contents().modified != on_disk {
            let list = self.list.clone();
            let reading = move || list.read_current(false).map(|contents| list.replace(contents));
            // A copy that cannot be read is downloaded afresh.
            let _ = tokio::task::spawn_blocking(reading).await;
        }
        let in_force = self.list.contents();
        Ok(match record.modified {
            _ if in_force.rules.is_empty() || in_force.modified != on_disk => Record::default(),
            None => Record { checked_at: record.checked_at, ..Record::default() },
            Some(_) => record,
        })
    }
}

/// A damaged record guards nothing, and costs one download to replace.
fn load_record(copy: &Path) -> Result<Record, FileError> {
    match files::load(&copy.with_extension("json")) {
        Err(FileError::Format(_, FormatError::Damaged(_))) => Ok(Record::default()),
        loaded => loaded.map(Option::unwrap_or_default),
    }
}

/// Returns when the new copy was written.
fn install(list: &LoadedList, download: Draft) -> Result<Option<SystemTime>, RefreshError> {
    let contents = judge(list, download.path())?;
    download.commit(files::SECRET)?;
    let modified = contents.modified;
    let (entries, skipped) = (contents.rules.len(), contents.skipped);
    list.replace(contents);
    tracing::info!(list = %list.source, entries, skipped, "downloaded a list");
    Ok(modified)
}

/// Reads a download, and refuses it if it is not a whole list.
fn judge(list: &LoadedList, download: &Path) -> Result<Contents, RefreshError> {
    let contents = list.read(download, &mut SkippedLines::new(String::new(), false))?;
    if contents.is_html {
        return Err(RefreshError::Flawed(Flaw::Html));
    }
    if contents.rules.is_empty() {
        return Err(RefreshError::Flawed(Flaw::Empty));
    }
    let old = if list.path.exists() { list.contents().shape() } else { Shape::default() };
    match contents.shape().may_replace(old) {
        Ok(()) => Ok(contents),
        Err(flaw @ Flaw::Shrunk { .. }) => {
            Err(RefreshError::Shrunk { flaw, copy: list.path.clone() })
        }
        Err(flaw) => Err(RefreshError::Flawed(flaw)),
    }
}

const CLOCK_CHECK: Duration = Duration::from_secs(60);
const MIN_RETRY: Duration = Duration::from_secs(1);
const MAX_OFFLINE_RETRY: Duration = Duration::from_secs(60);
const MAX_RETRY: Duration = Duration::from_secs(3600);
