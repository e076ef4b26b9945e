//! The functions of `pgcrypto` and `uuid-ossp`. The binder hides each until its extension has been created.

use arrow::array::ArrayRef;
use freshet_types::{Result, Value, bail, error};
use hmac::digest::block_api::EagerHash;
use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use sha1::Sha1;
use sha2::{Sha224, Sha256, Sha384, Sha512};
use uuid::{Builder, Uuid};

use crate::kernel::{all_rows, strict1, strict2, strict3};
use crate::params::*;
use crate::{Call, Function, Volatility};

pub struct Extension {
    pub name: &'static str,
    pub version: &'static str,
    pub comment: &'static str,
    functions: &'static [Function],
}

pub static EXTENSIONS: [Extension; 2] = [
    Extension { name: "pgcrypto", version: "1.3", comment: "cryptographic functions", functions: PGCRYPTO },
    Extension {
        name: "uuid-ossp",
        version: "1.1",
        comment: "generate universally unique identifiers (UUIDs)",
        functions: UUID_OSSP,
    },
];

/// The name of the extension that has a function.
pub fn extension_of(function: &str) -> Option<&'static str> {
    EXTENSIONS.iter().find(|own| own.functions.iter().any(|own| own.name == function)).map(|own| own.name)
}

pub(crate) static PGCRYPTO: &[Function] = &[
    Function::new("digest", &[TEXT, TEXT], BYTEA, |c| strict2(c, |data: &str, name| hash(name, data.as_bytes(), None))),
    Function::new("digest", &[BYTEA, TEXT], BYTEA, |c| strict2(c, |data: &[u8], name| hash(name, data, None))),
    Function::new("hmac", &[TEXT, TEXT, TEXT], BYTEA, |c| {
        strict3(c, |data: &str, key: &str, name| hash(name, data.as_bytes(), Some(key.as_bytes())))
    }),
    Function::new("hmac", &[BYTEA, BYTEA, TEXT], BYTEA, |c| {
        strict3(c, |data: &[u8], key: &[u8], name| hash(name, data, Some(key)))
    }),
    Function::new("gen_random_bytes", &[INT4], BYTEA, |c| strict1(c, random_bytes))
        .with_volatility(Volatility::Volatile),
];

pub(crate) static UUID_OSSP: &[Function] = &[
    Function::new("uuid_generate_v1", &[], UUID, |c| each(c, by_clock)).with_volatility(Volatility::Volatile),
    Function::new("uuid_generate_v1mc", &[], UUID, |c| each(c, by_clock)).with_volatility(Volatility::Volatile),
    Function::new("uuid_generate_v3", &[UUID, TEXT], UUID, |c| by_name(c, "md5", Builder::from_md5_bytes)),
    Function::new("uuid_generate_v4", &[], UUID, |c| each(c, Uuid::new_v4)).with_volatility(Volatility::Volatile),
    Function::new("uuid_generate_v5", &[UUID, TEXT], UUID, |c| by_name(c, "sha1", Builder::from_sha1_bytes)),
    Function::new("uuid_nil", &[], UUID, |c| each(c, Uuid::nil)),
    Function::new("uuid_ns_dns", &[], UUID, |c| each(c, || Uuid::NAMESPACE_DNS)),
    Function::new("uuid_ns_oid", &[], UUID, |c| each(c, || Uuid::NAMESPACE_OID)),
    Function::new("uuid_ns_url", &[], UUID, |c| each(c, || Uuid::NAMESPACE_URL)),
    Function::new("uuid_ns_x500", &[], UUID, |c| each(c, || Uuid::NAMESPACE_X500)),
];

fn hash(name: &str, data: &[u8], key: Option<&[u8]>) -> Result<Vec<u8>> {
    fn by<D: EagerHash>(data: &[u8], key: Option<&[u8]>) -> Result<Vec<u8>> {
        let Some(key) = key else { return Ok(D::digest(data).to_vec()) };
        let keyed = Hmac::<D>::new_from_slice(key).map_err(freshet_types::Error::internal)?;
        Ok(keyed.chain_update(data).finalize().into_bytes().to_vec())
    }
    match name.to_ascii_lowercase().as_str() {
        "md5" => by::<Md5>(data, key),
        "sha1" => by::<Sha1>(data, key),
        "sha224" => by::<Sha224>(data, key),
        "sha256" => by::<Sha256>(data, key),
        "sha384" => by::<Sha384>(data, key),
        "sha512" => by::<Sha512>(data, key),
        _ => Err(error!(INVALID_PARAMETER_VALUE, "Cannot use \"{name}\": No such hash algorithm")),
    }
}

fn random_bytes(count: i32) -> Result<Vec<u8>> {
    if !(1..=1024).contains(&count) {
        bail!(INVALID_PARAMETER_VALUE, "Length not in range");
    }
    Ok((0..count).map(|_| rand::random()).collect())
}

fn each(call: &Call, make: fn() -> Uuid) -> Result<ArrayRef> {
    all_rows(call, |_| Ok(Value::Bytes(make().as_bytes().to_vec())))
}

/// Its node is random, and so tells nothing of the machine.
fn by_clock() -> Uuid {
    const TICKS_BEFORE_1970: u64 = 122_192_928_000_000_000;
    let (ticks, mut node) = (TICKS_BEFORE_1970 + 10 * freshet_types::time::now() as u64, rand::random::<[u8; 6]>());
    node[0] |= 3;
    Builder::from_gregorian_timestamp(ticks, rand::random(), &node).into_uuid()
}

fn by_name(call: &Call, algorithm: &str, build: fn([u8; 16]) -> Builder) -> Result<ArrayRef> {
    strict2(call, |space: Value, name: &str| {
        let Value::Bytes(space) = space else { return Ok(Value::Null) };
        let digest = hash(algorithm, &[&space, name.as_bytes()].concat(), None)?;
        Ok(Value::Bytes(build(digest.first_chunk().copied().unwrap_or_default()).into_uuid().as_bytes().to_vec()))
    })
}
