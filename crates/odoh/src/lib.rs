//! Oblivious DoH messages (RFC 9230).
