//! Tracers: made-up names that show whether a way of looking names up ends at this stub.
//!
//! `doctor` and `setup` look one up in that way, and then ask the stub whether it has come. A tracer
//! is new each time, so no cache can answer it, and no filter of answers can hide that it came.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use oblique_upstream::ask_plain;
use oblique_wire::{Answer, Name, QueryStyle, Question, Rcode, RecordType};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::answers::denial;

pub(crate) struct Tracer(pub(crate) Name);

impl Tracer {
    /// Makes one under `example`, which belongs to nobody, and which routers still forward.
    pub(crate) fn new() -> Self {
        let zone = "example".parse().expect("it is a valid name");
        Self::under(&zone).expect("the name is short")
    }

    /// Returns `None` if the name would be too long.
    pub(crate) fn under(zone: &Name) -> Option<Self> {
        zone.child(format!("{PREFIX}{:016x}", rand::random::<u64>()).as_bytes()).map(Self)
    }

    pub(crate) async fn has_reached(&self, stub: SocketAddr) -> bool {
        let question = Question::new(self.0.clone(), RecordType::TXT);
        let asked = timeout(TIMEOUT, ask_plain(stub, &question, QueryStyle::BARE)).await;
        matches!(asked, Ok(Ok(answer)) if answer.rcode() == Rcode::NOERROR)
    }

    /// The stub's side. A tracer exists once it has been asked for with another type than TXT.
    pub(crate) fn answer(question: &Question) -> Option<Answer> {
        static SEEN: Mutex<VecDeque<Name>> = Mutex::new(VecDeque::new());
        let number = question.name.first_label().strip_prefix(PREFIX.as_bytes())?;
        if number.len() != 16 {
            return None;
        }
        let mut seen = SEEN.lock();
        if !seen.contains(&question.name) {
            if question.qtype == RecordType::TXT {
                return Some(denial(question, Rcode::NXDOMAIN));
            }
            seen.truncate(MAX_SEEN - 1);
            seen.push_front(question.name.clone());
        }
        Some(denial(question, Rcode::NOERROR))
    }
}

const PREFIX: &str = "oblique-tracer-";
const MAX_SEEN: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(4);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_64_tracers_are_remembered() {
        let ask = |tracer: &Tracer, qtype| {
            Tracer::answer(&Question::new(tracer.0.clone(), qtype)).unwrap().rcode()
        };
        let tracers: Vec<_> = (0..65).map(|_| Tracer::new()).collect();
        assert_eq!(ask(&tracers[1], RecordType::TXT), Rcode::NXDOMAIN);
        tracers.iter().for_each(|tracer| _ = ask(tracer, RecordType::A));
        assert_eq!(ask(&tracers[0], RecordType::TXT), Rcode::NXDOMAIN);
        assert_eq!(ask(&tracers[1], RecordType::TXT), Rcode::NOERROR);
    }
}
