//! A small zone, which other modules' tests use too, and the tests of reading and answering it.

use std::path::Path;
use std::sync::LazyLock;

use hickory_proto::op::Message;
use oblique_wire::{Answer, Question, Rcode, RecordType, Section};
use proptest::prelude::*;

use super::{Zone, Zones};
use crate::records::AnswerWriter;
use crate::{Resolver, Settings};

const TEXT: &str = "$ORIGIN z.\n$TTL 5m\n@ SOA ns me ( 1 1h 1h 1w 60 ) ; comment\nwww A 192.0.2.1\n\
                    a.b TXT \"x y\"\n*.w CNAME www\nd DNAME z.\nloop CNAME loop\nout CNAME example.\n\
                    sub NS ns.example.\nodd TYPE4000 \\# 2 abcd\n";

fn local(name: &str, qtype: RecordType) -> (Question, Option<Answer>) {
    static RESOLVER: LazyLock<Resolver> = LazyLock::new(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, TEXT).unwrap();
        Resolver::new(Settings { zones: vec![file.path().into()], ..Settings::default() }).unwrap()
    });
    let question = Question::new(name.parse().unwrap(), qtype);
    let answer = RESOLVER.resolve_now(&question, None);
    (question, answer)
}

pub(crate) fn ask(name: &str, qtype: RecordType) -> (Question, Answer) {
    let (question, answer) = local(name, qtype);
    (question, answer.unwrap())
}

#[test]
fn each_kind_of_name_gets_its_answer() {
    for (name, qtype, expected) in [
        ("WWW.z.", RecordType::A, "NOERROR A"),
        ("www.z.", RecordType::AAAA, "NOERROR SOA"),
        ("b.z.", RecordType::A, "NOERROR SOA"),
        ("c.b.z.", RecordType::A, "NXDOMAIN SOA"),
        ("x.y.w.z.", RecordType::A, "NOERROR CNAME A"),
        ("x.w.z.", RecordType::CNAME, "NOERROR CNAME"),
        ("www.d.z.", RecordType::A, "NOERROR DNAME CNAME A"),
        ("no.d.z.", RecordType::A, "NXDOMAIN DNAME CNAME SOA"),
        ("loop.z.", RecordType::A, "SERVFAIL"),
    ] {
        let (_, answer) = ask(name, qtype);
        Message::from_vec(&answer.message).unwrap();
        let types = answer.records().map(|record| format!(" {}", record.rtype));
        assert_eq!(format!("{}{}", answer.rcode(), types.collect::<String>()), expected, "{name}");
    }
}

#[test]
fn aliases_and_delegations_lead_elsewhere() {
    assert!(local("out.z.", RecordType::A).1.is_none());
    assert!(local("a.sub.z.", RecordType::A).1.is_none());
}

#[test]
fn faults_are_named_by_line() {
    for (line, cause) in [
        ("www CNAME x", "CNAME and other data"),
        ("x A 300.1.1.1", "bad A data"),
        ("x.example. A 192.0.2.1", "outside the zone"),
        (" x A 192.0.2.1", "remove the space"),
        ("x TXT \"open", "not closed"),
    ] {
        let error =
            Zone::parse(&format!("{TEXT}{line}\n"), Path::new("z")).err().unwrap().to_string();
        assert!(error.starts_with("z:12: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_that_includes_itself_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("z");
    std::fs::write(&file, "$INCLUDE z\n").unwrap();
    let error = Zone::load(&file).err().unwrap().to_string();
    assert!(error.ends_with("z:1: more than 64 $INCLUDEs; does a file include itself?"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

    #[test]
    fn any_line_is_served_well_formed_or_blamed(
        rtype in prop::sample::select(vec!["A", "MX", "TXT", "HTTPS", "SRV", "CAA", "DS", "NAPTR", "TYPE999"]),
        data in "([0-9]{1,11} |\\\\# |[a-z.@\"();=,\\\\é]{1,4} |alpn=h2 |key9=[a-z] ){0,5}",
    ) {
        match Zone::parse(&format!("{TEXT}new {rtype} {data}"), Path::new("z")) {
            Ok(zone) => {
                let zones = Zones::from_iter([zone]);
                let question = Question::new("new.z.".parse().unwrap(), RecordType::ANY);
                let mut writer = AnswerWriter::new(&question);
                if let Some(set) = zones.link(&question).unwrap().set() {
                    writer.push_set(Section::Answer, set, set.ttl);
                }
                let answer = writer.finish(Rcode::NOERROR, 0);
                prop_assert!(Answer::from_reply(answer.message, &question).is_ok());
            }
            Err(error) => prop_assert!(error.to_string().starts_with("z:12: ")),
        }
    }
}

#[test]
fn a_set_has_its_lowest_ttl_and_the_soa_may_come_last() {
    let hosts = "$ORIGIN z.\nwww 60 A 192.0.2.1\nwww 30 A 192.0.2.2\nwww 10 A 192.0.2.1\n";
    let soa = "z. 60 SOA ns me 1 1h 1h 1w 60\n";
    let parse = |text: String| Zone::parse(&text, Path::new("z")).unwrap();
    let (first, last) = (parse(format!("{soa}{hosts}")), parse(format!("{hosts}{soa}")));
    assert_eq!(first.fingerprint(), last.fingerprint());
    let name: oblique_wire::Name = "www.z".parse().unwrap();
    let set = last.nodes[name.wire()].set(&name, RecordType::A).unwrap();
    assert_eq!((set.ttl, set.data), (30, vec![vec![192, 0, 2, 1], vec![192, 0, 2, 2]]));
}
