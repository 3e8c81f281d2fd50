//! Small types that both listeners and outgoing connections need.
//!
//! Read these first: [`Stream`] is any connection, [`Networks`] is a list of prefixes, and [`Bucket`] is a rate
//! limit. The `framing` functions read and write the length-prefixed messages of DNS over a
//! stream, and [`http3`] bounds what a peer can make the HTTP/3 library hold.

mod bucket;
mod framing;
mod gathered;
pub mod http3;
pub mod media;
mod networks;
mod requester;
mod task;

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite};

pub use bucket::Bucket;
pub use framing::{append, next_frame, split_frames, write_frame};
pub use gathered::Gathered;
pub use networks::{Networks, NotANetwork, is_private, is_public, parse_network};
pub use requester::Requester;
pub use task::{within, yield_task};

/// Any two-way stream of bytes.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// This lets hyper's pooling client use our connections.
impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

/// The most bytes that the headers of one HTTP message may have.
pub const MAX_HEADERS: u32 = 16 * 1024;
