use std::collections::BTreeMap;
use std::fmt;

use blstrs::{G1Affine, G2Affine, Scalar};
use ff::Field;
use zeroize::{Zeroize, Zeroizing};

use crate::curve::{check_each, erase};
use crate::wire::{Entry, Reader, put_matrix};
use crate::{BINDING_LABEL, Error};

/// One holder's key. It holds the hashes of its values, not their text, and is erased when dropped.
#[derive(Clone)]
pub struct AttributeKey {
    pub(crate) k1: [G2Affine; 3],
    pub(crate) k2: [G1Affine; 4],
    /// The binding label is among them.
    pub(crate) components: BTreeMap<String, Component>,
    /// With the binding label's component, gives that label any value.
    pub(crate) wildcard: [G1Affine; 4],
}

#[derive(Clone)]
pub(crate) struct Component {
    pub(crate) value: Scalar,
    pub(crate) points: [G1Affine; 4],
}

impl AttributeKey {
    /// Its bytes.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        // Issuing and reading both keep every length within 16 bits.
        let number = |out: &mut Vec<u8>, number: usize| out.extend((number as u16).to_le_bytes());
        let label = |out: &mut Vec<u8>, label: &str| {
            out.extend([&(label.len() as u16).to_le_bytes(), label.as_bytes()].concat())
        };
        let listed: usize = self.components.keys().map(|label| 35 + label.len()).sum();
        let mut out =
            Zeroizing::new(Vec::with_capacity(2000 + 2 * listed + 400 * self.components.len()));
        number(&mut out, 2 + listed);
        number(&mut out, self.components.len());
        for (name, component) in &self.components {
            label(&mut out, name);
            out.push((name == BINDING_LABEL).into());
            component.value.write(&mut out);
        }
        put_matrix(&mut out, &self.k1, 1);
        put_matrix(&mut out, &self.k2, 1);
        number(&mut out, self.components.len());
        for (name, component) in &self.components {
            label(&mut out, name);
            put_matrix(&mut out, &component.points, 1);
        }
        number(&mut out, 1);
        label(&mut out, BINDING_LABEL);
        put_matrix(&mut out, &self.wildcard, 1);
        out
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        const BAD_LABELS: Error = Error::Malformed("the key's labels are inconsistent");
        let mut reader = Reader(bytes);
        let mut list = Reader(reader.field()?);
        let count = list.number()?;
        let mut key = Self {
            k1: reader.vector()?,
            k2: reader.vector()?,
            components: BTreeMap::new(),
            wildcard: Default::default(),
        };
        reader.expect(count)?;
        for _ in 0..count {
            let label = str::from_utf8(list.field()?).map_err(|_| BAD_LABELS)?;
            let (is_wildcard, value): (bool, Scalar) = (list.flag()?, list.entry()?);
            let is_in_order =
                key.components.last_key_value().is_none_or(|(last, _)| last.as_str() < label);
            if !is_in_order
                || is_wildcard != (label == BINDING_LABEL)
                || is_wildcard && value != Scalar::ZERO
                || reader.field()? != label.as_bytes()
            {
                return Err(BAD_LABELS);
            }
            key.components.insert(label.to_owned(), Component { value, points: reader.vector()? });
        }
        reader.expect(1)?;
        if reader.field()? != BINDING_LABEL.as_bytes()
            || !key.components.contains_key(BINDING_LABEL)
        {
            return Err(BAD_LABELS);
        }
        key.wildcard = reader.vector()?;
        list.end().and(reader.end())?;
        key.components
            .values()
            .map(|component| &component.points)
            .chain([&key.k2, &key.wildcard])
            .try_for_each(|points| check_each(points))?;
        Ok(key)
    }
}

impl Drop for AttributeKey {
    fn drop(&mut self) {
        self.components.values_mut().for_each(|component| erase(&mut component.points));
        erase(&mut self.k2);
        erase(&mut self.wildcard);
        for point in self.k1.iter_mut().map(AsMut::<blst::blst_p2_affine>::as_mut) {
            point
                .x
                .fp
                .iter_mut()
                .chain(&mut point.y.fp)
                .for_each(|coefficient| coefficient.l.zeroize());
        }
    }
}

impl fmt::Debug for AttributeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttributeKey").finish_non_exhaustive()
    }
}
