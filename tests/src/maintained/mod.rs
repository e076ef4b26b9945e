//! Queries that are kept current: a push query, a derived stream and a pull query must all agree with PostgreSQL.

mod bag;
mod chains;
mod expression;
mod generated;
mod history;
mod late;
mod query;
mod ties;
mod tpch;
