//! Whose share of a limit a query spends.

/// The source of a query, as a server's limits group sources. It holds no address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Requester {
    /// The source that has this number, and has shown that it is at its address.
    Proven(u64),
    /// The same for plain UDP without a cookie. A forger can be any number of these.
    Unproven(u64),
    /// The program itself, as when it refreshes its cache.
    Internal,
}
