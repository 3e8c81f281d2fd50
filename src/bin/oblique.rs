//! The toolbox.

fn main() {}
