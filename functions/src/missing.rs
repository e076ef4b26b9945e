//! The functions and operators that PostgreSQL has and Freshet does not, so that a call is refused and not denied.

#[rustfmt::skip]
const NAMES: &[&str] = &[
    "@@", "<->", "-|-", "&<", "&>",
    "aclexplode", "area", "array_to_tsvector", "box", "cash_words", "center",
    "circle", "current_query", "diagonal", "diameter", "get_current_ts_config", "height",
    "is_normalized", "isclosed", "isempty", "isopen", "line", "lower_inc", "lower_inf", "lseg",
    "makeaclitem", "money", "normalize", "npoints", "numnode", "path", "point",
    "polygon", "querytree", "radius", "setseed", "setweight", "similar_escape", "slope", "strip",
    "timetz", "to_ascii", "upper_inc", "upper_inf", "width",
];

#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "has_", "hash", "inet_", "json_to_", "jsonb_path_", "jsonb_to_", "lo_", "pg_",
    "range_", "to_reg", "ts_", "tsvector_", "txid_", "xml", "xpath",
];

const SUFFIXES: &[&str] = &["range", "_to_xml", "_to_xmlschema", "to_tsquery", "to_tsvector"];

pub(crate) fn is_missing(name: &str) -> bool {
    NAMES.contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
