//! A link with delay and loss, and a NAT that can forget, for a kernel without netem.
//!
//! It is a TUN device and a mirror. A packet for [`FAR`] comes back half a round trip later with its
//! two addresses swapped, which leaves its checksums right. So a server that listens on all of this
//! machine's addresses is found at `FAR`, and real TCP runs between the two ends.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use oblique_testkit::{Site, stdout};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

/// The address of the other end.
pub(super) const FAR: Ipv4Addr = Ipv4Addr::new(10, 99, 0, 1);

/// It lasts as long as the process, which must have a network namespace of its own.
pub(super) struct Link {
    pub(super) round_trip: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    loss: f64,
    /// Counts the networks that this machine has joined. It is part of its address.
    network: u8,
    seen: HashSet<Flow>,
    forgotten: HashSet<Flow>,
}

/// The two ports of a connection, the lower first.
type Flow = [[u8; 2]; 2];

impl Link {
    pub(super) fn new(site: &Site, round_trip: Duration) -> Self {
        let mut device = open_tun();
        let mut way_back = device.try_clone().unwrap();
        let link = Self { round_trip, state: Arc::default() };
        stdout(&mut site.command(&format!("ip link set {DEVICE} up")));
        link.join_next_network(site);

        let (queue, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
        let state = link.state.clone();
        std::thread::spawn(move || {
            let (mut buffer, mut random) = ([0; 2048], StdRng::seed_from_u64(9230));
            while let Ok(length) = device.read(&mut buffer) {
                let packet = &mut buffer[..length];
                if state.lock().passes(packet, &mut random) {
                    packet[12..20].rotate_left(4);
                    queue.send((Instant::now() + round_trip / 2, packet.to_vec())).unwrap();
                }
            }
        });
        std::thread::spawn(move || {
            for (due, packet) in in_flight {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                way_back.write_all(&packet).unwrap();
            }
        });
        link
    }

    /// Loses that share of the packets, in each direction.
    pub(super) fn set_loss(&self, loss: f64) {
        self.state.lock().loss = loss;
    }

    /// Drops all further packets of the connections so far, and tells neither end.
    pub(super) fn forget_connections(&self) {
        let mut state = self.state.lock();
        state.forgotten = state.seen.clone();
    }

    /// Gives this machine a new address, which its connections so far do not survive.
    pub(super) fn join_next_network(&self, site: &Site) {
        self.state.lock().network += 1;
        let own = Ipv4Addr::new(10, 99, self.state.lock().network, 2);
        stdout(&mut site.command(&format!("ip address add {own}/32 dev {DEVICE}")));
        stdout(&mut site.command(&format!("ip route replace default dev {DEVICE} src {own}")));
        self.forget_connections();
    }
}

impl State {
    /// Only IPv4 without options is carried, and only to [`FAR`].
    fn passes(&mut self, packet: &[u8], random: &mut StdRng) -> bool {
        if packet.len() < 24 || packet[0] != 0x45 || packet[16..20] != FAR.octets() {
            return false;
        }
        let mut flow = [[packet[20], packet[21]], [packet[22], packet[23]]];
        flow.sort();
        self.seen.insert(flow);
        !self.forgotten.contains(&flow) && !random.random_bool(self.loss)
    }
}

#[expect(unsafe_code, reason = "only an ioctl makes a TUN device")]
fn open_tun() -> File {
    const TUNSETIFF: Opcode = opcode::write::<std::ffi::c_int>(b'T', 202);
    const IFF_TUN_AND_NO_PI: u16 = 0x1001;
    let device = File::options().read(true).write(true).open("/dev/net/tun").unwrap();
    let mut request = [0u8; 40];
    request[..DEVICE.len()].copy_from_slice(DEVICE.as_bytes());
    request[16..18].copy_from_slice(&IFF_TUN_AND_NO_PI.to_ne_bytes());
    // SAFETY: the call reads and writes one `struct ifreq`, which has at most 40 bytes.
    unsafe { ioctl(&device, Updater::<TUNSETIFF, _>::new(&mut request)) }.unwrap();
    device
}

const DEVICE: &str = "link0";
