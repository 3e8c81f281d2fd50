//! Where the public suffix list puts the border between a registry and its customers.

use oblique_wire::Name;

/// The public suffix of `name` and one label more.
pub(crate) fn registrable_domain(name: &Name) -> Name {
    let dotted = dotted(name);
    let depth =
        psl::domain(&dotted).map(|domain| domain.as_bytes().split(|byte| *byte == b'.').count());
    name.ancestor(depth.unwrap_or(2))
}

/// The same without the list's private part, whose suffixes, such as `github.io`, have wildcards.
pub(crate) fn registered_domain(name: &Name) -> Name {
    let is_registry = |name: &Name| {
        let dotted = dotted(name);
        psl::suffix(&dotted).is_some_and(|suffix| {
            suffix.as_bytes() == dotted && suffix.typ() != Some(psl::Type::Private)
        })
    };
    let mut downwards = (2..name.depth()).map(|depth| name.ancestor(depth));
    downwards.find(|name| !is_registry(name)).unwrap_or_else(|| name.clone())
}

/// The root and every top-level domain count as one.
pub(crate) fn is_public_suffix(name: &Name) -> bool {
    psl::domain(&dotted(name)).is_none()
}

fn dotted(name: &Name) -> Vec<u8> {
    name.labels().collect::<Vec<_>>().join(&b'.')
}
