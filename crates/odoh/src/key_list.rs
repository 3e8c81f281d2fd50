//! Key lists, and their form in ODoH (RFC 9230, section 5).

use crate::framing::{MAX_FIELD_LEN, Reader, put_field};
use crate::key::PublicMaterial;
use crate::{Error, Protocol, PublicKey, Suite, ohttp_key_list};

impl Protocol {
    /// Reads a key list, best key first, skipping entries of unknown version or suite.
    ///
    /// The result is never empty: with no usable entry, the error names what was offered.
    pub fn parse_keys(self, list: &[u8]) -> Result<Vec<PublicKey>, Error> {
        match self {
            Self::Odoh => PublicKey::parse_list(list),
            Self::Ohttp => ohttp_key_list::parse_keys(list),
        }
    }

    /// Writes a key list.
    pub fn encode_keys(self, keys: &[PublicKey]) -> Vec<u8> {
        match self {
            Self::Odoh => PublicKey::encode_list(keys),
            Self::Ohttp => ohttp_key_list::encode_keys(keys),
        }
    }
}

impl PublicKey {
    /// Reads an ODoH key list, as [`Protocol::parse_keys`] does.
    pub fn parse_list(list: &[u8]) -> Result<Vec<Self>, Error> {
        let entries = Reader::new(list, LIST).last_field()?;
        let mut entries = Reader::new(entries, LIST);
        let mut keys = Vec::new();
        let mut skipped = Vec::new();
        while !entries.is_empty() {
            let version = entries.number()?;
            let contents = entries.field()?;
            match Self::parse_entry(version, contents) {
                Ok(key) => keys.push(key),
                Err(offer) => skipped.push(offer),
            }
        }
        if keys.is_empty() { Err(Error::no_usable_key(&skipped)) } else { Ok(keys) }
    }

    /// Writes an ODoH key list. It ends where another key would pass the format's 65,535 bytes.
    pub fn encode_list(keys: &[Self]) -> Vec<u8> {
        let mut entries = Vec::new();
        for key in keys {
            let contents = key.material.odoh_config(key.suite());
            if entries.len() + 4 + contents.len() > MAX_FIELD_LEN {
                break;
            }
            entries.extend_from_slice(&VERSION.to_be_bytes());
            put_field(&mut entries, &contents);
        }
        let mut list = Vec::new();
        put_field(&mut list, &entries);
        list
    }

    /// Reads one entry. The error describes an entry that cannot be used, for the operator.
    fn parse_entry(version: u16, contents: &[u8]) -> Result<Self, String> {
        if version != VERSION {
            return Err(format!("version {version:#06x}"));
        }
        let (ids, bytes) = split_contents(contents).map_err(|_| "a malformed entry")?;
        let [kem, kdf, aead] = ids;
        let suite = Suite::all()
            .find(|suite| suite.ids() == ids)
            .ok_or_else(|| format!("KEM {kem:#06x} with KDF {kdf:#06x} and AEAD {aead:#06x}"))?;
        let key = PublicMaterial::from_bytes(suite.exchange, bytes)
            .and_then(|material| Self::for_odoh(suite, material));
        key.map_err(|_| format!("{suite} with an invalid key"))
    }
}

fn split_contents(contents: &[u8]) -> Result<([u16; 3], &[u8]), Error> {
    let mut reader = Reader::new(contents, LIST);
    let ids = [reader.number()?, reader.number()?, reader.number()?];
    Ok((ids, reader.last_field()?))
}

const VERSION: u16 = 1;
const LIST: &str = "key list";
