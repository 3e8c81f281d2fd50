//! The calls that differ between Linux and other systems.
//!
//! Each has a `portable` form that needs only POSIX, and Linux has a faster or better informed one.
//! A debug build on Linux takes the portable forms if `OBLIQUE_PORTABLE` is set, so that the tests
//! can run the code that macOS runs.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod netlink;
mod portable;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};

/// A socket that is bound to a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortHolder {
    /// The name and process id of its program. Only root can see those of another user's.
    pub program: Option<(String, u32)>,
}

/// What the kernel knows of a machine on one of this machine's links.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    /// Its IP address.
    pub address: IpAddr,
    /// `None` while the kernel asks for it, and after that has failed or the entry has gone.
    pub mac: Option<[u8; 6]>,
    /// How long ago the entry last changed, in the kernel's ticks.
    pub age: u32,
}

/// Calls this system's form of a function.
macro_rules! for_this_system {
    ($function:ident($($argument:expr),*)) => {{
        #[cfg(target_os = "linux")]
        if !is_portable_wanted() {
            return linux::$function($($argument),*);
        }
        portable::$function($($argument),*)
    }};
}

/// Accepts a connection, as a socket that does not block and that no child inherits.
pub fn accept(listener: BorrowedFd<'_>) -> io::Result<(OwnedFd, SocketAddr)> {
    for_this_system!(accept(listener))
}

/// Sends each datagram to its address. One that cannot be sent at once is dropped.
pub fn send_datagrams<'a>(
    socket: BorrowedFd<'_>,
    datagrams: impl Iterator<Item = (&'a [u8], SocketAddr)>,
) {
    for_this_system!(send_datagrams(socket, datagrams))
}

/// Has a TCP socket that is bound to port 0 get its port only when it connects. Otherwise it could
/// not share a port with another destination's connection, nor reuse one that is in TIME_WAIT.
pub fn choose_port_on_connect(socket: BorrowedFd<'_>) {
    for_this_system!(choose_port_on_connect(socket))
}

/// Returns what holds a TCP or UDP port, if something does and the system tells.
pub fn port_holder(address: SocketAddr) -> Option<PortHolder> {
    for_this_system!(port_holder(address))
}

/// Returns the kernel's whole table of neighbours. It may wait for a lock in the kernel.
pub fn neighbours() -> io::Result<Vec<Neighbour>> {
    for_this_system!(neighbours())
}

/// Has the kernel look for `address`. If that is on one of its links, the table has an entry for it
/// when this returns.
pub fn solicit_neighbour(address: IpAddr) -> io::Result<()> {
    for_this_system!(solicit_neighbour(address))
}

/// Returns a socket on which the kernel tells of each change to that table.
pub fn watch_neighbours() -> io::Result<OwnedFd> {
    for_this_system!(watch_neighbours())
}

/// Takes the next change from such a socket, which is `None` if it is about something else. It
/// fails with `WouldBlock` if there is none. After any other error, changes have been missed.
pub fn next_neighbour_change(watch: BorrowedFd<'_>) -> io::Result<Option<Neighbour>> {
    for_this_system!(next_neighbour_change(watch))
}

/// Returns the bytes of this process that are in physical memory, or zero if that is not known.
pub fn resident_memory() -> u64 {
    for_this_system!(resident_memory())
}

/// Gives memory that has been freed back to the system: all of it if `is_urgent`, or else what has
/// lain unused for some seconds. By itself, the allocator does that only while it is busy.
pub fn release_free_memory(is_urgent: bool) {
    for_this_system!(release_free_memory(is_urgent))
}

/// Returns the bytes that this process may use, if there is a limit.
pub(crate) fn memory_limit() -> Option<u64> {
    for_this_system!(memory_limit())
}

pub(crate) fn open_descriptors() -> u64 {
    for_this_system!(open_descriptors())
}

/// Keeps the kernel from queueing much more than `bytes` for a client that does not read.
pub(crate) fn limit_unsent(socket: &socket2::Socket, bytes: u32) {
    for_this_system!(limit_unsent(socket, bytes))
}

/// Returns whether the kernel spreads clients over the sockets that share a port.
pub(crate) fn balances_sockets() -> bool {
    for_this_system!(balances_sockets())
}

/// Lets a socket be bound to an address that this machine does not have, if the system can.
pub(crate) fn allow_absent_address(socket: &socket2::Socket) -> bool {
    for_this_system!(allow_absent_address(socket))
}

/// Returns the highest limit on open files that may be asked for, given the hard limit.
pub(crate) fn highest_descriptor_limit(hard_limit: Option<u64>) -> Option<u64> {
    for_this_system!(highest_descriptor_limit(hard_limit))
}

#[cfg(target_os = "linux")]
fn is_portable_wanted() -> bool {
    static IS_SET: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os("OBLIQUE_PORTABLE").is_some());
    cfg!(debug_assertions) && *IS_SET
}
