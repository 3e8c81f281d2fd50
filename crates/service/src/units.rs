//! Durations and sizes, which always carry a unit.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A duration such as `250ms` or `1h 30m`, of at most ten years.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    /// Makes a duration of so many seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        // humantime can panic as it adds terms up, so it is given one at a time.
        let ends_term = |last: &u8, next: &u8| last.is_ascii_alphabetic() && *next < b'A';
        let terms = text.trim().as_bytes().chunk_by(|last, next| !ends_term(last, next));
        let total = terms
            .map(|term| humantime::parse_duration(&String::from_utf8_lossy(term)))
            .reduce(|total, term| Ok(total?.saturating_add(term?)));
        match total {
            Some(Ok(duration)) if duration <= MAX_SPAN => Ok(Self(duration)),
            Some(Ok(_)) => Err(UnitError::TooLong(text.into())),
            Some(Err(_)) | None => Err(UnitError::Duration(text.into())),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // humantime would write `7days`, and months of 30.44 days.
        let days = self.0.as_secs() / 86_400;
        let rest = humantime::format_duration(self.0 - Duration::from_secs(days * 86_400));
        match days {
            0 => rest.fmt(f),
            _ if rest.get_ref().is_zero() => write!(f, "{days}d"),
            _ => write!(f, "{days}d {rest}"),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = deserializer.deserialize_str(Quoted("a duration with a unit, such as \"10s\""));
        text?.parse().map_err(de::Error::custom)
    }
}

/// Returns a Unix time in RFC 3339, such as `2027-01-31T12:00:00Z`.
pub fn format_time(unix_seconds: u64) -> String {
    // The format ends with the year 9999.
    let seconds = Duration::from_secs(unix_seconds.min(253_402_300_799));
    humantime::format_rfc3339(std::time::UNIX_EPOCH + seconds).to_string()
}

/// A number of bytes such as `64MiB` or `1.5GB`, of at most a petabyte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let number = text.trim().trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = text.trim()[number.len()..].to_ascii_lowercase();
        let scale = UNITS.iter().find(|(name, _)| *name == unit).map(|(_, scale)| *scale);
        match (number.trim().parse::<f64>(), scale) {
            (Ok(number @ 0.0..), Some(scale)) if number * scale <= MAX_SIZE => {
                Ok(Self((number * scale) as u64))
            }
            (Ok(0.0..), Some(_)) => Err(UnitError::TooLarge(text.into())),
            _ => Err(UnitError::Size(text.into())),
        }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = deserializer.deserialize_str(Quoted("a size with a unit, such as \"64MiB\""));
        text?.parse().map_err(de::Error::custom)
    }
}

/// Why some text is not a duration or a size. Each variant holds that text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum UnitError {
    #[error("{0:?} is not a duration with a unit, such as \"10s\"")]
    Duration(String),
    #[error("{0:?} is over ten years")]
    TooLong(String),
    #[error("{0:?} is not a size with a unit, such as \"64MiB\"")]
    Size(String),
    #[error("{0:?} is over a petabyte")]
    TooLarge(String),
}

/// Takes a string, and tells whoever wrote a bare number what was expected.
struct Quoted(&'static str);

impl de::Visitor<'_> for Quoted {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }
}

/// Keeps every deadline far from the end of the clock's range.
const MAX_SPAN: Duration = Duration::from_secs(3660 * 86_400);
/// Leaves room to multiply a size.
const MAX_SIZE: f64 = 1e15;
const UNITS: [(&str, f64); 7] = [
    ("b", 1.0),
    ("kb", 1e3),
    ("mb", 1e6),
    ("gb", 1e9),
    ("kib", 1024.0),
    ("mib", 1_048_576.0),
    ("gib", 1_073_741_824.0),
];

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn terms_add_up_and_cannot_overflow() {
        assert_eq!("1h30m 1.5s 500000µs".parse(), Ok(Span::seconds(5402)));
        let huge = "18446744073709551615s 1000ms";
        assert_eq!(huge.parse::<Span>(), Err(UnitError::TooLong(huge.into())));
        assert_eq!("9e14GiB".parse::<Size>(), Err(UnitError::TooLarge("9e14GiB".into())));
    }

    #[test]
    fn days_are_written_like_the_other_units_and_read_back() {
        for text in ["0s", "23h 59m", "1d", "7d", "45d 1h 500ms"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_unit_scales_and_is_required(number in 1u64..100_000, gap in " ?") {
            prop_assert_eq!(format!("{number}{gap}MiB").parse(), Ok(Size(number << 20)));
            prop_assert_eq!(format!(" {number}{gap}s").parse(), Ok(Span::seconds(number)));
            prop_assert!(number.to_string().parse::<Size>().is_err());
            prop_assert!(number.to_string().parse::<Span>().is_err());
        }

        #[test]
        fn an_error_quotes_the_text(text in "\\PC{0,12}") {
            for error in [text.parse::<Size>().err(), text.parse::<Span>().err()].iter().flatten() {
                let quoted = format!("{text:?}");
                prop_assert!(error.to_string().starts_with(&quoted));
            }
        }
    }
}
