//! The strict grammar: `not` binds tightest, then `and`, then `or`; a term is `label: value`.

use crate::Error;
use crate::circuit::{Circuit, Gate};
use crate::policy::{Leaf, Policy};

pub(crate) fn parse(text: &str) -> Result<Policy, Error> {
    let mut parser = Parser { text, at: 0, leaves: Vec::new(), gates: Vec::new() };
    parser.chain("or", false, 0)?;
    match parser.peek() {
        "" => {}
        ")" => return Err(parser.error("this parenthesis closes nothing")),
        _ => return Err(parser.error("expected `and`, `or` or the end")),
    }
    let count = parser.leaves.len();
    let number = |wire| match wire {
        Wire::Leaf(index) => index,
        Wire::Gate(index) => count + index,
    };
    let gates = (count..).zip(parser.gates).map(|(output, (is_or, inputs))| Gate {
        is_or,
        inputs: inputs.map(number),
        output,
    });
    Ok(Policy { circuit: Circuit::new(gates.collect())?, leaves: parser.leaves })
}

pub(crate) fn is_word(text: &str) -> bool {
    !matches!(text, "" | "and" | "or" | "not") && text.chars().all(is_word_character)
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    leaves: Vec<Leaf>,
    gates: Vec<(bool, [Wire; 2])>,
}

#[derive(Clone, Copy)]
enum Wire {
    Leaf(usize),
    Gate(usize),
}

impl<'a> Parser<'a> {
    /// Negation is pushed down to the leaves, swapping the gates on its way.
    fn chain(&mut self, keyword: &str, is_negated: bool, depth: usize) -> Result<Wire, Error> {
        let operand = |parser: &mut Self| match keyword {
            "or" => parser.chain("and", is_negated, depth),
            _ => parser.unit(is_negated, depth),
        };
        let mut left = operand(self)?;
        while self.eat(keyword) {
            let right = operand(self)?;
            self.gates.push(((keyword == "or") != is_negated, [left, right]));
            left = Wire::Gate(self.gates.len() - 1);
        }
        Ok(left)
    }

    fn unit(&mut self, is_negated: bool, depth: usize) -> Result<Wire, Error> {
        if matches!(self.peek(), "not" | "(") && depth >= MAX_DEPTH {
            return Err(self.error("nested more than 63 deep"));
        }
        if self.eat("not") {
            return self.unit(!is_negated, depth + 1);
        }
        if self.eat("(") {
            let inner = self.chain("or", is_negated, depth + 1)?;
            return if self.eat(")") {
                Ok(inner)
            } else {
                Err(self.error("expected `and`, `or` or `)`"))
            };
        }
        let label = self.word("expected a label, `not` or `(`")?;
        if !self.eat(":") {
            return Err(self.error("expected `:` after the label"));
        }
        let value = self.word("expected a value")?;
        if self.leaves.len() >= MAX_LEAVES {
            return Err(Error::TooLarge);
        }
        self.leaves.push(Leaf { label, value, is_positive: !is_negated });
        Ok(Wire::Leaf(self.leaves.len() - 1))
    }

    fn word(&mut self, problem: &'static str) -> Result<String, Error> {
        let word = self.peek();
        if is_word(word) && self.eat(word) { Ok(word.to_owned()) } else { Err(self.error(problem)) }
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_next = self.peek() == token;
        self.at += if is_next { token.len() } else { 0 };
        is_next
    }

    /// The next word or single character; empty at the end.
    fn peek(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start_matches([' ', '\t', '\r', '\n']);
        self.at = self.text.len() - rest.len();
        match rest.find(|c| !is_word_character(c)) {
            Some(0) => &rest[..rest.ceil_char_boundary(1)],
            end => &rest[..end.unwrap_or(rest.len())],
        }
    }

    fn error(&self, problem: &'static str) -> Error {
        Error::Syntax { column: self.text[..self.at].chars().count() + 1, problem }
    }
}

const MAX_DEPTH: usize = 63;
/// More than the encoding can hold.
const MAX_LEAVES: usize = 1400;
