//! Draining: the daemon goes on serving, but is not ready, and asks its connections to leave.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::LazyLock;

use oblique_server::Server;
use oblique_service::metrics::{IntGauge, gauge};
use oblique_service::{Failure, FileError, Status, files, state_dir};
use serde::Serialize;

use crate::ctl::{Place, Reply};
use crate::life::stopping;

pub(crate) struct Drain {
    server: Server,
    /// This empty file exists while the operator's drain lasts, so that a crash does not end it.
    marker: Result<PathBuf, Failure>,
    is_ordered: Cell<bool>,
    is_stopping: Cell<bool>,
}

impl Drain {
    /// Takes up the drain that the last process was in, unless that was stopped.
    pub(crate) fn resume(server: &Server, place: Place<'_>) -> Self {
        let name = format!("{}-drained", place.role);
        let marker = state_dir(place.state_dir).map(|folder| folder.join(name));
        let (is_ordered, is_stopping) = Default::default();
        let drain = Self { server: server.clone(), marker, is_ordered, is_stopping };
        drain.set(drain.marker.as_ref().is_ok_and(|marker| marker.exists()));
        drain
    }

    /// Carries out `drain` or `drain --end`.
    pub(crate) async fn order(&self, is_ordered: bool) -> Result<Reply, Failure> {
        if self.is_stopping.get() {
            return Err(stopping());
        }
        self.set(is_ordered);
        let mut text = if is_ordered { DRAINING } else { "no longer draining" }.to_owned();
        tracing::info!("{text}");
        let marker = self.marker.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || mark(marker, is_ordered)).await? {
            text += &format!("\nwarning: a crash would undo this: {error}");
        }
        Ok(Reply::new(text, Draining { draining: is_ordered }))
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.is_ordered.get()
    }

    pub(crate) fn set(&self, is_ordered: bool) {
        self.is_ordered.set(is_ordered);
        let is_draining = is_ordered || self.is_stopping.get();
        self.server.set_draining(is_draining);
        IS_DRAINING.set(is_draining.into());
    }

    pub(crate) fn begin_for_stop(&self) {
        self.is_stopping.set(true);
        self.set(self.is_ordered());
    }

    /// A daemon that is stopped and started again is meant to serve.
    pub(crate) fn end_with_process(&self) {
        self.is_stopping.set(true);
        if self.is_ordered()
            && let Err(error) = mark(self.marker.clone(), false)
        {
            tracing::warn!(%error, "the next start will be drained too");
        }
    }

    pub(crate) fn report(&self, status: &mut Status) {
        if self.is_stopping.get() {
            status.not_ready(stopping());
        } else if self.is_ordered() {
            status.not_ready(DRAINING);
        }
    }
}

fn mark(marker: Result<PathBuf, Failure>, is_drained: bool) -> Result<(), Failure> {
    match (marker, is_drained) {
        (marker, true) => Ok(files::write_secret(&marker?, "")?),
        (Ok(marker), false) if marker.exists() => {
            Ok(std::fs::remove_file(&marker).map_err(FileError::at(&marker))?)
        }
        (_, false) => Ok(()),
    }
}

#[derive(Serialize)]
struct Draining {
    draining: bool,
}

static IS_DRAINING: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("oblique_draining", "Whether the daemon is being drained."));

const DRAINING: &str = "draining, until `oblique ctl drain --end`";
