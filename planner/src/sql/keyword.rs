//! Which words mean something to the grammar.
//!
//! sqlparser knows the keywords of a dozen databases. Only those listed here reach it as keywords, so a column may be
//! called `top` or `qualify`, and the syntax of other databases is a syntax error.

/// Words that cannot name a column or a table unless they are quoted.
pub(crate) fn is_reserved(word: &str) -> bool {
    #[rustfmt::skip]
    let is_listed = matches!(
        word,
        "all" | "analyse" | "analyze" | "and" | "any" | "array" | "as" | "asc" | "asymmetric" | "both" | "case" | "cast"
            | "check" | "collate" | "column" | "constraint" | "create" | "current_catalog" | "current_date"
            | "current_role" | "current_time" | "current_timestamp" | "current_user" | "default" | "deferrable" | "desc"
            | "distinct" | "do" | "else" | "end" | "except" | "false" | "fetch" | "for" | "foreign" | "from" | "grant"
            | "group" | "having" | "in" | "initially" | "intersect" | "into" | "lateral" | "leading" | "limit"
            | "localtime" | "localtimestamp" | "not" | "null" | "offset" | "on" | "only" | "or" | "order" | "placing"
            | "primary" | "references" | "returning" | "select" | "session_user" | "some" | "symmetric" | "table"
            | "then" | "to" | "trailing" | "true" | "union" | "unique" | "user" | "using" | "variadic" | "when"
            | "where"
            | "window" | "with"
    );
    is_listed || is_reserved_except_for_functions(word)
}

pub(super) fn is_reserved_except_for_functions(word: &str) -> bool {
    #[rustfmt::skip]
    let is_listed = matches!(
        word,
        "authorization" | "binary" | "collation" | "concurrently" | "cross" | "current_schema" | "freeze" | "full"
            | "ilike" | "inner" | "is" | "isnull" | "join" | "left" | "like" | "natural" | "notnull" | "outer"
            | "overlaps" | "right" | "similar" | "tablesample" | "verbose"
    );
    is_listed
}

/// Words that are keywords in some places and names in others.
pub(super) fn is_contextual(word: &str) -> bool {
    #[rustfmt::skip]
    let is_listed = matches!(
        word,
        "between" | "by" | "conflict" | "current" | "delete" | "filter" | "first" | "following" | "groups" | "insert"
            | "last" | "materialized" | "next" | "nothing" | "nulls" | "ordinality" | "over" | "partition" | "preceding"
            | "range" | "recursive" | "row" | "rows" | "set" | "ties" | "unbounded" | "unknown" | "update" | "values"
            | "within"
    );
    is_listed
}

/// Functions that are called without parentheses.
pub(super) fn is_bare_function(word: &str) -> bool {
    #[rustfmt::skip]
    let is_listed = matches!(
        word,
        "current_catalog" | "current_date" | "current_role" | "current_schema" | "current_time" | "current_timestamp"
            | "current_user" | "localtime" | "localtimestamp" | "session_user" | "user"
    );
    is_listed
}
