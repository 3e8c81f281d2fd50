use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::circuit::{Circuit, Gate};
use crate::hash::value_scalar;
use crate::parse::{is_word, parse};
use crate::wire::{Reader, put_field, put_number};

/// One value for each label.
pub type Attributes = BTreeMap<String, String>;

/// A formula over attributes, such as `region: EU and not country: FR`. Case matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub(crate) leaves: Vec<Leaf>,
    pub(crate) circuit: Circuit,
}

/// One term of a policy, with every `not` above it applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// The attribute that it is about.
    pub label: String,
    /// The value that it names.
    pub value: String,
    /// Whether the attribute must have that value, or must have another.
    pub is_positive: bool,
}

impl Leaf {
    /// With no such label, it fails whatever its sign.
    pub fn holds_for(&self, attributes: &Attributes) -> bool {
        attributes.get(&self.label).is_some_and(|value| (*value == self.value) == self.is_positive)
    }
}

impl Policy {
    /// Its terms, in the order written.
    pub fn leaves(&self) -> &[Leaf] {
        &self.leaves
    }

    /// Whether a key with those attributes would decrypt.
    pub fn holds_for(&self, attributes: &Attributes) -> bool {
        self.holds_if(|leaf| leaf.holds_for(attributes))
    }

    /// Whether it holds, given which of its terms do.
    pub fn holds_if(&self, holds: impl Fn(&Leaf) -> bool) -> bool {
        let wires = self.circuit.evaluate(self.leaves.iter().map(holds), |is_or, left, right| {
            if is_or { left | right } else { left & right }
        });
        wires[wires.len() - 1]
    }

    /// For each leaf, how many earlier ones have its label. Those need their own randomness.
    pub(crate) fn slots(&self) -> Vec<usize> {
        let mut uses = HashMap::new();
        self.leaves
            .iter()
            .map(|leaf| *uses.entry(&leaf.label).and_modify(|count| *count += 1).or_insert(0))
            .collect()
    }

    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let (mut out, gates) = (Vec::new(), &self.circuit.gates);
        put_number(&mut out, 2 + 7 * gates.len())?;
        put_number(&mut out, gates.len())?;
        for &Gate { is_or, inputs: [left, right], output } in gates {
            out.push(is_or.into());
            [left, right, output].into_iter().try_for_each(|wire| put_number(&mut out, wire))?;
        }
        put_number(&mut out, self.leaves.len())?;
        for Leaf { label, value, is_positive } in &self.leaves {
            put_number(&mut out, 39 + label.len() + value.len())?;
            for field in [label.as_bytes(), value.as_bytes(), &value_scalar(value).to_bytes_be()] {
                put_field(&mut out, field)?;
            }
            out.push((*is_positive).into());
        }
        if out.len() <= u16::MAX.into() { Ok(out) } else { Err(Error::TooLarge) }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader(bytes);
        let mut formula = Reader(reader.field()?);
        let count = formula.number()?;
        let gate = |_| {
            Ok(Gate {
                is_or: formula.flag()?,
                inputs: [formula.number()?, formula.number()?],
                output: formula.number()?,
            })
        };
        let circuit = Circuit::new((0..count).map(gate).collect::<Result<_, Error>>()?)?;
        formula.end()?;
        reader.expect(count + 1)?;
        let leaves =
            (0..=count).map(|_| read_leaf(Reader(reader.field()?))).collect::<Result<_, _>>()?;
        reader.end().map(|()| Self { leaves, circuit })
    }
}

fn read_leaf(mut reader: Reader<'_>) -> Result<Leaf, Error> {
    let mut word = || {
        let text = str::from_utf8(reader.field()?).ok().filter(|text| is_word(text));
        text.map(str::to_owned).ok_or(Error::Malformed("a label or value is not a word"))
    };
    let (label, value) = (word()?, word()?);
    // Or the policy shown could differ from the one enforced.
    if reader.field()? != value_scalar(&value).to_bytes_be() {
        return Err(Error::Malformed("a value does not match its hash"));
    }
    let is_positive = reader.flag()?;
    reader.end().map(|()| Leaf { label, value, is_positive })
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let policy = parse(text)?;
        policy.to_bytes().map(|_| policy)
    }
}

impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}:{}", if self.is_positive { "" } else { "not " }, self.label, self.value)
    }
}

/// With every gate in parentheses.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut wires: Vec<String> = self.leaves.iter().map(Leaf::to_string).collect();
        wires.resize(2 * wires.len() - 1, String::new());
        for gate in &self.circuit.ordered {
            let [left, right] = gate.inputs.map(|input| std::mem::take(&mut wires[input]));
            wires[gate.output] =
                format!("({left} {} {right})", if gate.is_or { "or" } else { "and" });
        }
        f.write_str(&wires[wires.len() - 1])
    }
}
