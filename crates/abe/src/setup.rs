//! An authority's keys. Names follow the paper: A, B, W and k, with B* and Bz the halves of the
//! dual basis.

use std::array::from_fn;
use std::fmt;

use blstrs::{G1Affine, G2Affine, Scalar};
use ff::Field;
use group::CurveAffine;
use zeroize::{Zeroize, ZeroizeOnDrop, Zeroizing};

use crate::attribute_key::{AttributeKey, Component};
use crate::curve::{Gt, Multiples, check_each, combine};
use crate::hash::{label_points, label_scalars, sample_vector, value_scalar};
use crate::wire::{Reader, put_matrix};
use crate::{Attributes, BINDING_LABEL, Error, Random};

/// What anyone needs in order to encrypt.
#[derive(Clone)]
pub struct PublicKey {
    pub(crate) b: [[G2Affine; 2]; 4],
    pub(crate) wb: [[G1Affine; 2]; 3],
    pub(crate) bk: [Gt; 2],
}

/// What issues attribute keys. It is erased when dropped.
#[derive(Zeroize, ZeroizeOnDrop)]
pub struct MasterKey {
    a: [[Scalar; 2]; 3],
    wa: [[Scalar; 2]; 4],
    b_star: [[Scalar; 2]; 4],
    b_zero: [[Scalar; 2]; 4],
    k: [Scalar; 4],
    prf: [u8; 16],
}

/// Makes an authority. The public key cannot be rebuilt from the master key, so keep both.
pub fn setup(random: Random<'_>) -> Result<(PublicKey, MasterKey), Error> {
    let [a0, a1] = sample_vector(random)?;
    let (d, w) = (
        Zeroizing::new(sample_vector::<16>(random)?),
        Zeroizing::new(sample_vector::<12>(random)?),
    );
    let k = sample_vector(random)?;
    let mut prf = [0; 16];
    random(&mut prf)?;

    let a = [[a0, Scalar::ZERO], [Scalar::ZERO, a1], [Scalar::ONE; 2]];
    let dual =
        invert(from_fn(|row| from_fn(|column| d[4 * column + row]))).ok_or(Error::Randomness)?;
    let b_column = |column: usize| from_fn::<_, 4, _>(|row| d[4 * row + column]);
    let (g1, g2) = (G1Affine::generator(), G2Affine::generator());
    let public = PublicKey {
        b: from_fn(|row| from_fn(|column| (g2 * d[4 * row + column]).into())),
        wb: from_fn(|row| {
            from_fn(|column| (g1 * dot(&w[4 * row..][..4], &b_column(column))).into())
        }),
        bk: from_fn(|column| Gt::pairings([((g1 * dot(&b_column(column), &k)).into(), g2)])),
    };
    let wa = from_fn(|row| {
        from_fn(|column| (0..3).map(|inner| w[4 * inner + row] * a[inner][column]).sum())
    });
    let (b_star, b_zero) = (dual.map(|row| [row[0], row[1]]), dual.map(|row| [row[2], row[3]]));
    Ok((public, MasterKey { a, wa, b_star, b_zero, k, prf }))
}

impl MasterKey {
    /// Makes a key that opens every ciphertext whose policy holds for `attributes`.
    pub fn issue(
        &self,
        attributes: &Attributes,
        random: Random<'_>,
    ) -> Result<AttributeKey, Error> {
        if attributes.contains_key(BINDING_LABEL) {
            return Err(Error::ReservedLabel);
        }
        let listed: usize = attributes.keys().map(|label| 35 + label.len()).sum();
        if listed + 37 + BINDING_LABEL.len() > u16::MAX.into() {
            return Err(Error::TooLarge);
        }
        let s = Zeroizing::new(sample_vector::<2>(random)?);
        let h = Zeroizing::new(self.a.map(|row| dot(&row, &*s)));
        let component = |label: &str, value, weights| {
            (label.to_owned(), Component { value, points: self.component(label, &h, weights) })
        };
        let components = attributes.iter().map(|(label, text)| {
            component(label, value_scalar(text), [value_scalar(text), Scalar::ONE])
        });
        Ok(AttributeKey {
            k1: h.map(|entry| (G2Affine::generator() * entry).into()),
            k2: from_fn(|row| {
                (G1Affine::generator() * (dot(&self.wa[row], &*s) + self.k[row])).into()
            }),
            components: components
                .chain([component(BINDING_LABEL, Scalar::ZERO, [Scalar::ONE, Scalar::ZERO])])
                .collect(),
            wildcard: self.component(BINDING_LABEL, &h, [Scalar::ZERO, Scalar::ONE]),
        })
    }

    /// The sum over b of `weights[b]` · (B* · Ub' · h + Bz · Vb' · h), with B* applied last.
    fn component(&self, label: &str, h: &[Scalar; 3], weights: [Scalar; 2]) -> [G1Affine; 4] {
        let (u, v) = (label_points(label), label_scalars(&self.prf, label));
        let weighted =
            Zeroizing::new(from_fn::<_, 6, _>(|index| weights[index / 3] * h[index % 3]));
        let points: [_; 2] = from_fn(|column| {
            Multiples::of(combine(from_fn(|index| &u[index / 3][index % 3][column]), *weighted))
        });
        let scalars = Zeroizing::new(from_fn::<_, 2, _>(|column| {
            dot(&from_fn::<_, 6, _>(|index| v[index / 3][index % 3][column]), &*weighted)
        }));
        let (generator, b) = (Multiples::of(G1Affine::generator().into()), &self.b_star);
        from_fn(|row| {
            combine(
                [&points[0], &points[1], &generator],
                [b[row][0], b[row][1], dot(&self.b_zero[row], &*scalars)],
            )
            .into()
        })
    }

    /// Its 1,136 bytes.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let mut out = Zeroizing::new(Vec::with_capacity(1136));
        for matrix in [&self.a[..], &self.wa, &self.b_star, &self.b_zero] {
            put_matrix(&mut out, matrix.as_flattened(), 2);
        }
        put_matrix(&mut out, &self.k, 1);
        out.extend([16, 0].iter().chain(&self.prf));
        out
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader(bytes);
        let mut key = Self {
            a: reader.matrix()?,
            wa: reader.matrix()?,
            b_star: reader.matrix()?,
            b_zero: reader.matrix()?,
            k: reader.vector()?,
            prf: [0; 16],
        };
        reader.expect(16)?;
        key.prf.copy_from_slice(reader.take(16)?);
        reader.end().map(|()| key)
    }
}

impl PublicKey {
    /// Its 3,282 bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_matrix(&mut out, self.b.as_flattened(), 2);
        put_matrix(&mut out, self.wb.as_flattened(), 2);
        put_matrix(&mut out, &self.bk, 1);
        out
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader(bytes);
        let key = Self { b: reader.matrix()?, wb: reader.matrix()?, bk: reader.vector()? };
        check_each(key.wb.as_flattened()).and(reader.end()).map(|()| key)
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PublicKey").finish_non_exhaustive()
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MasterKey").finish_non_exhaustive()
    }
}

fn dot(left: &[Scalar], right: &[Scalar]) -> Scalar {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// Gauss-Jordan elimination; `None` if the matrix is singular.
fn invert(matrix: [[Scalar; 4]; 4]) -> Option<Zeroizing<[[Scalar; 4]; 4]>> {
    let beside_identity = |row: usize, column: usize| {
        matrix[row].get(column).copied().unwrap_or(Scalar::from(u64::from(column == row + 4)))
    };
    let mut rows = Zeroizing::new(from_fn::<[Scalar; 8], 4, _>(|row| {
        from_fn(|column| beside_identity(row, column))
    }));
    for column in 0..4 {
        let pivot = (column..4).find(|row| !bool::from(rows[*row][column].is_zero()))?;
        rows.swap(column, pivot);
        let scale = Option::<Scalar>::from(rows[column][column].invert())?;
        rows[column] = rows[column].map(|entry| entry * scale);
        for row in (0..4).filter(|row| *row != column) {
            rows[row] = from_fn(|index| rows[row][index] - rows[row][column] * rows[column][index]);
        }
    }
    Some(Zeroizing::new(rows.map(|row| from_fn(|column| row[4 + column]))))
}
