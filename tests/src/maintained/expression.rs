//! Random expressions, aggregates and subqueries. None can fail, and none has a value that depends on the order of rows.

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::history::literal;
use super::query::Generator;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer,
    Text,
    Float,
    Numeric,
    Time,
    Boolean,
    Label,
    Address,
}

#[derive(Clone)]
pub struct Term {
    pub sql: String,
    pub kind: Kind,
}

pub fn list(terms: &[Term]) -> String {
    terms.iter().map(|term| term.sql.as_str()).collect::<Vec<_>>().join(", ")
}

impl Generator {
    pub fn any_column(&mut self, scope: &[Term]) -> Term {
        scope.choose(&mut self.rng).unwrap().clone()
    }

    /// A column of this kind, or failing that a constant.
    pub fn column(&mut self, scope: &[Term], kind: Kind) -> String {
        let fitting: Vec<_> = scope.iter().filter(|term| term.kind == kind).collect();
        match fitting.choose(&mut self.rng) {
            Some(term) => term.sql.clone(),
            None => format!("({})", literal(&mut self.rng, kind)),
        }
    }

    /// An expression that reads `term`, and perhaps more of `scope`.
    pub fn vary(&mut self, scope: &[Term], Term { sql, kind }: Term) -> Term {
        let (other, constant) = (self.column(scope, kind), literal(&mut self.rng, kind));
        let sql = match (self.rng.random_range(0..20), kind) {
            (0, _) => format!("coalesce({sql}, {constant})"),
            (1, _) => format!("nullif({sql}, {other})"),
            (2, _) => format!("CASE WHEN {} THEN {sql} ELSE {other} END", self.condition(scope)),
            (3, _) => format!("greatest({sql}, {other})"),
            (4, Kind::Integer | Kind::Float | Kind::Numeric) => format!("({sql} + {other})"),
            (5, Kind::Integer) => format!("({sql} % 2)"),
            (6, Kind::Integer) => format!("CASE WHEN {sql} <> 0 THEN 6 / {sql} END"),
            (4, Kind::Text) => format!("left({sql} || {other}, 3)"),
            (4, Kind::Time) => format!("({sql} + INTERVAL '3s')"),
            _ => sql,
        };
        Term { sql, kind }
    }

    pub fn value(&mut self, scope: &[Term]) -> Term {
        let Term { sql, kind } = self.any_column(scope);
        let (sql, kind) = match (self.rng.random_range(0..16), kind) {
            (0, Kind::Integer) => (format!("grade_of({sql})"), Kind::Label),
            (1, Kind::Integer) => (format!("(inet '10.0.0.254/23' + {sql} % 7)"), Kind::Address),
            (2, Kind::Integer) => (format!("(({sql} % 100)::small + 0)"), kind),
            (0, Kind::Text) => (format!("(to_jsonb({sql}) @? '$ ? (@ starts with \"x\")')"), Kind::Boolean),
            _ => (sql, kind),
        };
        self.vary(scope, Term { sql, kind })
    }

    fn comparison(&mut self) -> &'static str {
        self.pick(&["=", "<>", "<", "<=", ">", ">="])
    }

    pub fn condition(&mut self, scope: &[Term]) -> String {
        let Term { sql, kind } = self.any_column(scope);
        let constant = literal(&mut self.rng, kind);
        match self.rng.random_range(0..12) {
            0 => format!("{sql} IS NOT NULL"),
            1 => format!("({sql} IS NULL OR {})", self.condition(scope)),
            2 => format!("({} OR {})", self.condition(scope), self.condition(scope)),
            3 => format!("NOT ({} AND {})", self.condition(scope), self.condition(scope)),
            4 => format!("{sql} {}IN ({constant}, {})", self.pick(&["", "NOT "]), literal(&mut self.rng, kind)),
            5 => format!("{sql} IS DISTINCT FROM {}", self.column(scope, kind)),
            6 | 7 => format!("{sql} {} {}", self.comparison(), self.column(scope, kind)),
            _ => format!("{sql} {} {constant}", self.pick(&["<>", "<", "<=", ">", ">="])),
        }
    }

    /// A column of each side that can be compared, if there are such.
    fn pair(&mut self, left: &[Term], right: &[Term]) -> (Term, String) {
        let shared: Vec<_> = left.iter().filter(|a| right.iter().any(|b| a.kind == b.kind)).cloned().collect();
        let one = self.any_column(if shared.is_empty() { left } else { &shared });
        let other = self.column(right, one.kind);
        (one, other)
    }

    pub fn equality(&mut self, left: &[Term], right: &[Term]) -> String {
        let (one, other) = self.pair(left, right);
        format!("{} = {other}", self.vary(left, one).sql)
    }

    /// A condition that ties two sides together.
    pub fn link(&mut self, left: &[Term], right: &[Term]) -> String {
        let (Term { sql, kind }, other) = self.pair(left, right);
        match self.rng.random_range(0..14) {
            0..3 if kind == Kind::Time => format!("{sql} BETWEEN {other} - INTERVAL '2s' AND {other} + INTERVAL '5s'"),
            0 if kind == Kind::Integer => format!("{sql} BETWEEN {other} - 2 AND {other} + 1"),
            0 | 1 => format!("{sql} {} {other}", self.comparison()),
            2 => format!("{sql} IS NOT DISTINCT FROM {other}"),
            3 => format!("({sql} = {other} OR {})", self.equality(left, right)),
            4 | 5 => format!("{sql} {} {other} AND {}", self.comparison(), self.link(left, right)),
            6 => format!("{} AND {}", self.link(left, right), self.condition(&[left, right].concat())),
            _ => self.equality(left, right),
        }
    }

    /// Keys for ORDER BY. Those that list every column leave only equal rows tied.
    pub fn order(&mut self, scope: &[Term], count: usize) -> String {
        let mut keys = scope.to_vec();
        keys.shuffle(&mut self.rng);
        keys.truncate(count);
        for key in &mut keys {
            key.sql += self.pick(&["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"]);
        }
        list(&keys)
    }

    /// An aggregate of `scope`, followed by `over`.
    pub fn aggregate(&mut self, scope: &[Term], over: &str) -> Term {
        let Term { sql: x, kind } = self.value(scope);
        let is_plain = over.is_empty();
        let distinct = if is_plain && self.chance(0.25) { "DISTINCT " } else { "" };
        let filter =
            if self.chance(0.2) { format!(" FILTER (WHERE {})", self.condition(scope)) } else { String::new() };
        let (rest, is_number) = (filter + over, matches!(kind, Kind::Integer | Kind::Float | Kind::Numeric));
        let order = if distinct.is_empty() { format!("{}, {x}", self.order(scope, 1)) } else { x.clone() };
        let (sql, kind) = match self.rng.random_range(0..14) {
            0 | 1 => (format!("count(*){rest}"), Kind::Integer),
            2..5 if kind == Kind::Integer => (format!("(sum({distinct}{x}){rest})::bigint"), kind),
            2..5 if is_number => (format!("sum({distinct}{x}){rest}"), kind),
            2..5 if kind == Kind::Text && is_plain => {
                (format!("string_agg({distinct}{x}, ',' ORDER BY {order}){rest}"), kind)
            }
            5 if is_number => (format!("round((avg({distinct}{x}){rest})::numeric, 6)"), Kind::Numeric),
            6 if is_number && kind != Kind::Float => {
                let name = self.pick(&["var_pop", "var_samp", "stddev_pop", "stddev"]);
                (format!("round({name}({distinct}{x}){rest}, 6)"), Kind::Numeric)
            }
            7 if is_plain && matches!(kind, Kind::Integer | Kind::Text) => {
                (format!("(array_agg({distinct}{x} ORDER BY {order}){rest})::text"), Kind::Text)
            }
            8 if is_plain && matches!(kind, Kind::Integer | Kind::Float) && self.chance(0.5) => {
                (format!("percentile_cont(0.25) WITHIN GROUP (ORDER BY {x}){rest}"), Kind::Float)
            }
            8 if is_plain => (format!("percentile_disc(0.5) WITHIN GROUP (ORDER BY {x}){rest}"), kind),
            9 => (format!("{}({}){rest}", self.pick(&["bool_and", "bool_or"]), self.condition(scope)), Kind::Boolean),
            10 => (format!("count({distinct}{x}){rest}"), Kind::Integer),
            _ if kind == Kind::Boolean => (format!("bool_or({x}){rest}"), kind),
            _ => (format!("{}({distinct}{x}){rest}", self.pick(&["min", "max"])), kind),
        };
        Term { sql, kind }
    }

    /// The FROM and WHERE of a subquery of a query that has `outer`, and the subquery's own columns.
    fn inner(&mut self, outer: &[Term], depth: u32) -> (String, Vec<Term>) {
        let reaches_down = self.chance(0.3);
        let source = self.source(if reaches_down { outer } else { &[] }, depth);
        let condition = match self.rng.random_range(0..5) {
            0 => String::new(),
            1 => format!(" WHERE {}", self.condition(&source.columns)),
            _ => format!(" WHERE {}", self.link(&source.columns, outer)),
        };
        (format!("FROM {}{condition}", source.sql), source.columns)
    }

    pub fn scalar_subquery(&mut self, outer: &[Term], depth: u32) -> Term {
        let (from, own) = self.inner(outer, depth);
        if self.chance(0.7) {
            let Term { sql, kind } = self.aggregate(&own, "");
            return Term { sql: format!("(SELECT {sql} {from})"), kind };
        }
        let Term { sql, kind } = self.any_column(&own);
        Term { sql: format!("(SELECT {sql} {from} ORDER BY {} LIMIT 1)", self.order(&own, usize::MAX)), kind }
    }

    pub fn subquery_condition(&mut self, outer: &[Term], depth: u32) -> String {
        if self.chance(0.25) {
            let Term { sql, kind } = self.scalar_subquery(outer, depth);
            return format!("{} {} {sql}", self.column(outer, kind), self.comparison());
        }
        let ((from, own), not) = (self.inner(outer, depth), self.pick(&["", "NOT "]));
        let (Term { sql: one, .. }, other) = self.pair(outer, &own);
        match self.rng.random_range(0..8) {
            0..3 => format!("{not}EXISTS (SELECT 1 {from})"),
            3 => format!("{one} {} {} (SELECT {other} {from})", self.comparison(), self.pick(&["ANY", "ALL"])),
            4 => {
                let (Term { sql: second, .. }, partner) = self.pair(outer, &own);
                format!("({one}, {second}) {not}IN (SELECT {other}, {partner} {from})")
            }
            _ => format!("{one} {not}IN (SELECT {other} {from})"),
        }
    }
}
