//! Attribute policies and ciphertext-policy encryption.
