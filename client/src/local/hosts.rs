//! Names and addresses from hosts files.

use std::collections::HashMap;
use std::fs::File;
use std::net::IpAddr;
use std::path::Path;

use oblique_service::config::ConfigPath;
use oblique_service::{Context, Failure, Lines};
use oblique_wire::{Answer, Name, Question, Rcode, RecordType};

use super::answers::{TTL, denial, with_addresses};
use crate::skipped_lines::SkippedLines;

#[derive(Default)]
pub(crate) struct Hosts {
    addresses: HashMap<Name, Vec<IpAddr>>,
    /// The first name of each address, by the address's name under `arpa`.
    names: HashMap<Name, Name>,
}

#[derive(Debug, thiserror::Error)]
#[error("it is not an address followed by names")]
pub(crate) struct BadLine;

impl Hosts {
    pub(crate) fn load(files: &[ConfigPath], lists_skipped: bool) -> Result<Self, Failure> {
        let mut hosts = Self::default();
        for path in files {
            hosts.read(path, lists_skipped)?;
        }
        Ok(hosts)
    }

    pub(crate) fn answer(&self, question: &Question) -> Option<Answer> {
        if let Some(addresses) = self.addresses.get(&question.name) {
            return Some(with_addresses(question, addresses));
        }
        let name = self.names.get(&question.name)?;
        if question.qtype != RecordType::PTR {
            return Some(denial(question, Rcode::NOERROR));
        }
        let mut answer = Answer::empty(question, Rcode::NOERROR);
        answer.push(RecordType::PTR, TTL, name.wire());
        Some(answer)
    }

    /// Reads one line, and returns how many names it has.
    pub(crate) fn add_line(&mut self, line: &str) -> Result<usize, BadLine> {
        if line.starts_with(['!', ';', '[']) {
            return Ok(0);
        }
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(address) = words.next() else { return Ok(0) };
        let without_zone = address.split('%').next().unwrap_or(address);
        let address: IpAddr = without_zone.parse().map_err(|_| BadLine)?;
        let names: Vec<Name> =
            words.map(str::parse).collect::<Result<_, _>>().map_err(|_| BadLine)?;
        let first = names.first().ok_or(BadLine)?;

        self.names.entry(Name::reverse_of(address)).or_insert_with(|| first.clone());
        for name in &names {
            let addresses = self.addresses.entry(name.clone()).or_default();
            if addresses.len() < MAX_ADDRESSES && !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        Ok(names.len())
    }

    fn read(&mut self, path: &Path, lists_skipped: bool) -> Result<(), Failure> {
        let mut skipped = SkippedLines::new(path.display().to_string(), lists_skipped);
        let mut entries = 0;
        for line in Lines::new(File::open(path).context(path.display())?) {
            let line = line.context(path.display())?;
            match self.add_line(line.text.trim()) {
                Ok(names) => entries += names,
                Err(reason) => skipped.add(&line, reason),
            }
        }
        skipped.log(entries);
        skipped.require_some_understood(entries)
    }
}

const MAX_ADDRESSES: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_hosts_files_keeps_its_first_64_addresses() {
        let mut hosts = Hosts::default();
        for number in 0..70 {
            hosts.add_line(&format!("10.0.0.{number} nas")).unwrap();
        }
        let answer = hosts.answer(&Question::new("nas".parse().unwrap(), RecordType::A)).unwrap();
        assert_eq!(answer.addresses().count(), 64);
    }
}
