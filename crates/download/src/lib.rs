//! What the stub's block lists and the target's zones share, since both come from a stranger.
//!
//! Read [`Downloader`] first. A [`Shape`] then says whether a download may replace the last good
//! copy, and [`keep_only`] removes the copies that are no longer needed.

mod copies;
mod downloader;
mod shape;

pub use copies::{keep_only, short_hash};
pub use downloader::{DownloadError, Downloaded, Downloader, HostResolver, Route, Validators};
pub use shape::{Ending, Flaw, Shape};
