//! Whom a daemon runs as, and where it keeps its state.

use crate::{Context, Failure};

/// The user and group ids of an account in `/etc/passwd`.
pub fn account(name: &str) -> Result<(u32, u32), Failure> {
    let accounts = std::fs::read_to_string("/etc/passwd").context("/etc/passwd")?;
    let ids = accounts.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
        [user, _, uid, gid, ..] if user == name => uid.parse().ok().zip(gid.parse().ok()),
        _ => None,
    });
    ids.ok_or_else(|| Failure::new(format_args!("there is no user {name:?}")))
}

/// Gives up root for good, in every thread.
#[expect(unsafe_code, reason = "only the C library changes the ids of all threads")]
pub fn become_user(name: &str) -> Result<(), Failure> {
    let (uid, gid) = account(name)?;
    if rustix::process::getuid().as_raw() == uid {
        return Ok(());
    }
    // SAFETY: the calls take numbers, and a list that is empty and so never read.
    let failed = unsafe {
        libc::setgroups(0, std::ptr::null()) != 0
            || libc::setgid(gid) != 0
            || libc::setuid(uid) != 0
    };
    if failed {
        Err(std::io::Error::last_os_error()).context(format_args!("becoming {name}"))
    } else {
        Ok(())
    }
}

/// `configured`, or else systemd's folder for us, or else the user's.
pub fn state_dir(configured: Option<&std::path::Path>) -> Result<std::path::PathBuf, Failure> {
    let variable = |name| {
        std::env::var_os(name).filter(|value| !value.is_empty()).map(std::path::PathBuf::from)
    };
    configured
        .map(Into::into)
        .or_else(|| variable("STATE_DIRECTORY"))
        .or_else(|| Some(variable("XDG_STATE_HOME")?.join("oblique")))
        .or_else(|| Some(variable("HOME")?.join(".local/state/oblique")))
        .ok_or_else(|| Failure::usage("there is nowhere to keep state: set state-dir"))
}
