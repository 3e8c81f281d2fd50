//! What a [`KeyTrust`](super::KeyTrust) asks for, is told, and concludes.

use std::time::Duration;

/// The evidence that a check needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// The keys in the target's HTTPS record, validated under DNSSEC and from no cache of ours.
    SignedRecord(Lookup),
    /// The copy of the target's key list that the proxy shares among all its clients.
    SharedCopy {
        /// The copy disagreed with other evidence, so the proxy should refresh it.
        is_recheck: bool,
    },
    /// The target's key list, over our own TLS session through a tunnel.
    ListThroughTunnel,
    /// The target's key list, over a direct connection that shows it our address.
    ListDirectly,
}

/// How a signed record is to be looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// It is to confirm another, so it should take another path if there is one.
    pub is_second: bool,
    /// No reply of the target has prompted it, so a bootstrap server may be asked.
    pub may_leave_route: bool,
}

/// The reply to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evidence<K> {
    /// The source lists these keys.
    Listed(KeyList<K>),
    /// The source does not exist. For a record DNSSEC must prove that, or prove that its zone is
    /// unsigned. For a shared copy, the proxy says that it keeps none.
    Absent,
    /// The request failed, which proves nothing.
    Unavailable,
}

/// The usable keys that one source lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyList<K> {
    /// The keys, best first.
    pub keys: Vec<K>,
    /// For how long the source says that they are good.
    pub lifetime: Duration,
    /// The key that it announces as the one to follow.
    pub next: Option<K>,
    /// The source is a proxy that refuses a query which names any key but the first.
    pub is_enforced: bool,
}

/// What a query is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Any question.
    Query,
    /// The question for the target's own HTTPS record, or for the DS and DNSKEY records that
    /// validate it. These tell an impostor nothing.
    KeyRecord,
}

/// Why a key is trusted. The weakest reason comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// The target gave it to us directly, and could give every client its own.
    Direct,
    /// The proxy's shared copy and the target's own list agree on it.
    Checked,
    /// It is signed under DNSSEC, and is in the proxy's shared copy if there is one.
    Signed,
    /// The user vouches for it.
    Pinned,
}

impl Basis {
    /// Returns the word for it in metrics and in `ctl status`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Checked => "checked",
            Self::Signed => "signed",
            Self::Pinned => "pinned",
        }
    }
}

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A key is trusted.
    Trusted {
        /// Why it is.
        basis: Basis,
        /// The key before it had a stronger basis, which the user should be told.
        is_step_down: bool,
    },
    /// The key on offer needed no new confirmation.
    Unchanged,
    /// No new key is trusted. One that was trusted before lasts until its grace ends.
    Refused(Refusal),
}

/// Why a check gave no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The last request failed.
    Unavailable,
    /// The proxy keeps no copy, and fetching the key directly is not allowed.
    NoSharedCopy,
    /// The target's own list lacks the key in the proxy's copy.
    CopyDiffers,
    /// The signed record lacks the key in the proxy's copy.
    NotSigned,
    /// Two lookups of the signed record gave different keys.
    RecordVaries,
    /// The target has had a signed key, and its record cannot be validated now.
    RecordUnavailable,
}
