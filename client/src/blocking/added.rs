//! The block lists that the user has subscribed to by a command, and not in the config.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use oblique_blocklist::Purpose;
use oblique_service::Failure;
use oblique_upstream::{Scheme, ServerUrl};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::list::{LoadedList, Origin};
use super::{Blocking, Group};
use crate::config::{Config, ListSource};

#[derive(Default)]
pub(crate) struct AddedLists {
    entries: Mutex<Vec<Added>>,
    /// The same lists, as queries read them.
    group: ArcSwap<Group>,
}

struct Added {
    url: String,
    list: Arc<LoadedList>,
    /// Dropping it stops the list's downloads.
    presence: watch::Sender<()>,
}

/// A list, and a receiver that fails once the list has been removed.
pub(crate) type Watched = (Arc<LoadedList>, watch::Receiver<()>);

impl AddedLists {
    /// Reads the list's copy, if it has one. The caller keeps it fresh.
    pub(crate) fn add(
        &self,
        url: &str,
        blocking: &Blocking,
        config: &Config,
    ) -> Result<Watched, Failure> {
        // A path would let the page read this machine's files.
        let parsed = url.parse::<ServerUrl>().ok().filter(|_| url.contains("://"));
        let parsed = parsed.filter(|url| matches!(url.scheme, Scheme::Https | Scheme::Http));
        let source = ListSource::Url(
            parsed.ok_or_else(|| Failure::new("a list's URL must start with https://"))?,
        );
        let mut entries = self.entries.lock();
        if entries.iter().any(|added| added.list.source == source) {
            return Err(Failure::new("that list has been added already"));
        }
        if entries.len() >= MAX_LISTS {
            return Err(Failure::new(format_args!("{MAX_LISTS} lists have been added already")));
        }
        let room = blocking.room.clone();
        let list =
            Arc::new(LoadedList::load(source, Purpose::Block, Origin::Command, config, room)?);
        let (presence, watching) = watch::channel(());
        entries.push(Added { url: url.to_owned(), list: list.clone(), presence });
        self.publish(&entries);
        Ok((list, watching))
    }

    /// Removes the list that has this URL or this short name, and its copy.
    pub(crate) fn remove(&self, list: &str) -> Result<(), Failure> {
        let mut entries = self.entries.lock();
        let is_meant = |added: &Added| added.url == list || added.list.source.to_string() == list;
        let index = entries.iter().position(is_meant);
        let added =
            entries.remove(index.ok_or_else(|| Failure::new("no command has added that list"))?);
        self.publish(&entries);
        for extension in ["txt", "json"] {
            // There may be no copy yet.
            let _ = std::fs::remove_file(added.list.path.with_extension(extension));
        }
        Ok(())
    }

    pub(crate) fn group(&self) -> Guard<Arc<Group>> {
        self.group.load()
    }

    pub(crate) fn watched(&self) -> Vec<Watched> {
        self.entries
            .lock()
            .iter()
            .map(|added| (added.list.clone(), added.presence.subscribe()))
            .collect()
    }

    pub(super) fn urls(&self) -> Vec<String> {
        self.entries.lock().iter().map(|added| added.url.clone()).collect()
    }

    fn publish(&self, entries: &[Added]) {
        let lists: Vec<_> = entries.iter().map(|added| added.list.clone()).collect();
        self.group.store(Group::common(&lists).into());
    }
}

const MAX_LISTS: usize = 16;
