//! The stub: it takes plain DNS from this machine or its network, and asks obliviously.
//!
//! Read `stub` first, which takes a question through these modules in order:
//!
//! 1. `local` answers from hosts files, and keeps private names at home.
//! 2. `blocking` applies the block lists, to the name and later to its aliases. `devices`
//!    finds out whose lists those are.
//! 3. `routes` sends what is left through a proxy to a target.
//!
//! `plain` holds every way in which a name can leave unencrypted. [`Args`] is the daemon, `control`
//! and `page` let its user see and steer it, and [`doctor`] finds out why it does not work.
//! [`setup`] makes it the resolver of a whole machine, and `containers` of the containers on it.

mod blocking;
mod certificate;
mod config;
mod containers;
mod control;
mod daemon;
mod devices;
mod doctor;
mod live;
mod local;
mod page;
mod plain;
mod program;
mod routes;
mod rules;
mod setup;
mod skipped_lines;
mod stub;
mod vpn;

pub use control::Command;
pub use daemon::Args;
pub use doctor::{DoctorArgs, doctor};
pub use program::Program;
pub use routes::signed_record;
pub use setup::{SetupArgs, setup};

/// Reads `bytes` as each kind of file that a user may give.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    use oblique_blocklist::{ListBuilder, Purpose, Subject, decide};

    let mut hosts = local::Hosts::default();
    let mut list = ListBuilder::new(Purpose::Rewrite, 0);
    for line in oblique_service::Lines::new(bytes).map_while(Result::ok) {
        let _ = hosts.add_line(line.text.trim());
        let _ = list.add_line(line.number as u32, line.text.trim());
    }
    let name = &"a.test".parse().unwrap();
    let subject = Subject { name, qtype: oblique_wire::RecordType::A, address: None };
    decide([list.build()].iter(), subject);

    let text = String::from_utf8_lossy(bytes);
    let entries = routes::server_lists::entries(&text);
    assert!(entries.iter().all(|entry| entry.endpoint.stamped_role().is_some()));
    let _ = config::stubby::convert(&text, "stubby.yml".as_ref());
}
