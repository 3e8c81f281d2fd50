//! MAC addresses, as people type them and as dnsmasq sends them.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};

/// The hardware address of an Ethernet or Wi-Fi interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub(super) [u8; 6]);

impl Mac {
    /// Takes twelve digits in groups of equal length, with colons, hyphens, dots or spaces between.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let groups: Vec<_> = text.trim().split([':', '-', '.', ' ']).collect();
        // `arp` on a Mac leaves out the zero before a single digit.
        let may_be_short = groups.len() == 6 && text.contains(':');
        let mut digits = String::new();
        for group in &groups {
            match group.len() {
                1 if may_be_short => digits.push('0'),
                length @ (2 | 4 | 6 | 12) if length * groups.len() == 12 => {}
                _ => return None,
            }
            digits.push_str(group);
        }
        hex::decode(digits).ok()?.try_into().ok().map(Self)
    }

    /// Reads the option of `add-mac`, `add-mac=base64` or `add-mac=text`, which differ in length.
    pub(super) fn from_option(value: &[u8]) -> Option<Self> {
        match value.len() {
            6 => value.try_into().ok().map(Self),
            8 => BASE64_STANDARD.decode(value).ok()?.try_into().ok().map(Self),
            _ => Self::parse(str::from_utf8(value).ok()?),
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_is_read_and_no_slip() {
        for text in [
            "a4:83:e7:01:02:0f",
            " A4-83-E7-01-02-0F ",
            "a483.e701.020f",
            "A4.83.E7.01.02.0F",
            "a483e7-01020f",
            "A483E701020F",
            "a4 83 e7 01 02 0f",
            "a4:83:e7:1:2:f",
        ] {
            assert_eq!(Mac::parse(text).unwrap().to_string(), "a4:83:e7:01:02:0f", "{text}");
        }
        for text in [
            "",
            "a4:83:e7:01:02",
            "a4:83:e7:01:02:0f:00",
            "a4:83:e7:01:02:0g",
            "a4:83:e7:01:020f",
            "a4:83:e7:01::0f",
            "10.0.0.1.2.3",
            "192.168.001.010",
            "é4:83:e7:01:02:0f",
        ] {
            assert_eq!(Mac::parse(text), None, "{text}");
        }
    }
}
