//! Listeners and pooled connections: UDP, TCP, TLS, HTTP and QUIC.
