//! `pg_get_keywords`: PostgreSQL's key words, which drivers ask for in order to know what to quote.

use freshet_types::text::{COLUMN_NAME_WORDS, FUNCTION_NAME_WORDS, RESERVED_WORDS};
use freshet_types::{Context, Result, Type, Value};

use super::{SetFunction, SetRows};
use crate::Param;
use crate::params::*;

pub(super) static FUNCTIONS: &[SetFunction] = &[SetFunction::new(
    "pg_get_keywords",
    &[],
    &[
        ("word", TEXT),
        ("catcode", Param::Exact(Type::CHAR)),
        ("barelabel", BOOL),
        ("catdesc", TEXT),
        ("baredesc", TEXT),
    ],
    keywords,
)];

fn keywords(_: &[Value], _: &[Type], _: &Context) -> Result<SetRows> {
    let categories = [
        (UNRESERVED, "U", "unreserved"),
        (COLUMN_NAME_WORDS, "C", "unreserved (cannot be function or type name)"),
        (FUNCTION_NAME_WORDS, "T", "reserved (can be function or type name)"),
        (RESERVED_WORDS, "R", "reserved"),
    ];
    let mut all = Vec::new();
    for (words, code, description) in categories {
        all.extend(words.split(' ').map(|word| (word, code, description)));
    }
    all.sort_unstable();
    Ok(Box::new(all.into_iter().map(|(word, code, description)| {
        let is_bare = NEED_AS.split(' ').all(|other| other != word);
        let label = if is_bare { "can be bare label" } else { "requires AS" };
        Ok(vec![word.into(), code.into(), is_bare.into(), description.into(), label.into()])
    })))
}

const UNRESERVED: &str = "\
    abort absolute access action add admin after aggregate also alter always asensitive assertion assignment at \
    atomic attach attribute backward before begin breadth by cache call called cascade cascaded catalog chain \
    characteristics checkpoint class close cluster columns comment comments commit committed compression \
    configuration conflict connection constraints content continue conversion copy cost csv cube current cursor \
    cycle data database day deallocate declare defaults deferred definer delete delimiter delimiters depends depth \
    detach dictionary disable discard document domain double drop each enable encoding encrypted enum escape event \
    exclude excluding exclusive execute explain expression extension external family filter finalize first following \
    force forward function functions generated global granted groups handler header hold hour identity if immediate \
    immutable implicit import include including increment index indexes inherit inherits inline input insensitive \
    insert instead invoker isolation key label language large last leakproof level listen load local location lock \
    locked logged mapping match matched materialized maxvalue merge method minute minvalue mode month move name \
    names new next nfc nfd nfkc nfkd no normalized nothing notify nowait nulls object of off oids old operator \
    option options ordinality others over overriding owned owner parallel parameter parser partial partition passing \
    password plans policy preceding prepare prepared preserve prior privileges procedural procedure procedures \
    program publication quote range read reassign recheck recursive ref referencing refresh reindex relative release \
    rename repeatable replace replica reset restart restrict return returns revoke role rollback rollup routine \
    routines rows rule savepoint schema schemas scroll search second security sequence sequences serializable server \
    session set sets share show simple skip snapshot sql stable standalone start statement statistics stdin stdout \
    storage stored strict strip subscription support sysid system tables tablespace temp template temporary text \
    ties transaction transform trigger truncate trusted type types uescape unbounded uncommitted unencrypted unknown \
    unlisten unlogged until update vacuum valid validate validator value varying version view views volatile \
    whitespace within without work wrapper write xml year yes zone";

const NEED_AS: &str = "\
    array as char character create day except fetch filter for from grant group having hour intersect into isnull \
    limit minute month notnull offset on order over overlaps precision returning second to union varying where \
    window with within without year";
