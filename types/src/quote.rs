//! Writes names and strings so that SQL reads them back unchanged.

/// The key words that are never a bare name. This list and the next two are separated by spaces.
pub const RESERVED_WORDS: &str = "\
    all analyse analyze and any array as asc asymmetric both case cast check collate column constraint create \
    current_catalog current_date current_role current_time current_timestamp current_user default deferrable desc \
    distinct do else end except false fetch for foreign from grant group having in initially intersect into lateral \
    leading limit localtime localtimestamp not null offset on only or order placing primary references returning \
    select session_user some symmetric table then to trailing true union unique user using variadic when where \
    window with";

/// The key words that can name a column, but not a function or a type.
pub const COLUMN_NAME_WORDS: &str = "\
    between bigint bit boolean char character coalesce dec decimal exists extract float greatest grouping inout int \
    integer interval least national nchar none normalize nullif numeric out overlay position precision real row \
    setof smallint substring time timestamp treat trim values varchar xmlattributes xmlconcat xmlelement xmlexists \
    xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

/// The key words that can name a function or a type, but not a column.
pub const FUNCTION_NAME_WORDS: &str = "\
    authorization binary collation concurrently cross current_schema freeze full ilike inner is isnull join left \
    like natural notnull outer overlaps right similar tablesample verbose";

/// In double quotes, if it needs them.
pub fn quote_ident(name: &str) -> String {
    let is_bare = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && ![RESERVED_WORDS, COLUMN_NAME_WORDS, FUNCTION_NAME_WORDS]
            .iter()
            .flat_map(|words| words.split(' '))
            .any(|word| word == name);
    if is_bare { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub fn quote_literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
