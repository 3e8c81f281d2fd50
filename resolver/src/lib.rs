//! Cache, local zones, forwarding, recursion and validation.
