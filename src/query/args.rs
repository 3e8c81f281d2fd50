//! The flags of `oblique query`.

use std::path::PathBuf;

use oblique_odoh::{Protocol, Suite};
use oblique_service::Span;
use oblique_upstream::{ServerUrl, Via};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("validation").args(["trace", "target"]).multiple(true))]
pub(crate) struct Args {
    /// The name to look up; an address is looked up in reverse
    pub(super) name: String,
    /// The record type, such as AAAA or TYPE65 [default: A]
    #[arg(value_name = "TYPE")]
    pub(super) rtype: Option<String>,
    /// IP[:PORT] for plain DNS, or a tcp://, tls://, quic://, https:// or h3:// URL [default: the system's]
    #[arg(short, long, value_name = "SERVER", conflicts_with = "target")]
    pub(super) server: Option<ServerUrl>,
    /// Ask this target, with a sealed query
    #[arg(long, value_name = "URL")]
    pub(super) target: Option<ServerUrl>,
    /// Reach the target through this proxy or relay; without one, the target sees who asks
    #[arg(long, value_name = "URL", requires = "target")]
    pub(super) proxy: Option<ServerUrl>,
    /// Connect only through this socks5:// or http:// proxy, such as Tor
    #[arg(long, value_name = "URL", conflicts_with = "root_hints")]
    pub(super) via: Option<Via>,
    /// Seal the query with odoh or ohttp [default: odoh]
    #[arg(short, long, requires = "target")]
    pub(super) mode: Option<Protocol>,
    /// Send an OHTTP query to this path of the target [default: /.well-known/ohttp-gateway]
    #[arg(long, value_name = "PATH", requires = "mode")]
    pub(super) gateway_path: Option<String>,
    /// If the proxy cannot pass on the target's key, fetch it directly
    #[arg(long, requires = "proxy")]
    pub(super) allow_direct_key_fetch: bool,
    /// Seal with this suite alone: x25519 or xwing, a hyphen, and aes128gcm, aes256gcm or chacha20poly1305
    #[arg(long, requires = "target")]
    pub(super) suite: Option<Suite>,
    /// Short for --suite xwing-aes256gcm
    #[arg(long, requires = "target", conflicts_with = "suite")]
    pub(super) post_quantum: bool,
    /// Trust these authorities, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub(super) ca: Option<PathBuf>,
    /// Hide the first server's name with this ECH config list, from its HTTPS record
    #[arg(long, value_name = "BASE64")]
    pub(super) ech: Option<oblique_upstream::EchList>,
    /// Ask for DNSSEC records
    #[arg(long)]
    pub(super) dnssec: bool,
    /// Ask the server not to validate, so that it also gives bogus data
    #[arg(long)]
    pub(super) cd: bool,
    /// Validate here and show each step; with no server or target, ask the zones' own servers, unencrypted, from the root
    #[arg(long)]
    pub(super) trace: bool,
    /// For --trace, a master file with the addresses of another root's servers
    #[arg(long, value_name = "FILE", requires = "trace", conflicts_with_all = ["server", "target"])]
    pub(super) root_hints: Option<PathBuf>,
    /// For --trace or a target's signed key, a file of DS or DNSKEY records to trust
    #[arg(long, value_name = "FILE", requires = "validation")]
    pub(super) trust_anchor: Vec<PathBuf>,
    /// Give up on the server after this long [default: 5s, or 20s with --via]
    #[arg(long)]
    pub(super) timeout: Option<Span>,
    /// Print one JSON object
    #[arg(long)]
    pub(super) json: bool,
}
