//! Random expressions over the table `a`, made by filling the holes of typed templates.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// The ways to write a value of one kind, with `; ` between them. `<name>` is a hole for another kind, and `<>` is one
/// for the same.
struct Kind {
    name: &'static str,
    leaves: &'static str,
    forms: &'static str,
}

/// These hold for every kind.
const GENERIC: &str = "case when <bool> then <> else <> end; case <int> when 1 then <> when <int> then <> end; \
    coalesce(<>, <>); nullif(<>, <>); greatest(<>, <>); least(<>, <>)";

/// Comparisons, in which `<>` is any one kind.
const TESTS: &str = "<> = <>; <> != <>; <> < <>; <> >= <>; <> is distinct from <>; <> is null; <> between <> and <>; \
    <> in (<>, <>); <> not in (<>, <>); (<>, <int>) <= (<>, <int>)";

const KINDS: &[Kind] = &[
    Kind {
        name: "int",
        leaves: "id; k; s; 0; 1; 2; 3; -1; -4; 10; 7::int2",
        forms: "<> + <>; <> - <>; <> * <>; <> / <>; <> % 3; - <>; abs(<>); <> & <>; <> # <>; <> >> 1; gcd(<>, <>); \
            length(<text>); octet_length(<text>); strpos(<text>, <text>); ascii(<text>); <date> - <date>; <bool>::int; \
            <numeric>::int; <float>::int2; <big>::int; cardinality(<array>); <array>[<>]; array_position(<array>, <>); \
            width_bucket(<numeric>, 0, 10, 4); num_nulls(<>, <text>); regexp_count(<text>, <regex>); <>::digit + 1; \
            masklen(<inet>); family(<inet>)",
    },
    Kind {
        name: "big",
        leaves: "b; 5::int8; 4000000000; -9223372036854775807",
        forms: "<> + <int>; <int> - <>; <> * <int>; <> / <int>; <> % <>; abs(<>); <> | <int>; <numeric>::int8; \
            <float>::int8; coalesce(<int>, <>)",
    },
    Kind {
        name: "numeric",
        leaves: "n; 0.0; 1.5; -2.50; 0.125; 1e3; 33.333",
        forms: "<> + <>; <> - <int>; <> * <>; <big> + <>; round(<> / <>, 5); <> % <>; - <>; abs(<>); sign(<>); ceil(<>); \
            floor(<>); round(<>); round(<>, <int> % 5); trunc(<>, <int> % 5); div(<>, <>); trim_scale(<>); \
            <>::numeric(8,1); <float>::numeric(20,4); round(sqrt(abs(<>)), 8); round(ln(abs(<>) + 1), 8); \
            extract(<field> from <timestamp>); extract(<field> from <instant>); extract(epoch from <interval>); \
            extract(day from <interval>); extract(isodow from <date>); extract(second from <time>)",
    },
    Kind {
        name: "float",
        leaves: "f; r; 0.1::float8; 2.5::real; '-0'::float8; 1e10::float8; 'NaN'::float8; '-Infinity'::float8",
        forms: "<> + <>; <> - <numeric>; <> * <int>; <> / <>; - <>; abs(<>); round(<>); trunc(<>); ceil(<>); sign(<>); \
            sqrt(abs(<>)); <> ^ 2; <>::real; <big>::float8; <numeric>::real; date_part('<field>', <timestamp>); \
            date_part('epoch', <interval>); coalesce(<numeric>, <>)",
    },
    Kind {
        name: "bool",
        leaves: "o; true; false; k > 1",
        forms: "<> and <>; <> or <>; not <>; <> is true; <> is not false; <int> < <numeric>; <big> = <float>; \
            <numeric> >= <float>; <date> <= <timestamp>; <timestamp> > <instant>; <text> like <like>; \
            <text> not ilike <like>; <text> ~ <regex>; <text> ~* <regex>; starts_with(<text>, <text>); \
            <int> = any (<array>); <int> > all (<array>); <array> @> <array>; <array> && <array>; <json> @> <json>; \
            <json> ? <key>; <json> @? <path>; <json> @@ <test>; <inet> && <inet>; <inet> >>= <inet>; \
            (<timestamp>, <interval>) overlaps (<timestamp>, <timestamp>)",
    },
    Kind {
        name: "text",
        leaves: "x; v; c; ''::text; 'a'::text; 'Ab cD'::text; ' é,'::varchar; 'b'::char(2)",
        forms: "<> || <>; <> || <int>; upper(<>); lower(<>); initcap(<>); reverse(<>); trim(<>); rtrim(<>, <>); \
            left(<>, <int>); right(<>, <int>); substr(<>, <int>); substr(<>, <int>, <int>); lpad(<>, <int> % 9, <>); \
            replace(<>, <>, <>); translate(<>, <>, <>); split_part(<>, <>, <int>); repeat(<>, <int> % 3); md5(<>); \
            overlay(<> placing <> from <int>); concat(<>, <numeric>, <bool>); concat_ws(<>, <date>, <float>, <>); \
            format('%s %L', <interval>, <>); quote_ident(<>); <>::char(2); <>::varchar(3); <numeric>::text; \
            <float>::text; <instant>::text; <json>::text; <json> ->> <key>; jsonb_typeof(<json>); \
            array_to_string(<array>, <>); string_to_array(<>, <>)::text; substring(<> from <regex>); \
            regexp_replace(<>, <regex>, '[\\&]', 'g'); regexp_split_to_array(<>, <regex>)::text; \
            to_char(<timestamp>, <picture>); to_char(<instant>, <picture>); to_char(<numeric>, <digits>); \
            to_char(<int>, <digits>); to_char(<interval>, 'DD HH24:MI:SS'); host(<inet>); abbrev(<inet>); abbrev(network(<inet>)); \
            <inet>::text; <mood>::text",
    },
    Kind {
        name: "date",
        leaves: "d; date '2023-03-31'; date '1970-01-01'",
        forms: "<> + <int>; <> - <int>; <timestamp>::date; <instant>::date; make_date(2024, <int>, 28)",
    },
    Kind {
        name: "time",
        leaves: "t; time '18:00:00.25'",
        forms: "<> + <interval>; <> - <interval>; <timestamp>::time; <instant>::time; <>::time(0)",
    },
    Kind {
        name: "timestamp",
        leaves: "ts; timestamp '2024-03-10 02:30'; timestamp '1960-01-31 10:00:00.000001'",
        forms: "<> + <interval>; <> - <interval>; <date> + <interval>; <date> + <time>; date_trunc('<unit>', <>); \
            <instant> at time zone <zone>; <instant>::timestamp; <>::timestamp(0); date_bin('90 minutes', <>, <>); \
            coalesce(<date>, <>)",
    },
    Kind {
        name: "instant",
        leaves: "tz; timestamptz '2024-10-27 00:30+00'; timestamptz '2024-11-03 01:30'",
        forms: "<> + <interval>; <> - <interval>; date_trunc('<unit>', <>); date_trunc('<unit>', <date>); \
            date_trunc('<unit>', <>, <zone>); <timestamp> at time zone <zone>; <timestamp>::timestamptz; \
            to_timestamp(<int> * 1000.5); greatest(<timestamp>, <>)",
    },
    Kind {
        name: "interval",
        leaves: "iv; interval '1 month'; interval '-36 hours'; interval '1 day -0.5 seconds'",
        forms: "<> + <>; <> - <>; - <>; <> * <int>; <> * 0.7; <> / <int>; <timestamp> - <timestamp>; <instant> - <instant>; \
            <time> - <time>; age(<timestamp>, <timestamp>); age(<instant>, <instant>); justify_interval(<>); \
            justify_hours(<>); justify_days(<>); date_trunc('hour', <>); make_interval(days => <int>, secs => 1.5)",
    },
    Kind {
        name: "array",
        leaves: "ar; array[1, 3]; '{}'::int[]; array[k, null]",
        forms: "<> || <>; <> || <int>::int; array[<int>, <int>::int]; <>[<int> : <int>]; array_remove(<>, <int>); \
            array_replace(<>, <int>, <int>); array_positions(<>, <int>)",
    },
    Kind {
        name: "json",
        leaves: "j; '{\"a\": {\"b\": 1.0}}'::jsonb; '[1, [2], \"a\"]'::jsonb; 'null'::jsonb",
        forms: "<> -> <key>; <> -> <int>; <> #> '{b,-1}'; <> || <>; <> - <key>; <> #- array[<key>]; jsonb_strip_nulls(<>); \
            jsonb_set(<>, array[<key>], <>); to_jsonb(<text>); to_jsonb(<instant>); to_jsonb(<array>); \
            jsonb_build_object(<key>, <>, 'n', <numeric>); jsonb_build_array(<float>, <bool>, <interval>); \
            jsonb_path_query_array(<>, <path>); jsonb_path_query_first(<>, <path>); to_jsonb(<mood>); to_jsonb(<inet>)",
    },
    Kind {
        name: "inet",
        leaves: "inet '10.1.2.3/20'; inet '10.1.0.0/16'; inet '255.255.255.254'; inet '2001:db8:0:5::9/64'; inet '10.1.2.3' + k",
        forms: "<> + <int>; <> - <int>; ~ <>; <> & <>; <> | <>; network(<>)::inet; broadcast(<>); netmask(<>); hostmask(<>); \
            set_masklen(<>, <int>); inet_merge(<>, <>)::inet; host(<>)::inet",
    },
    Kind { name: "mood", leaves: "mood_of(k); mood_of(id); 'calm'::mood", forms: "mood_of(<int>); <>::text::mood" },
];

/// Holes that take one of a few constants.
const CONSTANTS: &[(&str, &str)] = &[
    ("field", "year; quarter; week; doy; dow; hour; second; epoch"),
    ("unit", "year; quarter; month; week; day; hour; second"),
    ("zone", "'UTC'; 'America/New_York'; 'Europe/Berlin'; 'Asia/Kolkata'; 'PST'"),
    ("like", "'a%'; '%b_'; '_'; '%'; '%a%a%'; 'ab'; '%\\,%'"),
    ("regex", "'a'; '^a.'; '[b-p]+'; '(an)+'; '\\s*$'; '\\w\\W'; 'a*?'"),
    (
        "path",
        "'$.a'; '$.b[*] ? (@ > 1)'; '$.*'; '$[last]'; '$.**.d'; '$[0 to 1].type()'; '$ ? (exists (@.e))'; '$.size()'",
    ),
    ("test", "'$.a == 1'; '$[*] > 2'; '$.c.d starts with \"x\"'; '!($.e == true)'; '$.a == null'"),
    ("key", "'a'; 'b'; 'c'; '1'"),
    ("picture", "'YYYY-MM-DD HH24:MI:SS.US'; 'FMDay DDth Mon'; 'IYYY IW ID HH12 AM'; 'Q W DDD TZ'"),
    ("digits", "'999D99'; 'FM9990.099'; 'S0000'; '9,999MI'; 'FM999.9'"),
];

const ZONES: &str = "UTC; UTC; America/New_York; Europe/Berlin";

pub(super) fn pick<'a>(rng: &mut StdRng, choices: &'a str) -> &'a str {
    choices.split("; ").collect::<Vec<_>>().choose(rng).unwrap()
}

pub(super) fn chance(rng: &mut StdRng, one_in: u32) -> bool {
    rng.random_ratio(1, one_in)
}

/// Whether an operand may go unevaluated because of what another one gives. PostgreSQL also skips those of a call that
/// has a constant NULL, which `substring`, `->` and a subscript can give.
pub(super) fn may_skip_operands(sql: &str) -> bool {
    ["case ", "coalesce", "nullif", " and ", " or ", " in (", ") <= (", "substring", "->", "#>", ")["]
        .iter()
        .any(|form| sql.contains(form))
}

pub(super) fn statement(rng: &mut StdRng) -> String {
    let (kind, depth) = (KINDS.choose(rng).unwrap(), *[1, 2, 2, 3].choose(rng).unwrap());
    // One row at a time too, since an error in one hides the values of the others.
    let rows = pick(rng, "true; true; id = 1; id = 2; id = 5");
    let (zone, value) = (pick(rng, ZONES), expression(rng, kind, depth));
    // An enum has another oid in each server.
    let cast = if kind.name == "mood" { "::text" } else { "" };
    format!("set local time zone '{zone}' ;; select id, {value}{cast} from a where {rows}")
}

fn expression(rng: &mut StdRng, kind: &Kind, depth: usize) -> String {
    let text = if depth == 0 {
        pick(rng, kind.leaves).to_owned()
    } else if kind.name == "bool" && chance(rng, 2) {
        let (form, compared) = (pick(rng, TESTS), KINDS.choose(rng).unwrap());
        fill(rng, form, compared, depth)
    } else {
        let forms = if chance(rng, 8) { GENERIC } else { kind.forms };
        let form = pick(rng, forms);
        fill(rng, form, kind, depth)
    };
    format!("({text})")
}

fn fill(rng: &mut StdRng, form: &str, own: &Kind, depth: usize) -> String {
    let mut pieces = form.split('<');
    let mut text = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let Some((name, rest)) = piece.split_once('>').filter(|hole| hole.0.chars().all(char::is_alphabetic)) else {
            text += &format!("<{piece}");
            continue;
        };
        if let Some((_, choices)) = CONSTANTS.iter().find(|constant| constant.0 == name) {
            text += pick(rng, choices);
        } else {
            let kind = if name.is_empty() { own } else { KINDS.iter().find(|kind| kind.name == name).unwrap() };
            let depth = if chance(rng, 4) { 0 } else { depth - 1 };
            text += &expression(rng, kind, depth);
        }
        text += rest;
    }
    text
}
