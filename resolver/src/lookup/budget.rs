use std::fmt;

use parking_lot::Mutex;

/// All the work that one client's question may cause.
///
/// Work is charged before it is done. Once any kind has run out, every later charge fails too, so
/// the whole question ends even if the step that was refused has alternatives to try.
pub(crate) struct Budget(Mutex<Spending>);

struct Spending {
    spent: [u32; Work::KINDS],
    exhausted: Option<Work>,
}

/// A kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Query,
    /// Looking up the addresses of a name server that has no glue.
    AddressLookup,
    SignatureCheck,
    /// Colliding key tags could otherwise make every check fail slowly (CVE-2023-50387).
    FailedSignatureCheck,
    /// One run of a hash function, for NSEC3 or for a DS record.
    Hash,
}

/// The budget for that kind of work has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the name needs more than {} {}", .0.limit(), .0)]
pub(crate) struct Exhausted(pub(crate) Work);

impl Budget {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Spending { spent: [0; Work::KINDS], exhausted: None }))
    }

    pub(crate) fn charge(&self, work: Work, amount: u32) -> Result<(), Exhausted> {
        let mut spending = self.0.lock();
        let total = spending.spent[work as usize].saturating_add(amount);
        if total > work.limit() {
            spending.exhausted.get_or_insert(work);
        }
        if let Some(exhausted) = spending.exhausted {
            return Err(Exhausted(exhausted));
        }
        spending.spent[work as usize] = total;
        Ok(())
    }

    /// Gives back one unit that was charged for work that turned out not to be done.
    pub(crate) fn refund(&self, work: Work) {
        let spent = &mut self.0.lock().spent[work as usize];
        *spent = spent.saturating_sub(1);
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.0.lock().spent == [0; Work::KINDS]
    }

    pub(crate) fn is_half_spent(&self, work: Work) -> bool {
        self.0.lock().spent[work as usize] >= work.limit() / 2
    }
}

impl Work {
    const KINDS: usize = Self::Hash as usize + 1;

    fn limit(self) -> u32 {
        match self {
            Self::Query | Self::SignatureCheck => 128,
            Self::AddressLookup => 64,
            Self::FailedSignatureCheck => 16,
            Self::Hash => 12_000,
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Query => "queries",
            Self::AddressLookup => "lookups of name servers",
            Self::SignatureCheck => "signature checks",
            Self::FailedSignatureCheck => "signature checks that fail",
            Self::Hash => "hashes",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_one_kind_of_work_ends_all() {
        let budget = Budget::new();
        assert_eq!(budget.charge(Work::Hash, 12_000), Ok(()));
        assert_eq!(budget.charge(Work::Query, 1), Ok(()));
        assert_eq!(budget.charge(Work::Hash, 1), Err(Exhausted(Work::Hash)));
        assert_eq!(budget.charge(Work::Query, 1), Err(Exhausted(Work::Hash)));
    }
}
