//! A profile.

use std::fmt::{self, Display, Formatter};

use oblique_service::printable;

use crate::format::{compact, counted};
use crate::results::{Profile, Spread};

impl Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.headline())?;
        write!(f, "{:<22}{:>9}{:>9}{:>9}{:>9}{:>9}", "", "mean", "p50", "p90", "p99", "max")?;
        for (title, Spread { mean, p50, p90, p99, max }) in self.spreads() {
            write!(f, "\n{title:<22}{mean:>9.2}{p50:>9.2}{p90:>9.2}{p99:>9.2}{max:>9.2}")?;
        }
        for note in &self.notes {
            write!(f, "\nNote: {}.", printable(note))?;
        }
        Ok(())
    }
}

impl Profile {
    pub(crate) fn headline(&self) -> String {
        let mut line = format!(
            "{} on {}",
            counted(self.queries, "query"),
            counted(self.connections, "connection")
        );
        if let Some((timing, rate)) = self.timing.as_ref().zip(self.rate_a_client()) {
            line += &format!(
                ", from {} in {} s: {} queries a second each",
                counted(timing.clients, "client"),
                compact(timing.log_seconds),
                compact(rate)
            );
        }
        if let Some(factor) = self.busy_hour_factor {
            line += &format!("; the busy hour has {} times the mean", compact(factor));
        }
        line
    }

    pub(crate) fn spreads(&self) -> [(&'static str, Spread); 2] {
        [
            ("queries a connection", self.queries_per_connection),
            ("seconds a connection", self.connection_seconds),
        ]
    }
}
