//! A local copy of the root zone (RFC 8806).

use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::digest::{SHA384, digest};
use oblique_resolver::{Resolver, SetupError};
use oblique_wire::{Name, RecordType};

use crate::world::{DAY, EPOCH, Rr, World, Zone, ask, assert_like, records, wait};

fn world() -> World {
    World::new([
        Zone::signed("site.com", "www A 192.0.2.1"),
        Zone::unsigned("plain", "www A 192.0.2.2"),
    ])
}

/// The root's records with their signatures and a ZONEMD record. `spoil` comes before the digest.
fn signed_root(world: &World, spoil: impl FnOnce(&mut Vec<Rr>)) -> Vec<Rr> {
    world.zone(".", |root| {
        let mut sets: HashSet<_> =
            root.records.iter().map(|record| (record.owner.clone(), record.rtype)).collect();
        sets.insert((Name::root(), RecordType::DNSKEY));
        let mut all: Vec<Rr> =
            sets.iter().flat_map(|(owner, rtype)| root.signed_set(owner, *rtype)).collect();
        all.extend(root.chain().into_iter().flat_map(|nsec| root.with_signatures(vec![nsec])));
        spoil(&mut all);
        all.sort_by(|a, b| {
            a.owner.canonical_cmp(&b.owner).then((a.rtype, &a.data).cmp(&(b.rtype, &b.data)))
        });
        let hash = digest(&SHA384, &all.iter().flat_map(Rr::to_wire).collect::<Vec<u8>>());
        all.extend(root.with_signatures(records(&format!(". ZONEMD 1 1 1 {}", hex::encode(hash)))));
        all
    })
}

/// A resolver with those records as its root zone, fetched at the start of the test.
fn with_root(world: &World, root: &[Rr]) -> Result<Resolver, SetupError> {
    let line = |Rr { owner, rtype, ttl, data }: &Rr| {
        format!("{owner} {ttl} IN {rtype} \\# {} {}\n", data.len(), hex::encode(data))
    };
    let file = world.write("root.zone", &root.iter().rev().map(line).collect::<String>());
    std::fs::File::open(&file)
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_secs(EPOCH))
        .unwrap();
    let mut settings = world.settings();
    settings.recursion.root_zone = Some(file.into());
    Resolver::new(settings)
}

#[tokio::test(start_paused = true)]
async fn the_roots_servers_see_nothing() {
    let world = world();
    let resolver = with_root(&world, &signed_root(&world, |_| {})).unwrap();
    for (text, expected) in [
        ("www.site.com A", "NOERROR AD 192.0.2.1"),
        ("www.plain A", "NOERROR 192.0.2.2"),
        ("secret.no-such-tld A", "NXDOMAIN AD"),
        ("aaa A", "NXDOMAIN AD"),
        ("zzz DS", "NXDOMAIN AD"),
        ("com DS", "NOERROR AD DS"),
        ("plain DS", "NOERROR AD"),
        (". SOA", "NOERROR AD SOA"),
        (". NS", "NOERROR AD NS NS"),
        (". A", "NOERROR AD"),
    ] {
        assert_like!(ask(&resolver, text).await, expected, text);
    }
    wait(2.0 * DAY as f64).await;
    assert_eq!(world.take_log_of("."), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn it_is_dropped_when_its_soa_or_its_first_signature_expires() {
    // The SOA gives a copy seven days.
    for (signature_days, usable_days) in [(400, 7), (3, 3)] {
        let world = world();
        world.zone(".", |root| root.validity.end = EPOCH + signature_days * DAY);
        let root = signed_root(&world, |_| {});
        world.zone(".", |root| root.validity.end = EPOCH + 400 * DAY);
        let resolver = with_root(&world, &root).unwrap();
        wait((usable_days * DAY - 100) as f64).await;
        assert_eq!(ask(&resolver, "before A").await, "NXDOMAIN AD");
        assert!(world.take_log().is_empty());
        wait(200.0).await;
        for resolver in [resolver, with_root(&world, &root).unwrap()] {
            assert_eq!(ask(&resolver, "www.plain A").await, "NOERROR 192.0.2.2");
            assert!(!world.take_log_of(".").is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_changed_incomplete_or_not_the_roots_is_refused() {
    let world = world();
    let error = |root: &[Rr]| with_root(&world, root).err().unwrap().to_string();
    let good = signed_root(&world, |_| {});
    let without = |rtype| {
        good.iter().filter(|record| record.subject_type() != rtype).cloned().collect::<Vec<_>>()
    };

    let mut redirected = good.clone();
    redirected.iter_mut().find(|record| record.rtype == RecordType::A).unwrap().data[3] = 66;
    assert_like!(error(&redirected), "*root.zone: it does not match its ZONEMD record*");
    assert_like!(error(&without(RecordType::DS)), "*does not match its ZONEMD record*");
    assert_like!(error(&without(RecordType::ZONEMD)), "*the root has no ZONEMD record");
    assert_like!(error(&good[..good.len() - 1]), "*its ZONEMD records fail validation*");
    assert_like!(
        error(&signed_root(&self::world(), |_| {})),
        "*its DNSKEY records fail validation*"
    );
    let other_serial = signed_root(&world, |all| {
        let soa = &mut all.iter_mut().find(|record| record.rtype == RecordType::SOA).unwrap().data;
        let serial_at = soa.len() - 17;
        soa[serial_at] = 2;
    });
    assert_like!(error(&other_serial), "*no ZONEMD record for its serial*");
    assert!(
        with_root(&world, &[&good[..], &good[..3]].concat()).is_ok(),
        "a record may be repeated"
    );
}
