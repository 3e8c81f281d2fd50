//! Replacing a process without a gap.
//!
//! The old process starts a [`Successor`], which knows it as its [`Predecessor`].
//!
//! 1. The successor inherits the listening sockets, a channel, and a relay for QUIC packets.
//! 2. It copies the state over the channel with a [`Handover`](crate::Handover), and sets up its
//!    listeners, but reads from none.
//! 3. It reports that it is [`Ready`], or why it has failed.
//! 4. The predecessor replies with its terms, and from then on only the successor takes new work.
//!
//! If the channel closes before step 4, the successor exits, and no client has met it. The two may
//! be different releases, so whatever passes between them may gain fields, but must lose none.

mod predecessor;
mod successor;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use predecessor::Predecessor;
pub use successor::Successor;

/// A successor's report that it can serve.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ready {
    /// Its process id.
    pub pid: u32,
    /// The inherited UDP sockets that its config does not name, and that it will never read.
    pub unread: Vec<SocketAddr>,
}

/// The last line that a successor sends.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Report {
    Ready(Ready),
    Failed(String),
}

/// Returns the path by which this program was started. Its links are not followed, so that an
/// upgrade sees where they point by then. Call it at the start, before the file is replaced.
pub fn program_path() -> PathBuf {
    let running = std::env::current_exe().unwrap_or_default();
    let name = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&search_path).filter(|_| name.components().count() == 1);
    let is_running = |path: &Path| path.canonicalize().ok() == running.canonicalize().ok();
    let found = folders
        .map(|folder| folder.join(&name))
        .chain([name.clone()])
        .find(|path| is_running(path));
    found.and_then(|path| std::path::absolute(path).ok()).unwrap_or(running)
}

/// The variable holds a word, and then the inherited descriptors. An upgrade passes it from one
/// release to the next, so neither its name nor its form may change.
const INHERITANCE: &str = "OBLIQUE_BEQUEST";
/// This word makes the program start itself again and exit. The successor is then a child of the
/// service manager, which does not wait at a stop for a main process that is someone else's child.
const DETACH: &str = "detach";
const DETACHED: &str = "detached";
