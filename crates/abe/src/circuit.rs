//! A tree of gates. With n gates, wires 0 to n are the leaves and wire 2n is the root. A tree may
//! be a thousand deep, so nothing here recurses.

use std::collections::VecDeque;

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Circuit {
    /// As they are encoded.
    pub(crate) gates: Vec<Gate>,
    /// Children before parents, in the order that fixes the draws of randomness.
    pub(crate) ordered: Vec<Gate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gate {
    pub(crate) is_or: bool,
    pub(crate) inputs: [usize; 2],
    pub(crate) output: usize,
}

impl Circuit {
    /// Checks that the gates form one tree.
    pub(crate) fn new(gates: Vec<Gate>) -> Result<Self, Error> {
        let (count, broken) = (gates.len(), Error::Malformed("the policy is not a tree"));
        let mut parents = vec![None; 2 * count];
        let mut is_driven = vec![false; count];
        for gate in &gates {
            for input in gate.inputs {
                parents
                    .get_mut(input)
                    .filter(|parent| parent.is_none())
                    .ok_or(broken.clone())?
                    .replace(*gate);
            }
            let driven =
                gate.output.checked_sub(count + 1).and_then(|index| is_driven.get_mut(index));
            *driven.filter(|driven| !**driven).ok_or(broken.clone())? = true;
        }
        let mut is_known: Vec<bool> = (0..=2 * count).map(|wire| wire <= count).collect();
        let is_ready =
            |gate: &Gate, is_known: &[bool]| gate.inputs.iter().all(|input| is_known[*input]);
        let mut queue: VecDeque<Gate> =
            gates.iter().copied().filter(|gate| is_ready(gate, &is_known)).collect();
        let mut ordered = Vec::with_capacity(count);
        while let Some(gate) = queue.pop_front() {
            is_known[gate.output] = true;
            ordered.push(gate);
            queue.extend(
                parents
                    .get(gate.output)
                    .copied()
                    .flatten()
                    .filter(|parent| is_ready(parent, &is_known)),
            );
        }
        if ordered.len() == count { Ok(Self { gates, ordered }) } else { Err(broken) }
    }

    /// The circuit for "a new last leaf, and all this".
    pub(crate) fn extended(&self) -> Result<Self, Error> {
        let count = self.gates.len();
        let shift = |wire| if wire > count { wire + 1 } else { wire };
        let shifted = self.gates.iter().map(|gate| Gate {
            inputs: gate.inputs.map(shift),
            output: shift(gate.output),
            ..*gate
        });
        let inputs = if count == 0 { [0, 1] } else { [count + 1, 2 * count + 1] };
        Self::new(shifted.chain([Gate { is_or: false, inputs, output: 2 * count + 2 }]).collect())
    }

    /// The value of every wire, the root's last.
    pub(crate) fn evaluate<T: Default>(
        &self,
        leaves: impl Iterator<Item = T>,
        gate: impl Fn(bool, &T, &T) -> T,
    ) -> Vec<T> {
        let mut wires: Vec<T> = leaves.collect();
        wires.resize_with(2 * self.gates.len() + 1, T::default);
        for &Gate { is_or, inputs: [left, right], output } in &self.ordered {
            wires[output] = gate(is_or, &wires[left], &wires[right]);
        }
        wires
    }

    /// A smallest set of leaves that hold and satisfy the root.
    pub(crate) fn choose(&self, holds: impl Iterator<Item = bool>) -> Option<Vec<usize>> {
        let sizes =
            self.evaluate(holds.map(|holds| holds.then_some(1usize)), |is_or, left, right| {
                match is_or {
                    true => left.iter().chain(right).min().copied(),
                    false => Some((*left)? + (*right)?),
                }
            });
        let root = sizes.len() - 1;
        sizes[root]?;
        let mut is_chosen: Vec<bool> = (0..=root).map(|wire| wire == root).collect();
        for &Gate { is_or, inputs: [left, right], output } in self.ordered.iter().rev() {
            is_chosen[left] = is_chosen[output] && (!is_or || sizes[left] == sizes[output]);
            is_chosen[right] = is_chosen[output] && (!is_or || !is_chosen[left]);
        }
        Some((0..=self.gates.len()).filter(|leaf| is_chosen[*leaf]).collect())
    }
}
