//! Short names for parameters, so that a table of functions has one on each line.

use freshet_types::Type;

use crate::Param::{self, Exact};

pub const BOOL: Param = Exact(Type::BOOL);
pub const INT2: Param = Exact(Type::INT2);
pub const INT4: Param = Exact(Type::INT4);
pub const INT8: Param = Exact(Type::INT8);
pub const FLOAT4: Param = Exact(Type::FLOAT4);
pub const FLOAT8: Param = Exact(Type::FLOAT8);
pub const NUMERIC: Param = Exact(Type::NUMERIC);
pub const TEXT: Param = Exact(Type::TEXT);
pub const BPCHAR: Param = Exact(Type::BPCHAR);
pub const NAME: Param = Exact(Type::NAME);
pub const BYTEA: Param = Exact(Type::BYTEA);
pub const DATE: Param = Exact(Type::DATE);
pub const TIME: Param = Exact(Type::TIME);
pub const TIMESTAMP: Param = Exact(Type::TIMESTAMP);
pub const TIMESTAMPTZ: Param = Exact(Type::TIMESTAMPTZ);
pub const INTERVAL: Param = Exact(Type::INTERVAL);
pub const UUID: Param = Exact(Type::UUID);
pub const JSON: Param = Exact(Type::JSON);
pub const JSONB: Param = Exact(Type::JSONB);
pub const JSONPATH: Param = Exact(Type::JSONPATH);
pub const INET: Param = Exact(Type::INET);
pub const CIDR: Param = Exact(Type::CIDR);
pub const OID: Param = Exact(Type::OID);
pub const REGCLASS: Param = Exact(Type::REGCLASS);
pub const INT4_ARRAY: Param = Exact(Type::INT4.array());
pub const TEXT_ARRAY: Param = Exact(Type::TEXT.array());
pub const ANY: Param = Param::Any;
pub const ELEMENT: Param = Param::AnyElement;
pub const NON_ARRAY: Param = Param::AnyNonArray;
pub const ARRAY: Param = Param::AnyArray;
