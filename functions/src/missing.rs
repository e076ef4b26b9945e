//! The functions and operators that PostgreSQL has and Freshet does not, so that a call is refused and not denied.

#[rustfmt::skip]
const NAMES: &[&str] = &[
    "@?", "@@", "<->", "<<=", ">>=", "-|-", "&<", "&>",
    "abbrev", "acldefault", "aclexplode", "area", "array_to_tsvector", "box", "broadcast", "cash_words", "center",
    "cidr", "circle", "current_query", "diagonal", "diameter", "family", "get_current_ts_config", "height", "host",
    "hostmask", "inet", "is_normalized", "isclosed", "isempty", "isopen", "line", "lower_inc", "lower_inf", "lseg",
    "makeaclitem", "masklen", "money", "netmask", "network", "normalize", "npoints", "numnode", "path", "point",
    "polygon", "querytree", "radius", "set_masklen", "setseed", "setweight", "similar_escape", "slope", "strip",
    "timetz", "to_ascii", "upper_inc", "upper_inf", "width",
];

#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "enum_", "has_", "hash", "inet_", "json_populate_", "json_to_", "jsonb_path_", "jsonb_populate_", "jsonb_to_", "lo_", "pg_",
    "range_", "to_reg", "ts_", "tsvector_", "txid_", "xml", "xpath",
];

const SUFFIXES: &[&str] = &["range", "_to_xml", "_to_xmlschema", "to_tsquery", "to_tsvector"];

pub(crate) fn is_missing(name: &str) -> bool {
    NAMES.contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
