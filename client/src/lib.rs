//! The stub resolver that seals queries.
