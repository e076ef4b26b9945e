//! Random queries. Every relation has the columns `k int, g text, w int`, so any can stand in for any other, and no
//! expression can fail or depend on the order of rows.

use rand::rngs::StdRng;

use super::expressions::{chance, pick};

const TABLES: &str = "p; p; p; q; q; q; nothing_like_p; a_like_p";
const PREAMBLE: &str =
    "with nothing_like_p as (select *, k w from nothing), a_like_p as (select k, v::text g, s::int w from a)";

const JOINS: &str = "join; join; left join; left join; right join; full join";
const COMPARISONS: &str = "=; =; <>; <; >=; is distinct from; is not distinct from";
const FRAMES: &str = "; ; range 1 preceding; range between current row and unbounded following; \
    groups between 1 preceding and 1 following; groups 1 preceding exclude group; range current row exclude current row";

struct Generator<'a> {
    rng: &'a mut StdRng,
    aliases: usize,
}

/// The aliases whose columns can be named, innermost last.
type Scope<'a> = &'a [String];

pub(super) fn statement(rng: &mut StdRng) -> String {
    let depth = if chance(rng, 2) { 2 } else { 3 };
    format!("{PREAMBLE} {}", Generator { rng, aliases: 0 }.query(&[], depth))
}

impl Generator<'_> {
    fn pick(&mut self, choices: &'static str) -> &'static str {
        pick(self.rng, choices)
    }

    fn column(&mut self, scope: Scope, names: &'static str) -> String {
        let alias = pick(self.rng, &scope.join("; ")).to_owned();
        let alias = if chance(self.rng, 3) { scope.last().unwrap() } else { &alias };
        format!("{alias}.{}", self.pick(names))
    }

    /// An entry of FROM, and its alias.
    fn relation(&mut self, outer: Scope, depth: usize) -> (String, String) {
        self.aliases += 1;
        let alias = format!("t{}", self.aliases);
        if depth == 0 || chance(self.rng, 2) {
            return (format!("{} {alias}", self.pick(TABLES)), alias);
        }
        (format!("({}) {alias}", self.query(outer, depth - 1)), alias)
    }

    /// FROM and WHERE, and the aliases that they add.
    fn source(&mut self, outer: Scope, depth: usize) -> (String, Vec<String>) {
        let (mut text, alias) = self.relation(outer, depth);
        let mut own = vec![alias];
        while own.len() < 3 && chance(self.rng, 3) {
            let is_lateral = depth > 0 && chance(self.rng, 4);
            let (right, alias) = self.relation(&[outer, if is_lateral { &own } else { &[] }].concat(), depth);
            let key = self.column(&own, "k");
            own.push(alias.clone());
            let join = self.pick(if is_lateral { "join; left join" } else { JOINS });
            let lateral = if is_lateral && right.starts_with('(') { "lateral " } else { "" };
            let more = self.condition(&own, depth.saturating_sub(2));
            let condition = match self.pick("key; key; both; other") {
                "key" => format!("{key} = {alias}.k"),
                "other" if join != "full join" => more,
                _ => format!("{key} = {alias}.k and {more}"),
            };
            text += &format!(" {join} {lateral}{right} on {condition}");
        }
        if !chance(self.rng, 3) {
            text += &format!(" where {}", self.condition(&[outer, &own].concat(), depth));
        }
        (format!("from {text}"), own)
    }

    fn query(&mut self, outer: Scope, depth: usize) -> String {
        let shape = self.pick("plain; plain; plain; grouped; grouped; whole; over; top; distinct on; set");
        if shape == "set" && depth > 0 {
            let (left, right) = (self.query(outer, depth - 1), self.query(outer, depth - 1));
            let operator = self.pick("union; union all; intersect; intersect all; except; except all");
            return format!("({left}) {operator} ({right})");
        }
        let (source, own) = self.source(outer, depth);
        let all = [outer, &own].concat();
        let (k, g, w) = (self.column(&own, "k"), self.column(&own, "g"), self.column(&own, "w"));
        match shape {
            "grouped" => {
                let keys = self.pick("KEYS; KEYS; rollup (KEYS); cube (KEYS)").replace("KEYS", &format!("{k}, {g}"));
                let having = self.pick("; ; having count(*) > 1");
                format!("select {k}, {g}, {}::int w {source} group by {keys} {having}", self.aggregate(&own))
            }
            "whole" => {
                let (first, second) = (self.aggregate(&own), self.aggregate(&own));
                format!("select {first}::int k, string_agg({g}, '' order by {g}) g, {second}::int w {source}")
            }
            "over" => {
                let call = self.pick("rank(); dense_rank(); count(*); sum(W); min(W)").replace('W', &w);
                let (order, frame) = (self.pick("; desc; nulls first"), self.pick(FRAMES));
                let window = format!("{} order by {k} {order} {frame}", self.pick("; partition by G").replace('G', &g));
                format!("select {k}, {g}, ({call} over ({window}))::int w {source}")
            }
            "top" => {
                let limit = self.pick("limit 1; limit 3; limit 2 offset 1; offset 2; limit 0");
                format!("select {k}, {g}, {w} {source} order by 1 {}, 2, 3 {limit}", self.pick("; desc"))
            }
            "distinct on" => format!("select distinct on ({k}) {k}, {g}, {w} {source} order by 1, 3 desc, 2"),
            _ => {
                let (k, w) = (self.number(&all, 0), self.number(&all, depth));
                let g = self.pick("G; G; coalesce(G, 'x'); 'y'::text").replace('G', &g);
                format!("select {} {k} k, {g} g, {w} w {source}", self.pick("; ; ; distinct"))
            }
        }
    }

    fn aggregate(&mut self, own: Scope) -> String {
        let call = self.pick("count(*); count(W); count(distinct W); sum(W); sum(distinct W); min(W); max(W); avg(W)");
        let call = call.replace('W', &self.column(own, "k; w"));
        if chance(self.rng, 5) { format!("({call} filter (where {}))", self.condition(own, 0)) } else { call }
    }

    fn number(&mut self, scope: Scope, depth: usize) -> String {
        let column = self.column(scope, "k; k; w");
        match self.pick("column; column; column; constant; sum; coalesce; case; subquery; first") {
            "constant" => self.pick("1; 2; null::int").to_owned(),
            "sum" => format!("({column} + {})", self.number(scope, 0)),
            "coalesce" => format!("coalesce({column}, {})", self.number(scope, depth)),
            "case" => format!("case when {} then {column} else 0 end", self.condition(scope, depth)),
            "subquery" if depth > 0 => {
                let (source, own) = self.source(scope, depth - 1);
                format!("(select {}::int {source})", self.aggregate(&own))
            }
            "first" if depth > 0 => {
                format!("(select w from ({}) first order by w limit 1)", self.query(scope, depth - 1))
            }
            _ => column,
        }
    }

    fn condition(&mut self, scope: Scope, depth: usize) -> String {
        let column = self.column(scope, "k; k; w");
        match self.pick("compare; compare; text; null; list; connective; not; exists; any; row") {
            "text" => format!("{} {} {}", self.column(scope, "g"), self.pick(COMPARISONS), self.column(scope, "g")),
            "null" => format!("{column} {}", self.pick("is null; is not null")),
            "list" => format!("{column} {}", self.pick("in (1, 2); not in (2, 20); in (1, null); between 1 and 3")),
            "connective" => {
                let (left, right) = (self.condition(scope, depth), self.condition(scope, 0));
                format!("({left} {} {right})", self.pick("and; or"))
            }
            "not" => format!("({}) {}", self.condition(scope, depth), self.pick("is not true; is false; is null")),
            "exists" if depth > 0 => format!("{} ({})", self.pick("exists; not exists"), self.query(scope, depth - 1)),
            "any" if depth > 0 => {
                let test = self.pick("in; in; not in; > all; <= any");
                format!("{column} {test} (select k from ({}) listed)", self.query(scope, depth - 1))
            }
            "row" if depth > 0 => {
                let (g, test) = (self.column(scope, "g"), self.pick("in; not in"));
                format!("({column}, {g}) {test} (select k, g from ({}) listed)", self.query(scope, depth - 1))
            }
            _ => format!("{column} {} {}", self.pick(COMPARISONS), self.number(scope, depth)),
        }
    }
}
