//! Stub, proxy and target together.

use std::net::SocketAddr;

use oblique_testkit::{Process, Site, ZONE, assert_has, dns, eventually, peers, stdout};

/// A zone of 1,000 records, and questions about them and about what is missing.
fn mixed_zone() -> (String, String) {
    let (mut zone, mut questions) = (ZONE.to_owned(), String::new());
    for n in 0..100 {
        let long = format!("\"{}\" ", "x".repeat(250)).repeat(1 + n % 20);
        zone += &format!(
            "a{n} A 192.0.2.{n}\na{n} AAAA 2001:db8::{n}\ntxt{n} TXT {long}\nc{n} CNAME {}\n*.w{n} MX {n} a{n}\n\
             h{n} HTTPS 1 . alpn=h2,h3 port={n} ipv4hint=192.0.2.{n} key32769=k{n}\nu{n} TYPE{} \\# 3 01ff{n:02x}\n\
             _s._tcp.s{n} SRV 1 {n} 443 a{n}\ncaa{n} CAA 0 issue \"ca{n}.example\"\nd{n} {}\n",
            if n % 5 == 0 { format!("a{n}") } else { format!("c{}", n - 1) },
            65_280 + n,
            ["CNAME nowhere".to_owned(), format!("DNAME w{n}")][n % 2],
        );
        let unknown = format!("u{n} TYPE{}", 65_280 + n);
        for question in "a# A,A# AAAA,a# MX,txt# TXT,c# A,c# TXT,c# CNAME,x.y.w# MX,x.w# A,w# MX,h# HTTPS,_s._tcp.s# SRV,\
                         _tcp.s# A,caa# CAA,d# A,x.d# MX,missing# A"
            .replace('#', &n.to_string())
            .split(',')
            .chain([unknown.as_str()])
        {
            questions += &(question.replacen(' ', ".z.test ", 1) + "\n");
        }
    }
    (zone, questions)
}

/// Each reply's status and answer records, without their TTLs.
fn dig_all(site: &Site, server: SocketAddr) -> Vec<String> {
    let line = format!(
        "dig @127.0.0.1 -p {} +noall +comments +answer +nottlid -f questions",
        server.port()
    );
    let text = stdout(&mut site.command(&line)).to_lowercase();
    let describe = |reply: &str| {
        let records =
            reply.lines().skip(1).filter(|line| !line.is_empty() && !line.starts_with(';'));
        let words = records.flat_map(str::split_whitespace);
        reply.split(',').take(1).chain(words).collect::<Vec<_>>().join(" ")
    };
    text.split("status: ").skip(1).map(describe).collect()
}

fn demo(site: &Site, flags: &str) -> (Process, SocketAddr) {
    let demo = Process::start(
        &mut site.command(&format!("oblique demo --dir d {flags}")),
        &site.path("demo.log"),
    );
    eventually("the demo", || demo.log().contains("Serving until"));
    let endpoints: serde_json::Value =
        serde_json::from_str(&site.read("d/endpoints.json")).unwrap();
    (demo, endpoints["stub"].as_str().unwrap().parse().unwrap())
}

#[test]
fn dig_gets_what_unbound_gives_whether_we_forward_or_serve_the_zone() {
    for serves_the_zone in [false, true] {
        let site = Site::default();
        let (zone, questions) = mixed_zone();
        site.write("mixed.zone", zone);
        site.write("questions", &questions);
        let (_nsd, unbound) = peers::unbound_over_nsd(&site, "mixed.zone");
        let flags = if serves_the_zone {
            "--zone mixed.zone".into()
        } else {
            format!("--upstream {}", unbound.dns)
        };
        let (_demo, stub) = demo(&site, &flags);
        let expected = dig_all(&site, unbound.dns);
        assert_eq!(expected.len(), 1800);
        assert!(!expected.iter().any(|reply| reply.starts_with("servfail")));
        for _cold_then_warm in 0..2 {
            let ours = dig_all(&site, stub);
            for ((ours, theirs), question) in ours.iter().zip(&expected).zip(questions.lines()) {
                assert_eq!(ours, theirs, "{question}");
            }
            assert_eq!(ours.len(), expected.len());
        }
    }
}

#[test]
fn dnsperf_loses_nothing_in_ten_seconds() {
    let site = Site::default();
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let (_demo, stub) = demo(&site, &format!("--upstream {}", unbound.dns));
    site.write("names", (0..400_000).map(|n| format!("n{n}.any.z.test A\n")).collect::<String>());
    let report = stdout(
        &mut site.command(&format!("dnsperf -s 127.0.0.1 -p {} -d names -l 10", stub.port())),
    );
    println!("{report}");
    assert_has!(report, "Queries lost:         0 (0.00%)");
    assert_has!(
        report.lines().find(|line| line.contains("Response codes")).unwrap(),
        "NOERROR",
        "(100.00%)"
    );
}

#[test]
fn our_stub_and_proxy_work_with_doh_proxy_as_target() {
    let site = Site::default();
    let (_nsd, unbound) = peers::unbound_over_nsd(&site, "z.zone");
    let (_target, target) = peers::doh_proxy(&site, unbound.dns);
    let proxy = site.proxy(&[target], "");
    let stub = site.stub(&[proxy.address], &[target], "");
    let longest = format!("{0}.{0}.{0}.{1}.any.z.test", "x".repeat(63), "y".repeat(50));
    for (name, expected) in [
        ("www.z.test", "NoError 192.0.2.1"),
        ("no.z.test", "NXDomain"),
        (&longest, "NoError 192.0.2.2"),
    ] {
        assert_eq!(dns::ask(stub.address, name), expected);
    }
}
