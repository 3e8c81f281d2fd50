//! The three groups, on blst.

use blst::{blst_fp, blst_fp12};
use blstrs::{G1Affine, G1Projective, G2Affine, Scalar};
use group::{CurveAffine, Group};
use subtle::{ConditionallySelectable, ConstantTimeEq};
use zeroize::{Zeroize, Zeroizing};

use crate::wire::Entry;
use crate::{Error, system_random};

/// The top bits would mean a compressed point or the identity.
fn has_no_flags(bytes: &[u8]) -> bool {
    bytes[0] >> 5 == 0
}

/// On the curve, but [`check_subgroup`] is still due.
impl Entry for G1Affine {
    const LEN: usize = 96;

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_uncompressed());
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let point =
            Option::<Self>::from(Self::from_uncompressed_unchecked(bytes.try_into().ok()?))?;
        (has_no_flags(bytes) && bool::from(point.is_on_curve() & !point.is_identity()))
            .then_some(point)
    }
}

impl Entry for G2Affine {
    const LEN: usize = 192;

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_uncompressed());
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let point = Option::<Self>::from(Self::from_uncompressed(bytes.try_into().ok()?))?;
        (has_no_flags(bytes) && !bool::from(point.is_identity())).then_some(point)
    }
}

/// Refuses the points unless all have the right order.
pub(crate) fn check_each(points: &[G1Affine]) -> Result<(), Error> {
    points.iter().all(|point| point.is_torsion_free().into()).then_some(()).ok_or(NOT_IN_GROUP)
}

/// The same for public points, faster when they are many.
///
/// A sum with random coefficients -1, 0 and 1 leaves the subgroup at least two times in three if
/// any point does, since the cofactor is odd. So 41 sums miss a bad point less than once in 2^64.
pub(crate) fn check_subgroup(points: &[G1Affine]) -> Result<(), Error> {
    const SUMS: usize = 41;
    if points.len() < 2 * SUMS {
        return check_each(points);
    }
    let mut sums = [G1Projective::identity(); SUMS];
    for point in points {
        let mut bytes = [0; 16];
        system_random(&mut bytes)?;
        let mut digits = u128::from_le_bytes(bytes);
        for sum in &mut sums {
            match digits % 3 {
                1 => *sum += point,
                2 => *sum -= point,
                _ => {}
            }
            digits /= 3;
        }
    }
    check_each(&sums.map(G1Affine::from))
}

/// A point's multiples from 0 to 15.
#[derive(Clone)]
pub(crate) struct Multiples([G1Affine; 16]);

impl Multiples {
    pub(crate) fn of(point: G1Projective) -> Self {
        let running = std::iter::successors(Some(point), |sum| Some(sum + point));
        let sums: Vec<blst::blst_p1> = running.take(15).map(|sum| *sum.as_ref()).collect();
        let mut table = [G1Affine::identity(); 16];
        table[1..]
            .iter_mut()
            .zip(blst::p1_affines::from(&sums).as_slice())
            .for_each(|(entry, sum)| *entry.as_mut() = *sum);
        Self(table)
    }

    /// Touches every entry, since the digit is secret.
    fn select(&self, digit: u8) -> G1Affine {
        let mut chosen = G1Affine::identity();
        for (index, entry) in (0u8..).zip(&self.0) {
            let mask = u64::conditional_select(&0, &u64::MAX, index.ct_eq(&digit));
            let (ours, theirs): (&mut blst::blst_p1_affine, &blst::blst_p1_affine) =
                (chosen.as_mut(), entry.as_ref());
            for limb in 0..6 {
                ours.x.l[limb] |= theirs.x.l[limb] & mask;
                ours.y.l[limb] |= theirs.y.l[limb] & mask;
            }
        }
        chosen
    }
}

impl Drop for Multiples {
    fn drop(&mut self) {
        erase(&mut self.0);
    }
}

/// The sum of each point times its scalar, in constant time and with shared doublings.
pub(crate) fn combine<const N: usize>(
    points: [&Multiples; N],
    scalars: [Scalar; N],
) -> G1Projective {
    let bytes = Zeroizing::new(scalars.map(|scalar| scalar.to_bytes_le()));
    let mut sum = G1Projective::identity();
    for digit in (0..64).rev() {
        sum = sum.double().double().double().double();
        for (point, bytes) in points.iter().zip(bytes.iter()) {
            sum += point.select(bytes[digit / 2] >> (digit % 2 * 4) & 15);
        }
    }
    sum
}

pub(crate) fn erase(points: &mut [G1Affine]) {
    for point in points {
        point.as_mut().x.l.zeroize();
        point.as_mut().y.l.zeroize();
    }
}

/// An element of the pairing's target group; the default is the identity.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Gt(blst_fp12);

impl Gt {
    /// The product of the pairings, with one Miller loop and one final exponentiation.
    pub(crate) fn pairings(pairs: impl IntoIterator<Item = (G1Affine, G2Affine)>) -> Self {
        // blst's loop has no case for the identity, which contributes nothing.
        let finite =
            pairs.into_iter().filter(|(p, q)| !bool::from(p.is_identity() | q.is_identity()));
        let (mut first, second): (Vec<blst::blst_p1_affine>, Vec<_>) =
            finite.map(|(p, q)| (*p.as_ref(), *q.as_ref())).unzip();
        if first.is_empty() {
            return Self::default();
        }
        let product = Self(blst_fp12::miller_loop_n(&second, &first).final_exp());
        first
            .iter_mut()
            .flat_map(|point| [&mut point.x, &mut point.y])
            .for_each(|coordinate| coordinate.l.zeroize());
        product
    }

    /// The product of both powers. The exponents are secret, so every table entry is touched.
    pub(crate) fn powers(bases: &[Self; 2], exponents: &[Scalar; 2]) -> Self {
        let mut table = [Self::default(); 16];
        for index in 1..16 {
            table[index].0 = if index < 4 {
                table[index - 1].0 * bases[0].0
            } else {
                table[index - 4].0 * bases[1].0
            };
        }
        let bytes = Zeroizing::new(exponents.map(|exponent| exponent.to_bytes_le()));
        let mut result = Self::default();
        for pair in (0..128).rev() {
            let digit = |which: usize| bytes[which][pair / 4] >> (pair % 4 * 2) & 3;
            let mut factor = Self::default();
            for (index, mut entry) in (0u8..).zip(table) {
                let is_wanted = index.ct_eq(&(digit(0) | digit(1) << 2));
                for (ours, theirs) in factor.coefficients().zip(entry.coefficients()) {
                    ours.l
                        .iter_mut()
                        .zip(&theirs.l)
                        .for_each(|(limb, other)| limb.conditional_assign(other, is_wanted));
                }
            }
            result.0 *= result.0;
            result.0 = result.0 * result.0 * factor.0;
        }
        result
    }

    /// From the lowest up.
    fn coefficients(&mut self) -> impl DoubleEndedIterator<Item = &mut blst_fp> {
        self.0.fp6.iter_mut().flat_map(|fp6| &mut fp6.fp2).flat_map(|fp2| &mut fp2.fp)
    }
}

impl Zeroize for Gt {
    fn zeroize(&mut self) {
        self.coefficients().for_each(|coefficient| coefficient.l.zeroize());
    }
}

/// Written from the highest coefficient down.
impl Entry for Gt {
    const LEN: usize = 576;

    fn write(&self, out: &mut Vec<u8>) {
        let bytes = Zeroizing::new(self.0.to_bendian());
        [11, 10, 7, 6, 3, 2, 9, 8, 5, 4, 1, 0]
            .into_iter()
            .for_each(|piece| out.extend(&bytes[48 * piece..][..48]));
    }

    #[expect(unsafe_code, reason = "blst has no safe way to read a field element")]
    fn read(bytes: &[u8]) -> Option<Self> {
        let mut element = Self::default();
        for (coefficient, piece) in element.coefficients().rev().zip(bytes.as_chunks::<48>().0) {
            // SAFETY: the call reads 48 bytes, which `piece` has, and writes one `blst_fp`.
            unsafe { blst::blst_fp_from_bendian(coefficient, piece.as_ptr()) };
        }
        // Writing it again shows whether a coefficient was reduced.
        let mut again = Vec::new();
        element.write(&mut again);
        (again == bytes && element.0.in_group() && element != Self::default()).then_some(element)
    }
}

const NOT_IN_GROUP: Error = Error::Malformed("a number or point is not in its group");

#[cfg(test)]
mod tests {
    use super::*;

    /// A point of the curve outside the subgroup.
    fn stray() -> G1Affine {
        let candidate = |x: u8| {
            let mut bytes = [0; 48];
            (bytes[0], bytes[47]) = (0x80, x);
            Option::<G1Affine>::from(G1Affine::from_compressed_unchecked(&bytes))
        };
        (1..).filter_map(candidate).find(|point| !bool::from(point.is_torsion_free())).unwrap()
    }

    #[test]
    fn stray_points_are_found_even_when_they_cancel() {
        for count in [3, 200] {
            let mut points = vec![G1Affine::generator(); count];
            assert_eq!(check_subgroup(&points), Ok(()));
            (points[0], points[count - 1]) = (stray(), -stray());
            assert_eq!(check_subgroup(&points), Err(NOT_IN_GROUP));
        }
    }

    #[test]
    fn flags_identities_and_strangers_are_refused() {
        let mut compressed = G1Affine::generator().to_compressed().to_vec();
        compressed.resize(96, 0);
        assert!(G1Affine::read(&compressed).is_none());
        assert!(G1Affine::read(&G1Affine::identity().to_uncompressed()).is_none());
        assert!(G2Affine::read(&G2Affine::identity().to_uncompressed()).is_none());

        let [mut one, mut generator] = [Vec::new(), Vec::new()];
        Gt::default().write(&mut one);
        Gt::pairings([(G1Affine::generator(), G2Affine::generator())]).write(&mut generator);
        assert!(generator.starts_with(&[0x0f, 0x41, 0xe5, 0x86]) && Gt::read(&generator).is_some());
        generator[100] ^= 1;
        assert!(
            [one, generator, vec![0; 576], vec![0xff; 576]]
                .iter()
                .all(|bytes| Gt::read(bytes).is_none())
        );
    }
}
