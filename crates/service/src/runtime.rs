//! The async runtime, and the descriptors that it may use.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

/// Builds a runtime that runs on the calling thread alone.
pub fn runtime() -> io::Result<Runtime> {
    // By default, a task that another thread has woken would wait behind 31 of the runtime's own.
    Builder::new_current_thread().global_queue_interval(2).enable_all().build()
}

/// Raises the soft limit on open files to the hard one, and returns the limit now in force.
pub fn raise_descriptor_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = crate::platform::highest_descriptor_limit(maximum);
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    crate::process::descriptor_limit()
}
