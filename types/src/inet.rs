//! `inet` and `cidr`. A column holds them as they print.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::{Result, Type, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    pub is_v6: bool,
    /// An IPv4 address is in the low bits.
    pub address: u128,
    pub prefix: u8,
}

impl Network {
    /// `ty` is `inet` or `cidr`.
    pub fn parse(text: &str, ty: Type) -> Result<Self> {
        let invalid = || error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {ty}: \"{text}\"");
        Self::read(text, ty == Type::CIDR).ok_or_else(invalid)?.checked(ty)
    }

    fn read(text: &str, is_cidr: bool) -> Option<Self> {
        let number = |digits: &str| digits.parse::<u8>().ok().filter(|_| !digits.starts_with('+'));
        let (address, prefix) = match text.split_once('/') {
            Some((address, prefix)) => (address, Some(number(prefix)?)),
            None => (text, None),
        };
        if address.contains(':') {
            let address = address.parse::<Ipv6Addr>().ok()?.to_bits();
            return Some(Self { is_v6: true, address, prefix: prefix.unwrap_or(128) }).filter(|own| own.prefix <= 128);
        }
        let mut octets = address.split('.').map(number).collect::<Option<Vec<_>>>().filter(|all| all.len() <= 4)?;
        let given = 8 * octets.len() as u8;
        // Without a length, a network has that of its class.
        let class = match octets[0] {
            240.. => 32,
            224..240 | ..128 => 8,
            192..224 => 24,
            128..192 => 16,
        };
        let prefix = prefix.unwrap_or(if is_cidr { given.max(class) } else { 32 });
        octets.resize(4, 0);
        let address = u32::from_be_bytes(octets.try_into().ok()?).into();
        (prefix <= 32 && (is_cidr || prefix / 8 <= given / 8)).then_some(Self { is_v6: false, address, prefix })
    }

    /// A `cidr` has no bit set after its prefix.
    pub fn checked(self, ty: Type) -> Result<Self> {
        if ty == Type::CIDR && self != self.network() {
            return Err(error!(INVALID_TEXT_REPRESENTATION, "invalid cidr value: \"{}\"", self.text(ty))
                .with_detail("Value has bits set to right of mask."));
        }
        Ok(self)
    }

    pub fn width(self) -> u8 {
        if self.is_v6 { 128 } else { 32 }
    }

    /// Every bit of an address of its family.
    pub fn all_bits(self) -> u128 {
        u128::MAX >> (128 - self.width())
    }

    pub fn host_bits(self) -> u128 {
        self.all_bits().checked_shr(self.prefix.into()).unwrap_or(0)
    }

    pub fn network(self) -> Self {
        Self { address: self.address & !self.host_bits(), ..self }
    }

    pub fn contains(self, other: Self) -> bool {
        self.prefix <= other.prefix && self.network() == Self { prefix: self.prefix, ..other }.network()
    }

    pub fn host(self) -> String {
        let low = Ipv4Addr::from_bits(self.address as u32);
        match self.is_v6 {
            true if self.address >> 32 == 0 && self.address >> 16 != 0 => format!("::{low}"),
            true => Ipv6Addr::from_bits(self.address).to_string(),
            false => low.to_string(),
        }
    }

    pub fn text(self, ty: Type) -> String {
        match ty == Type::INET && self.prefix == self.width() {
            true => self.host(),
            false => format!("{}/{}", self.host(), self.prefix),
        }
    }

    /// The address, in as many bytes as its family has.
    pub(crate) fn octets(self) -> Vec<u8> {
        self.address.to_be_bytes()[usize::from(16 - self.width() / 8)..].to_vec()
    }

    pub(crate) fn write_key(self, out: &mut Vec<u8>) {
        out.push(self.is_v6.into());
        out.extend(self.network().octets());
        out.push(self.prefix);
        out.extend(self.octets());
    }
}

/// What follows the key of an address at the start of `bytes`.
pub(crate) fn after_key(bytes: &[u8]) -> Option<&[u8]> {
    let octets = if *bytes.first()? == 0 { size_of::<Ipv4Addr>() } else { size_of::<Ipv6Addr>() };
    bytes.get(1 + octets + 1 + octets..)
}
