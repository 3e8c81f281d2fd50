//! Every format, read from bytes.

use std::io::{Cursor, Write};
use std::time::Duration;

use etherparse::PacketBuilder;
use oblique_wire::{QueryStyle, Question, RecordType};
use pcap_file::pcap::{PcapPacket, PcapWriter};
use proptest::prelude::*;

use super::container::read_stream;
use super::entry::{Entry, Needs, Origin, Sink};

/// Each query as `NAME TYPE`, or the error.
fn questions(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let describe = |entry| match entry {
        Entry::Query { question: Some(question), .. } => {
            format!("{} {}", question.name, question.qtype)
        }
        _ => panic!("an entry has no question"),
    };
    Ok(read(bytes.as_ref(), Needs { question: true, origin: false })?
        .into_iter()
        .map(describe)
        .collect())
}

fn origins(bytes: impl AsRef<[u8]>) -> Result<Vec<Origin>, String> {
    let origin = |entry| match entry {
        Entry::Query { origin: Some(origin), .. } => origin,
        _ => panic!("an entry has no origin"),
    };
    Ok(read(bytes.as_ref(), Needs { question: false, origin: true })?
        .into_iter()
        .map(origin)
        .collect())
}

fn read(mut bytes: &[u8], needs: Needs) -> Result<Vec<Entry>, String> {
    let mut entries = Vec::new();
    let mut keep = |entry| {
        entries.push(entry);
        Ok(())
    };
    read_stream(&mut bytes, &mut Sink::new(needs, &mut keep), 0)
        .map_err(|problem| problem.to_string())?;
    Ok(entries)
}

#[test]
fn lists_read_alike_however_they_are_saved() {
    let utf16: Vec<u8> =
        "\u{feff}a.test\r\nb.test".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(questions(utf16).unwrap(), ["a.test. A", "b.test. A"]);
    for text in [
        "; note\n\nA.test.\ta ; why\nb.test IN A # why\n",
        "1,a.test\r2,b.test",
        "sep=;\n\"Rank\";\"Domain\"\n\"1\";\"a.test\"\n2 ; b.test\n;;\n",
        "Top sites, May\n\nGlobalRank,TldRank,Domain\n1,1,a.test\nGlobalRank,TldRank,Domain\n2,2,b.test",
        "1,a.test,10.0\n2,b.test,9.5",
        "a.test ; A\nb.test ; why",
    ] {
        assert_eq!(questions(text).unwrap(), ["a.test. A", "b.test. A"], "{text}");
    }
}

#[test]
fn a_table_gives_its_name_and_type_wherever_they_are() {
    for text in [
        "1798320000.123,192.0.2.7,53124,www.example.org,AAAA",
        "2026-12-27 11:31:02 2001:db8::7 53124 AAAA www.example.org NOERROR",
        "1798320000.123,www.example.org,AAAA",
        "1798320000,c7f3,udp,www.example.org,IN,AAAA",
        "1798320000,pc.home.example,192.0.2.7,www.example.org,AAAA",
        "frame.time_epoch\tip.src\tdns.qry.name\tdns.qry.type\n1.5\t192.0.2.7\twww.example.org\t28",
        r#"{"ts": 1798320000, "client": "192.0.2.7", "qname": "www.example.org", "qtype": "AAAA"}"#,
    ] {
        assert_eq!(questions(text).unwrap(), ["www.example.org. AAAA"], "{text}");
    }
    let odd_name_first = "1,192.0.2.7,1,wpad,A\n2,192.0.2.7,1,a.test,MX";
    assert_eq!(questions(odd_name_first).unwrap(), ["wpad. A", "a.test. MX"]);
}

#[test]
fn what_cannot_be_told_is_refused_without_quoting_an_address() {
    for (text, cause) in [
        ("1798320000.123,192.0.2.7,53124", "1: cannot tell which field is the name"),
        ("1798320000.123,192.0.2.7", "1: cannot tell which field is the name"),
        ("1798320000.123,192.0.2.7,53124,a.test,28", "1: cannot tell which field is the type"),
        ("1,a.test\n2,192.0.2.7", "2: there is an address where a name should be"),
        ("a.test A\nb.test 192.0.2.7", "2: \"(an address)\" is not a record type"),
        ("a.test A\n\nb.test AA", "3: \"AA\" is not a record type"),
        ("https://a.test/", "1: \"https://a.test/\" is not a domain name"),
        ("1,a.test\n#REF!,b.test", "2: \"b.test\" is not a record type"),
        ("a\0b\0", "this is not a capture"),
    ] {
        let error = questions(text).unwrap_err();
        assert!(error.starts_with(cause) && !error.contains("192.0.2.7"), "{text}: {error}");
    }
}

#[test]
fn a_table_gives_its_time_and_client_in_any_spelling() {
    let expected = Origin::new(1_700_000_000_500_000, "2001:db8::1".parse().unwrap(), Some(53));
    for text in [
        "1700000000.5,2001:db8::1,53",
        "Port\tClient IP\tTime\n53\t2001:db8::1\t2023-11-14 22:13:20.5",
        "Date,Time,IP,Port\n2023-11-14,22:13:20.5,2001:db8::1,53.0",
        "2023-11-14 22:13:20.5 2001:db8::1 53",
        "\"2023-11-15T00:13:20.5+02:00\";\"[2001:db8::1]:53\"",
        "[\n{\"ts\": 1700000000500, \"ip\": \"2001:db8::1\", \"port\": 53},\n]",
    ] {
        assert_eq!(origins(text), Ok(vec![expected]), "{text}");
    }
}

#[test]
fn each_servers_log_gives_its_queries_and_nothing_else() {
    for (log, port) in [
        (
            "14-Nov-2023 22:13:20.000 general: info: running\n\
             14-Nov-2023 22:13:20.000 queries: info: client @0x7f 192.0.2.7#53124 (a.test): \
             view inside: query: a.test IN HTTPS +E(0)TK (192.0.2.53)",
            Some(53124),
        ),
        (
            "2023-11-14T22:13:20Z ns named[7]: client 192.0.2.7#53124/key k: query: a.test IN HTTPS +S (::1)",
            None,
        ),
        (
            "[1700000000] unbound[7:0] info: 192.0.2.7 a.test. HTTPS IN\n\
             [1700000000] unbound[7:0] info: 192.0.2.7 a.test. HTTPS IN NXDOMAIN 0.000000 1 98",
            None,
        ),
        (
            "Tue Nov 14 22:13:20 2023 daemon.info dnsmasq[7]: 1 192.0.2.7/53124 query[type=65] a.test from 192.0.2.7\n\
             Tue Nov 14 22:13:20 2023 daemon.info dnsmasq[7]: query[A] <name unprintable> from 192.0.2.7\n\
             Tue Nov 14 22:13:20 2023 daemon.info dnsmasq[7]: reply a.test is NODATA",
            None,
        ),
    ] {
        assert_eq!(questions(log).unwrap(), ["a.test. HTTPS"], "{log}");
        let expected = Origin::new(1_700_000_000_000_000, CLIENT.into(), port);
        assert_eq!(origins(log), Ok(vec![expected]), "{log}");
    }
    let untimed = "client @0x7f 192.0.2.7#53124 (a.test): query: a.test IN A + (::1)";
    assert!(origins(untimed).unwrap_err().starts_with("1: the query has no time"));
}

fn query(name: &str, style: QueryStyle) -> Vec<u8> {
    Question::new(name.parse().unwrap(), RecordType::AAAA).to_query(style)
}

fn framed_query(name: &str) -> Vec<u8> {
    let query = query(name, QueryStyle::BARE);
    [&(query.len() as u16).to_be_bytes(), &query[..]].concat()
}

fn udp(payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let headers = PacketBuilder::ethernet2([1; 6], [2; 6]).single_vlan(7.try_into().unwrap());
    headers.ipv4(CLIENT, SERVER, 64).udp(40_000, 53).write(&mut frame, payload).unwrap();
    frame
}

fn tcp(port: u16, sequence: u32, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let headers = PacketBuilder::ethernet2([1; 6], [2; 6]).ipv4(CLIENT, SERVER, 64);
    headers.tcp(port, 53, sequence, 1000).write(&mut frame, payload).unwrap();
    frame
}

fn pcap(frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut writer = PcapWriter::new(Vec::new()).unwrap();
    for frame in frames {
        writer
            .write_packet(
                &PcapPacket::new(Duration::from_secs(1), frame.len() as u32, frame).unwrap(),
            )
            .unwrap();
    }
    writer.into_inner()
}

#[test]
fn a_capture_gives_only_its_clients_queries_and_each_once() {
    let mut reply = query("reply.test", QueryStyle::BARE);
    reply[2] |= 0x80;
    let stream = [framed_query("b.test"), framed_query("c.test")].concat();
    // The sequence numbers wrap, a length is split, and two segments are sent again.
    let start = u32::MAX - 9;
    let capture = pcap([
        udp(&query("a.test", QueryStyle::BARE)),
        udp(&reply),
        udp(&query("upstream.test", QueryStyle::ITERATIVE)),
        tcp(1, start, &stream[..1]),
        tcp(2, 0, b"\x16\x03\x01 a TLS record"),
        tcp(1, start + 1, &stream[1..20]),
        tcp(1, start + 1, &stream[1..]),
        tcp(1, start, &stream),
        vec![0; 5],
    ]);
    let expected = ["a.test. AAAA", "b.test. AAAA", "c.test. AAAA"];
    assert_eq!(questions(&capture).unwrap(), expected);
    let ports: Vec<_> = origins(&capture).unwrap().iter().map(|origin| origin.port).collect();
    assert_eq!(ports, [None, Some(1), Some(1)]);
    assert_eq!(questions(&capture[..capture.len() - 3]).unwrap(), expected);
}

#[test]
fn a_capture_from_a_forwarder_has_each_miss_once_and_not_the_forwarder_as_a_client() {
    let packet = |from: (u8, u16), to: (u8, u16), name: &str, is_reply: bool| {
        let mut message = query(name, QueryStyle::BARE);
        message[2] |= u8::from(is_reply) << 7;
        let ip =
            PacketBuilder::ethernet2([1; 6], [2; 6]).ipv4([10, 0, 0, from.0], [10, 0, 0, to.0], 64);
        let mut frame = Vec::new();
        ip.udp(from.1, to.1).write(&mut frame, &message).unwrap();
        frame
    };
    // The forwarder is host 1. It sends from there, or from its other side, or all is on one host.
    for (client, sender, upstream) in [(7, 1, (9, 53)), (7, 2, (9, 53)), (1, 1, (1, 5353))] {
        let (client, forwarder, sender) = ((client, 40_000), (1, 53), (sender, 50_000));
        let capture = pcap([
            packet(client, forwarder, "miss.test", false),
            packet(sender, upstream, "miss.test", false),
            packet(sender, upstream, "key.test", false),
            packet(forwarder, client, "miss.test", true),
            // Another client asks the same of the forwarder's other address, once it is answered.
            packet((8, 40_001), (3, 53), "miss.test", false),
            // One client asks two servers at once.
            packet((8, 40_002), (4, 53), "both.test", false),
            packet((8, 40_003), (5, 53), "both.test", false),
        ]);
        let expected = ["miss", "miss", "both", "both"].map(|name| format!("{name}.test. AAAA"));
        assert_eq!(questions(capture).unwrap(), expected);
    }
}

#[test]
fn only_so_many_unfinished_tcp_streams_are_remembered() {
    let query = framed_query("a.test");
    let starts = (0..40_000).map(|port| tcp(port, 0, &query[..9]));
    let ends = (0..40_000).map(|port| tcp(port, 9, &query[9..]));
    let joined = questions(pcap(starts.chain(ends))).unwrap().len();
    assert!((30_000..=32_768).contains(&joined), "{joined}");
}

#[test]
fn a_captured_tcp_message_over_1024_bytes_is_not_taken_for_a_query() {
    for (length, expected) in [(1024u16, 1), (1025, 0)] {
        let mut message = query("a.test", QueryStyle::BARE);
        let padding = length - message.len() as u16 - 4;
        // The query ends with the length of its EDNS options, of which it has none.
        message.truncate(message.len() - 2);
        message.extend([padding + 4, 12, padding].into_iter().flat_map(u16::to_be_bytes));
        message.resize(length.into(), 0);
        let segment = tcp(1, 0, &[&length.to_be_bytes(), &message[..]].concat());
        assert_eq!(questions(pcap([segment])).unwrap().len(), expected);
    }
}

#[test]
fn a_header_and_a_servers_log_are_looked_for_only_so_far() {
    let table = |titles| format!("{}name,type\na.test,A", "Our busiest names\n".repeat(titles));
    assert_eq!(questions(table(19)).unwrap(), ["a.test. A"]);
    assert!(questions(table(20)).is_err());

    let other_line = format!("Nov 14 22:13:20 gw kernel: {}\n", "x".repeat(1 << 15));
    let query = "Nov 14 22:13:20 gw dnsmasq[7]: query[A] a.test from 192.0.2.7";
    assert_eq!(questions(other_line.repeat(120) + query).unwrap(), ["a.test. A"]);
    assert!(questions(other_line.repeat(128) + query).is_err());
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[test]
fn archives_are_read_whole() {
    let capture = pcap([udp(&query("b.test", QueryStyle::BARE))]);
    let archive =
        zip(&[("a.txt", b"a.test A"), ("__MACOSX/._a.txt", b"\0"), ("b.pcap.gz", &gzip(&capture))]);
    assert_eq!(questions(archive).unwrap(), ["a.test. A", "b.test. AAAA"]);
    assert_eq!(questions([gzip(b"a.test\n"), gzip(b"b.test\n")].concat()).unwrap().len(), 2);

    assert!(
        questions(zip(&[("bad.txt", b"a.test NOPE")])).unwrap_err().starts_with("bad.txt: 1: ")
    );
    assert!(
        questions(zip(&[("[Content_Types].xml", b"")])).unwrap_err().contains("save it as CSV")
    );
    assert!(questions(b"\x28\xb5\x2f\xfd").unwrap_err().contains("zstd -dc"));
    assert!(questions(&gzip(b"a.test\n")[..15]).is_err());
}

#[test]
fn lines_frames_and_nesting_past_their_limits_are_refused() {
    let long_line = format!("a.test\n{}", "x".repeat(65_537));
    assert_eq!(questions(long_line).unwrap_err(), "2: the line is over 64 KiB long");

    let huge_frame = [DNSTAP_START, &[0, 0x10, 0, 1]].concat();
    assert!(questions(huge_frame).unwrap_err().contains("a frame is over 1 MiB"));

    let nested = gzip(&gzip(&gzip(b"a.test")));
    assert!(questions(&nested).is_ok());
    assert!(questions(gzip(&nested)).unwrap_err().contains("nested too deeply"));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_line_of_a_list_is_read_or_named(line in "[a-c1.,;#\"é \\t\\\\A]{1,12}") {
        match questions(format!("a.test A\n{line}")) {
            Ok(read) => prop_assert!((1..=2).contains(&read.len())),
            Err(error) => prop_assert!(error.starts_with("2: "), "{error}"),
        }
    }

    #[test]
    fn a_line_of_a_table_is_read_or_named(line in "([0-9]{1,4}|[-+:,./TZé{\"]|::1|2023-11-14T22:13:20){1,8}") {
        match origins(format!("1,::1,1\n{line}")) {
            Ok(read) => prop_assert!((1..=2).contains(&read.len())),
            Err(error) => prop_assert!(error.starts_with("2: "), "{error}"),
        }
    }

    #[test]
    fn damage_to_one_packet_spares_those_before_it(at in 0usize..80, byte: u8) {
        let whole = pcap([udp(&query("a.test", QueryStyle::BARE)), tcp(1, 0, &framed_query("b.test"))]);
        let mut damaged = whole.clone();
        damaged[whole.len() - 1 - at] = byte;
        prop_assert_eq!(&questions(damaged).unwrap()[0], "a.test. AAAA");
    }
}

const CLIENT: [u8; 4] = [192, 0, 2, 7];
const SERVER: [u8; 4] = [192, 0, 2, 53];
const DNSTAP_START: &[u8] = &[0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 2];
