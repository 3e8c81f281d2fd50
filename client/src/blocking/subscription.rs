//! Keeps a list that comes from a URL fresh, and keeps its last good copy when a download is bad.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use oblique_service::{FileError, LineError, files, unix_time};
use oblique_upstream::{Error, ServerUrl, TlsOptions};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::time::{sleep, timeout};

use super::download::{DownloadError, Downloaded, Downloader, HostResolver, Validators};
use super::list::{Contents, Ending, LoadedList};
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
    version: u32,
    /// When the host last gave or confirmed the copy, in Unix seconds.
    checked_at: u64,
    validators: Validators,
}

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
    #[error("the download is an HTML page")]
    Html,
    #[error("the download holds no rules")]
    Empty,
    #[error("the download seems to be cut off in the middle of a line")]
    CutOff,
    #[error("the download has {new} rules, down from {old}; if that is right, delete {}", copy.display())]
    Shrunk { old: usize, new: usize, copy: PathBuf },
}

impl Subscription {
    /// Returns `None` for a list that is a file.
    pub(crate) fn of(list: &Arc<LoadedList>, tls: &TlsOptions) -> Option<Self> {
        let ListSource::Url(url) = &list.source else { return None };
        Some(Self { list: list.clone(), url: url.clone(), tls: tls.clone() })
    }

    pub(crate) async fn keep_fresh(self, resolver: Arc<dyn HostResolver>, interval: Duration) {
        let interval = interval.max(MIN_RETRY);
        let mut retry = MIN_RETRY;
        loop {
            // The wall clock is read often, because the machine may sleep.
            let age = Duration::from_secs(unix_time().abs_diff(self.record().checked_at));
            if age < interval {
                sleep((interval - age).min(CLOCK_CHECK)).await;
                continue;
            }
            let Err(error) = self.refresh(&*resolver).await else {
                retry = MIN_RETRY;
                sleep(MIN_RETRY).await;
                continue;
            };
            self.list.report(error.to_string());
            // Failing to connect costs the host nothing, and is usual just after a start.
            let is_offline =
                matches!(error, RefreshError::Download(DownloadError::Transport(Error::Lookup(_))));
            let max_retry = if is_offline { MAX_OFFLINE_RETRY } else { MAX_RETRY };
            sleep(retry.min(max_retry).min(interval)).await;
            retry = MAX_RETRY.min(2 * retry);
        }
    }

    /// Downloads and judges the list as a refresh would, but keeps nothing. Returns its rules.
    pub(crate) async fn try_download(&self, resolver: &dyn HostResolver) -> Result<usize, String> {
        let checked = async {
            let file = NamedTempFile::new()?;
            self.download(resolver, &Validators::default(), &file).await?;
            Ok(judge(&self.list, file.path())?.rules.len())
        };
        checked.await.map_err(|error: RefreshError| error.to_string())
    }

    async fn refresh(&self, resolver: &dyn HostResolver) -> Result<(), RefreshError> {
        let folder = self.list.path.with_file_name("");
        files::create_private_folder(&folder)?;
        let file = NamedTempFile::new_in(&folder)?;
        let known = self.record().validators;
        let downloaded = self.download(resolver, &known, &file).await?;

        // Reading a million lines and writing to flash take seconds, and queries must not wait.
        let list = self.list.clone();
        let installing = tokio::task::spawn_blocking(move || {
            let validators = match downloaded {
                Downloaded::Unchanged if list.contents().modified.is_none() => {
                    return Err(RefreshError::Empty);
                }
                Downloaded::Unchanged => known,
                Downloaded::New(validators) => {
                    install(&list, file)?;
                    validators
                }
            };
            list.clear_problem();
            let record = Record { version: VERSION, checked_at: unix_time(), validators };
            let json = serde_json::to_vec(&record).map_err(io::Error::from)?;
            Ok(files::write_secret(&record_path(&list), json)?)
        });
        installing.await.map_err(io::Error::from)?
    }

    async fn download(
        &self,
        resolver: &dyn HostResolver,
        known: &Validators,
        file: &NamedTempFile,
    ) -> Result<Downloaded, DownloadError> {
        let mut file = tokio::fs::File::from_std(file.reopen()?);
        let downloader = Downloader { resolver, tls: &self.tls };
        let downloading = downloader.download(&self.url, known, &mut file);
        timeout(DOWNLOAD_TIMEOUT, downloading).await.unwrap_or(Err(Error::Timeout.into()))
    }

    /// A record means nothing without the copy that it describes.
    fn record(&self) -> Record {
        if self.list.contents().modified.is_none() || !self.list.path.exists() {
            return Record::default();
        }
        let bytes = std::fs::read(record_path(&self.list)).unwrap_or_default();
        files::from_versioned_json(&bytes, VERSION).unwrap_or_default()
    }
}

fn record_path(list: &LoadedList) -> PathBuf {
    list.path.with_extension("json")
}

fn install(list: &LoadedList, download: NamedTempFile) -> Result<(), RefreshError> {
    let contents = judge(list, download.path())?;
    download.as_file().sync_all()?;
    download.persist(&list.path).map_err(io::Error::from)?;
    let (entries, skipped) = (contents.rules.len(), contents.skipped);
    list.replace(contents);
    tracing::info!(list = %list.source, entries, skipped, "downloaded a list");
    Ok(())
}

/// Reads a download, and refuses it if it is not a whole list.
fn judge(list: &LoadedList, download: &Path) -> Result<Contents, RefreshError> {
    let contents = list.read(download, &mut SkippedLines::new(String::new(), false))?;
    if contents.is_html {
        return Err(RefreshError::Html);
    }
    let new = contents.rules.len();
    if new == 0 {
        return Err(RefreshError::Empty);
    }

    let current = list.contents();
    let old = if list.path.exists() { current.rules.len() } else { 0 };
    let has_lost_newline = contents.ending == Ending::Bare && current.ending == Ending::Newline;
    if contents.ending == Ending::Fragment || has_lost_newline && new < old {
        return Err(RefreshError::CutOff);
    }
    if old >= MIN_RULES_TO_SHRINK && new < old / 2 {
        return Err(RefreshError::Shrunk { old, new, copy: list.path.clone() });
    }
    Ok(contents)
}

const VERSION: u32 = 1;
/// A list of a few names may well lose most of them.
const MIN_RULES_TO_SHRINK: usize = 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const CLOCK_CHECK: Duration = Duration::from_secs(60);
const MIN_RETRY: Duration = Duration::from_secs(1);
const MAX_OFFLINE_RETRY: Duration = Duration::from_secs(60);
const MAX_RETRY: Duration = Duration::from_secs(3600);
