//! A small Internet on loopback: a root, three TLDs and their zones, served by NSD and signed by ldns.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU8, Ordering};

use crate::peers::{self, Peer};
use crate::{Process, Site, stdout};

pub struct Hierarchy {
    _servers: Vec<Process>,
    hosts: usize,
}

/// Each zone, its algorithm, and flags for ldns-signzone.
const ZONES: [(&str, &str, &str); 13] = [
    ("rsa.com", "RSASHA256", ""),
    ("rsa3.org", "RSASHA512", "-n -t 5 -s abcd"),
    ("ecdsa.com", "ECDSAP256SHA256", ""),
    ("ecdsa3.org", "ECDSAP256SHA256", "-n -t 0"),
    ("ed.com", "ED25519", ""),
    ("optout.com", "ECDSAP384SHA384", "-n -t 0 -p"),
    ("unsigned.com", "", ""),
    ("unsigned.org", "", ""),
    ("island.net", "ED25519", ""),
    ("expired.com", "ECDSAP256SHA256", "-i 20200101 -e 20200201"),
    ("future.org", "ECDSAP256SHA256", "-i 20700101 -e 20700201"),
    ("tampered.com", "ECDSAP256SHA256", ""),
    ("rekeyed.org", "ED25519", ""),
];
const TLDS: [(&str, &str, &str); 3] =
    [("com", "ECDSAP256SHA256", ""), ("org", "RSASHA256", "-n -t 0 -p"), ("net", "", "")];
/// The first six zones validate.
const SECURE: usize = 6;

impl Hierarchy {
    /// Each zone has `hosts` numbered names. Writes `root.hints` and `root.anchor`.
    pub fn start(site: &Site, hosts: usize) -> Self {
        static NETWORKS: AtomicU8 = AtomicU8::new(1);
        let network = NETWORKS.fetch_add(1, Ordering::Relaxed);
        let [root, tld, leaf] = [1, 2, 3].map(|host| format!("127.53.{network}.{host}"));
        let start = |zone: &str, server: &str, address: &str| {
            format!(
                "$ORIGIN {zone}\n$TTL 3600\n@ SOA {server} me.example. 1 3600 600 86400 600\n@ NS {server}\nns A {address}\n"
            )
        };
        let mut root_zone = start(".", "ns.", &root);
        for (name, algorithm, flags) in TLDS {
            let mut text = start(&format!("{name}."), "ns", &tld);
            for (zone, algorithm, flags) in ZONES.iter().filter(|(zone, ..)| zone.ends_with(name)) {
                // Those under `org` have no glue.
                let server = if name == "org" {
                    "ns.unsigned.com.".to_owned()
                } else {
                    format!("ns.{zone}.")
                };
                let mut digest = sign(
                    site,
                    zone,
                    &(start(&format!("{zone}."), &server, &leaf) + &records(hosts)),
                    algorithm,
                    flags,
                );
                match *zone {
                    "tampered.com" => {
                        _ = site
                            .write(zone, site.read(zone).replace("\t192.0.2.1\n", "\t192.0.2.66\n"))
                    }
                    "rekeyed.org" => {
                        _ = sign(site, zone, &site.read(&format!("{zone}.in")), algorithm, flags)
                    }
                    "island.net" => digest.clear(),
                    _ => {}
                }
                text += &format!("{zone}. NS {server}\n{digest}");
                text.extend((name != "org").then(|| format!("{server} A {leaf}\n")));
            }
            root_zone += &format!(
                "{name}. NS ns.{name}.\nns.{name}. A {tld}\n{}",
                sign(site, name, &text, algorithm, flags)
            );
        }
        site.write("root.anchor", sign(site, "root", &root_zone, "RSASHA256", ""));
        site.write("root.hints", format!(". 3600 NS ns.\nns. 3600 A {root}\n"));
        let serve = |address: &str, zones: Vec<(&str, &str)>| {
            peers::nsd(site, &[SocketAddr::new(address.parse().unwrap(), 53)], &zones)
        };
        let files = |zones: &[(&'static str, &str, &str)]| {
            zones.iter().map(|(zone, ..)| (*zone, *zone)).collect()
        };
        Self {
            _servers: vec![
                serve(&root, vec![(".", "root")]),
                serve(&tld, files(&TLDS)),
                serve(&leaf, files(&ZONES)),
            ],
            hosts,
        }
    }

    /// What a target needs in order to resolve here.
    pub const TARGET: &str = "resolver.forward =\ndnssec.validate =\ndnssec.trust-anchors = 'root.anchor'\n\
                              recursion.root-hints = 'root.hints'\nrecursion.allow-private = '127.53.0.0/16'";

    pub fn unbound(&self, site: &Site) -> Peer {
        peers::unbound(
            site,
            "root-hints: root.hints\ntrust-anchor-file: root.anchor\ntrust-anchor-signaling: no\nextended-statistics: yes",
        )
    }

    /// Names and types of every kind, in every zone or only in those that validate.
    pub fn questions(&self, count: usize, is_secure_only: bool) -> Vec<(String, &'static str)> {
        const KINDS: [(&str, &str); 23] = [
            ("h#.", "A"),
            ("h#.", "AAAA"),
            ("h#.", "TXT"),
            ("h#.", "MX"),
            ("c#.", "A"),
            ("c#.", "CNAME"),
            ("missing#.", "A"),
            ("a.b.missing#.", "TXT"),
            ("x#.wild.", "A"),
            ("x#.y.wild.", "MX"),
            ("x#.wildalias.", "A"),
            ("h#.moved.", "A"),
            ("e#.", "A"),
            ("deep.e#.", "A"),
            ("far#.", "A"),
            ("big.", "TXT"),
            ("dangling.", "A"),
            ("loop.", "A"),
            ("", "SOA"),
            ("", "DNSKEY"),
            ("", "DS"),
            ("", "NS"),
            ("h#.", "DS"),
        ];
        let (kinds, zones) = if is_secure_only {
            (&KINDS[..14], &ZONES[..SECURE - 1])
        } else {
            (&KINDS[..], &ZONES[..])
        };
        let question = |index: usize| {
            let ((prefix, rtype), zone) =
                (kinds[index / zones.len() % kinds.len()], zones[index % zones.len()].0);
            (
                prefix.replace('#', &(index / zones.len() / kinds.len() % self.hosts).to_string())
                    + zone,
                rtype,
            )
        };
        (0..count).map(question).collect()
    }
}

fn records(hosts: usize) -> String {
    let host = |n: usize| {
        let far = ZONES[n % ZONES.len()].0;
        format!(
            "h{n} A 192.0.2.{}\nh{n} AAAA 2001:db8::{n}\nh{n} TXT \"{n}\"\nc{n} CNAME h{n}\ndeep.e{n} A 192.0.2.9\nfar{n} CNAME c{n}.{far}.\n",
            n % 200
        )
    };
    let big: String = (0..12).map(|n| format!("big TXT \"{n:0200}\"\n")).collect();
    format!(
        "*.wild A 192.0.2.250\n*.wildalias CNAME h0\nmoved DNAME rsa.com.\ndangling CNAME nowhere\nloop CNAME loop\n{big}"
    ) + &(0..hosts).map(host).collect::<String>()
}

/// Writes the zone's file, and returns its DS record.
pub fn sign(site: &Site, file: &str, text: &str, algorithm: &str, flags: &str) -> String {
    if algorithm.is_empty() {
        site.write(file, text);
        return String::new();
    }
    site.write(&format!("{file}.in"), text);
    let zone = if file == "root" { "." } else { file };
    let [ksk, zsk] = ["-k", ""].map(|role| {
        stdout(&mut site.command(&format!("ldns-keygen -a {algorithm} -b 2048 {role} {zone}")))
            .trim()
            .to_owned()
    });
    stdout(&mut site.command(&format!("ldns-signzone {flags} -f {file} {file}.in {ksk} {zsk}")));
    site.read(&format!("{ksk}.ds"))
}
