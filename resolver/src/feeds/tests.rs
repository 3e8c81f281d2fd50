//! What is too slow, too large or too varied for a test of the whole program.

use std::time::Duration;

use aws_lc_rs::hmac;
use hickory_proto::rr::rdata::tsig::TsigAlgorithm;
use oblique_upstream::Error;
use oblique_wire::{Header, Name, RecordType};
use tokio::io::{AsyncWriteExt, duplex};
use tokio::time::{Instant, sleep};

use super::changes::{Changes, MAX_CHANGES};
use super::key_file;
use super::receiver::{Progress, Receiver, Reply, Request};
use super::transfer::{Primary, TransferError, exchange};
use super::zone_data::{Soa, ZoneData};
use crate::master_file::Record;

const SECRET: &str = "//79/Pv6+fj39vX08/Lx8A==";

fn read_key(text: &str) -> Result<super::tsig::Key, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text.replace('@', SECRET)).unwrap();
    key_file::load(file.path()).map_err(|error| error.to_string())
}

#[test]
fn a_key_is_read_as_each_program_and_vendor_writes_it() {
    let bytes: Vec<u8> = (240..=255).rev().collect();
    let expected = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, &bytes), b"");
    for text in [
        "key \"feed.key\" {\n\talgorithm hmac-sha512;\n\tsecret \"@\";\n};\n",
        "\u{feff}// secret: x\r\nkey feed.key. { /* key \"old\" */ secret \"@\"; algorithm \"HMAC-SHA512\"; };",
        "key “feed.key” { algorithm hmac-sha512; secret “//79/Pv6+fj3\n 9vX08/Lx8A==”; };",
        "key feed.key { algorithm hmac-sha512; secret \"@\"; };\nserver 192.0.2.5 { keys { feed.key; }; };",
        "key:\n  name: \"feed.key\"\n  algorithm: sha512\n  secret: \"@\"\nzone:\n  name: feed.rpz\n",
        "# hmac-sha512:feed.key:@\nkey:\n  - id: feed.key\n    algorithm: hmac-sha512\n    secret: @\n",
        "Key name: Feed.Key\nAlgorithm: HMAC-SHA512\nSecret: @\n",
        "name = 'feed.key'\nalgorithm = 'hmac-sha512'\nsecret = '@'\n",
        " hmac-sha512:feed.key:@\n",
    ] {
        let key = read_key(text).unwrap_or_else(|error| panic!("{error}: {text}"));
        assert_eq!(key.name.to_ascii().to_lowercase(), "feed.key.", "{text}");
        assert_eq!(key.algorithm, TsigAlgorithm::HmacSha512, "{text}");
        assert_eq!(hmac::sign(&key.secret, b"").as_ref(), expected.as_ref(), "{text}");
    }
}

#[test]
fn a_bad_key_file_gets_its_cause_and_is_not_quoted() {
    for (text, cause) in [
        ("", "it gives no secret"),
        ("@", "it gives no secret"),
        ("key k { secret \"@\"; };", "it gives no algorithm"),
        ("algorithm: hmac-sha256\nsecret: @", "it gives no name"),
        ("key k { algorithm hmac-md5; secret \"@\"; };", "HMAC-MD5"),
        ("key k { algorithm \"@\"; secret \"@\"; };", "the algorithm is none of"),
        ("hmac-sha256:k:@!", "not base64"),
        ("key a { secret \"@\"; }; key b { secret \"@\"; };", "several keys"),
    ] {
        let error = read_key(text).err().unwrap();
        assert!(error.contains(cause) && !error.contains(&SECRET[4..12]), "{error}");
    }
}

#[test]
fn the_soas_timers_are_followed_within_bounds() {
    let timers = |seconds| {
        let soa = Soa { serial: 1, refresh: seconds, retry: seconds, expire: seconds };
        [soa.refresh_after(), soa.retry_after(), soa.expire_after()].map(|wait| wait.as_secs())
    };
    assert_eq!(timers(0), [1, 1, 86_400]);
    assert_eq!(timers(900), [900, 900, 86_400]);
    assert_eq!(timers(604_800), [86_400, 3_600, 604_800]);
    assert_eq!(timers(u32::MAX), [86_400, 3_600, 24 * 604_800]);
}

/// A number stands for the root's SOA with that serial, and a word for an alias of that name.
fn record(word: &str) -> Record {
    let (owner, rtype, data) = match word.parse::<u32>() {
        Ok(serial) => {
            let numbers = [serial, 1, 1, 1, 1].map(u32::to_be_bytes).concat();
            (Name::root(), RecordType::SOA, [vec![0, 0], numbers].concat())
        }
        Err(_) => (word.parse().unwrap(), RecordType::CNAME, vec![0]),
    };
    Record { owner, rtype, ttl: 60, data }
}

fn words_of(zone: &ZoneData) -> String {
    let word = |record: Record| match Soa::of(&record) {
        Some(soa) => soa.serial.to_string(),
        None => record.owner.to_string().replace('.', ""),
    };
    zone.records().map(word).collect::<Vec<_>>().join(" ")
}

/// Returns the query's ID too.
fn receiver(request: Request, max_bytes: usize) -> (u16, Box<Receiver>) {
    let address = ([127, 0, 0, 1], 53).into();
    let primary = Primary { zone: Name::root(), address, source: None, key: None };
    let (query, receiver) = primary.prepare(request, max_bytes).unwrap();
    (Header::parse(&query).unwrap().id, receiver)
}

fn message(id: u16, word: &str) -> Vec<u8> {
    let Record { owner, rtype, data, .. } = record(word);
    let header = Header { id, flags: Header::QR, counts: [0, 1, 0, 0] }.to_bytes();
    let fixed = [0, 1, 0, 0, 0, 60, 0, data.len() as u8];
    [&header[..], owner.wire(), &rtype.to_bytes()[..], &fixed[..], &data[..]].concat()
}

/// What the zone `1 a b` becomes by an IXFR whose reply has one of `words` in each message.
fn after_ixfr(words: &str, max_bytes: usize) -> String {
    let mut ours = ZoneData::default();
    ["1", "a", "b"].into_iter().for_each(|word| ours.push(&record(word)));
    let (id, mut receiver) = receiver(Request::Ixfr(1), max_bytes);
    for word in words.split(' ') {
        receiver = match receiver.take(&message(id, word), 0) {
            Ok(Progress::Waiting(receiver)) => receiver,
            Ok(Progress::Done(Reply::Serial(_))) => return "nothing new".into(),
            Ok(Progress::Done(Reply::Whole(zone))) => return words_of(&zone),
            Ok(Progress::Done(Reply::Changes(changes))) => {
                return changes.apply(ours).map_or("no fit".into(), |zone| words_of(&zone));
            }
            Err(error) => return error.to_string(),
        };
    }
    "unfinished".into()
}

#[test]
fn an_ixfr_gives_changes_the_whole_zone_or_nothing() {
    for (reply, expected) in [
        ("2 1 a 2 c 2", "2 b c"),
        ("3 1 a 2 c 2 c 3 a 3", "3 b a"),
        ("2 1 2 2", "2 a b"),
        ("2 c d 2", "2 c d"),
        ("2 2", "2"),
        ("1", "nothing new"),
        ("2 1 x 2 2", "no fit"),
        ("2 1 a 2 c", "unfinished"),
        ("2 c d", "unfinished"),
        ("2 c 3", "its reply is malformed"),
        ("4 1 2 c 3 4 4", "its reply is malformed"),
        ("a 2", "it does not serve that zone, or not to this address and key"),
    ] {
        assert_eq!(after_ixfr(reply, 1000), expected, "{reply}");
    }
}

#[test]
fn a_transfer_has_a_limit_on_its_bytes_and_an_ixfr_on_its_changes() {
    assert_eq!(after_ixfr("2 c d 2", 142), "2 c d");
    assert_eq!(after_ixfr("2 c d 2", 141), TransferError::TooLarge.to_string());

    let (mut changes, alias) = (Changes::new(record("2")), record("a"));
    let is_noted = |number: &usize| {
        let owner = alias.owner.child(number.to_string().as_bytes()).unwrap();
        changes.note(Record { owner, ..alias.clone() }, true).is_ok()
    };
    assert_eq!((0..MAX_CHANGES + 9).take_while(is_noted).count(), 100_000);
}

#[tokio::test(start_paused = true)]
async fn a_transfer_ends_after_30_seconds_of_silence_or_ten_minutes_in_all() {
    for (pause, limit) in [(31, 30), (29, 600)] {
        let (ours, mut theirs) = duplex(4096);
        let (id, receiver) = receiver(Request::Axfr, 1 << 20);
        tokio::spawn(async move {
            for word in ["2"].into_iter().chain(["a"; 30]) {
                let message = message(id, word);
                let _ = theirs.write_all(&[vec![0, message.len() as u8], message].concat()).await;
                sleep(Duration::from_secs(pause)).await;
            }
        });
        let started = Instant::now();
        let error = exchange(ours, b"", receiver).await.err();
        assert_eq!((error, started.elapsed().as_secs()), (Some(Error::Timeout.into()), limit));
    }
}

#[test]
fn commands_block_at_most_1024_names() {
    let resolver = crate::Resolver::new(crate::Settings::default()).unwrap();
    let block =
        |number: &usize| resolver.block(&format!("n{number}.test").parse().unwrap()).is_ok();
    assert_eq!((0..1030).filter(block).count(), 1024);
}
