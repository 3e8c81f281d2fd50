//! Holds today's programs to releases 7fe009c and 2a40050.
//!
//! `stored_files` and `state_files` open what they wrote, and the other modules check what scripts
//! and dashboards rely on. A failure here is a broken promise to users: fix the program, and leave
//! the test and its files as they are. Additions to flags, keys, metrics and JSON never fail a test.

mod command_lines;
mod ctl_output;
mod json_output;
mod metrics;
mod ohttp_keys;
mod state_files;
mod stored_files;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use oblique_testkit::{Site, project};

/// Each has a folder here.
const RELEASES: [&str; 2] = ["7fe009c", "2a40050"];

/// The path of a file under `tests/release`.
fn released(name: &str) -> PathBuf {
    project().join("tests/release").join(name)
}

fn read_released(name: &str) -> String {
    std::fs::read_to_string(released(name)).unwrap()
}

/// Copies a released folder's contents to `destination` in the site.
fn restore(site: &Site, folder: &str, destination: &str) {
    copy_folder(&released(folder), &site.path(destination));
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap() {
        let source = entry.unwrap().path();
        let copy = to.join(source.file_name().unwrap());
        if source.is_dir() {
            copy_folder(&source, &copy);
            continue;
        }
        std::fs::copy(&source, &copy).unwrap();
        // Git does not keep the mode that the release gave its secrets.
        std::fs::set_permissions(&copy, PermissionsExt::from_mode(0o600)).unwrap();
    }
}
