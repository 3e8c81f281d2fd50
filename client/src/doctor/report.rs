//! One section of the doctor's report.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

pub(super) struct Section {
    text: String,
    pub(super) is_broken: bool,
    pub(super) step_timeout: Duration,
}

/// What is wrong, and what to do about it.
pub(crate) struct Fault {
    pub(crate) cause: String,
    pub(crate) advice: String,
}

impl Fault {
    pub(super) fn new(cause: impl Display, advice: impl Display) -> Self {
        Self { cause: cause.to_string(), advice: advice.to_string() }
    }
}

impl Section {
    pub(super) fn new(title: impl Display) -> Self {
        Self { text: title.to_string(), is_broken: false, step_timeout: STEP_TIMEOUT }
    }

    /// Runs and times one step. Returns `None` if it is broken, so that `?` skips the later ones.
    pub(super) async fn step(
        &mut self,
        title: &str,
        test: impl Future<Output = Result<String, Fault>>,
    ) -> Option<()> {
        let started = Instant::now();
        let stalled = || {
            Fault::new(
                "no answer in time",
                "The server or the network is stalled; try another route.",
            )
        };
        match tokio::time::timeout(self.step_timeout, test).await.unwrap_or_else(|_| Err(stalled()))
        {
            Ok(detail) => {
                self.text += &format!(
                    "\n  ok      {title:<10}{detail} ({} ms)",
                    started.elapsed().as_millis()
                );
                Some(())
            }
            Err(fault) => {
                self.broken(title, &fault);
                None
            }
        }
    }

    /// Adds the outcome of a check that nothing else depends on.
    pub(super) fn add(&mut self, title: &str, outcome: Result<String, Fault>) {
        match outcome {
            Ok(finding) => self.text += &format!("\n  {finding}"),
            Err(fault) => self.broken(title, &fault),
        }
    }

    fn broken(&mut self, title: &str, Fault { cause, advice }: &Fault) {
        self.is_broken = true;
        self.text += &format!("\n  BROKEN  {title:<10}{cause}\n{:20}{advice}", "");
    }
}

impl Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(super) const STEP_TIMEOUT: Duration = Duration::from_secs(10);
