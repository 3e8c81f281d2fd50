//! One edition of a zone, and how it is read from each kind of source. All of it blocks.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use oblique_download::{Ending, Flaw, Shape, Validators};
use oblique_service::{Context, Failure, Lines, printable, unix_time};

use super::copy::{Facts, modified_at};
use super::zone_data::{Soa, ZoneData};
use crate::master_file::{self, Fault, Record, WithoutOrigin};

/// Turns a zone's records into what queries read.
pub(crate) trait ZoneKind: Send + Sync + 'static {
    type Zone: Send + Sync + 'static;
    type Builder;

    fn builder(&self) -> Self::Builder;

    fn add(
        &self,
        builder: &mut Self::Builder,
        record: Record,
        place: &dyn Display,
    ) -> Result<(), Fault>;

    /// Also returns the number of rules by which a shrunken edition is known.
    fn finish(&self, builder: Self::Builder) -> Result<(Self::Zone, usize), Failure>;

    /// Is called after another edition, or none, has come into force.
    fn note_change(&self) {}

    /// Logs what is odd about an edition that has just been read from its source.
    fn remark_on(&self, _zone: &Self::Zone) {}
}

pub(super) struct Edition<Z> {
    pub(super) zone: Arc<Z>,
    pub(super) facts: Facts,
    /// When the source last gave or confirmed it, in Unix seconds.
    pub(super) checked_at: u64,
    pub(super) records: Whereabouts,
}

/// Where an edition's records are. They take three times the memory of its rules.
#[derive(Clone)]
pub(super) enum Whereabouts {
    Memory(Arc<ZoneData>),
    Disk,
    /// The stored copy has been removed, so they must be fetched again.
    Lost,
}

/// Makes the editions of one zone.
pub(super) struct Reader<K> {
    pub(super) kind: K,
    /// What errors call the zone.
    pub(super) name: String,
    /// See [`Facts::server`].
    pub(super) server: String,
}

impl<K: ZoneKind> Reader<K> {
    pub(super) fn read_file(&self, file: &Path) -> Result<Edition<K::Zone>, Failure> {
        let (mut builder, mut data) = (self.kind.builder(), ZoneData::default());
        let text = master_file::read_text(file)?;
        // Published files often leave the zone's name to the server's config, and give no $ORIGIN.
        master_file::parse(&text, file, WithoutOrigin::UseRoot, &mut |record, place| {
            data.push(&record);
            self.kind.add(&mut builder, record, &place)
        })?;
        drop(text);
        let edition = self.finish(builder, data).context(file.display())?;
        Ok(Edition { checked_at: modified_at(file), ..edition })
    }

    pub(super) fn read_download(
        &self,
        body: Vec<u8>,
        validators: Validators,
    ) -> Result<Edition<K::Zone>, Failure> {
        let (mut text, mut ending) = (String::with_capacity(body.len() + 1), Ending::Newline);
        for line in Lines::new(&body[..]) {
            let line = line?;
            text.extend([line.text.as_str(), "\n"]);
            ending = if line.is_ended { Ending::Newline } else { Ending::Bare };
        }
        drop(body);
        if text.trim_start().starts_with('<') {
            return Err(Failure::new(format_args!("the download {}", Flaw::Html)));
        }
        let (mut builder, mut data) = (self.kind.builder(), ZoneData::default());
        master_file::parse_download(&text, &self.name, &mut |record, place| {
            data.push(&record);
            self.kind.add(&mut builder, record, &place)
        })?;
        drop(text);
        let mut edition = self.finish(builder, data)?;
        (edition.facts.shape.ending, edition.facts.validators) = (ending, validators);
        Ok(edition)
    }

    pub(super) fn read_records(&self, data: ZoneData) -> Result<Edition<K::Zone>, Failure> {
        let mut builder = self.kind.builder();
        for record in data.records() {
            let owner = record.owner.clone();
            let added = self.kind.add(&mut builder, record, &owner);
            added.map_err(|fault| Failure::new(printable(&fault.to_string())).within(&owner))?;
        }
        self.finish(builder, data)
    }

    fn finish(&self, builder: K::Builder, data: ZoneData) -> Result<Edition<K::Zone>, Failure> {
        // Without this, a download that failed and left an empty file would lift every block.
        let soa = data.records().find_map(|record| Soa::of(&record));
        let soa = soa.ok_or_else(|| Failure::new("it has no SOA record"))?;
        let (zone, rules) = self.kind.finish(builder)?;
        let facts = Facts {
            server: self.server.clone(),
            digest: data.digest(),
            soa,
            shape: Shape { rules, ending: Ending::Newline },
            validators: Validators::default(),
        };
        let records = Whereabouts::Memory(Arc::new(data));
        Ok(Edition { zone: Arc::new(zone), facts, checked_at: unix_time(), records })
    }
}

impl<Z> Clone for Edition<Z> {
    fn clone(&self) -> Self {
        let Self { zone, facts, checked_at, records } = self;
        let (zone, facts, records) = (zone.clone(), facts.clone(), records.clone());
        Self { zone, facts, checked_at: *checked_at, records }
    }
}
