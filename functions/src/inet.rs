//! Functions and operators of `inet`, to which `cidr` converts.

use arrow::array::ArrayRef;
use freshet_types::inet::Network;
use freshet_types::{Result, Type, bail, error};

use crate::kernel::{Output, strict1, strict2};
use crate::params::*;
use crate::{Call, Function};

pub(crate) static FUNCTIONS: &[Function] = &[
    Function::new("<<", &[INET, INET], BOOL, |c| two(c, |a, b| Ok(b.contains(a) && b.prefix < a.prefix))),
    Function::new("<<=", &[INET, INET], BOOL, |c| two(c, |a, b| Ok(b.contains(a)))),
    Function::new(">>", &[INET, INET], BOOL, |c| two(c, |a, b| Ok(a.contains(b) && a.prefix < b.prefix))),
    Function::new(">>=", &[INET, INET], BOOL, |c| two(c, |a, b| Ok(a.contains(b)))),
    Function::new("&&", &[INET, INET], BOOL, |c| two(c, |a, b| Ok(a.contains(b) || b.contains(a)))),
    Function::new("~", &[INET], INET, |c| changed(c, |a| Network { address: a.address ^ a.all_bits(), ..a })),
    Function::new("&", &[INET, INET], INET, |c| two(c, |a, b| bitwise("AND", a, b, a.address & b.address))),
    Function::new("|", &[INET, INET], INET, |c| two(c, |a, b| bitwise("OR", a, b, a.address | b.address))),
    Function::new("+", &[INET, INT8], INET, |c| strict2(c, |a: &str, by: i64| moved(a, by.into()))),
    Function::new("+", &[INT8, INET], INET, |c| strict2(c, |by: i64, a: &str| moved(a, by.into()))),
    Function::new("-", &[INET, INT8], INET, |c| strict2(c, |a: &str, by: i64| moved(a, -i128::from(by)))),
    Function::new("-", &[INET, INET], INT8, |c| two(c, distance)),
    Function::new("host", &[INET], TEXT, |c| one(c, Network::host)),
    Function::new("abbrev", &[INET], TEXT, |c| one(c, |a| a.text(Type::INET))),
    Function::new("abbrev", &[CIDR], TEXT, |c| one(c, abbreviated)),
    Function::new("family", &[INET], INT4, |c| one(c, |a| if a.is_v6 { 6 } else { 4 })),
    Function::new("masklen", &[INET], INT4, |c| one(c, |a| i32::from(a.prefix))),
    Function::new("network", &[INET], CIDR, |c| changed(c, Network::network)),
    Function::new("broadcast", &[INET], INET, |c| changed(c, |a| Network { address: a.address | a.host_bits(), ..a })),
    Function::new("netmask", &[INET], INET, |c| changed(c, |a| mask(a, a.all_bits() ^ a.host_bits()))),
    Function::new("hostmask", &[INET], INET, |c| changed(c, |a| mask(a, a.host_bits()))),
    Function::new("set_masklen", &[INET, INT4], INET, with_prefix),
    Function::new("set_masklen", &[CIDR, INT4], CIDR, with_prefix),
    Function::new("inet_same_family", &[INET, INET], BOOL, |c| two(c, |a, b| Ok(a.is_v6 == b.is_v6))),
    Function::new("inet_merge", &[INET, INET], CIDR, |c| two(c, merged)),
];

fn read(text: &str) -> Result<Network> {
    Network::parse(text, Type::INET)
}

fn one<R: Output>(call: &Call, f: impl Fn(Network) -> R) -> Result<ArrayRef> {
    strict1(call, |text: &str| read(text).map(&f))
}

fn changed(call: &Call, f: fn(Network) -> Network) -> Result<ArrayRef> {
    one(call, |network| f(network).text(call.result))
}

fn two<R: Output>(call: &Call, f: fn(Network, Network) -> Result<R>) -> Result<ArrayRef> {
    strict2(call, |a: &str, b: &str| f(read(a)?, read(b)?))
}

fn mask(of: Network, address: u128) -> Network {
    Network { address, prefix: of.width(), ..of }
}

fn check_family(verb: &str, a: Network, b: Network) -> Result<()> {
    if a.is_v6 != b.is_v6 {
        bail!(INVALID_PARAMETER_VALUE, "cannot {verb} inet values of different sizes");
    }
    Ok(())
}

fn bitwise(verb: &str, a: Network, b: Network, address: u128) -> Result<String> {
    check_family(verb, a, b).map(|()| Network { address, prefix: a.prefix.max(b.prefix), ..a }.text(Type::INET))
}

fn out_of_range() -> freshet_types::Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "result is out of range")
}

fn moved(text: &str, by: i128) -> Result<String> {
    let from = read(text)?;
    let address = from.address.checked_add_signed(by).filter(|&address| address <= from.all_bits());
    Ok(Network { address: address.ok_or_else(out_of_range)?, ..from }.text(Type::INET))
}

fn distance(a: Network, b: Network) -> Result<i64> {
    check_family("subtract", a, b)?;
    i64::try_from(a.address.wrapping_sub(b.address).cast_signed()).map_err(|_| out_of_range())
}

/// Only the octets, or the groups, that the prefix reaches.
fn abbreviated(network: Network) -> String {
    let (host, prefix) = (network.host(), network.prefix);
    if !network.is_v6 {
        let octets: Vec<_> = host.split('.').take(usize::from(prefix.div_ceil(8).max(1))).collect();
        return format!("{}/{prefix}", octets.join("."));
    }
    if host.contains('.') {
        return format!("{host}/{prefix}");
    }
    let groups: Vec<_> =
        (1..=prefix.div_ceil(16).max(2)).map(|at| (network.address >> (128 - 16 * at)) as u16).collect();
    let zeros_at = |at: &usize| groups[*at..].iter().take_while(|&&group| group == 0).count();
    let start = (0..groups.len()).rev().max_by_key(zeros_at).unwrap_or(0);
    let spell = |part: &[u16]| part.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    match zeros_at(&start) {
        0 => format!("{}/{prefix}", spell(&groups)),
        zeros => format!("{}::{}/{prefix}", spell(&groups[..start]), spell(&groups[start + zeros..])),
    }
}

fn with_prefix(call: &Call) -> Result<ArrayRef> {
    strict2(call, |text: &str, length: i32| {
        let old = read(text)?;
        let prefix = if length == -1 { Some(old.width()) } else { u8::try_from(length).ok() };
        let Some(prefix) = prefix.filter(|&prefix| prefix <= old.width()) else {
            bail!(INVALID_PARAMETER_VALUE, "invalid mask length: {length}");
        };
        let new = Network { prefix, ..old };
        Ok(if call.result == Type::CIDR { new.network() } else { new }.text(call.result))
    })
}

fn merged(a: Network, b: Network) -> Result<String> {
    check_family("merge", a, b)?;
    let common = (a.address ^ b.address).leading_zeros() as u8 - (128 - a.width());
    Ok(Network { prefix: common.min(a.prefix).min(b.prefix), ..a }.network().text(Type::CIDR))
}
