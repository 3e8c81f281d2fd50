//! A scripted primary for the zone `feed.rpz`, whose SOA has it asked every second.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use hickory_proto::op::{Message, OpCode};
use hickory_proto::rr::rdata::tsig::{TSIG, TsigAlgorithm, make_tsig_record};
use hickory_proto::rr::rdata::{CNAME, SOA};
use hickory_proto::rr::{Name, RData, Record, RecordType, TSigner};
use oblique_testkit::{free_address, runtime};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub(super) const SECRET: &str = "c2l4dGVlbiBieXRlIGtleQ==";

pub(super) struct Primary {
    pub(super) address: SocketAddr,
    pub(super) script: Arc<Mutex<Script>>,
    _task: JoinSet<()>,
}

#[derive(Default)]
pub(super) struct Script {
    /// Each serial so far, with the names that it blocks.
    pub(super) history: Vec<(u32, Vec<String>)>,
    pub(super) fault: Option<Fault>,
    /// The type of each transfer that was asked for.
    pub(super) transfers: Vec<RecordType>,
    pub(super) connections: usize,
}

/// Each spoils transfers, and leaves the replies to SOA queries alone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    ForgedRecord,
    UnsignedEnd,
    UnsignedMiddle,
    OldSignature,
    CutShort,
}

impl Primary {
    pub(super) fn start(serial: u32, names: &[String]) -> Self {
        let (address, script) = (free_address(), Arc::new(Mutex::new(Script::default())));
        script.lock().history.push((serial, names.to_vec()));
        let listener = runtime().block_on(TcpListener::bind(address)).unwrap();
        let (mut task, shared) = (JoinSet::new(), script.clone());
        let accepting = async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, shared.clone()));
            }
        };
        task.spawn_on(accepting, runtime().handle());
        Self { address, script, _task: task }
    }

    pub(super) fn publish(&self, serial: u32, names: &[String]) {
        self.script.lock().history.push((serial, names.to_vec()));
    }

    /// The entry of `policy-zones` for it.
    pub(super) fn entry(&self) -> String {
        format!("{{zone = 'feed.rpz', primary = '{}', tsig-key = 'feed.key'}}", self.address)
    }

    pub(super) fn take_transfers(&self) -> Vec<RecordType> {
        std::mem::take(&mut self.script.lock().transfers)
    }
}

async fn serve(mut stream: TcpStream, script: Arc<Mutex<Script>>) -> std::io::Result<()> {
    script.lock().connections += 1;
    let mut query = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut query).await?;
    let messages = script.lock().reply(&query);
    for message in messages {
        stream.write_all(&[&(message.len() as u16).to_be_bytes()[..], &message].concat()).await?;
    }
    Ok(())
}

impl Script {
    /// Each message has two records, and only every third is signed.
    fn reply(&mut self, query: &[u8]) -> Vec<Vec<u8>> {
        let key = b"sixteen byte key".to_vec();
        let signer = TSigner::new(key, TsigAlgorithm::HmacSha256, name("feed.key"), 300).unwrap();
        let (mut mac, ..) = signer.verify_message_byte(query, None, true).unwrap();
        let query = Message::from_vec(query).unwrap();
        let records = self.records(&query);
        let fault = self.fault.filter(|_| records.len() > 1);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let time = if fault == Some(Fault::OldSignature) { now - 400 } else { now };

        let (mut messages, mut unsigned) = (Vec::new(), Vec::<u8>::new());
        let last = (records.len() - 1) / 2;
        for (index, chunk) in records.chunks(2).enumerate() {
            let mut message = Message::response(query.metadata.id, OpCode::Query);
            message.add_answers(chunk.to_vec());
            unsigned.extend(message.to_vec().unwrap());
            let is_signed = match fault {
                Some(Fault::UnsignedEnd) => index == 0,
                Some(Fault::UnsignedMiddle) => index == 0 || index == last,
                _ => index % 3 == 0 || index == last,
            };
            if is_signed {
                let (algorithm, id) = (TsigAlgorithm::HmacSha256, query.metadata.id);
                let tsig = TSIG::new(algorithm, time, 300, Vec::new(), id, None, Vec::new());
                let covered = match index {
                    0 => signer.encode_response_tbs(&mac, &unsigned, &tsig).unwrap(),
                    _ => {
                        [&[0, 32][..], &mac, &unsigned, &time.to_be_bytes()[2..], &[1, 44]].concat()
                    }
                };
                (mac, unsigned) = (signer.sign(&covered).unwrap(), Vec::new());
                let record = make_tsig_record(name("feed.key"), tsig.set_mac(mac.clone()));
                message.set_signature(Box::new(record));
            } else if fault == Some(Fault::ForgedRecord) {
                message.answers[0] = rule("forged.example");
            }
            messages.push(message.to_vec().unwrap());
        }
        if fault == Some(Fault::CutShort) {
            messages.pop();
        }
        messages
    }

    /// An IXFR from a serial that is not in the history gets the whole zone.
    fn records(&mut self, query: &Message) -> Vec<Record> {
        let (serial, names) = self.history.last().unwrap();
        let mut records = vec![soa(*serial)];
        match query.queries[0].query_type() {
            RecordType::SOA => return records,
            transfer => self.transfers.push(transfer),
        }
        let theirs = query.authorities.iter().find_map(|record| match &record.data {
            RData::SOA(soa) => self.history.iter().position(|(serial, _)| *serial == soa.serial),
            _ => None,
        });
        match theirs {
            None => records.extend(names.iter().map(|name| rule(name))),
            Some(start) => {
                for step in self.history[start..].windows(2) {
                    for (side, other) in [(&step[0], &step[1]), (&step[1], &step[0])] {
                        records.push(soa(side.0));
                        let own = side.1.iter().filter(|name| !other.1.contains(name));
                        records.extend(own.map(|name| rule(name)));
                    }
                }
            }
        }
        records.push(soa(*serial));
        records
    }
}

fn name(text: &str) -> Name {
    Name::from_ascii(format!("{text}.")).unwrap()
}

fn soa(serial: u32) -> Record {
    let soa = SOA::new(name("ns"), name("me"), serial, 1, 1, 86_400, 60);
    Record::from_rdata(name("feed.rpz"), 60, RData::SOA(soa))
}

fn rule(blocked: &str) -> Record {
    Record::from_rdata(name(&format!("{blocked}.feed.rpz")), 60, RData::CNAME(CNAME(Name::root())))
}
