//! Loopback ports that stay free while their server is down.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};

/// Below the range from which the kernel picks the ports of outgoing connections.
const FIRST: u32 = 21_000;
const COUNT: u32 = 10_000;

pub struct Port {
    pub number: u16,
    /// Holding the UDP port of the same number tells other test processes that the TCP port is spoken for.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let claim = |_| {
            let step = std::process::id().wrapping_mul(211).wrapping_add(TRIED.fetch_add(1, Ordering::Relaxed));
            let number = (FIRST + step % COUNT) as u16;
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..COUNT).find_map(claim).expect("no loopback port is free")
    }
}
