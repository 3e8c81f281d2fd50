//! Policy zones that keep themselves current and fail alone, and the target's `ctl block`.

mod primary;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hickory_proto::rr::RecordType::{AXFR, IXFR};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record};
use oblique_testkit::dns::{self, Fake};
use oblique_testkit::{Daemon, Site, assert_has, eventually, output, web};
use parking_lot::Mutex;

use crate::operating::restart;
use primary::{Fault, Primary, SECRET};

const OPEN: &str = "NoError 192.0.2.7";
const IN_FEED: &str = "NXDomain policy zone feed.rpz";
const IN_COURT: &str = "NXDomain policy zone court.rpz";

/// A target with policy zones, in front of a resolver in which `to.NAME` is an alias of `NAME`,
/// and `shop.example` of `www.bad.example`.
struct Rig {
    target: Daemon,
    upstream: Fake,
    site: Site,
}

impl Rig {
    fn start(site: Site, zones: &str) -> Self {
        let key = format!("key \"feed.key\" {{ algorithm hmac-sha256; secret \"{SECRET}\"; }};");
        site.write("feed.key", key);
        let upstream = Fake::new(|seen| {
            let mut reply = seen.reply([192, 0, 2, 7], 300);
            let name = seen.name().replace("shop.", "to.www.bad.");
            if let Some(real) = name.strip_prefix("to.") {
                let real = Name::from_ascii(real).unwrap();
                let alias = std::mem::replace(&mut reply.answers[0].name, real.clone());
                let data = RData::CNAME(CNAME(real));
                reply.answers.insert(0, Record::from_rdata(alias, 300, data));
            }
            Some((0, reply))
        });
        let target = site.target(&format!(
            "state-dir = 's'\nresolver.forward = '{}'\nresolver.ca = 'ca.pem'\n\
             resolver.policy-zones = [{zones}]",
            upstream.address
        ));
        Self { target, upstream, site }
    }

    fn ask(&self, name: &str) -> String {
        dns::dot(self.target.dot, &self.site.pki.client("dot")).ask(name)
    }

    #[track_caller]
    fn wait_for(&self, name: &str, answer: &str) {
        eventually(&format!("{name}: {answer}"), || self.ask(name) == answer);
    }

    #[track_caller]
    fn wait_for_warning(&self, warning: &str) {
        eventually(warning, || self.target.ctl("status").contains(warning));
    }

    fn metric(&self, name: &str, zone: &str) -> f64 {
        self.target.metric(&format!("oblique_policy_zone_{name}{{zone=\"{zone}\"}}"))
    }

    fn copies(&self) -> Vec<PathBuf> {
        let paths = self.site.path("s").read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|end| end == "copy")).collect()
    }

    fn wait_until_stored(&self, serial: u32) {
        let has_serial = |copy: &PathBuf| {
            let bytes = std::fs::read(copy).unwrap();
            String::from_utf8_lossy(&bytes).contains(&format!("\"serial\": {serial},"))
        };
        eventually("the stored copy", || self.copies().iter().any(has_serial));
    }

    fn crash(&mut self) {
        self.target.kill();
        self.target.start_again();
    }

    fn check(&self) -> (i32, String, String) {
        let mut check = self.site.command("oblique-target --check --config");
        output(check.arg(&self.target.config))
    }
}

fn names(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("n{number}.example")).collect()
}

fn zone_file(serial: u32, numbers: Range<usize>) -> String {
    let rules: String = names(numbers).iter().map(|name| format!("{name} CNAME .\n")).collect();
    format!("@ 60 SOA ns. me. {serial} 1 1 1w 60\n{rules}")
}

#[test]
fn a_feed_follows_its_primary_and_changes_only_the_answers_that_it_must() {
    let primary = Primary::start(u32::MAX - 1, &names(0..30));
    let rig = Rig::start(Site::default(), &primary.entry());
    rig.wait_for("n0.example", IN_FEED);
    assert_eq!(primary.take_transfers(), [AXFR]);
    assert_eq!(rig.ask("to.n0.example"), "NXDomain n0.example. policy zone feed.rpz");
    assert_eq!(rig.ask("to.n30.example"), "NoError n30.example. 192.0.2.7");
    assert_eq!([rig.ask("n30.example"), rig.ask("other.example")], [OPEN; 2]);

    // Two steps at once, in which the serial wraps around.
    primary.script.lock().history.extend([(u32::MAX, names(1..40)), (1, names(1..31))]);
    rig.wait_for("n30.example", IN_FEED);
    assert_eq!(primary.take_transfers(), [IXFR]);
    assert_eq!(rig.ask("to.n0.example"), "NoError n0.example. 192.0.2.7");
    assert_eq!(rig.ask("to.n30.example"), "NXDomain n30.example. policy zone feed.rpz");
    assert_eq!([rig.ask("n39.example"), rig.ask("other.example")], [OPEN; 2]);
    let seen = rig.upstream.seen();
    assert_eq!(seen.iter().filter(|seen| seen.name() == "other.example.").count(), 1);

    // A primary that has lost its history answers with the whole zone.
    primary.script.lock().history = vec![(2, names(2..32))];
    rig.wait_for("n31.example", IN_FEED);
    assert_eq!((rig.ask("n1.example").as_str(), primary.take_transfers()), (OPEN, vec![IXFR]));
    // Changes that do not fit our copy are not applied.
    primary.script.lock().history = vec![(2, names(50..80)), (3, names(51..80))];
    rig.wait_for("n79.example", IN_FEED);
    assert_eq!(primary.take_transfers(), [IXFR, AXFR]);

    let hits = rig.metric("hits_total", "feed.rpz");
    for name in ["n51.example", "to.n51.example", "to.n51.example", "other.example"] {
        rig.ask(name);
    }
    rig.target.ctl("trace n51.example");
    assert_eq!(rig.metric("hits_total", "feed.rpz"), hits + 3.0);
    assert_eq!(["rules", "failing"].map(|name| rig.metric(name, "feed.rpz")), [29.0, 0.0]);
    assert!(rig.metric("age_seconds", "feed.rpz") < 60.0);
    assert_has!(rig.target.ctl("status"), "feed.rpz: 29 rules, ", " hits; serial 3, ");
}

#[test]
fn a_transfer_that_is_forged_unsigned_old_or_cut_short_changes_nothing() {
    let primary = Primary::start(1, &names(0..5));
    let rig = Rig::start(Site::default(), &primary.entry());
    rig.wait_for("n0.example", IN_FEED);
    for (fault, count, warning) in [
        (Fault::UnsignedMiddle, 210, "lacks a TSIG signature"),
        (Fault::ForgedRecord, 9, "wrong TSIG signature"),
        (Fault::UnsignedEnd, 9, "lacks a TSIG signature"),
        (Fault::OldSignature, 9, "too far apart"),
        (Fault::CutShort, 9, "the connection closed"),
    ] {
        let mut script = primary.script.lock();
        (script.fault, script.history) = (Some(fault), vec![(2, names(1..count))]);
        drop(script);
        rig.wait_for_warning(warning);
        assert_eq!(rig.ask("n0.example"), IN_FEED);
        assert_eq!([rig.ask("n8.example"), rig.ask("forged.example")], [OPEN; 2]);
    }
    assert_eq!(rig.metric("failing", "feed.rpz"), 1.0);
    primary.script.lock().fault = None;
    rig.wait_for("n8.example", IN_FEED);
    assert_eq!(rig.metric("failing", "feed.rpz"), 0.0);

    // Without its key the feed is not asked at all, and keeps its rules.
    rig.site.write("feed.key", SECRET);
    let (status, reply, _) = rig.target.try_ctl("reload");
    assert_eq!((status, rig.ask("n8.example").as_str()), (1, IN_FEED));
    assert_has!(reply, "feed.key: it gives no secret");
    assert!(!(reply + &rig.target.log() + &rig.target.ctl("status")).contains(&SECRET[..12]));
}

#[test]
fn a_feed_that_shrinks_or_goes_back_waits_for_the_operator() {
    let primary = Primary::start(10, &names(0..100));
    let mut rig = Rig::start(Site::default(), &primary.entry());
    rig.wait_for("n99.example", IN_FEED);
    assert_has!(rig.target.try_ctl("accept feed.rpz").2, "no copy of it is waiting");
    assert_has!(rig.target.try_ctl("accept other.rpz").2, "no such zone");

    primary.publish(11, &names(0..1));
    rig.wait_for_warning(
        "1 rule, down from 100; if that is right, run `oblique ctl accept feed.rpz`",
    );
    assert_eq!(primary.take_transfers(), [AXFR, IXFR]);
    let connections = primary.script.lock().connections;
    eventually("more checks", || primary.script.lock().connections > connections + 1);
    assert_eq!((rig.ask("n99.example").as_str(), primary.take_transfers()), (IN_FEED, vec![]));
    assert_has!(rig.target.ctl("accept Feed.rpz."), "serial 11");
    assert_eq!(rig.ask("n99.example"), OPEN);
    rig.crash();
    assert_eq!([rig.ask("n0.example"), rig.ask("n99.example")], [IN_FEED, OPEN]);

    primary.script.lock().history = vec![(5, names(5..6))];
    rig.wait_for_warning("has serial 5, back from 11");
    assert_eq!([rig.ask("n0.example"), rig.ask("n5.example")], [IN_FEED, OPEN]);
    rig.target.ctl("accept feed.rpz");
    assert_eq!([rig.ask("n0.example"), rig.ask("n5.example")], [OPEN, IN_FEED]);

    // The operator cannot mend a vendor's rule, so that alone is left out.
    primary.publish(6, &["24.1.2.0.192.rpz-ip".into(), "n6.example".into()]);
    rig.wait_for("n6.example", IN_FEED);
    rig.wait_for_warning("is not an address trigger");
}

#[test]
fn the_stored_copy_serves_at_once_with_the_primary_down_until_it_expires() {
    let primary = Primary::start(7, &names(0..3));
    let mut rig = Rig::start(Site::default(), &primary.entry());
    rig.wait_until_stored(7);
    rig.target.kill();
    // A connection that came earlier would be counted before this one.
    let count = || {
        let mut probe = std::net::TcpStream::connect(primary.address).unwrap();
        probe.shutdown(std::net::Shutdown::Write).unwrap();
        std::io::copy(&mut probe, &mut std::io::sink()).unwrap();
        primary.script.lock().connections
    };
    let before = count();
    assert_eq!((rig.check().0, count()), (0, before + 1), "--check makes no connection");
    drop(primary);

    rig.target.start_again();
    assert_eq!(rig.ask("n0.example"), IN_FEED);
    rig.wait_for_warning("policy zone feed.rpz keeps its last good copy: the primary 127.0.0.1:");
    let _neighbour = rig.site.target("state-dir = 's'");
    assert!(rig.target.reload(""));
    assert_eq!(rig.ask("n0.example"), IN_FEED);

    rig.target.kill();
    let copy = rig.copies().remove(0);
    let backdate = |hours| {
        let time = SystemTime::now() - Duration::from_hours(hours);
        std::fs::File::open(&copy).unwrap().set_modified(time).unwrap();
    };
    backdate(25);
    rig.target.start_again();
    rig.wait_for_warning("policy zone feed.rpz has expired");
    assert_eq!((rig.ask("n0.example").as_str(), rig.metric("rules", "feed.rpz")), (OPEN, 0.0));

    rig.target.kill();
    backdate(23);
    rig.target.start_again();
    let _successor = restart(&mut rig.target);
    assert_eq!(rig.ask("n0.example"), IN_FEED);
}

#[test]
fn a_damaged_or_lost_copy_is_fetched_again_and_a_later_releases_is_left_alone() {
    let primary = Primary::start(7, &names(0..3));
    let mut rig = Rig::start(Site::default(), &primary.entry());
    rig.wait_until_stored(7);
    let copy = rig.copies().remove(0);
    let whole = std::fs::read(&copy).unwrap();
    let is_whole = || std::fs::read(&copy).is_ok_and(|bytes| bytes == whole);
    std::fs::remove_file(&copy).unwrap();
    eventually("a new copy", is_whole);
    std::fs::write(&copy, &whole[..whole.len() - 30]).unwrap();
    rig.crash();
    eventually("a mended copy", is_whole);

    std::fs::write(&copy, "{\"version\": 2}\n").unwrap();
    rig.crash();
    rig.wait_for_warning("its format is version 2");
    primary.publish(8, &names(0..4));
    rig.wait_for("n3.example", IN_FEED);
    assert_eq!(std::fs::read_to_string(&copy).unwrap(), "{\"version\": 2}\n");

    std::fs::remove_file(&copy).unwrap();
    rig.wait_until_stored(8);
    assert!(rig.target.reload("resolver.policy-zones = []"));
    eventually("the unused copy to go", || rig.copies().is_empty());
    assert!(!web::fetch(rig.target.metrics, "/metrics").contains("feed.rpz"));
}

#[test]
fn each_file_fails_alone_at_a_reload_and_at_the_start() {
    let site = Site::default();
    site.write("feed.rpz", zone_file(100, 0..1000));
    site.write("court.rpz", zone_file(1, 2000..2001));
    let mut rig = Rig::start(site, "'court.rpz', 'feed.rpz'");
    rig.wait_until_stored(100);

    for (feed, court, cause, check) in [
        (zone_file(101, 0..999) + "bad CNAM .\n", 2001, "feed.rpz:1001: `CNAM` is not", 1),
        (zone_file(102, 0..1), 2002, "the new copy has 1 rule, down from 1000", 0),
    ] {
        rig.site.write("feed.rpz", feed);
        rig.site.write("court.rpz", zone_file(2, court..court + 1));
        let (status, reply, _) = rig.target.try_ctl("reload");
        assert_eq!((status, rig.check().0), (1, check));
        assert_has!(reply, "policy zone feed.rpz keeps its last good copy", cause);
        assert_has!(rig.check().2, cause);
        for _reloaded_then_restarted in 0..2 {
            let answers = [rig.ask(&format!("n{court}.example")), rig.ask("n999.example")];
            assert_eq!(answers, [IN_COURT, IN_FEED]);
            assert_eq!(
                ["court.rpz", "feed.rpz"].map(|zone| rig.metric("failing", zone)),
                [0.0, 1.0]
            );
            rig.crash();
        }
    }
    rig.target.ctl("accept feed.rpz");
    rig.crash();
    assert_eq!([rig.ask("n0.example"), rig.ask("n999.example")], [IN_FEED, OPEN]);
    rig.target.ctl("reload");

    // With no copy to fall back on, a target would be ready and block nothing.
    assert!(!rig.target.reload("resolver.policy-zones = ['absent.rpz', 'court.rpz']"));
    assert_eq!(rig.ask("n2002.example"), IN_COURT);
    rig.target.kill();
    let config = std::fs::read_to_string(&rig.target.config).unwrap();
    rig.site.write("absent.toml", config.replace("court.rpz", "absent.rpz"));
    let target = rig.site.command("oblique-target");
    let mut start = rig.site.command("timeout 30");
    let (status, _, error) = output(start.arg(target.get_program()).arg("--config=absent.toml"));
    assert_eq!(status, 1);
    assert_has!(error, "absent.rpz");
}

#[test]
fn a_bad_download_of_a_zone_leaves_the_last_good_copy_and_its_url_is_not_shown() {
    let site = Site::default();
    let body = Arc::new(Mutex::new(zone_file(1, 0..40)));
    let served = body.clone();
    let host = web::Fake::new(&site.pki, move |request| {
        let body = served.lock().clone();
        let tag = body.len().to_string();
        let is_known = request.headers().get("if-none-match").is_some_and(|known| *known == *tag);
        let (status, body) = if is_known { (304, String::new()) } else { (200, body) };
        let mut reply = web::reply(status, "text/plain", body);
        reply.headers_mut().insert("etag", tag.parse().unwrap());
        reply
    });
    site.write("own.rpz", "n50.example CNAME .\n");
    let include = format!("{}$INCLUDE {}\n", zone_file(2, 0..40), site.path("own.rpz").display());
    let url = format!("https://localhost:{}/hush-hush/list.rpz", host.address.port());
    let rig = Rig::start(site, &format!("{{url = '{url}'}}"));
    let blocked = "NXDomain policy zone localhost";
    rig.wait_for("n39.example", blocked);
    let is_conditional =
        |request: &web::Request<_>| request.headers().contains_key("if-none-match");
    eventually("an ETag", || host.seen("GET").iter().any(is_conditional));

    for (text, warning) in [
        (String::new(), "it has no SOA record"),
        ("<!DOCTYPE html>\n<p>Log in".into(), "the download is an HTML page"),
        (include, "may not $INCLUDE"),
        (zone_file(2, 0..30) + "n30.example CNAME rpz-pass", "cut off in the middle of a line"),
        (zone_file(2, 0..2), "2 rules, down from 40"),
    ] {
        *body.lock() = text;
        rig.wait_for_warning(warning);
        assert_eq!([rig.ask("n39.example"), rig.ask("n50.example")], [blocked, OPEN]);
    }
    // A file on a web server need not raise its serial.
    *body.lock() = zone_file(0, 1..51);
    rig.wait_for("n50.example", blocked);
    let shown = [rig.target.log(), rig.target.status().to_string(), rig.target.ctl("status")];
    assert!(!shown.concat().contains("hush"));
}

#[test]
fn a_source_that_makes_no_sense_is_refused_with_its_cause() {
    let site = Site::default();
    for (zones, cause) in [
        ("{primary = '127.0.0.1'}", "`primary` needs `zone`"),
        ("{zone = 'a', primary = 'ns.example'}", "`primary` must be an address"),
        ("{file = 'a', url = 'https://localhost/'}", "exactly one of"),
        ("{url = 'https://localhost/', tsig-key = 'k'}", "`tsig-key` goes with `primary`"),
        ("{url = 'tls://localhost'}", "`url` must be https://"),
        ("'https://localhost/'", "write a URL as"),
        ("{zone = 'a', primary = '::1', tsig-key = 'absent.key'}", "absent.key: No such file"),
        ("{zone = 'a', primary = '::1'}, {zone = 'A.', primary = '[::1]:5'}", "two policy zones"),
    ] {
        site.write("c.toml", format!("dns.listen = '[::1]:53'\nresolver.policy-zones = [{zones}]"));
        let (status, _, error) =
            output(&mut site.command("oblique-target --config c.toml --check"));
        assert_eq!(status, 1, "{zones}");
        assert_has!(error, cause);
    }
}

#[test]
fn a_command_blocks_at_once_whatever_is_cached_or_passed_and_lasts() {
    let site = Site::default();
    site.write("court.rpz", zone_file(1, 0..0) + "shop.example CNAME rpz-passthru.\n");
    let mut rig = Rig::start(site, "'court.rpz'");
    let answers =
        |rig: &Rig| ["www.bad.example", "shop.example", "good.example"].map(|n| rig.ask(n));
    let open = [OPEN, "NoError www.bad.example. 192.0.2.7", OPEN];
    let blocked = [
        "NXDomain blocked by the operator",
        "NXDomain www.bad.example. blocked by the operator",
        OPEN,
    ];
    assert_eq!(answers(&rig), open);
    assert_has!(rig.target.ctl("block https://Bad.example/a"), "bad.example and the names below");
    assert_eq!(answers(&rig), blocked);
    assert_has!(rig.target.ctl("trace bad.example"), "given NXDOMAIN by `ctl block`");
    assert_has!(rig.target.try_ctl("block .").2, "every name");
    assert_has!(rig.target.try_ctl("block *.bad.example").2, "no wildcard");

    rig.target.ctl("reload");
    assert_eq!(answers(&rig), blocked);
    rig.crash();
    assert_eq!(answers(&rig), blocked);
    let _successor = restart(&mut rig.target);
    assert_eq!(answers(&rig), blocked);
    assert_eq!(rig.target.ctl("block list").trim(), "bad.example");
    assert_has!(rig.target.try_ctl("block remove www.bad.example").2, "no command has blocked");
    rig.target.ctl("block remove bad.example");
    assert_eq!(answers(&rig), open);
}

#[test]
fn block_is_typed_and_answered_alike_on_the_stub_and_the_target() {
    let site = Site::default();
    let [target, _proxy, stub] = site.chain(["", "", ""]);
    let words = [
        "block b.test",
        "block a.test --json",
        "block list --json",
        "block remove a.test",
        "block b.test --undo",
        "block list",
    ];
    let [on_target, on_stub] = [&target, &stub].map(|daemon| words.map(|words| daemon.ctl(words)));
    assert_eq!(on_target, on_stub);
    assert_has!(on_target[2], "a.test", "b.test");
    assert_has!(on_target[5], "no name is blocked");
}
