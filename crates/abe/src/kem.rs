//! Hides a secret of the target group under a policy, and recovers it.

use std::array::from_fn;
use std::collections::BTreeMap;

use blstrs::{G1Affine, G1Projective, G2Affine, Scalar};
use ff::Field;
use group::Group;
use zeroize::Zeroizing;

use crate::curve::{Gt, Multiples, check_subgroup, combine};
use crate::hash::{label_points, sample_vector, value_scalar};
use crate::wire::{Reader, put_field, put_matrix, put_number};
use crate::{AttributeKey, BINDING_LABEL, Error, Policy, PublicKey, Random};

/// The policy, with the binding label as a last term that must hold too.
pub(crate) struct Terms<'a> {
    policy: &'a Policy,
    all: Vec<Term<'a>>,
}

struct Term<'a> {
    label: &'a str,
    value: Scalar,
    is_positive: bool,
    slot: usize,
}

/// The points of a ciphertext.
pub(crate) struct Capsule {
    c1: [G2Affine; 4],
    /// One for each slot.
    c2: Vec<[G2Affine; 4]>,
    /// One for each term.
    c3: Vec<[G1Affine; 3]>,
    /// One for each negative term.
    c4: Vec<Option<[G1Affine; 3]>>,
}

impl<'a> Terms<'a> {
    pub(crate) fn new(policy: &'a Policy, identity: &[u8]) -> Self {
        let leaves = policy.leaves.iter().zip(policy.slots());
        let terms = leaves.map(|(leaf, slot)| Term {
            label: &leaf.label,
            value: value_scalar(&leaf.value),
            is_positive: leaf.is_positive,
            slot,
        });
        let binding = Term {
            label: BINDING_LABEL,
            value: Scalar::from_be_bytes_mod_order(identity),
            is_positive: true,
            slot: 0,
        };
        Self { policy, all: terms.chain([binding]).collect() }
    }

    fn slots(&self) -> usize {
        1 + self.all.iter().map(|term| term.slot).max().unwrap_or(0)
    }

    pub(crate) fn encapsulate(
        &self,
        public: &PublicKey,
        random: Random<'_>,
    ) -> Result<(Capsule, Zeroizing<Gt>), Error> {
        let secret = Zeroizing::new(sample_vector::<2>(random)?);
        let masks = Zeroizing::new(
            (0..self.slots()).map(|_| sample_vector::<2>(random)).collect::<Result<Vec<_>, _>>()?,
        );
        let shares = self.share(*secret, random)?;
        let in_g2 = |vector: &[Scalar; 2]| {
            public.b.map(|row| (row[0] * vector[0] + row[1] * vector[1]).into())
        };
        let mut capsule = Capsule {
            c1: in_g2(&secret),
            c2: masks.iter().map(in_g2).collect(),
            c3: Vec::new(),
            c4: Vec::new(),
        };

        let wb = public.wb.map(|row| row.map(|point| Multiples::of(point.into())));
        for (term, share) in self.all.iter().zip(shares.iter()) {
            let (u, x, [r0, r1], [t0, t1]) =
                (label_points(term.label), term.value, masks[term.slot], *share);
            let bases = |row: usize| {
                [
                    &u[0][row][0],
                    &u[0][row][1],
                    &wb[row][0],
                    &wb[row][1],
                    &u[1][row][0],
                    &u[1][row][1],
                ]
            };
            capsule.c3.push(from_fn(|row| match term.is_positive {
                true => combine(bases(row), [x * r0, x * r1, t0, t1, r0, r1]).into(),
                false => combine(from_fn(|index| bases(row)[index]), [r0, r1, -t0, -t1]).into(),
            }));
            let c4 = |row| {
                combine(from_fn(|index| bases(row)[2 + index]), [x * t0, x * t1, r0, r1]).into()
            };
            capsule.c4.push((!term.is_positive).then(|| from_fn(c4)));
        }
        Ok((capsule, Zeroizing::new(Gt::powers(&public.bk, &secret))))
    }

    /// Splits `secret` so that only the shares of a satisfying set add up to it.
    fn share(
        &self,
        secret: [Scalar; 2],
        random: Random<'_>,
    ) -> Result<Zeroizing<Vec<[Scalar; 2]>>, Error> {
        let mut wires = Zeroizing::new(vec![secret; 2 * self.all.len() - 1]);
        for gate in self.policy.circuit.extended()?.ordered.iter().rev() {
            let (whole, [left, right]) = (wires[gate.output], gate.inputs);
            // Both inputs of an AND must get something random, or one would do alone.
            wires[left] = if gate.is_or { whole } else { sample_vector(random)? };
            wires[right] =
                if gate.is_or { whole } else { from_fn(|index| whole[index] - wires[left][index]) };
        }
        Ok(wires)
    }

    /// The terms with which `key` satisfies the policy.
    pub(crate) fn choose(&self, key: &AttributeKey) -> Result<Vec<usize>, Error> {
        let holds = |term: &Term<'_>| {
            term.label == BINDING_LABEL
                || key
                    .components
                    .get(term.label)
                    .is_some_and(|own| (own.value == term.value) == term.is_positive)
        };
        self.policy
            .circuit
            .extended()?
            .choose(self.all.iter().map(holds))
            .ok_or(Error::NotSatisfied)
    }

    pub(crate) fn decapsulate(
        &self,
        key: &AttributeKey,
        capsule: &Capsule,
        chosen: &[usize],
    ) -> Result<Zeroizing<Gt>, Error> {
        let mut x = [G1Projective::identity(); 3];
        let mut y = BTreeMap::<usize, [G1Projective; 4]>::new();
        for &index in chosen {
            let (term, c3) = (&self.all[index], &capsule.c3[index]);
            let own = key.components.get(term.label).ok_or(Error::NotSatisfied)?;
            let (from_ciphertext, from_key): ([G1Projective; 3], [G1Projective; 4]) =
                match &capsule.c4[index] {
                    Some(c4) => {
                        let delta = Option::<Scalar>::from((term.value - own.value).invert())
                            .ok_or(Error::NotSatisfied)?;
                        (
                            from_fn(|row| c3[row] * (own.value * delta) + c4[row] * delta),
                            own.points.map(|point| point * delta),
                        )
                    }
                    None if term.label == BINDING_LABEL => (
                        c3.map(Into::into),
                        from_fn(|row| own.points[row] * term.value + key.wildcard[row]),
                    ),
                    None => (c3.map(Into::into), own.points.map(Into::into)),
                };
            x.iter_mut().zip(from_ciphertext).for_each(|(sum, point)| *sum += point);
            y.entry(term.slot)
                .or_insert([G1Projective::identity(); 4])
                .iter_mut()
                .zip(from_key)
                .for_each(|(sum, point)| *sum += point);
        }
        let masks = y
            .iter()
            .flat_map(|(slot, sums)| sums.map(G1Affine::from).into_iter().zip(capsule.c2[*slot]));
        let shares = x.map(|sum| G1Affine::from(-sum)).into_iter().zip(key.k1);
        Ok(Zeroizing::new(Gt::pairings(
            key.k2.into_iter().zip(capsule.c1).chain(shares).chain(masks),
        )))
    }

    pub(crate) fn write_header(&self, capsule: &Capsule) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        put_field(&mut out, &self.policy.to_bytes()?)?;
        put_matrix(&mut out, &capsule.c1, 1);
        put_number(&mut out, capsule.c2.len())?;
        capsule.c2.iter().for_each(|points| put_matrix(&mut out, points, 1));
        put_number(&mut out, capsule.c3.len())?;
        capsule.c3.iter().for_each(|points| put_matrix(&mut out, points, 1));
        for points in &capsule.c4 {
            match points {
                Some(points) => put_matrix(&mut out, points, 1),
                None => out.extend([0, 0]),
            }
        }
        Ok(out)
    }

    /// Reads what follows the policy in a header.
    pub(crate) fn read_capsule(&self, mut reader: Reader<'_>) -> Result<Capsule, Error> {
        let negatives = self.all.iter().filter(|term| !term.is_positive).count();
        // Before any costly check.
        if reader.0.len() != 778 + 774 * self.slots() + 296 * self.all.len() + 292 * negatives {
            return Err(Error::Malformed("the header's length does not fit its policy"));
        }
        let c1 = reader.vector()?;
        reader.expect(self.slots())?;
        let c2 = (0..self.slots()).map(|_| reader.vector()).collect::<Result<_, _>>()?;
        reader.expect(self.all.len())?;
        let c3: Vec<_> = self.all.iter().map(|_| reader.vector()).collect::<Result<_, _>>()?;
        let c4 = self.all.iter().map(|term| {
            if term.is_positive {
                reader.expect(0).map(|()| None)
            } else {
                reader.vector().map(Some)
            }
        });
        let c4: Vec<_> = c4.collect::<Result<_, _>>()?;
        check_subgroup(
            &c3.iter().chain(c4.iter().flatten()).flatten().copied().collect::<Vec<_>>(),
        )?;
        Ok(Capsule { c1, c2, c3, c4 })
    }
}

/// A wrong split at an AND gate passes every round trip, so these skip the satisfaction check.
#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Attributes, setup, system_random};

    fn attributes(pairs: &[(&str, &str)]) -> Attributes {
        pairs.iter().map(|(label, value)| (label.to_string(), value.to_string())).collect()
    }

    #[test]
    fn no_part_of_a_satisfying_set_gives_the_secret() {
        let (public, master) = setup(&mut system_random).unwrap();
        let key = master.issue(&attributes(&[("a", "1"), ("b", "2")]), &mut system_random).unwrap();
        for text in ["a:1", "a:1 and b:2", "a:1 and not b:9 and b:2"] {
            let policy = text.parse().unwrap();
            let terms = Terms::new(&policy, &[7; 32]);
            let (capsule, secret) = terms.encapsulate(&public, &mut system_random).unwrap();
            let whole = (1 << terms.all.len()) - 1;
            for subset in 0..=whole {
                let chosen: Vec<_> =
                    (0..terms.all.len()).filter(|index| subset >> index & 1 == 1).collect();
                assert_eq!(
                    *terms.decapsulate(&key, &capsule, &chosen).unwrap() == *secret,
                    subset == whole,
                    "{text}: {chosen:?}"
                );
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(966), cases: 24, ..Default::default() })]

        #[test]
        fn two_keys_combined_open_nothing_new(is_negative: bool, taken: [bool; 4]) {
            let (public, master) = setup(&mut system_random).unwrap();
            let issue = |pairs| master.issue(&attributes(pairs), &mut system_random).unwrap();
            let (mut mixed, other) = (issue(&[("a", "1"), ("b", "9")]), issue(&[("a", "9"), ("b", "2")]));
            mixed.components.insert("b".into(), other.components["b"].clone());
            mixed.k1 = if taken[0] { other.k1 } else { mixed.k1 };
            mixed.k2 = if taken[1] { other.k2 } else { mixed.k2 };
            mixed.wildcard = if taken[2] { other.wildcard } else { mixed.wildcard };
            if taken[3] {
                mixed.components.insert(BINDING_LABEL.into(), other.components[BINDING_LABEL].clone());
            }
            let policy = if is_negative { "not a:9 and not b:9" } else { "a:1 and b:2" };
            let ciphertext = public.encrypt(&policy.parse().unwrap(), b"secret", &mut system_random).unwrap();
            prop_assert_eq!(mixed.decrypt(&ciphertext), Err(Error::Decryption));
        }
    }
}
