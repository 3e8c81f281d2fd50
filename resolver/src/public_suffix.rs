//! Where the public suffix list puts the border between a registry and its customers.

use oblique_wire::Name;

/// The public suffix of `name` and one label more.
pub(crate) fn registrable_domain(name: &Name) -> Name {
    let suffix_depth = look_up(name, |found| found.suffix().split('.').count());
    name.ancestor(suffix_depth.unwrap_or(1) + 1)
}

/// The same without the list's private part, whose suffixes, such as `github.io`, have wildcards.
pub(crate) fn registered_domain(name: &Name) -> Name {
    let is_registry = |name: &Name| {
        look_up(name, |found| found.is_public_suffix() && !found.is_private()) == Some(true)
    };
    let mut downwards = (2..name.depth()).map(|depth| name.ancestor(depth));
    downwards.find(|name| !is_registry(name)).unwrap_or_else(|| name.clone())
}

/// The root and every top-level domain count as one.
pub(crate) fn is_public_suffix(name: &Name) -> bool {
    look_up(name, |found| found.is_public_suffix()).unwrap_or(true)
}

/// Returns `None` for the root.
fn look_up<T>(name: &Name, read: impl FnOnce(psl2::Domain<'_>) -> T) -> Option<T> {
    // A label may hold any byte. The library takes only ASCII, and no rule has an underscore.
    let plain = |byte: &u8| if byte.is_ascii() && *byte != b'.' { char::from(*byte) } else { '_' };
    let dotted: String =
        name.labels().flat_map(|label| label.iter().map(plain).chain(['.'])).collect();
    psl2::lookup(&dotted).map(read)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_bytes_in_a_label_do_not_move_the_border() {
        let name = |text: &str| text.parse::<Name>().unwrap();
        for (asked, registrable, registered) in [
            ("a.b.co.uk", "b.co.uk", "b.co.uk"),
            ("a.b.github.io", "b.github.io", "github.io"),
            ("a.b.unlisted", "b.unlisted", "b.unlisted"),
        ] {
            assert_eq!(registrable_domain(&name(asked)), name(registrable));
            assert_eq!(registered_domain(&name(asked)), name(registered));
            assert!(!is_public_suffix(&name(registrable)));
        }
        for label in [&b"\xff\xfe"[..], b".."] {
            let odd = Name::from_wire(&[b"\x01a\x02", label, b"\x02co\x02uk\0"].concat()).unwrap();
            assert_eq!(registrable_domain(&odd), odd.parent());
            assert_eq!(registered_domain(&odd), odd.parent());
            assert!(!is_public_suffix(&odd.parent()));
        }
        for suffix in [".", "com", "co.uk", "github.io"] {
            assert!(is_public_suffix(&name(suffix)));
            assert_eq!(registrable_domain(&name(suffix)), name(suffix));
        }
    }
}
