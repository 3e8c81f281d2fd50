use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

/// One thing that a traced lookup did or found.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// The time since the lookup began.
    #[serde(rename = "elapsed_ms", serialize_with = "as_milliseconds")]
    pub elapsed: Duration,
    /// What it is about.
    pub kind: StepKind,
    /// A line for a person. It holds names.
    pub text: String,
}

/// What a [`Step`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    /// A zone's servers became known.
    Delegation,
    /// A query was sent.
    Query,
    /// A server replied.
    Reply,
    /// A server did not reply in time.
    Timeout,
    /// Keys or records were validated, or failed to be.
    Dnssec,
    /// Local data or policy decided something.
    Local,
    /// A link was left to a source: a rule, a plain server, the default route or recursion.
    Source,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = format!("{:?}", self.kind).to_lowercase();
        write!(f, "{:7.1} ms  {kind:<10}  {}", milliseconds(self.elapsed), self.text)
    }
}

fn as_milliseconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(milliseconds(*duration))
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}
