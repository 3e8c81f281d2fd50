//! The server that opens and resolves queries.
