//! Packet captures, in pcap or pcapng. Queries are found on any port, over UDP and TCP.

use std::io::{ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::{EtherType, NetSlice, SlicedPacket, TransportSlice};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapReadError, PcapReader};
use pcap_file::pcapng::{Block, PcapNgReadError, PcapNgReader};

use super::entry::{CUT_SHORT, NOT_QUERIES, Origin, Sink};
use super::error::Problem;
use super::forwarded::{Forwarding, Hop};
use super::tcp::TcpStreams;

pub(super) fn read_pcap(stream: impl Read, sink: &mut Sink<'_>) -> Result<(), Problem> {
    let mut reader = PcapReader::new(stream).map_err(|error| Problem::damaged("pcap", error))?;
    let link = reader.header().datalink;
    let mut packets = Packets::new(sink);
    while let Some(packet) = reader.next_packet() {
        match packet {
            Ok(packet) => packets.take(link, packet.timestamp(), packet.data())?,
            Err(PcapReadError::Io(error)) => return end_early(error, sink),
            Err(error) => return Err(Problem::damaged("pcap", error)),
        }
    }
    Ok(())
}

pub(super) fn read_pcapng(stream: impl Read, sink: &mut Sink<'_>) -> Result<(), Problem> {
    let mut reader =
        PcapNgReader::new(stream).map_err(|error| Problem::damaged("pcapng", error))?;
    let mut packets = Packets::new(sink);
    while let Some(block) = reader.next_block() {
        match block {
            Ok((Block::EnhancedPacket(packet), state)) => {
                let interface = state.interfaces().get(packet.interface_id as usize);
                let interface = interface
                    .ok_or_else(|| Problem::damaged("pcapng", "an interface is unknown"))?;
                packets.take(interface.linktype, packet.timestamp, &packet.data)?;
            }
            Ok((Block::Packet(_) | Block::SimplePacket(_), _)) => {
                packets
                    .sink
                    .leave_out("packets in simple or obsolete blocks, which editcap converts");
            }
            Ok(_) => {}
            Err(PcapNgReadError::Io(error)) => return end_early(error, sink),
            Err(error) => return Err(Problem::damaged("pcapng", error)),
        }
    }
    Ok(())
}

/// A capture whose program was killed ends in the middle of a packet, and is still of use.
fn end_early(error: std::io::Error, sink: &mut Sink<'_>) -> Result<(), Problem> {
    if error.kind() != ErrorKind::UnexpectedEof {
        return Err(error.into());
    }
    sink.warn(CUT_SHORT);
    Ok(())
}

struct Packets<'a, 'b> {
    sink: &'a mut Sink<'b>,
    tcp: TcpStreams,
    forwarding: Forwarding,
}

impl<'a, 'b> Packets<'a, 'b> {
    fn new(sink: &'a mut Sink<'b>) -> Self {
        Self { sink, tcp: TcpStreams::default(), forwarding: Forwarding::default() }
    }

    fn take(&mut self, link: DataLink, time: Duration, frame: &[u8]) -> Result<(), Problem> {
        let Some(packet) = parse_frame(link, frame)? else {
            self.sink.leave_out("packets that are cut short or malformed");
            return Ok(());
        };
        let time_us = time.as_micros() as u64;
        match (addresses(&packet), &packet.transport) {
            (Some((source, destination)), Some(TransportSlice::Udp(udp)))
                if udp.destination_port() != NETBIOS_PORT =>
            {
                let from = SocketAddr::new(source, udp.source_port());
                let to = SocketAddr::new(destination, udp.destination_port());
                self.take_message(udp.payload(), Hop { time_us, from, to }, None)?;
            }
            (Some((source, destination)), Some(TransportSlice::Tcp(tcp))) => {
                let from = SocketAddr::new(source, tcp.source_port());
                let to = SocketAddr::new(destination, tcp.destination_port());
                if !tcp.payload().is_empty() && ENCRYPTED_PORTS.contains(&to.port()) {
                    self.sink.leave_out("encrypted packets, whose queries only dnstap can give");
                    return Ok(());
                }
                let Some(messages) = self.tcp.take(from, to, tcp) else {
                    self.sink.leave_out(NOT_QUERIES);
                    return Ok(());
                };
                for message in messages {
                    self.take_message(&message, Hop { time_us, from, to }, Some(from.port()))?;
                }
            }
            _ if packet.is_ip_payload_fragmented() => self.sink.leave_out("IP fragments"),
            _ => self.sink.leave_out(NOT_QUERIES),
        }
        Ok(())
    }

    /// `port` is the client's, if the message came on a connection.
    fn take_message(&mut self, message: &[u8], hop: Hop, port: Option<u16>) -> Result<(), Problem> {
        if self.forwarding.is_forwarded(message, hop) {
            self.sink.leave_out("queries from a forwarder to its upstream");
            return Ok(());
        }
        self.sink.message(message, || Ok(Origin::new(hop.time_us, hop.from.ip(), port)))
    }
}

/// The headers of a frame, or `None` if it is malformed.
fn parse_frame(link: DataLink, frame: &[u8]) -> Result<Option<SlicedPacket<'_>>, Problem> {
    // Linux's headers for `-i any` have the protocol last in the first version, and first in the second.
    let cooked = |protocol_at: usize, header_len: usize| {
        let (header, payload) = frame.split_at_checked(header_len)?;
        let protocol = u16::from_be_bytes([header[protocol_at], header[protocol_at + 1]]);
        SlicedPacket::from_ether_type(EtherType(protocol), payload).ok()
    };
    Ok(match link {
        DataLink::ETHERNET => SlicedPacket::from_ethernet(frame).ok(),
        DataLink::LINUX_SLL => cooked(14, 16),
        DataLink::LINUX_SLL2 => cooked(0, 20),
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => SlicedPacket::from_ip(frame).ok(),
        // The BSDs' loopback puts the address family before the packet.
        DataLink::NULL | DataLink::LOOP => {
            frame.get(4..).and_then(|ip| SlicedPacket::from_ip(ip).ok())
        }
        other => return Err(Problem::LinkType(format!("{other:?}"))),
    })
}

/// The source and the destination of an IP packet.
fn addresses(packet: &SlicedPacket<'_>) -> Option<(IpAddr, IpAddr)> {
    match packet.net.as_ref()? {
        NetSlice::Ipv4(ip) => {
            Some((ip.header().source_addr().into(), ip.header().destination_addr().into()))
        }
        NetSlice::Ipv6(ip) => {
            Some((ip.header().source_addr().into(), ip.header().destination_addr().into()))
        }
        NetSlice::Arp(_) => None,
    }
}

/// NetBIOS name queries have the form of DNS queries.
const NETBIOS_PORT: u16 = 137;
const ENCRYPTED_PORTS: [u16; 2] = [443, 853];
