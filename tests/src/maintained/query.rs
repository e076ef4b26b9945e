//! Random queries whose result, as a multiset, is the same in any correct database.
//!
//! A query is built from the inside out: each shape puts one SELECT over smaller queries, and names its columns `c0`,
//! `c1` and so on. Where the two dialects differ, the text is written `«Freshet's¦PostgreSQL's»`.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::expression::{Kind, Term, list};
use super::history::{COLUMNS, RELATIONS, one_of};

#[derive(Clone)]
pub struct Query {
    sql: String,
    kinds: Vec<Kind>,
    /// About how many rows it may have.
    size: usize,
}

impl Query {
    pub fn text(&self, is_postgres: bool) -> String {
        let choose = |(at, part): (usize, &str)| match part.split_once('¦') {
            Some((ours, theirs)) if at % 2 == 1 => if is_postgres { theirs } else { ours }.to_owned(),
            _ => part.to_owned(),
        };
        self.sql.split(['«', '»']).enumerate().map(choose).collect()
    }

    pub fn has_window(&self) -> bool {
        self.text(false).contains("window_begin")
    }
}

/// Something to put after FROM.
pub struct Source {
    pub sql: String,
    pub columns: Vec<Term>,
    size: usize,
}

/// Joins of inputs larger than this would make a history slow.
const LARGEST_INPUT: usize = 30;
const RELATION_SIZE: usize = 8;

pub struct Generator {
    pub rng: StdRng,
    /// Derived streams that later queries may read. In PostgreSQL they are views.
    derived: Vec<(String, Query)>,
    /// The common table expressions in scope.
    named: Vec<(String, Query)>,
    aliases: usize,
}

fn select(items: &[Term], rest: &str, size: usize) -> Query {
    let named: Vec<_> = items.iter().enumerate().map(|(at, item)| format!("{} AS c{at}", item.sql)).collect();
    Query {
        sql: format!("SELECT {} {rest}", named.join(", ")),
        kinds: items.iter().map(|item| item.kind).collect(),
        size,
    }
}

fn term(sql: impl Into<String>, kind: Kind) -> Term {
    Term { sql: sql.into(), kind }
}

impl Generator {
    pub fn new(rng: StdRng) -> Self {
        Self { rng, derived: Vec::new(), named: Vec::new(), aliases: 0 }
    }

    pub fn next_query(&mut self) -> Query {
        self.aliases = 0;
        let depth = *[0, 0, 1, 1, 1, 2, 2, 3].choose(&mut self.rng).unwrap();
        self.query(&[], depth)
    }

    pub fn offer(&mut self, name: &str, query: &Query) {
        if query.size <= LARGEST_INPUT && query.sql.len() < 500 {
            self.derived.push((name.to_owned(), query.clone()));
        }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    pub fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        one_of(&mut self.rng, choices)
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("r{}", self.aliases)
    }

    fn aliased(&mut self, what: &str, query: &Query) -> Source {
        let alias = self.alias();
        let columns = query.kinds.iter().enumerate().map(|(at, &kind)| term(format!("{alias}.c{at}"), kind)).collect();
        Source { sql: format!("{what} {alias}"), columns, size: query.size }
    }

    fn relation(&mut self) -> Source {
        let (name, alias) = (self.pick(&RELATIONS), self.alias());
        let columns = COLUMNS.iter().map(|&(column, kind)| term(format!("{alias}.{column}"), kind)).collect();
        Source { sql: format!("{name} {alias}"), columns, size: RELATION_SIZE }
    }

    /// It may read `outer`, the columns of enclosing queries.
    pub fn source(&mut self, outer: &[Term], depth: u32) -> Source {
        if depth > 0 && self.chance(0.7) {
            let query = self.query(outer, depth - 1);
            if query.size <= LARGEST_INPUT {
                return self.aliased(&format!("({})", query.sql), &query);
            }
        }
        let (is_named, is_derived) = (self.chance(0.6), self.chance(0.15));
        let named = self.named.last().filter(|_| is_named);
        match named.or(self.derived.choose(&mut self.rng).filter(|_| is_derived)).cloned() {
            Some((name, query)) => self.aliased(&name, &query),
            None => self.relation(),
        }
    }

    fn joined(&mut self, left: Source, outer: &[Term], depth: u32) -> Source {
        if self.chance(0.1) {
            let query = self.query(&left.columns, depth.saturating_sub(1));
            let (right, kind) = (self.aliased(&format!("({})", query.sql), &query), self.pick(&["", "LEFT "]));
            let sql = format!("{} {kind}JOIN LATERAL {} ON true", left.sql, right.sql);
            return Source { sql, columns: [left.columns, right.columns].concat(), size: left.size * right.size / 2 };
        }
        let right = self.source(outer, depth);
        let (kind, mut size) =
            (self.pick(&["", "", "", "LEFT", "LEFT", "RIGHT", "FULL", "CROSS"]), left.size * right.size);
        let columns = [left.columns.as_slice(), &right.columns].concat();
        let mut on = String::new();
        if kind != "CROSS" {
            // PostgreSQL needs an equality in a FULL JOIN.
            let tie = if kind == "FULL" { Self::equality } else { Self::link };
            (on, size) = (format!(" ON {}", tie(self, &left.columns, &right.columns)), size / 3 + 1);
            if self.chance(0.15) {
                on += &format!(" AND {}", self.condition(&columns));
            }
        }
        Source { sql: format!("{} {kind} JOIN {}{on}", left.sql, right.sql), columns, size }
    }

    /// A FROM clause with its joins, and perhaps a WHERE.
    fn input(&mut self, outer: &[Term], depth: u32, joins: f64) -> Source {
        let mut source = self.source(outer, depth);
        let mut chance = joins;
        while source.size <= LARGEST_INPUT && self.chance(chance) {
            (source, chance) = (self.joined(source, outer, depth), 0.3);
        }
        let mut conditions = Vec::new();
        if !outer.is_empty() && self.chance(0.6) {
            conditions.push(self.link(&source.columns, outer));
        }
        if self.chance(0.25) {
            conditions.push(self.condition(&source.columns));
        }
        let clause = if conditions.is_empty() { "true".to_owned() } else { conditions.join(" AND ") };
        Source { sql: format!("FROM {} WHERE {clause}", source.sql), ..source }
    }

    fn values(&mut self, scope: &[Term], least: usize, most: usize) -> Vec<Term> {
        (0..self.rng.random_range(least..=most)).map(|_| self.value(scope)).collect()
    }

    fn columns(&mut self, scope: &[Term], least: usize, most: usize) -> Vec<Term> {
        let count = self.rng.random_range(least..=most);
        scope.choose_multiple(&mut self.rng, count).cloned().collect()
    }

    fn query(&mut self, outer: &[Term], depth: u32) -> Query {
        match self.rng.random_range(0..24) {
            0..4 => {
                let input = self.input(outer, depth, 0.85);
                select(&self.values(&input.columns, 2, 4), &input.sql, input.size)
            }
            4..8 => self.with_subquery(outer, depth),
            8..12 => self.grouped(outer, depth),
            12..14 => self.set_operation(outer, depth),
            14..17 => self.top(outer, depth),
            17..20 => self.over(outer, depth),
            20 => self.unnested(outer),
            21 => self.with_cte(outer, depth),
            _ => self.windowed(depth),
        }
    }

    fn with_subquery(&mut self, outer: &[Term], depth: u32) -> Query {
        let (mut input, below) = (self.input(outer, depth, 0.15), depth.saturating_sub(1));
        let (mut items, scope) = (self.values(&input.columns, 1, 3), [input.columns.as_slice(), outer].concat());
        for _ in 0..self.rng.random_range(2..6) / 2 {
            match self.rng.random_range(0..7) {
                0 | 1 => items.push(self.scalar_subquery(&scope, below)),
                2 => items.push(term(format!("({})", self.subquery_condition(&scope, below)), Kind::Boolean)),
                3 => {
                    input.sql +=
                        &format!(" AND ({} OR {})", self.subquery_condition(&scope, below), self.condition(&scope))
                }
                _ => input.sql += &format!(" AND {}", self.subquery_condition(&scope, below)),
            }
        }
        select(&items, &input.sql, input.size)
    }

    fn aggregates(&mut self, scope: &[Term]) -> Vec<Term> {
        (0..self.rng.random_range(1..4)).map(|_| self.aggregate(scope, "")).collect()
    }

    fn grouped(&mut self, outer: &[Term], depth: u32) -> Query {
        let input = self.input(outer, depth, 0.25);
        let (mut items, mut rest) = (self.columns(&input.columns, 0, 2), input.sql);
        let (keys, size) = (list(&items), input.size.min(5_usize.pow(items.len() as u32)));
        if let Some(first) = items.first().cloned() {
            let sets = match self.rng.random_range(0..10) {
                0 => format!("ROLLUP ({keys})"),
                1 => format!("CUBE ({keys})"),
                2 => format!("GROUPING SETS (({keys}), ({}), ())", first.sql),
                _ => keys.clone(),
            };
            if sets != keys && self.chance(0.5) {
                items.push(term(format!("grouping({keys})"), Kind::Integer));
            }
            rest += &format!(" GROUP BY {sets}");
        }
        items.extend(self.aggregates(&input.columns));
        if self.chance(0.2) {
            rest += &format!(" HAVING {}", self.condition(&items));
        }
        select(&items, &rest, size)
    }

    fn set_operation(&mut self, outer: &[Term], depth: u32) -> Query {
        let (left, right) = (self.input(outer, depth, 0.1), self.input(outer, depth, 0.1));
        let items = self.values(&left.columns, 1, 2);
        let others: Vec<_> = items.iter().map(|item| term(self.column(&right.columns, item.kind), item.kind)).collect();
        let (operator, all) = (self.pick(&["UNION", "INTERSECT", "EXCEPT"]), self.pick(&["", " ALL"]));
        let rest = format!("{} {operator}{all} SELECT {} {}", left.sql, list(&others), right.sql);
        select(&items, &rest, left.size + right.size)
    }

    fn top(&mut self, outer: &[Term], depth: u32) -> Query {
        let input = self.input(outer, depth, 0.15);
        let items = self.columns(&input.columns, 1, 3);
        let (total, partial) = (self.order(&items, usize::MAX), self.order(&items, 1));
        let (count, first) = (self.rng.random_range(1..5), items[0].sql.clone());
        let offset = self.pick(&["", "", " OFFSET 1", " OFFSET 3"]);
        let (distinct, rest) = match self.rng.random_range(0..7) {
            0 => ("DISTINCT ".to_owned(), String::new()),
            1 => (format!("DISTINCT ON ({first}) "), format!("ORDER BY {first}, {total}")),
            2 => (String::new(), format!("ORDER BY {partial} FETCH FIRST {count} ROWS WITH TIES")),
            3 | 4 => (String::new(), format!("ORDER BY {total} LIMIT {count}{offset}")),
            _ => {
                let (name, order) = *[("row_number", &total), ("rank", &partial), ("dense_rank", &partial)]
                    .choose(&mut self.rng)
                    .unwrap();
                let rank = term(format!("{name}() OVER (PARTITION BY {first} ORDER BY {order})"), Kind::Integer);
                let ranked = select(&[items, vec![rank]].concat(), &input.sql, input.size);
                let source = self.aliased(&format!("({})", ranked.sql), &ranked);
                let (rank, rest) = source.columns.split_last().unwrap();
                let filter = format!("FROM {} WHERE {} {} {count}", source.sql, rank.sql, self.pick(&["<=", "<", "="]));
                return select(if self.chance(0.5) { rest } else { &source.columns }, &filter, input.size);
            }
        };
        let query = select(&items, &format!("{} {rest}", input.sql), input.size);
        Query { sql: query.sql.replacen("SELECT ", &format!("SELECT {distinct}"), 1), ..query }
    }

    /// `unit` is what an offset is multiplied by. Without one there are no offsets.
    fn frame(&mut self, mode: &str, unit: Option<&str>) -> String {
        let mut bounds = [self.rng.random_range(-3_i32..3), self.rng.random_range(-2..4)];
        bounds.sort_unstable();
        let bound = |at: i32, unbounded: &str| match (at, unit) {
            (0, _) => "CURRENT ROW".to_owned(),
            (-2..=2, Some(unit)) => format!("{unit}'{}' {}", at.abs(), if at < 0 { "PRECEDING" } else { "FOLLOWING" }),
            _ => format!("UNBOUNDED {unbounded}"),
        };
        // Beside the current row the two mean the same, and there PostgreSQL's `first_value` is wrong with TIES.
        let ties = if bounds[0] > 0 || bounds[1] < 0 { " EXCLUDE GROUP" } else { " EXCLUDE TIES" };
        let exclusion = self.pick(&["", "", "", "", " EXCLUDE CURRENT ROW", " EXCLUDE GROUP", ties]);
        format!(" {mode} BETWEEN {} AND {}{exclusion}", bound(bounds[0], "PRECEDING"), bound(bounds[1], "FOLLOWING"))
    }

    fn over(&mut self, outer: &[Term], depth: u32) -> Query {
        let input = self.input(outer, depth, 0.1);
        let scope = self.columns(&input.columns, 2, 4);
        let partition = if self.chance(0.7) { format!("PARTITION BY {} ", scope[0].sql) } else { String::new() };
        // Calls that tell peers apart share one total order, so that it cannot matter which of two equal rows is first.
        let total = format!("{partition}ORDER BY {}", self.order(&scope, usize::MAX));
        let mut items = scope.clone();
        for _ in 0..self.rng.random_range(1..4) {
            let (Term { sql: x, kind }, key) = (self.any_column(&scope), self.any_column(&scope));
            let partial = format!("{partition}ORDER BY {}", self.order(std::slice::from_ref(&key), 1));
            let (rows, step) = (self.frame("ROWS", Some("")), self.rng.random_range(0..3));
            let unit = match key.kind {
                Kind::Time => Some("INTERVAL "),
                kind => (kind == Kind::Integer).then_some(""),
            };
            let peers = match self.rng.random_range(0..4) {
                0 => self.frame("RANGE", unit),
                1 => self.frame("GROUPS", Some("")),
                _ => String::new(),
            };
            items.push(match self.rng.random_range(0..12) {
                0 => term(format!("{} OVER ({total})", self.pick(&["row_number()", "ntile(3)"])), Kind::Integer),
                1 => term(format!("{}() OVER ({partial})", self.pick(&["rank", "dense_rank"])), Kind::Integer),
                2 => {
                    let name = self.pick(&["percent_rank", "cume_dist"]);
                    term(format!("round(({name}() OVER ({partial}))::numeric, 6)"), Kind::Numeric)
                }
                3 | 4 => term(format!("{}({x}, {step}) OVER ({total})", self.pick(&["lag", "lead"])), kind),
                5 => term(format!("{}({x}) OVER ({total}{rows})", self.pick(&["first_value", "last_value"])), kind),
                6 => term(format!("nth_value({x}, 2) OVER ({total}{rows})"), kind),
                7 => self.aggregate(&scope, &format!(" OVER ({partition})")),
                8 | 9 => self.aggregate(&scope, &format!(" OVER ({total}{rows})")),
                _ => self.aggregate(&scope, &format!(" OVER ({partial}{peers})")),
            });
        }
        select(&items, &input.sql, input.size)
    }

    fn unnested(&mut self, outer: &[Term]) -> Query {
        let (source, alias) = (self.relation(), self.alias());
        let array = source.columns[0].sql.replace(".k", ".xs");
        let call = match self.chance(0.7) {
            true => format!("unnest({array})"),
            false => {
                format!("generate_series(1, {} % 3)", self.column(&[&source.columns, outer].concat(), Kind::Integer))
            }
        };
        let mut items = self.values(&source.columns, 1, 2);
        if self.chance(0.3) {
            items.push(term(call, Kind::Integer));
            return select(&items, &format!("FROM {}", source.sql), 2 * source.size);
        }
        items.extend(["x", "place"].map(|name| term(format!("{alias}.{name}"), Kind::Integer)));
        let kind = self.pick(&["", "LEFT "]);
        let from = format!("FROM {} {kind}JOIN {call} WITH ORDINALITY {alias} (x, place) ON true", source.sql);
        select(&items, &from, 2 * source.size)
    }

    fn with_cte(&mut self, outer: &[Term], depth: u32) -> Query {
        let (name, named) = (self.alias(), self.query(outer, depth.saturating_sub(1)));
        if named.size > LARGEST_INPUT {
            return named;
        }
        self.named.push((name.clone(), named.clone()));
        let input = self.input(outer, depth, 0.8);
        self.named.pop();
        let body = select(&self.values(&input.columns, 2, 3), &input.sql, input.size);
        Query { sql: format!("WITH {name} AS ({}) {}", named.sql, body.sql), ..body }
    }

    /// No row is ever late, and with `early_results` every window is in the result, as it is in PostgreSQL's.
    fn windowed(&mut self, depth: u32) -> Query {
        let source = self.source(&[], depth);
        let source =
            if source.columns.iter().any(|column| column.kind == Kind::Time) { source } else { self.relation() };
        let (time, alias) = (self.column(&source.columns, Kind::Time), source.sql.rsplit(' ').next().unwrap());
        let (keys, from) = (self.columns(&source.columns, 0, 1), &source.sql);
        let (size, slide) = (self.rng.random_range(1..12), self.rng.random_range(3..9));
        let seconds = |count| format!("INTERVAL '{count}s'");
        let hop = |slide| {
            let numbers = format!("generate_series(ceil((s - {size} + 0.5) / {slide})::int, floor(s / {slide})::int)");
            let (begin, end) = (format!("to_timestamp(i * {slide})"), format!("to_timestamp(i * {slide} + {size})"));
            format!("SELECT w.*, {begin} AS b, {end} AS e FROM w, extract(epoch FROM at) s, {numbers} i")
        };
        let (clause, bounds) = match self.rng.random_range(0..3) {
            0 => (format!("TUMBLE({time}, {})", seconds(size)), hop(size)),
            1 => (format!("HOP({time}, {}, {})", seconds(size), seconds(slide)), hop(slide)),
            _ => {
                let gap = seconds(size);
                let starts =
                    format!("SELECT *, at >= lag(at) OVER (PARTITION BY key ORDER BY at) + {gap} AS starts FROM w");
                let runs = "SELECT *, count(*) FILTER (WHERE starts) OVER (PARTITION BY key ORDER BY at) AS run";
                let bounds = format!("min(at) OVER s AS b, max(at) OVER s + {gap} AS e");
                let sessions =
                    format!("SELECT *, {bounds} FROM ({runs} FROM ({starts}) x) y WINDOW s AS (PARTITION BY key, run)");
                (format!("SESSION({time}, {gap})"), sessions)
            }
        };
        let key = keys.first().map_or("0", |key| &key.sql);
        let (group, more) =
            keys.first().map_or_else(Default::default, |_| (format!("GROUP BY {key}"), format!(", {key}")));
        let rules = self.pick(&["WATERMARK", "ALLOWED LATENESS", "WATERMARK INTERVAL '3s' ALLOWED LATENESS"]);
        let rest = format!(
            "FROM «¦(WITH w AS (SELECT *, {time} AS at, {key} AS key FROM »{from}\
             « {group} {clause} {rules} INTERVAL '1 day'¦ WHERE {time} IS NOT NULL) {bounds}) {alias} GROUP BY b, e{more}»"
        );
        let bounds = [term("«window_begin(*)¦b»", Kind::Time), term("«window_end(*)¦e»", Kind::Time)];
        select(&[&bounds[..], &keys, &self.aggregates(&source.columns)].concat(), &rest, 2 * source.size)
    }
}
