//! Block lists, hosts files, lists of servers and Stubby's config.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| oblique_client::fuzz(bytes));
