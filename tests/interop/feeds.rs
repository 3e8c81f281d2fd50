//! Zones that come from NSD and BIND, with keys as `tsig-keygen` writes them.

use std::net::{Ipv6Addr, SocketAddr};
use std::ops::Range;

use oblique_testkit::dns::{self, Fake};
use oblique_testkit::hierarchy::{Hierarchy, sign};
use oblique_testkit::{Daemon, Process, Site, assert_has, eventually, free_address, peers, stdout};

const BLOCKED: &str = "NXDomain policy zone feed.rpz";

fn write_zone(site: &Site, serial: u32, numbers: Range<usize>) {
    let rules: String = numbers.map(|number| format!("n{number}.example CNAME .\n")).collect();
    let others = "garden.example CNAME Walled.Example.\n32.9.2.0.192.rpz-ip CNAME *.\n";
    let head = format!("$TTL 60\n@ SOA localhost. me {serial} 1 1 1w 60\n@ NS localhost.\n");
    site.write("feed.zone", head + others + &rules);
}

/// Writes `feed.key`, and returns its secret.
fn write_key(site: &Site, algorithm: &str) -> String {
    let key = stdout(&mut site.command(&format!("tsig-keygen -a {algorithm} feed-key")));
    site.write("feed.key", &key);
    key.split('"').nth(3).unwrap().to_owned()
}

/// `rest` continues its config.
fn nsd(site: &Site, address: SocketAddr, rest: &str) -> Process {
    peers::require_isolation();
    let (folder, ip, port) = (site.folder().display(), address.ip(), address.port());
    let config = format!(
        "remote-control:\n control-enable: no\nserver:\n username: \"\"\n database: \"\"\n \
         pidfile: \"\"\n zonesdir: \"{folder}\"\n xfrdfile: \"\"\n xfrdir: \"{folder}\"\n \
         zonelistfile: \"primary.list\"\n verbosity: 2\n ip-address: {ip}@{port}\n{rest}"
    );
    site.write("primary.conf", config);
    Process::listening(&mut site.command("nsd -d -c primary.conf"), &site.path("nsd.log"), address)
}

/// Takes the zone, a change to it, and then the refusals of two wrong keys.
fn follow(site: &Site, primary: &Process, address: SocketAddr) -> Daemon {
    let upstream = Fake::resolver();
    let target = site.target(&format!(
        "resolver.forward = '{}'\n\
         resolver.policy-zones = {{zone = 'feed.rpz', primary = '{address}', tsig-key = 'feed.key'}}",
        upstream.address
    ));
    let ask = |name: &str| dns::dot(target.dot, &site.pki.client("dot")).ask(name);
    eventually("the zone", || ask("n0.example") == BLOCKED);
    assert_eq!([ask("n9999.example"), ask("n10000.example")], [BLOCKED, "NoError 192.0.2.7"]);
    assert_has!(ask("garden.example"), "NoError walled.example. 192.0.2.7");

    // The serial wraps around, and the changes take several messages too.
    write_zone(site, 5, 3_000..13_000);
    primary.signal("HUP");
    eventually("the change", || ask("n10000.example") == BLOCKED);
    assert_eq!([ask("n12999.example"), ask("n0.example")], [BLOCKED, "NoError 192.0.2.7"]);
    assert_has!(target.ctl("status"), "feed.rpz: 10002 rules", "serial 5");
    assert!(!target.log().contains("IXFR has failed"));

    let key = site.read("feed.key");
    let secret = key.split('"').nth(3).unwrap();
    for (wrong, cause) in [
        (key.replace(secret, "d3Jvbmc="), "another secret for that TSIG key"),
        (key.replace("feed-key", "other-key"), "no TSIG key with that name"),
    ] {
        site.write("feed.key", wrong);
        target.ctl("reload");
        eventually(cause, || target.ctl("status").contains(cause));
        assert_eq!(ask("n10000.example"), BLOCKED);
    }
    target
}

#[test]
fn a_policy_zone_follows_nsd_over_ipv6() {
    let site = Site::default();
    let address = SocketAddr::from((Ipv6Addr::LOCALHOST, free_address().port()));
    write_zone(&site, u32::MAX - 5, 0..10_000);
    let secret = write_key(&site, "hmac-sha1");
    let rest = format!(
        "key:\n name: feed-key\n algorithm: hmac-sha1\n secret: \"{secret}\"\n\
         zone:\n name: feed.rpz\n zonefile: feed.zone\n provide-xfr: ::1 feed-key\n"
    );
    follow(&site, &nsd(&site, address, &rest), address);
}

#[test]
fn a_policy_zone_follows_bind_by_ixfr() {
    peers::require_isolation();
    let (site, address) = (Site::default(), free_address());
    write_zone(&site, u32::MAX - 5, 0..10_000);
    write_key(&site, "hmac-sha512");
    let (folder, port) = (site.folder().display(), address.port());
    let config = format!(
        "include \"{folder}/feed.key\";\ncontrols {{ }};\n\
         options {{ directory \"{folder}\"; pid-file none; session-keyfile none; recursion no;\n\
         dnssec-validation no; notify no; listen-on port {port} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }}; }};\n\
         zone \"feed.rpz\" {{ type primary; file \"feed.zone\"; allow-transfer {{ key feed-key; }};\n\
         ixfr-from-differences yes; max-ixfr-ratio unlimited; }};\n"
    );
    let mut named = site.command("named -g -n 1 -c");
    named.arg(site.write("named.conf", config));
    let bind = Process::listening(&mut named, &site.path("named.log"), address);
    let target = follow(&site, &bind, address);
    assert_has!(bind.log(), "IXFR started: TSIG feed-key");

    let unsigned = format!("resolver.policy-zones = {{zone = 'feed.rpz', primary = '{address}'}}");
    write_zone(&site, 6, 0..10_000);
    bind.signal("HUP");
    assert!(target.reload(&unsigned));
    eventually("the refusal", || target.ctl("status").contains("it answers REFUSED"));
}

#[test]
fn the_local_root_zone_comes_by_transfer_and_is_verified() {
    let (site, address) = (Site::default(), free_address());
    let _hierarchy = Hierarchy::start(&site, 2);
    let text = site.read("root.in");
    site.write("local.anchor", sign(&site, "root", &text, "RSASHA256", "-z 1:1"));
    site.write("dead.hints", "ns. A 127.53.0.1");
    let serve = |zone: &str| {
        site.write("served", zone);
        nsd(&site, address, "zone:\n name: .\n zonefile: served\n provide-xfr: 127.0.0.1 NOKEY\n")
    };
    let primary = serve(&site.read("root").replace("127.53.", "127.66."));
    let settings = Hierarchy::TARGET
        .replace("root.anchor", "local.anchor")
        .replace("root.hints", "dead.hints");
    let mut target =
        site.target(&format!("{settings}\nrecursion.root-zone = {{primary = '{address}'}}"));
    let cause = "the local root zone is not in force: it does not match its ZONEMD record";
    eventually(cause, || target.try_ctl("status").1.contains(cause));
    drop(primary);
    eventually("NSD to end", || std::net::TcpStream::connect(address).is_err());

    let primary = serve(&site.read("root"));
    target.ctl("reload");
    let state = site.path(&format!("state{}", target.address.port()));
    let is_copy = |entry: std::fs::DirEntry| entry.path().extension().is_some_and(|e| e == "copy");
    eventually("the copy", || state.read_dir().unwrap().flatten().any(is_copy));
    drop(primary);
    for _fetched_then_stored in 0..2 {
        assert_has!(target.ctl("status"), "local root    serial 1, until ");
        let mut open = dns::dot(target.dot, &site.pki.client("dot"));
        assert_eq!([open.ask("h1.rsa.com"), open.ask("no-tld")], ["NoError 192.0.2.1", "NXDomain"]);
        target.kill();
        target.start_again();
    }
}
