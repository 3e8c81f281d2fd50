//! The blind relay between clients and targets.
