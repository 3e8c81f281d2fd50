//! DNS messages read and patched in their wire form.
