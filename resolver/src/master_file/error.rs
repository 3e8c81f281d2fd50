use std::path::{Path, PathBuf};

use oblique_wire::{Name, RecordType};

/// Why a master file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum MasterFileError {
    /// The file cannot be read as text. The message names it.
    #[error("{0}")]
    Unreadable(String),
    /// One of its lines is wrong.
    #[error("{}:{line}: {cause}", file.display())]
    Line {
        /// The file, which may be an included one.
        file: PathBuf,
        /// The line on which the entry starts.
        line: usize,
        /// What is wrong, in words that are safe to print.
        cause: String,
    },
}

/// What is wrong with a line of a master file.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("bad {rtype} data: {cause}")]
    Data { rtype: RecordType, cause: String },
    #[error("curly quotes must be straight")]
    CurlyQuote,
    #[error("the parentheses do not match")]
    Parentheses,
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("a backslash must be followed by a character or three digits")]
    Escape,
    #[error("`{0}` is not a TTL")]
    Ttl(String),
    #[error("`{0}` is not a directive that is understood: $ORIGIN, $TTL and $INCLUDE are")]
    Directive(String),
    #[error("the first record is indented, so it has no owner")]
    NoOwner,
    #[error("`{0}` is not a record type")]
    Type(String),
    #[error("`{0}` is not a record type; if it is the owner, remove the space before it")]
    Indented(String),
    #[error("the record has no type")]
    NoType,
    #[error("class `{0}` is not served, only IN")]
    Class(String),
    #[error("a relative name needs an $ORIGIN line before it")]
    NoOrigin,
    #[error("`{0}` is not a domain name")]
    Name(String),
    #[error("more than {MAX_INCLUDES} $INCLUDEs; does a file include itself?")]
    Includes,
    #[error("{0}")]
    Include(String),
    #[error("a download may not $INCLUDE this machine's files")]
    IncludeInDownload,
    #[error("`{0}` is outside the zone")]
    Outside(Name),
    #[error("`{0}` has a CNAME and other data")]
    Alias(Name),
    #[error("a second SOA record; give each zone a file of its own")]
    SecondSoa,
    #[error("a policy zone must start with its SOA record")]
    SoaNotFirst,
    #[error("`{0}` is outside the policy zone; write the name without its final dot")]
    OutsidePolicyZone(Name),
    #[error("`{0}` is not an address trigger, such as 24.0.2.0.192.rpz-ip for 192.0.2.0/24")]
    AddressTrigger(Name),
    #[error("a rule cannot have a record of type {0}")]
    PolicyType(RecordType),
    #[error("the alias leads to `{0}`; an action such as `rpz-passthru.` needs its final dot")]
    RelativeAction(Name),
}

impl Fault {
    pub(crate) fn at(self, file: &Path, line: usize) -> MasterFileError {
        let cause = oblique_service::printable(&self.to_string());
        MasterFileError::Line { file: file.to_owned(), line, cause }
    }
}

/// Every `$INCLUDE` of a zone counts, so a file that includes itself ends too.
pub(super) const MAX_INCLUDES: usize = 64;
