//! Tells a whole download from one that has been cut off or emptied.

use serde::{Deserialize, Serialize};

/// What a copy is judged by, whatever its syntax.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Shape {
    /// How many rules it has.
    pub rules: usize,
    /// How its last line ends.
    pub ending: Ending,
}

/// How a text's last line ends. Many lists lack a last newline, so that alone proves nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    /// It has its newline, or the copy is no text.
    #[default]
    Newline,
    /// It has none.
    Bare,
    /// It looks cut off. A line that is cut to `com` would block a whole top-level domain.
    Fragment,
}

/// Why a download does not replace the last good copy. Each completes "the download".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Flaw {
    #[error("is an HTML page")]
    Html,
    #[error("holds no rules")]
    Empty,
    #[error("seems to be cut off in the middle of a line")]
    CutOff,
    #[error("has {}, down from {old}", oblique_service::counted(.new, "rule"))]
    Shrunk { old: usize, new: usize },
}

impl Shape {
    /// Fails unless a copy of this shape may replace one of the shape `old`.
    pub fn may_replace(self, old: Self) -> Result<(), Flaw> {
        let has_lost_newline = self.ending == Ending::Bare && old.ending == Ending::Newline;
        if self.ending == Ending::Fragment || has_lost_newline && self.rules < old.rules {
            return Err(Flaw::CutOff);
        }
        if old.rules >= MIN_RULES_TO_SHRINK && self.rules < old.rules / 2 {
            return Err(Flaw::Shrunk { old: old.rules, new: self.rules });
        }
        Ok(())
    }
}

/// A list of a few names may well lose most of them.
const MIN_RULES_TO_SHRINK: usize = 20;
