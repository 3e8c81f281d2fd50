//! Processes, certificates and peers for tests and benchmarks.
