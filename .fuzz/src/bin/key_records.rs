//! Records from the key store, signed and unsigned.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<(u16, u8, &str)>)| oblique_keys::fuzz::records(
    input.0, &input.1
));
