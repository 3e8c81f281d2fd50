//! Numbers as people read them.

use indicatif::HumanCount;

/// A whole number with commas, such as `12,000`.
pub(crate) fn grouped(value: f64) -> String {
    HumanCount(value.round() as u64).to_string()
}

/// A number with no more digits than it needs: `0.0125`, `3.46`, `30` or `12,000`.
pub(crate) fn compact(value: f64) -> String {
    if value >= 100.0 {
        return grouped(value);
    }
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    rounded.to_string()
}

/// A share as a percentage. Only the whole is shown as `100%`, so that no loss is rounded away.
pub(crate) fn percent(share: f64) -> String {
    if (0.995..1.0).contains(&share) {
        return format!("{}%", (share * 1e5).floor() / 1e3);
    }
    format!("{}%", compact(100.0 * share))
}

/// A count and its noun, such as `1 server` or `2,000 queries`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    oblique_service::counted(HumanCount(count), noun)
}

/// Milliseconds for a column of a table, or a dash if there is no figure.
pub(crate) fn milliseconds(value: Option<f64>) -> String {
    match value {
        None => "-".into(),
        Some(value @ ..10.0) => format!("{value:.3}"),
        Some(value) => format!("{value:.1}"),
    }
}

pub(crate) const KIB: f64 = 1024.0;
pub(crate) const GIB: f64 = KIB * KIB * KIB;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_and_shares_hide_no_loss() {
        assert_eq!(
            [0.012_54, 3.456, 30.0, 12_000.4].map(compact),
            ["0.0125", "3.46", "30", "12,000"]
        );
        assert_eq!([0.0, 0.001, 0.999_999, 1.0].map(percent), ["0%", "0.1%", "99.999%", "100%"]);
        assert_eq!([counted(1, "query"), counted(2000, "query")], ["1 query", "2,000 queries"]);
    }
}
