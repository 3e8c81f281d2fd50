//! Little-endian lengths, and matrices of fixed shapes.

use blstrs::Scalar;

use crate::Error;

/// A matrix entry.
pub(crate) trait Entry: Copy + Default {
    const LEN: usize;
    fn write(&self, out: &mut Vec<u8>);
    /// `bytes` has [`Self::LEN`] bytes.
    fn read(bytes: &[u8]) -> Option<Self>;
}

impl Entry for Scalar {
    const LEN: usize = 32;

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_bytes_be());
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        Self::from_bytes_be(bytes.try_into().ok()?).into()
    }
}

pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..length).ok_or(Error::Malformed("it is cut short"))
    }

    pub(crate) fn flag(&mut self) -> Result<bool, Error> {
        match self.take(1)? {
            [byte @ (0 | 1)] => Ok(*byte == 1),
            _ => Err(Error::Malformed("a flag is neither 0 nor 1")),
        }
    }

    pub(crate) fn number(&mut self) -> Result<usize, Error> {
        self.take(2).map(|bytes| u16::from_le_bytes([bytes[0], bytes[1]]).into())
    }

    pub(crate) fn expect(&mut self, number: usize) -> Result<(), Error> {
        (self.number()? == number)
            .then_some(())
            .ok_or(Error::Malformed("a count or shape is wrong"))
    }

    pub(crate) fn field(&mut self) -> Result<&'a [u8], Error> {
        let length = self.number()?;
        self.take(length)
    }

    pub(crate) fn long_field(&mut self) -> Result<&'a [u8], Error> {
        let length = self.take(4)?.iter().rfold(0, |length, byte| length << 8 | usize::from(*byte));
        self.take(length)
    }

    pub(crate) fn entry<T: Entry>(&mut self) -> Result<T, Error> {
        T::read(self.take(T::LEN)?).ok_or(Error::Malformed("a number or point is not in its group"))
    }

    pub(crate) fn matrix<T: Entry, const ROWS: usize, const COLUMNS: usize>(
        &mut self,
    ) -> Result<[[T; COLUMNS]; ROWS], Error> {
        [4 + ROWS * COLUMNS * T::LEN, ROWS, COLUMNS]
            .into_iter()
            .try_for_each(|number| self.expect(number))?;
        let mut matrix = [[T::default(); COLUMNS]; ROWS];
        for entry in matrix.as_flattened_mut() {
            *entry = self.entry()?;
        }
        Ok(matrix)
    }

    pub(crate) fn vector<T: Entry, const ROWS: usize>(&mut self) -> Result<[T; ROWS], Error> {
        Ok(self.matrix::<T, ROWS, 1>()?.map(|[entry]| entry))
    }

    pub(crate) fn end(self) -> Result<(), Error> {
        self.0.is_empty().then_some(()).ok_or(Error::Malformed("it has spare bytes"))
    }
}

pub(crate) fn put_number(out: &mut Vec<u8>, number: usize) -> Result<(), Error> {
    out.extend(u16::try_from(number).map_err(|_| Error::TooLarge)?.to_le_bytes());
    Ok(())
}

pub(crate) fn put_field(out: &mut Vec<u8>, field: &[u8]) -> Result<(), Error> {
    put_number(out, field.len()).map(|()| out.extend(field))
}

pub(crate) fn put_long_field(out: &mut Vec<u8>, field: &[u8]) -> Result<(), Error> {
    out.extend(u32::try_from(field.len()).map_err(|_| Error::TooLarge)?.to_le_bytes());
    out.extend(field);
    Ok(())
}

/// `entries` holds the rows one after another.
pub(crate) fn put_matrix<T: Entry>(out: &mut Vec<u8>, entries: &[T], columns: usize) {
    let shape = [4 + entries.len() * T::LEN, entries.len() / columns, columns];
    out.extend(shape.iter().flat_map(|number| (*number as u16).to_le_bytes()));
    entries.iter().for_each(|entry| entry.write(out));
}
